package proxy

import (
	"fmt"
	"slices"
	"time"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// laneKey is what connections must have in common to be shared.
type laneKey struct {
	protocol resp.Protocol
	db       int
	noTouch  bool // CLIENT NO-TOUCH
	tracked  bool // the worker's own, on which the shards report changes to the keys read
}

// lane is a link to each shard, all alike.
type lane struct {
	laneKey
	links   []*link // by position; nil where the config lacks the shard
	worker  *worker
	byShard map[*backend.Shard]*link // also has replicas, and Cluster nodes that only a redirection has named
	equip   func(*link)              // nil for a plain shared lane
}

func (w *worker) lane(key laneKey) *lane {
	l := w.lanes[key]
	if l == nil {
		var equip func(*link)
		if key.tracked {
			equip = w.equipTracked
		}
		l = w.newLane(key, equip)
		w.lanes[key] = l
	}
	return l
}

func (w *worker) newLane(key laneKey, equip func(*link)) *lane {
	l := &lane{laneKey: key, worker: w, byShard: map[*backend.Shard]*link{}, equip: equip}
	l.arrange()
	return l
}

// arrange puts the links in the order of the current routing, and lets go of those to shards that have left it.
func (l *lane) arrange() {
	shards := l.worker.routing.shards
	l.links = make([]*link, len(shards))
	wanted := map[*backend.Shard]bool{}
	for position, shard := range shards {
		if shard != nil {
			l.links[position] = l.linkTo(shard, position)
			wanted[shard], wanted[shard.Replica()] = true, true
		}
	}
	for shard, link := range l.byShard {
		if !wanted[shard] && len(link.waiters) == 0 {
			delete(l.byShard, shard)
			link.retire()
		}
	}
}

func (l *lane) linkTo(shard *backend.Shard, position int) *link {
	link := l.byShard[shard]
	if link == nil {
		link = l.worker.newLink(shard, position, l.laneKey)
		link.lane, l.byShard[shard] = l, link
		if l.equip != nil {
			l.equip(link)
		}
	}
	return link
}

// at returns the link to a position, or the error reply for its keys.
func (l *lane) at(position int) (*link, string) {
	r := l.worker.routing
	if position == anywhere {
		position = r.home()
	}
	if position < 0 {
		return nil, r.noShard()
	} else if r.refusals[position] != "" {
		return nil, r.refusals[position]
	}
	return l.links[position], ""
}

// poolKey is what a private link must match to be borrowed again.
type poolKey struct {
	shard *backend.Shard
	laneKey
}

const idleLinkLife = 30 * time.Second

// borrow returns a link like shared that has one user until giveBack.
func (w *worker) borrow(shared *link) *link {
	key := poolKey{shared.shard, shared.key}
	if idle := w.idle[key]; len(idle) > 0 {
		w.idle[key] = idle[:len(idle)-1]
		return idle[len(idle)-1]
	}
	l := w.newLink(shared.shard, shared.position, shared.key)
	l.private, l.setup = true, askID
	return l
}

func askID(conn *backend.Conn, result *dialed) error {
	reply, err := conn.Do("CLIENT", "ID")
	if result.id = reply.Int; reply.Err() != nil {
		return nil // a blocked link without an id is interrupted by closing it
	}
	return err
}

func (w *worker) giveBack(l *link) {
	l.onStale, l.onLost = nil, nil
	if l.state == linkClosed || l.position < 0 {
		l.retire()
		return
	}
	key := poolKey{l.shard, l.key}
	l.idleSince, w.idle[key] = w.loop.Now(), append(w.idle[key], l)
}

func (w *worker) closeIdleLinks() {
	for key, idle := range w.idle {
		w.idle[key] = slices.DeleteFunc(idle, func(l *link) bool {
			old := w.loop.Now()-l.idleSince > idleLinkLife
			if old {
				l.retire()
			}
			return old
		})
		if len(w.idle[key]) == 0 {
			delete(w.idle, key)
		}
	}
}

// reservePrivate counts one more private connection, or returns the error reply for having too many.
func (w *worker) reservePrivate() string {
	limit := min(int64(w.routing.Limits.PrivateConnections), w.routing.spareDescriptors-w.proxy.clients.Load())
	for key, idle := range w.idle {
		for ; len(idle) > 0 && w.proxy.privateLinks.Load() >= limit; idle = idle[1:] {
			idle[0].retire()
		}
		w.idle[key] = idle
	}
	if w.proxy.privateLinks.Add(1) > limit {
		w.proxy.privateLinks.Add(-1)
		return fmt.Sprintf("ERR all %d private shard connections are in use by blocked, watching, subscribed or tracking clients "+
			"(limits.private_connections, or the limit on open files)", max(limit, 0))
	}
	return ""
}
