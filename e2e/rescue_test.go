package e2e

import (
	"bytes"
	"context"
	"io"
	"net"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/internal/reshard"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

// tripwire relays connections to a server. It counts the times that marker is
// sent over any of them, and at the last it calls trip and passes on no more.
func tripwire(t testing.TB, target, marker string, left *atomic.Int32, trip func()) string {
	listener, err := net.Listen("tcp", testserver.FreeAddr(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	relay := func(client net.Conn) {
		defer client.Close()
		server, err := net.Dial("tcp", target)
		if err != nil {
			return
		}
		defer server.Close()
		go func() { _, _ = io.Copy(client, server) }()
		for buffer := make([]byte, 64<<10); err == nil; {
			var n int
			if n, err = client.Read(buffer); bytes.Contains(buffer[:n], []byte(marker)) && left.Add(-1) <= 0 {
				trip()
				return
			}
			_, _ = server.Write(buffer[:n])
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relay(client)
		}
	}()
	return listener.Addr().String()
}

// killMover runs a reshard in a process of its own, and kills that as it sends
// marker for the given time.
func (d *deployment) killMover(marker string, count int32) {
	d.t.Helper()
	var left atomic.Int32
	left.Store(count)
	tripped, config := make(chan struct{}, 100), d.config
	for _, server := range d.servers {
		config = strings.ReplaceAll(config, server.Addr, tripwire(d.t, server.Addr, marker, &left, func() {
			tripped <- struct{}{}
			<-d.t.Context().Done()
		}))
	}
	var output []byte
	ended := make(chan struct{})
	ctx, kill := context.WithCancel(d.t.Context())
	defer kill()
	mover := exec.CommandContext(ctx, testserver.Binary(d.t), "reshard", "--yes", "-c", d.configFile("admin: off\n"+config))
	go func() {
		output, _ = mover.CombinedOutput()
		close(ended)
	}()
	select {
	case <-tripped:
		kill()
		<-ended
	case <-ended:
		d.t.Fatalf("the mover ended before it sent %s:\n%s", marker, output)
	}
}

func TestMoverKilledInEachPhase(t *testing.T) {
	t.Parallel()
	// Four shards take part, so a second write of a record leaves it on only some.
	for name, at := range map[string]struct {
		marker   string
		count    int32
		switches bool
	}{
		"copy":          {"\r\nREPLACE\r\n", 3, false},
		"hold":          {`"phase":"sealed"`, 1, false},
		"partly sealed": {`"phase":"sealed"`, 2, false},
		"sealed":        {`"phase":"switch"`, 1, true},
		"partly switch": {`"phase":"switch"`, 2, true},
		"clean-up":      {`"phase":"stable"`, 1, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := newDeployment(t, "abcd")
			c := d.start(3, patient+d.shards("abc"))
			compare := withVariedData(t, c)
			load := startHistory(t, d.proxies)
			d.edit(patient + d.shards("abcd"))
			d.killMover(at.marker, at.count)
			if name != "copy" { // there the next reshard picks up instead
				testserver.Eventually(t, "a proxy ends the reshard", func() bool { return d.phase("a") == placement.Stable && d.phase("d") == placement.Stable })
				if switched := !strings.Contains(d.run("check --full", 0), "not in force"); switched != at.switches {
					t.Errorf("the new placement is in force: %t", switched)
				}
			}
			d.run("reshard --yes", 0)
			d.reshard(patient + d.shards("AbCd"))
			load.verify(d.proxies...)
			compare(c)
		})
	}
}

func TestReshardWaitsForTheLastWriteOfTheOneBefore(t *testing.T) {
	t.Parallel()
	for role, name := range map[string]string{"a member": "b", "a shard that leaves": "c"} {
		t.Run(role, func(t *testing.T) {
			t.Parallel()
			d := newDeployment(t, "abc")
			writeNumbered(t, d.start(1, patient+d.shards("ab")), 100)
			d.proxies[0].Kill() // it would repair the record
			stable, _, err := placement.ParseRecord(d.servers["a"].Text("GET", placement.RecordKey))
			if err != nil {
				t.Fatal(err)
			}
			rollback, late := *stable, d.servers[name]
			rollback.Phase, rollback.Epoch, rollback.Other = placement.Rollback, stable.Epoch-1, &stable.Current
			late.Client().Expect("OK", "SET", placement.RecordKey, rollback.Stamped().Encode(name))

			reads, file := calls(late, "getrange"), d.configFile("admin: off\n"+patient+d.shards("abc"))
			result := make(chan testserver.Result, 1)
			go func() { result <- testserver.RunRingside(t, "", "reshard", "--yes", "-c", file) }()
			testserver.Eventually(t, "the record is read again", func() bool { return len(result) > 0 || calls(late, "getrange") > reads+2 })
			if phase := d.phase("a"); phase != placement.Stable {
				t.Fatalf("the reshard has reached %s without waiting", phase)
			}
			late.Client().Expect("OK", "SET", placement.RecordKey, stable.Encode(name))
			if r := <-result; r.ExitCode != 0 {
				t.Fatalf("%+v", r)
			}
			expectNumbered(t, (&deployment{t: t}).start(1, patient+d.shards("abc")), 100)
		})
	}
}

func TestReshardStartsWhileItsProxyRescues(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "ab")
	c := d.start(1, patient+d.shards("a"))
	writeNumbered(t, c, 100)
	d.edit(patient + d.shards("ab"))
	d.killMover(`"phase":"sealed"`, 1)
	stalling := d.servers["b"].Client()
	stalling.Expect("OK", "CLIENT", "PAUSE", "20000", "WRITE")
	testserver.Eventually(t, "the rescue begins", func() bool { return strings.Contains(d.proxies[0].Output(), "lost its mover") })
	mover := reshard.NewClient(parseConfig(t, "admin: "+d.admins[0]+"\n"+d.config))
	progress, err := mover.Start(reshard.Options{})
	stalling.Expect("OK", "CLIENT", "UNPAUSE")
	testserver.Eventually(t, "the reshard ends", func() bool {
		if err == nil {
			progress, err = mover.Poll()
		}
		return err != nil || !progress.Running
	})
	if err != nil || progress.Stage != reshard.StageDone || progress.Keys == 0 {
		t.Fatalf("%+v, %v", progress, err)
	}
	expectNumbered(t, c, 100)
}
