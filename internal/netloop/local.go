package netloop

import "errors"

// Local is a byte stream to something in this process. None of its methods waits.
type Local interface {
	// Feed takes all of p.
	Feed(p []byte) error
	// Take fills p with as much output as is ready, which may be none.
	Take(p []byte) (int, error)
	// SetNotify registers a function to call, from any goroutine, when output appears other than during Feed.
	SetNotify(func())
	Close() error
}

// AdoptLocal serves stream as if it were a socket, with no system call between.
func (l *Loop) AdoptLocal(stream Local, open func(*Conn) Handler) {
	c := &Conn{loop: l}
	c.socket = localSocket{stream, c}
	markReadable := c.markReadable
	stream.SetNotify(func() { l.Post(markReadable) })
	c.start(open)
	c.markReadable()
}

type localSocket struct {
	stream Local
	conn   *Conn
}

func (s localSocket) read(p []byte) (int, bool, error) {
	n, err := s.stream.Take(p)
	if n == 0 && err == nil {
		return 0, false, errWouldBlock
	}
	return n, n == len(p), err
}

func (s localSocket) write(p []byte) (int, error) {
	s.conn.markReadable()
	return len(p), s.stream.Feed(p)
}

func (localSocket) addresses() (local, remote string) { return "embedded:0", "embedded:0" }

func (localSocket) closeWrite() error { return errors.ErrUnsupported }

func (localSocket) hasUnacknowledgedOutput() bool { return false }

func (s localSocket) close() { s.stream.Close() }
