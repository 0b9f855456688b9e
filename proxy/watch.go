package proxy

import (
	"slices"

	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// watch is a private link, on database 0, that watches keys of one target.
type watch struct {
	at     target
	key    []byte // the first, for messages
	link   *link
	frames []byte // every command sent so far
	count  int
	broken bool // a key may have changed unseen
}

var unwatchFrame = resp.AppendStrings(nil, "UNWATCH")

func (t *task) watchCommand(args [][]byte) []byte {
	keys := args[1:]
	if t.transaction != nil {
		return errorReply("ERR WATCH inside MULTI is not allowed")
	}
	var groups [][][]byte
	p := t.prepare(func() plan {
		var reach reach
		for _, w := range t.watches {
			reach.note(w.key, w.at)
		}
		groups = nil
		groupOf := map[target]int{}
		for _, key := range keys {
			at := t.locate(t.db, key)
			if _, known := groupOf[at]; !known {
				groupOf[at], groups = len(groups), append(groups, nil)
			}
			groups[groupOf[at]] = append(groups[groupOf[at]], key)
			reach.note(key, at)
		}
		if reach.spans != "" && !t.relaxed() {
			return refuse(t.crossShard(reach.spans, true))
		}
		return plan{}
	})
	if p.refusal != "" {
		return errorReply(p.refusal)
	}
	layout := t.worker.routing.layout
	for _, group := range groups {
		at := t.locate(t.db, group[0])
		var w *watch
		if i := slices.IndexFunc(t.watches, func(w *watch) bool { return w.at == at }); i >= 0 {
			w = t.watches[i]
		} else {
			var failure string
			if w, failure = t.newWatch(t.db, group[0]); failure != "" {
				return errorReply(failure)
			}
			t.watches = append(t.watches, w)
		}
		if reply := t.extendWatch(w, t.db, group); resp.IsError(reply) {
			return reply
		}
		w.broken = w.broken || layout != t.worker.routing.layout
	}
	return resp.AppendOK(nil)
}

// newWatch returns a watch, as yet of nothing, on the shard of key.
func (t *task) newWatch(db int, key []byte) (w *watch, failure string) {
	var at target
	l, failure := t.borrow(0, func() (target, bool) { at = t.locate(db, key); return at, true })
	if failure != "" {
		return nil, failure
	}
	return watchOver(l, at, key), ""
}

// watchOver returns a watch that breaks if l is lost or the placement changes.
func watchOver(l *link, at target, key []byte) *watch {
	w := &watch{at: at, key: key, link: l}
	l.onLost = func() { w.broken = true }
	l.onStale = l.onLost
	return w
}

func (t *task) extendWatch(w *watch, db int, keys [][]byte) []byte {
	frames, count := commandFrame(append([][]byte{[]byte("WATCH")}, keys...)...), 1
	if db != 0 {
		frames, count = slices.Concat(selectFrame(db), frames, selectFrame(0)), 3
	}
	w.frames, w.count = append(w.frames, frames...), w.count+count
	return t.sendWatch(w, frames, count)
}

// sendWatch returns the first error among the replies. A redirection only makes EXEC fail, so that the client tries again.
func (t *task) sendWatch(w *watch, frames []byte, count int) []byte {
	if w.broken {
		return nil
	}
	var p plan
	for range count {
		var frame []byte
		frame, frames = resp.Cut(frames)
		p.parts = append(p.parts, part{link: w.link, frames: frame})
	}
	for _, reply := range t.send(p) {
		if resp.IsError(reply) {
			if w.broken = true; !t.noteRedirection(reply) {
				return reply
			}
		}
	}
	return nil
}

// noteRedirection reports whether reply is a redirection, and if so has the topology read again.
func (t *task) noteRedirection(reply []byte) bool {
	cluster := t.worker.proxy.fleet.Cluster()
	if cluster == nil || !wasRedirected(reply) {
		return false
	}
	cluster.Refresh()
	return true
}

func (c *client) unwatchCommand(out []byte, _ [][]byte) []byte {
	c.unwatch()
	return resp.AppendOK(out)
}

func (c *client) unwatch() {
	for _, w := range c.watches {
		c.endWatch(w)
	}
	c.watches = nil
}

func (c *client) endWatch(w *watch) {
	if w.link.conn != nil && w.count > 0 {
		w.link.ask(unwatchFrame, nil)
	}
	c.worker.giveBack(w.link)
}

// execWatched runs a transaction under w, and returns the reply to EXEC: a null if a key has changed.
func (t *task) execWatched(w *watch, transaction part) []byte {
	if w.broken {
		return t.protocol.AppendNullArray(nil)
	}
	transaction.link = w.link
	reply := t.send(plan{parts: []part{transaction}})[0]
	if t.noteRedirection(reply) {
		t.sleep(redirectPause)
		return t.protocol.AppendNullArray(nil)
	} else if !resp.IsError(reply) {
		w.count = 0
	}
	return reply
}

// commit sends the transactions of a plan prepared in this turn, unless a watched key has changed.
//
// One watched shard, the anchor, decides for all. The other watches are checked first, and those whose shards have
// a part to run are also taken out afresh beforehand, so that no change in between goes unseen.
func (t *task) commit(p plan) (replies [][]byte, aborted bool) {
	if len(t.watches) == 0 {
		return t.send(p), false
	}
	defer t.unwatch()
	t.tracker.invalidateReads(t.transaction)
	fence := t.worker.routing.fence
	guards, anchor := make([]*watch, len(p.parts)), -1
	for i, part := range p.parts {
		if found := slices.IndexFunc(t.watches, func(w *watch) bool { return w.at == part.target }); found >= 0 {
			if guards[i] = t.watches[found]; anchor < 0 || part.position < p.parts[anchor].position {
				anchor = i
			}
		}
	}
	for _, w := range slices.Clone(t.watches) {
		guarded := slices.Index(guards, w)
		if guarded >= 0 && guarded == anchor {
			continue
		}
		if guarded >= 0 {
			if guards[guarded] = t.renewWatch(w); guards[guarded] == nil {
				return nil, true
			}
		}
		if n, _ := resp.Elements(t.execWatched(w, new(batch).transaction(w.at, 0))); n < 0 {
			return nil, true
		}
	}
	replies = make([][]byte, len(p.parts))
	if anchor >= 0 {
		if replies[anchor] = t.execWatched(guards[anchor], p.parts[anchor]); resp.IsNull(replies[anchor]) {
			return nil, true
		} else if resp.IsError(replies[anchor]) {
			return replies[anchor : anchor+1], false
		}
	}
	for i, transaction := range p.parts {
		switch {
		case i == anchor:
		case guards[i] != nil:
			replies[i] = t.execWatched(guards[i], transaction)
		default:
			transaction.link = nil
			replies[i] = t.do(func() plan {
				if t.worker.routing.fence != fence {
					return refuse("TRYAGAIN keys moved to another shard during the transaction; this part did not run")
				}
				return plan{parts: []part{transaction}}
			})
		}
	}
	return replies, false
}

func (t *task) renewWatch(old *watch) *watch {
	l, failure := t.borrow(0, func() (target, bool) { return old.at, !old.broken })
	if l == nil || failure != "" {
		return nil
	}
	w := watchOver(l, old.at, old.key)
	w.count, t.watches = old.count, append(t.watches, w)
	if t.sendWatch(w, old.frames, old.count); w.broken {
		return nil
	}
	return w
}

// invalidateReads stands in for the tracking that a watched transaction's link lacks. tr may be nil.
func (tr *tracker) invalidateReads(tx *transaction) {
	if tr == nil || tr.broadcast {
		return
	}
	var keys [][]byte
	for _, s := range tx.steps() {
		if s.spec.Flags.Has(command.ReadOnly) {
			s.spec.EachKey(s.args, func(position int, _ command.KeyFlags) { keys = append(keys, s.args[position]) })
		}
	}
	if len(keys) > 0 {
		tr.invalidate(commandFrame(keys...))
	}
}
