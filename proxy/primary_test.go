package proxy

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tidwall/redcon"

	"github.com/ringside-proxy/ringside/internal/testserver"
)

func TestEveryConnectionLeavesAFormerPrimaryThatStaysWritable(t *testing.T) {
	t.Parallel()
	for name, rules := range map[string]string{"by run_id": "+@all", "without INFO": "+@all -@dangerous"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			former := testserver.StartRedis(t, "user app on >pw ~* &* "+rules)
			promoted := former.StartReplica()
			relay := testserver.StartRelay(t, former.Addr)
			r := startReady(t, shardList("redis://app:pw@"+relay.Addr)+"breaker: {probe_interval: 300ms}")
			c, subscriber, blocked := r.client(), r.client(), r.client()
			c.Expect("OK", "SET", "where", "former")
			subscriber.Expect("[subscribe news 1]", "SUBSCRIBE", "news")
			blocked.Send("BLPOP", "queue", "0")
			eventuallyReplies(t, promoted.Client(), "former", "GET", "where")
			play(t, promoted.Client(), "REPLICAOF NO ONE => OK\nSET where promoted => OK")
			relay.Retarget(promoted.Addr)

			eventuallyReplies(t, c, "promoted", "GET", "where")
			testserver.Eventually(t, "no connection is left on the former primary", func() bool {
				return !strings.Contains(former.Text("CLIENT", "LIST"), "user=app")
			})
			eventuallyReplies(t, c, "1", "PUBLISH", "news", "hello")
			subscriber.ExpectNext("[message news hello]")
		})
	}
}

func TestProbesWithoutINFOKeepConnectionsToAnUnchangedPrimary(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t, "user app on >pw ~* &* +@all -@dangerous")
	r := startReady(t, shardList("redis://app:pw@"+server.Addr)+"breaker: {probe_interval: 100ms}")
	testserver.Eventually(t, "three probes have compared connections", func() bool {
		return strings.HasPrefix(server.Info("cmdstat_client|tracking"), "calls=6")
	})
	if generation := r.shard("s0").Generation(); generation != 0 {
		t.Errorf("the connections were closed %d times", generation)
	}
}

func TestServersAreCountedOnceWhateverTheirRunIDAndAddress(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	info := "run_id:" + server.Info("run_id") + "\r\n"
	clone := testserver.StartPeer(t, func(conn redcon.Conn, args []string) bool {
		if args[0] == "INFO" {
			conn.WriteBulkString(info)
		}
		return args[0] == "INFO"
	})
	r := startReady(t, shardList(server.URL(), testserver.StartRelay(t, server.Addr).URL()+"/1", clone.URL())+unrecorded)
	first, alias, other := r.shard("s0").Facts().Server, r.shard("s1").Facts().Server, r.shard("s2").Facts().Server
	if first != alias || first == other {
		t.Errorf("the server is %q, its other address %q and its clone %q", first, alias, other)
	}
}

func TestReplicaReadsLeaveAReplicaThatThePrimaryNoLongerLists(t *testing.T) {
	t.Parallel()
	former, promoted := testserver.StartRedis(t), testserver.StartRedis(t)
	play(t, former.StartReplica().Client(), "CONFIG SET replica-read-only no => OK\nSET where replica => OK")
	promoted.Text("SET", "where", "promoted")
	relay := testserver.StartRelay(t, former.Addr)
	c := startReady(t, shardList(relay.URL())+unrecorded+"replica_reads: true\nbreaker: {probe_interval: 300ms}").client()
	eventuallyReplies(t, c, "replica", "GET", "where")
	relay.Retarget(promoted.Addr)
	eventuallyReplies(t, c, "promoted", "GET", "where")
}

func TestClusterNodesWithoutHostnamesAreFoundByTheirAddresses(t *testing.T) {
	t.Parallel()
	cluster := testserver.StartCluster(t, testserver.ClusterOptions{Server: testserver.Options{Config: []string{"cluster-preferred-endpoint-type hostname"}}})
	r := startReady(t, fmt.Sprintf("cluster: [%q]", cluster.URL()))
	c := r.client()
	c.Expect("OK", "SET", "foo", "v")
	const slotOfFoo = 12182
	cluster.MoveSlot(slotOfFoo, cluster.Primaries[2], cluster.Primaries[0])
	c.Expect("v", "GET", "foo")
}

func TestRecordIsKeptWhereScriptsCannotSpanSlots(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	service := testserver.StartPeer(t, func(conn redcon.Conn, args []string) bool {
		if args[0] == "EVAL" && args[2] == "2" {
			conn.WriteError("CROSSSLOT Keys in request don't hash to the same slot")
			return true
		}
		if conn.Context() == nil {
			conn.SetContext(server.Client())
		}
		upstream := conn.Context().(*testserver.Client)
		upstream.Send(args...)
		conn.WriteRaw([]byte(upstream.ReceiveRaw()))
		return true
	})
	c := startReady(t, shardList(service.URL())).client()
	play(t, c, "SET k v => OK\nFLUSHALL => OK\nDBSIZE => 0")
	server.Client().Expect("[__ringside__:placement]", "KEYS", "*")
}
