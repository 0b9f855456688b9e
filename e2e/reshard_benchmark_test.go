package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ringside-proxy/ringside/internal/reshard"
	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

// Run these with -benchtime 1x: each is one reshard of a fresh deployment.

// fillSmallKeys writes keys of 32 bytes, whose names redis-benchmark can make too.
func fillSmallKeys(b *testing.B, c *testserver.Client, count int, tolerate string) {
	for start := 0; start < count; start += 10000 {
		var request []byte
		for n := start; n < start+10000; n++ {
			request = resp.AppendStrings(request, "SET", fmt.Sprintf("key:%012d", n), strings.Repeat("v", 32))
		}
		c.Write(string(request))
		for range 10000 {
			if reply := c.Receive(); reply.Err() != nil && !strings.HasPrefix(reply.Text(), tolerate) {
				b.Fatal(reply.Err())
			}
		}
	}
}

// probe sends a command every millisecond, until the function that it returns is
// called. That returns the longest wait in milliseconds.
func probe(b *testing.B, c *testserver.Client, args ...string) func() float64 {
	var longest time.Duration
	var running sync.WaitGroup
	stop := make(chan struct{})
	running.Go(func() {
		for {
			select {
			case <-stop:
				return
			case <-time.After(time.Millisecond):
			}
			started := time.Now()
			if reply, err := c.Try(args...); err != nil || reply.Err() != nil {
				b.Error(err, reply.Err())
				return
			}
			longest = max(longest, time.Since(started))
		}
	})
	return func() float64 {
		close(stop)
		running.Wait()
		return longest.Seconds() * 1000
	}
}

func (d *deployment) timedReshard(config string) (progress reshard.Progress) {
	d.edit(config)
	if err := json.Unmarshal([]byte(d.run("reshard --yes --json --force", 0)), &progress); err != nil {
		d.t.Fatal(err)
	}
	return progress
}

// reportPeakMemory works where there is a /proc.
func reportPeakMemory(b *testing.B, proxy *testserver.Ringside) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", proxy.Pid()))
	if match := regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status); match != nil {
		kilobytes, _ := strconv.ParseFloat(string(match[1]), 64)
		b.ReportMetric(kilobytes/1024, "mover-MB")
	}
}

func BenchmarkReshardSmallKeys(b *testing.B) {
	for _, c := range []struct {
		keys           int
		loaded, frozen bool
	}{{1e6, false, false}, {1e6, true, false}, {4e6, true, false}, {1e6, true, true}} {
		b.Run(fmt.Sprintf("keys=%d,loaded=%t,frozen=%t", c.keys, c.loaded, c.frozen), func(b *testing.B) {
			d := newDeployment(b, "abcd")
			before, after := d.shards("abc"), d.shards("abcd")
			fillSmallKeys(b, d.start(3, before), c.keys, "-")
			if c.loaded {
				load := exec.CommandContext(b.Context(), testserver.Program(b, "redis-benchmark"), "-h", "127.0.0.1", "-p", testserver.Port(d.proxies[1].Addr),
					"-c", "8", "-n", "100000000", "-r", fmt.Sprint(c.keys), "-q", "SET", "key:__rand_int__", strings.Repeat("w", 32))
				if err := load.Start(); err != nil {
					b.Fatal(err)
				}
				b.Cleanup(func() { _ = load.Wait() })
			}
			moving := probe(b, d.proxies[1].Client(), "INCR", keyOn(b, "probe", before, "a", after, "d"))
			staying := probe(b, d.proxies[1].Client(), "INCR", keyOn(b, "probe", before, "a", after, "a"))
			if c.frozen {
				// During the copy, so that it is the hold that has to fence it.
				go func() {
					for deadline := time.Now().Add(testserver.Patience); len(d.servers["d"].Text("DBSIZE")) < 4 && time.Now().Before(deadline); {
						time.Sleep(10 * time.Millisecond)
					}
					d.proxies[2].Freeze()
				}()
			}
			b.ResetTimer()
			progress := d.timedReshard(after)
			b.ReportMetric(moving(), "moving-key-ms")
			b.ReportMetric(staying(), "other-key-ms")
			b.ReportMetric(float64(progress.Keys)/progress.Seconds, "keys/s")
			b.ReportMetric(progress.KeysPerSecond, "copied/s")
			b.ReportMetric(1000*progress.PauseSeconds, "hold-ms")
			reportPeakMemory(b, d.proxies[0])
		})
	}
}

func BenchmarkReshardBigHash(b *testing.B) {
	const fields = 5_000_000
	d := newDeployment(b, "ab")
	c := d.start(1, d.shards("a"))
	for start := 0; start < fields; start += 1000 {
		args := []string{"HSET", "big"}
		for n := start; n < start+1000; n++ {
			args = append(args, fmt.Sprint("field:", n), fmt.Sprint("value:", n))
		}
		c.Do(args...)
	}
	source, destination := probe(b, d.servers["a"].Client(), "PING"), probe(b, d.servers["b"].Client(), "PING")
	b.ResetTimer()
	d.timedReshard(d.shards("Ab"))
	b.ReportMetric(source(), "source-stall-ms")
	b.ReportMetric(destination(), "destination-stall-ms")
	reportPeakMemory(b, d.proxies[0])
	c.Expect(fmt.Sprint(fields), "HLEN", "big")
}

// BenchmarkReshardByRedisCluster is the yardstick: redis-cli adds a fourth
// primary to an idle Cluster.
func BenchmarkReshardByRedisCluster(b *testing.B) {
	cluster := testserver.StartCluster(b, testserver.ClusterOptions{})
	for _, primary := range cluster.Primaries {
		fillSmallKeys(b, primary.Client(), 1e6, "MOVED")
	}
	cli := func(args ...string) {
		if output, err := exec.Command(testserver.Program(b, "redis-cli"), append([]string{"--cluster"}, args...)...).CombinedOutput(); err != nil {
			b.Fatalf("%v\n%s", err, output)
		}
	}
	added := testserver.StartRedis(b, "cluster-enabled yes", "cluster-port "+testserver.Port(testserver.FreeAddr(b)))
	cli("add-node", added.Addr, cluster.Primaries[0].Addr)
	for _, node := range append(cluster.Primaries, added) {
		testserver.Eventually(b, "the nodes know each other", func() bool {
			info := node.Text("CLUSTER", "INFO")
			return strings.Contains(info, "cluster_known_nodes:4") && strings.Contains(info, "cluster_state:ok") && !strings.Contains(node.Text("CLUSTER", "NODES"), "handshake")
		})
	}
	b.ResetTimer()
	cli("rebalance", cluster.Primaries[0].Addr, "--cluster-use-empty-masters")
	b.ReportMetric(float64(added.Client().Do("DBSIZE").Int)/b.Elapsed().Seconds(), "keys/s")
}

func BenchmarkDetect(b *testing.B) {
	d := newDeployment(b, "abcd")
	fillSmallKeys(b, d.start(1, "placement: {scheme: jedis, record: false}\n"+d.shards("abcd")), 4e6, "-")
	for b.Loop() {
		d.run("detect", 0, "scheme: jedis")
	}
}

// BenchmarkReshardManyShards adds one shard to many that are databases of one server.
func BenchmarkReshardManyShards(b *testing.B) {
	for _, count := range []int{64, 512, 2048} {
		b.Run(fmt.Sprint("shards=", count), func(b *testing.B) {
			server, d := testserver.StartRedis(b, fmt.Sprint("databases ", count+2)), &deployment{t: b}
			start := func(metric string) (c *testserver.Client) {
				started := time.Now()
				c = d.start(1, databases(server, count))
				testserver.Eventually(b, "the proxy is ready", d.ready)
				b.ReportMetric(time.Since(started).Seconds()*1000, metric)
				return c
			}
			testserver.Binary(b)
			fillSmallKeys(b, start("first-start-ms"), 100000, "-")
			d.proxies[0].Kill()
			d.proxies, d.admins = nil, nil
			start("start-ms")
			b.ReportMetric(1000*d.timedReshard(databases(server, count+1)).PauseSeconds, "pause-ms")
		})
	}
}
