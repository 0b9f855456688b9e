package testserver

import (
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/redcon"
)

// Script answers one command for a Peer, and reports whether it did. The
// command's name arrives in upper case. Returning true without writing leaves
// the command unanswered. Each connection calls it from its own goroutine.
type Script func(conn redcon.Conn, args []string) (handled bool)

// Peer is a scripted server, for behaviour that a real one shows only by
// accident. What its script leaves alone it answers like an empty Redis 5.
type Peer struct {
	// Addr is where it listens.
	Addr string

	mu       sync.Mutex
	received []string
}

// StartPeer starts a scripted server.
func StartPeer(t testing.TB, script Script) *Peer {
	t.Helper()
	peer := &Peer{Addr: FreeAddr(t)}
	listener, err := net.Listen("tcp", peer.Addr)
	must(t, err)
	server := redcon.NewServer(peer.Addr, func(conn redcon.Conn, command redcon.Command) {
		args := make([]string, len(command.Args))
		for i, arg := range command.Args {
			args[i] = string(arg)
		}
		args[0] = strings.ToUpper(args[0])
		peer.mu.Lock()
		peer.received = append(peer.received, strings.Join(args, " "))
		peer.mu.Unlock()
		if !script(conn, args) {
			peer.answer(conn, args[0])
		}
	}, nil, nil)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = listener.Close() })
	return peer
}

func (p *Peer) answer(conn redcon.Conn, name string) {
	switch name {
	case "PING":
		conn.WriteString("PONG")
	case "AUTH", "SELECT", "CLIENT", "SET":
		conn.WriteString("OK")
	case "GET":
		conn.WriteNull()
	case "DBSIZE":
		conn.WriteInt(0)
	case "SCAN":
		conn.WriteRaw([]byte("*2\r\n$1\r\n0\r\n*0\r\n"))
	case "ROLE":
		conn.WriteRaw([]byte("*3\r\n$6\r\nmaster\r\n:0\r\n*0\r\n"))
	case "INFO":
		conn.WriteBulkString("redis_version:5.0.14\r\nrun_id:" + p.Addr + "\r\nloading:0\r\nrole:master\r\n")
	default:
		conn.WriteError("ERR unknown command `" + name + "`")
	}
}

// URL returns the peer's address as a config names it.
func (p *Peer) URL() string { return "redis://" + p.Addr }

// Received returns every command so far, its words joined by spaces.
func (p *Peer) Received() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return append([]string(nil), p.received...)
}
