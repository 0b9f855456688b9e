package server

import (
	"io"
	"net"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/engine"
	"github.com/ringside-proxy/ringside/engine/disk/disktest"
	"github.com/ringside-proxy/ringside/internal/difftest"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

func startEngine(t *testing.T) *node {
	return start(t, engine.Options{Dir: "data", FS: disktest.New()})
}

func startRedis(t *testing.T) *node {
	redis := testserver.StartRedis(t, "repl-diskless-sync-delay 0", "hz 500", "repl-backlog-size 10mb")
	return &node{redis.Client(), redis.Addr, redis.Kill}
}

func (n *node) follow(t *testing.T, addr string) {
	t.Helper()
	host, port, _ := net.SplitHostPort(addr)
	n.Expect("OK", "REPLICAOF", host, port)
}

func (n *node) catchUp(t *testing.T, primary *node) {
	t.Helper()
	testserver.Eventually(t, "the replica to catch up", func() bool {
		return n.info("master_link_status") == "up" && n.info("master_replid") == primary.info("master_replid") &&
			n.info("master_repl_offset") == primary.info("master_repl_offset")
	})
}

func (n *node) expectCopyOf(t *testing.T, primary *node) {
	t.Helper()
	n.catchUp(t, primary)
	difftest.Compare(t, difftest.Contents(n), difftest.Contents(primary))
}

func TestReplicationSurvivesACut(t *testing.T) {
	for name, pair := range map[string][2]func(*testing.T) *node{
		"engine to Redis": {startEngine, startRedis}, "Redis to engine": {startRedis, startEngine}, "engine to engine": {startEngine, startEngine},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			primary, replica, generator := pair[0](t), pair[1](t), difftest.NewGenerator(5, "", false)
			relay := testserver.StartRelay(t, primary.addr)
			primary.Expect("OK", "CONFIG", "SET", "repl-backlog-size", "10mb")
			primary.Expect("kept", "FUNCTION", "LOAD", "#!lua name=kept\nredis.register_function{function_name='f', callback=function() return 7 end, flags={'no-writes'}}")
			replica.Expect("OK", "SET", "stale", "1")
			generator.Scramble(primary, 1500)
			replica.follow(t, relay.Addr)
			generator.Scramble(primary, 1500)
			replica.expectCopyOf(t, primary)
			replica.Expect("7", "FCALL", "f", "0")
			replica.Expect("-READONLY ...", "SET", "k", "v")
			replica.Expect("[slave 127.0.0.1 "+testserver.Port(relay.Addr)+" connected ...]", "ROLE")
			primary.Expect("OK", "SELECT", "2")
			primary.Expect("OK", "SET", "k", "before")
			primary.Expect("1", "WAIT", "1", "0")
			primary.Expect("[master ... [[127.0.0.1 "+testserver.Port(replica.addr)+" ...]]]", "ROLE")

			relay.Cut()
			primary.Expect("11", "APPEND", "k", "after") // in a database that the stream does not name again
			primary.Expect("0", "WAIT", "1", "20")
			primary.Expect("OK", "SELECT", "0")
			generator.Scramble(primary, 500)
			relay.Heal()
			replica.expectCopyOf(t, primary)
			replica.Expect("OK", "SELECT", "2")
			replica.Expect("beforeafter", "GET", "k")
			if full, partial := primary.info("sync_full"), primary.info("sync_partial_ok"); full != "1" || partial != "1" {
				t.Fatalf("%s full and %s partial syncs", full, partial)
			}
		})
	}
}

func TestReplicaBeyondTheBacklogSyncsAgain(t *testing.T) {
	fs := disktest.New()
	primary, replica := startEngine(t), start(t, engine.Options{Dir: "data", FS: fs})
	relay := testserver.StartRelay(t, primary.addr)
	replica.follow(t, relay.Addr)
	replica.catchUp(t, primary)
	relay.Cut()
	testserver.Eventually(t, "the cut to show", func() bool { return primary.info("connected_slaves") == "0" })
	for _, key := range []string{"a", "b", "c"} {
		primary.Expect("OK", "SET", key, strings.Repeat(key, 1<<20))
	}
	relay.Heal()
	replica.expectCopyOf(t, primary)
	if full := primary.info("sync_full"); full != "2" {
		t.Fatalf("%s full syncs", full)
	}
	replica.stop()
	difftest.Compare(t, difftest.Contents(start(t, engine.Options{Dir: "data", FS: fs})), difftest.Contents(primary))
}

func TestChainAndPromotionNeedNoFullSync(t *testing.T) {
	first, second, third, generator := startEngine(t), startEngine(t), startRedis(t), difftest.NewGenerator(6, "", false)
	second.follow(t, first.addr)
	generator.Scramble(first, 500)
	second.catchUp(t, first)
	third.follow(t, second.addr)
	generator.Scramble(first, 500)
	third.expectCopyOf(t, first)

	second.Expect("OK", "REPLICAOF", "NO", "ONE")
	first.follow(t, second.addr)
	generator.Scramble(second, 500)
	first.expectCopyOf(t, second)
	third.expectCopyOf(t, second)
	if full, partial := second.info("sync_full"), second.info("sync_partial_ok"); full != "1" || partial != "2" {
		t.Fatalf("%s full and %s partial syncs", full, partial)
	}
}

func TestReplicaHidesExpiredKeysAndLeavesThemToThePrimary(t *testing.T) {
	primary, replica := startEngine(t), startEngine(t)
	primary.Expect("OK", "DEBUG", "SET-ACTIVE-EXPIRE", "0")
	replica.follow(t, primary.addr)
	replica.catchUp(t, primary)
	primary.Expect("OK", "SET", "k", "v", "PX", "1")
	replica.catchUp(t, primary)
	testserver.Eventually(t, "the key to be hidden", func() bool { return replica.Text("GET", "k") == "nil" })
	replica.Expect("1", "DBSIZE")
	primary.Expect("nil", "GET", "k")
	replica.catchUp(t, primary)
	replica.Expect("0", "DBSIZE")
}

func TestReplicationSettings(t *testing.T) {
	primary := start(t, engine.Options{}, "requirepass secret", "min-replicas-to-write 1")
	primary.Expect("OK", "AUTH", "secret")
	primary.Expect("-NOREPLICAS ...", "SET", "k", "v")
	replica := start(t, engine.Options{}, "replica-serve-stale-data no", "replicaof 127.0.0.1 "+testserver.Port(primary.addr))
	replica.Expect("-MASTERDOWN ...", "GET", "k")
	replica.Expect("OK", "CONFIG", "SET", "masterauth", "secret")
	testserver.Eventually(t, "writes to be accepted", func() bool { return primary.Text("SET", "k", "v") == "OK" })
	primary.Expect("1", "WAIT", "1", "0")
	replica.Expect("v", "GET", "k")
}

func TestSnapshotOfKnownLength(t *testing.T) {
	primary, replica := startRedis(t), startEngine(t)
	primary.Expect("OK", "CONFIG", "SET", "repl-diskless-sync", "no")
	primary.Expect("OK", "SET", "k", "v")
	replica.follow(t, primary.addr)
	replica.expectCopyOf(t, primary)

	old := testserver.Dial(t, replica.addr) // as Redis 2.6 would ask
	old.Send("SYNC")
	header := make([]byte, 16)
	if _, err := io.ReadFull(old.Conn, header); err != nil || !regexp.MustCompile(`^\n*\$\d+\r\nREDIS`).Match(header) {
		t.Fatalf("got %q, %v", header, err)
	}
}

func TestBackupWithRedisCLI(t *testing.T) {
	server, dir := startEngine(t), t.TempDir()
	difftest.NewGenerator(8, "", true).Scramble(server, 1000)
	backup := exec.Command(testserver.Program(t, "redis-cli"), "-h", "127.0.0.1", "-p", testserver.Port(server.addr), "--rdb", filepath.Join(dir, "dump.rdb"))
	if output, err := backup.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	difftest.Compare(t, difftest.Contents(start(t, engine.Options{Dir: dir})), difftest.Contents(server))
}

func TestSentinelFailsOver(t *testing.T) {
	t.Parallel()
	primary, replica := startEngine(t), startEngine(t)
	replica.follow(t, primary.addr)
	primary.Expect("OK", "SET", "k", "v")
	primary.Expect("1", "WAIT", "1", "0")
	sentinel := testserver.StartSentinel(t, primary.addr, 1, testserver.Options{}).Client()
	testserver.Eventually(t, "Sentinel to know the replica", func() bool {
		return strings.Contains(sentinel.Text("SENTINEL", "replicas", testserver.SentinelName), "master-link-status ok")
	})
	primary.stop()
	testserver.Eventually(t, "the failover", func() bool {
		return strings.Contains(sentinel.Text("SENTINEL", "get-master-addr-by-name", testserver.SentinelName), testserver.Port(replica.addr))
	})
	testserver.Dial(t, replica.addr).Expect("2", "APPEND", "k", "w")
}
