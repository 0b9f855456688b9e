package proxy

import (
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
)

func mayBlock(spec *command.Spec, args [][]byte) bool {
	return spec.Flags.Has(command.Blocking) && (spec.Route != command.Streams || blockOption(args) > 0)
}

// timeoutOf returns the position of a blocking command's timeout and its unit. The position is 0 if it is not known.
func timeoutOf(spec *command.Spec, args [][]byte) (position int, unit time.Duration) {
	switch {
	case spec.ID < 0:
		return 0, 0
	case spec.Route == command.Streams:
		return blockOption(args), time.Millisecond
	case spec.KeySpecs[0].Counted:
		return 1, time.Second
	}
	return len(args) - 1, time.Second
}

func (t *task) deadlineAfter(timeout []byte, unit time.Duration) (deadline time.Duration, failure string) {
	count, err := strconv.ParseFloat(string(timeout), 64)
	_, whole := resp.ParseInt(timeout)
	switch {
	case unit == time.Millisecond && !whole:
		return 0, "ERR timeout is not an integer or out of range"
	case err != nil || math.IsNaN(count):
		return 0, "ERR timeout is not a float or out of range"
	case count < 0:
		return 0, "ERR timeout is negative"
	case count*float64(unit/time.Millisecond) >= math.MaxInt64:
		return 0, "ERR timeout is out of range"
	case count == 0 || count*float64(unit) >= float64(forever/2):
		return forever, ""
	}
	return t.worker.loop.Now() + time.Duration(count*float64(unit)), ""
}

// interrupted reports whether a blocked client has left or been told to stop waiting.
func (t *task) interrupted() bool {
	return t.gone() || t.unblocked != nil || t.isCancelledByShutdown()
}

// gone reports whether a reply would reach nobody. A blocked client that stops sending is about to be closed.
func (t *task) gone() bool { return t.closed || t.blocked && t.conn.Ended() }

// giveUp returns the reply for a wait that has ended with nothing.
func (t *task) giveUp() []byte {
	if t.unblocked != nil {
		return t.unblocked
	}
	return t.protocol.AppendNullArray(nil)
}

// block runs a blocking command: on a private link while its keys share a shard, and otherwise by waiting for hints.
func (t *task) block(spec *command.Spec, args [][]byte, keys []int) (reply []byte) {
	deadline := forever
	position, unit := timeoutOf(spec, args)
	if position > 0 {
		var failure string
		if deadline, failure = t.deadlineAfter(args[position], unit); failure != "" {
			return errorReply(failure)
		}
	}
	if spec.Name == "xread" {
		t.pinLatestIDs(args, keys)
	}
	started := t.worker.loop.Now()
	defer func() {
		if t.waitedLong = t.worker.loop.Now()-started > promptPop; t.gone() && spec.Route == command.Pop {
			t.putBack(spec, args, reply)
			reply = nil
		}
	}()
	for {
		l, failure := t.borrow(t.db, func() (target, bool) { at, stray := t.together(args, keys); return at, stray == 0 })
		if failure != "" {
			return errorReply(failure)
		} else if l == nil {
			break
		}
		reply, cutShort := t.blockOn(l, commandFrame(args...), deadline)
		if t.noteRedirection(reply) {
			break
		} else if !cutShort || !resp.IsNull(reply) {
			return reply
		}
		left := deadline - t.worker.loop.Now()
		if t.interrupted() || left < time.Millisecond {
			return t.giveUp()
		} else if deadline < forever {
			args[position] = strconv.AppendFloat(nil, float64(left)/float64(unit), 'f', 3*oneIf(unit == time.Second), 64)
		}
	}
	var awaited [][]byte
	for _, position := range keys[:len(keys)-oneIf(spec.Route == command.Move)] {
		awaited = append(awaited, args[position])
	}
	first := true
	return t.poll(awaited, deadline, spec.Route == command.Streams, func() []byte {
		reply := t.attempt(spec, args, keys)
		// As in Redis, a key that turns up with another type does not end the wait.
		if !first && spec.Route == command.Pop && hasCode(reply, "WRONGTYPE") {
			reply = t.protocol.AppendNull(nil)
		}
		first = false
		return reply
	})
}

// blockOn sends a blocking command over l and gives l back. If the client or the placement cannot wait any longer,
// the command is cut short, and may still have got something.
func (t *task) blockOn(l *link, frame []byte, deadline time.Duration) (reply []byte, cutShort bool) {
	w := t.worker
	defer w.giveBack(l)
	if t.interrupted() {
		return t.protocol.AppendNullArray(nil), true
	}
	stale := false
	l.onStale = func() { stale = true; t.resume() }
	l.patientTil = deadline
	r := w.newRequest(t.client, t.spec)
	r.special, r.then = true, func(answer []byte) { reply = slices.Clone(answer); t.resume() }
	l.send(r, frame)
	t.setBlocked(true)
	answered := func() bool { return reply != nil }
	t.waitUntil(forever, func() bool { return answered() || stale || t.interrupted() })
	cutShort, l.patientTil = !answered(), w.loop.Now()
	for !answered() {
		shared := w.lane(l.key).linkTo(l.shard, l.position)
		if l.id == 0 || resp.IsError(t.onLink(shared, resp.AppendStrings(nil, "CLIENT", "UNBLOCK", strconv.FormatInt(l.id, 10)), 0)) {
			if !answered() {
				l.hangUp()
				return t.protocol.AppendNullArray(nil), true
			}
		}
		// The command may not have reached the server yet.
		t.waitUntil(w.loop.Now()+regreetPause, answered)
	}
	return reply, cutShort
}

// pinLatestIDs replaces each $ with the ID that it means now, so that asking again later misses no entry.
func (t *task) pinLatestIDs(args [][]byte, keys []int) {
	var latest []int
	for _, position := range keys {
		if string(args[position+len(keys)]) == "$" {
			latest = append(latest, position)
		}
	}
	if len(latest) == 0 {
		return
	}
	replies := t.send(t.prepare(func() (p plan) {
		for _, position := range latest {
			p.parts = append(p.parts, t.partFor(t.locate(t.db, args[position]), keyFrame("XREVRANGE", args[position], "+", "-", "COUNT", "1")))
		}
		return p
	}))
	for i, reply := range replies {
		if n, _ := resp.Elements(reply); n == 0 {
			args[latest[i]+len(keys)] = []byte("0-0")
		} else if n > 0 {
			args[latest[i]+len(keys)] = resp.Payload(firstElement(firstElement(reply)))
		}
	}
}

// attempt runs a command whose keys may be on several shards, without waiting.
func (t *task) attempt(spec *command.Spec, args [][]byte, keys []int) []byte {
	switch _, stray := t.together(args, keys); {
	case spec.Name == "xread":
		return t.do(func() plan { return t.planStreams(args, keys) })
	case spec.Name == "xreadgroup":
		return groupStages(args, keys).run(t)
	case spec.Route == command.Pop:
		return t.popFirst(spec, args, keys)
	case spec.Route == command.Move && stray != 0 && t.relaxed():
		return t.move(spec, args)
	}
	return t.do(func() plan {
		at, stray := t.together(args, keys)
		if stray != 0 {
			return refuse(t.crossSlot(args[keys[0]], args[stray], spec.Route == command.Move))
		}
		return t.planWithoutWaiting(at, args)
	})
}

// planWithoutWaiting relies on a blocking command answering at once inside a transaction.
func (c *client) planWithoutWaiting(at target, args [][]byte) plan {
	return plan{parts: []part{c.partFor(at, commandFrame(args...))}, atomic: true}
}
