package backend

import (
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/ringside-proxy/ringside/engine"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// engineStream gives an engine's session the shape of a connection: blocking for a Conn, and a netloop.Local for a loop.
type engineStream struct {
	log      *engine.Committer
	session  *engine.Session
	notified chan struct{}
	deadline time.Time

	mutex  sync.Mutex // for Close
	closed bool
	parser resp.RequestParser
	args   [][]byte
	input  []byte // an unfinished command, or those behind one that is blocked
	output []byte
	taken  int
}

// keptOutput is the largest output buffer that an idle stream keeps.
const keptOutput = 64 << 10

func newEngineStream(e *engine.Engine) *engineStream {
	s := &engineStream{log: e.NewCommitter(), session: e.NewSession(), notified: make(chan struct{}, 1)}
	s.parser.Limits = resp.DefaultLimits
	s.session.SetNotify(s.notify)
	return s
}

func (s *engineStream) notify() {
	select {
	case s.notified <- struct{}{}:
	default:
	}
}

func (s *engineStream) SetNotify(notify func()) { s.session.SetNotify(notify) }

func (s *engineStream) Feed(p []byte) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.closed {
		return net.ErrClosed
	}
	if len(s.input) > 0 {
		s.input = append(s.input, p...)
		return s.resume()
	}
	rest, err := s.run(p)
	s.input = append(s.input, rest...)
	return err
}

func (s *engineStream) resume() (err error) {
	if s.input, err = s.run(s.input); len(s.input) == 0 {
		s.input = nil
	}
	return err
}

func (s *engineStream) run(input []byte) (rest []byte, err error) {
	for len(input) > 0 && !s.session.Blocked() && !s.session.Closed() {
		var n int
		if s.args, n, err = s.parser.Parse(input, s.args); n == 0 {
			break
		}
		// A late reply to the command before must come first.
		s.output = s.session.Execute(s.session.Drain(s.output), s.args)
		input = input[n:]
	}
	return input, err
}

func (s *engineStream) Take(p []byte) (int, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.closed {
		return 0, net.ErrClosed
	}
	s.output = s.session.Drain(s.output)
	if err := s.resume(); err != nil {
		return 0, err
	}
	n := copy(p, s.output[s.taken:])
	if s.taken += n; s.taken == len(s.output) {
		if s.output, s.taken = s.output[:0], 0; cap(s.output) > keptOutput {
			s.output, s.args = nil, nil
		}
	}
	if n == 0 && s.session.Closed() {
		return 0, io.EOF
	}
	return n, nil
}

func (s *engineStream) Write(p []byte) (int, error) { return len(p), s.Feed(p) }

func (s *engineStream) Read(p []byte) (int, error) {
	var expired <-chan time.Time
	for {
		n, err := s.Take(p)
		if err != nil {
			return 0, err
		} else if n > 0 {
			return n, s.log.Commit() // no write is acknowledged before it is logged
		}
		if expired == nil && !s.deadline.IsZero() {
			expired = time.After(time.Until(s.deadline))
		}
		select {
		case <-s.notified:
		case <-expired:
			return 0, os.ErrDeadlineExceeded
		}
	}
}

func (s *engineStream) SetDeadline(deadline time.Time) error {
	s.deadline = deadline
	return nil
}

func (s *engineStream) Close() error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if !s.closed {
		s.closed = true
		s.session.Close()
		s.notify()
	}
	return nil
}
