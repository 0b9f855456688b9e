package proxy

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ringside-proxy/ringside/internal/testserver"
)

func TestBlockingCommands(t *testing.T) {
	overEach(t, relaxed, func(t *testing.T, r *rig) {
		a, b, d := r.apart("k")
		c, producer := r.client(), r.client()
		for _, test := range []struct{ wait, push, want string }{
			{"BLPOP $a 0", "RPUSH $a x", "[$a x]"},
			{"BRPOP $a $b $c 0", "RPUSH $c x y", "[$c y]"},
			{"BZMPOP 0 2 $a $b MAX COUNT 2", "ZADD $b 1 m", "[$b [[m 1]]]"},
			{"BLMOVE $a $b LEFT LEFT 0", "RPUSH $a x", "x"},
			{"XREAD BLOCK 0 STREAMS $a $", "XADD $a 1-1 f v", "[[$a [[1-1 [f v]]]]]"},
			{"XREAD BLOCK 0 STREAMS $a $b $ $", "XADD $b 1-1 f v", "[[$b [[1-1 [f v]]]]]"},
		} {
			keys := strings.NewReplacer("$a", a, "$b", b, "$c", d)
			producer.Do("FLUSHALL")
			c.Send(strings.Fields(keys.Replace(test.wait))...)
			c.Send("PING")
			r.awaitBlocked(1)
			producer.Do(strings.Fields(keys.Replace(test.push))...)
			c.ExpectNext(keys.Replace(test.want), "PONG")
		}
		r.play(c, `
			FLUSHALL => OK
			BLPOP $a $b 0.05 => nil
			BLPOP $a $b -1 => -ERR timeout is negative
			XGROUP CREATE $a g $ MKSTREAM => OK
			XADD $a 1-1 f v => 1-1
			XREADGROUP GROUP g me STREAMS $a $b > > => -NOGROUP...
			XGROUP CREATE $b g $ MKSTREAM => OK
			XREADGROUP GROUP g me BLOCK 0 STREAMS $a $b > > => [[$a [[1-1 [f v]]]]]
			MULTI => OK
			BLPOP $c 0 => QUEUED
			EXEC => [nil]`)
	})
}

func TestWaitingOutlastsTheTimeout(t *testing.T) {
	t.Parallel()
	r := overRedis(t, "timeout: 400ms")
	blocked, subscribed, c := r.client(), r.client(), r.client()
	blocked.Send("BLPOP", "q", "0")
	subscribed.Expect("[subscribe news 1]", "SUBSCRIBE", "news")
	time.Sleep(1300 * time.Millisecond)
	play(t, c, "RPUSH q x => 1\nPUBLISH news hi => 1")
	blocked.ExpectNext("[q x]")
	subscribed.ExpectNext("[message news hi]")
}

func TestWaitersThatLeaveTakeNothing(t *testing.T) {
	overEach(t, "", func(t *testing.T, r *rig) {
		a, b, _ := r.apart("k")
		c := r.client()
		for _, keys := range [][]string{{a}, {b, a}} {
			const each = 15
			var waiters []*testserver.Client
			for range 2 * each {
				waiter := r.client()
				waiter.Send(slices.Concat([]string{"BLPOP"}, keys, []string{"0"})...)
				waiters = append(waiters, waiter)
			}
			r.awaitBlocked(2 * each)
			for _, waiter := range waiters[:each] {
				waiter.Close()
			}
			testserver.Eventually(t, "they have left", func() bool { return r.Snapshot().Blocked == each })
			for i := range 2 * each {
				c.Do("RPUSH", a, strconv.Itoa(i))
			}
			var elements []string
			for _, waiter := range waiters[each:] {
				elements = append(elements, waiter.Receive().Items[1].Text())
			}
			eventuallyReplies(t, c, strconv.Itoa(each), "LLEN", a)
			elements = append(elements, c.Do("LPOP", a, "100").Strings()...)
			if slices.Sort(elements); len(slices.Compact(elements)) != 2*each {
				t.Errorf("elements: %v", elements)
			}
		}
	})
}

func TestElementPoppedForADepartedClientIsPutBack(t *testing.T) {
	t.Parallel()
	shard := testserver.StartRedis(t)
	relay := testserver.StartRelay(t, shard.Addr)
	r := startReady(t, shardList(relay.URL())+"timeout: 20s")
	c, direct := r.client(), shard.Client()
	c.Send("BLMPOP", "0", "1", "q", "LEFT", "COUNT", "2")
	testserver.Eventually(t, "the shard has a waiter", func() bool { return shard.Info("blocked_clients") == "1" })
	relay.StallReplies()
	direct.Expect("3", "RPUSH", "q", "x", "y", "z")
	c.Close()
	testserver.Eventually(t, "the client has left", func() bool { return r.Clients() == 0 })
	relay.Heal()
	eventuallyReplies(t, direct, "[x y z]", "LRANGE", "q", "0", "-1")
}

func TestPubSub(t *testing.T) {
	overEach(t, "", func(t *testing.T, r *rig) {
		a, b, d := r.apart("k")
		plain, modern, c := r.client(), r.client3(), r.client()
		plain.Expect("[subscribe news 1]", "SUBSCRIBE", "news")
		modern.Expect("[psubscribe n* 1]", "PSUBSCRIBE", "n*")
		play(t, c, `
			PUBSUB NUMSUB news other => [news 1 other 0]
			PUBSUB CHANNELS => [news]
			PUBSUB NUMPAT => 1
			PUBLISH news first => 2`)
		plain.ExpectNext("[message news first]")
		modern.ExpectNext("[pmessage n* news first]")
		for _, key := range []string{a, b, d} {
			c.Expect("2", "EVAL", "return redis.call('PUBLISH', 'news', KEYS[1])", "1", key)
			plain.ExpectNext("[message news " + key + "]")
			modern.ExpectNext("[pmessage n* news " + key + "]")
		}
		play(t, plain, `
			GET k => -ERR Can't execute 'get'...
			PING => [pong ]
			SSUBSCRIBE room => [ssubscribe room 1]`)
		play(t, c, "SPUBLISH room hi => 1\nPUBSUB SHARDNUMSUB room => [room 1]\nCONFIG SET notify-keyspace-events E$ => OK")
		plain.ExpectNext("[smessage room hi]")
		play(t, modern, "GET k => nil\nPSUBSCRIBE __key* => [psubscribe __key* 2]")
		for _, key := range []string{a, b, d} {
			c.Expect("OK", "SET", key, "v")
			modern.ExpectNext("[pmessage __key* __keyevent@0__:set " + key + "]")
		}
		play(t, plain, "UNSUBSCRIBE => [unsubscribe news 0]\nSUNSUBSCRIBE => [sunsubscribe room 0]\nGET k => nil")
		c.Expect("1", "PUBLISH", "news", "last")
	})
}

func TestSubscriptionsSurviveTheLossOfAShard(t *testing.T) {
	t.Parallel()
	r := overRedis(t, "")
	subscriber, c := r.client(), r.client()
	subscriber.Expect("[subscribe news 1]", "SUBSCRIBE", "news")
	r.shards[0].Kill()
	eventuallyReplies(t, c, "1", "PUBLISH", "news", "during")
	subscriber.ExpectNext("[message news during]")
	r.client().Expect("[subscribe other 1]", "SUBSCRIBE", "other")
	r.shards[0].Start()
	eventuallyReplies(t, r.shards[0].Client(), "1", "PUBLISH", "news", "after")
	subscriber.ExpectNext("[message news after]")
}

func TestTracking(t *testing.T) {
	overEach(t, "", func(t *testing.T, r *rig) {
		a, b, d := r.apart("key")
		reader, writer := r.client3(), r.client()
		r.play(reader, `
			CLIENT TRACKING ON OPTIN => OK
			GET $a => nil
			CLIENT CACHING YES => OK
			MGET $b $c => [nil nil]`)
		for _, key := range []string{a, b, d} {
			writer.Expect("OK", "SET", key, "1")
			if key != a {
				reader.ExpectNext("[invalidate [" + key + "]]")
			}
		}

		receiver, legacy := r.client(), r.client()
		id := receiver.Text("CLIENT", "ID")
		receiver.Expect("[subscribe __redis__:invalidate 1]", "SUBSCRIBE", "__redis__:invalidate")
		legacy.Expect("OK", "CLIENT", "TRACKING", "ON", "BCAST", "PREFIX", "key", "REDIRECT", id)
		for _, key := range []string{a, b, d} {
			writer.Expect("2", "INCR", key)
			receiver.ExpectNext("[message __redis__:invalidate [" + key + "]]")
		}
		for _, shard := range r.shards {
			shard.Text("CLIENT", "KILL", "TYPE", "normal")
			reader.ExpectNext("[invalidate nil]")
		}
	})
}

func TestPrivateConnectionsHaveALimit(t *testing.T) {
	t.Parallel()
	r := overRedis(t, "workers: 1\nlimits: {private_connections: 2}")
	for range 2 {
		r.client().Send("BLPOP", "q", "0")
	}
	r.awaitBlocked(2)
	play(t, r.client(), `
		BLPOP q 0 => -ERR ...limits.private_connections...
		SUBSCRIBE news => -ERR ...limits.private_connections...
		RPUSH q x y z => 3`)
	r.awaitBlocked(0)
	r.client().Expect("nil", "BLPOP", r.keyOn(0, "k"), "0.01")
}

func TestWaitCountsOnlyReplicasThatHaveTheWrites(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for a Cluster")
	}
	t.Parallel()
	primary, cluster := testserver.StartRedis(t), testserver.StartCluster(t, testserver.ClusterOptions{Replicas: true})
	for settings, replica := range map[string]*testserver.Redis{
		shardList(primary.URL()):             primary.StartReplica(),
		"cluster: [" + cluster.URL() + "]\n": cluster.Replicas[2],
	} {
		c := startReady(t, settings).client()
		eventuallyReplies(t, c, "1", "WAIT", "1", "2000")
		replica.Freeze()
		play(t, c, "SET a 1 => OK\nWAIT 1 50 => 0")
		replica.Thaw()
	}
}

func TestAShardThatDeniesMultiNeverBlocksTheSharedLink(t *testing.T) {
	t.Parallel()
	shard := testserver.StartRedis(t, "user app on >secret ~* &* +@all -@transaction")
	r := startReady(t, shardList("redis://app:secret@"+shard.Addr)+"workers: 1")
	waiter := r.client()
	waiter.Send("BLPOP", "q", "0")
	r.awaitBlocked(1)
	play(t, r.client(), `
		MULTI => OK
		INCR n => QUEUED
		EXEC => -NOPERM this needs MULTI...
		GET n => nil
		RPUSH q x => 1`)
	waiter.ExpectNext("[q x]")
}
