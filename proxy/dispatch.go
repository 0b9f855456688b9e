package proxy

import (
	"fmt"
	"strings"
	"time"

	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/stats"
)

// Execute implements session.Executor. This is the path of nearly every request.
func (c *client) Execute(frame []byte, args [][]byte) bool {
	if c.gate || c.inFlight >= c.window {
		return false
	}
	w := c.worker
	spec := command.Find(args[0])
	if spec == nil || !spec.OneKey || spec.Route != command.OneShard || !spec.Accepts(len(args)) ||
		c.special || !w.routing.plain || reserved(args[1]) || c.admitted {
		return c.executeInFull(spec.Resolve(args), frame, args)
	}
	position := w.routing.ring.Locate(c.db, args[1])
	if position < 0 || c.lane.links[position] == nil || c.lane.links[position].state != linkReady {
		return c.executeInFull(spec, frame, args)
	}
	if c.guarded {
		if proceed, consumed := c.admit(spec, args); !proceed {
			return consumed
		}
	}
	c.countCommand(spec)
	c.forward(c.lane.links[position], spec, frame, args, args[1])
	return true
}

func (c *client) countCommand(spec *command.Spec) {
	c.lastSpec = spec
	c.commands++
	c.worker.meter.commands++
}

// forward sends a command as it is over a link that is ready. key is its first.
func (c *client) forward(l *link, spec *command.Spec, frame []byte, args [][]byte, key []byte) {
	var sampledKey []byte
	if c.worker.meter.due() {
		sampledKey = c.worker.sample(key, l.shard.Name)
	}
	if l.engine != nil && c.head == nil && l.pending() == 0 && c.runEmbedded(l, spec, args, sampledKey) {
		return
	}
	r := c.expect(spec)
	if sampledKey != nil {
		r.special, r.sampledKey = true, sampledKey
	}
	if len(frame) > smallFrame {
		c.shrinkWindow(len(frame))
	}
	l.send(r, frame)
}

// runEmbedded has an embedded shard write its reply straight into the client's output.
func (c *client) runEmbedded(l *link, spec *command.Spec, args [][]byte, sampledKey []byte) bool {
	before := c.conn.Buffer()
	out := l.engine.Run(before, spec, args)
	if len(out) == len(before) {
		if !l.engine.Blocked() { // the session has been killed, as the link is about to find
			return false
		}
		l.expect(entry{request: c.expect(spec), sent: c.worker.loop.Now()})
		return true
	}
	counters := &l.traffic[classOf(spec)]
	counters.Observe(l.engine.Took())
	if out[len(before)] == byte(resp.Error) {
		counters.Errors++
	}
	if sampledKey != nil {
		c.worker.meter.noteReply(sampledKey, l.shard.Name, len(out)-len(before))
	}
	c.conn.Commit(out)
	return true
}

func (c *client) executeInFull(spec *command.Spec, frame []byte, args [][]byte) bool {
	if c.timer.Pending() && c.user != nil {
		return false
	}
	if c.replies != repliesOn {
		c.muted = true
	}
	skipping := c.replies == repliesSkip
	if !c.check(spec, frame, args) {
		return false
	}
	c.admitted, c.heldSince = false, 0
	if c.muted || c.tracker != nil {
		if c.muted = false; skipping && c.replies == repliesSkip {
			c.replies = repliesOn
		}
		c.tracker.commandDone()
		c.refreshModes()
	}
	return true
}

// check refuses what Redis would refuse before running it, and dispatches the rest.
func (c *client) check(spec *command.Spec, frame []byte, args [][]byte) (consumed bool) {
	if spec == nil && c.user != nil {
		var known bool
		if spec, known = c.lookUpLearned(args); !known {
			return false
		}
	}
	if failure := command.Check(spec, args); failure != "" && (c.user != nil || spec != nil) {
		return c.reject(spec, failure)
	}
	if c.guarded && !c.admitted {
		if proceed, consumed := c.admit(spec, args); !proceed {
			return consumed
		}
	}
	c.admitted, c.sawHeld = true, false
	if !c.dispatch(spec, frame, args) {
		return false
	}
	c.countCommand(spec)
	return true
}

// reject answers a command that will not run. As in Redis, that dooms an open transaction.
func (c *client) reject(spec *command.Spec, failure string) bool {
	if c.transaction != nil && spec == execSpec {
		c.discard()
		failure = "EXECABORT Transaction discarded because of: " + strings.TrimPrefix(failure, "ERR ")
	} else if c.transaction != nil {
		c.transaction.doomed = true
	}
	return c.replyError(failure)
}

// admit applies the user's rules and the rate limits. If the command may not proceed, it is either answered or delayed.
func (c *client) admit(spec *command.Spec, args [][]byte) (proceed, consumed bool) {
	if c.user == nil {
		if c.conn.Backlog() > strangerBuffer {
			c.conn.Close()
		}
		if spec == nil || !spec.Flags.Has(command.NoAuth) {
			return false, c.replyError("NOAUTH Authentication required.")
		}
	} else if failure := c.user.Check(spec, args); failure != "" {
		c.worker.count(stats.Denied)
		return false, c.reject(spec, failure)
	}
	if c.limits == nil || spec.Route == command.Local && exemptFromLimits(spec) {
		return true, false
	}
	verdict := c.limits.Take(spec, args)
	if verdict.Wait > 0 && verdict.Refusal == "" && c.user == nil { // whose timer is its deadline to log in
		verdict.Refusal = fmt.Sprintf("ERR rate limit exceeded; retry in %d ms", verdict.Wait.Milliseconds()+1)
	}
	if verdict.Refusal != "" {
		c.worker.count(stats.RateRejected)
		return false, c.reject(spec, verdict.Refusal)
	} else if verdict.Wait > 0 {
		c.worker.count(stats.RateDelayed)
		c.admitted = true
		c.delay(verdict.Wait)
		return false, false
	}
	return true, false
}

// delay leaves the command in hand alone for a while.
func (c *client) delay(pause time.Duration) { c.timer = c.worker.loop.After(pause, c.conn.Wake) }

// exemptFromLimits reports whether rejecting a command would change the meaning of those pipelined behind it.
func exemptFromLimits(spec *command.Spec) bool {
	return spec.Categories.Has(command.CategoryTransaction) ||
		spec.Categories.Has(command.CategoryConnection) && spec.Name != "ping" && spec.Name != "echo" && spec.Name != "auth"
}

func (c *client) dispatch(spec *command.Spec, frame []byte, args [][]byte) bool {
	w := c.worker
	w.positions = spec.Keys(w.positions[:0], args)
	for _, position := range w.positions {
		if reserved(args[position]) {
			return c.reject(spec, reservedError)
		}
	}
	switch {
	case spec.Route == command.Refused:
		return c.reject(spec, refusedError(spec))
	case c.subscriber != nil && c.protocol != resp.RESP3 && !allowedWhileSubscribed(spec):
		return c.reject(spec, "ERR Can't execute '"+spec.Name+"': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context")
	case len(w.routing.Cache) > 0:
		return c.dispatchByRules(spec, frame, args)
	}
	return c.route(spec, frame, args)
}

func refusedError(spec *command.Spec) string {
	return "ERR '" + spec.Name + "' is not available through the proxy, which shares shards and connections between clients; send it to a shard directly"
}

// route queues, answers, forwards or plans a command whose keys are at the worker's positions.
func (c *client) route(spec *command.Spec, frame []byte, args [][]byte) bool {
	w := c.worker
	if c.transaction != nil && !controlsTransaction(spec) {
		return c.enqueue(spec, frame, args)
	}
	if spec == execSpec {
		return c.exec()
	}
	if spec.ID >= 0 && handlers[spec.ID].local != nil {
		if handlers[spec.ID].needsFacts && !w.routing.probed && c.hold() == "" {
			return false
		}
		if handlers[spec.ID].changesLane && c.inFlight > 0 {
			return false
		}
		w.spare = handlers[spec.ID].local(c, w.spare[:0], args)
		if c.reply(w.spare); cap(w.spare) > keptScratch {
			w.spare = nil
		}
		return true
	}
	if at, whole := c.goesWhole(spec, args, false); whole && !c.sawHeld {
		return c.forwardTo(at, spec, frame, args)
	}
	if spec.Route == command.Pop && c.mayPopAtOnce(args) {
		return c.popAtOnce(spec, args)
	}
	return c.start(spec, c.plan(spec, args, false))
}

// forwardTo is forward for a link that may not be ready, and a client in any mode.
func (c *client) forwardTo(at target, spec *command.Spec, frame []byte, args [][]byte) bool {
	w := c.worker
	key := args[w.positions[0]]
	l, failure := c.lane.at(at.position)
	if failure == "" {
		if replica := c.replicaFor(l, spec); replica != nil {
			l = replica
		} else if failure = l.prepare(); failure == "" && l.state != linkReady {
			c.await(l)
			return false
		}
	}
	if failure == "" && spec.Route == command.Script {
		return c.forwardScript(l, spec, frame, args)
	}
	if failure == "" && !c.special && !w.routing.retain {
		c.forward(l, spec, frame, args, key)
		return true
	}
	r := c.expectReply(spec)
	if failure == "" && w.meter.due() {
		r.special, r.sampledKey = true, w.sample(key, l.shard.Name)
	}
	c.gate = at.slot != noSlot && len(w.positions) > 1
	c.transmit(l, r, frame, failure)
	return true
}

// transmit sends a request on the client's behalf, or fails it if failure is not empty.
func (c *client) transmit(l *link, r *request, frames []byte, failure string) {
	routing := c.worker.routing
	if r.preamble > 0 && failure == "" && !l.runsTransactions() {
		failure = fmt.Sprintf("NOPERM this needs MULTI, which shard %q does not allow the proxy's user", l.shard.Name)
	}
	missable := routing.misses != nil && l != nil && r.preamble == 0 && isPlainRead(r.spec) && r.limit == 0
	if missable || routing.topology != nil {
		r.retain(frames, c.protocol)
		r.missable = missable
	}
	if failure != "" {
		if l != nil {
			l.traffic[r.class].Failures++
		}
		c.worker.failRequest(r, failure)
		return
	}
	if c.tracker != nil && l.lane != nil && !l.key.tracked {
		c.tracker.beforeCommand(l)
	}
	if len(frames) > smallFrame {
		c.shrinkWindow(len(frames))
	}
	l.send(r, frames)
}

func isPlainRead(spec *command.Spec) bool {
	return spec != nil && spec.Flags.Has(command.ReadOnly) && len(spec.KeySpecs) > 0 && spec.Route != command.Script && !spec.Flags.Has(command.Blocking)
}

// replicaFor returns a link to a replica that may take this read, or nil. A client with requests in flight stays
// with the primary unless they are reads too.
func (c *client) replicaFor(primary *link, spec *command.Spec) *link {
	r := c.worker.routing
	if !r.ReplicaReads || !isPlainRead(spec) || c.special || len(c.watches) > 0 || r.view != nil && r.view.Resharding {
		return nil
	}
	for earlier := c.head; earlier != nil; earlier = earlier.next {
		if !earlier.done && earlier.class != stats.Read {
			return nil
		}
	}
	shard := primary.shard.Replica()
	if shard == nil {
		return nil
	}
	l := c.lane.linkTo(shard, primary.position)
	if !l.replica {
		l.replica, l.unfenced, l.fence = true, true, r.fence
	}
	if l.prepare(); l.state != linkReady {
		return nil
	}
	return l
}

// locate returns where key lives, and notes if it must wait.
func (c *client) locate(db int, key []byte) target {
	r := c.worker.routing
	if !r.settled || r.holding && r.view.Held(db, key) {
		c.sawHeld = true
	}
	return r.locate(db, key)
}

// hold has the client woken by the next routing. It returns an error reply instead once it has waited too long.
func (c *client) hold() (failure string) {
	w := c.worker
	if c.heldSince == 0 {
		c.heldSince = w.loop.Now() + 1
	} else if w.loop.Now()-c.heldSince > w.routing.Timeout+placementPatience {
		c.heldSince = 0
		if w.routing.holding {
			return "TRYAGAIN the key is being moved to another shard"
		}
		return "LOADING the proxy has yet to learn where keys are"
	}
	w.held[c] = struct{}{}
	return ""
}
