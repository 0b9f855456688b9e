package table

import (
	"hash/maphash"
	"slices"
	"unsafe"

	"github.com/ringside-proxy/ringside/engine/packed"
)

const (
	minSegmentSlots = 8
	// maxSegmentSlots bounds the work that growth adds to any one insertion.
	maxSegmentSlots = 1024

	segmentOverhead = int(unsafe.Sizeof(segment{}))
	slotSize        = int(unsafe.Sizeof(slot(0)))
	pointerSize     = int(unsafe.Sizeof(uintptr(0)))
)

// seed is random, so clients cannot choose colliding keys, and common to all
// tables, so a scan cursor stays valid when a key's value is rebuilt.
var seed = maphash.MakeSeed()

func hashOf(key []byte) uint32 { return uint32(maphash.Bytes(seed, key)) }

// A slot holds a key's hash above its position plus one. Zero is a free slot.
type slot uint64

func newSlot(hash uint32, position int) slot { return slot(hash)<<32 | slot(position+1) }
func (s slot) hash() uint32                  { return uint32(s >> 32) }
func (s slot) position() int                 { return int(uint32(s)) - 1 }

// A segment is a linear-probing table for the hashes that share their first
// depth bits. The following bits choose the slot, which keeps slots in hash order
// but for collisions.
type segment struct {
	slots []slot // a power of two, at most three quarters used
	used  int32
	depth uint8
	owner packed.Owner
}

func (s *segment) home(hash uint32) int {
	return int(uint64(hash<<s.depth) * uint64(len(s.slots)) >> 32)
}

func (s *segment) next(at int) int { return (at + 1) & (len(s.slots) - 1) }

func (s *segment) place(entry slot) {
	at := s.home(entry.hash())
	for s.slots[at] != 0 {
		at = s.next(at)
	}
	s.slots[at] = entry
	s.used++
}

// locate returns where entry, which must be present, is stored.
func (s *segment) locate(entry slot) int {
	at := s.home(entry.hash())
	for s.slots[at] != entry {
		at = s.next(at)
	}
	return at
}

// vacate frees a slot, moving later ones back so that no probe meets a gap.
func (s *segment) vacate(gap int) {
	mask := len(s.slots) - 1
	for at := s.next(gap); s.slots[at] != 0; at = s.next(at) {
		if (at-s.home(s.slots[at].hash()))&mask >= (at-gap)&mask {
			s.slots[gap] = s.slots[at]
			gap = at
		}
	}
	s.slots[gap] = 0
	s.used--
}

// An index maps hashes to positions by extendible hashing: the first depth bits
// of a hash choose a segment, and a full segment splits on its own.
type index struct {
	directory []*segment
	bytes     int
	depth     uint8
	owner     packed.Owner // of the table
}

func (x *index) segmentFor(hash uint32) *segment {
	return x.directory[uint64(hash)>>(32-x.depth)]
}

// ownSegment is segmentFor for a change.
func (x *index) ownSegment(hash uint32) *segment {
	s := x.segmentFor(hash)
	if s.owner != x.owner {
		s = &segment{slots: slices.Clone(s.slots), used: s.used, depth: s.depth, owner: x.owner}
		for i, places := 0, x.placesOf(s, hash); i < len(places); i++ {
			places[i] = s
		}
	}
	return s
}

// placesOf returns the part of the directory that leads to s, which covers hash.
func (x *index) placesOf(s *segment, hash uint32) []*segment {
	span := 1 << (x.depth - s.depth)
	return x.directory[int(uint64(hash)>>(32-x.depth))&^(span-1):][:span]
}

func (x *index) newSegment(slots int, depth uint8) *segment {
	x.bytes += segmentOverhead + slots*slotSize
	return &segment{slots: make([]slot, slots), depth: depth, owner: x.owner}
}

func (x *index) insert(entry slot) {
	if x.directory == nil {
		x.directory = []*segment{x.newSegment(minSegmentSlots, 0)}
	}
	for {
		s := x.ownSegment(entry.hash())
		switch {
		case int(s.used) < len(s.slots)/4*3:
			s.place(entry)
			return
		case len(s.slots) < maxSegmentSlots:
			x.resize(s, 2*len(s.slots))
		default:
			x.split(s, entry.hash())
		}
	}
}

func (x *index) remove(entry slot) {
	s := x.ownSegment(entry.hash())
	s.vacate(s.locate(entry))
	if len(s.slots) > minSegmentSlots && int(s.used) < len(s.slots)/8 {
		x.resize(s, len(s.slots)/2)
	}
}

func (x *index) move(hash uint32, from, to int) {
	s := x.ownSegment(hash)
	s.slots[s.locate(newSlot(hash, from))] = newSlot(hash, to)
}

func (x *index) resize(s *segment, slots int) {
	old := s.slots
	x.bytes += (slots - len(old)) * slotSize
	s.slots, s.used = make([]slot, slots), 0
	for _, entry := range old {
		if entry != 0 {
			s.place(entry)
		}
	}
}

// split moves the upper half of the hashes of s, which covers hash, to a new segment.
func (x *index) split(s *segment, hash uint32) {
	if s.depth == x.depth {
		doubled := make([]*segment, 2*len(x.directory))
		for i := range doubled {
			doubled[i] = x.directory[i/2]
		}
		x.directory = doubled
		x.depth++
	}
	places := x.placesOf(s, hash)
	s.depth++
	upper := x.newSegment(maxSegmentSlots, s.depth)
	for i := len(places) / 2; i < len(places); i++ {
		places[i] = upper
	}
	old := [maxSegmentSlots]slot(s.slots)
	clear(s.slots)
	s.used = 0
	for _, entry := range &old {
		if entry != 0 {
			x.segmentFor(entry.hash()).place(entry)
		}
	}
}

// scan visits the positions whose hashes lie in a range that starts at from and
// spans at most width slots of one segment. It returns the end of that range.
func (x *index) scan(from uint32, width int, visit func(position int)) (end uint64) {
	s := x.segmentFor(from)
	size := len(s.slots)
	first := s.home(from)
	last := first + min(width, size-first)
	span := uint64(1) << (32 - s.depth)
	end = uint64(from)&^(span-1) + span*uint64(last)/uint64(size)
	for at := first; at < first+size; at++ {
		entry := s.slots[at&(size-1)]
		if entry == 0 && at >= last {
			break
		}
		if entry != 0 && entry.hash() >= from && uint64(entry.hash()) < end {
			visit(entry.position())
		}
	}
	return end
}

func (x *index) size() int { return x.bytes + len(x.directory)*pointerSize }
