package testserver

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ringside-proxy/ringside/internal/resp"
)

// Client is a connection that sends exactly what it is told to. Its methods
// fail the test if the connection does; other goroutines than the test's own
// use Try.
type Client struct {
	Conn   net.Conn
	Reader *resp.Reader

	t testing.TB
}

// Dial connects to host:port or to the path of a Unix socket.
func Dial(t testing.TB, addr string) *Client {
	t.Helper()
	conn, err := dial(addr)
	must(t, err)
	return NewClient(t, conn)
}

// DialTLS is Dial with TLS. The handshake happens with the first command.
func DialTLS(t testing.TB, addr string, config *tls.Config) *Client {
	t.Helper()
	conn, err := dial(addr)
	must(t, err)
	return NewClient(t, tls.Client(conn, config))
}

// NewClient takes over a connection.
func NewClient(t testing.TB, conn net.Conn) *Client {
	client := &Client{Conn: conn, Reader: resp.NewReader(conn), t: t}
	t.Cleanup(client.Close)
	return client
}

func dial(addr string) (net.Conn, error) {
	return net.DialTimeout(network(addr), addr, Patience)
}

// Close closes the connection.
func (c *Client) Close() { _ = c.Conn.Close() }

// Try runs a command, and returns an error only if the connection fails.
func (c *Client) Try(args ...string) (resp.Value, error) {
	_ = c.Conn.SetDeadline(time.Now().Add(Patience))
	if _, err := c.Conn.Write(resp.AppendStrings(nil, args...)); err != nil {
		return resp.Value{}, err
	}
	return c.Reader.Read()
}

// Do runs a command. An error reply is a value like any other.
func (c *Client) Do(args ...string) resp.Value {
	c.t.Helper()
	reply, err := c.Try(args...)
	if err != nil {
		c.t.Fatalf("%.60q: %v", args, err)
	}
	return reply
}

// Text runs a command and formats its reply.
func (c *Client) Text(args ...string) string {
	c.t.Helper()
	return Format(c.Do(args...))
}

// Expect runs a command and fails the test unless its reply Matches want.
func (c *Client) Expect(want string, args ...string) {
	c.t.Helper()
	if got := c.Text(args...); !Matches(got, want) {
		c.t.Fatalf("%.60q:\n got %.500q\nwant %.500q", args, got, want)
	}
}

// ExpectNext fails the test unless the next replies match, in order.
func (c *Client) ExpectNext(wants ...string) {
	c.t.Helper()
	for i, want := range wants {
		if got := Format(c.Receive()); !Matches(got, want) {
			c.t.Fatalf("reply %d:\n got %.500q\nwant %.500q", i, got, want)
		}
	}
}

// ExpectClosed fails the test unless the server closes without another reply.
func (c *Client) ExpectClosed() {
	c.t.Helper()
	_ = c.Conn.SetReadDeadline(time.Now().Add(Patience))
	if reply, err := c.Reader.Read(); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("the connection is still open: read %v, %v", reply, err)
	}
}

// Send writes a command without waiting for its reply.
func (c *Client) Send(args ...string) {
	c.t.Helper()
	c.Write(string(resp.AppendStrings(nil, args...)))
}

// Write writes raw bytes.
func (c *Client) Write(raw string) {
	c.t.Helper()
	_ = c.Conn.SetWriteDeadline(time.Now().Add(Patience))
	_, err := io.WriteString(c.Conn, raw)
	must(c.t, err)
}

// Receive reads one reply.
func (c *Client) Receive() resp.Value {
	c.t.Helper()
	reply, err := resp.Decode([]byte(c.ReceiveRaw()))
	must(c.t, err)
	return reply
}

// ReceiveRaw reads one reply and returns its bytes.
func (c *Client) ReceiveRaw() string {
	c.t.Helper()
	_ = c.Conn.SetReadDeadline(time.Now().Add(Patience))
	frame, err := c.Reader.ReadFrame()
	must(c.t, err)
	return string(frame)
}

// Format spells a reply the way a test writes it: OK, 3, nil, -ERR text, [a [b c]].
func Format(reply resp.Value) string {
	switch reply.Kind {
	case resp.Null:
		return "nil"
	case resp.Error:
		return "-" + string(reply.Bytes)
	case resp.Integer, resp.Boolean:
		return strconv.FormatInt(reply.Int, 10)
	case resp.Array, resp.Map, resp.Set, resp.Push:
		items := make([]string, len(reply.Items))
		for i, item := range reply.Items {
			items[i] = Format(item)
		}
		return "[" + strings.Join(items, " ") + "]"
	default:
		return string(reply.Bytes)
	}
}

// Matches reports whether got equals want, where "..." in want stands for any text.
func Matches(got, want string) bool {
	first, rest, wild := strings.Cut(want, "...")
	if !wild {
		return got == want
	}
	got, found := strings.CutPrefix(got, first)
	for found {
		var part string
		if part, rest, wild = strings.Cut(rest, "..."); !wild {
			return strings.HasSuffix(got, part)
		}
		_, got, found = strings.Cut(got, part)
	}
	return false
}
