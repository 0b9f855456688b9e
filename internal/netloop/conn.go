package netloop

import (
	"errors"
	"io"
	"net"
)

// Handler is told what happens on a connection. Its methods run on the connection's loop.
type Handler interface {
	// Received is offered all input not yet consumed, and returns how much it consumed. It is called when
	// more arrives, when the peer stops sending, and after Wake. It must not keep input (but see Hold).
	Received(input []byte) (consumed int)
	// Closed is the last call. err is nil if the connection was closed from this side.
	Closed(err error)
}

// socket is a stream that never blocks. When it cannot go on it returns errWouldBlock, and later calls
// its connection's markReadable or markWritable.
type socket interface {
	// read reports more if another read may succeed without a new markReadable.
	read(p []byte) (n int, more bool, err error)
	write(p []byte) (int, error)
	addresses() (local, remote string)
	// closeWrite sends the peer an end of file after all that was written. After errWouldBlock it must be called again.
	closeWrite() error
	// hasUnacknowledgedOutput reports whether the kernel holds output that the peer has not received.
	hasUnacknowledgedOutput() bool
	close()
}

// errWouldBlock is temporary so that crypto/tls resumes after it.
var errWouldBlock net.Error = &net.DNSError{Err: "operation would block", IsTemporary: true}

var errPanic = errors.New("internal error")

// Conn is a connection on a loop.
type Conn struct {
	output []byte // the newest output; earlier pieces are in sealed
	dirty  bool   // in the loop's queue of that name, or waiting for markWritable

	// Shared marks a connection that carries the requests of others; see Loop.Regather.
	Shared bool

	readable, woken bool // in the loop's queues of these names
	paused, unread  bool // unread: input arrived while paused
	ended           bool
	deaf            bool // output is dropped
	closing, closed bool
	wakeWhenDrained bool
	closeMode       closeMode
	discardedInput  bool // since the last check of a half-closed connection

	loop    *Loop
	socket  socket
	handler Handler

	input    []byte // input[consumed:] is not yet consumed
	consumed int
	block    *block // that input is in, if it is large
	expected int    // the length that the unconsumed input will reach, if known

	sealed      []Piece
	sealedBytes int
	cork        cork
	written     int // of the first piece, or of output if there is none
}

// Adopt moves conn onto the loop. From then on only the returned Conn may be used, even if it fails.
// The handler comes from open.
func (l *Loop) Adopt(conn net.Conn, open func(*Conn) Handler) error {
	c := &Conn{loop: l}
	var err error
	if c.socket, err = l.poller.adopt(conn, c); err != nil {
		return err
	}
	c.start(open)
	c.markReadable() // TLS may have read ahead
	return nil
}

func (c *Conn) start(open func(*Conn) Handler) {
	c.loop.conns[c] = struct{}{}
	c.handler = open(c)
}

// Loop returns the loop that owns c.
func (c *Conn) Loop() *Loop { return c.loop }

// Addresses returns the two ends of the connection, as host:port or a socket's path.
func (c *Conn) Addresses() (local, remote string) { return c.socket.addresses() }

// Ended reports whether the peer has stopped sending.
func (c *Conn) Ended() bool { return c.ended }

// Unconsumed returns the length of the input held for the handler.
func (c *Conn) Unconsumed() int { return len(c.input) - c.consumed }

// Expect says, during Received, what length the input that it leaves will reach, so that room is made once.
func (c *Conn) Expect(length int) { c.expected = length }

// Pause stops or resumes reading.
func (c *Conn) Pause(paused bool) {
	c.paused = paused
	if !paused && c.unread {
		c.unread = false
		c.markReadable()
	}
}

// Wake has the handler's Received called again soon, with whatever input it left.
func (c *Conn) Wake() {
	if !c.woken {
		c.woken = true
		c.loop.woken = append(c.loop.woken, c)
	}
}

// WakeWhenDrained calls Wake once all output has been written.
func (c *Conn) WakeWhenDrained() {
	c.wakeWhenDrained = true
	c.markDirty()
}

func (c *Conn) markReadable() {
	if !c.readable {
		c.readable = true
		c.loop.readable = append(c.loop.readable, c)
	}
}

func (c *Conn) read() {
	c.readable = false
	if c.paused || c.ended {
		c.unread = true
		return
	}
	// A short remainder moves to the loop's scratch buffer. A long one is added to where it is.
	buffer, inPlace := c.loop.scratch, c.Unconsumed() > readSize/4
	held := c.Unconsumed()
	if inPlace {
		if cap(c.input)-len(c.input) < readSize/4 && cap(c.input)-c.consumed < c.expected || cap(c.input)-len(c.input) < smallSize {
			c.keep(c.input[c.consumed:], held*2+readSize)
		}
		buffer, held = c.input[:cap(c.input)], len(c.input)
	} else {
		copy(buffer, c.input[c.consumed:])
	}
	n, more, err := c.socket.read(buffer[held:])
	switch {
	case err == nil:
	case errors.Is(err, errWouldBlock):
		return
	case errors.Is(err, io.EOF):
		c.ended = true
	default:
		if c.lose(err); c.closed {
			return
		}
		c.ended = true
	}
	if more {
		c.markReadable()
	}
	if inPlace {
		if c.loop.OnLongInput != nil {
			c.loop.OnLongInput(n)
		}
		c.input = buffer[:held+n]
		c.offer()
		return
	}
	input := buffer[:held+n]
	if input = input[c.deliver(input):]; len(input) > 0 || c.input != nil {
		c.keep(input, len(input))
	}
}

func (c *Conn) reoffer() {
	c.woken = false
	c.offer()
}

func (c *Conn) offer() {
	c.loop.offered = c.block
	c.consumed += c.deliver(c.input[c.consumed:])
	if c.loop.offered = nil; c.Unconsumed() == 0 {
		c.keep(nil, 0)
	}
}

func (c *Conn) deliver(input []byte) int {
	if c.closing {
		c.discardInput(input)
		return len(input)
	}
	c.expected = 0
	return c.handler.Received(input)
}

// keep replaces the held input with a copy of rest, in a buffer of at least this capacity.
func (c *Conn) keep(rest []byte, capacity int) {
	old, oldBlock := c.input, c.block
	c.input, c.consumed, c.block = nil, 0, nil
	// A declared length is believed only once a share of it has arrived.
	const share = 64
	if c.expected > capacity && len(rest) > readSize/4 && len(rest) >= c.expected/share {
		capacity = c.expected + smallSize
	}
	if len(rest) > 0 && capacity > chunkSize {
		c.block = c.loop.newBlock(capacity)
		c.input = append(c.block.data[:0], rest...)
	} else if len(rest) > 0 {
		c.input = append(c.loop.buffers.get(capacity), rest...)
	}
	c.loop.buffers.put(old)
	c.loop.releaseBlock(oldBlock)
}

// Close closes the connection now, dropping unwritten output.
func (c *Conn) Close() { c.fail(nil) }

// CloseWhenDrained ignores further input and closes the connection once its output is written.
func (c *Conn) CloseWhenDrained() {
	c.closing = true
	c.Pause(false)
	c.markDirty()
}

// lose closes a broken connection, unless input is waiting: a client may write a pipeline and close without reading,
// and its commands must still run.
func (c *Conn) lose(err error) {
	if c.Shared || c.Unconsumed() == 0 {
		c.fail(err)
	} else if !c.deaf {
		c.deaf = true
		c.markReadable()
		c.markWritable()
	}
}

func (c *Conn) fail(err error) {
	if c.closed {
		return
	}
	c.closed, c.closing = true, true
	c.output, c.sealed, c.sealedBytes, c.written = nil, nil, 0, 0
	delete(c.loop.conns, c)
	c.socket.close()
	if c.handler != nil {
		c.handler.Closed(err)
	}
}
