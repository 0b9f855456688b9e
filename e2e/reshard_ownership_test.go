package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/internal/testserver"
)

// writeForeignDatabase stores keys in database 5 of a server, without a proxy.
func writeForeignDatabase(t *testing.T, server *testserver.Redis, keys ...string) *testserver.Client {
	t.Helper()
	commands := [][]string{{"SELECT", "5"}}
	for _, key := range keys {
		commands = append(commands, []string{"SET", key, "v"})
	}
	c := server.Client()
	runAll(t, c, commands)
	return c
}

func generateKeys(prefix string, count int) (keys []string) {
	for n := range count {
		keys = append(keys, fmt.Sprint(prefix, n))
	}
	return keys
}

func TestReshardLeavesForeignDatabase(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		before, after, flags, expected string
		// isSmall replaces 200 keys with one that the placement in force also assigns to its shard.
		isSmall bool
	}{
		"source":             {"ab", "abc", "", "appears to be another program's", false},
		"one key":            {"ab", "abc", "", "may be another program's", true},
		"one shard":          {"a", "ab", "", "may be another program's", false},
		"forced destination": {"abc", "abC", "--force", "without a copy", false},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDeployment(t, "abc")
			before, after := patient+d.shards(c.before), patient+d.shards(c.after)
			proxied := d.start(1, before)
			writeNumbered(t, proxied, 300)
			keys := generateKeys("billing:", 200)
			if c.isSmall {
				keys = []string{keyOn(t, "billing:", before, "a", after, "c")}
			}
			foreign := writeForeignDatabase(t, d.servers["a"], keys...)
			d.edit(after)
			d.run("reshard --yes "+c.flags, 1, "database 5", c.expected)

			d.edit("single_database: true\n" + after)
			testserver.Eventually(t, "the proxy has reloaded", func() bool { return d.proxies[0].Client().Do("SELECT", "5").Err() != nil })
			d.reshard(d.config)
			foreign.Expect(fmt.Sprint(len(keys)), "DBSIZE")
			expectNumbered(t, proxied, 300)
		})
	}
}

func TestForcedReshardPreservesTheValuesOfAForeignDatabase(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "abc")
	d.start(1, patient+d.shards("ab"))
	source := writeForeignDatabase(t, d.servers["a"], generateKeys("billing:", 200)...)
	d.edit(patient + d.shards("abc"))
	output := d.run("reshard --yes --force", 0, "Done")
	movedCount := writeForeignDatabase(t, d.servers["c"]).Do("DBSIZE").Int
	source.Expect(fmt.Sprint(200-movedCount), "DBSIZE")
	if expected := fmt.Sprintf("moves about %d to other shards, deletes about 0", movedCount); !strings.Contains(output, expected) {
		t.Errorf("expected %q in:\n%s", expected, output)
	}
}

func TestReshardMovesADatabaseThatAProxyHasSelected(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "ab")
	c := d.start(1, patient+d.shards("a"))
	c.Expect("OK", "SELECT", "5")
	writeNumbered(t, c, 100)
	d.reshard(patient + d.shards("ab"))
	expectNumbered(t, c, 100)
}

func TestReshardRefusesDerivedKeysOnASource(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "abc")
	writeNumbered(t, d.start(1, d.shards("ab")), 300)
	derived := keyOn(t, "user:1:count", d.config, "b")
	d.servers["a"].Text("SET", derived, "1")
	d.edit(d.shards("abc"))
	d.run("reshard --yes", 1, `shard "a" holds about 1 keys that are not its own`, derived, "script")
}

func TestReshardRefusesDirectClients(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"", "PING", "SELECT 0", "AUTH default any", "CLIENT SETNAME app", "HELLO 3", "GET k", "SET k v"} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			d := newDeployment(t, "ab")
			d.start(1, patient+d.shards("a"))
			direct := testserver.Dial(t, d.servers["a"].Addr)
			if command != "" {
				direct.Do(strings.Fields(command)...)
			}
			d.edit(patient + d.shards("ab"))
			d.run("reshard --yes", 1, fmt.Sprintf(`clients at %s use shard "a" directly`, direct.Conn.LocalAddr()))
			direct.Close()
			d.reshard(d.config)
		})
	}
}

func TestReshardAcceptsHarmlessConnections(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "b")
	sentinels := testserver.StartSentinelSet(t, testserver.SentinelOptions{})
	d.servers["a"] = sentinels.Primary()
	c := d.start(1, patient+d.shards("a"))
	c.Expect("OK", "CLIENT", "TRACKING", "ON", "BCAST")
	d.proxies[0].Client().Expect("[subscribe news 1]", "SUBSCRIBE", "news")
	for _, commands := range []string{"INFO", "CONFIG GET maxmemory", "SLOWLOG LEN", "LATENCY LATEST", "PING;ROLE", "SUBSCRIBE news;PING", "MONITOR"} {
		agent := testserver.Dial(t, d.servers["a"].Addr)
		for command := range strings.SplitSeq(commands, ";") {
			agent.Do(strings.Fields(command)...)
		}
	}
	// An unnamed probe ends its handshake with HELLO, and sends ROLE at its next interval.
	probe := testserver.Dial(t, d.servers["a"].Addr)
	probe.Do("HELLO", "2")
	d.edit(patient + "breaker: {probe_interval: 20s}\n" + d.shards("ab"))
	listCount := calls(d.servers["a"], "client|list")
	result := make(chan testserver.Result, 1)
	go func() { result <- testserver.RunRingside(t, "", "reshard", "--yes", "-c", d.proxies[0].ConfigFile) }()
	testserver.Eventually(t, "the preflight lists the clients again", func() bool { return calls(d.servers["a"], "client|list") > listCount+3 })
	probe.Do("ROLE")
	if r := <-result; r.ExitCode != 0 {
		t.Errorf("%+v", r)
	}
}
