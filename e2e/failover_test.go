package e2e

import (
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

// startOnlineReplica returns a replica that its primary lists as online.
func startOnlineReplica(t testing.TB, primary *testserver.Redis) *testserver.Redis {
	t.Helper()
	replica := primary.StartReplica()
	testserver.Eventually(t, "the replica is online", func() bool { return strings.Contains(primary.Info("slave0"), "online") })
	return replica
}

func TestPromotionDuringACopyRollsBack(t *testing.T) {
	t.Parallel()
	const keyCount = 900
	for role, name := range map[string]string{"source": "a", "destination": "c"} {
		t.Run(role, func(t *testing.T) {
			t.Parallel()
			d := newDeployment(t, "abc")
			replica := startOnlineReplica(t, d.servers[name])
			c := d.start(2, patient+d.shards("ab"))
			writeNumbered(t, c, keyCount)
			result := d.reshardSlowly(patient+d.shards("abc"), "150", "--local")
			replica.Text("REPLICAOF", "NO", "ONE")
			if r := <-result; r.ExitCode != 1 || !strings.Contains(r.Stderr, "has disconnected") {
				t.Fatalf("%+v", r)
			}

			// The replica has missed the rollback, and needs no operator.
			d.servers[name].Kill()
			d.servers[name] = replica
			d.reshard(patient + d.shards("abc"))
			expectNumbered(t, c, keyCount)
		})
	}
}

func TestNameMovedDuringACopyRollsBack(t *testing.T) {
	t.Parallel()
	const keyCount = 900
	d := newDeployment(t, "abcx")
	name := testserver.StartRelay(t, d.servers["c"].Addr)
	c := d.start(1, patient+d.shards("ab"))
	writeNumbered(t, c, keyCount)
	result := d.reshardSlowly(patient+strings.Replace(d.shards("abc"), d.servers["c"].Addr, name.Addr, 1), "150", "--local")
	name.Retarget(d.servers["x"].Addr) // a replica that the primary did not list, and that lacks the copies
	if r := <-result; r.ExitCode != 1 || !strings.Contains(r.Stderr, "its primary has changed") {
		t.Fatalf("%+v", r)
	}
	expectNumbered(t, c, keyCount)
}

func TestSentinelFailoverOfADestinationLosesNoKey(t *testing.T) {
	t.Parallel()
	const keyCount = 3000
	d := newDeployment(t, "ab")
	set := testserver.StartSentinelSet(t, testserver.SentinelOptions{})
	d.servers["c"] = set.Servers[0]
	c := d.start(2, patient+d.shards("ab"))
	writeNumbered(t, c, keyCount)
	result := d.reshardSlowly(patient+strings.Replace(d.shards("abc"), d.servers["c"].URL(), set.URL(), 1), "100")
	set.Failover()
	if r := <-result; r.ExitCode != 1 {
		t.Fatalf("%+v", r)
	}
	d.servers["c"].Kill()
	testserver.Eventually(t, "a reshard succeeds after the failover", func() bool {
		return testserver.RunRingside(t, "", "reshard", "--yes", "-c", d.proxies[0].ConfigFile).ExitCode == 0
	})
	expectNumbered(t, c, keyCount)
	d.run("check --full", 0)
}

func TestReplicaPromotedDuringTheCleanUpIsCleaned(t *testing.T) {
	t.Parallel()
	const keyCount = 3000
	for role, shards := range map[string]string{"a member": "ac", "a shard that leaves": "Ac"} {
		t.Run(role, func(t *testing.T) {
			t.Parallel()
			d := newDeployment(t, "ac")
			replica := startOnlineReplica(t, d.servers["a"])
			c := d.start(1, patient+d.shards("a"))
			writeNumbered(t, c, keyCount)
			result := d.reshardSlowly(patient+d.shards(shards), "800")
			testserver.Eventually(t, "the replica has the switch", func() bool {
				header, _ := placement.ParseHeader(replica.Text("GET", placement.RecordKey))
				return header.Phase == placement.Switch
			})
			replica.Text("REPLICAOF", "NO", "ONE")
			if r := <-result; r.ExitCode != 0 {
				t.Fatalf("%+v", r)
			}
			if replica.Text("DBSIZE") == d.servers["a"].Text("DBSIZE") {
				t.Fatal("the replica was promoted only after the clean-up")
			}
			d.servers["a"] = replica
			d.edit(patient + d.shards(shards))
			testserver.Eventually(t, "the replica has the stable record", func() bool { return d.phase("a") == placement.Stable })
			d.run("check --full", 0)
			expectNumbered(t, c, keyCount)
		})
	}
}

func TestProxyWithTheFormerURLStopsWritingToADeposedPrimary(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "ab")
	replica := startOnlineReplica(t, d.servers["b"])
	stale := d.start(1, d.shards("ab"))
	onB := keyOn(t, "k", d.config, "b")
	stale.Expect("OK", "SET", onB, "v")
	waitUntilReply(t, replica.Client(), "v", "GET", onB)
	replica.Text("REPLICAOF", "NO", "ONE")
	d.servers["b"] = replica
	(&deployment{t: t}).start(1, d.shards("ab")).Expect("v", "GET", onB)
	waitUntilReply(t, stale, `-ERR placement: shard "b": ...former server...`, "GET", onB)
	d.edit(d.shards("ab"))
	waitUntilReply(t, stale, "v", "GET", onB)
}
