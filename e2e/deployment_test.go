package e2e

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/testserver"
	"github.com/ringside-proxy/ringside/ring"
)

// deployment is Redis servers named a, b, c..., and proxies that share a config.
type deployment struct {
	t       testing.TB
	servers map[string]*testserver.Redis
	proxies []*testserver.Ringside
	admins  []string
	config  string
}

// newDeployment starts one server for each letter of names.
func newDeployment(t testing.TB, names string) *deployment {
	t.Helper()
	d := &deployment{t: t, servers: map[string]*testserver.Redis{}}
	for _, name := range names {
		d.servers[string(name)] = testserver.StartRedis(t)
	}
	return d
}

// shards spells the setting for one shard a letter. A capital has weight 0.
func (d *deployment) shards(names string) string {
	text := "shards:\n"
	for letter := range strings.SplitSeq(names, "") {
		name, weight := strings.ToLower(letter), 1
		if name != letter {
			weight = 0
		}
		text += fmt.Sprintf("- {name: %s, url: '%s', weight: %d}\n", name, d.servers[name].URL(), weight)
	}
	return text
}

// start runs proxies, and waits until each has decided whether to serve.
func (d *deployment) start(count int, config string) *testserver.Client {
	d.t.Helper()
	d.config = config
	for range count {
		d.addProxy(testserver.Binary(d.t))
	}
	return d.proxies[len(d.proxies)-1].Client()
}

// addProxy runs program with the current config, and waits until it has decided whether to serve.
func (d *deployment) addProxy(program string) {
	d.t.Helper()
	admin := testserver.FreeAddr(d.t)
	proxy := testserver.StartProxyBinary(d.t, program, "admin: "+admin+"\n"+d.config)
	proxy.Client().Do("EXISTS", "any")
	d.proxies = append(d.proxies, proxy)
	d.admins = append(d.admins, admin)
	d.t.Cleanup(func() {
		if d.t.Failed() {
			d.t.Logf("the proxy at %s said:\n%s", proxy.Addr, proxy.Output())
		}
	})
}

// edit gives every proxy a new config file, and has it loaded.
func (d *deployment) edit(config string) {
	d.config = config
	for i, proxy := range d.proxies {
		testserver.WriteFile(d.t, proxy.ConfigFile, "admin: "+d.admins[i]+"\n"+config)
		proxy.Signal(syscall.SIGHUP)
	}
}

func (d *deployment) configFile(text string) string {
	return testserver.WriteFile(d.t, filepath.Join(d.t.TempDir(), "ringside.yaml"), text)
}

// run runs a command with the first proxy's config, and checks its exit code
// and that its output has each of the texts.
func (d *deployment) run(line string, exitCode int, texts ...string) string {
	d.t.Helper()
	file := d.configFile("admin: off\n" + d.config)
	if len(d.proxies) > 0 {
		file = d.proxies[0].ConfigFile
	}
	return expectRun(d.t, append(strings.Fields(line), "-c", file), exitCode, texts...)
}

func expectRun(t testing.TB, args []string, exitCode int, texts ...string) string {
	t.Helper()
	result := testserver.RunRingside(t, "", args...)
	output := result.Stdout + result.Stderr
	for _, text := range append(texts, "") {
		if result.ExitCode != exitCode || !strings.Contains(output, text) {
			t.Fatalf("ringside %s: want exit code %d and %q, got %d and:\n%s", args, exitCode, text, result.ExitCode, output)
		}
	}
	return result.Stdout
}

// expectRefusal repeats a command until the placement refuses it for the reason
// given. Until every shard has answered it may fail otherwise, but must not run.
func expectRefusal(t testing.TB, c *testserver.Client, reason string, args ...string) {
	t.Helper()
	testserver.Eventually(t, "the refusal says: "+reason, func() bool {
		reply := c.Text(args...)
		if !strings.HasPrefix(reply, "-ERR ") {
			t.Fatalf("%q gave %s", args, reply)
		}
		return testserver.Matches(reply, "-ERR placement: ..."+reason+"...")
	})
}

// reshard moves to a new config, and checks that no stray remains.
func (d *deployment) reshard(config string, flags ...string) {
	d.t.Helper()
	d.edit(config)
	d.run("reshard --yes "+strings.Join(flags, " "), 0, "Done")
	d.run("check --full", 0)
}

// phase returns that of the record on a shard.
func (d *deployment) phase(name string) placement.Phase {
	header, _ := placement.ParseHeader(d.servers[name].Text("GET", placement.RecordKey))
	return header.Phase
}

func parseConfig(t testing.TB, text string) *config.Config {
	t.Helper()
	cfg, err := config.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func ringOf(t testing.TB, config string) *ring.Ring {
	t.Helper()
	r, _ := ring.New(parseConfig(t, config).RingSpec()) // the config has been validated
	return r
}

// keyOn returns a key that each config in turn puts on the shard after it.
func keyOn(t testing.TB, prefix string, configsAndShards ...string) string {
	t.Helper()
	var rings []*ring.Ring
	for i := 0; i < len(configsAndShards); i += 2 {
		rings = append(rings, ringOf(t, configsAndShards[i]))
	}
	for n := range 10000 {
		key, fits := fmt.Sprint(prefix, n), true
		for i, r := range rings {
			fits = fits && r.Name(r.Locate(0, []byte(key))) == configsAndShards[2*i+1]
		}
		if fits {
			return key
		}
	}
	t.Fatal("no key is placed so")
	return ""
}

// runAll pipelines commands, and fails at an error reply.
func runAll(t testing.TB, c *testserver.Client, commands [][]string) []resp.Value {
	t.Helper()
	var request []byte
	for _, args := range commands {
		request = resp.AppendStrings(request, args...)
	}
	c.Write(string(request))
	replies := make([]resp.Value, len(commands))
	for i := range replies {
		if replies[i] = c.Receive(); replies[i].Err() != nil {
			t.Fatalf("%.80q: %v", commands[i], replies[i].Err())
		}
	}
	return replies
}

func numberedKey(n int) string {
	if n%4 == 0 {
		return fmt.Sprintf("cart:{%d}:é", n)
	}
	return fmt.Sprint("user:", n)
}

func writeNumbered(t testing.TB, c *testserver.Client, count int) {
	t.Helper()
	var commands [][]string
	for n := range count {
		commands = append(commands, []string{"SET", numberedKey(n), fmt.Sprint(n)})
	}
	runAll(t, c, commands)
}

// countNumbered returns how many of the keys are there, and fails at a wrong value.
func countNumbered(t testing.TB, c *testserver.Client, count int) (found int) {
	t.Helper()
	var commands [][]string
	for n := range count {
		commands = append(commands, []string{"GET", numberedKey(n)})
	}
	for n, reply := range runAll(t, c, commands) {
		if reply.Text() == fmt.Sprint(n) {
			found++
		} else if !reply.IsNull() {
			t.Fatalf("%s is %s", numberedKey(n), reply)
		}
	}
	return found
}

func expectNumbered(t testing.TB, c *testserver.Client, count int) {
	t.Helper()
	if found := countNumbered(t, c, count); found != count {
		t.Fatalf("%d of %d keys are readable", found, count)
	}
}

// variedData writes every type to two databases, with some values too large for one piece.
func variedData() (commands [][]string) {
	for _, db := range []string{"3", "0"} {
		commands = append(commands, []string{"SELECT", db})
		for n := range 12 {
			for _, line := range []string{
				"SET string:# v#", "SET expiring:# v EX 9000", "RPUSH list:# a b a #", "SADD set:# 1 2 x#", "ZADD zset:# 1.5 a -inf b # c", "HSET hash:# f # g \xff",
				"PFADD hll:# a #", "XADD stream:# 1-1 f #", "XADD stream:# 2-1 f g", "XGROUP CREATE stream:# g 0", "XREADGROUP GROUP g alice COUNT 1 STREAMS stream:# >",
				"EXPIRE hash:# 9000",
			} {
				commands = append(commands, strings.Fields(strings.ReplaceAll(line, "#", fmt.Sprint(n))))
			}
		}
	}
	for n := range 5 {
		hash, list := []string{"HSET", fmt.Sprint("bighash:", n)}, []string{"RPUSH", fmt.Sprint("biglist:", n)}
		for i := range 1200 {
			hash, list = append(hash, fmt.Sprint(i), strings.Repeat("h", 500)), append(list, fmt.Sprintf("%0500d", i))
		}
		commands = append(commands, hash, list, []string{"EXPIRE", list[1], "9000"})
	}
	return commands
}

var streamClocks = regexp.MustCompile(`(radix-tree-\w+|seen-time|active-time|inactive|idle) -?\d+|\d{13}`)

// describeData spells everything that a client can read, key by key.
func describeData(t testing.TB, c *testserver.Client, match string) map[string]string {
	t.Helper()
	data := map[string]string{}
	for _, db := range []string{"3", "0"} {
		c.Expect("OK", "SELECT", db)
		for _, key := range c.Do("KEYS", match).Strings() {
			kind, content := c.Text("TYPE", key), ""
			switch kind {
			case "string":
				content = c.Text("GET", key)
			case "list":
				content = c.Text("LRANGE", key, "0", "-1")
			case "set":
				content = c.Text("SORT", key, "ALPHA")
			case "zset":
				content = c.Text("ZRANGE", key, "0", "-1", "WITHSCORES")
			case "hash":
				fields, items := map[string]string{}, c.Do("HGETALL", key).Strings()
				for i := 0; i < len(items); i += 2 {
					fields[items[i]] = items[i+1]
				}
				content = fmt.Sprint(fields)
			case "stream":
				content = c.Text("XRANGE", key, "-", "+") + c.Text("XPENDING", key, "g") + streamClocks.ReplaceAllString(c.Text("XINFO", "GROUPS", key), "")
			}
			data[db+" "+key] = fmt.Sprint(kind, " ", (c.Do("TTL", key).Int+999)/1000, " ", content)
		}
	}
	return data
}

// withVariedData fills a deployment and a reference server alike, and returns a
// function that compares them.
func withVariedData(t testing.TB, c *testserver.Client) (compare func(*testserver.Client)) {
	t.Helper()
	const match = "*[^0-9]:[0-9]*" // all but the keys of a load
	reference := testserver.StartRedis(t).Client()
	runAll(t, reference, variedData())
	runAll(t, c, variedData())
	want := describeData(t, reference, match)
	return func(c *testserver.Client) {
		t.Helper()
		got := describeData(t, c, match)
		for key := range want {
			if got[key] != want[key] {
				t.Fatalf("%s is %.200q, want %.200q", key, got[key], want[key])
			}
		}
		if len(got) != len(want) {
			t.Fatalf("there are %d keys, want %d", len(got), len(want))
		}
	}
}
