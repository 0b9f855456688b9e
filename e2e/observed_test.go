package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/admin"
	"github.com/ringside-proxy/ringside/internal/adminclient"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

// observed is a proxy with two workers and its admin port open, in front of shards named s0, s1...
type observed struct {
	*testserver.Ringside
	t      testing.TB
	admin  string
	config string
	shards []*testserver.Redis
}

func startObserved(t testing.TB, shards int, settings string, env ...string) *observed {
	t.Helper()
	o := &observed{t: t, admin: testserver.FreeAddr(t), shards: testserver.StartShards(t, shards)}
	o.config = "workers: 2\nadmin: " + o.admin + "\n" + settings + "\nshards:\n"
	for i, shard := range o.shards {
		o.config += fmt.Sprintf("  - {name: s%d, url: %q}\n", i, shard.URL())
	}
	o.Ringside = testserver.StartProxy(t, o.config, append(env, "RINGSIDE_TIMEOUT=30s")...) // a loaded machine is no slow shard
	testserver.Eventually(t, "the proxy is ready", func() bool { code, _ := o.get("/readyz"); return code == http.StatusOK })
	return o
}

func (o *observed) get(path string) (code int, body string) {
	o.t.Helper()
	response, err := http.Get("http://" + o.admin + path)
	if err != nil {
		o.t.Fatal(err)
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(text)
}

// metric returns the value of one series, named without its prefix, or -1 if there is none.
func (o *observed) metric(series string) float64 {
	o.t.Helper()
	_, body := o.get("/metrics")
	_, rest, _ := strings.Cut(body, "\nringside_"+series+" ")
	text, _, _ := strings.Cut(rest, "\n")
	value, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return -1
	}
	return value
}

func (o *observed) event(name string) float64 { return o.metric(`events_total{event="` + name + `"}`) }

func (o *observed) status() admin.Status {
	o.t.Helper()
	status, err := adminclient.Call[admin.Status](o.t.Context(), adminclient.New(&config.Config{Admin: o.admin}), admin.StatusPath, nil)
	if err != nil {
		o.t.Fatal(err)
	}
	return status
}

// run runs a ringside command with the proxy's config.
func (o *observed) run(args ...string) testserver.Result {
	o.t.Helper()
	return testserver.RunRingside(o.t, "", append(args, "-c", o.ConfigFile)...)
}

// calls returns how often the shards have run a command.
func (o *observed) calls(command string) (total int) {
	for _, shard := range o.shards {
		var calls int
		_, _ = fmt.Sscanf(testserver.InfoField(shard.Text("INFO", "commandstats"), "cmdstat_"+command), "calls=%d", &calls) // absent at 0
		total += calls
	}
	return total
}

// cacheLocally reads a key until the client's worker answers from its local cache.
func (o *observed) cacheLocally(client *testserver.Client, key string) {
	o.t.Helper()
	testserver.Eventually(o.t, key+" is cached", func() bool {
		before := o.event("cache_hit")
		client.Do("GET", key)
		return o.event("cache_hit") > before
	})
}

func expectMentions(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%.3000s", part, text)
		}
	}
}
