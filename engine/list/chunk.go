package list

import (
	"unsafe"

	"github.com/ringside-proxy/ringside/engine/packed"
)

const chunkOverhead = int(unsafe.Sizeof(chunk{}))

// A chunk holds consecutive elements in buffer[start:]. The bytes before start
// and the spare capacity let both ends grow without moving the rest.
//
// An element is a packed string followed by its length again, with the varint's
// bytes reversed, so that a chunk can be read in either direction. Offsets are
// relative to start.
type chunk struct {
	buffer         []byte
	previous, next *chunk
	start, count   int32
	shared         bool // the buffer is another list's too
}

func elementSize(value []byte) int { return 2*packed.LengthSize(len(value)) + len(value) }

func putElement(buffer, value []byte) {
	end := packed.PutString(buffer, value)
	header := end - len(value)
	for i := range header {
		buffer[end+i] = buffer[header-1-i]
	}
}

func (c *chunk) data() []byte { return c.buffer[c.start:] }
func (c *chunk) used() int    { return len(c.buffer) - int(c.start) }

// own makes the buffer safe to change, and leaves its size as it is.
func (c *chunk) own() {
	if c.shared {
		c.buffer, c.shared = append(make([]byte, 0, cap(c.buffer)), c.buffer...), false
	}
}

// elementAfter returns the element that starts at offset, and where it ends.
func elementAfter(data []byte, offset int) (value []byte, end int) {
	value, end = packed.String(data, offset)
	return value, 2*end - offset - len(value)
}

// elementBefore returns the element that ends at end, and where it starts.
func elementBefore(data []byte, end int) (value []byte, offset int) {
	length := 0
	for at, shift := end-1, uint(0); ; at, shift = at-1, shift+7 {
		length |= int(data[at]&0x7f) << (shift & 63)
		if data[at] < 0x80 {
			return data[at-length : at : at], at - length - (end - at)
		}
	}
}

// offsetOf returns where an element starts; index may equal the count.
func (c *chunk) offsetOf(index int) (offset int) {
	data := c.data()
	if index <= int(c.count)/2 {
		for range index {
			_, offset = elementAfter(data, offset)
		}
		return offset
	}
	offset = len(data)
	for range int(c.count) - index {
		_, offset = elementBefore(data, offset)
	}
	return offset
}

// open makes a gap of size bytes at offset and returns it.
func (c *chunk) open(offset, size, limit int) []byte {
	c.own()
	data := c.data()
	switch {
	case offset == 0 && size <= int(c.start):
		c.start -= int32(size)
	case offset > 0 && size <= cap(data)-len(data):
		c.buffer = c.buffer[:len(c.buffer)+size]
		copy(c.data()[offset+size:], data[offset:])
	default:
		c.relocate(offset, size, limit)
	}
	return c.data()[offset : offset+size]
}

// relocate moves the elements, around a gap, so that the side that is growing has
// spare room. It grows the buffer no further than limit unless the elements need it.
func (c *chunk) relocate(offset, size, limit int) {
	data, buffer := c.data(), c.buffer
	needed := len(data) + size
	if wanted := max(needed, min(needed+needed/2, limit)); cap(buffer) < min(wanted, needed+needed/4) {
		if c.previous != nil || c.next != nil {
			wanted = max(needed, min(4*needed, limit)) // a long list is likely to fill the chunk
		}
		buffer = packed.Allocate(0, wanted)
	}
	spare, start := cap(buffer)-needed, 0
	switch {
	case offset == 0 && c.next != nil:
		start = spare
	case offset == 0 && len(data) > 0:
		start = spare - spare/8 // an only chunk may grow at both ends
	case c.previous == nil && len(data) > 0:
		start = spare / 8
	}
	// The buffer may be the old one: move the whole first, then open the gap.
	buffer = buffer[:start+needed]
	if offset == 0 {
		copy(buffer[start+size:], data)
	} else {
		copy(buffer[start:], data)
		copy(buffer[start+offset+size:], buffer[start+offset:])
	}
	c.buffer, c.start = buffer, int32(start)
}

// close removes the bytes from offset to end.
func (c *chunk) close(offset, end int) {
	const keptCapacity = 256
	if offset == 0 {
		c.start += int32(end)
	} else {
		c.own()
		data := c.data()
		copy(data[offset:], data[end:])
		c.buffer = c.buffer[:len(c.buffer)-(end-offset)]
	}
	if used := c.used(); used > 0 && used < cap(c.buffer)/8 && cap(c.buffer) > keptCapacity {
		c.buffer, c.start = append([]byte(nil), c.data()...), 0
	}
}
