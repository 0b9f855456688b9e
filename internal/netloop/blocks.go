package netloop

import (
	"math/bits"
	"slices"
	"time"
	"unsafe"
)

// block is a large input buffer. A long frame is written to another connection straight from its block,
// and blocks are reused, since the system charges more for fresh memory than for the transfer.
type block struct {
	data  []byte
	users int
}

const (
	keptBlockBytes = 256 << 20
	blockLife      = time.Second // unused
)

type blockPool struct {
	free  []*block
	bytes int
	timer *Timer
}

func (l *Loop) newBlock(size int) *block {
	// Four sizes to each doubling waste at most a quarter.
	step := 1 << (bits.Len(uint(size)) - 3)
	size = (size + step - 1) / step * step
	p := &l.blocks
	for i, b := range slices.Backward(p.free) {
		if size <= len(b.data) && len(b.data) <= 2*size {
			p.free, p.bytes, b.users = slices.Delete(p.free, i, i+1), p.bytes-len(b.data), 1
			return b
		}
	}
	return &block{data: make([]byte, size), users: 1}
}

// releaseBlock accepts nil. A block that is never released is simply collected.
func (l *Loop) releaseBlock(b *block) {
	if b == nil {
		return
	}
	p := &l.blocks
	if b.users--; b.users > 0 || p.bytes+len(b.data) > keptBlockBytes {
		return
	}
	p.free, p.bytes = append(p.free, b), p.bytes+len(b.data)
	p.timer.Stop()
	p.timer = l.After(blockLife, func() { p.free, p.bytes = nil, 0 })
}

// Piece is bytes that wait to be written.
type Piece struct {
	data   []byte
	block  *block
	pooled bool
}

// Len returns the number of bytes.
func (p Piece) Len() int { return len(p.data) }

// Hold keeps data, of LongFrame bytes or more, for WritePiece without copying it. data is either part of
// the input that a handler is being offered, or memory that never changes again.
func (l *Loop) Hold(data []byte) Piece {
	if b := l.offered; b != nil {
		if offset := uintptr(unsafe.Pointer(&data[0])) - uintptr(unsafe.Pointer(&b.data[0])); offset < uintptr(len(b.data)) {
			b.users++
			return Piece{data: data, block: b}
		}
	}
	return Piece{data: data}
}
