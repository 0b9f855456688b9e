package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

func waitUntilReply(t testing.TB, c *testserver.Client, expected string, args ...string) {
	t.Helper()
	testserver.Eventually(t, fmt.Sprintf("%q gives %s", args, expected), func() bool { return testserver.Matches(c.Text(args...), expected) })
}

func (d *deployment) readRecord(name string) *placement.Record {
	record, _, _ := placement.ParseRecord(d.servers[name].Text("GET", placement.RecordKey))
	return record
}

// stopProxies stops every proxy, and keeps the config.
func (d *deployment) stopProxies() {
	for _, proxy := range d.proxies {
		proxy.Kill()
	}
	d.proxies = nil
	d.admins = nil
}

func TestEmptyServerAtNewURLIsRefusedUntilAdopted(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "abx")
	original := d.start(1, d.shards("ab"))
	onA, onB := keyOn(t, "k", d.config, "a"), keyOn(t, "k", d.config, "b")
	runAll(t, original, [][]string{{"SET", onA, "v"}, {"SET", onB, "v"}})

	moved := &deployment{t: t}
	c := moved.start(1, strings.Replace(d.config, d.servers["b"].Addr, d.servers["x"].Addr, 1))
	expectRefusal(t, c, `shard "b": ...last seen at another URL...ringside adopt b`, "GET", onB)
	c.Expect("v", "GET", onA)
	moved.run("check", 1, "ringside adopt b")
	moved.run("adopt b", 1, "nothing was changed")
	moved.run("adopt c --yes", 1, "no shard of that name")
	moved.run("adopt a --yes", 0, "nothing to adopt")
	d.servers["x"].Client().Expect("0", "DBSIZE")

	moved.run("adopt b --yes --json", 0, `"adopted": true`)
	waitUntilReply(t, c, "nil", "GET", onB)
	moved.run("check", 0)
	waitUntilReply(t, original, `-ERR placement: shard "b": ...former server...`, "SET", onB, "lost")
	original.Expect("v", "GET", onA)
}

func TestCacheShardHealsAtEveryURLThatAProxyHasUsed(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "ab")
	byAddress := d.shards("ab")
	byName := strings.ReplaceAll(byAddress, "127.0.0.1", "localhost")
	d.start(1, byAddress)
	d.start(1, byName)
	testserver.Eventually(t, "both URLs are recorded", func() bool { return len(d.readRecord("a").Identities["b"].Endpoints) == 2 })
	for _, config := range []string{byAddress, byName} {
		d.stopProxies()
		d.servers["b"].Restart()
		waitUntilReply(t, d.start(1, config), "OK", "SET", keyOn(t, "k", config, "b"), "v")
	}
	if epoch := d.readRecord("a").Epoch; epoch != 2 {
		t.Errorf("the record has epoch %d after one registration", epoch)
	}
}

func TestRecordWithoutURLsGetsThem(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "abx")
	config := d.shards("ab")
	record := placement.Record{Deployment: placement.NewID(), Epoch: 1, Phase: placement.Stable, Current: ringOf(t, config).Spec()}.Stamped()
	for _, name := range record.Members() {
		d.servers[name].Text("SET", placement.RecordKey, record.Encode(name))
	}
	onB := keyOn(t, "k", config, "b")
	expectRefusal(t, d.start(1, strings.Replace(config, d.servers["b"].Addr, d.servers["x"].Addr, 1)), "ringside adopt b", "GET", onB)
	d.start(1, config)
	testserver.Eventually(t, "the URLs are recorded", func() bool { return len(d.readRecord("a").Identities["b"].Endpoints) == 1 })
	d.stopProxies()
	d.servers["b"].Restart()
	waitUntilReply(t, d.start(1, config), "OK", "SET", onB, "v")
}

func TestBackupFromBeforeAReshardIsRefusedUntilAdopted(t *testing.T) {
	t.Parallel()
	const keyCount = 600
	d := newDeployment(t, "abc")
	before, after := patient+d.shards("ab"), patient+d.shards("abc")
	c := d.start(2, before)
	writeNumbered(t, c, keyCount)
	stayed, deleted := keyOn(t, "k", before, "a", after, "a"), keyOn(t, "k", before, "a", after, "c")
	runAll(t, c, [][]string{{"SET", stayed, "v"}, {"SET", deleted, "v"}})
	d.servers["a"].Text("SAVE")
	d.reshard(after)
	c.Expect("1", "DEL", deleted)
	d.servers["a"].Restart()

	const refusal = `shard "a": its data is older than a reshard...ringside adopt a`
	expectRefusal(t, c, refusal, "GET", stayed)
	expectRefusal(t, d.start(1, after), refusal, "GET", stayed)
	c.Expect("nil", "GET", deleted)
	d.run("check", 1, "older than a reshard")
	if epoch := d.readRecord("a").Epoch; epoch != 1 {
		t.Fatalf("the backup's record was replaced by one of epoch %d", epoch)
	}

	d.run("adopt a --yes", 0, "1 keys belong on other shards, and stay", "Done")
	waitUntilReply(t, c, "v", "GET", stayed)
	expectNumbered(t, c, keyCount)
	d.run("adopt a --yes --delete-misplaced", 0, "1 keys were deleted")
	c.Expect(fmt.Sprint(keyCount+1), "DBSIZE")
	d.run("check --full", 0)

	// A backup that is newer than the last reshard needs no operator.
	d.servers["a"].Text("SAVE")
	d.servers["a"].Restart()
	waitUntilReply(t, c, "v", "GET", stayed)
}

func TestBackupFromBeforeTheTakeoverIsRefusedAfterAReshard(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "abc")
	d.unrecorded("placement: {}\n"+d.shards("abc"), 300)
	d.servers["a"].Text("SAVE")
	c := d.start(1, patient+d.shards("abc"))
	d.reshard(patient + d.shards("abC"))
	d.servers["a"].Restart()
	onA := keyOn(t, "k", d.config, "a")
	expectRefusal(t, c, `shard "a": it has restarted with keys and no placement record...ringside adopt a`, "GET", onA)
	d.run("check", 1, "ringside adopt a")
	d.run("adopt a --yes", 0, "Done")
	waitUntilReply(t, c, "OK", "SET", onA, "v")

	// The same process without its record has only had that evicted.
	d.servers["a"].Text("DEL", placement.RecordKey)
	testserver.Eventually(t, "the record is restored", func() bool { return d.phase("a") == placement.Stable })
}

func TestWholeDeploymentRestoredFromBeforeAReshardIsFollowed(t *testing.T) {
	t.Parallel()
	const keyCount = 300
	d := newDeployment(t, "abc")
	c := d.start(1, patient+d.shards("ab"))
	writeNumbered(t, c, keyCount)
	d.servers["a"].Text("SAVE")
	d.servers["b"].Text("SAVE")
	d.reshard(patient + d.shards("abc"))
	for _, server := range d.servers {
		server.Kill()
	}
	for _, name := range []string{"c", "a", "b"} {
		d.servers[name].Start()
	}
	waitUntilReply(t, c, fmt.Sprint(keyCount), "DBSIZE")
	expectNumbered(t, c, keyCount)
	d.servers["c"].Client().Expect("0", "DBSIZE")
}

func TestToolsLeaveAnotherDeploymentInAnotherDatabaseAlone(t *testing.T) {
	t.Parallel()
	const keyCount = 200
	d := newDeployment(t, "abc")
	d.start(1, patient+d.shards("ab"))
	neighbour := (&deployment{t: t}).start(1, strings.ReplaceAll(d.shards("ab"), "', weight", "/2', weight"))
	writeNumbered(t, neighbour, keyCount)

	const refusal = "its database 2 is a shard of another deployment"
	d.edit(patient + d.shards("abc"))
	d.run("reshard --yes --force", 1, refusal)
	d.run("check --repair", 1, refusal)
	d.reshard(d.config + "single_database: true\n")
	d.stopProxies()
	d.config = d.shards("abc")
	d.run("adopt a --yes --delete-misplaced", 0, "nothing to adopt")
	d.run("forget --yes", 0, "3 keys were deleted")
	expectNumbered(t, neighbour, keyCount)
}

func TestRestoredSourceIsNotFollowedWhileItsDestinationIsDown(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "ab")
	network := testserver.StartRelay(t, d.servers["b"].Addr)
	after := patient + strings.Replace(d.shards("ab"), d.servers["b"].Addr, network.Addr, 1)
	d.start(1, patient+d.shards("a")).Expect("OK", "SET", "k", "v")
	d.servers["a"].Text("SAVE")
	network.Cut()
	(&deployment{t: t}).start(1, after).Expect("v", "GET", "k") // a shard that is yet to be added may be down
	network.Heal()
	d.reshard(after)

	d.stopProxies()
	network.Cut()
	d.servers["a"].Restart()
	c := d.start(1, after)
	expectRefusal(t, c, `restored from before a reshard...shard "b"`, "SET", "k", "lost")
	network.Heal()
	onA := keyOn(t, "k", after, "a")
	expectRefusal(t, c, "ringside adopt a", "GET", onA)

	// Losing the backup's record does not make its keys newer.
	d.servers["a"].Text("DEL", placement.RecordKey)
	expectRefusal(t, c, "no placement record", "GET", onA)
}

func TestOnlyAnsweringShardOfAnotherDeploymentIsNotServed(t *testing.T) {
	t.Parallel()
	ours, theirs := newDeployment(t, "ab"), newDeployment(t, "ab")
	ours.start(1, ours.shards("ab"))
	theirs.start(1, theirs.shards("ab"))
	onB := keyOn(t, "k", ours.config, "b")
	ours.servers["a"].Kill()
	mistaken := &deployment{t: t}
	c := mistaken.start(1, strings.Replace(ours.config, ours.servers["b"].Addr, theirs.servers["b"].Addr, 1))
	expectRefusal(t, c, `too few shards answer...shard "a"`, "SET", onB, "v")
	mistaken.edit(ours.config)
	waitUntilReply(t, c, "OK", "SET", onB, "v")
	theirs.servers["b"].Client().Expect("nil", "GET", onB)
}

func TestReloadToEmptyServersIsRefusedUntilAdopted(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "ax")
	c := d.start(1, d.shards("a"))
	c.Expect("OK", "SET", "k", "v")
	d.edit(strings.Replace(d.config, d.servers["a"].Addr, d.servers["x"].Addr, 1))
	waitUntilReply(t, c, "-ERR placement: ...ringside adopt a...", "GET", "k")
	d.run("adopt a --yes", 0, "a new deployment starts")
	waitUntilReply(t, c, "nil", "GET", "k")
}

func TestRecordsEvictedEverywhereDuringACopy(t *testing.T) {
	t.Parallel()
	const keyCount = 2000
	d := newDeployment(t, "abc")
	c := d.start(2, patient+d.shards("ab"))
	writeNumbered(t, c, keyCount)
	result := d.reshardSlowly(patient+d.shards("abc"), "100")
	for _, server := range d.servers {
		server.Text("DEL", placement.RecordKey)
	}
	if r := <-result; r.ExitCode != 1 {
		t.Errorf("%+v", r)
	}
	d.reshard(d.config)
	expectNumbered(t, c, keyCount)
}

func TestForget(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "ab")
	writeNumbered(t, d.start(1, d.shards("ab")), 100)
	runAll(t, d.servers["b"].Client(), [][]string{{"SELECT", "4"}, {"SET", placement.Prefix + "stray:1", "v"}})
	d.run("forget --yes", 1, "stop every proxy first")
	d.stopProxies()
	d.run("forget", 1, "nothing was changed")

	other := newDeployment(t, "b")
	other.start(1, other.shards("b"))
	other.stopProxies()
	mixed := &deployment{t: t, config: strings.Replace(d.config, d.servers["b"].Addr, other.servers["b"].Addr, 1)}
	mixed.run("forget --yes", 1, "different deployments")
	other.servers["b"].Kill()
	mixed.run("forget --yes --force", 1, `shard "b"`)
	if d.phase("a") != placement.Stable {
		t.Fatal("a refused command has deleted a record")
	}

	d.run("forget --yes", 0, "3 keys were deleted")
	for _, server := range d.servers {
		server.Client().Expect("[]", "KEYS", placement.Prefix+"*")
	}
	d.run("forget --yes --json", 0, `"deleted": 0`)
	expectNumbered(t, d.start(1, d.config), 100)
}

func TestForgetOpensEmbeddedShardsOnlyWithoutTheirProxy(t *testing.T) {
	t.Parallel()
	d := &deployment{t: t}
	writeNumbered(t, d.start(1, fmt.Sprintf("data_dir: %q\nshards: [embedded, embedded]\n", t.TempDir())), 50)
	d.run("forget --yes", 1, "stop the proxy first")
	d.stopProxies()
	d.run("forget --yes", 0, "2 keys were deleted")
	expectNumbered(t, d.start(1, d.config), 50)
}
