package proxy

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// strayPattern returns a BY or GET pattern of SORT that can name a key outside at, or nil.
func (c *client) strayPattern(at target, args [][]byte) (stray []byte) {
	r := c.worker.routing
	if _, sole := r.soleShard(c.db); sole || !r.settled {
		return nil
	}
	command.ParseSort(args, func(pattern []byte) {
		if fixed, _, _ := bytes.Cut(pattern, []byte("*")); !r.keepsOn(at, c.db, fixed) {
			stray = pattern
		}
	})
	return stray
}

// planSort plans a SORT that leaves its key's shard: by a pattern, which is refused, or to store the result.
func (c *client) planSort(args [][]byte, keys []int) plan {
	if pattern := c.strayPattern(c.locate(c.db, args[1]), args); pattern != nil {
		return refuse(c.crossShard(fmt.Sprintf("key %.100q and those that %.100q names can be", args[1], pattern), false))
	}
	destination := args[keys[len(keys)-1]]
	for store := command.ParseSort(args, nil); store > 0; store = command.ParseSort(args, nil) {
		args = slices.Concat(args[:store-1], args[store+1:])
	}
	read := func(c *client) plan { return c.planOnKey(c.db, args[1], commandFrame(args...)) }
	decide := func(t *task, replies [][]byte) func() plan {
		sorted := replies[0]
		count, _ := resp.Elements(sorted)
		if count < 0 {
			return answering(sorted)
		}
		var writes batch
		writes.add([][]byte{[]byte("DEL"), destination})
		t.compute(len(sorted), func() { emitWrites("RPUSH", destination, sorted, writes.add) })
		return func() plan {
			parts := []part{writes.part(t.locate(t.db, destination), t.db)}
			return plan{parts: parts, atomic: true, merge: func(out []byte, _ [][]byte) []byte { return resp.AppendInt(out, int64(count)) }}
		}
	}
	return (&stages{read: read, decide: decide}).plan()
}
