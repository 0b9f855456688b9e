package netloop

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const (
	acceptRetry      = 50 * time.Millisecond // after running out of descriptors
	handshakeTimeout = 10 * time.Second
	maxHandshakes    = 1024
)

// Listen listens on host:port or unix:///path. It replaces a socket file that nobody listens on any more.
func Listen(address string) (net.Listener, error) {
	path, isUnix := strings.CutPrefix(address, "unix://")
	if !isUnix {
		// Multipath TCP, the default, slows every socket that falls back to plain TCP.
		var config net.ListenConfig
		config.SetMultipathTCP(false)
		return config.Listen(context.Background(), "tcp", address)
	}
	if info, err := os.Lstat(path); err == nil && info.Mode()&os.ModeSocket != 0 {
		if live, err := net.Dial("unix", path); err == nil {
			live.Close()
		} else {
			os.Remove(path)
		}
	}
	return net.Listen("unix", path)
}

// Listener deals a listener's connections out to running loops in turn.
type Listener struct {
	listener net.Listener
	loops    []*Loop
	open     func(loop int, conn *Conn) Handler
	accepted atomic.Uint32
	warnings rate.Sometimes
	stop     func()
}

// Serve starts accepting, with TLS if config is not nil. open runs on the connection's loop, whose position it is given.
func Serve(listener net.Listener, config *tls.Config, loops []*Loop, open func(loop int, conn *Conn) Handler) *Listener {
	l := &Listener{listener: listener, loops: loops, open: open, warnings: rate.Sometimes{Interval: 10 * time.Second}}
	if config != nil || !l.acceptOnLoop() {
		var ctx context.Context
		ctx, l.stop = context.WithCancel(context.Background())
		go l.accept(ctx, config)
	}
	return l
}

// Addr returns the address listened on.
func (l *Listener) Addr() net.Addr { return l.listener.Addr() }

// Close stops accepting. It must be called before the loops stop, and not from one.
func (l *Listener) Close() error {
	l.stop()
	return l.listener.Close()
}

func (l *Listener) nextLoop() (int, *Loop) {
	index := int(l.accepted.Add(1) % uint32(len(l.loops)))
	return index, l.loops[index]
}

func (l *Listener) warn(err error) {
	l.warnings.Do(func() {
		l.loops[0].logger.Warn("cannot accept a connection", "address", l.Addr().String(), "error", err)
	})
}

func (l *Listener) accept(ctx context.Context, config *tls.Config) {
	handshakes := make(chan struct{}, maxHandshakes)
	for {
		conn, err := l.listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			l.warn(err)
			time.Sleep(acceptRetry)
		case config == nil:
			l.adopt(conn)
		default:
			handshakes <- struct{}{}
			go func() {
				defer func() { <-handshakes }()
				ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
				defer cancel()
				if secure, err := handshake(ctx, conn, config, tls.Server); err != nil {
					l.warn(err)
				} else {
					l.adopt(secure)
				}
			}()
		}
	}
}

func (l *Listener) adopt(conn net.Conn) {
	index, loop := l.nextLoop()
	posted := loop.Post(func() {
		if err := loop.Adopt(conn, func(c *Conn) Handler { return l.open(index, c) }); err != nil {
			l.warn(err)
		}
	})
	if !posted {
		conn.Close()
	}
}
