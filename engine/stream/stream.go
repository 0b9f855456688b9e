// Package stream is an append-only log of field-value entries with consumer groups, as in Redis.
// Nothing in it is safe for concurrent use.
package stream

import (
	"bytes"
	"iter"
	"slices"
	"sort"

	"github.com/tidwall/btree"
)

// NodeLimits says when a stream starts a new node. Zero means no limit of the user's;
// the stream still keeps nodes small enough to scan.
type NodeLimits struct{ Entries, Bytes int }

// DefaultNodeLimits are Redis's defaults for stream-node-max-entries and stream-node-max-bytes.
var DefaultNodeLimits = NodeLimits{Entries: 100, Bytes: 4096}

const maxNodeEntries, maxNodeBytes = 10_000, 1 << 20

// Stream is a log of entries in ID order. The zero Stream is empty and ready to use,
// and must not be copied afterwards. To restore one, Add its entries and then set the exported fields.
type Stream struct {
	LastID       ID     // the greatest ID ever added; never less than that of the last entry
	MaxDeletedID ID     // the greatest ID given to Delete
	EntriesAdded uint64 // over the stream's life

	nodes  []*node // in ID order, none empty
	length int
	bytes  int
	groups btree.Map[string, *Group]
}

// Len returns the number of entries.
func (s *Stream) Len() int { return s.length }

// Nodes returns the number of blocks that hold the entries.
func (s *Stream) Nodes() int { return len(s.nodes) }

// Size estimates the bytes of memory that the stream holds, in constant time.
func (s *Stream) Size() int {
	const streamOverhead = 160
	return streamOverhead + s.bytes
}

// FirstID returns the ID of the first entry, or zero if there is none.
func (s *Stream) FirstID() ID {
	if s.length == 0 {
		return ID{}
	}
	entry, _ := s.nodes[0].entryAt(s.nodes[0].head)
	return entry.ID
}

// Add copies an entry to the end. The ID must be greater than LastID,
// and fields must hold one or more pairs of name and value.
func (s *Stream) Add(id ID, fields [][]byte, limits NodeLimits) {
	tail := s.tailFor(id, fields, limits)
	before := tail.size()
	tail.add(id, fields)
	s.bytes += tail.size() - before
	s.length++
	s.EntriesAdded++
	s.LastID = id
}

func (s *Stream) tailFor(id ID, fields [][]byte, limits NodeLimits) *node {
	size := 0
	for _, field := range fields {
		size += len(field)
	}
	const headerRoom = 16
	capacity := size + len(fields) + headerRoom
	if len(s.nodes) > 0 {
		tail := s.nodes[len(s.nodes)-1]
		full := tail.total >= maxNodeEntries || len(tail.data)+size >= maxNodeBytes || limits.Entries > 0 && tail.total >= limits.Entries ||
			limits.Bytes > 0 && len(tail.data)+size >= limits.Bytes
		if !full {
			return tail
		}
		// The next node probably ends up as large as this one, so it need not grow by steps.
		if tail.total > 1 {
			capacity = max(capacity, len(tail.data)+len(tail.data)/8)
		}
		s.shrink(tail)
	}
	tail := newNode(id, fields, capacity)
	s.nodes = append(s.nodes, tail)
	s.bytes += tail.size()
	return tail
}

func (s *Stream) shrink(n *node) {
	if cap(n.data)-len(n.data) > len(n.data)/4 {
		s.bytes -= n.size()
		n.data = bytes.Clone(n.data)
		s.bytes += n.size()
	}
}

// search returns the index of the first node that ends at or after id.
func (s *Stream) search(id ID) int {
	return sort.Search(len(s.nodes), func(i int) bool { return !s.nodes[i].last.Less(id) })
}

// Get returns the entry with the given ID.
func (s *Stream) Get(id ID) (Entry, bool) {
	index := s.search(id)
	if index == len(s.nodes) {
		return Entry{}, false
	}
	_, entry, found := s.nodes[index].find(id)
	return entry, found
}

// Range yields the entries from start to end, both included, in ascending order.
// To resume a walk after the stream has changed, start again at the next ID.
func (s *Stream) Range(start, end ID) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for _, n := range s.nodes[s.search(start):] {
			for _, entry := range n.entries() {
				if end.Less(entry.ID) || !entry.ID.Less(start) && !yield(entry) {
					return
				}
			}
		}
	}
}

// Runs cuts each node's entries into runs of at most limit. It returns how many there are, and each entry in order
// with whether it ends a run.
func (s *Stream) Runs(limit int) (count int, entries iter.Seq2[Entry, bool]) {
	for _, n := range s.nodes {
		count += (n.live + limit - 1) / limit
	}
	return count, func(yield func(Entry, bool) bool) {
		for _, n := range s.nodes {
			seen := 0
			for _, entry := range n.entries() {
				if seen++; !yield(entry, seen%limit == 0 || seen == n.live) {
					return
				}
			}
		}
	}
}

// ReverseRange yields the same entries as Range in descending order.
func (s *Stream) ReverseRange(start, end ID) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		offsets := make([]int, 0, 128)
		for index := min(s.search(end), len(s.nodes)-1); index >= 0; index-- {
			n := s.nodes[index]
			// The others can only be found from the node's start, and often just the newest is wanted.
			if entry, _ := n.entryAt(n.tail); n.data[n.tail]&deleted == 0 && !end.Less(entry.ID) && (entry.ID.Less(start) || !yield(entry)) {
				return
			}
			offsets = offsets[:0]
			for offset, entry := range n.entries() {
				if offset == n.tail || end.Less(entry.ID) {
					break
				}
				offsets = append(offsets, offset)
			}
			for _, offset := range slices.Backward(offsets) {
				if entry, _ := n.entryAt(offset); entry.ID.Less(start) || !yield(entry) {
					return
				}
			}
		}
	}
}

// Last returns the last entry.
func (s *Stream) Last() (Entry, bool) {
	for entry := range s.ReverseRange(ID{}, MaxID) {
		return entry, true
	}
	return Entry{}, false
}

// Delete removes an entry and reports whether it existed.
func (s *Stream) Delete(id ID) bool {
	index := s.search(id)
	if index == len(s.nodes) {
		return false
	}
	offset, _, found := s.nodes[index].find(id)
	if !found {
		return false
	}
	s.removeEntry(index, offset)
	if s.MaxDeletedID.Less(id) {
		s.MaxDeletedID = id
	}
	return true
}

func (s *Stream) removeEntry(index, offset int) {
	s.length--
	if s.nodes[index].remove(offset); s.nodes[index].live == 0 {
		s.removeNode(index)
	}
}

func (s *Stream) removeNode(index int) {
	s.bytes -= s.nodes[index].size()
	s.length -= s.nodes[index].live
	s.nodes[index].data = nil // a clone's nodes are one allocation, which would keep it
	if index > len(s.nodes)/2 {
		s.nodes = slices.Delete(s.nodes, index, index+1)
		return
	}
	copy(s.nodes[1:], s.nodes[:index])
	s.nodes[0] = nil
	s.nodes = s.nodes[1:]
}

// Trimming says which entries Trim removes from the front.
type Trimming struct {
	ByID        bool  // remove the entries before MinID, not those beyond MaxLen
	MinID       ID    // the least ID to keep
	MaxLen      int64 // how many entries to keep
	Approximate bool  // remove whole nodes only
	Limit       int64 // stop before a node that would take the count above this; 0 for no limit
}

// Trim removes entries from the front and returns how many.
func (s *Stream) Trim(t Trimming) int {
	before := s.length
	for s.length > 0 {
		n := s.nodes[0]
		if t.Limit > 0 && int64(before-s.length+n.live) > t.Limit {
			break
		}
		if t.ByID && n.last.Less(t.MinID) || !t.ByID && int64(s.length-n.live) >= t.MaxLen {
			s.removeNode(0)
			continue
		}
		if t.Approximate || t.ByID && !s.FirstID().Less(t.MinID) || !t.ByID && int64(s.length) <= t.MaxLen {
			break
		}
		s.removeEntry(0, n.head)
	}
	return before - s.length
}

// Clone returns an independent copy, which shares each node's entries until one of the two changes them.
// It may run while others read the stream.
func (s *Stream) Clone() *Stream {
	clone := &Stream{LastID: s.LastID, MaxDeletedID: s.MaxDeletedID, EntriesAdded: s.EntriesAdded, length: s.length}
	nodes := make([]node, len(s.nodes))
	clone.nodes = make([]*node, len(s.nodes))
	for i, original := range s.nodes {
		original.shared = true
		nodes[i], clone.nodes[i] = *original, &nodes[i]
		clone.bytes += original.size()
	}
	for group := range s.Groups() {
		group.copyTo(clone.CreateGroup(group.Name, group.LastID, group.EntriesRead))
	}
	return clone
}
