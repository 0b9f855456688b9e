package proxy

import (
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

// rig is a proxy in this process, with the servers behind it.
type rig struct {
	*Proxy
	t       testing.TB
	addr    string
	shards  []*testserver.Redis // in the order s0, s1...; nil if embedded
	cluster *testserver.Cluster
	log     *logBuffer
}

type logBuffer struct {
	mutex sync.Mutex
	text  strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.text.String()
}

func shardList(urls ...string) string {
	list := "shards:\n"
	for i, url := range urls {
		list += fmt.Sprintf("  - {name: s%d, url: %q}\n", i, url)
	}
	return list
}

func urlsOf(servers []*testserver.Redis) (urls []string) {
	for _, server := range servers {
		urls = append(urls, server.URL())
	}
	return urls
}

func (r *rig) parse(settings, dataDir string) *config.Config {
	r.t.Helper()
	if !strings.Contains(settings, "workers:") {
		settings += "\nworkers: 2"
	}
	cfg, err := config.Parse(fmt.Appendf(nil, "listen: %s\ndata_dir: %q\n%s", r.addr, dataDir, settings))
	if err != nil {
		r.t.Fatal(err)
	}
	return cfg
}

// start runs a proxy without waiting for it to be ready.
func start(t testing.TB, settings string) *rig {
	t.Helper()
	r := &rig{t: t, addr: testserver.FreeAddr(t), log: new(logBuffer)}
	var err error
	if r.Proxy, err = Start(r.parse(settings, t.TempDir()), slog.New(slog.NewTextHandler(r.log, nil))); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := r.Close(); err != nil {
			t.Error(err)
		}
		if log := r.log.String(); strings.Contains(log, "panic") || t.Failed() {
			t.Errorf("the proxy's log:\n%s", log)
		}
	})
	return r
}

func startReady(t testing.TB, settings string) *rig {
	t.Helper()
	r := start(t, settings)
	testserver.Eventually(t, "the proxy is ready", func() bool { return r.Ready() && r.routing.Load().probed })
	return r
}

func (r *rig) reload(settings string) {
	r.t.Helper()
	cfg := r.parse(settings, r.Config().DataDir)
	if err := r.Reload(cfg); err != nil {
		r.t.Fatal(err)
	}
	testserver.Eventually(r.t, "the reload is applied", func() bool { return r.routing.Load().Config == cfg })
}

func overRedis(t testing.TB, settings string) *rig {
	t.Helper()
	shards := testserver.StartShards(t, 3)
	r := startReady(t, shardList(urlsOf(shards)...)+settings)
	r.shards = shards
	return r
}

func overEmbedded(t testing.TB, settings string) *rig {
	t.Helper()
	return startReady(t, shardList("embedded", "embedded", "embedded")+settings)
}

func overCluster(t testing.TB, settings string) *rig {
	t.Helper()
	cluster := testserver.StartCluster(t, testserver.ClusterOptions{})
	r := startReady(t, fmt.Sprintf("cluster: [%q]\n%s", cluster.URL(), settings))
	r.cluster, r.shards = cluster, cluster.Primaries
	return r
}

// overEach runs a test over each kind of shard.
func overEach(t *testing.T, settings string, test func(*testing.T, *rig)) {
	t.Parallel()
	for name, launch := range map[string]func(testing.TB, string) *rig{"redis": overRedis, "embedded": overEmbedded, "cluster": overCluster} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, launch(t, settings))
		})
	}
}

const relaxed = "cross_shard: relaxed\n"

func (r *rig) shard(name string) *backend.Shard {
	shards := r.fleet.Shards()
	return shards[slices.IndexFunc(shards, func(s *backend.Shard) bool { return s.Name == name })]
}

func (r *rig) client() *testserver.Client { return testserver.Dial(r.t, r.addr) }

func (r *rig) client3() *testserver.Client {
	c := r.client()
	c.Expect("[server redis ... proto 3 ...]", "HELLO", "3")
	return c
}

// keyOn returns a key that starts with prefix and lives on the shard at a position.
func (r *rig) keyOn(position int, prefix string) string {
	routing := r.routing.Load()
	for n := 0; ; n++ {
		if key := prefix + strconv.Itoa(n); routing.locate(0, []byte(key)).position == position {
			return key
		}
	}
}

// apart returns three keys on three shards.
func (r *rig) apart(prefix string) (a, b, c string) {
	return r.keyOn(0, prefix), r.keyOn(1, prefix), r.keyOn(2, prefix)
}

func (r *rig) awaitBlocked(clients int) {
	r.t.Helper()
	testserver.Eventually(r.t, fmt.Sprint(clients, " clients are blocked"), func() bool { return r.Snapshot().Blocked == clients })
}

func eventuallyReplies(t testing.TB, c *testserver.Client, want string, args ...string) {
	t.Helper()
	testserver.Eventually(t, fmt.Sprint(args, " answers ", want), func() bool { return testserver.Matches(c.Text(args...), want) })
}

// play runs lines of the form "command => reply", in which $a, $b and $c are keys on three shards.
func (r *rig) play(c *testserver.Client, script string) {
	r.t.Helper()
	a, b, d := r.apart("key")
	play(r.t, c, strings.NewReplacer("$a", a, "$b", b, "$c", d).Replace(script))
}

func play(t testing.TB, c *testserver.Client, script string) {
	t.Helper()
	for line := range strings.Lines(strings.TrimSpace(script)) {
		call, want, _ := strings.Cut(strings.TrimSpace(line), " => ")
		c.Expect(want, strings.Fields(call)...)
	}
}
