package backend

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"time"

	"github.com/ringside-proxy/ringside/engine"
	"github.com/ringside-proxy/ringside/internal/netloop"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// Conn is a blocking connection to a shard, for work off the request path. Only Close may be called concurrently.
type Conn struct {
	// Timeout bounds each write and each wait for more of a reply. Zero is no limit.
	Timeout time.Duration

	stream stream
	reader *resp.Reader
	unsent []byte

	runID         string
	isClusterNode bool
	// term is nil for a connection to an embedded shard or a Sentinel. unbind cancels the close at its end.
	term   *term
	unbind func() bool
}

type stream interface {
	io.ReadWriteCloser
	SetDeadline(time.Time) error
}

// timedReader renews the deadline at each read, so that a long reply is not mistaken for silence.
type timedReader struct{ conn *Conn }

func (r timedReader) Read(p []byte) (int, error) {
	r.conn.renewDeadline()
	return r.conn.stream.Read(p)
}

func newConn(stream stream, timeout time.Duration) *Conn {
	c := &Conn{Timeout: timeout, stream: stream}
	c.reader = resp.NewReader(timedReader{c})
	return c
}

// bindToTerm has the connection closed when its server stops being the primary.
func (c *Conn) bindToTerm(t *term) {
	c.term = t
	c.unbind = context.AfterFunc(t.ctx, func() { c.stream.Close() })
}

// checkTerm returns ErrPrimaryChanged if the connection's term has ended, and otherwise err.
func (c *Conn) checkTerm(err error) error {
	if c.term != nil && c.term.ctx.Err() != nil {
		return ErrPrimaryChanged
	}
	return err
}

// RunID returns the run_id of the connection's server, or "" if it reports none.
func (c *Conn) RunID() string { return c.runID }

// IsStandalone reports whether the connection's server has said that it is not a node of a Redis Cluster.
func (c *Conn) IsStandalone() bool { return c.runID != "" && !c.isClusterNode }

func (c *Conn) renewDeadline() {
	var deadline time.Time
	if c.Timeout > 0 {
		deadline = time.Now().Add(c.Timeout)
	}
	_ = c.stream.SetDeadline(deadline) // fails only on a closed stream, as the next call will
}

// Send queues a command until Flush.
func (c *Conn) Send(args ...string) { c.unsent = resp.AppendStrings(c.unsent, args...) }

// SendBytes queues a command until Flush.
func (c *Conn) SendBytes(args [][]byte) { c.unsent = resp.AppendCommand(c.unsent, args) }

// Flush writes the queued commands.
func (c *Conn) Flush() error {
	const piece = 1 << 20
	if err := c.checkTerm(nil); err != nil {
		return err
	}
	unsent := c.unsent
	if c.unsent = c.unsent[:0]; cap(unsent) > piece {
		c.unsent = nil
	}
	for len(unsent) > 0 {
		c.renewDeadline()
		n, err := c.stream.Write(unsent[:min(len(unsent), piece)])
		if err != nil {
			return c.checkTerm(err)
		}
		unsent = unsent[n:]
	}
	return nil
}

// Receive flushes, and returns the next reply or push. An error reply is also returned as a resp.ReplyError.
func (c *Conn) Receive() (resp.Value, error) {
	if err := c.Flush(); err != nil {
		return resp.Value{}, err
	}
	reply, err := c.reader.Read()
	if err != nil {
		return reply, c.checkTerm(err)
	}
	return reply, reply.Err()
}

// Do sends a command and returns the next reply.
func (c *Conn) Do(args ...string) (resp.Value, error) {
	c.Send(args...)
	return c.Receive()
}

// Close closes the connection.
func (c *Conn) Close() error {
	if c.term != nil {
		c.unbind()
	}
	return c.stream.Close()
}

// Adopt hands a connection with nothing in flight to loop, and must be called on it.
// For an embedded shard it returns the session, which may be called directly while nothing is in flight.
func (c *Conn) Adopt(loop *netloop.Loop, open func(*netloop.Conn) netloop.Handler) (*engine.Session, error) {
	if embedded, ok := c.stream.(*engineStream); ok {
		loop.AdoptLocal(embedded, open)
		return embedded.session, nil
	}
	if c.term != nil && !c.unbind() { // from here on the loop watches Shard.Generation
		return nil, ErrPrimaryChanged
	}
	c.Timeout = 0
	c.renewDeadline()
	return nil, loop.Adopt(c.stream.(net.Conn), open)
}

// IsReply reports whether err is the server's own answer, which leaves the connection usable.
func IsReply(err error) bool {
	_, ok := errors.AsType[resp.ReplyError](err)
	return ok
}

// IsRefusal reports whether err is a server's lasting refusal of a command or a key, by its ACL or because it lacks the command.
func IsRefusal(err error) bool {
	reply, ok := errors.AsType[resp.ReplyError](err)
	return ok && (strings.HasPrefix(string(reply), "NOPERM") || strings.HasPrefix(string(reply), "ERR"))
}

// ReceiveAll returns the next count replies, error replies included.
func (c *Conn) ReceiveAll(count int) ([]resp.Value, error) {
	replies := make([]resp.Value, count)
	for i := range replies {
		var err error
		if replies[i], err = c.Receive(); err != nil && !IsReply(err) {
			return nil, err
		}
	}
	return replies, nil
}
