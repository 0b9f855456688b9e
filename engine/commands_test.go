package engine

import (
	"bytes"
	"fmt"
	"math/big"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/difftest"
	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

// The differential test covers the replies of the data types. These tests cover what it cannot compare.

func TestEncodings(t *testing.T) {
	long := strings.Repeat("x", 65)
	connect(t, open(t, Options{}, "list-max-listpack-size 2")).run(`
		SET s 12
		OBJECT ENCODING s => int
		APPEND s 3
		OBJECT ENCODING s => raw
		SADD set 1
		OBJECT ENCODING set => intset
		SADD set a
		OBJECT ENCODING set => listpack
		SADD set ` + long + `
		OBJECT ENCODING set => hashtable
		HSET h f v
		OBJECT ENCODING h => listpack
		HSET h f ` + long + `
		OBJECT ENCODING h => hashtable
		ZADD z 1 a
		OBJECT ENCODING z => listpack
		ZADD z 1 ` + long + `
		OBJECT ENCODING z => skiplist
		RPUSH l a b
		OBJECT ENCODING l => listpack
		RPUSH l c
		OBJECT ENCODING l => quicklist
		SET key:0123456789ab 0123456789abcdef0123456789abcdef
		MEMORY USAGE key:0123456789ab => 64`)
}

func TestBloomFilters(t *testing.T) {
	connect(t, open(t, Options{})).run(`
		BF.RESERVE small 0.001 2 NONSCALING => OK
		BF.RESERVE small 0.001 2 => -ERR item exists
		BF.RESERVE other 1 2 => -ERR error rate ...
		BF.RESERVE other 1e-300 1000000000 => -ERR the filter would exceed ...
		BF.MADD small a a b c => [1 0 1 -ERR non scaling filter is full]
		BF.MEXISTS small a z => [1 0]
		BF.INFO small => [Capacity 2 Size ... Number of filters 1 Number of items inserted 2 Expansion rate nil]
		BF.ADD grown a => 1
		BF.INFO grown CAPACITY => [100]
		BF.CARD grown => 1
		BF.EXISTS missing a => 0
		BF.INFO missing => -ERR not found
		TYPE grown => MBbloom--
		GET grown => -WRONGTYPE ...
		HELLO 3
		BF.EXISTS grown a => 1`)
}

// Large values share their memory after COPY, as they do with a snapshot.
func TestCopiesAreIndependent(t *testing.T) {
	shared, separate := connect(t, open(t, Options{})), connect(t, open(t, Options{}))
	random := rand.New(rand.NewPCG(1, 1))
	for step := range 40_000 {
		name, n := "k"+strconv.Itoa(random.IntN(3)), random.IntN(4000)
		if kind := string("hzslx"[random.IntN(5)]); step%400 == 399 {
			target := kind + "k" + strconv.Itoa(random.IntN(3))
			if shared.Do("COPY", kind+name, target, "REPLACE").Int == 1 {
				separate.Do("RESTORE", target, "0", separate.Do("DUMP", kind+name).Text(), "REPLACE")
			}
			continue
		}
		changes := []string{
			"HSET h%[1]s %[2]d %[3]d", "HSET h%[1]s %[3]d v", "HDEL h%[1]s %[2]d", "SADD s%[1]s m%[2]d n%[3]d", "SREM s%[1]s m%[2]d",
			"ZADD z%[1]s %[3]d %[2]d 1 m%[3]d", "ZINCRBY z%[1]s 0.5 %[2]d", "ZREMRANGEBYSCORE z%[1]s %[2]d %[5]d", "ZPOPMIN z%[1]s",
			"RPUSH l%[1]s %[2]d %[3]d a-long-element-that-fills-chunks", "LPUSH l%[1]s %[2]d", "LSET l%[1]s %[2]d 1234", "LREM l%[1]s 1 %[2]d",
			"LMOVE l%[1]s l%[1]s RIGHT LEFT", "XADD x%[1]s %[3]d f %[2]d", "XDEL x%[1]s %[4]d", "ZREMRANGEBYRANK z%[1]s %[2]d %[5]d",
		}
		line := fmt.Sprintf(changes[random.IntN(len(changes))], name, n, step, random.IntN(step+1), n+random.IntN(3))
		if got, want := shared.do(line), separate.do(line); got != want {
			t.Fatalf("%s: got %s, want %s", line, got, want)
		}
	}
	difftest.Compare(t, difftest.Contents(shared), difftest.Contents(separate))
}

func TestScanVisitsEachKeyOnceAtEverySize(t *testing.T) {
	c := connect(t, open(t, Options{}))
	for size := 1; size <= 300; size++ {
		c.Do("SET", strconv.Itoa(size), "")
		if scanned, listed := c.Do("SCAN", "0", "COUNT", "10000").Items[1].Items, c.Do("KEYS", "*").Items; len(scanned) != size || len(listed) != size {
			t.Fatalf("of %d keys SCAN gave %d and KEYS %d", size, len(scanned), len(listed))
		}
	}
}

func TestBlockedClientsAreServedInOrder(t *testing.T) {
	e := open(t, Options{})
	c, first, second, mover, reader := connect(t, e), connect(t, e), connect(t, e), connect(t, e), connect(t, e)
	first.send("BLPOP other queue 0")
	second.send("BLMPOP 0 2 queue queue RIGHT COUNT 5")
	mover.send("BLMOVE inbox queue LEFT LEFT 0")
	c.run("MULTI\nRPUSH inbox gone\nDEL inbox\nEXEC\nSET other text")
	if !first.Blocked() || !mover.Blocked() {
		t.Fatal("a client was woken for nothing")
	}
	c.run("DEL other\nRPUSH inbox a => 1\nRPUSH queue b c => 2\nDBSIZE => 0")
	mover.expectNext("a")
	first.expectNext("[queue a]")
	second.expectNext("[queue [c b]]")
	first.run("BZPOPMIN z 0.001 => nil\nMULTI\nBLPOP queue 0\nEXEC => [nil]")

	c.run("XADD log 1 f old\nXGROUP CREATE log g $")
	first.send("XREAD BLOCK 0 STREAMS log $")
	reader.send("XREADGROUP GROUP g c BLOCK 0 STREAMS log >")
	c.run("XADD log 2 f new")
	first.expectNext("[[log [[2-0 [f new]]]]]")
	reader.expectNext("[[log [[2-0 [f new]]]]]")
	reader.send("XREADGROUP GROUP g c BLOCK 0 STREAMS log >")
	first.send("BRPOP queue 0")
	c.run(fmt.Sprintf("DEL log\nCLIENT UNBLOCK %d ERROR => 1", first.id))
	reader.expectNext("-NOGROUP ...")
	first.expectNext("-UNBLOCKED ...")
}

func TestWatch(t *testing.T) {
	e := open(t, Options{})
	c, other := connect(t, e), connect(t, e)
	for change, want := range map[string]string{
		"SET k 2": "nil", "DEL k": "nil", "FLUSHALL": "nil", "SWAPDB 0 1": "nil", "EXPIRE k 100": "nil", "RENAME k j": "nil",
		"GET k": "[PONG]", "SET j 1": "[PONG]", "SETNX k 2": "[PONG]",
	} {
		c.run("SET k 1\nWATCH k")
		other.run(change)
		c.run("MULTI\nPING\nEXEC => " + want)
	}
	synctest.Test(t, func(t *testing.T) {
		connect(t, open(t, Options{})).run("DEBUG SET-ACTIVE-EXPIRE 0\nSET k 1 PX 200\nWATCH k\nDEBUG SLEEP 0.25\nMULTI\nPING\nEXEC => nil")
	})
	c.run("MULTI\nNONSENSE => -ERR unknown ...\nSET queued 1 => QUEUED\nEXEC => -EXECABORT ...\nEXISTS queued => 0")
}

func TestPubSubAndNotifications(t *testing.T) {
	e := open(t, Options{}, "notify-keyspace-events KEA")
	c, subscriber := connect(t, e), connect(t, e)
	subscriber.run("SUBSCRIBE news => [subscribe news 1]\nPSUBSCRIBE __keyevent@0__:* => [psubscribe ... 2]\nGET k => -ERR Can't execute ...")
	c.run("PUBLISH news hello => 1\nPUBSUB NUMSUB news => [news 1]\nRPUSH l a\nLPOP l\nSET k v PX 1")
	subscriber.expectNext("[message news hello]")
	for _, event := range []string{"rpush l", "lpop l", "del l", "set k", "expire k", "expired k"} {
		subscriber.expectNext("[pmessage __keyevent@0__:* __keyevent@0__:" + event + "]")
	}
	c.run("PUBLISH news last")
	subscriber.send("UNSUBSCRIBE")
	subscriber.expectNext("[message news last]")
	subscriber.expectNext("[unsubscribe news 1]")
	subscriber.Close()
	c.run("PUBSUB NUMPAT => 0")
}

func TestTracking(t *testing.T) {
	e := open(t, Options{})
	writer, cache, prefixes := connect(t, e), connect(t, e), connect(t, e)
	cache.run("HELLO 3\nCLIENT TRACKING ON\nGET read\nEVAL \"return redis.call('get', 'scripted')\" 0")
	prefixes.run("HELLO 3\nCLIENT TRACKING ON BCAST PREFIX user: NOLOOP\nSET user:own 1")
	writer.run("SET unread 1\nSET read 1\nSET read 2\nMSET user:1 a user:2 b scripted c\nFLUSHALL")
	for _, keys := range []string{"[read]", "[scripted]", "nil"} {
		cache.expectNext("[invalidate " + keys + "]")
	}
	prefixes.expectNext("[invalidate [user:1 user:2]]")
	prefixes.expectNext("[invalidate nil]")

	cache.run("LLEN to")
	cache.send("BLMOVE from to LEFT LEFT 0")
	writer.run("RPUSH from a")
	cache.expectNext("a")
	cache.expectNext("[invalidate [to]]")
}

func TestPauseHoldsWrites(t *testing.T) {
	e := open(t, Options{})
	admin, writer := connect(t, e), connect(t, e)
	admin.run("CLIENT PAUSE 100000 WRITE")
	writer.send("INCR n")
	admin.run("GET n => nil\nCLIENT UNPAUSE")
	writer.expectNext("1")
}

func TestClientCommands(t *testing.T) {
	e := open(t, Options{})
	c, other := connect(t, e), connect(t, e)
	other.run("CLIENT SETNAME worker\nSELECT 3\nCLIENT SETNAME 'a b' => -ERR Client names ...")
	c.run("CLIENT LIST ID 2 => id=2 ... name=worker ... db=3 ...\nCLIENT KILL ID 2 => 1\nCLIENT KILL TYPE normal => 0")
	if !other.Closed() {
		t.Fatal("the killed session is open")
	}
	c.send("CLIENT REPLY SKIP")
	c.send("INCR n")
	c.run("INCR n => 2\nCLUSTER SLOTS => -ERR ... cluster support disabled")
}

func TestPasswordsStayOutOfMonitorAndSlowlog(t *testing.T) {
	e := open(t, Options{}, "slowlog-log-slower-than 0")
	c, monitor := connect(t, e), connect(t, e)
	monitor.run("MONITOR => OK")
	c.run("CONFIG SET requirepass hunter2 masterauth hunter2\nCONFIG GET requirepass => [requirepass (redacted)]\nAUTH hunter2\nHELLO 2 AUTH default hunter2\nSET k \"\\r\\n\\xff\"")
	monitor.expectNext(`... [0 embedded:0] "AUTH" "(redacted)"`)
	monitor.expectNext(`... "HELLO" "2" "AUTH" "(redacted)" "(redacted)"`)
	monitor.expectNext(`... "SET" "k" "\r\n\xff"`)
	if slow := c.do("SLOWLOG GET -1"); strings.Contains(slow, "hunter2") || !strings.Contains(slow, "requirepass (redacted)") {
		t.Fatal(slow)
	}
}

func TestSettings(t *testing.T) {
	connect(t, open(t, Options{}, "MaxMemory 1GB ")).run(`
		CONFIG GET maxmemory => [maxmemory 1073741824]
		CONFIG SET maxmemory 5 maxmemory-policy nonsense => -ERR CONFIG SET failed ... one of the following: volatile-lru...
		CONFIG GET maxmemory => [maxmemory 1073741824]
		CONFIG SET appendonly yes => -ERR ... no data directory
		CONFIG SET dir /tmp => -ERR ... immutable config
		CONFIG SET notify-keyspace-events Eg$lshzxetd
		CONFIG GET notify* => [notify-keyspace-events AE]`)
	if err := CheckSettings(map[string]string{"maxmemry": "1"}); err == nil || !strings.Contains(err.Error(), `"maxmemry"`) {
		t.Fatal(err)
	}
	for _, s := range settings {
		c := defaultConfig("data")
		if before := s.get(&c); s.set(&c, before) != nil || s.get(&c) != before {
			t.Errorf("%s does not take its own value %q", s.names[0], before)
		}
	}
}

func TestShortCommandsCannotAskForEndlessReplies(t *testing.T) {
	connect(t, open(t, Options{})).run(`
		SADD set a
		SRANDMEMBER set -9223372036854775807 => -ERR value is out of range
		SETRANGE s 536870912 x => -ERR string exceeds ...
		SETBIT s 4294967296 1 => -ERR bit offset ...
		INCRBYFLOAT s 1e999999999 => -ERR value is not a valid float`)
}

func TestDecimalsAgreeWithBigFloat(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 20_000 {
		f := new(big.Float).SetPrec(longDoubleBits).SetUint64(random.Uint64() >> random.IntN(64) << random.IntN(64))
		if f.SetMantExp(f, -random.IntN(140)); random.IntN(2) == 0 {
			f.Neg(f)
		}
		if got, want := appendDecimals(nil, f), f.Append(nil, 'f', longDoubleDecimals); !bytes.Equal(got, want) {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
}

func TestPipelineGivesTheSameReplies(t *testing.T) {
	single, batched, generator := connect(t, open(t, Options{})), connect(t, open(t, Options{})), difftest.NewGenerator(3, "", true)
	var input []byte
	var commands [][]string
	for i := 0; len(commands) < 12_000; i++ {
		args := generator.Next()
		if i < 10_000 { // enough keys for lookups to be warmed
			args = []string{[]string{"SET", "SADD"}[i%2], strconv.Itoa(i), "x"}
		}
		if spec := command.Find([]byte(args[0])); !spec.Flags.Has(command.Blocking) && spec.Name != "spop" && spec.Name != "eval" {
			input, commands = resp.AppendStrings(input, args...), append(commands, args)
		}
	}
	for input = append(input, "*1\r\n$4\r\nPI"...); ; {
		var consumed int
		if batched.unread, consumed = batched.ExecuteRequests(batched.unread, input); consumed == 0 {
			break
		}
		input = input[consumed:]
	}
	for _, args := range commands {
		if got, want := difftest.Normalize(args, batched.receive(), true), difftest.Normalize(args, single.Do(args...), true); got != want {
			t.Fatalf("%q: got %s, want %s", args, got, want)
		}
	}
	if len(input) != 10 {
		t.Fatalf("%d bytes were left", len(input))
	}
}

func TestCommonCommandsDoNotAllocate(t *testing.T) {
	c := connect(t, open(t, Options{Dir: t.TempDir()}))
	out := make([]byte, 0, 4096)
	for _, line := range []string{
		"SET k value", "SET k value EX 100", "GET k", "MGET k j", "MSET a 1 b 2", "INCR n", "EXPIRE n 100", "HSET h f v", "HGET h f",
		"SADD s m", "ZADD z 1 m", "ZRANGE z 0 -1 WITHSCORES", "LPUSH l x", "LRANGE l 0 9", "XADD x * f v", "PUBLISH c m",
	} {
		args := words(line)
		if allocations := testing.AllocsPerRun(200, func() { c.Execute(out, args); c.commit() }); allocations > 0 {
			t.Errorf("%s allocates %v times", line, allocations)
		}
	}
}

// FuzzCommands runs any command with any arguments. None may panic, or give other than whole replies.
func FuzzCommands(f *testing.F) {
	generator := difftest.NewGenerator(1, "", true)
	for range 300 {
		f.Add(uint16(0), strings.Join(generator.Next(), "\x1f"))
	}
	// These reach outside the engine, or rightly take very long.
	excluded := strings.Fields("replicaof slaveof eval eval_ro function|load client|pause bf.reserve setrange setbit bitfield")
	c := connect(f, open(f, Options{}))
	f.Fuzz(func(t *testing.T, other uint16, line string) {
		args := bytes.Split([]byte(line), []byte("\x1f"))
		if other != 0 {
			args = append(bytes.Split([]byte(command.All()[int(other)%len(command.All())].Name), []byte("|")), args[1:]...)
		}
		if spec := command.Lookup(args); spec != nil && slices.Contains(excluded, spec.Name) {
			return
		}
		generator.Scramble(&client{Session: c.Session, t: t, woken: c.woken}, 1)
		s := c.engine.NewSession()
		defer s.Close()
		reader := resp.NewReader(bytes.NewReader(s.Execute(nil, args)))
		for _, err := reader.Read(); err == nil || len(reader.Buffered()) > 0; _, err = reader.Read() {
			if err != nil {
				t.Fatalf("%q has a malformed reply: %v", args, err)
			}
		}
	})
}

// Every command is tried with every short run of awkward arguments, on a key of each type.
func TestNoArgumentsCausePanics(t *testing.T) {
	e, random := open(t, Options{}), rand.New(rand.NewPCG(2, 2))
	c, generator := connect(t, e), difftest.NewGenerator(2, "", true)
	pool := strings.Fields(`0 1 2 -1 3 9223372036854775807 -9223372036854775808 4294967296 1.5 inf - + ( [a * $ > 0-0 1-* g0 c0 m1 #1 i64 u8 km
		string0 list0 hash0 set0 zset0 stream0 geo0 hll0 count limit streams group block match weights by get store left right min nx xx ex px idle
		maxlen minid ~ rank byscore bylex rev withscores withvalues justid force lastid time full frommember byradius bybox any set incrby bit on prefix id`)
	pool = append(pool, "")
	for _, spec := range command.All() {
		if !Supports(spec) || slices.Contains([]string{"replicaof", "slaveof", "client|pause", "client|kill", "debug"}, spec.Name) {
			continue
		}
		generator.Scramble(c, 20)
		for range 400 {
			args := bytes.Split([]byte(spec.Name), []byte("|"))
			for length := max(spec.Arity, -spec.Arity+random.IntN(6)); len(args) < length; {
				args = append(args, []byte(pool[random.IntN(len(pool))]))
			}
			if spec.FirstKey > 0 && spec.FirstKey < len(args) {
				args[spec.FirstKey] = []byte(pool[slices.Index(pool, "string0")+random.IntN(8)])
			}
			s := e.NewSession()
			if reply := s.Execute(nil, args); len(reply) > 0 && !resp.IsError(reply) {
				if _, err := resp.Decode(reply); err != nil {
					t.Fatalf("%q has a malformed reply: %v", args, err)
				}
			}
			s.Close()
		}
	}
	testserver.Eventually(t, "only one client to be left", func() bool { return c.info("connected_clients") == "1" })
}

func TestOptionsOfLaterVersions(t *testing.T) {
	c := connect(t, open(t, Options{}))
	c.run(`
		HSET h a 1 b 2
		HSCAN h 0 NOVALUES MATCH a => [0 [a]]
		SADD s a
		SSCAN s 0 NOVALUES => -ERR syntax error
		XREAD STREAMS x + => nil
		XADD x 1-0 f a
		XADD x 2-0 f b
		XADD x 3-0 f c
		XDEL x 3-0
		XREAD COUNT 5 STREAMS x + => [[x [[2-0 [f b]]]]]
		XGROUP CREATE x g 0
		XREADGROUP GROUP g c STREAMS x + => -ERR Invalid stream ID...`)
}

func TestPauseDoesNotLookLikeFullMemory(t *testing.T) {
	connect(t, open(t, Options{}, "maxmemory 1", "maxmemory-policy allkeys-lru")).run("CLIENT PAUSE 100000 WRITE\nMULTI\nGET k => QUEUED\nEXEC => [nil]")
}

func TestTookIsOfTheLastCommand(t *testing.T) {
	c := connect(t, open(t, Options{}))
	if c.eval("for i = 1, 1e5 do end"); c.Took() <= 0 {
		t.Errorf("a script took %v", c.Took())
	}
	if c.run("GET k"); c.Took() != 0 {
		t.Errorf("GET was timed, at %v", c.Took())
	}
	c.run("LATENCY LATEST => []")
}

func TestDecimalsParseAsBigFloatDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	digits := func(most int) (text string) {
		alphabet := []string{"0123456789", "9", "0", "05"}[random.IntN(4)]
		for range 1 + random.IntN(most) {
			text += string(alphabet[random.IntN(len(alphabet))])
		}
		return text
	}
	for range 20_000 {
		text := "-"[:random.IntN(2)] + digits(22) + "." + digits(30)
		want, _, _ := big.ParseFloat(text, 10, longDoubleBits, big.ToNearestEven)
		if got := parseLongDouble(new(big.Float), []byte(text)); got.Cmp(want) != 0 {
			t.Fatalf("%s: got %s, want %s", text, got.Text('p', 0), want.Text('p', 0))
		}
	}
}

func TestPopIsNotCutShortByTheLimitOnReplies(t *testing.T) {
	e := open(t, Options{})
	e.longestReply = 20
	connect(t, e).run(`RPUSH l first second third => 3
		LRANGE l 0 -1 => -ERR the reply would be longer...
		LPOP l 3 => [first second third]`)
}
