package netloop

import "errors"

// Write queues a copy of data, to be written at the end of the turn.
func (c *Conn) Write(data []byte) {
	if n := len(c.output); len(data) <= cap(c.output)-n && c.dirty {
		c.output = c.output[:n+len(data)]
		copy(c.output[n:], data)
		return
	}
	c.writeGrowing(data)
}

func (c *Conn) writeGrowing(data []byte) {
	if c.closed {
		return
	}
	c.markDirty()
	for len(c.output)+len(data) > chunkSize {
		room := max(chunkSize-len(c.output), 0)
		c.output, data = c.loop.Append(c.output, data[:room]), data[room:]
		c.seal()
	}
	c.output = c.loop.Append(c.output, data)
}

// WritePiece queues what Hold has kept.
func (c *Conn) WritePiece(p Piece) {
	if !c.closed {
		c.seal()
		c.sealed = append(c.sealed, p)
		c.sealedBytes += len(p.data)
		c.markDirty()
	}
}

// Buffer returns the newest output, for the caller to append to and pass to Commit before any other call.
func (c *Conn) Buffer() []byte {
	if cap(c.output)-len(c.output) < smallSize/4 {
		c.makeRoom()
	}
	return c.output
}

func (c *Conn) makeRoom() {
	if len(c.output) >= chunkSize/2 {
		c.seal()
	}
	grown := append(c.loop.buffers.get(len(c.output)+smallSize), c.output...)
	c.loop.buffers.put(c.output)
	c.output = grown
}

// Commit queues what was appended to the result of Buffer.
func (c *Conn) Commit(buffer []byte) {
	if !c.closed {
		c.output = buffer
		c.markDirty()
	}
}

// Backlog returns the length of the output not yet written.
func (c *Conn) Backlog() int { return c.sealedBytes + len(c.output) - c.written }

func (c *Conn) seal() {
	if len(c.output) > 0 {
		c.sealed = append(c.sealed, Piece{data: c.output, pooled: true})
		c.sealedBytes += len(c.output)
		c.output = nil
	}
}

func (c *Conn) markDirty() {
	if !c.dirty {
		c.markWritable()
	}
}

func (c *Conn) markWritable() {
	c.dirty = true
	if c.Shared {
		c.loop.shared = append(c.loop.shared, c)
	} else {
		c.loop.dirty = append(c.loop.dirty, c)
	}
}

// writeBudget is the most that one connection writes in a turn, so that a huge reply delays no other.
const writeBudget = 1 << 20

func (c *Conn) flush() {
	if c.holdsBack() {
		return
	}
	for budget := writeBudget; len(c.sealed) > 0; {
		first := c.sealed[0]
		end := min(len(first.data), c.written+writeBudget)
		budget -= end - c.written
		if !c.send(first.data[:end]) {
			return
		}
		if end == len(first.data) {
			if first.pooled {
				c.loop.buffers.put(first.data)
			}
			c.loop.releaseBlock(first.block)
			c.sealed[0], c.sealed = Piece{}, c.sealed[1:]
			c.sealedBytes, c.written = c.sealedBytes-end, 0
		}
		if budget <= 0 {
			c.markWritable()
			return
		}
	}
	if !c.send(c.output) {
		return
	}
	c.loop.buffers.put(c.output)
	c.output, c.written, c.dirty = nil, 0, false
	if c.closing {
		c.closeDrained()
	} else if c.wakeWhenDrained {
		c.wakeWhenDrained = false
		c.Wake()
	}
}

// send writes what is left of data, and reports whether that is done.
func (c *Conn) send(data []byte) bool {
	if !c.deaf {
		n, err := c.socket.write(data[c.written:])
		if c.written += n; err == nil || errors.Is(err, errWouldBlock) {
			return err == nil
		}
		c.lose(err)
	}
	if c.deaf {
		c.written = len(data)
	}
	return c.deaf
}
