package server

import (
	"errors"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/ringside-proxy/ringside/engine"
	"github.com/ringside-proxy/ringside/engine/disk/disktest"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

// node is an engine or a real Redis.
type node struct {
	*testserver.Client
	addr string
	stop func()
}

func (n *node) info(field string) string { return testserver.InfoField(n.Do("INFO").Text(), field) }

// start serves an engine with the given settings, each "name value".
func start(t *testing.T, options engine.Options, settings ...string) *node {
	t.Helper()
	addr := testserver.FreeAddr(t)
	options.Settings = map[string]string{"port": testserver.Port(addr)}
	for _, line := range settings {
		name, value, _ := strings.Cut(line, " ")
		options.Settings[name] = value
	}
	e, err := engine.Open(options)
	if err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	server, err := Serve(e, listener, slog.New(slog.NewTextHandler(t.Output(), nil)))
	if err != nil {
		t.Fatal(err)
	}
	stop := sync.OnceFunc(func() {
		if err := errors.Join(server.Close(), e.Close()); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(stop)
	return &node{testserver.Dial(t, addr), addr, stop}
}

func TestPipelineWaitsBehindABlockedCommand(t *testing.T) {
	server := start(t, engine.Options{})
	waiter := testserver.Dial(t, server.addr)
	waiter.Write("BLPOP queue 0\r\nPING\r\nQUIT\r\nPING\r\n")
	testserver.Eventually(t, "a blocked client", func() bool { return server.info("blocked_clients") == "1" })
	server.Expect("1", "RPUSH", "queue", "job")
	waiter.ExpectNext("[queue job]", "PONG", "OK")
	waiter.ExpectClosed()
}

func TestClientThatLeavesTakesNothing(t *testing.T) {
	server := start(t, engine.Options{})
	waiter := testserver.Dial(t, server.addr)
	waiter.Send("BLPOP", "queue", "0")
	testserver.Eventually(t, "a blocked client", func() bool { return server.info("blocked_clients") == "1" })
	waiter.Close()
	testserver.Eventually(t, "its leaving", func() bool { return server.info("connected_clients") == "1" })
	server.Expect("1", "RPUSH", "queue", "job")
	server.Expect("1", "LLEN", "queue")
}

func TestPassword(t *testing.T) {
	server := start(t, engine.Options{}, "requirepass secret")
	server.Expect("-NOAUTH ...", "GET", "k")
	server.Expect("-WRONGPASS ...", "AUTH", "guess")
	server.Expect("OK", "AUTH", "secret")
	server.Expect("OK", "SET", "k", strings.Repeat("x", 100_000))
	server.Expect("RESET", "RESET")
	server.Expect("-NOAUTH ...", "GET", "k")
	server.Write("*2\r\n$3\r\nGET\r\n$100000\r\n")
	server.ExpectNext("-ERR Protocol error...")
	server.ExpectClosed()
}

func TestClientLimit(t *testing.T) {
	server := start(t, engine.Options{}, "maxclients 1")
	server.Expect("PONG", "PING")
	extra := testserver.Dial(t, server.addr)
	extra.ExpectNext("-ERR max number of clients reached")
	extra.ExpectClosed()
}

func TestSubscriberThatDoesNotReadIsDropped(t *testing.T) {
	server := start(t, engine.Options{}, "client-output-buffer-limit pubsub 1mb 0 0")
	testserver.Dial(t, server.addr).Expect("[subscribe news 1]", "SUBSCRIBE", "news")
	for sent := 0; server.Text("PUBLISH", "news", strings.Repeat("x", 1<<20)) == "1"; sent++ {
		if sent == 200 {
			t.Fatal("200 MB are held for the subscriber")
		}
	}
}

func TestWriteThatCannotBeLoggedIsNotAcknowledged(t *testing.T) {
	fs := disktest.New()
	server := start(t, engine.Options{Dir: "data", FS: fs})
	server.Expect("OK", "SET", "kept", "1")
	fs.SetCapacity(0)
	writer := testserver.Dial(t, server.addr)
	writer.Send("SET", "lost", "1")
	writer.ExpectClosed()
	server.Expect("1", "GET", "kept")
	server.Expect("-MISCONF ...", "DEL", "kept")
	fs.SetCapacity(1 << 20)
}
