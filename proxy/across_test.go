package proxy

import (
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/redcon"

	"github.com/ringside-proxy/ringside/internal/testserver"
)

func TestStrictComputesOrRefuses(t *testing.T) {
	overEach(t, "", func(t *testing.T, r *rig) {
		for _, c := range []*testserver.Client{r.client(), r.client3()} {
			r.play(c, `
				FLUSHALL => OK
				SADD $a 1 2 3 => 3
				ZADD $b 5 2 7 3 => 2
				ZINTER 2 $a $b WEIGHTS 2 1 => [2 3]
				SINTER $a $b => -WRONGTYPE...
				ZUNIONSTORE $b 2 $a $b => 3
				ZSCORE $b 3 => 8
				SORT $a DESC STORE $c => 3
				LRANGE $c 0 -1 => [3 2 1]
				SORT $a BY w* => -CROSSSLOT...
				EXPIRE $c 100 => 1
				COPY $c $b => 0
				COPY $c $b REPLACE => 1
				PERSIST $b => 1
				DBSIZE => 3
				RENAME $a $b => -CROSSSLOT keys "$a" and "$b" are ...tag...relaxed
				SMOVE $a $b 1 => -CROSSSLOT...
				BLMOVE $b $c LEFT LEFT 0 => -CROSSSLOT...
				MSETNX $a 1 $b 2 => -CROSSSLOT...
				WATCH $a $b => -CROSSSLOT...
				EVAL return 2 $a $b => -CROSSSLOT...
				MULTI => OK
				DEL $a => QUEUED
				DEL $b => QUEUED
				EXEC => -CROSSSLOT keys "$a" and "$b"...
				MULTI => OK
				SCARD $a => QUEUED
				EXISTS $a $b $c => QUEUED
				PING => QUEUED
				SINTERCARD 2 $a none => QUEUED
				EXEC => [3 3 PONG 0]
				LMPOP 3 none $c $b RIGHT COUNT 2 => [$c [1 2]]`)
		}
	})
}

func TestRelaxedMoves(t *testing.T) {
	overEach(t, relaxed, func(t *testing.T, r *rig) {
		r.play(r.client(), `
			RENAME $a $b => -ERR no such key
			MSETNX $a 1 $b 2 => 1
			MSETNX $c 3 $b 4 => 0
			EXPIRE $a 100 => 1
			RENAMENX $a $b => 0
			RENAME $a $b => OK
			MGET $a $b $c => [nil 1 nil]
			PERSIST $b => 1
			RPUSH $a x y z => 3
			LMOVE $a $b LEFT LEFT => -WRONGTYPE...
			RPOPLPUSH $a $c => z
			LRANGE $a 0 -1 => [x y]
			MULTI => OK
			DEL $a $b => QUEUED
			SADD $a m n => QUEUED
			SMOVE $a $b m => QUEUED
			SMEMBERS $b => QUEUED
			PUBLISH news hello => QUEUED
			EXEC => [2 2 1 [m] 0]
			MULTI => OK
			DEL $a => QUEUED
			EVAL return 2 $a $b => QUEUED
			EXEC => -CROSSSLOT...
			SMEMBERS $a => [n]`)
	})
}

func TestOperandsHaveALimit(t *testing.T) {
	t.Parallel()
	r := overRedis(t, "limits: {cross_shard_bytes: 1MB}")
	a, b, d := r.apart("k")
	c := r.client()
	c.Expect("2000001", "SETRANGE", a, "2000000", "x")
	c.Expect("500001", "SETRANGE", b, "500000", "x")
	c.Expect("-ERR ...limits.cross_shard_bytes...", "BITOP", "OR", d, a, b)
	c.Expect("500001", "BITOP", "NOT", d, b)
	c.Expect("3", "DBSIZE")
}

// inParallel runs work on several connections at once, and reports its errors.
func (r *rig) inParallel(clients int, work func(id int, do func(args ...string) string)) {
	var running sync.WaitGroup
	for id := range clients {
		c := r.client()
		running.Go(func() {
			work(id, func(args ...string) string {
				reply, err := c.Try(args...)
				if err != nil || reply.Err() != nil {
					r.t.Errorf("%v: %v %v", args, reply, err)
					return "nil"
				}
				return testserver.Format(reply)
			})
		})
	}
	running.Wait()
}

func TestStoreLosesNoUpdateToItsDestination(t *testing.T) {
	overEach(t, "", func(t *testing.T, r *rig) {
		total, one, _ := r.apart("k")
		r.client().Expect("1", "ZADD", one, "1", "n")
		r.inParallel(4, func(id int, do func(...string) string) {
			for range 50 {
				if id%2 == 0 {
					do("ZUNIONSTORE", total, "2", total, one)
				} else {
					do("ZINCRBY", total, "1", "n")
				}
			}
		})
		r.client().Expect("200", "ZSCORE", total, "n")
	})
}

func TestConcurrentMovesDeliverEachElementOnce(t *testing.T) {
	t.Parallel()
	r := overRedis(t, relaxed)
	from, to, _ := r.apart("k")
	c := r.client()
	for i := range 200 {
		c.Do("RPUSH", from, strconv.Itoa(i))
	}
	var seen sync.Map
	r.inParallel(4, func(_ int, do func(...string) string) {
		for element := do("RPOPLPUSH", from, to); element != "nil"; element = do("RPOPLPUSH", from, to) {
			if _, twice := seen.LoadOrStore(element, true); twice {
				t.Errorf("%s was delivered twice", element)
			}
		}
	})
	c.Expect("200", "LLEN", to)
}

func TestWatch(t *testing.T) {
	overEach(t, "", func(t *testing.T, r *rig) {
		c, other := r.client(), r.client()
		c.Expect("OK", "WATCH", "k")
		other.Expect("OK", "SET", "k", "0")
		play(t, c, `
			MULTI => OK
			WATCH k => -ERR WATCH inside MULTI is not allowed
			INCR k => QUEUED
			EXEC => nil
			MULTI => OK
			INCR k => QUEUED
			DEBUG SLEEP 0 => -ERR 'debug' is not available...
			EXEC => -EXECABORT...
			EXEC => -ERR EXEC without MULTI`)
		r.inParallel(4, func(_ int, do func(...string) string) {
			for done := 0; done < 25 && !t.Failed(); {
				do("WATCH", "k")
				n, _ := strconv.Atoi(do("GET", "k"))
				do("MULTI")
				do("SET", "k", strconv.Itoa(n+1))
				done += oneIf(do("EXEC") != "nil")
			}
		})
		c.Expect("100", "GET", "k")
	})
}

func TestRelaxedWatchCoversEveryShard(t *testing.T) {
	overEach(t, relaxed, func(t *testing.T, r *rig) {
		a, b, d := r.apart("key")
		c, other := r.client(), r.client()
		for _, changed := range []string{a, b, d, "unwatched"} {
			c.Expect("OK", "WATCH", a, b, d)
			other.Expect("OK", "SET", changed, "0")
			r.play(c, "MULTI => OK\nINCR $a => QUEUED\nINCR $b => QUEUED")
			c.Expect(map[bool]string{true: "[1 1]", false: "nil"}[changed == "unwatched"], "EXEC")
		}
	})
}

func TestWatchFailsWhenItsConnectionIsLost(t *testing.T) {
	t.Parallel()
	r := overRedis(t, "")
	c, key := r.client(), r.keyOn(0, "k")
	c.Expect("OK", "WATCH", key)
	r.shards[0].Text("CLIENT", "KILL", "TYPE", "normal")
	testserver.Eventually(t, "the proxy notices", func() bool { return r.privateLinks.Load() == 0 })
	play(t, c, "MULTI => OK\nSET "+key+" v => QUEUED\nEXEC => nil")
}

func TestTransactionsShareConnections(t *testing.T) {
	t.Parallel()
	r := overRedis(t, "")
	c, direct, key := r.client(), r.shards[0].Client(), r.keyOn(0, "k")
	opened := func() int {
		count, _ := strconv.Atoi(testserver.InfoField(direct.Text("INFO", "stats"), "total_connections_received"))
		return count
	}
	// Besides the worker's links, those of probes and of the placement record may still be opening.
	const rounds, allowed = 100, 10
	before := opened()
	play(t, c, strings.Repeat("MULTI => OK\nINCR "+key+" => QUEUED\nEXEC => [...]\nWATCH "+key+" => OK\nUNWATCH => OK\n", rounds))
	if added := opened() - before; added < 1 || added > allowed {
		t.Errorf("%d transactions opened %d connections", rounds, added)
	}
}

func TestScriptsAreLoadedWhereTheyAreMissing(t *testing.T) {
	overEach(t, "", func(t *testing.T, r *rig) {
		a, b, d := r.apart("k")
		c := r.client()
		const body, digest = "return redis.call('INCR', KEYS[1])", "61636018f4e6b5817b89791bbed242f93fa089e3"
		c.Expect("1", "EVAL", body, "1", a)
		c.Send("EVALSHA", digest, "1", b)
		c.Send("GET", b)
		c.ExpectNext("1", "1")
		play(t, c, "MULTI => OK\nEVALSHA "+digest+" 1 "+d+" => QUEUED\nEXEC => [1]")
		c.Expect("lib", "FUNCTION", "LOAD", "#!lua name=lib\nredis.register_function('bump', function(keys) return redis.call('INCR', keys[1]) end)")
		for _, shard := range r.shards {
			shard.Text("SCRIPT", "FLUSH")
		}
		for _, shard := range r.shards[min(1, len(r.shards)):] {
			shard.Text("FUNCTION", "FLUSH")
		}
		c.Expect("2", "EVALSHA", digest, "1", b)
		for _, key := range []string{a, b, d} {
			c.Expect(map[bool]string{true: "3", false: "2"}[key == b], "FCALL", "bump", "1", key)
		}
		c.Expect("7", "EVAL", "return ARGV[1]", "0", "7")
		c.Expect(`-CROSSSLOT the script declares no key but touches key "k"...`, "EVAL", "return redis.pcall('SET', 'k', 1)", "0")
		c.Expect("-CROSSSLOT...", "EVAL", "return redis.call('HEXPIRE', 'k', 1, 'FIELDS', 1, 'f')", "0")
		c.Expect("-CROSSSLOT...", "EVAL", "return redis.call('JSON.SET', 'k', '$', 1)", "0")
		play(t, c, `
			EXISTS k => 0
			SCRIPT EXISTS `+digest+` ffff => [1 0]
			SCRIPT KILL => -NOTBUSY...
			SCRIPT FLUSH => OK
			EVALSHA `+digest+` 1 k => -NOSCRIPT...`)
	})
}

func TestRunawayScriptCanBeKilled(t *testing.T) {
	t.Parallel()
	r := overRedis(t, "timeout: 20s")
	c, operator := r.client(), r.client()
	operator.Expect("OK", "CONFIG", "SET", "lua-time-limit", "10")
	c.Send("EVAL", "while true do end", "1", "k")
	eventuallyReplies(t, operator, "OK", "SCRIPT", "KILL")
	c.ExpectNext("-ERR Script killed...")
}

func TestCopyBetweenServersThatDoNotShareADumpFormat(t *testing.T) {
	t.Parallel()
	newer := testserver.StartPeer(t, func(conn redcon.Conn, args []string) bool {
		reply, known := map[string]string{
			"DUMP": "$10\r\n\xff\xff00000000\r\n", "PTTL": ":90000\r\n", "TYPE": "+list\r\n", "LRANGE": "*2\r\n$1\r\nx\r\n$1\r\ny\r\n",
		}[args[0]]
		conn.WriteRaw([]byte(reply))
		return known
	})
	r := startReady(t, shardList(newer.URL(), testserver.StartRedis(t).URL())+unrecorded)
	play(t, r.client(), strings.NewReplacer("$a", r.keyOn(0, "k"), "$b", r.keyOn(1, "k")).Replace(`
		COPY $a $b => 1
		COPY $a $b => 0
		COPY $a $b REPLACE => 1
		LRANGE $b 0 -1 => [x y]
		PERSIST $b => 1`))
}

func TestScriptsThatLeaveTheirShardAreRefused(t *testing.T) {
	overEach(t, "", func(t *testing.T, r *rig) {
		c := r.client()
		c.Expect("lib", "FUNCTION", "LOAD", "#!lua name=lib\nredis.register_function('put', function(keys, args) return redis.call('SET', args[1], 1) end)")
		digest := c.Text("SCRIPT", "LOAD", "redis.call('SET', KEYS[1], 1) return redis.pcall('GET', ARGV[1])")
		r.play(c, `
			EVALSHA `+digest+` 1 $a $b => -CROSSSLOT the script's key "$a" and undeclared key "$b" are...
			FCALL put 1 $a $b => -CROSSSLOT...
			MULTI => OK
			SET $a 1 => QUEUED
			EVALSHA `+digest+` 1 $a $b => QUEUED
			EXEC => -CROSSSLOT...
			EVAL return(redis.call('keys',KEYS[1])) 1 limit:* => -CROSSSLOT the script calls keys...
			EVAL return(redis.call('scan',0,'match','{'..KEYS[1]..'*')) 1 t => -CROSSSLOT...
			EVAL return(redis.call('dbsize')) 1 {t} => -CROSSSLOT...
			DBSIZE => 0
			FCALL put 1 {t} {t}x => OK
			EVAL return(redis.call('keys',KEYS[1]..'*')) 1 {t} => [{t}x]
			EVALSHA `+digest+` 1 {t} {t}x => 1
			EVALSHA `+digest+` 1 $a $b => -CROSSSLOT...
			FCALL put 1 $a $b => -CROSSSLOT...`)
	})
}

func TestOtherProxiesLearnOfARefusedScript(t *testing.T) {
	t.Parallel()
	r := overRedis(t, "")
	c, other := r.client(), startReady(t, shardList(urlsOf(r.shards)...)).client()
	listing, harmless := c.Text("SCRIPT", "LOAD", "return redis.call('KEYS', KEYS[1])"), c.Text("SCRIPT", "LOAD", "return redis.call('INCR', KEYS[1])")
	c.Expect("-CROSSSLOT...", "EVALSHA", listing, "1", "a*")
	other.Expect("-NOSCRIPT...", "EVALSHA", listing, "1", "b*")
	other.Expect("1", "EVALSHA", harmless, "1", "k")
	other.Expect("2", "EVALSHA", harmless, "1", "k")
}

func TestRelaxedLetsAScriptDeriveKeys(t *testing.T) {
	t.Parallel()
	for settings, want := range map[string]string{"": "-CROSSSLOT...or set cross_shard: relaxed", relaxed: "1"} {
		r := overEmbedded(t, settings)
		derived := r.keyOn(1, r.keyOn(0, "k")+":")
		r.play(r.client(), "EVAL return(redis.call('incr',ARGV[1])) 1 $a $b => -CROSSSLOT...")
		r.client().Expect(want, "EVAL", "return redis.call('incr', ARGV[1])", "1", r.keyOn(0, "k"), derived)
	}
}
