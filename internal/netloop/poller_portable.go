//go:build !linux || portable

package netloop

import (
	"net"
	"time"
)

// poller only waits for Post: every socket is a streamSocket, whose goroutines post their news.
type poller struct {
	wakeup chan struct{}
	timer  *time.Timer
}

func newPoller(*Loop) (*poller, error) {
	return &poller{wakeup: make(chan struct{}, 1), timer: time.NewTimer(0)}, nil
}

func (p *poller) adopt(conn net.Conn, c *Conn) (socket, error) { return newStreamSocket(conn, c), nil }

func (p *poller) wait(timeout time.Duration) {
	switch {
	case timeout == 0:
		return
	case timeout < 0:
		p.timer.Stop()
	default:
		p.timer.Reset(timeout)
	}
	select {
	case <-p.wakeup:
	case <-p.timer.C:
	}
}

// sleep does nothing, since timers here are far coarser than a useful pause.
func (p *poller) sleep(time.Duration) {}

func (p *poller) wake() {
	select {
	case p.wakeup <- struct{}{}:
	default:
	}
}

func (p *poller) close() { p.timer.Stop() }

func (l *Listener) acceptOnLoop() bool { return false }
