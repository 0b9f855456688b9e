package e2e

import (
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

var soakFor = flag.Duration("soak", 4*time.Second, "how long TestSoak injects faults")

func TestHistoriesThroughTwoProxiesAreLinearizable(t *testing.T) {
	d := newDeployment(t, "abc")
	d.start(2, d.shards("abc"))
	h := startHistory(t, d.proxies)
	time.Sleep(time.Second)
	h.verify(d.proxies...)
}

// soakClient writes rising numbers under keys of its own, each value naming its key. It returns the first wrong reply.
func soakClient(addr string, id int, stop *atomic.Bool, answered *atomic.Int64, dial func() *testserver.Client) error {
	const keys, depth = 24, 12
	random, c := rand.New(rand.NewPCG(uint64(id), 7)), dial()
	defer func() { c.Close() }()
	name := func(key int) string { return fmt.Sprint("soak:", id, ":", key) }
	var written [keys]int
	for serial := 1; !stop.Load(); {
		var request []byte
		var checks []func(resp.Value) bool
		add := func(check func(resp.Value) bool, args ...string) {
			request, checks = resp.AppendStrings(request, args...), append(checks, check)
		}
		is := func(text string) func(resp.Value) bool {
			return func(v resp.Value) bool { return testserver.Format(v) == text }
		}
		// A killed shard restarts empty and a failed write may land late, so any value that was sent so far is right.
		holds := func(key int) func(resp.Value) bool {
			latest := written[key]
			return func(v resp.Value) bool {
				number, found := strings.CutPrefix(v.Text(), name(key)+"=")
				n, _ := strconv.Atoi(strings.TrimRight(number, "."))
				return v.IsNull() || found && 0 < n && n <= latest
			}
		}
		for range depth {
			key, other := random.IntN(keys), random.IntN(keys)
			first, second := holds(key), holds(other)
			switch serial++; random.IntN(8) {
			case 0, 1:
				written[key] = serial
				add(is("OK"), "SET", name(key), fmt.Sprint(name(key), "=", serial, strings.Repeat(".", 1<<random.IntN(17))))
			case 2:
				add(func(v resp.Value) bool { return len(v.Items) == 2 && first(v.Items[0]) && second(v.Items[1]) }, "MGET", name(key), name(other))
			case 3:
				add(is("OK"), "MULTI")
				add(is("QUEUED"), "GET", name(key))
				add(func(v resp.Value) bool { return len(v.Items) == 1 && first(v.Items[0]) }, "EXEC")
			case 4:
				add(is("nil"), "BLPOP", name(key)+":empty", name(other)+":empty", "0.001")
			case 5:
				add(is(strconv.Itoa(serial)), "EVAL", "return ARGV[1]", "1", name(key), strconv.Itoa(serial))
			default:
				add(first, "GET", name(key))
			}
		}
		_ = c.Conn.SetDeadline(time.Now().Add(testserver.Patience))
		_, _ = c.Conn.Write(request) // the read reports a failure
		for _, check := range checks {
			reply, err := c.Reader.Read()
			if err != nil { // a client is dropped if a shard dies in the middle of a long reply to it
				c.Close()
				c = dial()
				break
			} else if reply.Err() == nil && !check(reply) || reply.Err() != nil && !strings.Contains(reply.Text(), "shard") {
				return fmt.Errorf("client %d of %s got %.200s", id, addr, reply)
			} else if reply.Err() == nil {
				answered.Add(1)
			}
		}
		time.Sleep(time.Millisecond)
	}
	return nil
}

func processGauges(t *testing.T, admin string) map[string]float64 {
	response, err := http.Get("http://" + admin + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	gauges := map[string]float64{}
	for _, name := range []string{"go_goroutines", "process_open_fds", "process_resident_memory_bytes"} {
		_, rest, found := strings.Cut(string(text), "\n"+name+" ")
		line, _, _ := strings.Cut(rest, "\n")
		if gauges[name], _ = strconv.ParseFloat(line, 64); !found {
			t.Fatalf("the metrics lack %s", name)
		}
	}
	return gauges
}

// TestSoak kills, freezes and cuts off shards at random under load. The full form is
//
//	go test ./e2e -run Soak -v -timeout 15m -args -soak 10m
func TestSoak(t *testing.T) {
	if testing.Short() || runtime.GOOS != "linux" {
		t.Skip("long, and reads Linux's process figures")
	}
	shards, admin := testserver.StartShards(t, 3), testserver.FreeAddr(t)
	config := "admin: " + admin + "\ntimeout: 300ms\nworkers: 2\nshards:\n"
	var relays []*testserver.Relay
	for i, shard := range shards {
		relays = append(relays, testserver.StartRelay(t, shard.Addr))
		config += fmt.Sprintf("- {name: s%d, url: %q}\n", i, relays[i].URL())
	}
	proxy := testserver.StartProxy(t, config)
	operator := proxy.Client()
	awaitHealth := func() {
		testserver.Eventually(t, "every shard serves", func() bool { return operator.Do("DBSIZE").Err() == nil })
	}
	awaitHealth()
	var stop atomic.Bool
	var answered atomic.Int64
	var clients sync.WaitGroup
	for id := range 8 {
		clients.Go(func() {
			if err := soakClient(proxy.Addr, id, &stop, &answered, proxy.Client); err != nil {
				t.Error(err)
			}
		})
	}
	time.Sleep(max(*soakFor/60, time.Second))
	before, random, faults := processGauges(t, admin), rand.New(rand.NewPCG(1, 2)), 0
	for end := time.Now().Add(*soakFor); time.Now().Before(end) && !t.Failed(); faults++ {
		shard, relay := shards[faults%3], relays[faults%3]
		fault := [][2]func(){{shard.Kill, shard.Start}, {shard.Freeze, shard.Thaw}, {relay.Cut, relay.Heal}, {relay.Stall, relay.Heal}, {relay.Drop, relay.Heal}}[random.IntN(5)]
		for _, step := range fault {
			step()
			time.Sleep(time.Duration(random.Int64N(int64(min(*soakFor/8, 3*time.Second)))))
		}
	}
	awaitHealth()
	time.Sleep(time.Second)
	after := processGauges(t, admin)
	stop.Store(true)
	clients.Wait()
	t.Logf("%d faults, %d replies checked; before %v; after %v", faults, answered.Load(), before, after)
	for name, slack := range map[string]float64{"go_goroutines": 30, "process_open_fds": 30, "process_resident_memory_bytes": 24 << 20} {
		if after[name] > before[name]+slack {
			t.Errorf("%s rose from %.0f to %.0f", name, before[name], after[name])
		}
	}
	owners := ringOf(t, config)
	for position, shard := range shards {
		for _, key := range shard.Client().Do("KEYS", "soak:*").Strings() {
			if owners.Name(owners.Locate(0, []byte(key))) != fmt.Sprint("s", position) {
				t.Errorf("%s is on a shard that does not own it", key)
			}
		}
	}
	if answered.Load() == 0 || strings.Contains(proxy.Output(), "panic") {
		t.Errorf("no reply was checked, or the proxy panicked:\n%s", proxy.Output())
	}
}
