package proxy

import (
	"slices"
	"strconv"

	"github.com/ringside-proxy/ringside/internal/resp"
)

var (
	multiFrame = resp.AppendStrings(nil, "MULTI")
	execFrame  = resp.AppendStrings(nil, "EXEC")
)

// batch is commands for one shard to run as a transaction. The zero value is empty.
type batch struct {
	frames []byte // start with MULTI, unless empty
	count  int
}

func (b *batch) add(args [][]byte) {
	b.frames = slices.Grow(b.frames, len(multiFrame)+framedLength(args)+len(execFrame))
	b.addFrame(nil)
	b.frames = resp.AppendCommand(b.frames, args)
}

func (b *batch) addFrame(frame []byte) {
	if len(b.frames) == 0 {
		b.frames = append(b.frames, multiFrame...)
	}
	b.frames = append(b.frames, frame...)
	b.count++
}

func (b *batch) transaction(at target, db int) part {
	if len(b.frames) == 0 {
		b.frames = append(b.frames, multiFrame...)
	}
	return part{target: at, db: db, frames: append(b.frames, execFrame...), preamble: b.count + 1, several: true}
}

// part returns the commands, of which there must be some, for an atomic plan. The last one's reply counts.
func (b *batch) part(at target, db int) part {
	return part{target: at, db: db, frames: b.frames[len(multiFrame):], preamble: b.count - 1}
}

// transact runs b on the shard of key, and returns the reply to EXEC.
func (t *task) transact(db int, key []byte, b batch) []byte {
	return t.do(func() plan { return plan{parts: []part{b.transaction(t.locate(db, key), db)}} })
}

// pick returns one command's reply out of those to EXEC, or the reason that there is none.
func pick(elements [][]byte, execReply []byte, index int) []byte {
	switch {
	case index < len(elements):
		return elements[index]
	case resp.IsError(execReply):
		return execReply
	}
	return errorReply("EXECABORT a watched key changed after another shard had run its part of the transaction; this part did not run")
}

func selectFrame(db int) []byte { return resp.AppendStrings(nil, "SELECT", strconv.Itoa(db)) }

// bundle groups parts into one transaction for each target, to be sent on database db. A part that can go anywhere joins
// the first that cannot. unbundle turns the transactions' replies into one for each part.
func bundle(parts []part, db int) (bundles []part, unbundle func(execReplies [][]byte) [][]byte) {
	type group struct {
		batch
		at target
		db int
	}
	type place struct{ group, index int }
	var groups []*group
	places, groupOf := make([]place, len(parts)), map[target]int{}
	fixed := slices.IndexFunc(parts, func(p part) bool { return p.target != anyTarget })
	for i, part := range parts {
		if part.target == anyTarget && fixed >= 0 {
			part.target = parts[fixed].target
		}
		index, known := groupOf[part.target]
		if !known {
			index, groupOf[part.target], groups = len(groups), len(groups), append(groups, &group{at: part.target, db: db})
		}
		g := groups[index]
		if g.db != part.db {
			g.db = part.db
			g.addFrame(selectFrame(g.db))
		}
		g.count += part.preamble
		places[i] = place{index, g.count}
		g.addFrame(part.frames)
	}
	for _, g := range groups {
		if g.db != db {
			g.addFrame(selectFrame(db))
		}
		bundles = append(bundles, g.transaction(g.at, db))
	}
	return bundles, func(execReplies [][]byte) [][]byte {
		elements := make([][][]byte, len(execReplies))
		for i, reply := range execReplies {
			elements[i] = elementsOf(reply)
		}
		replies := make([][]byte, len(places))
		for i, p := range places {
			replies[i] = pick(elements[p.group], execReplies[p.group], p.index)
		}
		return replies
	}
}

// asTransactions returns a plan that runs the parts of p for each shard together.
func (c *client) asTransactions(p plan) plan {
	bundles, unbundle := bundle(p.parts, c.db)
	return plan{refusal: p.refusal, parts: bundles, merge: func(out []byte, replies [][]byte) []byte { return p.finish(out, unbundle(replies)) }}
}
