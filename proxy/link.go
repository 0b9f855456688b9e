package proxy

import (
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/engine"
	"github.com/ringside-proxy/ringside/internal/netloop"
	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/stats"
)

type linkState uint8

const (
	linkClosed    linkState = iota // it connects when next needed
	linkDialing                    // in a goroutine
	linkConnected                  // the shard has yet to confirm the placement
	linkGreeting                   // and has been asked to
	linkReady
)

// link is one of a worker's connections to a shard. It outlives the sockets that it uses.
// This file makes and loses the connection; exchange.go carries requests over it.
type link struct {
	state   linkState
	conn    *netloop.Conn
	engine  *engine.Session // of an embedded shard
	traffic *stats.Traffic
	worker  *worker
	exchange

	shard      *backend.Shard
	position   int
	key        laneKey
	lane       *lane // nil for a link that follows no redirection
	generation uint64
	fence      uint64
	id         int64           // the server's number for the connection, if setup asked
	scripts    map[string]bool // scripts and functions that the server is known to have
	companion  *link

	private   bool // counts against limits.private_connections
	unfenced  bool // carries no keys, so it needs no greeting
	eager     bool // reconnects without being asked
	listening bool // subscribed or monitoring: only the answer to PING is a reply
	replica   bool
	retired   bool

	setup   func(*backend.Conn, *dialed) error // runs off the loop
	onReady func()                             // once for each connection
	onPush  func(frame []byte)
	onStale func() // the placement has changed
	onLost  func()

	waiters   []func()
	stale     bool // between reposition and follow
	announced bool // onReady has run for this connection
	failure   string
	hanging   bool // the last attempt timed out, so requests do not wait for the next
	retryAt   time.Duration
	since     time.Duration // when the wait for a good greeting began
	idleSince time.Duration
}

// dialed is the outcome of connecting.
type dialed struct {
	conn      *backend.Conn
	companion *backend.Conn // receives the pushes that conn's protocol cannot
	id        int64
	err       error
}

const (
	redialPause  = 20 * time.Millisecond
	regreetPause = 5 * time.Millisecond
	eagerPause   = 100 * time.Millisecond
	refusedPause = 10 * time.Second // after a shard has declined to track keys
)

func (w *worker) newLink(shard *backend.Shard, position int, key laneKey) *link {
	l := &link{worker: w, shard: shard, position: position, key: key, traffic: w.meter.trafficOf(shard.Name)}
	l.expire = l.expireRequests
	w.links[l] = struct{}{}
	return l
}

func (l *link) unavailable(reason string) string {
	return fmt.Sprintf("ERR shard %q is unavailable: %s", l.shard.Name, reason)
}

// prepare moves a link toward being ready. It returns the error reply for requests, or "" if they may go or should wait.
func (l *link) prepare() (failure string) {
	switch {
	case l.state == linkReady:
		return ""
	case l.retired || l.worker.proxy.ctx.Err() != nil:
		return l.unavailable("it is no longer in use")
	case l.shard.Down():
		return l.unavailable(l.shard.Reason())
	case l.refusal() != "":
		return l.refusal()
	case l.failure != "" && l.worker.loop.Now() < l.retryAt:
		return l.failure
	case l.state == linkClosed:
		if failure := l.dial(); failure != "" {
			return failure
		}
	case l.state == linkConnected:
		l.since = l.worker.loop.Now()
		l.greet()
	}
	if l.hanging && l.shard.Reason() != "" {
		return l.failure
	}
	return ""
}

func (l *link) runsTransactions() bool {
	facts := l.shard.Facts()
	return facts == nil || !facts.NoTransactions
}

func (l *link) refusal() string {
	r := l.worker.routing
	switch {
	case l.unfenced || r.view == nil:
		return ""
	case l.position < 0:
		return l.unavailable("it is no longer in use")
	}
	return r.refusals[l.position]
}

// whenUsable calls use once the link is ready or has failed, in the order asked.
func (l *link) whenUsable(use func(failure string)) {
	if failure := l.prepare(); failure != "" || l.state == linkReady {
		use(failure)
		return
	}
	l.waiters = append(l.waiters, func() { l.whenUsable(use) })
}

func (l *link) releaseWaiters() {
	waiters := l.waiters
	l.waiters = nil
	for _, wake := range waiters {
		wake()
	}
}

func (l *link) dial() (failure string) {
	w := l.worker
	if l.private {
		if failure := w.reservePrivate(); failure != "" {
			return failure
		}
	}
	l.state, l.generation = linkDialing, l.shard.Generation()
	setup := l.setup
	go func() {
		var result dialed
		result.conn, result.err = l.shard.Dial(w.proxy.ctx, backend.DialOptions{Protocol: l.key.protocol, DB: l.key.db})
		if result.err == nil && l.key.noTouch {
			if _, err := result.conn.Do("CLIENT", "NO-TOUCH", "ON"); !backend.IsReply(err) { // a server before 7.2 declines
				result.err = err
			}
		}
		if result.err == nil && setup != nil {
			result.err = setup(result.conn, &result)
		}
		if !w.loop.Post(func() { l.connected(result) }) {
			result.close()
		}
	}()
	return ""
}

func (d dialed) close() {
	for _, conn := range []*backend.Conn{d.conn, d.companion} {
		if conn != nil {
			conn.Close()
		}
	}
}

func (l *link) connected(result dialed) {
	if result.err != nil || l.retired || l.generation != l.shard.Generation() || l.worker.proxy.ctx.Err() != nil {
		result.close()
	} else if result.err = l.adopt(result.conn); result.err == nil {
		l.id, l.since = result.id, l.worker.loop.Now()
		if result.companion != nil {
			l.adoptCompanion(result.companion)
		}
		if l.state == linkConnected {
			l.greet()
		}
		return
	}
	if result.err != nil {
		l.fail(l.unavailable(result.err.Error()))
		timeout, ok := errors.AsType[net.Error](result.err)
		l.hanging = ok && timeout.Timeout()
		if backend.IsReply(result.err) && l.key.tracked {
			l.retryAt += refusedPause
		}
		// A shortage of descriptors or of the server's connections says nothing against the links that work.
		if !l.private {
			l.shard.Report(result.err)
		}
	}
	l.disconnected()
}

func (l *link) adopt(conn *backend.Conn) (err error) {
	l.engine, err = conn.Adopt(l.worker.loop, func(conn *netloop.Conn) netloop.Handler {
		l.conn, l.state, conn.Shared = conn, linkConnected, true
		return l
	})
	return err
}

// adoptCompanion ties a second connection to l: losing either loses both.
func (l *link) adoptCompanion(conn *backend.Conn) {
	companion := l.worker.newLink(l.shard, l.position, laneKey{protocol: resp.RESP3})
	companion.unfenced, companion.generation, companion.onPush, companion.onLost = true, l.generation, l.onPush, l.hangUp
	if l.companion = companion; companion.adopt(conn) != nil {
		l.hangUp()
	}
}

func (l *link) fail(failure string) {
	l.failure, l.retryAt = failure, l.worker.loop.Now()+redialPause
}

// greet asks the shard whether this link may carry the keys that the routing gives it. Requests wait meanwhile,
// and those sent earlier are ahead of the greeting in the stream.
func (l *link) greet() {
	view, position := l.worker.routing.view, l.position
	l.fence = l.worker.routing.fence
	if l.refusal() != "" {
		l.releaseWaiters()
		return
	}
	var greeting [][]string
	if view != nil && !l.unfenced {
		greeting = view.Greeting(position, l.key.db)
	}
	if len(greeting) == 0 {
		l.becomeReady()
		return
	}
	l.state = linkGreeting
	conn := l.conn
	var replies []resp.Value
	for _, args := range greeting {
		l.ask(resp.AppendStrings(nil, args...), func(frame []byte) {
			reply, _ := resp.Decode(append([]byte(nil), frame...))
			if replies = append(replies, reply); len(replies) == len(greeting) && l.conn == conn {
				l.greeted(view.Admit(position, replies))
			}
		})
	}
}

func (l *link) greeted(err error) {
	w := l.worker
	l.state = linkConnected
	switch {
	case l.fence != w.routing.fence || l.refusal() != "":
		l.greet()
	case err == nil:
		l.becomeReady()
	case errors.Is(err, placement.ErrUnsettled) && w.loop.Now()-l.since < w.routing.Timeout:
		w.proxy.keeper.Refresh()
		l.state = linkGreeting
		conn := l.conn
		w.loop.After(regreetPause, func() {
			if l.conn == conn {
				l.state = linkConnected
				l.greet()
			}
		})
	default:
		w.proxy.keeper.Refresh()
		l.fail(l.unavailable(err.Error()))
		l.releaseWaiters()
	}
}

func (l *link) becomeReady() {
	l.state, l.failure, l.hanging = linkReady, "", false
	if !l.announced && l.onReady != nil {
		l.announced = true
		l.onReady()
	}
	l.releaseWaiters()
}

// reposition stops a link that a new routing has made stale from taking requests. It calls nothing back.
func (l *link) reposition(position int) {
	if !l.replica {
		l.position = position
	}
	if l.state == linkReady && (!l.unfenced || l.replica) && (l.fence != l.worker.routing.fence || l.refusal() != "") {
		l.state, l.since, l.stale = linkConnected, l.worker.loop.Now(), true
	}
}

// follow then brings the link in line with that routing.
func (l *link) follow() {
	stale := l.stale
	switch l.stale = false; {
	case l.replica && (stale || l.fence != l.worker.routing.fence):
		delete(l.lane.byShard, l.shard)
		l.retire()
	case l.conn != nil && l.generation != l.shard.Generation():
		l.hangUp()
	case stale:
		if l.state == linkConnected {
			l.greet()
		}
		if l.onStale != nil {
			l.onStale()
		}
	case l.eager:
		l.prepare()
	}
	l.retryAt = 0
	l.releaseWaiters()
}

// retire closes the link for good, once its requests are answered.
func (l *link) retire() {
	l.retired, l.onLost, l.onPush = true, nil, nil
	delete(l.worker.links, l)
	if l.state == linkReady {
		l.state = linkConnected
	}
	if l.pending() == 0 {
		l.hangUp()
	}
	l.releaseWaiters()
}

func (l *link) hangUp() {
	if l.conn != nil {
		l.conn.Close()
	}
}

// Closed implements netloop.Handler.
func (l *link) Closed(cause error) {
	if cause != nil && l.pending() > 0 && !l.private {
		l.shard.Report(cause)
	}
	failure := fmt.Sprintf("ERR lost the connection to shard %q; the command may or may not have run", l.shard.Name)
	if l.state == linkGreeting {
		l.fail(l.unavailable("it closed the connection"))
	}
	l.conn, l.engine, l.scripts, l.announced, l.state = nil, nil, nil, false, linkClosed
	if companion := l.companion; companion != nil {
		l.companion = nil
		companion.retire()
	}
	if l.private {
		l.worker.proxy.privateLinks.Add(-1)
	}
	lost := l.takeQueue()
	if l.onLost != nil {
		l.onLost()
	}
	l.abandon(lost, failure)
	l.reconnectLater()
	l.releaseWaiters()
}

// disconnected ends an attempt to connect that came to nothing.
func (l *link) disconnected() {
	l.state = linkClosed
	if l.private {
		l.worker.proxy.privateLinks.Add(-1)
	}
	l.reconnectLater()
	l.releaseWaiters()
}

// reconnectLater leaves a shard that is down alone: its return brings a new routing.
func (l *link) reconnectLater() {
	if l.eager && !l.retired && !l.shard.Down() {
		pause := eagerPause
		if l.failure == "" {
			pause = 0
		}
		l.worker.loop.After(pause, func() {
			if l.state == linkClosed && l.prepare() != "" && l.state == linkClosed {
				l.fail(l.unavailable("it cannot be reconnected"))
				l.reconnectLater()
			}
		})
	}
}
