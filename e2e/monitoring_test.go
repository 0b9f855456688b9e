package e2e

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/ringside-proxy/ringside/internal/admin"
	"github.com/ringside-proxy/ringside/internal/bigkeys"
	"github.com/ringside-proxy/ringside/internal/printable"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

func TestMetricsCountByShardAndClass(t *testing.T) {
	o := startObserved(t, 2, `placement: {pins: [{prefix: "secret:", shard: s1}]}`)
	c := o.Client()
	for i := range 5 {
		c.Do("SET", "secret:"+strconv.Itoa(i), "v")
	}
	c.Do("GET", "secret:1")
	c.Do("LLEN", "secret:1")
	c.Do("EVAL", "return 1", "1", "secret:1")
	for series, want := range map[string]float64{
		`shard_requests_total{class="write",shard="s1"}`: 5, `shard_requests_total{class="read",shard="s1"}`: 2,
		`shard_requests_total{class="script",shard="s1"}`: 1, `shard_requests_total{class="read",shard="s0"}`: 0,
		`shard_error_replies_total{class="read",shard="s1"}`: 1, `shard_latency_seconds_bucket{class="write",shard="s1",le="+Inf"}`: 5,
		`shard_up{shard="s0"}`: 1, "commands_total": 8, "clients": 1, "ready": 1, "config_applied": 1, "placement_pending": 0,
	} {
		if got := o.metric(series); got != want {
			t.Errorf("%s is %v, want %v", series, got, want)
		}
	}
	_, body := o.get("/metrics")
	if strings.Contains(body, "secret") {
		t.Error("the metrics name a key")
	}

	for _, file := range []string{"../deploy/prometheus/alerts.yaml", "../deploy/grafana/ringside.json", "../docs/monitoring.md"} {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range regexp.MustCompile(`\bringside_[a-z_]+`).FindAllString(string(text), -1) {
			if !strings.Contains(body, "\n"+name+"{") && !strings.Contains(body, " "+name+" ") {
				t.Errorf("%s uses %s, which is not exported", file, name)
			}
		}
	}
}

func TestConfigChangesShow(t *testing.T) {
	o := startObserved(t, 2, "")
	c := o.Client()
	for i := range 200 {
		c.Do("SET", strconv.Itoa(i), "v")
	}
	testserver.WriteFile(t, o.ConfigFile, o.config+"timeout: soon\n")
	testserver.Eventually(t, "the refusal shows", func() bool { return o.metric("config_applied") == 0 })
	testserver.WriteFile(t, o.ConfigFile, o.config+fmt.Sprintf("  - {name: added, url: %q}\n", testserver.StartRedis(t).URL()))
	testserver.Eventually(t, "the change is pending", func() bool { return o.metric("placement_pending") == 1 })
	expectMentions(t, o.run("status").Stdout, "differs from the placement", "ringside reshard", "\nadded ")

	if result := o.run("reshard", "--yes"); result.ExitCode != 0 {
		t.Fatalf("%+v", result)
	}
	testserver.Eventually(t, "nothing is pending", func() bool { return o.metric("placement_pending") == 0 })
	if o.metric("reshard_copied_keys") <= 0 || o.metric(`shard_share{shard="added"}`) <= 0 || o.metric("config_applied") != 1 {
		t.Error("the metrics do not show the reshard")
	}
	expectMentions(t, o.run("status").Stdout, "reshard: done")
}

func TestADeadShardIsNamedAndLeavesTheProxyReady(t *testing.T) {
	o := startObserved(t, 2, `placement: {pins: [{prefix: "k", shard: s1}]}`)
	if result := o.run("status"); result.ExitCode != 0 || strings.Contains(result.Stdout, "!") {
		t.Errorf("a healthy proxy: %+v", result)
	}
	o.shards[1].Kill()
	testserver.Eventually(t, "the breaker opens", func() bool { return o.metric(`shard_breaker_open{shard="s1"}`) == 1 })
	o.Client().Expect("-...", "GET", "k")
	if code, _ := o.get("/readyz"); code != http.StatusOK || o.metric(`shard_failures_total{class="read",shard="s1"}`) != 1 || o.metric(`shard_up{shard="s1"}`) != 0 {
		t.Errorf("/readyz gives %d, or the failure is not counted", code)
	}
	result := o.run("status")
	expectMentions(t, result.Stdout, "!! Shard s1 is down", "on_failure: miss")
	partial := o.run("bigkeys")
	expectMentions(t, partial.Stderr, "incomplete", "shard s1")
	if result.ExitCode != 1 || partial.ExitCode != 1 {
		t.Errorf("status exits with %d and bigkeys with %d", result.ExitCode, partial.ExitCode)
	}

	o.Restart()
	testserver.Eventually(t, "a new proxy is ready without that shard", func() bool { code, _ := o.get("/readyz"); return code == http.StatusOK })
	o.shards[0].Kill()
	o.Restart()
	testserver.Eventually(t, "one that has reached no shard says so", func() bool { return strings.Contains(o.run("status").Stdout, "too few shards answer") })
	if code, _ := o.get("/readyz"); code != http.StatusServiceUnavailable {
		t.Errorf("/readyz gives %d with no shard", code)
	}
	o.Kill()
	expectMentions(t, o.run("status").Stderr, "no proxy answers", o.admin)
}

func TestStatusOfACluster(t *testing.T) {
	cluster, address := testserver.StartCluster(t, testserver.ClusterOptions{}), testserver.FreeAddr(t)
	o := &observed{t: t, admin: address, Ringside: testserver.StartProxy(t, fmt.Sprintf("admin: %s\ncluster: [%q]", address, cluster.URL()))}
	o.Client().Expect("OK", "SET", "foo", "v")
	status, total := o.status(), 0.0
	for _, shard := range status.Shards {
		total += shard.Share
	}
	if status.Scheme != "cluster" || total != 1 || len(status.Findings) > 0 {
		t.Errorf("%+v", status)
	}
	_, location := o.get("/api/locate?key=foo")
	expectMentions(t, location, `"slot":12182`)
	expectMentions(t, o.run("bigkeys", "--csv").Stdout, "\nfoo,string,")
}

func TestTheHottestKeysOfAZipfLoadAreFound(t *testing.T) {
	o := startObserved(t, 2, "")
	clients := []*testserver.Client{o.Client(), o.Client()}
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.01, 1, 1_000_000)
	// The keys are sampled, and the tenth is only a tenth hotter than the next, so the load goes on until they stand out.
	testserver.Eventually(t, "the ten hottest keys are the first ten", func() bool {
		for round := range 100 {
			var pipeline strings.Builder
			for range 500 {
				fmt.Fprintf(&pipeline, "GET key:%d\r\n", zipf.Uint64())
			}
			clients[round%2].Write(pipeline.String())
			for range 500 {
				clients[round%2].ReceiveRaw()
			}
		}
		hot := o.status().HotKeys
		return hot[0].Key == "key:0" && !slices.ContainsFunc(hot[:10], func(key admin.HotKey) bool { return len(key.Key) != len("key:9") })
	})
}

func TestASlowCommandShowsItsKeyAndClient(t *testing.T) {
	o := startObserved(t, 1, "")
	c := o.Client()
	c.Do("EVAL", `local function now() local t = redis.call('TIME') return t[1]*1e6+t[2] end
		local from = now() while now()-from < 50000 do end`, "1", "culprit", "a secret")
	testserver.Eventually(t, "it shows", func() bool {
		return slices.ContainsFunc(o.status().Slow, func(slow admin.SlowCommand) bool {
			return slow.Command == "eval" && slow.Key == "culprit" && slow.Shard == "s0" && slow.Seconds >= 0.05
		})
	})
	_, body := o.get(admin.StatusPath)
	if expectMentions(t, body, c.Conn.LocalAddr().String()); strings.Contains(body, "secret") {
		t.Error("the status shows an argument")
	}
}

func TestBigKeys(t *testing.T) {
	remote, address := startObserved(t, 3, ""), testserver.FreeAddr(t)
	embedded := &observed{t: t, admin: address, Ringside: testserver.StartProxy(t, "admin: "+address)}
	for _, o := range []*observed{remote, embedded} {
		c := o.Client()
		for i := range 1500 {
			c.Send("SET", "small:"+strconv.Itoa(i), "v")
		}
		c.ExpectNext(slices.Repeat([]string{"OK"}, 1500)...)
		c.Do("SET", "big:string", strings.Repeat("x", 500_000))
		c.Do("HSET", "big:hash", "a", strings.Repeat("x", 20_000), "b", "")
		c.Do("SELECT", "3")
		c.Do(append([]string{"RPUSH", "big:list"}, slices.Repeat([]string{strings.Repeat("x", 100)}, 1000)...)...)

		var report bigkeys.Report
		result := o.run("bigkeys", "--json", "--top", "1")
		if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil || result.ExitCode != 0 {
			t.Fatalf("%v: %+v", err, result)
		}
		var got []string
		for _, key := range report.Keys {
			got = append(got, fmt.Sprintf("%s %s %d db%d", key.Name, key.Type, key.Length, key.DB))
		}
		want := []string{"big:string string 500000 db0", "big:list list 1000 db3", "big:hash hash 2 db0"}
		if !slices.Equal(got, want) || report.Types[0].Keys != 1501 || report.Keys[0].Bytes < 500_000 {
			t.Errorf("got %q and %+v, want %q", got, report.Types, want)
		}
		expectMentions(t, result.Stderr, "scanned 1503 keys")
		if lines := strings.Count(o.run("bigkeys", "--csv", "--match", "small:1?", "--top", "50").Stdout, "\n"); lines != 11 {
			t.Errorf("--match gives %d lines", lines)
		}
	}

	for _, shard := range remote.shards {
		shard.Text("ACL", "SETUSER", "default", "-memory")
	}
	expectMentions(t, remote.run("bigkeys", "--csv", "--top", "1").Stdout, "big:string,string,", ",0,0,500000\n")
	expectMentions(t, remote.run("bigkeys", "--top", "0").Stderr, "--top: 0 is out of range")
}

// hostileKeys maps keys to the way that they must be shown.
var hostileKeys = map[string]string{
	`<img id=injected src=x onerror="document.title='run'">`: `<img id=injected src=x onerror="document.title='run'">`,
	"\x1b]0;title\x07\x1b[2J":                                `\x1b]0;title\x07\x1b[2J`,
	"=1+1":                                                   `=1+1`,
	"a;@SUM(1),-2":                                           `a;@SUM(1),-2`,
	"bad\xff\xc3(\x9b":                                       `bad\xff\xc3(\x9b`,
	"line\r\nbreak\t\\":                                      `line\x0d\x0abreak\x09\\`,
	"\u202egnp.exe":                                          `\xe2\x80\xaegnp.exe`,
	"商品:é":                                                   "商品:é",
}

// startWithHostileKeys makes each of them hot and big.
func startWithHostileKeys(t *testing.T) *observed {
	o := startObserved(t, 2, "")
	c := o.Client()
	for key := range hostileKeys {
		c.Expect("OK", "SET", key, strings.Repeat("x", 20_000))
		c.Do("GET", key)
	}
	return o
}

func TestHostileKeysStayText(t *testing.T) {
	o := startWithHostileKeys(t)
	status, top, big := o.status(), o.run("top", "-n", "1").Stdout, o.run("bigkeys").Stdout // before the keys cool
	for _, command := range []string{"status", "status --json", "top -n 1", "top -n 2 --interval 100ms --json", "bigkeys", "bigkeys --json", "bigkeys --csv"} {
		result := o.run(strings.Fields(command)...)
		text := result.Stdout + result.Stderr + o.Output()
		if result.ExitCode != 0 || !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("%s: exit %d, %q", command, result.ExitCode, text)
		}
	}
	for key, shown := range hostileKeys {
		expectMentions(t, top, "  "+shown+"\n")
		expectMentions(t, big, "  "+shown+"\n")
		var location admin.Location
		_, body := o.get("/api/locate?key=" + url.QueryEscape(shown))
		if err := json.Unmarshal([]byte(body), &location); err != nil || location.Key != shown {
			t.Fatalf("locating %s: %s", shown, body)
		}
		if holder := o.shards[location.Shard[1]-'0']; holder.Text("EXISTS", key) != "1" ||
			!slices.ContainsFunc(status.HotKeys, func(hot admin.HotKey) bool { return hot.Key == shown && hot.Shard == location.Shard }) {
			t.Errorf("%s is not on %s, or not listed as hot there", shown, location.Shard)
		}
	}
	records, err := csv.NewReader(strings.NewReader(o.run("bigkeys", "--csv").Stdout)).ReadAll()
	if err != nil || len(records) != len(hostileKeys)+1 {
		t.Fatalf("%v: %q", err, records)
	}
	for _, record := range records[1:] {
		if hostileKeys[printable.Parse(record[0])] == "" || regexp.MustCompile(`(^|[;,])[-=+@]`).MatchString(record[0]) {
			t.Errorf("the cell %q is no key, or can be read as a formula", record[0])
		}
	}
}
