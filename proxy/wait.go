package proxy

import (
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/ringside-proxy/ringside/internal/resp"
)

// wait runs WAIT or WAITAOF on every shard, and reports the worst.
func (t *task) wait(args [][]byte) []byte {
	deadline, failure := t.deadlineAfter(args[len(args)-1], time.Millisecond)
	if failure != "" {
		return errorReply(failure)
	}
	defer t.setBlocked(false) // a transaction may have more for the task to do
	var least []int64
	var reply []byte
	for position := 0; position < max(len(t.worker.routing.shards), 1); position++ {
		l, failure := t.borrow(0, func() (target, bool) {
			t.sawHeld = !t.worker.routing.settled
			return target{min(position, len(t.worker.routing.shards)-1), noSlot}, true
		})
		if failure != "" {
			return errorReply(failure)
		}
		if t.transaction != nil {
			args[len(args)-1] = []byte("1")
		} else if deadline < forever {
			args[len(args)-1] = strconv.AppendInt(nil, max((deadline-t.worker.loop.Now()).Milliseconds(), 1), 10)
		}
		if failure := t.markWrites(l); failure != nil {
			t.worker.giveBack(l)
			return failure
		}
		if reply, _ = t.blockOn(l, commandFrame(args...), deadline); resp.IsError(reply) || resp.IsNull(reply) {
			return reply
		}
		counts := elementsOf(reply)
		if len(counts) == 0 {
			counts = [][]byte{reply}
		}
		for i, count := range counts {
			if i == len(least) {
				least = append(least, math.MaxInt64)
			}
			least[i] = min(least[i], integerOf(count))
		}
	}
	if reply = nil; len(least) > 1 {
		reply = resp.AppendArray(nil, len(least))
	}
	for _, count := range least {
		reply = resp.AppendInt(reply, count)
	}
	return reply
}

// markWrites replicates something over l. A server waits for the asking connection's own writes, and this follows all others.
func (t *task) markWrites(l *link) (failure []byte) {
	name := string(reservedPrefix) + "wait"
	frames := [][]byte{resp.AppendStrings(nil, "PUBLISH", name, "")}
	if topology := t.worker.routing.topology; topology != nil { // whose messages do not travel with its writes
		name += "{" + slotTags()[max(slices.Index(topology.Owners[:], int16(l.position)), 0)] + "}"
		frames = [][]byte{resp.AppendStrings(nil, "SET", name, "", "PX", "1000"), resp.AppendStrings(nil, "DEL", name)}
	}
	var p plan
	for _, frame := range frames {
		p.parts = append(p.parts, part{link: l, frames: frame})
	}
	if failure := firstError(t.send(p)...); failure != nil || l.conn != nil {
		return failure
	}
	return errorReply(l.unavailable("it closed the connection"))
}
