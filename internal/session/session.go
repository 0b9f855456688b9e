// Package session turns a client's connection into a sequence of commands, for the proxy and the engine alike.
// It owns framing, flow control and the orderly end of a connection.
package session

import (
	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/netloop"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// Executor runs one client's commands and writes their replies to the session's connection.
type Executor interface {
	// Execute starts a command, given as RESP and as arguments, neither of which it may keep.
	// If it returns false, the same command is offered again after the connection's Wake.
	Execute(frame []byte, args [][]byte) bool
	// State says what the client is owed. An executor that is not Idle wakes the connection when it becomes so,
	// if the session is Waiting.
	State() State
	// Close is the last call.
	Close()
}

// State is what a client is owed.
type State uint8

// The states of an Executor.
const (
	Idle    State = iota // nothing
	Busy                 // replies that will come soon
	Blocked              // a reply that may never come
)

const (
	// softBacklog is the unwritten output at which a client's commands stop being run.
	softBacklog = 1 << 20
	// readAhead is the input kept ready behind a command that is waiting.
	readAhead = 256 << 10
	// DefaultBuffer is the default for Session.Buffer.
	DefaultBuffer = 128 << 20
	// keptArguments is the most that Scratch stays grown to.
	keptArguments = 1 << 15
)

// Scratch is working memory that the sessions of one loop share.
type Scratch struct{ args [][]byte }

// Session is a netloop.Handler for one client.
type Session struct {
	Conn   *netloop.Conn
	Parser resp.RequestParser
	// Buffer is the most input that is held for a client that is blocked or does not read its replies.
	Buffer int
	// Waiting is set while the session can go on only after the executor wakes the connection.
	Waiting bool

	executor Executor
	scratch  *Scratch
	quitting bool
	// shuttingDown makes a quitting session wait for a Blocked executor too, whose reply may carry a popped element.
	shuttingDown bool
	farewell     []byte
}

// New returns a session with the default limits.
func New(conn *netloop.Conn, scratch *Scratch, executor Executor) Session {
	return Session{Conn: conn, Parser: resp.RequestParser{Limits: resp.DefaultLimits}, Buffer: DefaultBuffer, executor: executor, scratch: scratch}
}

// Quit ignores further input, and closes the connection once every reply that is owed, and then farewell, is written.
func (s *Session) Quit(farewell []byte) {
	s.quitting, s.farewell = true, farewell
	s.Conn.Wake()
}

// Shutdown starts no further command, and closes the connection once the client has received the reply to each one
// that has started. The executor must end a Blocked wait, and wake the connection when it has.
func (s *Session) Shutdown() {
	s.shuttingDown = true
	s.Conn.EnableHalfClose()
	s.Quit(s.farewell)
}

// IsShuttingDown reports whether Shutdown has been called.
func (s *Session) IsShuttingDown() bool { return s.shuttingDown }

// Received implements netloop.Handler.
func (s *Session) Received(input []byte) (consumed int) {
	s.Waiting = false
	for consumed < len(input) && !s.quitting {
		rest := input[consumed:]
		// Some clients write a whole pipeline before they read, and would deadlock if they were not read from.
		// So their input is held, and run as long as that is the smaller thing to keep.
		if backlog := s.Conn.Backlog(); backlog > softBacklog && backlog > len(rest) {
			s.Conn.WakeWhenDrained()
			s.hold(len(rest))
			return consumed
		}
		args, n, err := s.Parser.Parse(rest, s.scratch.args)
		if cap(args) <= keptArguments {
			s.scratch.args = args
		}
		if err != nil {
			s.Quit(resp.AppendError(nil, "ERR "+err.Error()))
		} else if n == 0 {
			s.Conn.Expect(s.Parser.Need())
			break
		} else if len(args) > 0 && !s.execute(rest[:n], args) {
			s.wait(len(rest))
			return consumed
		}
		consumed += n
	}
	s.Conn.Pause(false)
	if s.quitting || s.Conn.Ended() {
		s.finish()
		return len(input)
	}
	return consumed
}

func (s *Session) execute(frame []byte, args [][]byte) bool {
	if resp.Kind(frame[0]) != resp.Array {
		// A web page can make a browser post to this port, with commands in the body.
		if command.Is(args[0], "post") || command.Is(args[0], "host:") {
			s.Conn.Close()
			return true
		}
		frame = resp.AppendCommand(nil, args)
	}
	return s.executor.Execute(frame, args)
}

// wait holds input behind a command that the executor cannot start yet.
func (s *Session) wait(held int) {
	s.Waiting = true
	switch blocked := s.executor.State() == Blocked; {
	case blocked && s.Conn.Ended():
		s.Conn.CloseWhenDrained()
	case blocked: // reading on is the only way to see the client leave
		s.hold(held)
	default:
		s.Conn.Pause(held > readAhead)
	}
}

func (s *Session) hold(held int) {
	if held > s.Buffer {
		s.Conn.Close()
	}
	s.Conn.Pause(false)
}

func (s *Session) finish() {
	state := s.executor.State()
	s.Waiting = state == Busy || state == Blocked && s.shuttingDown
	if !s.Waiting {
		s.Conn.Write(s.farewell)
		s.Conn.CloseWhenDrained()
	}
}

// Closed implements netloop.Handler.
func (s *Session) Closed(error) {
	s.quitting = true
	s.executor.Close()
}
