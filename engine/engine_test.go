package engine

import (
	"strings"
	"testing"
	"time"

	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

// open returns an engine with the given settings, each "name value".
func open(t testing.TB, options Options, settings ...string) *Engine {
	t.Helper()
	for _, line := range settings {
		name, value, _ := strings.Cut(line, " ")
		put(&options.Settings, name, value)
	}
	e, err := Open(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = e.Close() }) // tests that care close it themselves
	return e
}

// client drives a session as a connection would.
type client struct {
	*Session
	t      testing.TB
	unread []byte
	woken  chan struct{}
}

func connect(t testing.TB, e *Engine) *client {
	c := &client{Session: e.NewSession(), t: t, woken: make(chan struct{}, 1)}
	c.SetNotify(func() {
		select {
		case c.woken <- struct{}{}:
		default:
		}
	})
	return c
}

// words splits a command as redis-cli does.
func words(line string) [][]byte {
	args, ok := resp.SplitWords(nil, []byte(line))
	if !ok {
		panic("unbalanced quotes in " + line)
	}
	return args
}

func (c *client) send(line string) { c.unread = c.Execute(c.unread, words(line)) }

func (c *client) receive() resp.Value {
	c.t.Helper()
	for c.unread = c.Drain(c.unread); len(c.unread) == 0; c.unread = c.Drain(c.unread) {
		select {
		case <-c.woken:
		case <-time.After(testserver.Patience):
			c.t.Fatal("no reply")
		}
	}
	var frame []byte
	frame, c.unread = resp.Cut(c.unread)
	value, err := resp.Decode(frame)
	if err != nil {
		c.t.Fatalf("malformed reply %q: %v", frame, err)
	}
	return value
}

// Do runs a command given as its arguments.
func (c *client) Do(args ...string) resp.Value {
	c.t.Helper()
	var raw [][]byte
	for _, arg := range args {
		raw = append(raw, []byte(arg))
	}
	c.unread = c.Execute(c.unread, raw)
	return c.receive()
}

func (c *client) do(line string) string {
	c.t.Helper()
	c.send(line)
	return testserver.Format(c.receive())
}

func (c *client) expectNext(want string) {
	c.t.Helper()
	if got := testserver.Format(c.receive()); !testserver.Matches(got, want) {
		c.t.Fatalf("got %s, want %s", got, want)
	}
}

// run takes lines of the form "command => reply". A line without the arrow may have any reply but an error.
func (c *client) run(script string) {
	c.t.Helper()
	for line := range strings.Lines(script) {
		request, want, checked := strings.Cut(strings.TrimSpace(line), " => ")
		if request == "" {
			continue
		}
		c.send(request)
		reply := c.receive()
		if got := testserver.Format(reply); checked && !testserver.Matches(got, want) || !checked && reply.Err() != nil {
			c.t.Fatalf("%s: got %.300s, want %s", request, got, want)
		}
	}
}

func (c *client) info(field string) string {
	return testserver.InfoField(c.Do("INFO", "all").Text(), field)
}

func TestStringsAndKeys(t *testing.T) {
	connect(t, open(t, Options{})).run(`
		SET a 1 EX 100 => OK
		INCRBYFLOAT a 0.1 => 1.1
		INCRBYFLOAT a 0.2 => 1.3
		TTL a => 100
		RENAME a b => OK
		APPEND b x => 4
		MGET a b => [nil 1.3x]
		SCAN 0 => [0 [b]]
		SELECT 16 => -ERR DB index is out of range
		VADD x y z 1 2 => -ERR unknown command 'VADD'...
		CONFIG => -ERR wrong number of arguments for 'config' command`)
}
