package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/internal/testserver"
)

func TestServesOnAtTheDescriptorLimit(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("uses Linux's shell limits")
	}
	d, addr := newDeployment(t, "abc"), testserver.FreeAddr(t)
	o := &observed{t: t, admin: testserver.FreeAddr(t)}
	file := testserver.WriteFile(t, filepath.Join(t.TempDir(), "ringside.yaml"), "admin: "+o.admin+"\nworkers: 1\nlisten: "+addr+"\n"+d.shards("abc"))
	proxy := exec.CommandContext(t.Context(), "sh", "-c", `ulimit -n 128 && exec "$0" serve -c "$1"`, testserver.Binary(t), file)
	if err := proxy.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = proxy.Wait() }) // the context has killed it
	testserver.Eventually(t, "the proxy listens", func() bool {
		return exec.Command(testserver.Program(t, "redis-cli"), "-p", testserver.Port(addr), "ping").Run() == nil
	})
	first := testserver.Dial(t, addr)
	if limit := o.metric(`limit{name="clients"}`); limit < 1 || limit > 128 {
		t.Errorf("the limit is reported as %v clients", limit)
	}
	var others []*testserver.Client
	for range 200 {
		others = append(others, testserver.Dial(t, addr))
	}
	others[len(others)-1].ExpectNext("-ERR max number of clients reached")
	writeNumbered(t, first, 100) // which needs connections to the shards that have not been made yet
	for _, c := range others {
		c.Close()
	}
	testserver.Eventually(t, "new clients are served", func() bool { return strings.Contains(first.Text("INFO", "clients"), "connected_clients:1\r") })
	expectNumbered(t, testserver.Dial(t, addr), 100)
}

func TestClientsThatHoldTheMostAreDroppedWhenMemoryIsShort(t *testing.T) {
	d := newDeployment(t, "a")
	c := d.start(1, d.shards("a")+"limits: {memory: 64MB}")
	const size = 15 << 20
	for range 5 {
		_, _ = fmt.Fprintf(d.proxies[0].Client().Conn, "*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$%d\r\n%s", size+1, strings.Repeat("x", size)) // it may be dropped meanwhile
	}
	testserver.Eventually(t, "some are dropped", func() bool { return strings.Contains(d.proxies[0].Output(), "limits.memory") })
	c.Expect("OK", "SET", "k", "v")
}
