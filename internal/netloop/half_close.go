package netloop

import (
	"errors"
	"time"
)

// A socket that is closed while input is unread, or that receives input later, resets the connection. The reset
// discards the output that the kernel still holds, and fails a peer that writes a whole pipeline before it reads.

// closeMode is how a connection ends once CloseWhenDrained has written its output.
type closeMode uint8

const (
	closeImmediately closeMode = iota
	closeWriteFirst
	halfClosed // the write side is shut down, and input is discarded
)

// halfCloseIdleTimeout is how long a half-closed connection must be without input before it is closed.
// An idle connection in a client's pool never reads the end of file, so its own cannot be waited for.
const halfCloseIdleTimeout = 250 * time.Millisecond

// EnableHalfClose makes CloseWhenDrained shut down the write side first, and close only when the peer has closed too,
// or has received all output and stopped sending. A peer may do neither, so the caller needs a deadline.
func (c *Conn) EnableHalfClose() {
	if c.closeMode == closeImmediately {
		c.closeMode = closeWriteFirst
	}
}

// IsClosing reports whether Close or CloseWhenDrained has been called.
func (c *Conn) IsClosing() bool { return c.closing }

// closeDrained continues CloseWhenDrained once all output is written.
func (c *Conn) closeDrained() {
	switch {
	case c.closeMode == closeImmediately || c.ended:
		c.Close()
	case c.closeMode == closeWriteFirst:
		c.startHalfClose()
	}
}

func (c *Conn) startHalfClose() {
	err := c.socket.closeWrite()
	switch {
	case err == nil:
		c.closeMode = halfClosed
		c.deaf = true
		c.scheduleIdleCheck()
	case !errors.Is(err, errWouldBlock):
		c.fail(err)
	}
}

func (c *Conn) scheduleIdleCheck() {
	c.discardedInput = false
	c.loop.After(halfCloseIdleTimeout, c.closeIfIdle)
}

func (c *Conn) closeIfIdle() {
	switch {
	case c.closed:
	case c.discardedInput || c.socket.hasUnacknowledgedOutput():
		c.scheduleIdleCheck()
	default:
		c.Close()
	}
}

// discardInput takes the handler's role on a connection that is closing.
func (c *Conn) discardInput(input []byte) {
	if len(input) > 0 {
		c.discardedInput = true
	}
	if c.ended && c.closeMode == halfClosed {
		c.Close()
	}
}
