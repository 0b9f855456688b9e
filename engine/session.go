package engine

import (
	"sync/atomic"
	"time"

	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// embeddedAddress stands for both ends of a session within the process.
const embeddedAddress = "embedded:0"

// keptBuffer is the largest buffer that is kept for reuse.
const keptBuffer = 1 << 20

// Session is one client's connection to an Engine. It runs one command at a time.
type Session struct {
	engine   *Engine
	db       *database
	out      []byte // the caller's buffer, while a command runs
	outLimit int    // the length of out past which the reply is given up
	protocol resp.Protocol
	origin   origin
	replies  replyMode

	rewritten   bool // the running command has stated its own effects
	cannotBlock bool // inside a transaction or a script
	noTouch     bool
	noEvict     bool
	monitoring  bool
	holdsPushes bool // it is running a command late, whose reply must come before the messages that it causes
	quitting    bool // it is killed once the running command has replied

	lastCommand *command.Spec
	lastActive  uint32 // Engine.clock
	written     int64  // where its last write ends in the replication stream
	heldPushes  []byte
	transaction *transaction
	watches     watches
	wait        *wait
	subscribed  subscriptions
	tracker     *tracker
	replica     *replica // set once the client has sent REPLCONF or asked to sync

	id                            int64
	created                       uint32 // Engine.clock
	name, libraryName, libVersion string
	localAddress, remoteAddress   string

	took          atomic.Int64 // a time.Duration
	authenticated atomic.Bool
	mailbox       mailbox
}

// origin is where a session's commands come from.
type origin uint8

const (
	fromClient origin = iota
	fromScript
	fromLog
	fromPrimary
)

// replays reports whether the commands have already happened, so that they are applied without judgement.
func (o origin) replays() bool { return o >= fromLog }

// replyMode is the state of CLIENT REPLY.
type replyMode uint8

const (
	repliesOn replyMode = iota
	repliesOff
	skipNextReply
	skipThisReply
)

// NewSession returns a session for a caller in this process, which needs no password. It must be closed.
func (e *Engine) NewSession() *Session {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.register(e.newSession(fromClient), embeddedAddress, embeddedAddress)
}

// Accept returns a session for a network connection with these two ends. It must give the password, if there is one.
// The error is the reply for a connection beyond maxclients.
func (e *Engine) Accept(localAddress, remoteAddress string) (*Session, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.sessions) >= e.config.maxClients {
		e.stats.rejectedConnections++
		return nil, failure("ERR max number of clients reached")
	}
	s := e.register(e.newSession(fromClient), localAddress, remoteAddress)
	s.authenticated.Store(e.config.password == "")
	return s, nil
}

func (e *Engine) newSession(from origin) *Session {
	if e.dormancy.active {
		e.stir(true)
	}
	s := &Session{
		engine: e, origin: from, protocol: resp.RESP2, cannotBlock: from != fromClient,
		created: e.clock, lastActive: e.clock,
	}
	if s.authenticated.Store(true); e.closed {
		s.mailbox.closed.Store(true)
	} else {
		s.db = e.database(0)
	}
	return s
}

func (e *Engine) register(s *Session, localAddress, remoteAddress string) *Session {
	e.lastID++
	e.stats.connections++
	s.id, s.localAddress, s.remoteAddress = e.lastID, localAddress, remoteAddress
	if !e.closed {
		e.sessions[s.id] = s
	}
	return s
}

// Execute runs a command and appends its reply to out. It keeps nothing of args, which must not be empty.
//
// If the session has output waiting for Drain, that is appended too, in the order that a connection would carry
// it. A command that cannot answer yet appends nothing and leaves the session Blocked.
//
// Scripts run on a coroutine, which Go forbids to a goroutine that is locked to its thread.
func (s *Session) Execute(out []byte, args [][]byte) []byte {
	return s.Run(out, command.Lookup(args), args)
}

// Run is Execute for a caller that already has command.Lookup(args).
func (s *Session) Run(out []byte, spec *command.Spec, args [][]byte) []byte {
	e := s.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	if s.Closed() {
		return resp.AppendError(out, string(errClosed))
	}
	s.out = out
	s.step(spec, args)
	out, s.out = s.out, nil
	return out
}

// step runs a command, and puts its reply in order with the session's messages.
func (s *Session) step(spec *command.Spec, args [][]byte) {
	if s.mailbox.full.Load() {
		s.out = s.mailbox.collect(s.out)
	}
	s.dispatch(spec, args)
	if s.mailbox.full.Load() {
		s.out = s.mailbox.collect(s.out)
	}
}

// Blocked reports whether the last command's reply is still to come from Drain. No command may be run until it has.
func (s *Session) Blocked() bool { return s.mailbox.blocked.Load() }

// Took returns how long the last command ran, without any time that it was blocked. It is 0 for a command that was
// refused or queued, and for the quick ones that were not timed.
func (s *Session) Took() time.Duration { return time.Duration(s.took.Load()) }

// Closed reports whether the session has ended, by Close, QUIT, CLIENT KILL or a limit.
func (s *Session) Closed() bool { return s.mailbox.closed.Load() }

// SetNotify has notify called when Drain has something new, and when the engine ends the session.
// It may be called from any goroutine and under the engine's lock, so it must not wait or call the engine.
func (s *Session) SetNotify(notify func()) {
	s.mailbox.mu.Lock()
	defer s.mailbox.mu.Unlock()
	s.mailbox.notify = notify
}

// Drain appends late replies, pushed messages and, for a replica, the next part of its stream.
func (s *Session) Drain(out []byte) []byte {
	if s.mailbox.streaming.Load() {
		return s.drainStream(out)
	}
	if s.mailbox.full.Load() {
		out = s.mailbox.collect(out)
	}
	return out
}

// reuse empties a buffer, and lets go of one that a burst has made large.
func reuse(buffer []byte) []byte {
	if cap(buffer) > keptBuffer {
		return nil
	}
	return buffer[:0]
}

// push sends a message that is no reply. A client that has let too many pile up is disconnected.
func (s *Session) push(message []byte) {
	if s.Closed() {
		return
	} else if s.holdsPushes {
		s.heldPushes = append(s.heldPushes, message...)
		return
	}
	e := s.engine
	if held, limit := s.mailbox.post(message, false), e.config.pushLimit; limit > 0 && int64(held) > limit {
		e.logger.Warn("closing a client that does not read its messages", "client", s.id, "limit", limit)
		e.stats.outputLimitKills++
		s.kill()
	}
}

func (s *Session) releasePushes() {
	if s.holdsPushes = false; s.heldPushes != nil {
		s.push(s.heldPushes)
		s.heldPushes = nil
	}
}

// kill ends the session from the engine's side. Its subscriptions and the like go when its owner calls Close, so
// kill is safe while iterating over them.
func (s *Session) kill() {
	if !s.mailbox.closed.Swap(true) {
		delete(s.engine.sessions, s.id)
		s.mailbox.signal()
	}
}

// Close ends the session, and any wait of its last command.
func (s *Session) Close() {
	s.SetNotify(nil)
	e := s.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	s.kill()
	s.stopWaiting()
	s.dropState()
	e.replication.replicas = without(e.replication.replicas, s)
}

// dropState ends the session's transaction, subscriptions, tracking and monitoring.
func (s *Session) dropState() {
	s.transaction = nil
	s.unwatchAll()
	s.unsubscribeAll()
	s.stopTracking()
	s.stopMonitoring()
}
