package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

// patient keeps a busy machine from failing requests or rolling a reshard back.
const patient = "timeout: 20s\n"

func TestReshardUnderLoad(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "abcd")
	c := d.start(3, patient+d.shards("abc"))
	compare := withVariedData(t, c)
	c.Expect("lib", "FUNCTION", "LOAD", "#!lua name=lib\nredis.register_function('first', function(keys) return keys[1] end)")
	load := startHistory(t, d.proxies)

	d.edit(patient + d.shards("abcd"))
	d.run("reshard --dry-run", 0, `add shard "d"`, "FROM", "total", "found nothing wrong")
	d.run("reshard", 1, "nothing was changed")
	if d.phase("d") != "" {
		t.Fatal("the new shard has a record before any reshard")
	}
	d.reshard(d.config)
	compare(c)
	onD := keyOn(t, "k", d.config, "d")
	c.Expect(onD, "FCALL", "first", "1", onD)

	d.reshard(patient + d.shards("AbCd"))
	d.servers["a"].Client().Expect("["+placement.RecordKey+"]", "KEYS", "*")
	d.edit(patient + d.shards("bd"))
	d.run("reshard", 0, "nothing to move")
	load.verify(d.proxies...)
	compare(c)
}

func TestReshardWithAFrozenProxy(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "abcd")
	c := d.start(3, patient+d.shards("abc"))
	compare := withVariedData(t, c)
	load, frozen := startHistory(t, d.proxies), d.proxies[1]
	compare(frozen.Client()) // so that it has connections to every shard
	frozen.Freeze()
	d.edit(patient + d.shards("abcd"))
	d.run("reshard --yes --force", 0, "refusal: proxies at", "Done")
	d.reshard(patient+d.shards("AbCd"), "--force")
	frozen.Thaw()
	woken := frozen.Client()
	testserver.Eventually(t, "the woken proxy serves", func() bool { return woken.Do("DBSIZE").Err() == nil })
	load.verify(d.proxies[0], d.proxies[2])
	compare(woken)
	d.run("check --full", 0)
}

func TestReshardFromEmbeddedShardsAndBetweenSchemes(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "ab")
	c := d.start(1, patient+"placement: {scheme: jedis}\nshards: [embedded, embedded, embedded]")
	compare := withVariedData(t, c)
	load := startHistory(t, d.proxies)
	d.reshard(patient + "placement: {scheme: jedis}\nsingle_proxy: true\n" + d.shards("ab") + strings.Repeat("- {url: embedded, weight: 0}\n", 3))
	compare(c)
	d.reshard(patient + "placement: {scheme: slots, pins: [{db: 3, shard: a}, {prefix: 'list:', shard: b}]}\n" + d.shards("ab"))
	d.servers["a"].Client().Expect("[]", "KEYS", "list:*")
	if info := d.servers["b"].Text("INFO", "keyspace"); strings.Contains(info, "db3") {
		t.Errorf("the pinned database is still on b: %s", info)
	}
	d.reshard(patient+strings.Replace(d.shards("ab"), "weight: 1", "weight: 5", 1), "--offline")
	load.verify(d.proxies...)
	compare(c)
}

func TestClientsCarryOnThroughAReshard(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "ab")
	before, after := patient+d.shards("a"), patient+d.shards("Ab")
	c := d.start(2, before)
	blocked, subscriber, tracker, watcher := d.proxies[0].Client(), d.proxies[0].Client(), d.proxies[0].Client(), d.proxies[0].Client()
	blocked.Send("BLPOP", "queue", "0")
	subscriber.Expect("[psubscribe * 1]", "PSUBSCRIBE", "*")
	tracker.Do("HELLO", "3")
	tracker.Expect("OK", "CLIENT", "TRACKING", "ON")
	tracker.Expect("nil", "GET", "cached")
	watcher.Expect("OK", "WATCH", "watched")
	const script = "return redis.call('INCR', KEYS[1] .. ':undeclared')"
	sha := c.Text("SCRIPT", "LOAD", script)
	c.Expect("1", "EVALSHA", sha, "1", "{tag}")
	writeNumbered(t, c, 100)
	cursor := c.Do("SCAN", "0", "COUNT", "5").Items[0].Text()

	d.reshard(after)
	c.Expect("1", "RPUSH", "queue", "job")
	blocked.ExpectNext("[queue job]")
	testserver.Eventually(t, "the subscriber listens on the new shard", func() bool { return c.Text("PUBLISH", "news", "hello") == "1" })
	subscriber.ExpectNext("[pmessage * news hello]")
	c.Expect("OK", "SET", "cached", "new")
	tracker.ExpectNext("[invalidate ...]")
	c.Expect("OK", "SET", "watched", "changed")
	watcher.Expect("OK", "MULTI")
	watcher.Expect("QUEUED", "SET", "watched", "lost update")
	watcher.Expect("nil", "EXEC")
	c.Expect("2", "EVALSHA", sha, "1", "{tag}")
	c.Expect("-ERR ...", "SCAN", cursor)
}

// reshardSlowly starts a reshard that stays in its copy for a few seconds.
func (d *deployment) reshardSlowly(config, rate string, flags ...string) <-chan testserver.Result {
	d.edit(config)
	result := make(chan testserver.Result, 1)
	go func() {
		result <- testserver.RunRingside(d.t, "yes\n", append([]string{"reshard", "--rate", rate, "-c", d.proxies[0].ConfigFile}, flags...)...)
	}()
	direct := d.servers["c"].Client()
	testserver.Eventually(d.t, "keys are being copied", func() bool { return direct.Do("DBSIZE").Int > 10 })
	return result
}

func TestAbortAndFlushDuringTheCopy(t *testing.T) {
	t.Parallel()
	const keys = 6000
	d := newDeployment(t, "abc")
	c := d.start(1, patient+d.shards("ab"))
	writeNumbered(t, c, keys)
	result := d.reshardSlowly(patient+d.shards("abc"), "100")
	if listed := len(c.Do("KEYS", "*").Items); listed != keys {
		t.Errorf("KEYS lists %d during the copy", listed)
	}
	c.Expect("-ERR ...", "SWAPDB", "0", "1")
	d.run("reshard --abort", 0, "rolled back")
	if r := <-result; r.ExitCode != 1 || !strings.Contains(r.Stderr, "aborted") {
		t.Errorf("the aborted command gave %+v", r)
	}
	d.servers["c"].Client().Expect("1", "DBSIZE")
	expectNumbered(t, c, keys)

	result = d.reshardSlowly(d.config, "1500")
	c.Expect("OK", "FLUSHALL")
	writeNumbered(t, c, 30)
	if r := <-result; r.ExitCode != 0 {
		t.Fatalf("%+v", r)
	}
	c.Expect("30", "DBSIZE")
	expectNumbered(t, c, 30)
}

func TestConsumerGroupsChangedDuringTheCopy(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "ac")
	c := d.start(1, patient+d.shards("a"))
	writeNumbered(t, c, 200)
	runAll(t, c, [][]string{{"XADD", "jobs", "1-1", "f", "v"}, {"XADD", "jobs", "2-1", "f", "v"}, {"XGROUP", "CREATE", "jobs", "g", "0"}})
	result := d.reshardSlowly(patient+d.shards("Ac"), "200")
	runAll(t, c, [][]string{{"XREADGROUP", "GROUP", "g", "alice", "STREAMS", "jobs", ">"}, {"XACK", "jobs", "g", "1-1"}})
	if r := <-result; r.ExitCode != 0 {
		t.Fatalf("%+v", r)
	}
	c.Expect("[1 2-1 2-1 [[alice 1]]]", "XPENDING", "jobs", "g")

	// A stream is copied again in the hold, so a large one would overrun a short pause.
	c.Expect("nil", "EVAL", "for i = 1, 30000 do redis.call('XADD', KEYS[1], '*', 'f', string.rep('x', 50)) end", "1", "jobs")
	d.edit(patient + d.shards("aC"))
	d.run("reshard --yes --max-pause 5ms", 1, `the largest is "jobs"`, "rolled back")
	c.Expect("30002", "XLEN", "jobs")
}

func TestDestinationRestartsDuringTheCopy(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "abc")
	c := d.start(1, patient+d.shards("ab"))
	writeNumbered(t, c, 3000)
	result := d.reshardSlowly(patient+d.shards("abc"), "100")
	d.servers["c"].Restart()
	if r := <-result; r.ExitCode != 1 {
		t.Errorf("%+v", r)
	}
	expectNumbered(t, c, 3000)
	d.reshard(d.config)
	expectNumbered(t, c, 3000)
}

func TestGiveUpAndDiscard(t *testing.T) {
	t.Parallel()
	const keys = 400
	d := newDeployment(t, "abcd")
	c := d.start(1, patient+d.shards("abc"))
	writeNumbered(t, c, keys)
	left := keys + 1 - int(d.servers["a"].Client().Do("DBSIZE").Int)
	d.servers["a"].Kill()
	d.edit(patient + d.shards("bc"))
	d.run("reshard --yes", 1, "needs --give-up")
	d.reshard(d.config, "--give-up", "a")
	if found := countNumbered(t, c, keys); found != left {
		t.Errorf("%d keys are left, want %d", found, left)
	}

	writeNumbered(t, c, keys)
	d.reshard(patient+d.shards("bcd"), "--discard")
	d.servers["d"].Client().Expect("1", "DBSIZE")
	if found := countNumbered(t, c, keys); found < keys/2 || found == keys {
		t.Errorf("%d of %d keys are left", found, keys)
	}
}

func TestPreflight(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "ab")
	d.config = d.shards("ab")
	d.run("reshard --yes", 1, "no placement record")
	writeNumbered(t, d.start(1, d.shards("a")), 100)
	d.edit(d.shards("ab"))
	newcomer := d.servers["b"].Client()
	for _, c := range []struct{ cause, undo, finding string }{
		{"SET theirs v", "DEL theirs", "keys that are not its own"},
		{"CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0", "raise its maxmemory"},
		{"ACL SETUSER default -client|kill", "ACL SETUSER default +@all", "does not allow CLIENT KILL"},
		{"ACL SETUSER default -select -psetex", "ACL SETUSER default +@all", "does not allow PSETEX, SELECT"},
		{"ACL SETUSER default -client|tracking", "ACL SETUSER default +@all", "use --offline"},
	} {
		runAll(t, newcomer, [][]string{strings.Fields(c.cause)})
		d.run("reshard --yes", 1, c.finding)
		runAll(t, newcomer, [][]string{strings.Fields(c.undo)})
	}
	direct := testserver.Dial(t, d.servers["b"].Addr)
	direct.Do("GET", "k")
	d.run("reshard --dry-run", 1, fmt.Sprintf(`refusal: clients at %s use shard "b" directly`, direct.Conn.LocalAddr()))
	newcomer.Expect("0", "DBSIZE")
}

func TestFailoverDuringTheCopy(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "ac")
	replica, relay := d.servers["a"].StartReplica(), testserver.StartRelay(t, d.servers["a"].Addr)
	through := func(names string) string {
		return patient + strings.Replace(d.shards(names), d.servers["a"].Addr, relay.Addr, 1)
	}
	c := d.start(2, through("a"))
	writeNumbered(t, c, 2000)
	c.Expect("1", "WAIT", "1", "0") // a failover loses what the replica has not received
	result := d.reshardSlowly(through("ac"), "100")
	d.servers["a"].Kill()
	replica.Text("REPLICAOF", "NO", "ONE")
	relay.Retarget(replica.Addr)
	if r := <-result; r.ExitCode != 1 {
		t.Errorf("%+v", r)
	}
	testserver.Eventually(t, "the new primary serves", func() bool { return c.Do("DBSIZE").Err() == nil })
	d.reshard(d.config)
	expectNumbered(t, c, 2000)
}

func TestReshardNeedsTheTokenAndTheSameConfig(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "ab")
	d.start(1, "admin_token: right\n"+d.shards("a"))
	with := func(config string) []string {
		return []string{"reshard", "--yes", "--admin", d.admins[0], "-c", d.configFile(config)}
	}
	expectRun(t, with("admin_token: wrong\n"+d.shards("a")), 1, "token")
	expectRun(t, with("admin_token: right\n"+d.shards("ab")), 1, "the proxy has other shards")
}

func TestOnlyMovingKeysAndFlushesWaitInTheHold(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "ac")
	c, waiting, flushing := d.start(1, patient+d.shards("a")), d.proxies[0].Client(), d.proxies[0].Client()
	writeNumbered(t, c, 1000)
	result := d.reshardSlowly(patient+d.shards("ac"), "250", "--offline")
	waiting.Send("EXISTS", keyOn(t, "absent", d.config, "c"))
	c.Expect("OK", "SET", keyOn(t, "k", d.config, "a"), "v")
	flushing.Send("FLUSHALL")
	if phase := d.phase("a"); phase != placement.Hold {
		t.Skip("the machine is too slow to act within the hold")
	}
	waiting.ExpectNext("0")
	if phase := d.phase("a"); phase.Holds() {
		t.Errorf("a moving key was served in the %s phase", phase)
	}
	flushing.ExpectNext("OK")
	if r := <-result; r.ExitCode != 0 {
		t.Fatalf("%+v", r)
	}
	c.Expect("0", "DBSIZE")
}

// databases spells the setting for shards that are the databases 1 to count of a server.
func databases(server *testserver.Redis, count int) string {
	text := "shards:\n"
	for db := 1; db <= count; db++ {
		text += fmt.Sprintf("- {name: s%d, url: '%s/%d'}\n", db, server.URL(), db)
	}
	return text
}

// calls returns how often a server has run a command.
func calls(server *testserver.Redis, command string) (count int) {
	_, _ = fmt.Sscanf(server.Info("cmdstat_"+command), "calls=%d", &count) // none is 0
	return count
}

func TestReshardBetweenDatabasesOfOneServer(t *testing.T) {
	t.Parallel()
	const keys = 2000
	d := newDeployment(t, "a")
	server := d.servers["a"]
	c := d.start(2, patient+databases(server, 2))
	after := patient + databases(server, 3)
	big, expiring := keyOn(t, "big", after, "s3"), keyOn(t, "expiring", after, "s3")
	writeNumbered(t, c, keys)
	runAll(t, c, [][]string{{"SETRANGE", big, "600000", "x"}, {"SET", expiring, "v", "EX", "9000"}})
	d.reshard(after)
	expectNumbered(t, c, keys)
	c.Expect("600001", "STRLEN", big)
	c.Expect("8...", "PTTL", expiring)
	// The server reports each copy as a change, which must not be copied again.
	if restored, pages := calls(server, "restore"), calls(server, "append"); restored > keys/2 || pages != 3 {
		t.Errorf("%d keys of %d were restored, and %d pages of 3 written", restored, keys, pages)
	}

	load := startHistory(t, d.proxies)
	d.reshard(patient + databases(server, 5))
	load.verify(d.proxies...)
	expectNumbered(t, c, keys)
}

func TestAThrottledReshardLeavesNoConnectionIdle(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "ac")
	writeNumbered(t, d.start(1, patient+d.shards("a")), 500)
	result := d.reshardSlowly(patient+d.shards("Ac"), "10")
	// A server's `timeout` would close the reader or the tracker; here they must show life.
	for _, protocol := range []string{"resp=2", "resp=3"} {
		alive := regexp.MustCompile(`name=ringside:tool age=[1-9]\d* idle=0 .*cmd=ping .*` + protocol)
		testserver.Eventually(t, "a waiting connection pings", func() bool { return alive.MatchString(d.servers["a"].Text("CLIENT", "LIST")) })
	}
	d.run("reshard --abort", 0)
	<-result
}

func TestTwoURLsOfOneDatabase(t *testing.T) {
	t.Parallel()
	const twins = `are the same database of one server`
	d := newDeployment(t, "ab")
	twin := "- {name: twin, url: '" + strings.Replace(d.servers["b"].URL(), "127.0.0.1", "localhost", 1) + "'}\n"
	expectRefusal(t, (&deployment{t: t}).start(1, d.shards("ab")+twin), twins, "GET", "k")

	d.config = d.shards("b") + twin
	direct := d.servers["b"].Client()
	writeNumbered(t, direct, 50)
	d.run("check --repair --delete-shadowed", 1, twins)
	expectNumbered(t, direct, 50)
	direct.Expect("OK", "FLUSHALL")

	d.start(1, d.shards("a"))
	d.edit(d.shards("ab") + twin)
	d.run("reshard --yes", 1, twins)
}
