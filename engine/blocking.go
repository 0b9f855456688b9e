package engine

import (
	"container/list"
	"math"
	"slices"
	"time"

	"github.com/ringside-proxy/ringside/internal/command"
)

// wait is the state of a session whose command has not answered yet.
type wait struct {
	reason waitReason
	timer  *time.Timer
	// timeout appends the reply for a wait that ends unfulfilled. If it is nil, CLIENT UNBLOCK cannot end the wait.
	timeout func(*Session)

	// A command that waits for keys, or is postponed, is run again from these.
	spec *command.Spec
	args [][]byte

	keys       []waitedKey
	kind       string // the type that a key must have to be worth another try
	onDeletion bool   // the command also reacts to a key that goes or changes its type
	again      bool   // the latest try found nothing

	satisfied func() bool // for acknowledgements: there are enough
}

type waitReason uint8

const (
	forKeys waitReason = iota
	forTurn            // postponed by a pause or a long script
	forAcknowledgements
	forWork // of this session's own, done in the background
	forIdle // DEBUG SLEEP or SHUTDOWN: nothing runs on the session's behalf
)

// waiters are the sessions blocked on one key, oldest first.
type waiters struct {
	list.List
	ready      bool
	onDeletion int // how many want to hear of that
}

type waitedKey struct {
	name  string
	place *list.Element
}

type readyKey struct {
	db   *database
	name string
}

// startWaiting blocks the session. A timeout of 0 is for ever.
func (s *Session) startWaiting(w *wait, timeout time.Duration) {
	s.wait = w
	s.mailbox.blocked.Store(true)
	if timeout > 0 {
		w.timer = time.AfterFunc(timeout, func() {
			s.engine.locked(func() {
				if s.wait == w {
					s.answer(w.timeout)
				}
			})
		})
	}
}

func (s *Session) stopWaiting() {
	w, e := s.wait, s.engine
	if w == nil {
		return
	}
	s.wait = nil
	if w.timer != nil {
		w.timer.Stop()
	}
	for _, key := range w.keys {
		queue := s.db.waiters[key.name]
		queue.onDeletion -= countTrue(w.onDeletion)
		if queue.Remove(key.place); queue.Len() == 0 {
			delete(s.db.waiters, key.name)
		}
	}
	switch w.reason {
	case forTurn:
		e.postponed = without(e.postponed, s)
	case forAcknowledgements:
		e.replication.waiting = without(e.replication.waiting, s)
	}
}

// CancelWait ends the wait of a Blocked session, whose command then gets no reply and has changed no data.
// A reply that is already due, or whose script or save is running, still comes from Drain.
func (s *Session) CancelWait() {
	s.engine.locked(func() {
		if s.wait != nil && s.wait.reason != forWork {
			s.sendAnswer()
		}
	})
}

// without removes an element from a slice.
func without[T comparable](elements []T, element T) []T {
	if i := slices.Index(elements, element); i >= 0 {
		return slices.Delete(elements, i, i+1)
	}
	return elements
}

// answer ends the session's wait with the reply that reply appends.
func (s *Session) answer(reply func(*Session)) {
	s.outLimit = s.engine.longestReply
	reply(s)
	s.sendAnswer()
}

// sendAnswer ends the session's wait with what has been appended to its output since it began.
func (s *Session) sendAnswer() {
	s.stopWaiting()
	s.muteReply(0)
	s.mailbox.post(s.out, true)
	s.out = nil
	s.releasePushes()
}

// blockOnKeys has the running command tried again whenever one of the keys holds a value of this kind. Where a
// session cannot block, the command times out at once.
func (s *Session) blockOnKeys(args, keys [][]byte, kind string, timeout time.Duration) {
	if s.cannotBlock {
		s.nullArray()
		return
	}
	if s.wait != nil {
		s.wait.again = true
		return
	}
	w := &wait{reason: forKeys, timeout: (*Session).nullArray, spec: command.Lookup(args), args: cloneArgs(args), kind: kind}
	w.onDeletion = w.spec.Name == "xreadgroup"
	if s.db.waiters == nil {
		s.db.waiters = map[string]*waiters{}
	}
	for _, key := range keys {
		queue := s.db.waiters[string(key)]
		if queue == nil {
			queue = new(waiters)
			s.db.waiters[string(key)] = queue
		}
		if last := queue.Back(); last == nil || last.Value != s { // a key may be named twice
			queue.onDeletion += countTrue(w.onDeletion)
			w.keys = append(w.keys, waitedKey{string(key), queue.PushBack(s)})
		}
	}
	s.startWaiting(w, timeout)
}

func (e *Engine) markReady(db *database, key []byte) {
	if queue := db.waiters[string(key)]; queue != nil && !queue.ready {
		queue.ready = true
		e.ready = append(e.ready, readyKey{db, string(key)})
	}
}

// serveWaiters lets the sessions that wait for changed keys try again, each as a unit of its own.
func (e *Engine) serveWaiters() {
	// Serving one session can make more keys ready. The nested calls of finishUnit leave those to this loop.
	if e.serving || e.pause.active {
		return
	}
	e.serving = true
	defer func() { e.ready, e.serving = e.ready[:0], false }()
	for i := 0; i < len(e.ready); i++ {
		db, name := e.ready[i].db, e.ready[i].name
		queue := db.waiters[name]
		if queue == nil {
			continue
		}
		queue.ready = false
		for place := queue.Front(); place != nil; {
			found := db.Find([]byte(name))
			if !found.Exists() && queue.onDeletion == 0 {
				break // a long queue must not cost a step for each session that stays in it
			}
			s := place.Value.(*Session)
			place = place.Next()
			if !s.Closed() && (s.wait.onDeletion || db.typeOf(found) == s.wait.kind) {
				s.retry()
			}
		}
	}
}

func (s *Session) retry() {
	w := s.wait
	w.again, s.holdsPushes = false, true
	s.perform(w.spec, w.args)
	if !w.again {
		s.sendAnswer()
	}
	s.releasePushes()
}

// timeout reads a blocking command's timeout in seconds.
func (p *parser) timeout(e *Engine) time.Duration {
	seconds := p.floatOr("ERR timeout is not a float or out of range")
	millis := math.Ceil(seconds * 1000)
	p.require(millis >= 0, errNegativeTimeout)
	p.require(millis < float64(math.MaxInt64-e.now()), errTimeoutRange)
	return millisToDuration(int64(millis))
}

// timeoutMillis reads a timeout in milliseconds.
func (p *parser) timeoutMillis(e *Engine) time.Duration {
	millis := p.int64Or("ERR timeout is not an integer or out of range")
	p.require(millis >= 0, errNegativeTimeout)
	p.require(millis <= math.MaxInt64-e.now(), errTimeoutRange)
	return millisToDuration(millis)
}

const (
	errNegativeTimeout = failure("ERR timeout is negative")
	errTimeoutRange    = failure("ERR timeout is out of range")
)

func millisToDuration(millis int64) time.Duration {
	const century = 100 * 365 * 24 * time.Hour
	return time.Duration(min(millis, century.Milliseconds())) * time.Millisecond
}
