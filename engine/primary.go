package engine

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/ringside-proxy/ringside/engine/backlog"
	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// replica is what the engine knows of a session that follows it.
type replica struct {
	state        replicaState
	host         string
	port         int
	takesMark    bool // it can read a snapshot whose end is marked, so that the length need not be known
	snapshotOnly bool
	silent       bool // it has sent SYNC, and never acknowledges

	sent, acknowledged int64
	heard              uint32 // Engine.clock
	signalled          bool   // its owner has been told to drain, and has not yet
}

type replicaState uint8

const (
	introducing replicaState = iota // it has not asked to sync yet
	awaitingSnapshot
	receivingSnapshot
	loadingSnapshot // which must be the last thing on the connection until it acknowledges
	online
)

var replicaStates = [...]string{"handshake", "wait_bgsave", "send_bulk", "send_bulk", "online"}

func (r *replica) syncing() bool { return r != nil && r.state != introducing }

// feedChunk is the most that one Drain takes from the backlog, and what a snapshot lets pile up for a replica.
const feedChunk = 256 << 10

func replconfCommand(s *Session, args [][]byte) error {
	if len(args)%2 == 0 {
		return errSyntax
	}
	if s.replica == nil {
		s.replica = new(replica)
	}
	r, p := s.replica, parser{rest: args[1:]}
	for p.more() {
		switch option := p.peek(); string(p.word()) {
		case "listening-port":
			r.port = p.between(0, math.MaxUint16)
		case "ip-address":
			r.host = string(p.rest[0])
			p.require(len(p.next()) < 256 && isPlainName(r.host), "ERR REPLCONF ip-address provided by replica instance is not a host")
		case "capa":
			r.takesMark = command.Is(p.next(), "eof") || r.takesMark
		case "rdb-only":
			r.snapshotOnly = p.between(0, 1) == 1
		case "ack":
			if offset := p.int64(); r.syncing() && p.err == nil {
				s.acknowledge(offset)
			}
			return nil
		case "getack": // the link answers it
			return nil
		default:
			p.fail(failuref("ERR Unrecognized REPLCONF option: %s", option))
		}
	}
	if p.err != nil {
		r.host = ""
		return p.err
	}
	s.ok()
	return nil
}

func (s *Session) acknowledge(offset int64) {
	e, r := s.engine, s.replica
	r.acknowledged, r.heard = max(r.acknowledged, offset), e.clock
	if r.state == loadingSnapshot {
		s.goOnline()
	}
	for _, waiter := range slices.Clone(e.replication.waiting) {
		if waiter.wait.satisfied() {
			waiter.answer(waiter.wait.timeout)
		}
	}
}

func (s *Session) goOnline() {
	s.replica.state, s.replica.heard = online, s.engine.clock
	s.mailbox.streaming.Store(true)
	s.mailbox.signal()
}

func syncCommand(s *Session, args [][]byte) error {
	e, history := s.engine, &s.engine.replication
	if s.replica.syncing() {
		return nil
	} else if link := history.link; link != nil && link.state != linkUp {
		return failure("NOMASTERLINK Can't SYNC while not connected with my master")
	}
	p, id, from := parser{rest: args[1:]}, "?", int64(-1)
	if p.more() {
		if id, from = string(p.next()), p.int64()-1; p.err != nil {
			return p.err
		}
	}
	if s.replica == nil {
		s.replica = new(replica)
	}
	r := s.replica
	r.silent, r.heard, s.replies = len(args) == 1, e.clock, repliesOff
	history.replicas = append(history.replicas, s)
	shared := id == history.id || id == history.previousID && id != "" && from <= history.previousEnd
	if shared && history.backlog != nil && from >= history.backlog.Start() && from <= history.backlog.End() {
		e.stats.partialSyncs++
		r.sent = from
		s.mailbox.post([]byte("+CONTINUE "+history.id+"\r\n"), false)
		s.goOnline()
		return nil
	}
	e.stats.partialSyncErrors += int64(countTrue(id != "?"))
	e.stats.fullSyncs++
	r.state = awaitingSnapshot
	e.jobs.wanted |= syncing
	return nil
}

// beginFullSync starts one snapshot for the replicas that wait, and returns the work of sending it.
func (e *Engine) beginFullSync() func() error {
	history := &e.replication
	if history.backlog == nil { // no write so far is in any history
		history.id, history.previousID, history.backlog = randomID(), "", backlog.New(0)
	}
	e.toReplicas.enabled, e.toReplicas.selected = history.link == nil, nil
	t := &transfer{engine: e, patience: time.Duration(e.config.replicationTimeout) * time.Second, marked: true}
	for _, s := range history.replicas {
		if r := s.replica; r.state == awaitingSnapshot {
			r.state, r.sent = receivingSnapshot, history.offset()
			t.replicas, t.marked = append(t.replicas, s), t.marked && r.takesMark
			if !r.silent {
				s.mailbox.post(fmt.Appendf(nil, "+FULLRESYNC %s %d\r\n", history.id, r.sent), false)
			}
		}
	}
	snapshot := e.beginSnapshot()
	return func() error { return t.send(snapshot) }
}

// transfer sends a snapshot to replicas, at the pace of the slowest.
type transfer struct {
	engine   *Engine
	replicas []*Session
	patience time.Duration
	marked   bool
}

func (t *transfer) send(snapshot *snapshot) (err error) {
	if mark := []byte(randomID()); t.marked {
		_, _ = fmt.Fprintf(t, "$EOF:%s\r\n", mark) // if every replica is gone, the next write fails too
		if err = snapshot.writeTo(t); err == nil {
			t.finish(mark)
		}
	} else {
		var whole bytes.Buffer
		if err = snapshot.writeTo(&whole); err == nil {
			_, _ = fmt.Fprintf(t, "$%d\r\n", whole.Len())
			_, err = t.Write(whole.Next(whole.Len() - 1))
			t.finish(whole.Bytes())
		}
	}
	return err
}

// finish sends the last bytes under the lock, so that no acknowledgement can come before the state that expects it.
func (t *transfer) finish(last []byte) {
	t.engine.locked(func() {
		for _, s := range t.replicas {
			s.mailbox.post(last, false)
			if s.replica.state, s.replica.heard = loadingSnapshot, t.engine.clock; !t.marked && !s.replica.snapshotOnly {
				s.goOnline()
			}
		}
	})
}

func (t *transfer) Write(data []byte) (int, error) {
	for piece := range slices.Chunk(data, feedChunk) {
		t.replicas = slices.DeleteFunc(t.replicas, func(s *Session) bool {
			if !s.mailbox.awaitRoom(feedChunk, t.patience) {
				t.engine.locked(s.kill)
				return true
			}
			s.mailbox.post(piece, false)
			return false
		})
	}
	if len(t.replicas) == 0 {
		return 0, errors.New("the replicas have gone")
	}
	return len(data), nil
}

// feedReplicas extends the stream, and returns its new end.
func (e *Engine) feedReplicas(commands []byte) int64 {
	history := &e.replication
	if history.backlog.Append(commands) {
		keep := history.offset() - e.config.backlogSize
		for _, s := range history.replicas {
			if r := s.replica; r.state == awaitingSnapshot || s.Closed() {
				continue
			} else if limit := max(e.config.replicaLimit, e.config.backlogSize); e.config.replicaLimit > 0 && history.offset()-r.sent > limit+int64(len(commands)) {
				e.logger.Warn("closing a replica that has fallen behind by more than client-output-buffer-limit", "replica", s.remoteAddress)
				e.stats.outputLimitKills++
				s.kill()
			} else {
				keep = min(keep, r.sent)
			}
		}
		history.backlog.Trim(keep)
	}
	for _, s := range history.replicas {
		if r := s.replica; r.state == online && !r.signalled {
			r.signalled = true
			s.mailbox.signal()
		}
	}
	return history.offset()
}

// drainStream appends the next part of the stream for a replica that is online.
func (s *Session) drainStream(out []byte) []byte {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	if out = s.mailbox.collect(out); s.Closed() {
		return out
	}
	r, stream, start := s.replica, s.engine.replication.backlog, len(out)
	out = stream.Read(out, r.sent, feedChunk)
	r.sent += int64(len(out) - start)
	if r.signalled = r.sent < stream.End(); r.signalled {
		s.mailbox.signal()
	}
	return out
}

func (e *Engine) maintainReplicas(now time.Time) {
	history := &e.replication
	if len(history.replicas) == 0 {
		return
	}
	for _, s := range history.replicas {
		switch r := s.replica; {
		case r.state == awaitingSnapshot && e.since(r.heard) >= time.Second:
			r.heard = e.clock
			s.mailbox.post([]byte("\n"), false) // a sign of life
		case r.state >= loadingSnapshot && !r.silent && int(e.since(r.heard)/time.Second) > e.config.replicationTimeout:
			e.logger.Warn("closing a replica that has been silent for repl-timeout", "replica", s.remoteAddress)
			s.kill()
		}
	}
	if history.link == nil && history.backlog != nil && !e.pause.active && now.Sub(history.pinged).Seconds() >= float64(e.config.pingPeriod) {
		if !history.pinged.IsZero() {
			e.feedReplicas(resp.AppendStrings(nil, "PING"))
		}
		history.pinged = now
	}
}
