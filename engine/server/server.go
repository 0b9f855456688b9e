// Package server serves an engine on a socket, as a Redis server.
package server

import (
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"github.com/ringside-proxy/ringside/engine"
	"github.com/ringside-proxy/ringside/internal/netloop"
	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/session"
)

// Server is one event loop and the connections that it serves. An engine runs one command at a time, so more
// loops would only contend for it.
type Server struct {
	engine   *engine.Engine
	loop     *netloop.Loop
	listener *netloop.Listener
	scratch  session.Scratch
	pacer    pacer
	replies  []byte // empty between batches
	clients  map[*client]struct{}
	logger   *slog.Logger

	shuttingDown bool
}

// Serve starts serving the listener's connections.
func Serve(e *engine.Engine, listener net.Listener, logger *slog.Logger) (*Server, error) {
	loop, err := netloop.New(logger)
	if err != nil {
		return nil, err
	}
	s := &Server{engine: e, loop: loop, clients: map[*client]struct{}{}, logger: logger}
	loop.BeforeWrite = e.NewCommitter().Commit
	loop.Linger = func(reads int) time.Duration { return s.pacer.linger(loop.Now(), reads) }
	go loop.Run()
	s.listener = netloop.Serve(listener, nil, []*netloop.Loop{loop}, s.open)
	return s, nil
}

// shutdownTimeout bounds Close.
const shutdownTimeout = 5 * time.Second

// Close stops listening and starting commands, cancels blocking commands, and closes each connection once it has received
// the reply to every command that has run, or after five seconds. It leaves the engine open.
func (s *Server) Close() error {
	err := s.listener.Close()
	running := s.loop.Post(s.startShutdown)
	if running && !s.loop.WaitUntil(time.Now().Add(shutdownTimeout), func() bool { return len(s.clients) == 0 }) {
		s.logger.Warn("shutdown timed out; the remaining clients may miss replies", "timeout", shutdownTimeout)
	}
	s.loop.Stop()
	return err
}

func (s *Server) startShutdown() {
	s.shuttingDown = true
	for c := range s.clients {
		c.Shutdown()
		if c.engine != nil {
			c.engine.CancelWait()
		}
	}
}

// unauthenticatedLimits keep a stranger from making the server hold much.
var unauthenticatedLimits = resp.Limits{Arguments: 10, Bytes: 16 << 10}

// drainBacklog is the unwritten output above which messages and replication wait in the engine, under its limits.
const drainBacklog = 256 << 10

// client joins a connection to a session of the engine.
type client struct {
	session.Session
	engine      *engine.Session // nil if the connection was refused
	waking      atomic.Bool
	leaving     bool
	longReplies bool
	server      *Server
	seen        int // by the pacer
}

func (s *Server) open(_ int, conn *netloop.Conn) netloop.Handler {
	c := &client{server: s}
	c.Session = session.New(conn, &s.scratch, c)
	s.clients[c] = struct{}{}
	if s.shuttingDown { // it was accepted before the listener closed
		c.Shutdown()
	}
	var err error
	if c.engine, err = s.engine.Accept(conn.Addresses()); err != nil {
		c.leaving = true
		c.Quit(resp.AppendError(nil, err.Error()))
		return c
	}
	wake := func() {
		c.waking.Store(false)
		conn.Wake()
	}
	c.engine.SetNotify(func() {
		if !c.waking.Swap(true) {
			s.loop.Post(wake)
		}
	})
	c.setLimits()
	return c
}

func (c *client) setLimits() {
	if c.Parser.Limits = resp.DefaultLimits; !c.engine.Authenticated() {
		c.Parser.Limits = unauthenticatedLimits
	}
}

// Received implements netloop.Handler.
func (c *client) Received(input []byte) (consumed int) {
	if !c.leaving {
		if c.engine.Closed() {
			c.Conn.Close()
			return len(input)
		}
		c.drain()
		if !c.IsShuttingDown() {
			c.server.pacer.Note(&c.seen)
			consumed = c.executeWhole(input)
		}
	}
	return consumed + c.Session.Received(input[consumed:])
}

// executeWhole is the fast path, for whole requests of a client that keeps up. The session deals with all else.
func (c *client) executeWhole(input []byte) (consumed int) {
	for consumed < len(input) && !c.leaving && len(input) >= c.Parser.Need() && c.Conn.Backlog() <= drainBacklog {
		buffer := c.replyBuffer()
		out, n := c.engine.ExecuteRequests(buffer, input[consumed:])
		if n == 0 {
			break
		}
		c.Parser = resp.RequestParser{} // it may have seen the start of the first request
		c.replied(buffer, out)
		consumed += n
	}
	return consumed
}

// replyBuffer is the connection's own, unless the last replies outgrew that. Growing it makes garbage, which costs more
// than a copy from memory that is used again.
func (c *client) replyBuffer() []byte {
	if c.longReplies {
		return c.server.replies
	}
	return c.Conn.Buffer()
}

// replied sends what the engine has appended to the result of replyBuffer.
func (c *client) replied(buffer, out []byte) {
	const shortReplies, keptReplies = 1 << 10, 4 << 20
	if c.longReplies {
		c.Conn.Write(out)
		if c.longReplies = len(out) > shortReplies; cap(out) <= keptReplies {
			c.server.replies = out[:0]
		}
	} else {
		c.Conn.Commit(out)
		c.longReplies = cap(out) != cap(buffer)
	}
	if c.setLimits(); c.engine.Closed() {
		c.leaving = true
		c.Quit(nil)
	}
}

func (c *client) drain() {
	for c.Conn.Backlog() <= drainBacklog {
		before := c.Conn.Buffer()
		after := c.engine.Drain(before)
		if len(after) == len(before) {
			return
		}
		c.Conn.Commit(after)
	}
	c.Conn.WakeWhenDrained()
}

// Execute implements session.Executor.
func (c *client) Execute(_ []byte, args [][]byte) bool {
	if c.engine.Blocked() {
		return false
	}
	buffer := c.replyBuffer()
	c.replied(buffer, c.engine.Execute(buffer, args))
	return true
}

// State implements session.Executor.
func (c *client) State() session.State {
	if c.engine != nil && c.engine.Blocked() {
		return session.Blocked
	}
	if c.IsShuttingDown() && !c.leaving && c.Conn.Backlog() > drainBacklog {
		return session.Busy // the engine may hold more messages, or the rest of a replica's stream
	}
	return session.Idle
}

// Close implements session.Executor.
func (c *client) Close() {
	delete(c.server.clients, c)
	if c.engine != nil {
		c.engine.Close()
	}
}
