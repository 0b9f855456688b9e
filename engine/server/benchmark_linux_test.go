package server

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

// These benchmarks run `ringside engine` beside the server that REDIS_SERVER names. Use -benchtime 1x.

const benchmarkValue = "0123456789abcdef0123456789abcdef"

type contender struct {
	*testserver.Process
	name, addr string
}

func contenders(b *testing.B, appendOnly string) []contender {
	engine := testserver.StartRingside(b, "engine", "--data-dir", ".", "--set", "appendonly="+appendOnly)
	redis := testserver.StartRedis(b, "appendonly "+appendOnly)
	return []contender{{engine.Process, "engine", engine.Addr}, {redis.Process, "redis", redis.Addr}}
}

// cpu returns the processor time of all the server's threads and, as Redis forks to rewrite, its ended children.
func (c contender) cpu() (total time.Duration) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", c.Pid()))
	for _, path := range threads {
		total += time.Duration(procField(path, 0))
	}
	const childUserTime, childSystemTime, tick = 15, 16, 10 * time.Millisecond
	stat := fmt.Sprintf("/proc/%d/stat", c.Pid())
	return total + time.Duration(procField(stat, childUserTime)+procField(stat, childSystemTime))*tick
}

func (c contender) resident() float64 {
	return float64(procField(fmt.Sprintf("/proc/%d/statm", c.Pid()), 1) * int64(os.Getpagesize()))
}

func procField(path string, index int) (n int64) {
	if text, err := os.ReadFile(path); err == nil {
		n, _ = strconv.ParseInt(strings.Fields(string(text))[index], 10, 64)
	}
	return n
}

// fill stores keys of 16 bytes, named as redis-benchmark names them, with values of 32.
func (c contender) fill(b *testing.B, keys int) {
	client := testserver.Dial(b, c.addr)
	writer := bufio.NewWriter(client.Conn)
	_, _ = writer.WriteString("CLIENT REPLY OFF\r\n") // Flush reports any error
	for i := range keys {
		_, _ = writer.Write(resp.AppendStrings(nil, "SET", fmt.Sprintf("key:%012d", i), benchmarkValue))
	}
	if err := writer.Flush(); err != nil {
		b.Fatal(err)
	}
	client.Expect("OK", "CLIENT", "REPLY", "ON")
}

// compareCPU reports the median processor time per request of each contender, who take turns.
func compareCPU(b *testing.B, servers []contender, requests, pipeline int, command string) {
	const rounds = 3
	times := make([][]float64, len(servers))
	for range rounds {
		for i, c := range servers {
			load := exec.Command(testserver.Program(b, "redis-benchmark"), append([]string{
				"-h", "127.0.0.1", "-p", testserver.Port(c.addr), "-c", "50", "-P", strconv.Itoa(pipeline), "-r", "1000000", "-n", strconv.Itoa(requests), "-q",
			}, strings.Fields(command)...)...)
			before := c.cpu()
			if output, err := load.CombinedOutput(); err != nil {
				b.Fatalf("%v: %s", err, output)
			}
			times[i] = append(times[i], float64(c.cpu()-before)/float64(requests))
		}
	}
	for i, c := range servers {
		b.ReportMetric(slices.Sorted(slices.Values(times[i]))[rounds/2], c.name+"-ns")
	}
	b.ReportMetric(0, "ns/op")
}

func BenchmarkCPU(b *testing.B) {
	servers := contenders(b, "no")
	for _, c := range servers {
		c.fill(b, 1_000_000)
	}
	b.Run("GET unpipelined", func(b *testing.B) { compareCPU(b, servers, 60_000, 1, "GET key:__rand_int__") })
	for _, command := range []string{
		"GET key:__rand_int__", "SET key:__rand_int__ " + benchmarkValue, "INCR counter:__rand_int__", "LPUSH list " + benchmarkValue,
		"HSET hash __rand_int__ " + benchmarkValue, "SADD set m__rand_int__", "ZADD zset __rand_int__ m__rand_int__", "ZRANGE zset 0 9",
		"XADD stream * field " + benchmarkValue, "MGET" + strings.Repeat(" key:__rand_int__", 10), "PFADD counter __rand_int__",
		"SETBIT bits:__rand_int__ 77 1", "GEOADD places 13.__rand_int__ 38 __rand_int__", "PUBLISH channel text", "INCRBYFLOAT sum 0.1",
		"EVAL return(redis.call('get',KEYS[1])) 1 key:__rand_int__",
	} {
		b.Run(strings.Fields(command)[0], func(b *testing.B) { compareCPU(b, servers, 400_000, 16, command) })
	}
}

func BenchmarkLoggedWrite(b *testing.B) {
	servers := contenders(b, "yes")
	for _, c := range servers {
		c.fill(b, 1_000_000)
	}
	compareCPU(b, servers, 2_000_000, 16, "SET key:__rand_int__ "+benchmarkValue) // long enough to include rewrites
}

func BenchmarkMemoryAndLoading(b *testing.B) {
	const keys = 1_000_000
	for _, c := range contenders(b, "no") {
		before := c.resident()
		c.fill(b, keys)
		b.ReportMetric((c.resident()-before)/keys, c.name+"-bytes/key")
		testserver.Dial(b, c.addr).Expect("OK", "SAVE")
		var loads []time.Duration
		for range 3 {
			c.Restart()
			client := testserver.Dial(b, c.addr)
			for client.Text("DBSIZE") != strconv.Itoa(keys) {
				time.Sleep(5 * time.Millisecond)
			}
			loads = append(loads, c.cpu())
		}
		b.ReportMetric(slices.Sorted(slices.Values(loads))[1].Seconds()*1000, c.name+"-load-cpu-ms")
	}
	b.ReportMetric(0, "ns/op")
}
