//go:build !portable

package netloop

import (
	"errors"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// acceptor accepts on the first loop, so that a new connection costs no goroutine and no hand-over.
type acceptor struct {
	*Listener
	fd int
}

// acceptOnLoop reports false if the listener must be served by a goroutine instead.
func (l *Listener) acceptOnLoop() bool {
	source, ok := l.listener.(syscall.Conn)
	if !ok {
		return false
	}
	fd, err := duplicate(source)
	if err != nil {
		return false
	}
	if _, isTCP := l.listener.(*net.TCPListener); isTCP {
		// Accepted sockets inherit these. The keep-alive times are those of package net.
		for _, option := range [][3]int{
			{unix.IPPROTO_TCP, unix.TCP_NODELAY, 1}, {unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1},
			{unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, 15}, {unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, 15},
		} {
			err = errors.Join(err, unix.SetsockoptInt(fd, option[0], option[1], option[2]))
		}
	}
	tuneIfLoopback(fd, l.Addr())
	a, loop := &acceptor{l, fd}, l.loops[0]
	if err == nil {
		loop.Call(func() { err = loop.poller.watch(fd, a) })
	}
	if err != nil {
		unix.Close(fd)
		return false
	}
	l.stop = func() {
		loop.Call(func() { loop.poller.watchers[fd], a.fd = nil, -1 })
		unix.Close(fd)
	}
	return true
}

func (a *acceptor) notify(uint32) { a.loops[0].Post(a.accept) }

func (a *acceptor) accept() {
	const perTurn = 128
	for range perTurn {
		if a.fd < 0 {
			return
		}
		fd, _, errno := unix.RawSyscall6(unix.SYS_ACCEPT4, uintptr(a.fd), 0, 0, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0, 0)
		switch errno {
		case 0:
			a.handOver(int(fd))
		case unix.EAGAIN:
			return
		case unix.ECONNABORTED:
		default:
			a.warn(errno)
			a.loops[0].After(acceptRetry, a.accept)
			return
		}
	}
	a.notify(0)
}

func (a *acceptor) handOver(fd int) {
	index, loop := a.nextLoop()
	start := func() {
		c := &Conn{loop: loop}
		var err error
		if c.socket, err = loop.poller.newSocket(fd, c); err != nil {
			a.warn(err)
			return
		}
		c.start(func(c *Conn) Handler { return a.open(index, c) })
	}
	if index == 0 {
		start()
	} else if !loop.Post(start) {
		unix.Close(fd)
	}
}
