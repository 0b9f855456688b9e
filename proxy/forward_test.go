package proxy

import (
	"context"
	"fmt"
	"io"
	"net"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

func TestEveryCommandOfTheProxysOwnHasAHandler(t *testing.T) {
	for _, spec := range command.All() {
		h := handlers[spec.ID]
		handled := h.local != nil || h.plan != nil || h.task != nil || spec == execSpec
		if wanted := spec.Route == command.Local || spec.Route == command.EveryShard; handled != wanted {
			t.Errorf("%s: has a handler: %v, needs one: %v", spec.Name, handled, wanted)
		}
	}
}

func TestSplitsAndMerges(t *testing.T) {
	overEach(t, "", func(t *testing.T, r *rig) {
		r.play(r.client(), `
			RANDOMKEY => nil
			MSET $a 1 $b 2 $c 3 $a 4 => OK
			MGET $c none $a $b $a => [3 nil 4 2 4]
			EXISTS $a $b $a none => 3
			TOUCH $a $c => 2
			DBSIZE => 3
			MSET $a 9 $b => -ERR wrong number of arguments for 'mset' command
			DEL $b $c none => 2
			KEYS * => [$a]
			RANDOMKEY => $a
			SCAN 0 => [0 [$a]]
			GET $a => 4
			FLUSHALL => OK
			DBSIZE => 0
			SET $a 1 => OK
			GET __ringside__:placement => -ERR keys that start with __ringside__: belong to the proxy
			NOSUCH x => -ERR unknown command 'NOSUCH', with args beginning with: 'x' ...
			SHUTDOWN => -ERR 'shutdown' is not available...
			CONFIG SET requirepass x => -ERR "requirepass" cannot be set...
			PING => PONG`)
	})
}

func TestScanVisitsEveryKeyWithOneSmallCursor(t *testing.T) {
	overEach(t, "", func(t *testing.T, r *rig) {
		c, want := r.client(), []string{}
		for i := range 500 {
			want = append(want, "k"+strconv.Itoa(i))
			c.Expect("OK", "SET", want[i], "v")
		}
		var got []string
		for cursor := ""; cursor != "0"; {
			page := c.Do("SCAN", max(cursor, "0"), "COUNT", "30")
			cursor, got = page.Items[0].Text(), append(got, page.Items[1].Strings()...)
			if n, err := strconv.ParseInt(cursor, 10, 64); err != nil || n >= 1<<53 {
				t.Fatalf("cursor %q does not fit a double", cursor)
			}
		}
		slices.Sort(want)
		if slices.Sort(got); !slices.Equal(slices.Compact(got), want) {
			t.Errorf("found %d keys of %d", len(got), len(want))
		}
		if page := c.Do("SCAN", "0", "COUNT", "10000"); page.Items[0].Text() != "0" || len(page.Items[1].Items) != len(want) {
			t.Errorf("a large COUNT gave cursor %s and %d keys", page.Items[0], len(page.Items[1].Items))
		}
	})
}

func TestListingsHideOnlyTheProxysOwnKeys(t *testing.T) {
	t.Parallel()
	r := overRedis(t, "")
	c, want := r.client(), []string{}
	for i := range 60 {
		// Both kinds mention the prefix, and are so many that they come first, last and side by side.
		want = append(want, fmt.Sprint(i, placement.Prefix))
		c.Expect("OK", "SET", want[i], "v")
		r.shards[i%3].Text("SET", fmt.Sprint(placement.Prefix, i), "v")
	}
	slices.Sort(want)
	for command, keys := range map[string]resp.Value{"KEYS": c.Do("KEYS", "*"), "SCAN": c.Do("SCAN", "0", "COUNT", "1000").Items[1]} {
		if got := slices.Sorted(slices.Values(keys.Strings())); !slices.Equal(got, want) {
			t.Errorf("%s lists %q", command, got)
		}
	}
	c.Expect("[]", "KEYS", "__*")
}

func TestValuesOfEverySizeKeepTheirOrder(t *testing.T) {
	overEach(t, "", func(t *testing.T, r *rig) {
		c := r.client()
		var values []string
		for _, size := range []int{0, 256, 2 << 10, 8 << 10, 64 << 10, 128 << 10, 256 << 10, 3 << 20} {
			for _, near := range []int{size, size + 1, max(size-13, 0)} {
				values = append(values, strings.Repeat(string(rune('a'+len(values))), near))
				c.Send("SET", strconv.Itoa(len(values)), values[len(values)-1])
			}
		}
		all := []string{"MGET"}
		for i := range values {
			c.Send("GET", strconv.Itoa(i+1))
			all = append(all, strconv.Itoa(i+1))
		}
		c.ExpectNext(slices.Repeat([]string{"OK"}, len(values))...)
		for i, want := range values {
			if got := c.Receive().Text(); got != want {
				t.Fatalf("value %d has %d bytes, want %d", i, len(got), len(want))
			}
		}
		if !slices.Equal(c.Do(all...).Strings(), values) {
			t.Error("MGET differs")
		}
	})
}

func TestFramesCutAtAnyByte(t *testing.T) {
	r := overRedis(t, "")
	c := r.client()
	for _, b := range resp.AppendStrings(append(resp.AppendStrings(nil, "SET", "", "a\r\nb"), "\r\nget \"\"\r\n"...), "DEL", "") {
		c.Write(string([]byte{b}))
		r.Snapshot() // gives the loop a turn
	}
	c.ExpectNext("OK", "a\r\nb", "1")
}

func TestRepliesAreRelayedByteForByte(t *testing.T) {
	r := overRedis(t, "")
	c, direct := r.client(), r.shards[0].Client()
	for _, args := range [][]string{
		{"EVAL", "return {1,{2},{}}", "1", "k"}, {"EVAL", "return {err='X'}", "1", "k"}, {"BLPOP", "k", "0.01"}, {"LPOP", "k", "2"},
	} {
		c.Send(args...)
		direct.Send(args...)
		if got, want := c.ReceiveRaw(), direct.ReceiveRaw(); got != want {
			t.Errorf("%v: got %q, want %q", args, got, want)
		}
	}
}

func TestEarlierRepliesPrecedeTheEnd(t *testing.T) {
	r := overRedis(t, "")
	for name, end := range map[string]func(*testserver.Client){
		"QUIT":           func(c *testserver.Client) { c.Send("QUIT"); c.Send("PING") },
		"half close":     func(c *testserver.Client) { c.Send("SET", "k", "v"); _ = c.Conn.(*net.TCPConn).CloseWrite() },
		"huge length":    func(c *testserver.Client) { c.Write("*1\r\n$9223372036854775807\r\n") },
		"invalid length": func(c *testserver.Client) { c.Write("*1\r\n$-2\r\n") },
	} {
		c := r.client()
		for i := range 300 {
			c.Send("INCR", name+strconv.Itoa(i))
		}
		end(c)
		c.ExpectNext(slices.Repeat([]string{"1"}, 300)...)
		if strings.HasSuffix(name, "length") {
			c.ExpectNext("-ERR Protocol error: invalid bulk length")
		} else {
			c.ExpectNext("OK")
		}
		c.ExpectClosed()
	}
	c := r.client()
	c.Write("*2\r\n$3\r\nGE")
	c.Close()
	testserver.Eventually(t, "every client is released", func() bool { return r.Clients() == 0 })
}

func TestHTTPIsDropped(t *testing.T) {
	r := overEmbedded(t, "")
	c := r.client()
	c.Write("POST / HTTP/1.1\r\nHost: x\r\n\r\nSET k v\r\n")
	c.ExpectClosed()
	r.client().Expect("nil", "GET", "k")
}

func TestRealClients(t *testing.T) {
	overEach(t, "", func(t *testing.T, r *rig) {
		ctx, port := context.Background(), testserver.Port(r.addr)
		client := redis.NewClient(&redis.Options{Addr: r.addr})
		defer client.Close()
		if err := client.HSet(ctx, "h", "f", "1").Err(); err != nil {
			t.Fatal(err)
		}
		if got := client.HGetAll(ctx, "h").Val(); got["f"] != "1" {
			t.Errorf("go-redis got %v", got)
		}
		if out, _ := exec.Command(testserver.Program(t, "redis-cli"), "-p", port, "hget", "h", "f").CombinedOutput(); string(out) != "1\n" {
			t.Errorf("redis-cli printed %q", out)
		}
		if out, err := exec.Command(testserver.Program(t, "redis-benchmark"), "-p", port, "-n", "320", "-c", "4", "-P", "8", "-q", "-t", "ping,incr,mset").CombinedOutput(); err != nil {
			t.Errorf("redis-benchmark: %v: %s", err, out)
		}
		if count, _ := client.Get(ctx, "counter:__rand_int__").Int(); count < 320 {
			t.Errorf("redis-benchmark counted to %d", count)
		}
	})
}

func TestCredentialsDatabaseAndUnixSocket(t *testing.T) {
	t.Parallel()
	guarded := testserver.StartRedisWith(t, testserver.Options{Password: "p@ss", Config: []string{"user app on >secret ~* &* +@all"}})
	local := testserver.StartRedisWith(t, testserver.Options{Unix: true})
	r := startReady(t, shardList(guarded.URL()+"/10", "redis://app:secret@"+guarded.Addr+"/11", local.URL()))
	direct := guarded.Client()
	direct.Expect("OK", "SET", "other", "tenant")
	c := r.client()
	r.play(c, `
		MSET $a 1 $b 2 $c 3 => OK
		SELECT 1 => -ERR DB index is out of range...
		INFO keyspace => ...db0:keys=3,...
		CONFIG GET requirepass => [requirepass ]
		CONFIG SET notify-keyspace-events KEA => OK`)
	direct.Expect("OK", "SELECT", "11")
	direct.Expect("2", "GET", r.keyOn(1, "key"))

	listener := r.client()
	listener.Expect("[subscribe __keyevent@0__:del 1]", "SUBSCRIBE", "__keyevent@0__:del")
	for position := range 3 {
		c.Expect("1", "DEL", r.keyOn(position, "key"))
		listener.ExpectNext("[message __keyevent@0__:del " + r.keyOn(position, "key") + "]")
	}
	c.Expect("OK", "FLUSHALL")
	guarded.Client().Expect("tenant", "GET", "other")
	if strings.Contains(r.log.String(), "secret") {
		t.Error("a password is in the log")
	}
}

func TestDatabasesAndPins(t *testing.T) {
	t.Parallel()
	r := overRedis(t, "placement: {pins: [{db: 1, shard: s2}]}")
	r.play(r.client(), `
		SET $a zero => OK
		SELECT 1 => OK
		MSETNX $a 1 $b 2 => 1
		RENAME $b $c => OK
		SELECT 0 => OK
		GET $a => zero
		MOVE $a 1 => -CROSSSLOT...
		MOVE $a 2 => 1
		SWAPDB 0 2 => OK
		COPY $a $b DB 1 => 1
		SWAPDB 0 1 => -CROSSSLOT...
		MULTI => OK
		SELECT 1 => QUEUED
		INCR $a => QUEUED
		EXEC => [OK 2]
		MGET $a $b $c => [2 zero 2]
		DBSIZE => 3
		RESET => RESET
		GET $a => zero
		SELECT 16 => -ERR DB index is out of range`)
}

func TestConnectionCommands(t *testing.T) {
	t.Parallel()
	r := overRedis(t, "")
	c, other := r.client(), r.client()
	id := other.Text("CLIENT", "ID")
	other.Expect("[server redis version ... proto 3 id "+id+" ...]", "HELLO", "3", "SETNAME", "worker")
	other.Send("BLPOP", "q", "0")
	r.awaitBlocked(1)
	r.play(c, `
		CLIENT LIST ID `+id+` => id=`+id+` addr=... name=worker ... flags=b ... cmd=blpop ... resp=3 ...
		INFO clients => ...connected_clients:2...blocked_clients:1...
		CLIENT UNBLOCK `+id+` ERROR => 1
		HELLO 4 => -NOPROTO...
		COMMAND GETKEYS MSET a 1 b 2 => [a b]
		CLUSTER SLOTS => -ERR ...cluster...
		ROLE => [master 0 []]
		WAIT 0 10 => 0`)
	other.ExpectNext("-UNBLOCKED...")
	c.Expect("1", "CLIENT", "KILL", "ID", id)
	other.ExpectClosed()
	c.Write("CLIENT REPLY SKIP\r\nINCR n\r\nINCR n\r\nCLIENT REPLY OFF\r\nINCR n\r\nMGET a b c d\r\nSCAN 0\r\nCLIENT REPLY ON\r\nGET n\r\n")
	c.ExpectNext("2", "OK", "3")
}

func TestMonitorShowsEveryShard(t *testing.T) {
	t.Parallel()
	r := overRedis(t, "")
	monitor, c := r.client(), r.client()
	monitor.Expect("OK", "MONITOR")
	for position := range 3 {
		c.Expect("OK", "SET", r.keyOn(position, "k"), "v")
		monitor.ExpectNext(`... "SET" "` + r.keyOn(position, "k") + `" "v"`)
	}
}

func TestSlotModeServesClusterClients(t *testing.T) {
	t.Parallel()
	r := startReady(t, `placement: {scheme: slots}
shards:
  - {name: a, url: embedded, slots: "0-8000"}
  - {name: b, url: embedded, slots: "8001-16000"}`)
	c := r.client()
	play(t, c, `
		CLUSTER KEYSLOT 123456789 => 12739
		CLUSTER INFO => cluster_state:fail...cluster_slots_assigned:16001...
		CLUSTER ADDSLOTS 5 => -ERR Slot 5 is already busy
		CLUSTER ADDSLOTSRANGE 16001 16383 => OK
		CLUSTER SLOTS => [[0 16383 [127.0.0.1 `+testserver.Port(r.addr)+` ...]]]
		CLUSTER NODES => ... myself,master - 0 0 ... connected 0-16383...
		MSET {123456789}a 1 {123456789}b 2 x 3 => OK
		CLUSTER COUNTKEYSINSLOT 12739 => 2
		CLUSTER GETKEYSINSLOT 16287 5 => [x]`)
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{r.addr}})
	defer client.Close()
	if got, err := client.Get(context.Background(), "x").Result(); got != "3" {
		t.Errorf("a cluster client got %q, %v", got, err)
	}
}

// pingPong returns a function that sends a request and reads a reply of known length, without allocating.
func pingPong(t testing.TB, addr string, request []byte, replyLength int) func() {
	conn, reply := testserver.Dial(t, addr).Conn, make([]byte, replyLength)
	return func() {
		if _, err := conn.Write(request); err != nil {
			t.Fatal(err)
		}
		if _, err := io.ReadFull(conn, reply); err != nil {
			t.Fatal(err)
		}
	}
}

// setsAndGets returns a function that runs one pipeline of them.
func (r *rig) setsAndGets(pairs int) func() {
	var request []byte
	value := strings.Repeat("v", 32)
	for i := range pairs {
		key := fmt.Sprintf("key:%012d", i)
		request = resp.AppendStrings(resp.AppendStrings(request, "SET", key, value), "GET", key)
	}
	return pingPong(r.t, r.addr, request, pairs*len(resp.AppendBulkString(resp.AppendOK(nil), value)))
}

// BenchmarkPipeline is also the source of the profile that guides the compiler; see docs/performance.md.
func BenchmarkPipeline(b *testing.B) {
	for name, launch := range map[string]func(testing.TB, string) *rig{"redis": overRedis, "embedded": overEmbedded} {
		b.Run(name, func(b *testing.B) {
			exchange := launch(b, "workers: 1").setsAndGets(1000)
			for b.Loop() {
				exchange()
			}
		})
	}
}

func TestForwardingAllocatesNothing(t *testing.T) {
	if testing.Short() || runtime.GOOS != "linux" {
		t.Skip("the race detector and the portable loop allocate")
	}
	r := overRedis(t, "")
	const pairs = 250
	exchange := r.setsAndGets(pairs)
	for range 50 {
		exchange()
	}
	// Probes and the sampling of hot keys allocate at a fixed rate, whatever the load.
	if allocations := testing.AllocsPerRun(200, exchange); allocations > 2*pairs/10 {
		t.Errorf("%v allocations for %d requests", allocations, 2*pairs)
	}
}

func TestIdleConnectionsAreSmall(t *testing.T) {
	if testing.Short() || runtime.GOOS != "linux" {
		t.Skip("the race detector and the portable loop need more")
	}
	r := overEmbedded(t, "")
	heap := func() int {
		var memory runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&memory)
		return int(memory.HeapAlloc)
	}
	const connections = 400
	before := heap()
	for range connections {
		pingPong(t, r.addr, resp.AppendStrings(nil, "GET", "k"), len("$-1\r\n"))()
	}
	if each := (heap() - before) / connections; each > 4<<10 {
		t.Errorf("a connection holds %d bytes, its client's end included", each)
	}
}

func TestNoTouchLeavesAKeyCold(t *testing.T) {
	t.Parallel()
	r := overEmbedded(t, "")
	c := r.client()
	c.Expect("OK", "SET", "k", "v")
	c.Expect("OK", "RESTORE", "k", "0", c.Do("DUMP", "k").Text(), "REPLACE", "IDLETIME", "7000")
	play(t, c, `
		CLIENT NO-TOUCH maybe => -ERR syntax error
		CLIENT NO-TOUCH ON => OK
		GET k => v`)
	if idle := c.Do("OBJECT", "IDLETIME", "k").Int; idle < 6000 {
		t.Errorf("the key has been idle for %d s", idle)
	}
	r.client().Expect("v", "GET", "k")
	if idle := c.Do("OBJECT", "IDLETIME", "k").Int; idle >= 6000 {
		t.Errorf("the key has been idle for %d s after another client read it", idle)
	}
}
