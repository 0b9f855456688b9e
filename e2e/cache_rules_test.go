package e2e

import (
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ringside-proxy/ringside/internal/testserver"
)

func TestJitterOnlyShortensTheLivesOfMatchingKeys(t *testing.T) {
	o := startObserved(t, 2, `cache: [{pattern: "j:*", ttl_jitter: 0.5}]`)
	c := o.Client()
	const life = 100_000_000 // in milliseconds: so long that the test's own time is lost in it
	for _, form := range []string{
		"SET K v EX 100000", "set K v px 100000000 XX GET", "SET K ex ex 100000", "SETEX K 100000 v", "psetex K 100000000 v",
		"EXPIRE K 100000", "PEXPIRE K 100000000 NX", "GETEX K EX 100000", "MULTI;SET K v EX 100000;EXEC",
	} {
		lifeOf := func(key string) int64 {
			c.Expect("OK", "SET", key, "v")
			for command := range strings.SplitSeq(form, ";") {
				if err := c.Do(strings.Fields(strings.Replace(command, " K ", " "+key+" ", 1))...).Err(); err != nil {
					t.Fatalf("%s: %v", form, err)
				}
			}
			return c.Do("PTTL", key).Int
		}
		var lives []int64
		for i := range 60 {
			lives = append(lives, lifeOf("j:"+strconv.Itoa(i)))
		}
		if least, most := slices.Min(lives), slices.Max(lives); least < life*0.499 || most > life || most-least < life/4 {
			t.Errorf("%s: lives run from %d to %d ms", form, least, most)
		}
		if other := lifeOf("other"); other < life*0.999 {
			t.Errorf("%s: a key outside the pattern lives %d ms", form, other)
		}
	}

	direct := testserver.StartRedis(t).Client()
	for _, command := range []string{
		"SET j:a v", "PTTL j:a", "SET j:a v EX 0", "SETEX j:a -1 v", "SET j:a v EX x", "SET j:a v EX", "SET j:a v EX 9223372036854775807",
		"SET j:a v EX 10 PX 10", "SET j:a v EX 10 EX 20", "SET j:a v EX 10 KEEPTTL", "SET j:a v EXAT 4000000000", "EXPIRETIME j:a", "EXPIRE j:a 10 BAD", "EXPIRE j:a 0", "EXISTS j:a",
	} {
		c.Expect(direct.Text(strings.Fields(command)...), strings.Fields(command)...)
	}
}

func TestJitterLeavesComparedLivesAlone(t *testing.T) {
	c := startObserved(t, 1, `cache: [{pattern: "*", ttl_jitter: 0.9}]`).Client()
	for range 20 {
		c.Do("SET", "k", "v")
		c.Expect("1", "EXPIRE", "k", "100000", "LT")
		c.Expect("0", "EXPIRE", "k", "100100", "LT")
		c.Expect("1", "EXPIRE", "k", "100100", "GT")
	}
}

func TestDelBecomesUnlink(t *testing.T) {
	o := startObserved(t, 2, `cache: [{pattern: "big:*", unlink: true}]`)
	c := o.Client()
	c.Expect("OK", "MSET", "big:1", "v", "big:2", "v", "big:3", "v", "big:4", "v", "a", "v", "b", "v")
	o.shards[0].Text("CONFIG", "RESETSTAT")
	o.shards[1].Text("CONFIG", "RESETSTAT")
	c.Expect("4", "del", "a", "big:1", "big:2", "big:3", "absent")
	c.Expect("OK", "MULTI")
	c.Expect("QUEUED", "DEL", "big:4")
	c.Expect("[1]", "EXEC")
	if o.calls("del") != 0 || o.calls("unlink") < 2 {
		t.Errorf("the shards ran %d DELs and %d UNLINKs", o.calls("del"), o.calls("unlink"))
	}
	if c.Expect("1", "DEL", "b"); o.calls("del") != 1 {
		t.Error("a DEL outside the pattern was changed")
	}
}

// localForever outlives a test, so that only an invalidation can end a copy.
const localForever = `cache: [{pattern: "hot:*", local: 1h}]`

func TestLocalCacheSparesTheShard(t *testing.T) {
	o := startObserved(t, 2, localForever)
	clients := []*testserver.Client{o.Client(), o.Client(), o.Client()}
	clients[2].Do("HELLO", "3")
	clients[0].Expect("OK", "SET", "hot:key", "value")
	const reads = 6000
	for key, want := range map[string]string{"hot:key": "value", "hot:absent": "nil"} {
		o.cacheLocally(clients[0], "hot:warm")
		before := o.calls("get") + o.calls("pttl")
		for i := range reads {
			clients[i%3].Expect(want, "GET", key)
		}
		reached := o.calls("get") + o.calls("pttl") - before
		if t.Logf("%s: %d commands reached the shards for %d GETs", key, reached, reads); reached > reads/100 {
			t.Error("that is over 1%")
		}
	}
	for i, want := range map[int]string{0: "$-1\r\n", 2: "_\r\n"} {
		if clients[i].Send("GET", "hot:absent"); clients[i].ReceiveRaw() != want {
			t.Errorf("a cached miss is not spelled %q", want)
		}
	}
	clients[0].Expect("OK", "SELECT", "1")
	clients[0].Expect("nil", "GET", "hot:key")
	clients[1].Expect("1", "LPUSH", "hot:list", "x")
	for range 10 {
		clients[1].Expect("-WRONGTYPE...", "GET", "hot:list")
	}
}

func TestLocalCacheIgnoresKeysThatAreReadOnce(t *testing.T) {
	o := startObserved(t, 1, localForever)
	c := o.Client()
	o.cacheLocally(c, "hot:warm")
	before := o.calls("get") + o.calls("pttl")
	for i := range 2000 {
		c.Expect("nil", "GET", "hot:"+strconv.Itoa(i))
	}
	if reached := o.calls("get") + o.calls("pttl") - before; reached > 2010 {
		t.Errorf("2000 cold GETs cost the shard %d commands", reached)
	}
}

func TestLocalCacheSeesWhatHappensOnTheShard(t *testing.T) {
	o := startObserved(t, 1, localForever)
	c, shard := o.Client(), o.shards[0]
	for _, step := range []struct{ change, want string }{
		{"SET hot:k 1", "1"}, {"APPEND hot:k 2", "12"}, {"DEL hot:k", "nil"}, {"SET hot:k 3", "3"}, {"FLUSHALL", "nil"},
		{"CLIENT KILL TYPE normal;SET hot:k 4", "4"},
		{"PEXPIRE hot:k 200", "nil"},
	} {
		o.cacheLocally(c, "hot:k")
		for command := range strings.SplitSeq(step.change, ";") {
			shard.Text(strings.Fields(command)...)
		}
		testserver.Eventually(t, "the proxy sees "+step.change, func() bool { return c.Text("GET", "hot:k") == step.want })
	}
	o.cacheLocally(c, "hot:k")
	shard.Kill()
	testserver.Eventually(t, "a dead shard's copies are dropped", func() bool { return c.Do("GET", "hot:k").Err() != nil })
}

func TestLocalCacheReadsYourWrites(t *testing.T) {
	o := startObserved(t, 2, "cross_shard: relaxed\n"+localForever)
	writer, reader := o.Client(), o.Client() // on different workers
	for _, step := range []struct{ write, want string }{
		{"SET hot:k 1", "1"}, {"INCR hot:k", "2"}, {"MSET a 1 b 1 c 1 hot:k 3", "3"}, {"MULTI;SET hot:k 4;EXEC", "4"},
		{"EVAL redis.call('set',KEYS[1],5) 1 hot:k", "5"}, {"RENAME a hot:k", "1"}, {"SET b 6;COPY b hot:k REPLACE", "6"},
		{"SET c 7;BITOP OR hot:k c", "7"}, {"SWAPDB 0 1", "nil"}, {"SWAPDB 0 1", "7"}, {"FLUSHDB", "nil"},
		{"WATCH hot:k;MULTI;SET hot:k 8;EXEC", "8"}, {"GETDEL hot:k", "nil"},
	} {
		o.cacheLocally(writer, "hot:k")
		o.cacheLocally(reader, "hot:k")
		commands := strings.Split(step.write, ";")
		writer.Write(strings.ReplaceAll(strings.Join(commands, "\r\n"), "redis.call('set',KEYS[1],5)", `"redis.call('set',KEYS[1],5)"`) + "\r\nGET hot:k\r\n")
		for range commands {
			if err := writer.Receive().Err(); err != nil {
				t.Fatalf("%s: %v", step.write, err)
			}
		}
		reader.Expect(step.want, "GET", "hot:k")
		writer.ExpectNext(step.want)
	}

	var acknowledged atomic.Int64
	var readers sync.WaitGroup
	const writes = 1500
	for range 4 {
		c := o.Client()
		readers.Go(func() {
			for floor := int64(0); floor < writes; floor = acknowledged.Load() {
				reply, err := c.Try("GET", "hot:n")
				if seen, _ := strconv.ParseInt(reply.Text(), 10, 64); err != nil || seen < floor {
					t.Errorf("read %d (%v) after %d was acknowledged", seen, err, floor)
					return
				}
			}
		})
	}
	for range writes {
		acknowledged.Store(writer.Do("INCR", "hot:n").Int)
	}
	readers.Wait()
}

func TestLocalCacheOutlivesAWriterThatHangsUp(t *testing.T) {
	o := startObserved(t, 1, localForever)
	writer, reader := o.Client(), o.Client()
	writer.Expect("OK", "SET", "hot:k", "old")
	o.shards[0].Freeze()
	writer.Write("SET hot:k new\r\n*x\r\n")
	_ = writer.Conn.(interface{ SetLinger(int) error }).SetLinger(0)
	testserver.Eventually(t, "the write is under way", func() bool { return o.metric("commands_total") == 2 })
	writer.Close()
	o.shards[0].Thaw()
	testserver.Eventually(t, "the write is seen", func() bool { return reader.Text("GET", "hot:k") == "new" })
	o.cacheLocally(reader, "hot:k")
}

func TestLocalCacheIsBounded(t *testing.T) {
	o := startObserved(t, 1, "limits: {local_cache: 256KB}\n"+localForever)
	c := o.Client()
	o.cacheLocally(c, "hot:warm")
	for i := range 300 {
		key, value := "hot:"+strconv.Itoa(i), strings.Repeat("v", 2000+i/299*500_000)
		c.Expect("OK", "SET", key, value)
		for range 4 {
			c.Expect(value, "GET", key)
		}
	}
	if bytes := o.metric("local_cache_bytes"); bytes < 64<<10 || bytes > 256<<10 {
		t.Errorf("the cache holds %.0f bytes", bytes)
	}
}

func TestLocalCacheServesEmbeddedShards(t *testing.T) {
	address := testserver.FreeAddr(t)
	o := &observed{t: t, admin: address, Ringside: testserver.StartProxy(t, "admin: "+address+"\n"+localForever)}
	c := o.Client()
	for _, value := range []string{"1", "2"} {
		c.Expect("OK", "SET", "hot:k", value)
		o.cacheLocally(c, "hot:k")
		c.Expect(value, "GET", "hot:k")
	}
}

func TestStampedeCausesOneRefill(t *testing.T) {
	for name, rule := range map[string]string{"alone": "", "with the local cache": ", local: 1h"} {
		t.Run(name, func(t *testing.T) {
			o := startObserved(t, 2, `cache: [{pattern: "page:*", stampede_wait: 25s`+rule+`}]`)
			clients := make([]*testserver.Client, 1000)
			for i := range clients {
				clients[i] = o.Client()
			}
			for round := 1; round <= 2; round++ {
				var refills atomic.Int64
				var all sync.WaitGroup
				mayRefill, waits := make(chan struct{}), o.event("stampede_wait")
				for _, c := range clients {
					all.Go(func() {
						reply, err := c.Try("GET", "page:home")
						if err == nil && reply.IsNull() {
							refills.Add(1)
							<-mayRefill
							_, err = c.Try("SET", "page:home", "fresh")
						} else if reply.Text() != "fresh" {
							t.Errorf("a waiter got %v", reply)
						}
						if err != nil {
							t.Error(err)
						}
					})
				}
				testserver.Eventually(t, "every client has asked", func() bool { return int(o.event("stampede_wait")-waits)+int(refills.Load()) >= len(clients) })
				close(mayRefill)
				if all.Wait(); refills.Load() != 1 {
					t.Errorf("round %d: %d refills", round, refills.Load())
				}
				clients[0].Expect("1", "DEL", "page:home")
			}
		})
	}
}

func TestStampedeGuardNeverHoldsAClientInVain(t *testing.T) {
	o := startObserved(t, 1, `on_failure: miss
cache: [{pattern: "brief:*", stampede_wait: 50ms}, {pattern: "page:*", stampede_wait: 1h}]`)
	first, second := o.Client(), o.Client()

	first.Expect("nil", "GET", "brief:k")
	second.Expect("nil", "GET", "brief:k") // nobody refills

	first.Expect("nil", "GET", "page:k")
	first.Expect("nil", "GET", "page:k") // its own claim
	second.Write("GET page:k\r\nPING\r\n")
	second.ExpectNext("nil", "PONG") // a pipeline cannot wait

	first.Expect("OK", "SET", "page:k", "v")
	first.Expect("1", "DEL", "page:k")
	second.Expect("nil", "GET", "page:k") // the refill is over, though nobody has read it

	o.shards[0].Kill()
	testserver.Eventually(t, "the breaker opens", func() bool { return o.metric(`shard_breaker_open{shard="s0"}`) == 1 })
	first.Expect("nil", "GET", "page:other")
	second.Expect("nil", "GET", "page:other") // no refill can come
}

func TestGuardedKeysAreSampled(t *testing.T) {
	o := startObserved(t, 1, `cache: [{pattern: "*", stampede_wait: 1s}]`)
	c := o.Client()
	o.shards[0].Text("SET", "page", strings.Repeat("x", 20000))
	for range 20 {
		c.Do("GET", "page")
	}
	if status := o.status(); len(status.HotKeys) != 1 || len(status.BigReplies) != 1 {
		t.Errorf("hot keys %v, big replies %v", status.HotKeys, status.BigReplies)
	}
}
