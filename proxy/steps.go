package proxy

import (
	"fmt"
	"slices"

	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// A transaction that is watched, spans shards, or has commands that the proxy answers is planned command by command,
// and runs as one transaction on each shard. That is a round, and most need only one.
//
// A move between shards cannot be inside a round, since it must know that its write stands before it deletes. It runs
// after the round that has the commands before it, and those that follow it on its two shards make the next.

// step is one queued command.
type step struct {
	spec  *command.Spec
	args  [][]byte
	db    int
	plan  plan
	reply []byte

	// For a command with stages: the result of decide and the layout that it holds for, or that it cannot be had.
	effect   func() plan
	layout   uint64
	unstaged bool
}

func (tx *transaction) steps() []*step {
	all, steps := make([]step, len(tx.specs)), make([]*step, len(tx.specs))
	_, rest := resp.Cut(tx.frames)
	for i, spec := range tx.specs {
		var frame []byte
		frame, rest = resp.Cut(rest)
		all[i], steps[i] = step{spec: spec, args: argumentsOf(frame)}, &all[i]
	}
	return steps
}

func (s *step) awaitsStaging() bool { return s.plan.stages != nil && !s.unstaged }

func (s *step) divides() bool { return s.plan.movesData && !s.awaitsStaging() }

func (t *task) execInSteps() []byte {
	defer t.discard()
	steps := t.transaction.steps()
	if failure := t.vetScripts(steps); failure != nil {
		return failure
	}
	for rest, first := steps, true; first || len(rest) > 0; first = false {
		round, later, replies, failure := t.runRound(rest, first)
		if failure != nil && first {
			return failure
		} else if failure != nil {
			for _, s := range rest {
				s.reply = failure
			}
			break
		}
		for _, s := range round {
			n := len(s.plan.parts)
			s.reply, replies = t.conclude(s.plan, replies[:n]), replies[n:]
		}
		rest = later
	}
	out := resp.AppendArray(nil, len(steps))
	for _, s := range steps {
		out = append(out, s.reply...)
	}
	return out
}

func (t *task) vetScripts(steps []*step) (failure []byte) {
	defer t.restoreDatabase(t.db)
	for _, s := range steps {
		if t.followSelect(s); s.spec.Route == command.Script && failure == nil {
			failure = t.vet(s.spec, s.args)
		}
	}
	return failure
}

// followSelect has the steps after s planned on the database that they will run on, until restoreDatabase.
func (t *task) followSelect(s *step) {
	if s.spec == selectSpec {
		if db, failure := t.parseDatabase(s.args[1]); failure == "" {
			t.db = db
		}
	}
}

func (t *task) restoreDatabase(db int) {
	t.db = db
	t.refresh()
}

// runRound runs as many of steps as can go together, and returns the replies to their parts. If none has run, failure says why.
func (t *task) runRound(steps []*step, first bool) (round, later []*step, replies [][]byte, failure []byte) {
	for locked := false; ; {
		var unbundle func([][]byte) [][]byte
		p := t.prepare(func() (p plan) {
			if round, later, p.refusal = t.planRound(steps, first); p.refusal == "" {
				var parts []part
				for _, s := range round {
					parts = append(parts, s.plan.parts...)
				}
				// Links for WATCH are on database 0.
				p.parts, unbundle = bundle(parts, t.db*oneIf(len(t.watches) == 0))
			}
			return p
		})
		if p.refusal != "" {
			return nil, nil, nil, errorReply(p.refusal)
		}
		if slices.ContainsFunc(round, (*step).awaitsStaging) {
			if !locked && slices.ContainsFunc(round, func(s *step) bool { return s.awaitsStaging() && s.plan.stages.exclusive }) {
				locked = true
				defer t.lock(nil)()
			}
			if refusal := t.stage(round); refusal != "" {
				return nil, nil, nil, errorReply(refusal)
			}
			continue
		}
		execReplies, aborted := t.commit(p)
		if aborted {
			return nil, nil, nil, t.protocol.AppendNullArray(nil)
		} else if first && len(execReplies) > 0 && !slices.ContainsFunc(execReplies, func(reply []byte) bool { return !resp.IsError(reply) }) {
			return nil, nil, nil, execReplies[0]
		}
		return round, later, unbundle(execReplies), nil
	}
}

// planRound plans the next round. The first also judges the whole transaction, so that it is refused before any of it runs.
func (t *task) planRound(steps []*step, first bool) (round, later []*step, refusal string) {
	defer t.restoreDatabase(t.db)
	var reach reach
	for _, w := range t.watches {
		reach.note(w.key, w.at)
	}
	for i, s := range steps {
		if t.planStep(s, &reach); hasCode(errorReply(s.plan.refusal), "CROSSSLOT") {
			return nil, nil, s.plan.refusal
		} else if !first && s.divides() {
			return steps[:i+1], steps[i+1:], ""
		}
		t.followSelect(s)
	}
	if first && reach.spans != "" && (reach.writes || len(t.watches) > 0) && !t.relaxed() {
		return nil, nil, t.crossShard(reach.spans, true)
	}
	round, later = t.aroundMoves(steps)
	return round, later, ""
}

func (t *task) planStep(s *step, reach *reach) {
	if s.db = t.db; s.effect != nil && t.worker.routing.placesAsIn(s.layout) {
		s.plan = s.effect()
	} else {
		s.effect, s.plan = nil, t.plan(s.spec, s.args, true)
	}
	reach.add(t.client, s)
	if t.worker.routing.topology != nil && slices.ContainsFunc(s.plan.parts, func(p part) bool { return p.slot == noSlot && p.position >= 0 }) {
		// A node's transactions are by slot, and a command for the whole node belongs to none of them.
		s.plan = plan{movesData: true, run: func(t *task) []byte { return t.do(func() plan { return t.plan(s.spec, s.args, true) }) }}
	}
}

// aroundMoves divides planned steps into those that need not wait for a move, and those that must.
func (t *task) aroundMoves(steps []*step) (round, later []*step) {
	start := slices.IndexFunc(steps, (*step).divides)
	if start < 0 {
		return steps, nil
	}
	round = slices.Clone(steps[:start])
	closed := map[target]bool{}
	for i, s := range steps[start:] {
		var targets []target
		for _, position := range s.spec.Keys(nil, s.args) {
			targets = append(targets, t.locate(s.db, s.args[position]))
		}
		// Its keys do not tell where such a command acts, so nothing passes it.
		if len(targets) == 0 || s.spec.Route == command.Copy {
			passed := start + i + oneIf(i == 0)
			return append(round, steps[start+i:passed]...), append(later, steps[passed:]...)
		}
		waits := slices.ContainsFunc(targets, func(at target) bool { return closed[at] })
		if waits {
			later = append(later, s)
		} else {
			round = append(round, s)
		}
		for _, at := range targets {
			closed[at] = closed[at] || waits || s.divides()
		}
	}
	return round, later
}

// reach is what a transaction touches.
type reach struct {
	writes bool
	seen   bool
	key    []byte
	at     target
	spans  string // the subject of a refusal, once it has left one shard
}

func (r *reach) note(key []byte, at target) {
	if !r.seen {
		r.seen, r.key, r.at = true, key, at
	} else if at != r.at && r.spans == "" {
		r.spans = fmt.Sprintf("keys %.100q and %.100q are", r.key, key)
	}
}

func (r *reach) add(c *client, s *step) {
	r.writes = r.writes || mayWrite(s.spec) && len(s.spec.KeySpecs) > 0 || s.spec.Categories.Has(command.CategoryKeyspace) && s.spec.Flags.Has(command.Write)
	s.spec.EachKey(s.args, func(position int, _ command.KeyFlags) { r.note(s.args[position], c.locate(c.db, s.args[position])) })
	if spansKeyspace(s.spec) {
		for _, part := range s.plan.parts {
			r.note([]byte("("+s.spec.Name+")"), part.target)
		}
	} else if s.plan.movesData && s.spec.Route == command.Copy && r.spans == "" {
		r.spans = fmt.Sprintf("key %.100q and its copy are", s.args[1])
	}
}

func mayWrite(spec *command.Spec) bool {
	return spec.Flags.Has(command.Write) || spec.Route == command.Script && !spec.Flags.Has(command.ReadOnly)
}

// spansKeyspace reports whether a command acts on keys without naming any, as KEYS and FLUSHDB do.
func spansKeyspace(spec *command.Spec) bool {
	return spec.Categories.Has(command.CategoryKeyspace) && len(spec.KeySpecs) == 0
}
