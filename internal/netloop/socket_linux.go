//go:build !portable

package netloop

import (
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// fdSocket is a non-blocking descriptor under edge-triggered epoll.
type fdSocket struct {
	fd            int
	conn          *Conn
	hungUp        bool // no further edge will come, so reading goes on to the end
	awaitingSpace bool
}

func (p *poller) adopt(conn net.Conn, c *Conn) (socket, error) {
	plain := unwrapTLS(conn)
	secure, isTLS := conn.(*tlsConn)
	source, ok := plain.(syscall.Conn)
	if !ok {
		return newStreamSocket(conn, c), nil
	}
	fd, err := duplicate(source)
	plain.Close()
	if err != nil {
		return nil, err
	}
	tuneIfLoopback(fd, plain.RemoteAddr())
	s, err := p.newSocket(fd, c)
	if err == nil && isTLS {
		return secure.over(s), nil
	}
	return s, err
}

// tuneIfLoopback picks the cheapest congestion control where there can be no congestion. BBR, a common default,
// does arithmetic for every segment and paces them with timers.
func tuneIfLoopback(fd int, address net.Addr) {
	if tcp, ok := address.(*net.TCPAddr); ok && tcp.IP.IsLoopback() {
		_ = unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno") // the default works too
	}
}

func duplicate(source syscall.Conn) (fd int, err error) {
	raw, err := source.SyscallConn()
	if err != nil {
		return 0, err
	}
	if closed := raw.Control(func(original uintptr) { fd, err = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0) }); closed != nil {
		return 0, closed
	}
	return fd, os.NewSyscallError("dup", err)
}

func (p *poller) newSocket(fd int, c *Conn) (socket, error) {
	s := &fdSocket{fd: fd, conn: c}
	if err := p.watch(fd, s); err != nil {
		unix.Close(fd)
		return nil, err
	}
	return s, nil
}

func (s *fdSocket) notify(events uint32) {
	const broken = unix.EPOLLHUP | unix.EPOLLERR
	if events&(unix.EPOLLIN|unix.EPOLLRDHUP|broken) != 0 {
		if s.hungUp = s.hungUp || events&(unix.EPOLLRDHUP|broken) != 0; s.hungUp {
			s.conn.loop.hungUp = append(s.conn.loop.hungUp, s.conn)
		} else {
			s.conn.markReadable()
		}
	}
	if s.awaitingSpace && events&(unix.EPOLLOUT|broken) != 0 {
		// A Unix socket would otherwise report space every time that its peer reads.
		s.awaitingSpace = false
		_ = s.conn.loop.poller.control(unix.EPOLL_CTL_MOD, s.fd, inputEvents) // failure costs only wake-ups
		s.conn.markWritable()
	}
}

// read and write use recv and send, which skip the file layer's checks, and cannot block.
func (s *fdSocket) read(p []byte) (int, bool, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(s.fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), 0, 0, 0)
	switch {
	case errno == unix.EAGAIN:
		return 0, false, errWouldBlock
	case errno != 0:
		return 0, false, errno
	case n == 0:
		return 0, false, io.EOF
	}
	return int(n), int(n) == len(p) || s.hungUp, nil
}

func (s *fdSocket) write(p []byte) (written int, err error) {
	for written < len(p) {
		n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(s.fd),
			uintptr(unsafe.Pointer(&p[written])), uintptr(len(p)-written), unix.MSG_NOSIGNAL, 0, 0)
		if errno == unix.EAGAIN {
			s.awaitingSpace = true
			if err := s.conn.loop.poller.control(unix.EPOLL_CTL_MOD, s.fd, inputEvents|unix.EPOLLOUT); err != nil {
				return written, err
			}
			return written, errWouldBlock
		} else if errno != 0 {
			return written, errno
		}
		written += int(n)
	}
	return written, nil
}

func (s *fdSocket) addresses() (local, remote string) {
	here, _ := unix.Getsockname(s.fd)
	if path, ok := here.(*unix.SockaddrUnix); ok {
		return path.Name + ":0", path.Name + ":0"
	}
	there, _ := unix.Getpeername(s.fd)
	return addressText(here), addressText(there)
}

func addressText(address unix.Sockaddr) string {
	switch a := address.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port)).String()
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(a.Addr).Unmap(), uint16(a.Port)).String()
	}
	return "?:0"
}

func (s *fdSocket) closeWrite() error {
	return os.NewSyscallError("shutdown", unix.Shutdown(s.fd, unix.SHUT_WR))
}

func (s *fdSocket) hasUnacknowledgedOutput() bool {
	length, err := getSendQueueLength(s.fd)
	return err == nil && length > 0
}

func (s *fdSocket) close() {
	s.conn.loop.poller.watchers[s.fd] = nil
	unix.Close(s.fd)
}
