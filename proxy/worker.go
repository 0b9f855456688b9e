package proxy

import (
	"math"
	"runtime/debug"
	"slices"
	"time"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/internal/netloop"
	"github.com/ringside-proxy/ringside/internal/session"
	"github.com/ringside-proxy/ringside/internal/stats"
)

// worker is one event loop with all that it owns. Only its loop touches it.
type worker struct {
	proxy   *Proxy
	index   int
	loop    *netloop.Loop
	routing *routing
	scratch session.Scratch

	clients map[int64]*client
	held    map[*client]struct{} // wait for the next routing
	lanes   map[laneKey]*lane
	links   map[*link]struct{}
	idle    map[poolKey][]*link

	taskCount    int
	shuttingDown bool

	spareTransaction *transaction
	runners          []*runner
	freeRequests     *request
	freeCount        int
	positions        []int  // of the keys of the command in hand
	partOf           []int  // by slot or position, while a command is being split; otherwise zeros
	spare            []byte // for replies that are built and then copied

	pacer    pacer
	meter    meter
	hints    hints
	cache    localCache
	ticker   *netloop.Timer
	dozing   bool
	sweptAt  time.Duration
	buffered int // for its clients, at the last sweep
	unswept  int // bytes received since the last sweep
	moved    int // and since memory was last given back
}

const (
	sweepInterval  = time.Second
	dozingInterval = 10 * time.Second // waking is most of what an idle proxy costs
	sweepBytes     = 16 << 20         // received, after which a sweep comes early
	keptScratch    = 64 << 10         // the largest working buffer that a worker keeps for the next command
	// releaseBytes is the traffic after which a worker that falls idle gives memory back to the system.
	releaseBytes = 64 << 20
)

func newWorker(p *Proxy, index int) (*worker, error) {
	loop, err := netloop.New(p.logger)
	if err != nil {
		return nil, err
	}
	w := &worker{
		proxy: p, index: index, loop: loop, routing: p.routing.Load(),
		clients: map[int64]*client{}, held: map[*client]struct{}{},
		lanes: map[laneKey]*lane{}, links: map[*link]struct{}{}, idle: map[poolKey][]*link{},
		meter: newMeter(), hints: hints{},
	}
	loop.BeforeWrite, loop.Linger = p.fleet.NewCommitter(), w.linger
	loop.OnLongInput = w.received
	loop.After(sweepInterval, w.tick)
	return w, nil
}

// apply switches to a new routing.
func (w *worker) apply(r *routing) {
	old := w.routing
	w.routing = r
	positions := map[*backend.Shard]int{}
	for position, shard := range r.shards {
		positions[shard] = position
	}
	// Every link knows the change before anything is woken that could send on one.
	for l := range w.links {
		position, placed := positions[l.shard]
		if !placed {
			position = unassigned
		}
		l.reposition(position)
	}
	for _, lane := range w.lanes {
		lane.arrange()
	}
	for _, c := range w.clients {
		c.follow(old)
	}
	for l := range w.links {
		l.follow()
	}
	if old.settings != r.settings || old.fence != r.fence || old.topology != r.topology {
		w.forgetTracked()
	}
	held := w.held
	w.held = map[*client]struct{}{}
	for c := range held {
		c.wake()
	}
}

func (w *worker) tick() {
	elapsed := w.loop.Now() - w.sweptAt
	w.sweptAt = w.loop.Now()
	idle := w.meter.age(elapsed, w.clients)
	w.closeIdleLinks()
	if idle {
		w.stopRunners()
	}
	for c := range w.held {
		c.wake() // to time out
	}
	w.sweep(true)
	if idle && w.moved > releaseBytes {
		w.moved = 0
		go debug.FreeOSMemory()
	}
	interval := sweepInterval
	if w.dozing = idle && w.buffered == 0 && len(w.held) == 0; w.dozing {
		interval = dozingInterval
	}
	w.ticker = w.loop.After(interval, w.tick)
}

// stir returns a dozing worker to its usual pace.
func (w *worker) stir() {
	w.ticker.Stop()
	w.meter.hot.Age(w.loop.Now() - w.sweptAt)
	w.sweptAt = w.loop.Now()
	w.dozing, w.ticker = false, w.loop.After(sweepInterval, w.tick)
}

// received counts bytes that may be piling up for clients.
func (w *worker) received(bytes int) {
	if w.unswept += bytes; w.unswept > sweepBytes {
		w.moved += w.unswept
		w.unswept = 0
		w.loop.Post(func() { w.sweep(false) })
	}
}

// bufferBudget is the most that is held for all clients together.
func (s *settings) bufferBudget() int {
	if s.Limits.Memory > 0 {
		return s.Limits.Memory / 2
	}
	return math.MaxInt32
}

// sweep enforces the limits on buffers. A client may exceed its own while it keeps reading, since one reply can be larger.
func (w *worker) sweep(periodic bool) {
	limits := w.routing.Limits
	var holders []*client
	total := 0
	for _, c := range w.clients {
		buffered := c.buffered()
		if buffered == 0 && c.lastBuffered == 0 {
			continue
		}
		if periodic && buffered > limits.ClientBuffer && c.lastBuffered == buffered && c.conn.Backlog() > 0 {
			c.drop("it does not read its replies (limits.client_buffer)")
			continue
		}
		if periodic {
			c.lastBuffered = buffered
		}
		total += buffered
		holders = append(holders, c)
	}
	w.moved += total
	// Each worker answers for the part of any excess that is its own.
	all := int(w.proxy.buffered.Add(int64(total - w.buffered)))
	if w.buffered = total; all <= w.routing.bufferBudget() {
		return
	}
	budget := int(float64(total) * float64(w.routing.bufferBudget()) / float64(all))
	slices.SortFunc(holders, func(a, b *client) int { return b.buffered() - a.buffered() })
	for _, c := range holders {
		if total > budget {
			total -= c.buffered()
			c.drop("it holds the most memory, and the proxy is short of it (limits.memory)")
		}
	}
}

// findClient calls visit with the client that has this id, or nil, on that client's loop.
func (w *worker) findClient(id int64, visit func(*client)) {
	if owner := w.proxy.workers[max(id, 0)%int64(len(w.proxy.workers))]; owner == w {
		visit(w.clients[id])
	} else {
		owner.loop.Post(func() { visit(owner.clients[id]) })
	}
}

func (w *worker) count(event stats.Event) { w.meter.events[event]++ }
