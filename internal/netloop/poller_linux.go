//go:build !portable

package netloop

import (
	"encoding/binary"
	"errors"
	"os"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// rawWaitLimit is how long a loop may wait without telling the Go scheduler.
const rawWaitLimit = 10 * time.Millisecond

// pollers counts the loops in this process.
var pollers atomic.Int32

// watcher is told of events on a descriptor.
type watcher interface{ notify(events uint32) }

type poller struct {
	loop     *Loop
	epoll    int
	wakeup   int
	watchers []watcher // by descriptor
	events   [512]unix.EpollEvent
	// raw is set while the loop is busy and other goroutines have a processor to themselves. The loop then keeps its own
	// while it waits, which saves the scheduler from taking it away and handing it back in every turn.
	raw bool
}

func newPoller(loop *Loop) (*poller, error) {
	p := &poller{loop: loop}
	var err error
	if p.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	if p.wakeup, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err == nil {
		// Being edge-triggered, the counter reports every write without ever being read.
		err = p.watch(p.wakeup, nil)
	}
	if err != nil {
		unix.Close(p.epoll)
		return nil, os.NewSyscallError("eventfd", err)
	}
	pollers.Add(1)
	return p, nil
}

const inputEvents = unix.EPOLLIN | unix.EPOLLRDHUP | unix.EPOLLET

func (p *poller) watch(fd int, w watcher) error {
	if fd >= len(p.watchers) {
		p.watchers = append(p.watchers, make([]watcher, fd+1-len(p.watchers))...)
	}
	err := p.control(unix.EPOLL_CTL_ADD, fd, inputEvents)
	if err == nil {
		p.watchers[fd] = w
	}
	return err
}

func (p *poller) control(operation, fd int, events uint32) error {
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(p.epoll, operation, fd, &unix.EpollEvent{Events: events, Fd: int32(fd)}))
}

// wait queues the connections that are ready. A negative timeout is none.
func (p *poller) wait(timeout time.Duration) {
	var n int
	if p.raw || timeout == 0 {
		if timeout < 0 || timeout > rawWaitLimit {
			timeout = rawWaitLimit
		}
		count, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(p.epoll),
			uintptr(unsafe.Pointer(&p.events[0])), uintptr(len(p.events)), uintptr(milliseconds(timeout)), 0, 0)
		if errno == 0 {
			n = int(count)
			p.raw = p.raw && (n > 0 || timeout < rawWaitLimit)
		}
	} else {
		var err error
		if n, err = unix.EpollWait(p.epoll, p.events[:], milliseconds(timeout)); err != nil && !errors.Is(err, unix.EINTR) {
			panic(os.NewSyscallError("epoll_wait", err))
		}
		p.raw = n > 0 && runtime.GOMAXPROCS(0) > int(pollers.Load())
	}
	for _, event := range p.events[:max(n, 0)] {
		if w := p.watchers[event.Fd]; w != nil {
			w.notify(event.Events)
		}
	}
}

func milliseconds(timeout time.Duration) int {
	if timeout < 0 {
		return -1
	}
	return int((min(timeout, time.Hour) + time.Millisecond - 1) / time.Millisecond)
}

func (p *poller) sleep(pause time.Duration) {
	// The default slack of 50 µs is as long as the pause. It belongs to the thread, and goroutines change threads.
	_, _, _ = unix.RawSyscall(unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, 1000, 0)
	duration := unix.NsecToTimespec(int64(pause))
	_, _, _ = unix.RawSyscall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&duration)), 0, 0)
}

func (p *poller) wake() {
	var one [8]byte
	binary.NativeEndian.PutUint64(one[:], 1)
	_, _ = unix.Write(p.wakeup, one[:]) // fails only if the counter is full, after 2^64 writes
}

func (p *poller) close() {
	pollers.Add(-1)
	unix.Close(p.wakeup)
	unix.Close(p.epoll)
}
