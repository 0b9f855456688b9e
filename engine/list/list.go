// Package list implements Redis's list of byte strings.
//
// Elements are packed into doubly linked chunks of a few kilobytes. Both ends take
// constant time; reaching an index skips whole chunks. A list that fits one chunk
// is a "listpack", a longer one a "quicklist".
package list

import (
	"bytes"
	"iter"
	"math"
	"slices"
	"unsafe"
)

// A Limit bounds a chunk as list-max-listpack-size does: a positive number counts
// elements, and -1 to -5 stand for 4, 8, 16, 32 and 64 KiB.
type Limit int

// DefaultLimit is Redis's default.
const DefaultLimit Limit = -2

// bytes returns the most bytes in a chunk of several elements.
func (limit Limit) bytes() int {
	if limit >= 0 {
		return 8192
	}
	return 2048 << -max(limit, -5)
}

func (limit Limit) allows(count, size int) bool {
	return size <= limit.bytes() && (limit < 0 || count <= max(int(limit), 1))
}

// A List is a sequence of elements, indexed from 0. The zero value is empty. It
// copies what it is given. The slices it returns are valid until its next change,
// and must not be passed to a method that changes it.
type List struct {
	head, tail *chunk // no chunk is empty
	count      int
	chunkBytes int
	linked     bool // the list has outgrown one chunk and not yet shrunk to half of one
}

// Len returns the number of elements.
func (l *List) Len() int { return l.count }

// Size returns the bytes of memory held.
func (l *List) Size() int { return int(unsafe.Sizeof(*l)) + l.chunkBytes }

// Encoding returns the name that OBJECT ENCODING reports.
func (l *List) Encoding() string {
	if l.linked {
		return "quicklist"
	}
	return "listpack"
}

// link adds a chunk after previous, or at the head if that is nil.
func (l *List) link(previous *chunk, buffer []byte, count int32) *chunk {
	c := &chunk{buffer: buffer, count: count, previous: previous}
	if previous == nil {
		c.next, l.head = l.head, c
	} else {
		c.next, previous.next = previous.next, c
	}
	if c.next == nil {
		l.tail = c
	} else {
		c.next.previous = c
	}
	l.chunkBytes += chunkOverhead + cap(buffer)
	return c
}

func (l *List) unlink(c *chunk) {
	if c.previous == nil {
		l.head = c.next
	} else {
		c.previous.next = c.next
	}
	if c.next == nil {
		l.tail = c.previous
	} else {
		c.next.previous = c.previous
	}
	l.chunkBytes -= chunkOverhead + cap(c.buffer)
}

// locate returns the chunk that holds index, and the index within it.
func (l *List) locate(index int) (*chunk, int) {
	if index < l.count/2 {
		c := l.head
		for ; index >= int(c.count); c = c.next {
			index -= int(c.count)
		}
		return c, index
	}
	c := l.tail
	for index -= l.count - int(c.count); index < 0; index += int(c.count) {
		c = c.previous
	}
	return c, index
}

func (l *List) open(c *chunk, offset, size int, limit Limit) []byte {
	l.chunkBytes -= cap(c.buffer)
	gap := c.open(offset, size, limit.bytes())
	l.chunkBytes += cap(c.buffer)
	return gap
}

// cut removes the count elements between two offsets of c.
func (l *List) cut(c *chunk, offset, end, count int) {
	if c.count -= int32(count); c.count == 0 {
		l.unlink(c)
		return
	}
	l.chunkBytes -= cap(c.buffer)
	c.close(offset, end)
	l.chunkBytes += cap(c.buffer)
}

func (c *chunk) accepts(size int, limit Limit) bool {
	return c != nil && limit.allows(int(c.count)+1, c.used()+size)
}

// put writes value at offset of c, which must have been chosen to take it.
func (l *List) put(c *chunk, offset int, value []byte, limit Limit) {
	putElement(l.open(c, offset, elementSize(value), limit), value)
	c.count++
	l.count++
}

// putBetween writes value between two adjacent chunks, either of which may be nil.
func (l *List) putBetween(previous, next *chunk, value []byte, limit Limit) {
	switch size := elementSize(value); {
	case previous.accepts(size, limit):
		l.put(previous, previous.used(), value, limit)
	case next.accepts(size, limit):
		l.put(next, 0, value, limit)
	default:
		l.linked = l.linked || l.count > 0 || !limit.allows(1, size)
		l.put(l.link(previous, nil, 0), 0, value, limit)
	}
}

// PushFront adds value before the first element.
func (l *List) PushFront(value []byte, limit Limit) { l.putBetween(nil, l.head, value, limit) }

// PushBack adds value after the last element.
func (l *List) PushBack(value []byte, limit Limit) { l.putBetween(l.tail, nil, value, limit) }

// Insert adds value so that it has the given index, from 0 to Len().
func (l *List) Insert(index int, value []byte, limit Limit) {
	if index == l.count {
		l.PushBack(value, limit)
		return
	}
	c, within := l.locate(index)
	switch offset := c.offsetOf(within); {
	case c.accepts(elementSize(value), limit):
		l.put(c, offset, value, limit)
	case within == 0:
		l.putBetween(c.previous, c, value, limit)
	default:
		rest := l.link(c, slices.Clone(c.data()[offset:]), c.count-int32(within))
		l.cut(c, offset, c.used(), int(rest.count))
		l.linked = true
		l.putBetween(c, rest, value, limit)
		l.absorbNext(rest, limit)
		l.absorbNext(c.previous, limit)
	}
}

// absorbNext merges c, which may be nil, with its successor if both fit one chunk.
func (l *List) absorbNext(c *chunk, limit Limit) {
	if c == nil || c.next == nil || !limit.allows(int(c.count+c.next.count), c.used()+c.next.used()) {
		return
	}
	next := c.next
	copy(l.open(c, c.used(), next.used(), limit), next.data())
	c.count += next.count
	l.unlink(next)
}

// At returns the element at index.
func (l *List) At(index int) []byte {
	c, within := l.locate(index)
	value, _ := elementAfter(c.data(), c.offsetOf(within))
	return value
}

// Replace sets the element at index.
func (l *List) Replace(index int, value []byte, limit Limit) {
	c, within := l.locate(index)
	c.own()
	offset := c.offsetOf(within)
	old, end := elementAfter(c.data(), offset)
	if len(old) == len(value) {
		copy(old, value)
		return
	}
	l.cut(c, offset, end, 1)
	l.count--
	l.Insert(index, value, limit)
	l.settle(limit)
}

// DropFront removes the first count elements, at most Len().
func (l *List) DropFront(count int, limit Limit) {
	l.count -= count
	for count > 0 {
		taken := min(count, int(l.head.count))
		l.cut(l.head, 0, l.head.offsetOf(taken), taken)
		count -= taken
	}
	l.settle(limit)
}

// DropBack removes the last count elements, at most Len().
func (l *List) DropBack(count int, limit Limit) {
	l.count -= count
	for count > 0 {
		taken := min(count, int(l.tail.count))
		l.cut(l.tail, l.tail.offsetOf(int(l.tail.count)-taken), l.tail.used(), taken)
		count -= taken
	}
	l.settle(limit)
}

// settle notes when the list has shrunk enough to count as compact again.
func (l *List) settle(limit Limit) {
	if l.linked && l.head == l.tail {
		l.linked = l.head != nil && !limit.allows(2*l.count, 2*l.head.used())
	}
}

// Remove deletes elements equal to value and returns how many: the first count
// of them, the last -count if count is negative, or all if it is zero.
func (l *List) Remove(value []byte, count int, limit Limit) (removed int) {
	backward := count < 0
	c := l.head
	if backward {
		c, count = l.tail, -count
	}
	if count <= 0 {
		count = math.MaxInt
	}
	for c != nil && removed < count {
		previous, next := c.previous, c.next
		if matches, end := c.sift(value, count-removed, backward); matches > 0 {
			removed += matches
			l.cut(c, end, c.used(), matches)
			// Merge only with the side already searched.
			switch {
			case c.count > 0 && backward:
				l.absorbNext(c, limit)
			case c.count > 0:
				l.absorbNext(previous, limit)
			}
		}
		if c = next; backward {
			c = previous
		}
	}
	l.count -= removed
	l.settle(limit)
	return removed
}

// sift moves the elements of c forward over the first (or last) most elements
// that equal value. It returns how many those were and where the others now end.
func (c *chunk) sift(value []byte, most int, backward bool) (matches, end int) {
	c.own()
	data := c.data()
	from := 0
	if backward {
		from = len(data)
		for at, found := len(data), 0; at > 0 && found < most; {
			var element []byte
			if element, at = elementBefore(data, at); bytes.Equal(element, value) {
				from = at
				found++
			}
		}
	}
	end = from
	kept := from // start of the run of elements not yet moved
	for at := from; at < len(data) && matches < most; {
		element, next := elementAfter(data, at)
		if bytes.Equal(element, value) {
			end += copy(data[end:], data[kept:at])
			kept = next
			matches++
		}
		at = next
	}
	return matches, end + copy(data[end:], data[kept:])
}

// All iterates over the elements in order. The list must not change meanwhile.
func (l *List) All() iter.Seq[[]byte] { return l.Range(0, l.count, false) }

// Range iterates over count elements, from index towards the tail or, if backward,
// towards the head. They must all exist, and the list must not change meanwhile.
func (l *List) Range(index, count int, backward bool) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) { l.walk(index, count, backward, yield) }
}

func (l *List) walk(index, count int, backward bool, yield func([]byte) bool) {
	if count == 0 {
		return
	}
	c, within := l.locate(index)
	if backward {
		within++
	}
	data, offset := c.data(), c.offsetOf(within)
	for range count {
		var value []byte
		if backward {
			if offset == 0 {
				c = c.previous
				data, offset = c.data(), c.used()
			}
			value, offset = elementBefore(data, offset)
		} else {
			if offset == len(data) {
				c = c.next
				data, offset = c.data(), 0
			}
			value, offset = elementAfter(data, offset)
		}
		if !yield(value) {
			return
		}
	}
}

// Clone returns an independent copy, which shares each chunk's elements until one of the two changes them.
// It may run while others read the list.
func (l *List) Clone() *List {
	result := &List{count: l.count, linked: l.linked}
	for c := l.head; c != nil; c = c.next {
		twin := result.link(result.tail, c.buffer, c.count)
		twin.start, twin.shared, c.shared = c.start, true, true
	}
	return result
}
