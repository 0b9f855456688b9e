package proxy

import (
	"slices"
	"strconv"

	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/ring"
)

// split divides a command whose keys are at these positions, each followed by step-1 more arguments, into one for each target.
// It also returns the part that each key went to. With counted, the argument before the keys is their number.
func (c *client) split(args [][]byte, keys []int, step int, counted bool) (parts []part, partOfKey []int32) {
	w := c.worker
	groups := len(w.routing.shards)
	if w.routing.topology != nil {
		groups = ring.SlotCount
	}
	if len(w.partOf) <= groups {
		w.partOf = make([]int, groups+1)
	}
	groupOf := func(at target) int { return max(at.slot, min(at.position, groups-1)*oneIf(at.slot == noSlot)) + 1 }
	type tally struct{ keys, bytes int }
	var few [8]tally
	tallies := few[:0]
	parts, partOfKey = make([]part, 0, min(len(keys), groups+1, 16)), make([]int32, len(keys))
	for i, position := range keys {
		at := c.locate(c.db, args[position])
		known := &w.partOf[groupOf(at)]
		if *known == 0 {
			parts, tallies = append(parts, part{target: at, db: c.db}), append(tallies, tally{})
			*known = len(parts)
		}
		partOfKey[i] = int32(*known - 1)
		tallies[*known-1].keys++
		for _, arg := range args[position : position+step] {
			tallies[*known-1].bytes += len(arg) + framing
		}
	}
	head, tail := args[:keys[0]], args[keys[len(keys)-1]+step:]
	total := 0
	for _, tally := range tallies {
		total += tally.bytes + 2*framing + len(head[0])
	}
	space := make([]byte, total)
	for i, tally := range tallies {
		w.partOf[groupOf(parts[i].target)] = 0
		size := tally.bytes + 2*framing + len(head[0])
		frames := resp.AppendArray(space[:0:size], len(head)+tally.keys*step+len(tail))
		space = space[size:]
		frames = appendArguments(frames, head[:len(head)-oneIf(counted)])
		if counted {
			frames = resp.AppendBulkInt(frames, int64(tally.keys))
		}
		parts[i].frames, parts[i].several = frames, tally.keys > 1
	}
	for i, position := range keys {
		part := &parts[partOfKey[i]]
		part.frames = appendArguments(part.frames, args[position:position+step])
	}
	for i := range parts {
		parts[i].frames = appendArguments(parts[i].frames, tail)
	}
	if w.meter.untilSample -= len(keys) - 1; w.meter.due() {
		if i := int(w.meter.commands) % len(keys); parts[partOfKey[i]].position >= 0 {
			w.sample(args[keys[i]], w.routing.names[parts[partOfKey[i]].position])
		}
	}
	return parts, partOfKey
}

func appendArguments(frames []byte, args [][]byte) []byte {
	for _, arg := range args {
		frames = resp.AppendBulk(frames, arg)
	}
	return frames
}

// planSplit plans MGET, MSET, DEL and the like.
func (c *client) planSplit(spec *command.Spec, args [][]byte) plan {
	if (len(args)-1)%spec.KeyStep != 0 {
		return refuse(spec.ArityError())
	}
	parts, partOfKey := c.split(args, c.worker.positions, spec.KeyStep, false)
	switch spec.Route {
	case command.Gather:
		return plan{parts: parts, merge: func(out []byte, replies [][]byte) []byte { return mergeInOrder(out, replies, partOfKey) }}
	case command.Sum:
		return plan{parts: parts, merge: mergeSum}
	}
	return plan{parts: parts, merge: mergeFirst}
}

func mergeInOrder(out []byte, replies [][]byte, partOfKey []int32) []byte {
	var few [8][]byte
	rests, start := few[:0], len(out)
	for _, reply := range replies {
		_, rest := resp.Elements(reply)
		rests = append(rests, rest)
	}
	out = resp.AppendArray(out, len(partOfKey))
	for _, part := range partOfKey {
		var value []byte
		if value, rests[part] = resp.Cut(rests[part]); len(value) == 0 {
			return resp.AppendError(out[:start], "ERR a shard returned fewer values than it was asked for")
		}
		out = append(out, value...)
	}
	return out
}

func sumOf(replies [][]byte) (sum int64) {
	for _, reply := range replies {
		sum += integerOf(reply)
	}
	return sum
}

func mergeSum(out []byte, replies [][]byte) []byte { return resp.AppendInt(out, sumOf(replies)) }

func mergeFirst(out []byte, replies [][]byte) []byte { return append(out, replies[0]...) }

// planSetIfAll plans MSETNX and MSETEX.
func (c *client) planSetIfAll(spec *command.Spec, args [][]byte, keys []int) plan {
	counted, end := spec.Name == "msetex", keys[len(keys)-1]+2
	if end > len(args) {
		return refuse(spec.ArityError())
	}
	has := func(word string) bool {
		return slices.ContainsFunc(args[end:], func(arg []byte) bool { return command.Is(arg, word) })
	}
	build := func() plan {
		parts, _ := c.split(args, keys, 2, counted)
		return plan{parts: parts, merge: func(out []byte, replies [][]byte) []byte {
			if set := sumOf(replies); set != 0 && set != int64(len(replies)) {
				return resp.AppendError(out, "ERR another client changed one of the keys meanwhile; only "+strconv.FormatInt(set, 10)+" of the shards set theirs")
			}
			return mergeFirst(out, replies)
		}}
	}
	if counted && !has("nx") && !has("xx") {
		return build()
	} else if !c.relaxed() {
		_, stray := c.together(args, keys)
		return refuse(c.crossSlot(args[keys[0]], args[stray], true))
	}
	exists := [][]byte{[]byte("EXISTS")}
	for _, position := range keys {
		exists = append(exists, args[position])
	}
	read := func(c *client) plan { return c.plan(command.Lookup(exists), exists, false) }
	decide := func(_ *task, counts [][]byte) func() plan {
		if failure := firstError(counts...); failure != nil {
			return answering(failure)
		} else if sumOf(counts) != int64(len(keys)*oneIf(has("xx"))) {
			return answering(resp.AppendInt(nil, 0))
		}
		return build
	}
	return (&stages{read: read, decide: decide, exclusive: true}).plan()
}
