package netloop

import (
	"errors"
	"net"
	"syscall"
)

// streamSocket makes a blocking net.Conn non-blocking, with a goroutine for each read and write under way.
// Its fields belong to the loop; the goroutines post their results.
type streamSocket struct {
	stream net.Conn
	conn   *Conn

	reading  bool
	buffer   []byte
	received []byte // read and not yet taken
	readErr  error

	sending  int // the length of the write under way or just finished
	sent     bool
	writeErr error
}

const (
	streamFirstRead = 1 << 10 // all that an idle connection holds
	streamLimit     = 64 << 10
)

func newStreamSocket(stream net.Conn, conn *Conn) *streamSocket {
	return &streamSocket{stream: stream, conn: conn, buffer: make([]byte, streamFirstRead)}
}

func (s *streamSocket) read(p []byte) (int, bool, error) {
	n := copy(p, s.received)
	s.received = s.received[n:]
	if len(s.received) == 0 && s.readErr == nil && !s.reading {
		s.reading = true
		go s.receive(s.buffer)
	}
	switch {
	case n > 0:
		return n, !s.reading, nil
	case s.readErr != nil:
		return 0, false, s.readErr
	}
	return 0, false, errWouldBlock
}

func (s *streamSocket) receive(buffer []byte) {
	n, err := s.stream.Read(buffer)
	s.conn.loop.Post(func() {
		s.reading, s.received, s.readErr = false, buffer[:n], err
		if n == len(buffer) && n < streamLimit {
			s.buffer = make([]byte, 2*n)
		}
		s.conn.markReadable()
	})
}

// write counts bytes as written only once the stream has taken them, so that closing loses none.
func (s *streamSocket) write(p []byte) (n int, err error) {
	if s.sent {
		n, s.sending, s.sent = s.sending, 0, false
	}
	if s.writeErr != nil || n == len(p) {
		return n, s.writeErr
	}
	// The loop leaves unwritten output alone, except that it moves the newest to grow it.
	data := append([]byte(nil), p[n:min(len(p), n+chunkSize)]...)
	s.sending = len(data)
	go func() {
		_, err := s.stream.Write(data)
		s.conn.loop.Post(func() {
			s.sent, s.writeErr = true, err
			s.conn.markWritable()
		})
	}()
	return n, errWouldBlock
}

func (s *streamSocket) addresses() (local, remote string) {
	if here := s.stream.LocalAddr(); here.Network() == "unix" {
		return here.String() + ":0", here.String() + ":0"
	}
	return s.stream.LocalAddr().String(), s.stream.RemoteAddr().String()
}

// closeWrite does not wait, since TLS writes its closing alert to the peer.
func (s *streamSocket) closeWrite() error {
	stream, ok := s.stream.(interface{ CloseWrite() error })
	if !ok {
		return errors.ErrUnsupported
	}
	go func() { _ = stream.CloseWrite() }() // after a failure the peer sees the end of file at close
	return nil
}

func (s *streamSocket) hasUnacknowledgedOutput() bool {
	source, ok := unwrapTLS(s.stream).(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := source.SyscallConn()
	if err != nil {
		return false
	}
	var length int
	controlErr := raw.Control(func(fd uintptr) { length, err = getSendQueueLength(int(fd)) })
	return controlErr == nil && err == nil && length > 0
}

// close does not wait, since closing TLS writes to the peer.
func (s *streamSocket) close() { go s.stream.Close() }
