package proxy

import (
	"maps"
	"slices"

	"github.com/ringside-proxy/ringside/engine"
	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// stages is a command that reads from some shards to work out what to write on others. Inside a transaction the
// reading is done beforehand, so that the writes can join the other commands for their shards.
type stages struct {
	read func(c *client) plan
	// decide gets the replies to the parts of read, and may wait. It returns the maker of the plan that takes effect,
	// or nil if the command's own run must do the work.
	decide func(t *task, replies [][]byte) (effect func() plan)
	// exclusive has this proxy's commands of the kind take turns.
	exclusive bool
}

func (s *stages) plan() plan { return plan{stages: s, run: s.run, movesData: true} }

func (s *stages) run(t *task) []byte {
	if s.exclusive {
		defer t.lock(nil)()
	}
	for {
		reading := t.prepare(func() plan { return s.read(t.client) })
		if reading.refusal != "" {
			return errorReply(reading.refusal)
		}
		layout := t.worker.routing.layout
		if effect := t.prepare(s.decide(t, t.send(reading))); t.worker.routing.placesAsIn(layout) {
			return t.conclude(effect, t.send(effect))
		}
	}
}

// answering is the effect of a command that has nothing to write.
func answering(reply []byte) func() plan {
	return func() plan { return plan{merge: func(out []byte, _ [][]byte) []byte { return append(out, reply...) }} }
}

// stage works out the effects of a round's steps, up to the first whose effect cannot be known beforehand.
func (t *task) stage(round []*step) (refusal string) {
	defer t.restoreDatabase(t.db)
	ahead := pendingWrites{byKey: map[string][]int{}}
	for _, s := range round {
		if s.awaitsStaging() {
			t.db = s.db
			reading := t.prepare(func() plan { return s.plan.stages.read(t.client) })
			if s.layout = t.worker.routing.layout; reading.refusal != "" {
				return reading.refusal
			}
			if replies, known := t.foresee(reading, &ahead); known {
				s.effect = s.plan.stages.decide(t, replies)
			}
			if s.unstaged = s.effect == nil; s.unstaged {
				break
			}
		}
		ahead.add(s)
	}
	return ""
}

// pendingWrites is the steps of a round that write, and have yet to run.
type pendingWrites struct {
	steps  []*step
	byKey  map[string][]int // the steps that write each key, in whichever database
	opaque []target         // where a step may write keys that it does not name
}

func (w *pendingWrites) add(s *step) {
	if !mayWrite(s.spec) {
		return
	}
	s.spec.EachKey(s.args, func(position int, flags command.KeyFlags) {
		if key := string(s.args[position]); !flags.Has(command.KeyRO) {
			w.byKey[key] = append(w.byKey[key], len(w.steps))
		}
	})
	if s.spec.Route == command.Script || len(s.spec.KeySpecs) == 0 {
		for _, part := range s.plan.parts {
			w.opaque = append(w.opaque, part.target)
		}
	}
	w.steps = append(w.steps, s)
}

// causes returns, in order, the steps on which the contents of keys depend, and every key that they involve.
func (w *pendingWrites) causes(keys [][]byte) (steps []*step, involved [][]byte) {
	seenKeys, seenSteps := map[string]bool{}, map[int]bool{}
	for i := 0; i < len(keys); i++ {
		if seenKeys[string(keys[i])] {
			continue
		}
		seenKeys[string(keys[i])], involved = true, append(involved, keys[i])
		for _, index := range w.byKey[string(keys[i])] {
			if !seenSteps[index] {
				seenSteps[index] = true
				keys = appendKeys(keys, w.steps[index].spec, w.steps[index].args)
			}
		}
	}
	for _, index := range slices.Sorted(maps.Keys(seenSteps)) {
		steps = append(steps, w.steps[index])
	}
	return steps, involved
}

func appendKeys(keys [][]byte, spec *command.Spec, args [][]byte) [][]byte {
	spec.EachKey(args, func(position int, _ command.KeyFlags) { keys = append(keys, args[position]) })
	return keys
}

// namesItsKeys reports whether a command uses only the keys in its arguments, in the client's database.
func namesItsKeys(spec *command.Spec, args [][]byte) bool {
	named := spec.Route != command.Script && (spec.Route != command.Copy || copiesInPlace(spec, args))
	if spec.Route == command.Sort {
		command.ParseSort(args, func([]byte) { named = false })
	}
	return named
}

// foresee returns the replies that a plan, prepared in this turn, would get once the pending writes have run.
// Where they matter, they are rehearsed in a scratch engine, on copies of the keys involved.
func (t *task) foresee(reading plan, pending *pendingWrites) (replies [][]byte, known bool) {
	var reads [][][]byte
	var keys [][]byte
	for _, part := range reading.parts {
		args := argumentsOf(part.frames)
		spec := command.Lookup(args)
		if !namesItsKeys(spec, args) && len(pending.steps) > 0 {
			return nil, false
		}
		reads, keys = append(reads, args), appendKeys(keys, spec, args)
	}
	causes, keys := pending.causes(keys)
	if slices.ContainsFunc(keys, func(key []byte) bool { return slices.Contains(pending.opaque, t.locate(t.db, key)) }) ||
		slices.ContainsFunc(causes, func(s *step) bool { return s.db != t.db || !s.repeatable() }) {
		return nil, false
	} else if len(causes) == 0 {
		return t.send(reading), true
	}
	expiry, protocol := t.worker.routing.expiry(), t.protocol
	dumps := t.send(t.prepare(func() plan {
		p := plan{limit: t.worker.routing.Limits.CrossShardBytes}
		for _, key := range keys {
			p.parts = append(p.parts, t.planDump(address{t.db, key}, expiry).parts...)
		}
		return p
	}))
	if firstError(dumps...) != nil {
		return nil, false
	}
	rehearse := func(scratch *engine.Session) (failure []byte) {
		for i, key := range keys {
			if restore := expiry.restoring(dumps[2*i:], key, false); restore != nil {
				if failure = firstError(scratch.Execute(nil, restore)); failure != nil {
					return failure
				}
			}
		}
		// Inside MULTI a blocking command does not wait.
		scratch.Execute(nil, argumentsOf(multiFrame))
		for _, s := range causes {
			scratch.Execute(nil, s.args)
		}
		for _, args := range reads {
			scratch.Execute(nil, args)
		}
		reply := scratch.Execute(nil, argumentsOf(execFrame))
		if !resp.IsError(reply) {
			replies = elementsOf(reply)[len(causes):]
		}
		return firstError(reply)
	}
	t.offLoop(t.worker.proxy.bounded(func() { known = inScratch(engine.Options{}, protocol, rehearse) == nil }))
	return replies, known
}

// repeatable reports whether a scratch engine that has the step's keys would do what its shard will.
func (s *step) repeatable() bool {
	return engine.Supports(s.spec) && namesItsKeys(s.spec, s.args) && !slices.Contains(s.spec.Tips, "nondeterministic_output")
}
