package proxy

import (
	"iter"
	"runtime/debug"
	"time"

	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// task runs a command of several steps as a coroutine on the worker's loop. It starts once the client's earlier
// commands are answered, and later ones wait for it. The routing may change whenever it waits, so it locates
// keys at the moment that it sends them.
type task struct {
	*client
	spec    *command.Spec
	slot    *request
	silent  bool
	runner  *runner // nil once it has ended
	running bool
}

// runner is a coroutine that runs one task after another, which saves making one and growing its stack each time.
type runner struct {
	job   func()
	next  func() (struct{}, bool)
	stop  func()
	yield func(struct{}) bool
}

const keptRunners = 64

func (w *worker) takeRunner() *runner {
	if last := len(w.runners) - 1; last >= 0 {
		r := w.runners[last]
		w.runners = w.runners[:last]
		return r
	}
	r := new(runner)
	r.next, r.stop = iter.Pull(func(yield func(struct{}) bool) {
		for r.yield = yield; ; {
			r.job()
			if r.job = nil; !yield(struct{}{}) {
				return
			}
		}
	})
	return r
}

func (w *worker) stopRunners() {
	for _, r := range w.runners {
		r.stop()
	}
	w.runners = nil
}

// placementPatience is added to the timeout for a request that waits to learn where its key is.
const placementPatience = 3 * time.Second

func (c *client) startTask(spec *command.Spec, run func(*task) []byte) bool {
	if c.inFlight > 0 {
		return false
	}
	c.continueAsTask(c.expectReply(spec), run)
	return true
}

// continueAsTask has run produce the reply for slot, which is the last that the client is owed.
func (c *client) continueAsTask(slot *request, run func(*task) []byte) {
	t := &task{client: c, spec: slot.spec, slot: slot, silent: slot.muted}
	c.task, c.gate = t, true
	c.worker.taskCount++
	t.runner = c.worker.takeRunner()
	t.runner.job = func() {
		var reply []byte
		defer func() { t.finish(reply) }()
		defer c.contain()
		reply = run(t)
	}
	t.resume()
}

func (t *task) finish(reply []byte) {
	t.worker.taskCount--
	if t.omitsReply(reply) {
		reply = nil
	}
	t.setBlocked(false)
	c := t.client
	c.task, c.heldSince = nil, 0
	c.tracker.commandDone()
	c.complete(t.slot, reply)
	if c.closed {
		delete(c.worker.held, c)
		c.leaveModes()
	}
}

func (t *task) resume() {
	r, w := t.runner, t.worker
	if r == nil || t.running {
		return
	}
	t.running = true
	r.next()
	if t.running = false; r.job != nil {
		return
	}
	if t.runner = nil; len(w.runners) < keptRunners {
		w.runners = append(w.runners, r)
	} else {
		r.stop()
	}
}

// suspend returns when the client is woken, for whatever reason.
func (t *task) suspend() { t.runner.yield(struct{}{}) }

const forever = time.Duration(1 << 62)

// waitUntil returns true once condition holds, or false at the deadline, on the loop's clock.
func (t *task) waitUntil(deadline time.Duration, condition func() bool) bool {
	loop := t.worker.loop
	if deadline < forever && !condition() {
		defer loop.After(deadline-loop.Now(), t.resume).Stop()
	}
	for !condition() {
		if loop.Now() >= deadline {
			return false
		}
		t.suspend()
	}
	return true
}

func (t *task) sleep(pause time.Duration) {
	t.waitUntil(t.worker.loop.Now()+pause, func() bool { return false })
}

// setBlocked marks a wait that may never end. Meanwhile the task gives up its place in the queue, so that pushes flow.
func (t *task) setBlocked(blocked bool) {
	if t.blocked == blocked {
		return
	}
	if t.blocked = blocked; blocked {
		t.complete(t.slot, nil)
		if t.conn.Ended() || t.session.Waiting {
			t.conn.Wake()
		}
		return
	}
	t.unblocked = nil
	t.takeSlot()
}

// takeSlot takes a new place in the queue, after the task has given one up.
func (t *task) takeSlot() {
	t.slot = t.expect(t.spec)
	t.slot.special, t.slot.muted = true, t.silent
}

// offLoop runs work in a goroutine, and then done on the loop. A panic in work closes c.
func (w *worker) offLoop(c *client, work, done func()) {
	go func() {
		defer w.loop.Post(done)
		defer func() {
			if cause := recover(); cause != nil {
				w.proxy.logger.Error("recovered from a panic", "cause", cause, "stack", string(debug.Stack()))
				w.loop.Post(c.conn.Close)
			}
		}()
		work()
	}()
}

// bounded makes a computation wait its turn.
func (p *Proxy) bounded(compute func()) func() {
	return func() {
		p.computations <- struct{}{}
		defer func() { <-p.computations }()
		compute()
	}
}

// offLoop waits for work, which must touch nothing of the worker's.
func (t *task) offLoop(work func()) {
	done := false
	t.worker.offLoop(t.client, work, func() { done = true; t.resume() })
	t.waitUntil(forever, func() bool { return done })
}

// compute runs work, off the loop if its input is large.
func (t *task) compute(inputSize int, work func()) {
	if inputSize > computeSize {
		t.offLoop(t.worker.proxy.bounded(work))
	} else {
		work()
	}
}

// prepare calls build until its plan can be sent at once.
func (t *task) prepare(build func() plan) plan {
	for {
		t.sawHeld = false
		p := build()
		if p.atomic {
			p = t.asTransactions(p)
		}
		if t.connect(t.spec, &p) {
			t.heldSince = 0
			return p
		}
		t.suspend()
	}
}

// send sends a plan that was prepared in this turn, and returns its parts' replies. A refusal stands for each of them.
func (t *task) send(p plan) (replies [][]byte) {
	if p.refusal != "" {
		for range max(len(p.parts), 1) {
			replies = append(replies, errorReply(p.refusal))
		}
		return replies
	}
	t.gather(t.spec, p, nil, func(all [][]byte) { replies = all; t.resume() })
	t.waitUntil(forever, func() bool { return replies != nil })
	return replies
}

// do runs the plan that build makes, and returns its reply.
func (t *task) do(build func() plan) []byte {
	p := t.prepare(build)
	return t.conclude(p, t.send(p))
}

func (t *task) conclude(p plan, replies [][]byte) (reply []byte) {
	if p.run != nil && p.refusal == "" {
		return p.run(t)
	}
	if !p.leavesLoop(totalLength(replies)) {
		return p.finish(nil, replies)
	}
	t.offLoop(t.worker.proxy.bounded(func() { reply = p.finish(nil, replies) }))
	return reply
}

// onKey sends commands to the shard of a key, and returns their replies.
func (t *task) onKey(db int, key []byte, frames ...[]byte) [][]byte {
	return t.send(t.prepare(func() plan { return t.planOnKey(db, key, frames...) }))
}

func (c *client) planOnKey(db int, key []byte, frames ...[]byte) plan {
	p, at := plan{limit: c.worker.routing.Limits.CrossShardBytes}, c.locate(db, key)
	for _, frame := range frames {
		p.parts = append(p.parts, part{target: at, db: db, frames: frame})
	}
	return p
}

// ready waits until l is, and returns "", or the error reply for why it cannot be.
func (t *task) ready(l *link) (failure string) {
	for {
		if failure := l.prepare(); failure != "" || l.state == linkReady {
			return failure
		}
		t.await(l)
		t.suspend()
	}
}

// onLink sends commands over one link, and returns the last one's reply.
func (t *task) onLink(l *link, frames []byte, preamble int) []byte {
	return t.send(t.prepare(func() plan { return plan{parts: []part{{link: l, frames: frames, preamble: preamble}}} }))[0]
}

// borrow returns a private link on database db that is ready for the target that where returns, or an error reply.
// It returns neither if where does not give a target.
func (t *task) borrow(db int, where func() (at target, ok bool)) (l *link, failure string) {
	w := t.worker
	for {
		var at target
		var ok bool
		if p := t.prepare(func() plan { at, ok = where(); return plan{} }); p.refusal != "" || !ok {
			return nil, p.refusal
		}
		routing := w.routing
		shared, failure := w.lane(t.laneKey(db)).at(at.position)
		if failure != "" {
			return nil, failure
		}
		l = w.borrow(shared)
		if failure = t.ready(l); failure == "" && routing.fence == w.routing.fence && routing.holding == w.routing.holding {
			return l, ""
		}
		if w.giveBack(l); failure != "" {
			return nil, failure
		}
	}
}

// awaitFacts waits until every shard has been tried.
func (t *task) awaitFacts() {
	t.prepare(func() plan { t.sawHeld = !t.worker.routing.probed; return plan{} })
}

func integerOf(reply []byte) int64 {
	n, _ := resp.ParseInt(resp.Payload(reply))
	return n
}

// elementsOf returns the frames inside an aggregate.
func elementsOf(reply []byte) [][]byte {
	n, rest := resp.Elements(reply)
	elements := make([][]byte, min(max(n, 0), len(rest)))
	for i := range elements {
		elements[i], rest = resp.Cut(rest)
	}
	return elements
}

// firstElement returns the first frame inside an aggregate, or reply itself if it has none.
func firstElement(reply []byte) []byte {
	if n, rest := resp.Elements(reply); n > 0 {
		reply, _ = resp.Cut(rest)
	}
	return reply
}
