package e2e

import (
	"bytes"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ringside-proxy/ringside/internal/testserver"
)

// startRepair runs `check --repair` in the background.
func (d *deployment) startRepair() <-chan testserver.Result {
	file, result := d.configFile("admin: off\n"+d.config), make(chan testserver.Result, 1)
	go func() { result <- testserver.RunRingside(d.t, "", "check", "--repair", "-c", file) }()
	return result
}

// startFrozenReplica gives a shard a replica that is online and acknowledges nothing.
func (d *deployment) startFrozenReplica(shard string) *testserver.Redis {
	replica := d.servers[shard].StartReplica()
	testserver.Eventually(d.t, "the replica is online", func() bool { return strings.Contains(d.servers[shard].Info("slave0"), "online") })
	replica.Freeze()
	return replica
}

func TestRepairKeepsOriginalUntilReplicasHaveCopy(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "ab")
	d.config = patient + d.shards("ab")
	key := keyOn(t, "key", d.config, "b")
	d.servers["a"].Text("SET", key, "value")
	replica := d.startFrozenReplica("b")
	result := d.startRepair()
	testserver.Eventually(t, "the key is copied", func() bool { return d.servers["b"].Text("GET", key) == "value" })
	time.Sleep(300 * time.Millisecond) // lets a repair that does not wait delete the original
	if value := d.servers["a"].Text("GET", key); value != "value" {
		t.Errorf("the original is %s although no replica has the copy", value)
	}
	replica.Thaw()
	expectSuccess(t, result)
	replica.Client().Expect("value", "GET", key)
	d.servers["a"].Client().Expect("nil", "GET", key)
}

func TestRepairSurvivesServerIdleTimeout(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "abc")
	d.config = patient + d.shards("abc")
	// Database 0 is repaired first. That waits for b's replica, and meanwhile nothing is sent to c.
	first, second := keyOn(t, "key", d.config, "b"), keyOn(t, "key", d.config, "c")
	runAll(t, d.servers["a"].Client(), [][]string{{"SET", first, "1"}, {"SELECT", "1"}, {"SET", second, "2"}})
	d.servers["c"].Text("CONFIG", "SET", "timeout", "2")
	replica := d.startFrozenReplica("b")
	result := d.startRepair()
	testserver.Eventually(t, "the first key is copied", func() bool { return d.servers["b"].Text("GET", first) == "1" })
	d.servers["c"].Client().ExpectClosed() // the timeout has passed for any connection that was idle as long
	replica.Thaw()
	expectSuccess(t, result)
	owner := d.servers["c"].Client()
	owner.Expect("OK", "SELECT", "1")
	owner.Expect("2", "GET", second)
}

// markerWriter calls onMarker before it passes on a write that contains marker.
type markerWriter struct {
	io.Writer
	marker   string
	onMarker func()
}

func (w markerWriter) Write(data []byte) (int, error) {
	if bytes.Contains(data, []byte(w.marker)) {
		w.onMarker()
	}
	return w.Writer.Write(data)
}

// startMarkerProxy relays connections to target, and calls onMarker before it first passes on marker.
func startMarkerProxy(t *testing.T, target, marker string, onMarker func()) (address string) {
	listener, err := net.Listen("tcp", testserver.FreeAddr(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	onMarker = sync.OnceFunc(onMarker)
	relay := func(client net.Conn) {
		defer client.Close()
		server, err := net.Dial("tcp", target)
		if err != nil {
			return
		}
		defer server.Close()
		go func() { _, _ = io.Copy(client, server) }()
		_, _ = io.Copy(markerWriter{server, marker, onMarker}, client)
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relay(client)
		}
	}()
	return listener.Addr().String()
}

func TestRepairToleratesKeyThatExpiresDuringItsMove(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "ab")
	key, source := keyOn(t, "expiring", d.shards("ab"), "b"), d.servers["a"].Client()
	source.Expect("OK", "SET", key, "value")
	// The owner first hears the key's name after the scan has found it, and before its value is read.
	owner := startMarkerProxy(t, d.servers["b"].Addr, key, func() { _, _ = source.Try("PEXPIRE", key, "0") })
	d.config = patient + strings.Replace(d.shards("ab"), d.servers["b"].Addr, owner, 1)
	d.run("check --repair", 0)
	for _, server := range d.servers {
		server.Client().Expect("[]", "KEYS", "*")
	}
}
