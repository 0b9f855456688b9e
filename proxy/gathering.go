package proxy

import (
	"bytes"

	"github.com/ringside-proxy/ringside/internal/command"
)

// gathering collects the replies to a plan's parts, for a place in the client's queue or for a task.
type gathering struct {
	client  *client
	plan    plan
	slot    *request
	done    func(replies [][]byte)
	replies [][]byte
	missing int
	bytes   int
}

func (c *client) gather(spec *command.Spec, p plan, slot *request, done func([][]byte)) {
	g := &gathering{client: c, plan: p, slot: slot, done: done, replies: make([][]byte, len(p.parts)), missing: len(p.parts) + 1}
	for i, part := range p.parts {
		r := c.worker.newRequest(c, spec)
		r.special, r.gathering, r.index, r.limit = true, g, i, p.limit
		c.sendPart(r, part)
	}
	g.arrive()
}

// borrowsBuffers reports whether the replies are finished with as soon as they have all come.
func (g *gathering) borrowsBuffers() bool { return g.slot != nil && g.plan.offLoopFrom == 0 }

func (g *gathering) receive(index int, reply []byte) {
	if g.bytes += len(reply); g.plan.limit > 0 && g.bytes > g.plan.limit {
		reply = errorReply(operandsError(g.plan.limit))
	}
	if g.borrowsBuffers() {
		g.replies[index] = g.client.worker.loop.Append(nil, reply)
	} else {
		g.replies[index] = bytes.Clone(reply)
	}
	g.arrive()
}

// computeSize is the input from which a computation leaves the loop.
const computeSize = 32 << 10

func (g *gathering) arrive() {
	if g.missing--; g.missing > 0 {
		return
	}
	c, w := g.client, g.client.worker
	defer c.contain()
	switch {
	case g.slot == nil:
		g.done(g.replies)
	case g.plan.leavesLoop(g.bytes):
		var reply []byte
		w.offLoop(c, w.proxy.bounded(func() { reply = g.plan.finish(nil, g.replies) }), func() { c.complete(g.slot, reply) })
	default:
		reply := g.plan.finish(w.loop.Buffer(g.bytes+32), g.replies)
		g.conclude(reply)
		w.loop.Release(reply)
		if g.borrowsBuffers() {
			for _, reply := range g.replies {
				w.loop.Release(reply)
			}
		}
	}
}

func (g *gathering) conclude(reply []byte) {
	if g.plan.sequel != nil {
		if run := g.plan.sequel(reply); run != nil {
			g.client.continueAsTask(g.slot, run)
			return
		}
	}
	g.client.complete(g.slot, reply)
}
