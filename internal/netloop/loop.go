// Package netloop runs sockets on single-threaded event loops.
//
// In each turn a Loop reads every socket that is ready, lets handlers append to output buffers, and then
// writes once to each socket that has output. On Linux, TCP and Unix sockets are driven by epoll, with or
// without TLS. Any other net.Conn, and every socket on other systems, is fed to the same loop by goroutines.
//
// Only Post, Call, WaitUntil and Stop may be called from another goroutine.
package netloop

import (
	"log/slog"
	"net"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"
)

// Loop owns a set of connections and timers.
type Loop struct {
	// BeforeWrite, if set, runs before any socket is written. If it fails, the connections that have output are closed.
	BeforeWrite func() error
	// Linger, if set, runs after a turn that read from this many sockets. The loop sleeps for the time it
	// returns, so that the next turn finds a fuller batch.
	Linger func(reads int) time.Duration
	// Regather has a turn write to the other connections first, and read once more before it writes to Shared ones,
	// which so carry what arrived meanwhile.
	Regather bool
	// Spin is how long the loop polls before it waits, to spare a peer the cost of waking it.
	Spin time.Duration
	// OnLongInput, if set, is told of each read that adds to a long unconsumed input.
	OnLongInput func(bytes int)

	logger  *slog.Logger
	poller  *poller
	started time.Time
	now     time.Duration
	timers  timerHeap
	buffers bufferPool
	blocks  blockPool
	offered *block // holds the input that a handler is looking at
	scratch []byte
	stopped bool

	conns    map[*Conn]struct{}
	hungUp   []*Conn // are read first, so that a handler hears of the end before others can ask it to write
	readable []*Conn // have input to read
	woken    []*Conn // asked to be offered their unconsumed input again
	dirty    []*Conn // have output to write
	shared   []*Conn // likewise, and are Shared
	corked   []*Conn // have held output back of late
	spare    []*Conn

	asleep    atomic.Bool
	hasPosted atomic.Bool
	postMutex sync.Mutex
	posted    []func()
	finished  bool // guarded by postMutex
	done      chan struct{}
}

// New returns a loop that is not yet running.
func New(logger *slog.Logger) (*Loop, error) {
	l := &Loop{
		logger: logger, started: time.Now(), scratch: make([]byte, readSize),
		conns: map[*Conn]struct{}{}, done: make(chan struct{}),
	}
	var err error
	l.poller, err = newPoller(l)
	return l, err
}

// Now returns the age of the loop when the current turn began. It reads no clock.
func (l *Loop) Now() time.Duration { return l.now }

// Time returns the time at which the current turn began.
func (l *Loop) Time() time.Time { return l.started.Add(l.now) }

// Post runs f on the loop, in the order posted. It reports false, and never runs f, if the loop has ended.
func (l *Loop) Post(f func()) bool {
	l.postMutex.Lock()
	defer l.postMutex.Unlock()
	if l.finished {
		return false
	}
	l.posted = append(l.posted, f)
	l.hasPosted.Store(true)
	if l.asleep.Swap(false) {
		l.poller.wake()
	}
	return true
}

// Call runs f on the loop and waits for it, unless the loop has ended. It must not be called from a loop.
func (l *Loop) Call(f func()) {
	done := make(chan struct{})
	if l.Post(func() { defer close(done); f() }) {
		<-done
	}
}

// WaitUntil polls condition on the loop, and reports whether it held before deadline. It must not be called from a loop.
func (l *Loop) WaitUntil(deadline time.Time, condition func() bool) bool {
	const pollInterval = 2 * time.Millisecond
	for {
		satisfied := false
		l.Call(func() { satisfied = condition() })
		if satisfied || time.Now().After(deadline) {
			return satisfied
		}
		time.Sleep(pollInterval)
	}
}

// Stop closes every connection and waits for Run to return.
func (l *Loop) Stop() {
	l.Post(func() { l.stopped = true })
	<-l.done
}

// Run serves until Stop.
func (l *Loop) Run() {
	defer close(l.done)
	for !l.stopped {
		l.wait()
		l.now = time.Since(l.started)
		reads := len(l.readable)
		l.each(&l.hungUp, (*Conn).read)
		l.each(&l.readable, (*Conn).read)
		l.runTimers()
		l.runPosted()
		l.each(&l.woken, (*Conn).reoffer)
		if l.Regather && len(l.dirty) > 0 && len(l.shared) > 0 {
			l.write(&l.dirty)
			l.poller.wait(0)
			l.each(&l.readable, (*Conn).read)
		}
		l.write(&l.shared, &l.dirty)
		if l.Linger != nil && reads > 0 && !l.hasWork() {
			if pause := l.Linger(reads); pause > 0 {
				l.poller.sleep(pause)
			}
		}
	}
	l.postMutex.Lock()
	l.finished = true
	l.postMutex.Unlock()
	l.runPosted()
	for conn := range l.conns {
		conn.fail(net.ErrClosed)
	}
	l.poller.close()
}

func (l *Loop) hasWork() bool {
	return len(l.hungUp)+len(l.readable)+len(l.woken)+len(l.dirty)+len(l.shared) > 0 || l.hasPosted.Load()
}

func (l *Loop) wait() {
	if l.Spin > 0 && !l.hasWork() {
		for start := time.Now(); time.Since(start) < l.Spin; {
			if l.poller.wait(0); l.hasWork() {
				return
			}
		}
	}
	l.asleep.Store(true)
	timeout := time.Duration(-1)
	if l.hasWork() {
		timeout = 0
	} else if len(l.timers) > 0 {
		timeout = max(l.timers[0].when-l.now, 0)
	}
	l.poller.wait(timeout)
	l.asleep.Store(false)
}

// each empties queue and visits its connections. Those that are queued meanwhile wait for the next turn.
func (l *Loop) each(queue *[]*Conn, visit func(*Conn)) {
	batch := *queue
	if len(batch) == 0 {
		return
	}
	*queue = l.spare[:0]
	for i, conn := range batch {
		batch[i] = nil
		l.visit(conn, visit)
	}
	l.spare = batch
}

func (l *Loop) visit(conn *Conn, visit func(*Conn)) {
	defer l.contain(conn)
	if !conn.closed {
		visit(conn)
	}
}

func (l *Loop) write(queues ...*[]*Conn) {
	if l.BeforeWrite != nil {
		if err := l.BeforeWrite(); err != nil {
			l.each(&l.dirty, func(conn *Conn) { conn.fail(err) })
			l.each(&l.shared, func(conn *Conn) { conn.fail(err) })
		}
	}
	for _, queue := range queues {
		l.each(queue, (*Conn).flush)
	}
}

func (l *Loop) runPosted() {
	if !l.hasPosted.Load() {
		return
	}
	l.postMutex.Lock()
	posted := l.posted
	l.posted = nil
	l.hasPosted.Store(false)
	l.postMutex.Unlock()
	for _, f := range posted {
		l.run(f)
	}
}

func (l *Loop) run(f func()) {
	defer l.contain(nil)
	f()
}

// contain, when deferred, confines a panic to the connection that was being served, if any.
func (l *Loop) contain(conn *Conn) {
	if cause := recover(); cause != nil {
		l.logger.Error("recovered from a panic", "cause", cause, "stack", string(debug.Stack()))
		if conn != nil {
			l.run(func() { conn.fail(errPanic) })
		}
	}
}
