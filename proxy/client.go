package proxy

import (
	"net"
	"runtime/debug"
	"time"

	"github.com/ringside-proxy/ringside/internal/acl"
	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/netloop"
	"github.com/ringside-proxy/ringside/internal/ratelimit"
	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/session"
	"github.com/ringside-proxy/ringside/internal/stats"
)

// client is one connection from an application. It is its session's Executor.
type client struct {
	worker *worker
	conn   *netloop.Conn
	lane   *lane // matches protocol, db, noTouch and tracker

	head, tail *request // the replies owed, in order
	inFlight   int
	window     int  // the most that may be in flight
	gate       bool // nothing starts until nothing is in flight
	special    bool // some mode below changes what a command means; see refresh
	guarded    bool // commands must pass the user's rules or a rate limit
	admitted   bool // the command being offered again has passed them
	seen       int  // for the pacer
	lastSpec   *command.Spec
	commands   uint64
	session    session.Session

	protocol resp.Protocol
	db       int
	noTouch  bool
	user     *acl.User // nil until it logs in
	limits   *ratelimit.Client
	replies  replyMode
	muted    bool // the reply to the current command is dropped

	transaction *transaction
	watches     []*watch
	subscriber  *subscriber
	monitor     *listener
	tracker     *tracker
	task        *task
	blocked     bool
	waitedLong  bool   // at its last blocking command
	unblocked   []byte // the reply that CLIENT UNBLOCK has asked for

	sawHeld   bool // the command in hand has a key that must wait for a new routing
	heldSince time.Duration
	awaiting  *link
	timer     *netloop.Timer // for the deadline to log in, or the end of a rate limit's delay
	closed    bool

	id                    int64
	name, remote          string
	libName, libVersion   string
	connectedAt, activeAt time.Duration
	agedCommands          uint64
	rate                  float32
	lastBuffered          int
}

// A client's window bounds what it can make a shard produce at once. It starts small, grows with each small reply,
// and shrinks at a large one. Only an unbroken pipeline takes it past restingWindow.
const (
	firstWindow   = 16
	restingWindow = 128
	widestWindow  = 1024
	windowBytes   = 4 << 20
	smallFrame    = windowBytes / widestWindow
)

// What a client may send and be owed before it logs in.
var strangerLimits = resp.Limits{Arguments: 10, Bytes: 16 << 10}

const strangerBuffer = 64 << 10

func (w *worker) accept(conn *netloop.Conn) netloop.Handler {
	p := w.proxy
	c := &client{worker: w, conn: conn, window: firstWindow, protocol: resp.RESP2, connectedAt: w.loop.Now(), activeAt: w.loop.Now()}
	c.id = p.lastClientID.Add(1)*int64(len(p.workers)) + int64(w.index)
	c.session = session.New(conn, &w.scratch, c)
	w.clients[c.id] = c
	c.logIn(w.routing.users.Anonymous())
	if p.clients.Add(1) > min(int64(w.routing.Limits.Clients), w.routing.spareDescriptors-p.privateLinks.Load()) {
		w.count(stats.TurnedAway)
		c.session.Quit(errorReply("ERR max number of clients reached"))
	} else {
		w.count(stats.Connected)
	}
	if w.shuttingDown { // it was accepted before the listener closed
		c.session.Shutdown()
	}
	return &c.session
}

// logIn makes the client this user, or with nil, nobody.
func (c *client) logIn(user *acl.User) {
	r := c.worker.routing
	c.timer.Stop()
	c.limits.Leave()
	c.user, c.limits = user, nil
	if len(r.RateLimits) > 0 {
		ip, _, _ := net.SplitHostPort(c.address())
		c.limits = r.limiter.Join(c.worker.index, c.userName(), ip)
	}
	if user == nil {
		c.session.Parser.Limits, c.session.Buffer = strangerLimits, strangerBuffer
		c.timer = c.worker.loop.After(r.Limits.AuthTimeout, c.conn.Close)
	} else {
		c.session.Parser.Limits = resp.Limits{Arguments: resp.DefaultLimits.Arguments, Bytes: min(r.Limits.RequestSize, r.bufferBudget()/2)}
		c.session.Buffer = r.Limits.ClientBuffer
	}
	c.refresh()
}

// refresh derives the fields that the request path reads from the client's modes.
func (c *client) refresh() {
	c.guarded = c.user == nil || !c.user.Unrestricted() || c.limits != nil
	c.lane = c.laneFor(c.db)
	c.refreshModes()
}

func (c *client) refreshModes() {
	c.special = c.transaction != nil || c.replies != repliesOn || c.muted || c.subscriber != nil || c.monitor != nil || c.tracker != nil
}

func (c *client) laneKey(db int) laneKey {
	return laneKey{protocol: c.protocol, db: db, noTouch: c.noTouch}
}

func (c *client) laneFor(db int) *lane {
	if c.tracker != nil {
		return c.tracker.lane(c.laneKey(db))
	}
	return c.worker.lane(c.laneKey(db))
}

// follow brings the client in line with a new routing.
func (c *client) follow(old *routing) {
	r := c.worker.routing
	if r.topology != old.topology && c.inFlight > 0 {
		c.gate = true // or a new command could overtake one that is being redirected
	}
	if c.tracker != nil {
		c.tracker.follow()
	}
	if c.subscriber != nil {
		c.subscriber.follow(old)
	}
	if c.monitor != nil {
		c.monitor.follow()
	}
	if r.settings == old.settings || c.user == nil {
		return
	}
	if user := r.users.Named(c.user.Name); user == nil || !c.mayKeepListening(user) {
		c.conn.Close()
	} else {
		c.logIn(user)
		c.conn.Wake()
	}
}

func (c *client) userName() string {
	if c.user == nil {
		return acl.DefaultUser
	}
	return c.user.Name
}

func (c *client) address() string {
	if c.remote == "" && !c.closed {
		_, c.remote = c.conn.Addresses()
	}
	return c.remote
}

// State implements session.Executor.
func (c *client) State() session.State {
	switch {
	case c.blocked && (c.head == nil || c.head.done):
		return session.Blocked
	case c.inFlight > 0 || c.task != nil:
		return session.Busy
	}
	return session.Idle
}

// Close implements session.Executor. Requests in flight and a task run on to their ends.
func (c *client) Close() {
	c.closed = true
	c.timer.Stop()
	c.limits.Leave()
	c.limits = nil
	delete(c.worker.clients, c.id)
	delete(c.worker.held, c)
	c.worker.proxy.clients.Add(-1)
	if c.task != nil {
		c.worker.held[c] = struct{}{} // in case that it waits for a routing
		c.task.resume()
	} else {
		c.leaveModes()
	}
}

// leaveModes gives up everything that holds a private connection.
func (c *client) leaveModes() {
	c.transaction = nil
	c.unwatch()
	c.stopTracking()
	if c.subscriber != nil {
		c.subscriber.close()
	}
	if c.monitor != nil {
		c.monitor.close()
	}
	c.subscriber, c.monitor = nil, nil
	c.refresh()
}

func (c *client) drop(reason string) {
	if !c.closed {
		c.worker.count(stats.Dropped)
		c.worker.proxy.logger.Warn("disconnected a client", "client", c.address(), "reason", reason)
		c.conn.Close()
	}
}

// contain, when deferred, keeps a panic in one client's work from harming the link whose reply set it off. c may be nil.
func (c *client) contain() {
	if c == nil {
		return
	}
	if cause := recover(); cause != nil {
		c.worker.proxy.logger.Error("recovered from a panic", "cause", cause, "stack", string(debug.Stack()))
		c.conn.Close()
	}
}

// wake lets the client's task, or else its next command, try again.
func (c *client) wake() {
	c.awaiting = nil
	if c.task != nil {
		c.task.resume()
	} else {
		c.conn.Wake()
	}
}

func (c *client) await(l *link) {
	if c.awaiting != l {
		c.awaiting, l.waiters = l, append(l.waiters, c.wake)
	}
}
