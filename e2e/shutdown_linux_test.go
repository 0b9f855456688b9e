package e2e

import (
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/ringside-proxy/ringside/internal/testserver"
)

func TestSignalsDoNotDiscardPendingReply(t *testing.T) {
	for name, signal := range map[string]syscall.Signal{"SIGINT": syscall.SIGINT, "SIGTERM": syscall.SIGTERM} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			shard := testserver.StartRedis(t)
			relay := testserver.StartRelay(t, shard.Addr)
			p := testserver.StartProxy(t, "timeout: 20s\nshutdown_grace: 1h\nshards: [a="+relay.URL()+"]")
			c := p.Client()
			c.Expect("1", "INCR", "counter")
			relay.StallReplies()
			c.Send("INCR", "counter")
			testserver.Eventually(t, "the shard has run the write", func() bool { return shard.Text("GET", "counter") == "2" })
			testserver.Eventually(t, "the proxy stops listening", func() bool {
				p.Signal(signal)
				conn, err := net.Dial("tcp", p.Addr)
				if err == nil {
					conn.Close()
				}
				return err != nil
			})
			p.Signal(signal)
			p.Signal(syscall.SIGHUP)
			relay.Heal()
			c.ExpectNext("2")
			c.ExpectClosed()
			testserver.Eventually(t, "the proxy exits", func() bool { return !p.Running() })
			if strings.Contains(p.Output(), "timed out") {
				t.Error(p.Output())
			}
		})
	}
}

func TestShutdownDuringReshardRunsNoHeldWrite(t *testing.T) {
	t.Parallel()
	const keyCount = 3000
	d := newDeployment(t, "ac")
	c, stopping := d.start(2, patient+d.shards("a")), d.proxies[1]
	writeNumbered(t, c, keyCount)
	result := d.reshardSlowly(patient+d.shards("ac"), "20", "--offline")
	held, served := keyOn(t, "held", d.config, "c"), keyOn(t, "served", d.config, "a")
	c.Write("INCR " + served + "\r\nINCR " + held + "\r\n")
	c.ExpectNext("1")
	stopping.Signal(syscall.SIGINT)
	c.ExpectClosed()
	testserver.Eventually(t, "the proxy exits", func() bool { return !stopping.Running() })
	d.run("reshard --abort", 0)
	<-result
	c = d.proxies[0].Client()
	c.Expect("[1 nil]", "MGET", served, held)
	expectNumbered(t, c, keyCount)
}
