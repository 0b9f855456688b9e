package netloop

import (
	"math/bits"
	"sync"
)

const (
	readSize  = 256 << 10 // the most that one connection reads in a turn, unless it is inside a long frame
	smallSize = 2 << 10   // enough for most turns of most connections
	chunkSize = 128 << 10 // output is kept in pieces of this size, so that a backlog is never copied to grow
	keptBytes = 4 << 20   // in each of the pool's sizes

	// LongFrame is the length from which a slice of a handler's input can be kept with Hold.
	LongFrame = readSize + 1
)

// bufferPool lends buffers to connections while they have bytes in hand, so that an idle one holds none.
// Its sizes go from smallSize to chunkSize in steps of four.
type bufferPool [4][][]byte

// surplusChunks has what a long backlog leaves beyond keptBytes, until the collector takes it. Fresh memory for the
// next one would cost more than the transfer.
var surplusChunks = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// sizeClass returns the smallest of the pool's sizes that holds size bytes, which are at most chunkSize.
func sizeClass(size int) (class, capacity int) {
	class = (bits.Len(uint(max(size-1, 0)/smallSize)) + 1) / 2
	return class, smallSize << (2 * class)
}

// get returns an empty buffer with room for size bytes.
func (p *bufferPool) get(size int) []byte {
	if size > chunkSize {
		return make([]byte, 0, size)
	}
	class, capacity := sizeClass(size)
	free := &p[class]
	last := len(*free) - 1
	if last < 0 && capacity == chunkSize {
		return surplusChunks.Get().(*[chunkSize]byte)[:0]
	} else if last < 0 {
		return make([]byte, 0, capacity)
	}
	buffer := (*free)[last]
	(*free)[last], *free = nil, (*free)[:last]
	return buffer
}

func (p *bufferPool) put(buffer []byte) {
	if cap(buffer) < smallSize || cap(buffer) > chunkSize {
		return
	}
	if class, capacity := sizeClass(cap(buffer)); capacity == cap(buffer) && len(p[class])*capacity < keptBytes {
		p[class] = append(p[class], buffer[:0])
	} else if cap(buffer) == chunkSize {
		surplusChunks.Put((*[chunkSize]byte)(buffer[:chunkSize]))
	}
}

// Append appends data to buffer, which is nil or came from Append, reusing memory that Release has returned.
func (l *Loop) Append(buffer, data []byte) []byte {
	if size := len(buffer) + len(data); size > cap(buffer) {
		grown := append(l.buffers.get(max(size, 2*len(buffer))), buffer...)
		l.buffers.put(buffer)
		buffer = grown
	}
	return append(buffer, data...)
}

// Release takes back a buffer that came from Append.
func (l *Loop) Release(buffer []byte) { l.buffers.put(buffer) }

// Buffer returns an empty buffer with room for size bytes, as Append would.
func (l *Loop) Buffer(size int) []byte { return l.buffers.get(size) }
