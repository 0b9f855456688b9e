package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ringside-proxy/ringside/internal/testserver"
)

func TestSIGTERMServesUntilTheClientsHaveGone(t *testing.T) {
	for name, end := range map[string]func(*observed, *testserver.Client){
		"the last client leaves": func(_ *observed, c *testserver.Client) { c.Close() },
		"a second signal":        func(o *observed, _ *testserver.Client) { o.Signal(syscall.SIGTERM) },
	} {
		t.Run(name, func(t *testing.T) {
			o := startObserved(t, 1, "shutdown_grace: 1h")
			c := o.Client()
			c.Expect("OK", "SET", "k", "v")
			o.Signal(syscall.SIGTERM)
			testserver.Eventually(t, "it is unready", func() bool { code, _ := o.get("/readyz"); return code == http.StatusServiceUnavailable })
			if code, _ := o.get("/healthz"); code != http.StatusOK {
				t.Errorf("/healthz gives %d", code)
			}
			late := o.Client()
			late.Expect("v", "GET", "k")
			late.Close()
			c.Expect("v", "GET", "k")
			end(o, c)
			testserver.Eventually(t, "it exits", func() bool { return !o.Running() })
		})
	}
}

func TestShutdownDoesNotWaitForever(t *testing.T) {
	p := testserver.StartProxy(t, "shutdown_grace: 50ms")
	p.Client().Expect("OK", "SET", "k", "v")
	if code := p.Stop(); code != 0 {
		t.Errorf("exit code %d: %s", code, p.Output())
	}
	testserver.WriteFile(t, p.ConfigFile, "shutdown_grace: 1h")
	p.Start()
	p.Client().Expect("v", "GET", "k")
	p.Signal(os.Interrupt)
	testserver.Eventually(t, "SIGINT ends it", func() bool { return !p.Running() })
}

func TestTheImageRefusesDefaultShards(t *testing.T) {
	t.Setenv("RINGSIDE_REQUIRE_SHARDS", "true")
	result := testserver.RunRingside(t, "", "--listen", testserver.FreeAddr(t), "--admin", "off")
	if expectMentions(t, result.Stderr, "no shards are configured"); result.ExitCode != 1 {
		t.Errorf("exit code %d", result.ExitCode)
	}
	testserver.StartProxy(t, "shards: [{name: a, url: embedded}]").Client().Expect("OK", "SET", "k", "v")
}

func TestTheMemoryLimitFollowsTheConfig(t *testing.T) {
	o := startObserved(t, 1, "limits: {memory: 100MB}", "GOMEMLIMIT=")
	limited := func(megabytes int) func() bool {
		return func() bool {
			_, body := o.get("/metrics")
			return strings.Contains(body, fmt.Sprintf("\ngo_gc_gomemlimit_bytes %g\n", float64(megabytes<<20/10*9)))
		}
	}
	testserver.Eventually(t, "the limit is set", limited(100))
	testserver.WriteFile(t, o.ConfigFile, strings.Replace(o.config, "100MB", "200MB", 1))
	testserver.Eventually(t, "the limit is raised", limited(200))
}

// The Go runtime raises the descriptor limit; the default of 20,000 clients depends on it.
func TestDescriptorsAndSocketOfASidecar(t *testing.T) {
	dir := testserver.ShortDir(t)
	socket := filepath.Join(dir, "s")
	sidecar := exec.Command("sh", "-c", `umask 022 && ulimit -Sn 64 && exec "$0" --admin off --listen "unix://$1"`, testserver.Binary(t), socket)
	sidecar.Dir = dir
	if err := sidecar.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = sidecar.Process.Kill(), sidecar.Wait() })
	testserver.Eventually(t, "the group may use the socket", func() bool {
		info, err := os.Stat(socket)
		return err == nil && info.Mode().Perm() == 0o775
	})
	for range 200 {
		testserver.Dial(t, socket).Expect("PONG", "PING")
	}
}

func reportSpread(b *testing.B, times []time.Duration) {
	slices.Sort(times)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(times[len(times)/2].Seconds()*1000, "median-ms")
	b.ReportMetric(times[len(times)-1].Seconds()*1000, "max-ms")
}

// BenchmarkSidecarStart times from the start of the process until /readyz succeeds, with four remote shards.
func BenchmarkSidecarStart(b *testing.B) {
	o := startObserved(b, 4, "")
	var times []time.Duration
	for b.Loop() {
		o.Kill()
		started := time.Now()
		o.Start()
		for code := 0; code != http.StatusOK && time.Since(started) < testserver.Patience; {
			code, _ = o.get("/readyz")
		}
		times = append(times, time.Since(started))
	}
	reportSpread(b, times)
}

// BenchmarkSidecarIdle watches a proxy with four remote shards and one quiet client. Each turn is 15 s and one scrape.
func BenchmarkSidecarIdle(b *testing.B) {
	o := startObserved(b, 4, "")
	o.Client().Expect("OK", "MSET", "a", "1", "b", "2", "c", "3", "d", "4")
	onCPU := func() (total time.Duration) {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", o.Pid()))
		for _, thread := range threads {
			text, _ := os.ReadFile(thread)
			first, _, _ := strings.Cut(string(text), " ")
			nanoseconds, _ := strconv.ParseInt(first, 10, 64)
			total += time.Duration(nanoseconds)
		}
		return total
	}
	o.get("/metrics")
	before, resident := onCPU(), 0.0
	for b.Loop() {
		time.Sleep(15 * time.Second)
		_, body := o.get("/metrics")
		_, rest, _ := strings.Cut(body, "\nprocess_resident_memory_bytes ")
		if _, err := fmt.Sscan(rest, &resident); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(100*(onCPU()-before).Seconds()/b.Elapsed().Seconds(), "%core")
	b.ReportMetric(resident/1e6, "MB-resident")
}

// BenchmarkLocalCacheStaleness times from sending a write straight to the shard until the proxy stops serving its copy.
func BenchmarkLocalCacheStaleness(b *testing.B) {
	o := startObserved(b, 1, localForever)
	c, direct := o.Client(), o.shards[0].Client()
	var times []time.Duration
	for b.Loop() {
		o.cacheLocally(c, "hot:k")
		started := time.Now()
		for want := direct.Text("INCR", "hot:k"); c.Text("GET", "hot:k") != want; {
			if time.Since(started) > testserver.Patience {
				b.Fatal("the write is never seen")
			}
		}
		times = append(times, time.Since(started))
	}
	reportSpread(b, times)
}
