package testserver

import (
	"net"
	"sync"
	"testing"
)

// Relay stands for the network between a client and a server.
type Relay struct {
	// Addr is where clients connect.
	Addr string

	t        testing.TB
	mu       sync.Mutex
	changed  *sync.Cond
	target   string
	listener net.Listener // nil while cut
	conns    map[net.Conn]struct{}
	accepted int
	stalled  [2]bool // by direction
}

const (
	towardServer = iota
	towardClient
)

// StartRelay forwards connections to a server that the test has started.
func StartRelay(t testing.TB, target string) *Relay {
	t.Helper()
	relay := &Relay{Addr: FreeAddr(t), t: t, target: target, conns: map[net.Conn]struct{}{}}
	relay.changed = sync.NewCond(&relay.mu)
	relay.Heal()
	t.Cleanup(relay.Cut)
	return relay
}

// URL returns the relay's address as a config names it.
func (r *Relay) URL() string { return "redis://" + r.Addr }

// Cut closes every connection, losing what is held, and refuses new ones.
func (r *Relay) Cut() {
	r.mu.Lock()
	listener := r.listener
	r.listener = nil
	r.mu.Unlock()
	if listener != nil {
		stopListening(r.t, listener)
	}
	r.Drop()
}

// Drop closes every connection, losing what is held, but accepts new ones.
func (r *Relay) Drop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for conn := range r.conns {
		_ = conn.Close()
	}
	clear(r.conns)
	r.changed.Broadcast()
}

// Stall holds the bytes of both directions until Heal.
func (r *Relay) Stall() { r.stall([2]bool{true, true}) }

// StallReplies lets requests through, and holds their replies until Heal.
func (r *Relay) StallReplies() { r.stall([2]bool{towardClient: true}) }

func (r *Relay) stall(directions [2]bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stalled = directions
	r.changed.Broadcast()
}

// Heal undoes Cut and Stall.
func (r *Relay) Heal() {
	r.t.Helper()
	r.stall([2]bool{})
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.listener == nil {
		listener, err := net.Listen("tcp", r.Addr)
		must(r.t, err)
		r.listener = listener
		go r.accept(listener)
	}
}

// Retarget sends new connections to another server.
func (r *Relay) Retarget(target string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.target = target
}

// Accepted counts the connections made so far.
func (r *Relay) Accepted() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.accepted
}

func (r *Relay) accept(listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		if !r.connect(listener, client) {
			_ = client.Close()
		}
	}
}

func (r *Relay) connect(listener net.Listener, client net.Conn) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.listener != listener {
		return false
	}
	r.accepted++
	server, err := dial(r.target)
	if err != nil {
		return false
	}
	r.conns[client], r.conns[server] = struct{}{}, struct{}{}
	go r.copy(server, client, towardServer)
	go r.copy(client, server, towardClient)
	return true
}

func (r *Relay) copy(to, from net.Conn, direction int) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		r.awaitPassage(from, direction)
		if err == nil {
			_, err = to.Write(buffer[:n])
		}
		if err != nil {
			break
		}
	}
	_, _ = to.Close(), from.Close()
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.conns, from)
}

func (r *Relay) awaitPassage(conn net.Conn, direction int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.stalled[direction] {
		if _, open := r.conns[conn]; !open {
			return
		}
		r.changed.Wait()
	}
}
