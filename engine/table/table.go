// Package table is the hash table behind large hashes, sets and sorted sets.
//
// Pairs sit at the dense positions 0 to Len()-1, packed 64 to a page, so a random
// position is a fair random member and the garbage collector sees a few pointers
// per page rather than per element. A separate index finds a key's position. Both
// grow and shrink a few kilobytes at a time; nothing is ever rehashed as a whole.
package table

import (
	"bytes"
	"iter"
	"math"
	"slices"
	"unsafe"

	"github.com/ringside-proxy/ringside/engine/packed"
)

// A Table maps byte strings to byte strings. The zero value is empty. It copies
// what it is given. The slices it returns are valid until its next change, and
// must not be passed to Set.
type Table struct {
	pages     []*page
	index     index
	count     int
	pageBytes int
}

// Len returns the number of pairs.
func (t *Table) Len() int { return t.count }

// Size returns the bytes of memory held.
func (t *Table) Size() int {
	return int(unsafe.Sizeof(*t)) + cap(t.pages)*pointerSize + t.pageBytes + t.index.size()
}

// At returns the pair at a position from 0 to Len()-1.
func (t *Table) At(position int) (key, value []byte) {
	key, value, _ = packed.Pair(t.pages[position/pageRecords].record(position % pageRecords))
	return key, value
}

// find returns the position and value of key, or -1.
func (t *Table) find(hash uint32, key []byte) (position int, value []byte) {
	if t.count == 0 {
		return -1, nil
	}
	s := t.index.segmentFor(hash)
	for at := s.home(hash); s.slots[at] != 0; at = s.next(at) {
		if entry := s.slots[at]; entry.hash() == hash {
			if stored, value := t.At(entry.position()); bytes.Equal(stored, key) {
				return entry.position(), value
			}
		}
	}
	return -1, nil
}

// Get returns the value of key.
func (t *Table) Get(key []byte) (value []byte, found bool) {
	position, value := t.find(hashOf(key), key)
	return value, position >= 0
}

// Set stores value under key and reports whether the key is new.
func (t *Table) Set(key, value []byte) (added bool) {
	hash := hashOf(key)
	position, old := t.find(hash, key)
	switch {
	case position < 0:
		position, added = t.count, true
		t.extend()
		t.index.insert(newSlot(hash, position))
	case len(old) == len(value) && (len(value) == 0 || packed.PairSize(key, value) <= maxInlineRecord):
		if t.pages[position/pageRecords].owner != t.index.owner {
			t.ownPage(position / pageRecords)
			_, old = t.At(position)
		}
		copy(old, value)
		return false
	}
	p := t.ownPage(position / pageRecords)
	t.pageBytes -= p.size()
	packed.PutPair(p.reserve(position%pageRecords, packed.PairSize(key, value)), key, value)
	t.pageBytes += p.size()
	return added
}

func (t *Table) extend() {
	if t.count == len(t.pages)*pageRecords {
		added := &page{owner: t.index.owner}
		if t.count > 0 {
			previous := t.ownPage(len(t.pages) - 1)
			live := int(previous.live)
			if cap(previous.data) > live+live/4 {
				t.pageBytes -= previous.size()
				previous.repack(live)
				t.pageBytes += previous.size()
			}
			// Records tend to be alike, so the previous page foretells the size.
			added.data = packed.Allocate(0, live)
		}
		t.pages = append(t.pages, added)
		t.pageBytes += added.size()
	}
	t.count++
}

// Delete removes key and reports whether it was present.
func (t *Table) Delete(key []byte) bool {
	hash := hashOf(key)
	position, _ := t.find(hash, key)
	if position >= 0 {
		t.remove(hash, position)
	}
	return position >= 0
}

// DeleteAt removes the pair at position; the last pair takes its place.
func (t *Table) DeleteAt(position int) {
	key, _ := t.At(position)
	t.remove(hashOf(key), position)
}

func (t *Table) remove(hash uint32, position int) {
	t.index.remove(newSlot(hash, position))
	last := t.count - 1
	if position != last {
		key, _ := t.At(last)
		t.index.move(hashOf(key), last, position)
		p := t.ownPage(position / pageRecords)
		t.pageBytes -= p.size()
		p.adopt(position%pageRecords, t.pages[last/pageRecords], last%pageRecords)
		t.pageBytes += p.size()
	}
	t.truncate()
}

// truncate drops the last record.
func (t *Table) truncate() {
	t.count--
	p := t.ownPage(t.count / pageRecords)
	t.pageBytes -= p.size()
	p.release(t.count % pageRecords)
	p.count--
	t.pageBytes += p.size()

	// An empty page lingers, or a size that hovers at its edge would keep allocating.
	if last := len(t.pages) - 1; t.count < last*pageRecords-pageRecords/2 {
		t.pageBytes -= t.pages[last].size()
		t.pages[last] = nil
		t.pages = t.pages[:last]
		if last < cap(t.pages)/4 {
			t.pages = slices.Clone(t.pages)
		}
	}
}

// All iterates over the pairs by position. The table must not change meanwhile.
func (t *Table) All() iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		for position := range t.count {
			if !yield(t.At(position)) {
				return
			}
		}
	}
}

// Scan visits about count pairs and returns the cursor to continue from; a scan
// starts and ends with cursor 0. A cursor is a hash, and pairs are visited in
// ranges of hashes, so a key that is present throughout is visited exactly once
// however the table changes between calls.
func (t *Table) Scan(cursor uint64, count int, visit func(key, value []byte)) uint64 {
	if t.count == 0 {
		return 0
	}
	cursor &= math.MaxUint32
	visited := 0
	// The limit on steps bounds the time spent in sparse segments.
	for steps := 0; visited < count && steps/16 < count; steps++ {
		cursor = t.index.scan(uint32(cursor), max(count-visited, 2), func(position int) {
			visit(t.At(position))
			visited++
		})
		if cursor > math.MaxUint32 {
			return 0
		}
	}
	return cursor
}

// ownPage returns a page for a change.
func (t *Table) ownPage(number int) *page {
	if t.pages[number].owner != t.index.owner {
		t.pages[number] = t.pages[number].clone(t.index.owner)
	}
	return t.pages[number]
}

// Clone returns an independent copy, which shares each page until one of the two changes it.
// It may run while others read the table.
func (t *Table) Clone() *Table {
	result := *t
	result.pages, result.index.directory = slices.Clone(t.pages), slices.Clone(t.index.directory)
	t.index.owner, result.index.owner = packed.NewOwner(), packed.NewOwner()
	return &result
}
