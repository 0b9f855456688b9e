package reshard

import (
	"errors"
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

func visit(t *testing.T, shards ...string) placement.Sites {
	t.Helper()
	cfg, err := config.Parse([]byte("shards: ['" + strings.Join(shards, "', '") + "']"))
	if err != nil {
		t.Fatal(err)
	}
	fleet, err := backend.Open(cfg, backend.Options{})
	if err != nil {
		t.Fatal(err)
	}
	sites := placement.Visit(t.Context(), fleet.Shards(), nil)
	t.Cleanup(func() { sites.Close(); fleet.Close() })
	return sites
}

func linkTo(t *testing.T, server *testserver.Redis) *link {
	t.Helper()
	l, err := newLink(visit(t, server.URL())[0])
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func TestEveryWayCarriesTheSameValues(t *testing.T) {
	const debug = "enable-debug-command yes"
	old := []string{debug, `rename-command MEMORY ""`, `rename-command UNLINK ""`}
	for name, c := range map[string]struct {
		settings []string
		typed    bool
	}{"dumps": {[]string{debug}, false}, "typed commands": {[]string{debug}, true}, "old servers": {old, false}} {
		from, to := testserver.StartRedis(t, c.settings...), testserver.StartRedis(t, c.settings...)
		from.Client().Expect("nil", "EVAL", `
			for i = 1, 12000 do redis.call('HSET', 'big', i, string.rep('x', 50)) end
			redis.call('SET', 'string', 'v', 'EX', 9000) redis.call('RPUSH', 'list', 1, 1) redis.call('SADD', 'set', 'a')
			redis.call('ZADD', 'zset', 0.1, 'a') redis.call('HSET', 'hash', 'f', 'v') redis.call('XADD', 'stream', '1-1', 'f', 'v')`, "0")
		keys := strings.Fields("big string list set zset hash stream deleted")
		for _, key := range keys {
			to.Text("SADD", key, "left by an earlier copy")
		}
		source, pages := linkTo(t, from), 0
		values, err := measure(source.conn, words(keys...))
		if err == nil {
			err = route{source: source.conn, from: source.traits, to: linkTo(t, to), typed: &c.typed, onPage: func(int64) error { pages++; return nil }}.carry(values)
		}
		if err != nil || to.Text("DEBUG", "DIGEST") != from.Text("DEBUG", "DIGEST") || pages < 12 {
			t.Errorf("%s: error %v, %d pages, keys %s", name, err, pages, to.Text("KEYS", "*"))
		}
		to.Client().Expect("8...", "PTTL", "string")
	}
}

func TestAKeyCreatedAfterItsTypeWasReadIsNotDumped(t *testing.T) {
	from, to := testserver.StartRedis(t), testserver.StartRedis(t, `rename-command RESTORE ""`)
	source := linkTo(t, from)
	values, _ := measure(source.conn, words("late"))
	from.Text("SET", "late", "v")
	if err := (route{source: source.conn, to: linkTo(t, to), typed: new(true)}).carry(values); err != nil {
		t.Error(err)
	}
}

func TestStreamsKeepTheirProducers(t *testing.T) {
	from := testserver.StartRedis(t)
	c := from.Client()
	if c.Do("XADD", "used", "IDMP", "producer", "first", "*", "f", "v").Err() != nil {
		t.Skip("this needs Redis 8.6")
	}
	for _, key := range []string{"used", "tuned"} {
		c.Do("XADD", key, "*", "f", strings.Repeat("x", 2*bigValue))
	}
	c.Expect("OK", "XCFGSET", "tuned", "IDMP-DURATION", "5000")
	to, source := testserver.StartRedis(t), linkTo(t, from)
	values, _ := measure(source.conn, words("used", "tuned"))
	if err := (route{source: source.conn, to: linkTo(t, to), typed: new(bool), onPage: func(int64) error { return nil }}).carry(values); err != nil {
		t.Fatal(err)
	}
	to.Client().Expect("...iids-tracked 1 ...", "XINFO", "STREAM", "used")
	to.Client().Expect("...idmp-duration 5000 ...", "XINFO", "STREAM", "tuned")
}

func TestWritesAreVoidUnderAnotherRecord(t *testing.T) {
	server := testserver.StartRedis(t)
	l := linkTo(t, server)
	server.Text("SET", placement.RecordKey, "a successor's")
	if _, err := l.apply(0, [][][]byte{words("SET", "k", "v")}); !errors.Is(err, placement.ErrChanged) || server.Text("GET", "k") != "nil" {
		t.Errorf("got %v", err)
	}
}

func TestWritesAwaitReplicas(t *testing.T) {
	t.Run("with WAIT", func(t *testing.T) { testAwaitReplicas(t, testserver.StartRedis(t)) })
	t.Run("without", func(t *testing.T) { testAwaitReplicas(t, testserver.StartRedis(t, `rename-command WAIT ""`)) })
}

func testAwaitReplicas(t *testing.T, server *testserver.Redis) {
	t.Parallel()
	replica, l := server.StartReplica(), linkTo(t, server)
	testserver.Eventually(t, "the replica is online", func() bool { return strings.Contains(server.Info("slave0"), "online") })
	replica.Freeze()
	if _, err := l.apply(0, [][][]byte{words("SET", "k", "v")}); err != nil {
		t.Fatal(err)
	}
	if err := l.awaitReplicas(t.Context(), 0); !errors.Is(err, errReplicas) {
		t.Errorf("with a frozen replica: %v", err)
	}
	replica.Thaw()
	if err := l.awaitReplicas(t.Context(), testserver.Patience); err != nil || replica.Text("GET", "k") != "v" {
		t.Errorf("with a live replica: %v", err)
	}
}
