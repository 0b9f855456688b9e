//go:build !portable

package netloop

import (
	"crypto/tls"
	"errors"
)

// tlsSocket encrypts on the loop itself. crypto/tls resumes a read after a temporary error but not a write,
// so records are collected in unsent and written from there.
type tlsSocket struct {
	socket
	conn    *tls.Conn
	drained bool // the socket has nothing more for this turn
	unsent  []byte
	sent    int
}

func (c *tlsConn) over(plain socket) socket {
	s := &tlsSocket{socket: plain, conn: c.Conn}
	c.transport.stream = s
	return s
}

// Read gives crypto/tls the peer's records.
func (s *tlsSocket) Read(p []byte) (int, error) {
	if s.drained {
		return 0, errWouldBlock
	}
	n, more, err := s.socket.read(p)
	s.drained = !more && err == nil
	return n, err
}

// Write takes records from crypto/tls.
func (s *tlsSocket) Write(p []byte) (int, error) {
	if len(s.unsent) > 2*chunkSize {
		return 0, errors.New("the peer provokes TLS records and does not read them")
	}
	s.unsent = append(s.unsent, p...)
	return len(p), nil
}

func (s *tlsSocket) read(p []byte) (n int, more bool, err error) {
	s.drained = false
	for n < len(p) && err == nil {
		var step int
		step, err = s.conn.Read(p[n:])
		n += step
	}
	if n == 0 {
		return 0, false, err
	}
	// crypto/tls reports a lasting error again at the next read.
	return n, !errors.Is(err, errWouldBlock), nil
}

func (s *tlsSocket) write(p []byte) (written int, err error) {
	for {
		n, err := s.socket.write(s.unsent[s.sent:])
		if s.sent += n; err != nil {
			return written, err
		}
		s.unsent, s.sent = s.unsent[:0], 0
		if written == len(p) {
			return written, nil
		}
		n, err = s.conn.Write(p[written:min(len(p), written+chunkSize/2)])
		if written += n; err != nil {
			return written, err
		}
	}
}

func (s *tlsSocket) closeWrite() error {
	if err := s.conn.CloseWrite(); err != nil { // queues the closing alert, at the first call only
		return err
	}
	if _, err := s.write(nil); err != nil {
		return err
	}
	return s.socket.closeWrite()
}

func (s *tlsSocket) close() {
	// Without the closing alert, OpenSSL peers log an unexpected end of file.
	if s.conn.CloseWrite() == nil {
		_, _ = s.socket.write(s.unsent[s.sent:])
	}
	s.socket.close()
}
