package proxy

import (
	"time"

	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/netloop"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// replyMode is the setting of CLIENT REPLY.
type replyMode uint8

const (
	repliesOn replyMode = iota
	repliesOff
	repliesSkip
)

// expect takes the next place in the client's queue of replies.
func (c *client) expect(spec *command.Spec) *request {
	r := c.worker.newRequest(c, spec)
	if r.turn = c.worker.loop.Now(); c.tail == nil {
		c.head = r
		c.worker.pacer.busyClients++
		c.worker.pacer.Note(&c.seen)
	} else {
		c.tail.next = r
	}
	c.tail = r
	c.inFlight++
	return r
}

// expectReply is expect for a reply that CLIENT REPLY can suppress.
func (c *client) expectReply(spec *command.Spec) *request {
	r := c.expect(spec)
	if c.muted {
		r.special, r.muted = true, true
	}
	return r
}

// complete fills r's place, and writes every reply whose turn has come.
func (c *client) complete(r *request, reply []byte) {
	if len(reply) > smallFrame {
		c.shrinkWindow(len(reply))
	} else if c.window < widestWindow {
		c.window++
	}
	if r.special && r.muted {
		reply = nil
	}
	if len(reply) >= netloop.LongFrame {
		r.special, r.long, reply = true, c.worker.loop.Hold(reply), nil
	}
	if r != c.head {
		r.done = true
		c.worker.keep(r, reply)
		return
	}
	var asked time.Duration
	for {
		if r.special && r.long.Len() > 0 {
			c.conn.WritePiece(r.long)
		}
		c.conn.Write(reply)
		if r.special && r.after != nil {
			r.after()
		}
		c.head, asked = r.next, r.turn
		c.inFlight--
		c.worker.free(r)
		if r = c.head; r == nil || !r.done {
			break
		}
		reply = r.reply
	}
	// Shards answer their parts of a pipeline a little apart, and the client wants them all.
	if c.conn.Cork(r != nil && r.turn == asked); r == nil {
		c.tail, c.gate = nil, c.task != nil
		c.worker.pacer.busyClients--
		if !c.session.Waiting {
			c.window = min(c.window, restingWindow)
		}
	}
	if c.session.Waiting && (r == nil || !c.gate && c.inFlight <= c.window/2) {
		c.conn.Wake()
	}
}

func (c *client) shrinkWindow(frameSize int) { c.window = min(c.window, max(windowBytes/frameSize, 1)) }

// reply answers the current command at once, behind any replies still owed.
func (c *client) reply(reply []byte) {
	if !c.muted {
		c.write(reply)
	}
}

func (c *client) replyError(text string) bool {
	c.worker.spare = resp.AppendError(c.worker.spare[:0], text)
	c.reply(c.worker.spare)
	return true
}

func (c *client) write(frames []byte) {
	switch {
	case c.tail == nil:
		c.conn.Write(frames)
	case c.tail.done:
		c.worker.keep(c.tail, frames)
	default:
		r := c.expect(nil)
		r.done = true
		c.worker.keep(r, frames)
	}
}

// push sends a message that no command asked for. It goes behind the replies owed, so that an invalidation
// cannot overtake the value that it is about.
func (c *client) push(frame []byte) {
	if c.conn.IsClosing() { // or a busy channel would keep its output from ever draining
		return
	}
	c.write(frame)
	buffered := c.conn.Backlog()
	if c.tail != nil {
		buffered += len(c.tail.reply)
	}
	if buffered-len(frame) > c.session.Buffer {
		c.drop("it does not keep up with its messages (limits.client_buffer)")
	}
}

// afterReplies calls f once every reply now owed has been written.
func (c *client) afterReplies(f func()) {
	if c.tail == nil {
		f()
		return
	}
	r := c.expect(nil)
	r.done, r.special, r.after = true, true, f
}

// buffered returns the bytes held for the client, in both directions.
func (c *client) buffered() int {
	bytes := c.conn.Backlog() + c.conn.Unconsumed()
	for r := c.head; r != nil; r = r.next {
		bytes += r.long.Len() + len(r.reply)
	}
	if c.transaction != nil {
		bytes += len(c.transaction.frames)
	}
	return bytes
}
