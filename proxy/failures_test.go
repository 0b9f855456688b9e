package proxy

import (
	"fmt"
	"net"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/redcon"

	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/stats"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

const unrecorded = "placement: {record: false}\n"

func (r *rig) awaitDown(name string, down bool) {
	r.t.Helper()
	testserver.Eventually(r.t, fmt.Sprintf("shard %s is down: %v", name, down), func() bool { return r.shard(name).Down() == down })
}

func TestAShardCutOffFailsOnlyItsOwnKeys(t *testing.T) {
	t.Parallel()
	shards := testserver.StartShards(t, 3)
	relay := testserver.StartRelay(t, shards[0].Addr)
	r := startReady(t, shardList(relay.URL(), shards[1].URL(), shards[2].URL()))
	c, neighbour := r.client(), shards[1].Client()
	r.play(c, "MSET $a 1 $b 1 $c 1 => OK\nSTRLEN $b => 1")
	link := regexp.MustCompile(`id=(\d+) .* cmd=strlen`).FindStringSubmatch(neighbour.Text("CLIENT", "LIST"))[1]
	relay.Cut()
	r.awaitDown("s0", true)
	r.play(c, `
		SET $a 2 => -ERR shard "s0" is unavailable...
		MSET $b 2 $a 2 => -ERR shard "s0" is unavailable...
		MGET $b $a => -ERR shard "s0" is unavailable...
		DBSIZE => -ERR shard "s0" is unavailable...
		MGET $b $c => [1 1]
		INFO => ...shards_not_answering:1...`)
	if kept := neighbour.Text("CLIENT", "LIST", "ID", link) != ""; !r.Ready() || !kept {
		t.Errorf("ready: %v; the connection to a neighbour is kept: %v", r.Ready(), kept)
	}
	relay.Heal()
	eventuallyReplies(t, c, "1", "GET", r.keyOn(0, "key"))
	neighbour.Expect("0", "EXISTS", r.keyOn(0, "key"))
}

func TestAShardThatRestartsEmptyServesAgainWithItsScripts(t *testing.T) {
	t.Parallel()
	r := overRedis(t, "")
	c, key := r.client(), r.keyOn(1, "k")
	digest := c.Text("SCRIPT", "LOAD", "return KEYS[1]")
	c.Expect(key, "EVALSHA", digest, "1", key)
	r.shards[1].Restart()
	eventuallyReplies(t, c, "nil", "GET", key)
	c.Expect(key, "EVALSHA", digest, "1", key)
}

func TestLoadingIsUnhealthyUntilAGoodProbe(t *testing.T) {
	t.Parallel()
	var loading atomic.Bool
	peer := testserver.StartPeer(t, func(conn redcon.Conn, args []string) bool {
		if loading.Load() && args[0] != "ROLE" {
			conn.WriteError("LOADING Redis is loading the dataset in memory")
			return true
		} else if args[0] == "INCR" {
			conn.WriteError("ERR ordinary")
			return true
		}
		return false
	})
	r := startReady(t, shardList(peer.URL())+unrecorded)
	c := r.client()
	for range 20 {
		c.Expect("-ERR ordinary", "INCR", "k")
	}
	c.Expect("-ERR unknown command `HELLO`...", "HELLO", "3")
	if r.shard("s0").Trips() != 0 {
		t.Fatal("ordinary errors tripped the breaker")
	}
	loading.Store(true)
	r.awaitDown("s0", true)
	time.Sleep(600 * time.Millisecond)
	c.Expect(`-ERR shard "s0" is unavailable: LOADING...`, "GET", "k")
	loading.Store(false)
	eventuallyReplies(t, c, "nil", "GET", "k")
}

func TestAFrozenShardTimesOutAndOpensTheBreaker(t *testing.T) {
	t.Parallel()
	r := overRedis(t, "timeout: 300ms")
	c := r.client()
	eventuallyReplies(t, c, "OK", "MSET", r.keyOn(0, "key"), "1", r.keyOn(1, "key"), "1")
	r.shards[0].Freeze()
	r.play(c, `INCR $a => -ERR shard "s0" did not answer within 300ms...`)
	r.awaitDown("s0", true)
	r.play(c, `INCR $a => -ERR shard "s0" is unavailable...`)
	eventuallyReplies(t, c, "1", "GET", r.keyOn(1, "key"))
	r.shards[0].Thaw()
	eventuallyReplies(t, c, "2", "GET", r.keyOn(0, "key"))
}

func TestALateReplyReachesNobody(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	peer := testserver.StartPeer(t, func(conn redcon.Conn, args []string) bool {
		if args[0] != "GET" {
			return false
		} else if args[1] == "slow" {
			<-release
		}
		conn.WriteBulkString(args[1])
		return true
	})
	r := startReady(t, shardList(peer.URL())+unrecorded+"timeout: 500ms")
	c := r.client()
	c.Expect("-ERR ...did not answer...", "GET", "slow")
	c.Send("GET", "next")
	close(release)
	c.ExpectNext("next")
}

func TestAWriteIsNeverSentTwice(t *testing.T) {
	t.Parallel()
	shard := testserver.StartRedis(t)
	relay := testserver.StartRelay(t, shard.Addr)
	r := startReady(t, shardList(relay.URL())+"timeout: 20s")
	c := r.client()
	c.Expect("1", "INCR", "n")
	relay.StallReplies()
	c.Send("INCR", "n")
	eventuallyReplies(t, shard.Client(), "2", "GET", "n")
	relay.Drop()
	relay.Heal()
	c.ExpectNext("-ERR lost the connection ... may or may not have run")
	eventuallyReplies(t, c, "2", "GET", "n")
}

func TestIdleConnectionsThatAShardClosesAreNoFailure(t *testing.T) {
	t.Parallel()
	r := overRedis(t, "breaker: {failures: 1, probe_interval: 100ms}")
	c, key := r.client(), r.keyOn(0, "k")
	// A probe's connection is idle once it has tried a transaction.
	probesMade := func() string { return testserver.InfoField(r.shards[0].Text("INFO", "commandstats"), "cmdstat_exec") }
	for i := range 5 {
		c.Expect(strconv.Itoa(i+1), "INCR", key)
		before := probesMade()
		r.shards[0].Text("CLIENT", "KILL", "TYPE", "normal")
		testserver.Eventually(t, "the probe has reconnected", func() bool { return probesMade() != before })
	}
	if trips := r.shard("s0").Trips(); trips != 0 {
		t.Errorf("the breaker opened %d times", trips)
	}
}

func TestAShardThatIsAbsentAtStartIsFoundLater(t *testing.T) {
	t.Parallel()
	shards := testserver.StartShards(t, 3)
	first := startReady(t, shardList(urlsOf(shards)...))
	key := first.keyOn(0, "k")
	first.client().Expect("OK", "SET", key, "v")
	relay := testserver.StartRelay(t, shards[0].Addr)
	relay.Cut()
	r := startReady(t, shardList("redis://localhost:"+testserver.Port(relay.Addr), shards[1].URL(), shards[2].URL()))
	c := r.client()
	c.Expect("-ERR ...s0...", "GET", key)
	c.Expect("nil", "GET", r.keyOn(1, "k"))
	relay.Heal()
	eventuallyReplies(t, c, "v", "GET", key)
}

func TestAnAddressThatComesToLeadToAReplicaIsDialledAgain(t *testing.T) {
	t.Parallel()
	old := testserver.StartRedis(t)
	promoted := old.StartReplica()
	relay := testserver.StartRelay(t, old.Addr)
	r := startReady(t, shardList(relay.URL())+"breaker: {probe_interval: 1m}")
	c := r.client()
	play(t, c, "SET k 1 => OK\nWAIT 1 0 => 1")
	promoted.Text("REPLICAOF", "NO", "ONE")
	old.Text("REPLICAOF", "127.0.0.1", testserver.Port(promoted.Addr))
	eventuallyReplies(t, c, `-ERR shard "s0" is unavailable: ...replica...`, "SET", "k", "2")
	relay.Retarget(promoted.Addr)
	eventuallyReplies(t, c, "OK", "SET", "k", "3")
}

func TestSentinelFailoverUnderLoad(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for Sentinels")
	}
	t.Parallel()
	set := testserver.StartSentinelSet(t, testserver.SentinelOptions{Server: testserver.Options{Password: "one"}, Sentinel: testserver.Options{Password: "two"}})
	r := startReady(t, shardList(strings.Replace(set.URL(), "://", "://:one@", 1)+"?sentinel_password=two"))
	c, writer := r.client(), r.client()
	play(t, c, "SET k v => OK\nWAIT 1 0 => 1")
	stop, sent := make(chan struct{}), make(chan int)
	go func() {
		for n := 0; ; n++ {
			select {
			case <-stop:
				sent <- n
				return
			case <-time.After(time.Millisecond):
				_, _ = writer.Try("RPUSH", "log", strconv.Itoa(n))
			}
		}
	}()
	primary := set.Failover()
	testserver.Eventually(t, "writes reach the new primary", func() bool {
		c.Do("SET", "k", "new")
		return primary.Text("GET", "k") == "new"
	})
	close(stop)
	<-sent
	last := -1
	for _, text := range c.Do("LRANGE", "log", "0", "-1").Strings() {
		n, _ := strconv.Atoi(text)
		if n <= last {
			t.Fatalf("write %d follows write %d", n, last)
		}
		last = n
	}
}

func TestReplicaReadsStayOutOfTransactions(t *testing.T) {
	t.Parallel()
	primary := testserver.StartRedis(t)
	replica := primary.StartReplica()
	play(t, replica.Client(), "CONFIG SET replica-read-only no => OK\nSET where replica => OK")
	r := startReady(t, shardList(primary.URL())+"replica_reads: true")
	c := r.client()
	eventuallyReplies(t, c, "replica", "GET", "where")
	play(t, c, "MULTI => OK\nGET where => QUEUED\nEXEC => [nil]\nWATCH k => OK\nGET where => nil\nUNWATCH => OK")
	replica.Kill()
	eventuallyReplies(t, c, "nil", "GET", "where")
}

func TestReadsOfAFailedCacheAreMissesUpToARate(t *testing.T) {
	t.Parallel()
	r := overRedis(t, "on_failure: miss\nmiss_rate: 4")
	c := r.client()
	r.play(c, "MSET $a 1 $b 2 => OK")
	r.shards[0].Kill()
	r.awaitDown("s0", true)
	r.play(c, `
		GET $a => nil
		MGET $a $b => [nil 2]
		HGETALL $a => []
		SET $a 1 => -ERR shard "s0" is unavailable...`)
	eventuallyReplies(t, c, `-ERR shard "s0" is unavailable...`, "GET", r.keyOn(0, "key"))
}

func TestAClientThatNeverReadsIsBounded(t *testing.T) {
	t.Parallel()
	r := overRedis(t, "")
	c, greedy := r.client(), r.client()
	c.Expect("OK", "SET", "big", strings.Repeat("x", 1<<20))
	greedy.Write(strings.Repeat("GET big\r\n", 1000))
	for range 100 {
		c.Expect("1048576", "STRLEN", "big")
		if held := r.Snapshot().BufferedBytes; held > 32<<20 {
			t.Fatalf("the proxy holds %d bytes", held)
		}
	}
	greedy.Close()
	testserver.Eventually(t, "the memory is given back", func() bool { return r.Snapshot().BufferedBytes == 0 })
}

func TestAClientThatLeavesItsLongRepliesIsLetGo(t *testing.T) {
	overEach(t, "", func(t *testing.T, r *rig) {
		c, leaver := r.client(), r.client()
		c.Expect("OK", "SET", "big", strings.Repeat("x", 5<<20))
		leaver.Write(strings.Repeat("GET big\r\n", 20) + "SET last 1\r\n")
		testserver.Eventually(t, "replies pile up", func() bool { return r.Snapshot().BufferedBytes > 1<<20 })
		leaver.Close()
		testserver.Eventually(t, "the client is gone", func() bool { return r.Clients() == 1 })
		c.Expect("1", "GET", "last")
	})
}

func TestAFrozenShardHoldsBackNoEarlierReply(t *testing.T) {
	t.Parallel()
	r := overRedis(t, "timeout: 10m")
	a, b, _ := r.apart("k")
	c := r.client()
	c.Expect("OK", "MSET", a, "1", b, "2")
	r.shards[1].Freeze()
	c.Write("GET " + a + "\r\nGET " + b + "\r\n")
	c.ExpectNext("1")
	r.shards[1].Thaw()
	c.ExpectNext("2")
}

func TestAPipelineWrittenBeforeAnyReadCompletes(t *testing.T) {
	t.Parallel()
	r := overRedis(t, "")
	commands := 200_000
	if testing.Short() {
		commands /= 10
	}
	c, value := r.client(), strings.Repeat("v", 100)
	var pipeline []byte
	for i := range commands / 2 {
		pipeline = resp.AppendStrings(resp.AppendStrings(pipeline, "SET", strconv.Itoa(i), value), "GETDEL", strconv.Itoa(i))
	}
	c.Write(string(pipeline))
	for range commands / 2 {
		c.ExpectNext("OK", value)
	}
	c.Expect("0", "DBSIZE")
}

func TestASubscriberThatNeverReadsIsDropped(t *testing.T) {
	t.Parallel()
	r := overEmbedded(t, "limits: {client_buffer: 1MB}")
	r.client().Expect("[subscribe news 1]", "SUBSCRIBE", "news")
	eventuallyReplies(t, r.client(), "0", "PUBLISH", "news", strings.Repeat("x", 200<<10))
	if dropped := r.Snapshot().Events[stats.Dropped]; dropped != 1 {
		t.Errorf("%d clients were dropped", dropped)
	}
}

func TestClientLimit(t *testing.T) {
	t.Parallel()
	r := overEmbedded(t, "limits: {clients: 1}")
	first := r.client()
	first.Expect("PONG", "PING")
	second := r.client()
	second.ExpectNext("-ERR max number of clients reached")
	second.ExpectClosed()
	first.Expect("PONG", "PING")
}

func TestAPanicClosesOnlyItsOwnSession(t *testing.T) {
	t.Parallel()
	r := overRedis(t, "workers: 1")
	victim, neighbour := r.client(), r.client()
	id := victim.Do("CLIENT", "ID").Int
	neighbour.Expect("OK", "SET", "k", "v")
	r.eachWorker(func(w *worker) {
		w.clients[id].startTask(getSpec, func(t *task) []byte {
			t.onKey(0, []byte("k"), keyFrame("GET", []byte("k")))
			panic("inside a reply's callback")
		})
	})
	victim.ExpectClosed()
	neighbour.Expect("v", "GET", "k")
	r.log.mutex.Lock()
	defer r.log.mutex.Unlock()
	if !strings.Contains(r.log.text.String(), "inside a reply's callback") {
		t.Error("the panic was not logged")
	}
	r.log.text.Reset()
}

func TestCommandsAreLearnedFromShards(t *testing.T) {
	t.Parallel()
	script := func(conn redcon.Conn, args []string) bool {
		switch {
		case args[0] == "COMMAND" && args[2] == "JSON.GET":
			conn.WriteRaw([]byte("*1\r\n*6\r\n$8\r\njson.get\r\n:-2\r\n*1\r\n+readonly\r\n:1\r\n:1\r\n:1\r\n"))
		case args[0] == "JSON.GET":
			conn.WriteBulkString(conn.NetConn().LocalAddr().(*net.TCPAddr).String())
		default:
			return false
		}
		return true
	}
	peers := []*testserver.Peer{testserver.StartPeer(t, script), testserver.StartPeer(t, script)}
	r := startReady(t, shardList(peers[0].URL(), peers[1].URL())+unrecorded)
	for position, peer := range peers {
		r.client().Expect(peer.Addr, "JSON.GET", r.keyOn(position, "k"))
	}
}

func TestClusterReshardAndFailoverUnderLoad(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for a Cluster")
	}
	t.Parallel()
	cluster := testserver.StartCluster(t, testserver.ClusterOptions{Replicas: true})
	r := startReady(t, fmt.Sprintf("cluster: [%q]\ntimeout: 10s", cluster.URL()))
	var stop atomic.Bool
	done := make(chan struct{})
	c := r.client()
	go func() {
		defer close(done)
		for n := 0; !stop.Load() && !t.Failed(); n += 2 {
			// A failover may cut a batch short, so each one sets what it then reads.
			var batch []byte
			for _, args := range [][]string{{"MSET", "{a}x", strconv.Itoa(n), "{a}" + strconv.Itoa(n%20), "1"}, {"INCR", "{a}x"}, {"INCR", "{a}x"}, {"GET", "{a}x"}} {
				batch = resp.AppendStrings(batch, args...)
			}
			_, _ = c.Conn.Write(batch)
			var replies []string
			for range 4 {
				reply, _ := c.Reader.Read()
				replies = append(replies, testserver.Format(reply))
			}
			if got := strings.Join(replies, " "); got != fmt.Sprintf("OK %d %d %d", n+1, n+2, n+2) && !strings.Contains(got, "-ERR lost the connection") &&
				!strings.Contains(got, "is unavailable") {
				t.Errorf("round %d: %s", n, got)
			}
		}
	}()
	const slotOfA = 15495
	for _, move := range [][2]int{{2, 0}, {0, 1}, {1, 2}} {
		cluster.BeginMove(slotOfA, cluster.Primaries[move[0]], cluster.Primaries[move[1]])
		time.Sleep(50 * time.Millisecond)
		cluster.FinishMove(slotOfA, cluster.Primaries[move[0]], cluster.Primaries[move[1]])
		time.Sleep(100 * time.Millisecond)
	}
	cluster.Failover(2)
	eventuallyReplies(t, r.client(), "OK", "SET", "{a}y", "1")
	stop.Store(true)
	<-done
	if r.Snapshot().Events[stats.Redirected] == 0 {
		t.Error("no request was redirected")
	}
}

func TestAPipelineRunsEvenIfItsClientNeverReads(t *testing.T) {
	t.Parallel()
	r := overRedis(t, "")
	c := r.client()
	c.Write(strings.Repeat("INCR n\r\n", 2000))
	c.Close()
	eventuallyReplies(t, r.client(), "2000", "GET", "n")
}

func TestALongReplyLeavesNoMarkOnLaterRequests(t *testing.T) {
	t.Parallel()
	r := overRedis(t, "workers: 1\ntimeout: 500ms")
	c, key := r.client(), r.keyOn(0, "k")
	c.Expect("1048576", "SETRANGE", key, "1048575", "x")
	r.eachWorker(func(w *worker) { w.meter.untilSample, w.meter.sampleEvery = 1000, 1 })
	c.Do("GET", key)
	r.shards[0].Freeze()
	c.Expect(`-ERR shard "s0"...`, "STRLEN", key)
}

func TestAScriptsOwnErrorsAreJustReplies(t *testing.T) {
	overEach(t, "breaker: {failures: 1}", func(t *testing.T, r *rig) {
		c, elsewhere := r.client(), testserver.StartPeer(t, func(redcon.Conn, []string) bool { return false })
		for _, text := range []string{"TRYAGAIN later", "LOADING x", "MOVED 1 " + elsewhere.Addr} {
			c.Expect("-"+text, "EVAL", "redis.call('INCR', KEYS[1]) return {err=ARGV[1]}", "1", "n", text)
		}
		if c.Expect("3", "GET", "n"); len(elsewhere.Received()) > 0 {
			t.Errorf("the named address was sent %q", elsewhere.Received())
		}
	})
}

func TestASubscriptionRefusedByABusyShardIsMadeLater(t *testing.T) {
	t.Parallel()
	shard := testserver.StartRedis(t, "lua-time-limit 1")
	relay := testserver.StartRelay(t, shard.Addr)
	r := startReady(t, shardList(relay.URL()))
	subscriber, direct := r.client(), shard.Client()
	subscriber.Expect("[subscribe news 1]", "SUBSCRIBE", "news")
	shard.Client().Send("EVAL", "while true do end", "0")
	eventuallyReplies(t, direct, "-BUSY...", "PING")
	before := relay.Accepted()
	relay.Drop()
	testserver.Eventually(t, "the proxy has tried again", func() bool { return relay.Accepted() > before+3 })
	direct.Expect("OK", "SCRIPT", "KILL")
	eventuallyReplies(t, direct, "[news 1]", "PUBSUB", "NUMSUB", "news")
	eventuallyReplies(t, direct, "1", "PUBLISH", "news", "back")
	subscriber.ExpectNext("[message news back]")
}

func TestAnUnreachableClusterGivesErrors(t *testing.T) {
	t.Parallel()
	play(t, start(t, "cluster: [redis://"+testserver.FreeAddr(t)+"]").client(), `
		GET k => -CLUSTERDOWN the Cluster cannot be reached...
		MGET a b => -CLUSTERDOWN...
		SUBSCRIBE news => -CLUSTERDOWN...
		MONITOR => -CLUSTERDOWN...
		SCRIPT KILL => -CLUSTERDOWN...
		SCAN 0 => -CLUSTERDOWN...
		WAIT 0 1 => -CLUSTERDOWN...
		INFO server => ...redis_version...`)
}

func TestWaitingCommandsInsideATransaction(t *testing.T) {
	t.Parallel()
	play(t, overRedis(t, "").client(), `
		MULTI => OK
		SUBSCRIBE a => QUEUED
		WAIT 0 0 => QUEUED
		UNSUBSCRIBE => QUEUED
		EXEC => [[subscribe a 1] 0 [unsubscribe a 0]]
		PING => PONG`)
}
