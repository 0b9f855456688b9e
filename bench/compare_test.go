//go:build linux

package bench

import (
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

var turns = flag.Int("turns", 3, "how often each contestant runs each workload; the figures are medians")

type workload struct {
	name string
	load load

	shards              int // 4 if not set
	cluster, unix       bool
	across              bool // the peers would answer from one shard, wrongly
	clientTLS, shardTLS bool
	embeddedWorkers     int    // if set, the shards are embedded
	settings            string // Ringside's; no other contestant runs then
}

const (
	value  = "0123456789abcdef0123456789abcdef"
	script = "EVAL return(redis.call('get',KEYS[1])) 1 key:"
	call   = "EVALSHA c77382aa965ed715a9230ae8a1d2409e254c2b00 1 key:#"
	guards = "users: [{name: default, password: secret, rules: '~key:* +@read +@write +@connection +config|get'}]\nrate_limits: [{per: user, rate: 100000000, burst: 1000000}]"
)

func workloads() []workload {
	busy, pipelined := setAndGet(50, 1, 32, 50_000), setAndGet(50, 16, 32, 400_000)
	keys := "MSET 10000*key:@ " + value
	sets := func(size int) []string {
		return []string{fmt.Sprintf("SADD a %d*@", size), fmt.Sprintf("SADD b %d*%%", size), fmt.Sprintf("SADD c %d*%%", size)}
	}
	var everywhere []string
	for i := range 32 {
		everywhere = append(everywhere, fmt.Sprint(script, i))
	}
	list := []workload{
		{name: "single", load: setAndGet(1, 1, 32, 12_000)},
		{name: "light", load: setAndGet(8, 1, 32, 30_000)},
		{name: "busy", load: busy},
		{name: "crowd", load: setAndGet(500, 1, 32, 50_000)},
		{name: "pipeline", load: pipelined},
		{name: "bulk", load: setAndGet(8, 128, 32, 512_000)},
		{name: "large", load: setAndGet(50, 1, 16<<10, 20_000)},

		{name: "rate-1k", load: atRate(50, 1000)},
		{name: "rate-10k", load: atRate(50, 10_000)},
		{name: "rate-20k", load: atRate(50, 20_000)},
		{name: "value-10B", load: setAndGet(50, 1, 10, 30_000)},
		{name: "value-1MB", load: setAndGet(8, 1, 1<<20, 400, "-r", "16")},
		{name: "value-32MB", load: setAndGet(2, 1, 32<<20, 16, "-r", "4")},
		{name: "mget-10", load: rounds(50, 500, "MGET 10*key:%").after(keys)},
		{name: "mget-100", load: rounds(50, 200, "MGET 100*key:%").after(keys)},
		{name: "mget-10000", load: rounds(4, 40, "MGET 10000*key:%").after(keys)},
		{name: "mset-10", load: rounds(50, 500, "MSET 10*key:% "+value)},
		{name: "mset-10000", load: rounds(4, 40, "MSET 10000*key:% "+value)},
		{name: "del-pipelined", load: rounds(50, 300, slices.Repeat([]string{"DEL 1*key:%"}, 16)...)},
		{name: "hgetall-100", load: rounds(50, 300, "HGETALL h").after("HSET h 100*field:@ " + value)},
		{name: "lrange-100000", load: rounds(4, 20, "LRANGE l 0 -1").after("RPUSH l 100000*" + value)},
		{name: "resp3", load: setAndGet(50, 16, 32, 400_000, "-3")},
		{name: "three-commands", load: rounds(50, 800, "INCR {#}a", "INCR {#}b", "GET {#}a")},
		{name: "multi", load: rounds(50, 800, "MULTI", "INCR {#}a", "INCR {#}b", "GET {#}a", "EXEC")},
		{name: "evalsha", load: rounds(50, 800, call).after(everywhere...)},
		{name: "blocking-pop", load: rounds(50, 400, "RPUSH q:# job", "BLPOP q:# 1")},
		{name: "blocking-pop-across", across: true, load: rounds(50, 200, "RPUSH q:# job", "BLPOP a b q:# 1")},
		{name: "fan-out-10", load: fanOut(10, 4000)},
		{name: "fan-out-1000", load: fanOut(1000, 60)},
		{name: "sinter-10", across: true, load: rounds(8, 1000, "SINTER a b c").after(sets(10)...)},
		{name: "sinter-100000", across: true, load: rounds(2, 10, "SINTER a b c").after(sets(100_000)...)},
		{name: "zunionstore-10", across: true, load: rounds(8, 1000, "ZUNIONSTORE d 3 a b c").after(sets(10)...)},
		{name: "zunionstore-100000", across: true, load: rounds(2, 5, "ZUNIONSTORE d 3 a b c").after(sets(100_000)...)},
		{name: "scan-10", load: scanning(10, 3).after(keys)},
		{name: "scan-1000", load: scanning(1000, 30).after(keys)},
		{name: "client-tls", load: busy, clientTLS: true},
		{name: "shard-tls", load: busy, shardTLS: true},
		{name: "unix", load: busy, unix: true},
		{name: "churn", load: setAndGet(50, 1, 32, 5000, "-k", "0")},
		{name: "idle-10000", load: busy.beside(10_000, 1, "GET key:#")},
		{name: "blocked-1000", load: busy.beside(1000, 0, "BLPOP q:# 0")},
		{name: "subscribed-1000", load: busy.beside(1000, 1, "SUBSCRIBE news")},
		{name: "shards-64", load: setAndGet(50, 16, 32, 200_000), shards: 64},
		{name: "shards-512", load: setAndGet(50, 16, 32, 50_000), shards: 512},
		{name: "cluster", load: pipelined, cluster: true},
		{name: "embedded-1", load: pipelined, embeddedWorkers: 1},
		{name: "embedded-2", load: pipelined, embeddedWorkers: 2},
		{name: "guarded", load: setAndGet(50, 16, 32, 400_000, "-a", "secret"), settings: guards},
	}
	for scheme := range strings.FieldsSeq("jedis twemproxy-ketama twemproxy-modula go-redis ruby-5 phpredis predis slots") {
		list = append(list, workload{name: "scheme-" + scheme, load: pipelined, settings: "placement: {scheme: " + scheme + "}"})
	}
	return list
}

// figures are one turn's CPU microseconds a request, requests a second, p99 in milliseconds and peak megabytes.
type figures [4]float64

func BenchmarkCompare(b *testing.B) {
	binary := filepath.Join(b.TempDir(), "ringside")
	if out, err := exec.Command("go", "build", "-o", binary, "../cmd/ringside").CombinedOutput(); err != nil {
		b.Fatalf("go build: %v: %s", err, out)
	}
	for _, w := range workloads() {
		b.Run(w.name, func(b *testing.B) {
			a := newArena(b, w, binary)
			runs, unable := map[string][]figures{}, map[string]error{}
			for range *turns {
				for _, c := range contestants {
					if unable[c.name] == nil {
						var turn []figures
						turn, unable[c.name] = a.measure(c.start)
						runs[c.name] = append(runs[c.name], turn...)
					}
				}
			}
			if err := unable["ringside"]; err != nil {
				b.Fatal(err)
			}
			fmt.Println()
			for _, c := range contestants {
				if err := unable[c.name]; err != nil {
					fmt.Printf("%-24s %-10s cannot run it: %.70q\n", w.name, c.name, err)
				} else if len(runs[c.name]) > 0 {
					m := median(runs[c.name])
					fmt.Printf("%-24s %-10s %10.2f us CPU/request %9.0f requests/s  p99 %8.3f ms %5.0f MB\n", w.name, c.name, m[0], m[1], m[2], m[3])
				}
			}
			b.ReportMetric(1000*median(runs["ringside"])[0], "ns/op")
		})
	}
}

// measure runs one turn of a fresh contestant in front of empty shards. It returns nothing if the contestant sits out.
func (a *arena) measure(start func(*arena) *contestant) ([]figures, error) {
	for _, shard := range a.shards {
		shard.Text("FLUSHALL")
	}
	c := start(a)
	if c == nil {
		return nil, nil
	}
	defer c.stop()
	var before time.Duration
	result, err := a.load(a, c.addr, func() { before = c.cpu() })
	cpu := (c.cpu() - before).Seconds() * 1e6
	return []figures{{cpu / float64(result.requests), float64(result.requests) / result.seconds, result.p99.Seconds() * 1000, c.peakMegabytes()}}, err
}

func median(runs []figures) (middle figures) {
	for i := range middle {
		slices.SortFunc(runs, func(a, b figures) int { return int((a[i] - b[i]) * 1e6) })
		middle[i] = runs[len(runs)/2][i]
	}
	return middle
}
