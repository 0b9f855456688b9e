package zset

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"

	"github.com/ringside-proxy/ringside/engine/packed"
)

const (
	scoreSize = 8
	slotSize  = scoreSize + 4
)

// A leaf holds a run of elements, in order, in one pointer-free buffer:
//
//	slot 0 | slot 1 | ... | member 0 | member 1 | ...
//
// A slot is the score and the offset at which the member ends, counted from the
// end of the slots. Fixed-size slots allow binary search and access by rank.
type leaf struct {
	buffer []byte
	count  int
}

func decodeScore(encoded []byte) float64 {
	return math.Float64frombits(binary.LittleEndian.Uint64(encoded))
}

func encodeScore(encoded []byte, score float64) {
	binary.LittleEndian.PutUint64(encoded, math.Float64bits(score))
}

func (l *leaf) score(index int) float64 { return decodeScore(l.buffer[index*slotSize:]) }

// start returns the offset of a member among the members; index may equal the count.
func (l *leaf) start(index int) int {
	if index == 0 {
		return 0
	}
	return int(binary.LittleEndian.Uint32(l.buffer[index*slotSize-4:]))
}

func (l *leaf) member(index int) []byte {
	members, end := l.buffer[l.count*slotSize:], l.start(index+1)
	return members[l.start(index):end:end]
}

// shiftEnds adds delta to the offsets of the slots from index on.
func (l *leaf) shiftEnds(index, delta int) {
	for slots := l.buffer[index*slotSize : l.count*slotSize]; len(slots) >= slotSize; slots = slots[slotSize:] {
		end := slots[scoreSize:slotSize]
		binary.LittleEndian.PutUint32(end, binary.LittleEndian.Uint32(end)+uint32(delta))
	}
}

// find returns the index of member by linear search, or -1.
func (l *leaf) find(member []byte) int {
	members, start := l.buffer[l.count*slotSize:], 0
	for index := range l.count {
		end := l.start(index + 1)
		// Members often share a prefix, so their last bytes tell them apart soonest.
		if n := len(member); end-start == n && (n == 0 || members[end-1] == member[n-1] && bytes.Equal(members[start:end], member)) {
			return index
		}
		start = end
	}
	return -1
}

// search returns how many elements lie before the cut.
func (l *leaf) search(at *cut) int {
	low, high := 0, l.count
	for low < high {
		middle := int(uint(low+high) / 2)
		if score := l.score(middle); score < at.score || score == at.score && at.followsTie(l.member(middle)) {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low
}

func (l *leaf) insert(index int, member []byte, score float64) {
	start := l.start(index)
	slot, offset := index*slotSize, l.count*slotSize+start
	l.buffer = packed.Splice(l.buffer, offset, 0, slotSize+len(member))
	copy(l.buffer[slot+slotSize:], l.buffer[slot:offset])
	copy(l.buffer[offset+slotSize:], member)
	encodeScore(l.buffer[slot:], score)
	binary.LittleEndian.PutUint32(l.buffer[slot+scoreSize:], uint32(start))
	l.count++
	l.shiftEnds(index, len(member))
}

// remove deletes the elements from index first up to end.
func (l *leaf) remove(first, end int) {
	start, slots := l.start(first), (end-first)*slotSize
	length := l.start(end) - start
	offset := l.count*slotSize + start
	copy(l.buffer[first*slotSize:], l.buffer[end*slotSize:offset])
	l.buffer = packed.Splice(l.buffer, offset-slots, slots+length, 0)
	l.count -= end - first
	l.shiftEnds(first, -length)
}

// rescore changes a score in place if that keeps the order within the leaf. With
// neighbours, the first and last elements may only move inwards.
func (l *leaf) rescore(index int, score float64, neighbours bool) bool {
	var fits bool
	switch {
	case score > l.score(index) && index+1 < l.count:
		fits = score < l.score(index+1)
	case score < l.score(index) && index > 0:
		fits = score > l.score(index-1)
	default:
		fits = !neighbours
	}
	if fits {
		encodeScore(l.buffer[index*slotSize:], score)
	}
	return fits
}

// slice returns a copy of the elements from index first up to end.
func (l *leaf) slice(first, end int) leaf {
	members := l.buffer[l.count*slotSize:][l.start(first):l.start(end)]
	slots := l.buffer[first*slotSize : end*slotSize]
	result := leaf{buffer: slices.Concat(slots, members), count: end - first}
	result.shiftEnds(0, -l.start(first))
	return result
}

// join returns a leaf with the elements of l and then those of next.
func (l *leaf) join(next *leaf) leaf {
	slots, nextSlots := l.count*slotSize, next.count*slotSize
	result := leaf{
		buffer: slices.Concat(l.buffer[:slots], next.buffer[:nextSlots], l.buffer[slots:], next.buffer[nextSlots:]),
		count:  l.count + next.count,
	}
	result.shiftEnds(l.count, l.start(l.count))
	return result
}
