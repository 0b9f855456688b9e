//go:build linux

package bench

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ringside-proxy/ringside/internal/testserver"
)

// The contestant has one core to itself. The shards and the load share the other.
const loadCore, contestantCore = "0", "1"

// arena is the servers that contestants take turns in front of.
type arena struct {
	workload
	b         *testing.B
	binary    string
	shards    []*testserver.Redis
	cluster   *testserver.Cluster
	authority *testserver.Authority
}

// contestant is a running proxy, or a Redis that clients reach directly.
type contestant struct {
	addr string
	pid  int
	stop func()
}

func newArena(b *testing.B, w workload, binary string) *arena {
	a := &arena{workload: w, b: b, binary: binary, authority: testserver.NewAuthority(b)}
	pin(b, os.Getpid(), loadCore) // and so every process that it starts
	options := testserver.Options{Config: []string{"hz 1", "maxclients 15000", "tls-auth-clients no"}}
	if w.shardTLS {
		options.TLS = a.authority
	}
	if w.cluster {
		a.cluster = testserver.StartCluster(b, testserver.ClusterOptions{})
		a.shards = a.cluster.Primaries
	}
	for !w.cluster && w.embeddedWorkers == 0 && len(a.shards) < cmp.Or(w.shards, 4) {
		a.shards = append(a.shards, testserver.StartRedisWith(b, options))
	}
	return a
}

func pin(b *testing.B, pid int, cores string) {
	if out, err := exec.Command(testserver.Program(b, "taskset"), "-a", "-p", "-c", cores, strconv.Itoa(pid)).CombinedOutput(); err != nil {
		b.Fatalf("taskset: %v: %s", err, out)
	}
}

// contestants start a proxy, or return nil if it cannot be set up as the workload asks.
var contestants = []struct {
	name  string
	start func(*arena) *contestant
}{
	{"ringside", (*arena).ringside}, {"twemproxy", (*arena).twemproxy}, {"predixy", (*arena).predixy}, {"redis", (*arena).redis},
}

func (a *arena) listenAddress() string {
	if a.unix {
		return filepath.Join(testserver.ShortDir(a.b), "socket")
	}
	return testserver.FreeAddr(a.b)
}

func (a *arena) launch(addr, cores, file, config, program string, args ...string) *contestant {
	dir := testserver.ShortDir(a.b)
	args = append([]string{"-c", cores, program}, append(args, testserver.WriteFile(a.b, filepath.Join(dir, file), config))...)
	process := exec.Command("taskset", args...)
	process.Dir = dir
	if err := process.Start(); err != nil {
		a.b.Fatal(err)
	}
	stop := func() { _, _ = process.Process.Kill(), process.Wait() }
	a.b.Cleanup(stop)
	testserver.Eventually(a.b, program+" listens", func() bool {
		conn, err := net.Dial(network(addr), addr)
		return err == nil && conn.Close() == nil
	})
	time.Sleep(300*time.Millisecond + time.Duration(len(a.shards))*4*time.Millisecond) // to connect to the shards
	return &contestant{addr, process.Process.Pid, stop}
}

func network(addr string) string {
	if strings.HasPrefix(addr, "/") {
		return "unix"
	}
	return "tcp"
}

func (a *arena) ringside() *contestant {
	addr, cores := a.listenAddress(), contestantCore
	config := fmt.Sprintf("listen: %s\nadmin: %s\nshard_tls: {ca: %q}\n%s\n", strings.Repeat("unix://", strings.Count(network(addr), "unix"))+addr,
		testserver.FreeAddr(a.b), a.authority.File, a.settings)
	if a.clientTLS {
		pair := a.authority.Issue("proxy")
		config += fmt.Sprintf("tls: {cert: %q, key: %q}\n", pair.CertFile, pair.KeyFile)
	}
	if a.embeddedWorkers > 1 {
		cores = loadCore + "," + contestantCore
	}
	if a.cluster != nil {
		config += fmt.Sprintf("cluster: [%q]\n", a.cluster.URL())
	} else if a.embeddedWorkers == 0 {
		config += "shards:\n"
		for i, shard := range a.shards {
			config += fmt.Sprintf("- {name: s%d, url: %q}\n", i, shard.URL())
		}
	}
	return a.launch(addr, cores, "ringside.yaml", config, a.binary, "serve", "-c")
}

func (a *arena) forPeers() bool {
	return !a.across && !a.clientTLS && !a.shardTLS && a.embeddedWorkers == 0 && a.settings == ""
}

func (a *arena) twemproxy() *contestant {
	if !a.forPeers() || a.cluster != nil {
		return nil
	}
	addr := a.listenAddress()
	config := fmt.Sprintf("pool:\n  listen: %s\n  redis: true\n  preconnect: true\n  backlog: 2048\n  hash: murmur\n  distribution: ketama\n  hash_tag: \"{}\"\n  servers:\n", addr)
	for i, shard := range a.shards {
		config += fmt.Sprintf("   - %s:1 s%d\n", shard.Addr, i)
	}
	return a.launch(addr, contestantCore, "nutcracker.yml", config,
		testserver.Program(a.b, "nutcracker"), "-a", "127.0.0.1", "-s", testserver.Port(testserver.FreeAddr(a.b)), "-c")
}

func (a *arena) predixy() *contestant {
	if !a.forPeers() || os.Getenv("PREDIXY") == "" {
		return nil
	}
	addr := a.listenAddress()
	config := "Name p\nBind " + addr + "\nWorkerThreads 1\n"
	if a.cluster != nil {
		config += "ClusterServerPool {\n Servers {\n + " + a.shards[0].Addr + "\n }\n"
	} else {
		config += "StandaloneServerPool {\n Hash crc16\n HashTag \"{}\"\n Distribution modula\n RefreshMethod fixed\n"
		for i, shard := range a.shards {
			config += fmt.Sprintf(" Group s%d {\n + %s\n }\n", i, shard.Addr)
		}
	}
	c := a.launch(addr, contestantCore, "predixy.conf", config+"}\n", os.Getenv("PREDIXY"))
	if a.cluster != nil {
		time.Sleep(1500 * time.Millisecond) // it reads the topology on a timer
	}
	return c
}

func (a *arena) redis() *contestant {
	if a.shardTLS || a.cluster != nil || a.shards != nil && len(a.shards) != 4 || a.settings != "" {
		return nil
	}
	options := testserver.Options{Unix: a.unix, Config: []string{"maxclients 15000", "tls-auth-clients no"}}
	if a.clientTLS {
		options.TLS = a.authority
	}
	if a.embeddedWorkers > 0 { // as durable as an embedded shard
		options.Config = append(options.Config, "appendonly yes")
	}
	server := testserver.StartRedisWith(a.b, options)
	pin(a.b, server.Pid(), contestantCore)
	return &contestant{server.Addr, server.Pid(), server.Kill}
}

// cpu returns the time that all the contestant's threads have run.
func (c *contestant) cpu() (total time.Duration) {
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", c.pid))
	for _, file := range files {
		var ran time.Duration
		text, _ := os.ReadFile(file)
		_, _ = fmt.Sscan(string(text), &ran)
		total += ran
	}
	return total
}

func (c *contestant) peakMegabytes() (peak float64) {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.pid))
	_, rest, _ := strings.Cut(string(text), "VmHWM:")
	_, _ = fmt.Sscan(rest, &peak)
	return peak / 1024
}
