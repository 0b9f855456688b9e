package proxy

import (
	"slices"
	"strconv"
	"time"

	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// promptPop is the longest wait after which the next pop is expected to find something at once.
const promptPop = 2 * time.Millisecond

func (c *client) mayPopAtOnce(args [][]byte) bool {
	if c.waitedLong || c.special || len(c.worker.positions) == 0 {
		return false
	}
	at, stray := c.together(args, c.worker.positions)
	l, _ := c.lane.at(at.position)
	return stray == 0 && !c.sawHeld && l != nil && l.shard.Facts() != nil && l.runsTransactions()
}

// popAtOnce tries a blocking pop on the shared link, without waiting, and blocks only if that finds nothing.
// A busy queue's consumers then cost no more than any other client.
func (c *client) popAtOnce(spec *command.Spec, args [][]byte) bool {
	var pop batch
	pop.add(args)
	p := plan{parts: []part{pop.transaction(c.locate(c.db, args[c.worker.positions[0]]), c.db)}}
	if !c.connect(spec, &p) {
		return false
	} else if p.refusal != "" {
		return c.replyError(p.refusal)
	}
	slot, r := c.expect(spec), c.worker.newRequest(c, spec)
	c.gate, r.special = true, true
	r.then = func(reply []byte) {
		if reply = firstElement(reply); !resp.IsNull(reply) && !c.closed {
			c.complete(slot, reply)
			return
		}
		args, reply := argumentsOf(pop.frames[len(multiFrame):]), slices.Clone(reply)
		c.continueAsTask(slot, func(t *task) []byte {
			if t.closed {
				t.putBack(spec, args, reply)
				return nil
			}
			return t.block(spec, args, spec.Keys(nil, args))
		})
	}
	c.sendPart(r, p.parts[0])
	return true
}

// popFirst tries each run of keys that share a shard, in order. Real pops never wait on two shards: both could fire.
func (t *task) popFirst(spec *command.Spec, args [][]byte, keys []int) (reply []byte) {
	head, tail := slices.Clone(args[:keys[0]]), args[keys[len(keys)-1]+1:]
	for rest := args[keys[0] : keys[len(keys)-1]+1]; len(rest) > 0; {
		if t.blocked && t.gone() {
			return t.giveUp()
		}
		run := 1
		reply = t.do(func() plan {
			at := t.locate(t.db, rest[0])
			for run = 1; run < len(rest) && t.locate(t.db, rest[run]) == at; {
				run++
			}
			if spec.KeySpecs[0].Counted {
				head[len(head)-1] = strconv.AppendInt(nil, int64(run), 10)
			}
			return t.planWithoutWaiting(at, slices.Concat(head, rest[:run], tail))
		})
		if rest = rest[run:]; !resp.IsNull(reply) {
			break
		}
	}
	return reply
}

// putBack returns what was popped for a client that left in the meantime.
func (t *task) putBack(spec *command.Spec, args [][]byte, popped []byte) {
	reply, _ := resp.Decode(popped)
	if len(reply.Items) < 2 {
		return
	}
	key, items := reply.Items[0].Bytes, []resp.Value{{Items: reply.Items[1:]}}
	left := spec.Name == "blpop"
	if spec.KeySpecs[0].Counted {
		count, _ := resp.ParseInt(args[2])
		items, left = reply.Items[1].Items, command.Is(args[3+count], "left")
	}
	write := [][]byte{[]byte("RPUSH"), key}
	if left {
		write[0] = []byte("LPUSH")
	}
	for _, item := range slices.Backward(items) {
		switch len(item.Items) {
		case 0:
			write = append(write, item.Bytes)
		case 1:
			write = append(write, item.Items[0].Bytes)
		default:
			write[0], write = []byte("ZADD"), append(write, item.Items[1].Bytes, item.Items[0].Bytes)
		}
	}
	if string(write[0]) == "ZADD" {
		write = slices.Insert(write, 2, []byte("NX"))
	}
	if failure := t.onKey(t.db, key, commandFrame(write...))[0]; resp.IsError(failure) {
		t.worker.proxy.logger.Warn("could not put back what was popped for a client that left", "error", string(resp.Payload(failure)))
	}
}
