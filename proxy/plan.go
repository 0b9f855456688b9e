package proxy

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/stats"
)

// plan is a way to run one command under the current routing. Making one changes nothing, so it can be thrown away.
type plan struct {
	refusal string // the error reply; nothing runs

	parts []part
	// merge builds the reply from those of the parts. If nil, the only part's reply is passed on.
	merge func(out []byte, replies [][]byte) []byte
	// tolerant gives merge the error replies too. Otherwise the first of them is the command's reply.
	tolerant  bool
	atomic    bool // the parts for each shard form a transaction
	publishes bool
	gates     bool // later commands wait for the reply
	limit     int  // on the length of all replies together, if not 0
	// offLoopFrom, if not 0, is the length of the replies from which merge takes too long for the loop.
	// It then touches nothing of the client's.
	offLoopFrom int
	// sequel sees the merged reply of a plan that gates, and may return a task to produce another instead.
	sequel func(reply []byte) func(*task) []byte

	run       func(*task) []byte // instead of parts, for a command of several steps
	movesData bool               // run reads or writes keys
	stages    *stages            // if not nil, a way to do the same inside a transaction
}

// part is a command, or a transaction, for one shard.
type part struct {
	target
	db       int
	frames   []byte
	preamble int  // commands before the one whose reply counts
	several  bool // has more than one key

	link    *link
	failure string
}

func refuse(text string) plan { return plan{refusal: text} }

func (c *client) partFor(at target, frames []byte) part {
	return part{target: at, db: c.db, frames: frames}
}

// framing is enough for the header and end of any argument.
const framing = 16

func framedLength(args [][]byte) int { return totalLength(args) + (len(args)+1)*framing }

func commandFrame(args ...[]byte) []byte {
	return resp.AppendCommand(make([]byte, 0, framedLength(args)), args)
}

// keyFrame builds a command from a name, a key and further words.
func keyFrame(name string, key []byte, words ...string) []byte {
	frame := resp.AppendBulk(resp.AppendBulkString(resp.AppendArray(make([]byte, 0, len(key)+64), 2+len(words)), name), key)
	for _, word := range words {
		frame = resp.AppendBulkString(frame, word)
	}
	return frame
}

// goesWhole reports whether a command with keys at the worker's positions can be forwarded as it is, and where.
func (c *client) goesWhole(spec *command.Spec, args [][]byte, inExec bool) (at target, whole bool) {
	if len(c.worker.positions) == 0 || spec.Route == command.Local {
		return at, false
	}
	at, stray := c.together(args, c.worker.positions)
	switch {
	case stray != 0:
		return at, false
	case spec.Flags.Has(command.Blocking):
		return at, inExec || !mayBlock(spec, args)
	case spec.Route == command.Sort:
		return at, c.strayPattern(at, args) == nil
	case spec.Route == command.Copy:
		return at, copiesInPlace(spec, args)
	}
	return at, !inExec || !callsByDigest(spec)
}

// together returns the target of the first key, and the position of a key that lives elsewhere, or 0.
func (c *client) together(args [][]byte, positions []int) (at target, stray int) {
	at = c.locate(c.db, args[positions[0]])
	for _, position := range positions[1:] {
		if c.locate(c.db, args[position]) != at {
			return at, position
		}
	}
	return at, 0
}

// plan works out how to run a command. It keeps nothing of args.
func (c *client) plan(spec *command.Spec, args [][]byte, inExec bool) plan {
	w := c.worker
	w.positions = spec.Keys(w.positions[:0], args)
	at, whole := c.goesWhole(spec, args, inExec)
	switch {
	case whole:
		return plan{parts: []part{{target: at, db: c.db, frames: commandFrame(args...), several: len(w.positions) > 1}}}
	case spec.Route == command.Gather || spec.Route == command.Sum || spec.Route == command.Scatter:
		return c.planSplit(spec, args)
	}
	args = cloneArguments(args)
	if spec.ID >= 0 {
		switch h := handlers[spec.ID]; {
		case h.local != nil:
			return plan{merge: func(out []byte, _ [][]byte) []byte { return h.local(c, out, args) }}
		case h.plan != nil:
			return h.plan(c, args, inExec)
		case h.task != nil:
			return plan{run: func(t *task) []byte { return h.task(t, args) }}
		}
	}
	switch keys := slices.Clone(w.positions); {
	case spec.Route == command.Script:
		return c.planScript(spec, args, keys)
	case len(keys) > 0:
		return c.planAcross(spec, args, keys)
	case spec.ID < 0:
		return refuse("ERR the proxy cannot tell which shard this use of '" + spec.Name + "' is for")
	}
	// It has no keys, or is so malformed that any shard will say why.
	return c.planAnywhere(args)
}

func (c *client) planAnywhere(args [][]byte) plan {
	c.sawHeld = c.sawHeld || !c.worker.routing.settled
	return plan{parts: []part{c.partFor(anyTarget, commandFrame(args...))}}
}

// planAcross plans a command whose keys are on several shards, or that blocks.
func (c *client) planAcross(spec *command.Spec, args [][]byte, keys []int) plan {
	_, stray := c.together(args, keys)
	switch {
	case spec.Route == command.Sort:
		return c.planSort(args, keys)
	case spec.Route == command.Copy:
		return c.planCopy(spec, args)
	case spec.Route == command.SetIfAll:
		return c.planSetIfAll(spec, args, keys)
	case stray != 0 && (spec.Route == command.OneShard || spec.Route == command.Move && !c.relaxed()):
		return refuse(c.crossSlot(args[keys[0]], args[stray], spec.Route == command.Move))
	case spec.Route == command.Combine:
		return c.planCombine(spec, args, keys)
	case spec.Route == command.Store:
		return storeStages(spec, args, keys).plan()
	case spec.Name == "xread" && (c.transaction != nil || !mayBlock(spec, args)):
		return c.planStreams(args, keys)
	case spec.Name == "xreadgroup" && c.transaction != nil:
		return groupStages(args, keys).plan()
	}
	inExec := c.transaction != nil
	return plan{movesData: true, run: func(t *task) []byte {
		if inExec || !mayBlock(spec, args) {
			return t.attempt(spec, args, keys)
		}
		return t.block(spec, args, keys)
	}}
}

func (c *client) relaxed() bool { return c.worker.routing.CrossShard == config.Relaxed }

// crossSlot returns the refusal for two keys that live apart.
func (c *client) crossSlot(first, second []byte, relaxable bool) string {
	return c.crossShard(fmt.Sprintf("keys %.100q and %.100q are", first, second), relaxable)
}

func (c *client) crossShard(subject string, relaxable bool) string {
	c.worker.count(stats.CrossShard)
	ways := "on different shards: give them one {tag}, or pin their prefix or database to a shard (placement.pins)"
	if c.worker.routing.topology != nil {
		ways = "in different Cluster slots: give them one {tag}"
	}
	refusal := "CROSSSLOT " + subject + " " + ways + "; cross_shard: relaxed does not cover this"
	if relaxable {
		refusal = "CROSSSLOT " + subject + " " + ways + ", or set cross_shard: relaxed"
	}
	// Frameworks often swallow the error.
	c.worker.proxy.refusalLog.Do(func() { c.worker.proxy.logger.Warn("refused a command", "client", c.address(), "reply", refusal) })
	return refusal
}

func cloneArguments(args [][]byte) [][]byte {
	data, cloned := bytes.Join(args, nil), make([][]byte, len(args))
	for i, arg := range args {
		cloned[i], data = data[:len(arg):len(arg)], data[len(arg):]
	}
	return cloned
}

// connect finds the links of a plan's parts. It reports false, and has the client woken later, if the plan must wait.
// If a part cannot be sent, the plan is refused before any is.
func (c *client) connect(spec *command.Spec, p *plan) bool {
	if c.sawHeld {
		p.refusal = c.hold()
		return p.refusal != ""
	}
	var awaited *link
	for i := range p.parts {
		part := &p.parts[i]
		if lane := c.lane; part.link == nil {
			if part.db != lane.db {
				lane = c.laneFor(part.db)
			}
			part.link, part.failure = lane.at(part.position)
		}
		if part.failure == "" {
			part.failure = part.link.prepare()
		}
		if part.failure == "" && part.link.state != linkReady {
			awaited = part.link
		} else if part.failure != "" && !p.tolerant && (c.worker.routing.misses == nil || !isPlainRead(spec)) {
			if p.refusal = part.failure; part.link != nil {
				part.link.traffic[classOf(spec)].Failures++
			}
			return true
		}
	}
	if awaited != nil {
		c.await(awaited)
	}
	return awaited == nil
}

// start runs a plan as the client's next command, if it can start now.
func (c *client) start(spec *command.Spec, p plan) bool {
	if p.run != nil {
		return c.startTask(spec, p.run)
	}
	// Subscribers expect to find what was written before a message, whichever shard that went to.
	if p.publishes && c.tail != nil && !c.tail.publishes {
		return false
	}
	if p.atomic {
		p = c.asTransactions(p)
	}
	if !c.connect(spec, &p) {
		return false
	} else if p.refusal != "" {
		return c.replyError(p.refusal)
	}
	slot := c.expectReply(spec)
	c.gate = p.gates
	for _, part := range p.parts {
		// A Cluster may turn several keys down for a while, and no later command may overtake them.
		c.gate = c.gate || part.several && part.slot != noSlot
	}
	if p.merge == nil {
		part := p.parts[0]
		if p.publishes {
			slot.special, slot.publishes = true, true
		}
		c.sendPart(slot, part)
	} else {
		c.gather(spec, p, slot, nil)
	}
	return true
}

func (c *client) sendPart(r *request, part part) {
	if part.preamble > 0 {
		r.special, r.preamble = true, part.preamble
	}
	c.transmit(part.link, r, part.frames, part.failure)
}

func (p *plan) leavesLoop(replyBytes int) bool {
	return p.offLoopFrom > 0 && replyBytes >= p.offLoopFrom
}

// finish appends the command's reply, given those of the parts.
func (p *plan) finish(out []byte, replies [][]byte) []byte {
	if p.refusal != "" {
		return resp.AppendError(out, p.refusal)
	} else if p.merge == nil {
		return append(out, replies[0]...)
	} else if failure := firstError(replies...); failure != nil && !p.tolerant {
		return append(out, failure...)
	}
	return p.merge(out, replies)
}
