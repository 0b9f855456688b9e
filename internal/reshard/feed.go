package reshard

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Changed keys are copied during the scan once their names take this much
	// memory, and the reshard fails if they reach maxNameBytes regardless.
	flushNameBytes = 4 << 20
	maxNameBytes   = 256 << 20
	// nameOverhead is a map entry's cost beyond the name.
	nameOverhead = 48
)

var errOutpaced = errors.New("its keys change faster than they can be copied, or too many streams are moving; try again at a quieter time, or with --offline")

// names is a set of keys that knows its memory. The zero value is empty.
type names struct {
	keys  map[string]bool
	bytes int
}

func (n *names) add(key string) {
	if n.keys == nil {
		n.keys = map[string]bool{}
	}
	if !n.keys[key] {
		n.keys[key], n.bytes = true, n.bytes+len(key)+nameOverhead
	}
}

func (n *names) remove(key string) {
	if n.keys[key] {
		delete(n.keys, key)
		n.bytes -= len(key) + nameOverhead
	}
}

// absorb empties other into n.
func (n *names) absorb(other *names) {
	for key := range other.keys {
		n.add(key)
	}
	*other = names{}
}

// feed shares one tracker among the sources that are databases of one server.
// With a tracker each, the server would report every change to all of them.
type feed struct {
	tracker *tracker
	// mover tells whose key a name is, and whether it moves.
	mover *mover
	// begun counts the polls of the tracker.
	begun atomic.Int64

	mutex sync.Mutex
	// unread has the moving keys that have changed, by the shard that gives them.
	unread map[string]*names
	err    error
}

// listen keeps the tracker from falling idle while its sources wait their turn.
// It ends with the feed, and they find any error when they poll.
func (f *feed) listen() {
	for f.poll("", nil) == nil {
		time.Sleep(keepAlive)
	}
}

// close returns once nothing more is being noted.
func (f *feed) close() {
	f.tracker.conn.Close()
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.err = net.ErrClosed
}

// poll adds a shard's changes to changed. It is as good as a poll of the tracker
// that begins after the call, and callers that wait together share one.
func (f *feed) poll(shard string, changed *names) error {
	before := f.begun.Load()
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.err == nil && f.begun.Load() == before {
		f.begun.Add(1)
		if err := f.tracker.poll(f.note); err != nil {
			f.err = err
		}
	}
	if unread := f.unread[shard]; unread != nil {
		changed.absorb(unread)
	}
	return f.err
}

func (f *feed) note(key []byte) {
	for _, db := range f.mover.kindsOfDatabase {
		from, to := f.mover.move(db, key)
		if unread := f.unread[from]; unread != nil && to != nil && f.err == nil {
			if unread.add(string(key)); unread.bytes > maxNameBytes {
				f.err = errOutpaced
			}
		}
	}
}
