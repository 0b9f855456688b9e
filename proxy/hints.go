package proxy

import (
	"slices"
	"time"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// hints is the tasks that wait for keys to change, in order of arrival. Shards report changes on the worker's tracked lanes.
type hints map[trackedKey][]*waiter

type trackedKey struct {
	db  int
	key string
}

type waiter struct {
	task      *task
	signalled bool
	shares    bool // it takes nothing from the waiters behind it
}

const (
	untrackedPoll = 50 * time.Millisecond // where shards cannot report changes
	trackedPoll   = 5 * time.Second
)

func (w *worker) equipTracked(l *link) {
	l.private, l.onLost = true, w.forgetTracked
	l.setup = func(conn *backend.Conn, _ *dialed) error {
		_, err := conn.Do("CLIENT", "TRACKING", "ON")
		return err
	}
	l.onPush = func(frame []byte) {
		keys, ok := invalidatedKeys(frame)
		if ok && resp.IsNull(keys) {
			w.forgetTracked()
		}
		for _, key := range elementsOf(keys) {
			changed := trackedKey{l.key.db, string(resp.Payload(key))}
			w.cache.remove(changed)
			w.signal(w.hints[changed])
		}
	}
}

// invalidatedKeys returns the array of keys, or the null, inside an invalidation.
func invalidatedKeys(push []byte) (keys []byte, ok bool) {
	elements := elementsOf(push)
	if len(elements) != 2 || string(resp.Payload(elements[0])) != "invalidate" {
		return nil, false
	}
	return elements[1], true
}

// trackedLink returns the link that reports changes to a key, or nil.
func (w *worker) trackedLink(db int, at target) *link {
	if !w.routing.resp3 {
		return nil
	}
	l, _ := w.lane(laneKey{protocol: resp.RESP3, db: db, tracked: true}).at(at.position)
	return l
}

// forgetTracked acts as if every key had changed.
func (w *worker) forgetTracked() {
	w.cache.clear()
	for _, queue := range w.hints {
		w.signal(queue)
	}
}

// signal wakes waiters up to the first that might take what there is. That one wakes the next in its turn.
func (w *worker) signal(queue []*waiter) {
	for _, x := range queue {
		if !x.signalled {
			x.signalled = true
			w.loop.Post(x.task.resume)
		}
		if !x.shares {
			return
		}
	}
}

// poll repeats attempt until it returns something other than a null, trying again whenever one of keys changes.
func (t *task) poll(keys [][]byte, deadline time.Duration, shares bool, attempt func() []byte) []byte {
	if reply := attempt(); !resp.IsNull(reply) {
		return reply
	}
	w, x := t.worker, &waiter{task: t, shares: shares}
	for _, key := range keys {
		name := trackedKey{t.db, string(key)}
		w.hints[name] = append(w.hints[name], x)
		defer func() {
			if w.hints[name] = slices.DeleteFunc(w.hints[name], func(other *waiter) bool { return other == x }); len(w.hints[name]) == 0 {
				delete(w.hints, name)
			} else if !shares || !w.hints[name][0].shares {
				w.signal(w.hints[name])
			}
		}()
	}
	t.setBlocked(true)
	for !t.interrupted() {
		x.signalled = false
		tracked, existing := t.track(keys)
		if !tracked || len(existing) > 0 {
			if reply := attempt(); !resp.IsNull(reply) {
				return reply
			}
		}
		for _, key := range existing { // it may be of use to a waiter that wants another type
			queue := w.hints[trackedKey{t.db, string(key)}]
			if !shares {
				w.signal(queue[slices.Index(queue, x)+1:])
			}
		}
		pause := untrackedPoll
		if tracked {
			pause = trackedPoll
		}
		if !t.waitUntil(min(deadline, w.loop.Now()+pause), func() bool { return x.signalled || t.interrupted() }) && w.loop.Now() >= deadline {
			break
		}
	}
	return t.giveUp()
}

// track asks to be told when keys next change, and returns those that exist.
func (t *task) track(keys [][]byte) (tracked bool, existing [][]byte) {
	replies := t.send(t.prepare(func() (p plan) {
		for _, key := range keys {
			l := t.worker.trackedLink(t.db, t.locate(t.db, key))
			if l == nil {
				return refuse("ERR no tracking")
			}
			p.parts = append(p.parts, part{link: l, frames: keyFrame("EXISTS", key)})
		}
		return p
	}))
	for i, reply := range replies {
		if integerOf(reply) > 0 {
			existing = append(existing, keys[i])
		}
	}
	return firstError(replies...) == nil, existing
}
