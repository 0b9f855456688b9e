package testserver

import (
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"testing"
)

// FreeAddr returns a loopback address on which nothing listens, and keeps it
// for this test even while its server is stopped.
//
// The port lies below the range that systems hand to outgoing connections, and
// a UDP socket of the same number warns off other test processes.
func FreeAddr(t testing.TB) string {
	t.Helper()
	for range 1000 {
		addr := net.JoinHostPort("127.0.0.1", strconv.Itoa(22000+rand.IntN(10000)))
		claim, err := net.ListenPacket("udp", addr)
		if err != nil {
			continue
		}
		listener, err := net.Listen("tcp", addr)
		if err != nil {
			_ = claim.Close()
			continue
		}
		t.Cleanup(func() { _ = claim.Close() })
		stopListening(t, listener)
		return addr
	}
	t.Fatal("found no free port on loopback")
	return ""
}

// Port returns the port of a host:port address.
func Port(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}

// stopListening closes a listener and waits until its address is free. A child
// that another test is starting holds a copy of the socket until its exec.
func stopListening(t testing.TB, listener net.Listener) {
	t.Helper()
	_ = listener.Close()
	addr := listener.Addr().String()
	Eventually(t, "nothing listens on "+addr, func() bool { return !accepts(addr) })
}

func accepts(addr string) bool {
	conn, err := dial(addr)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// network tells the path of a Unix socket from host:port.
func network(addr string) string {
	if strings.HasPrefix(addr, "/") {
		return "unix"
	}
	return "tcp"
}
