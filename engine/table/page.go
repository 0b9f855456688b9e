package table

import (
	"slices"
	"unsafe"

	"github.com/ringside-proxy/ringside/engine/packed"
)

const (
	pageRecords = 64
	// maxInlineRecord keeps a page's offsets within 16 bits and its repacking short.
	maxInlineRecord = 512
	// spilledOffset marks a record that has an allocation of its own.
	spilledOffset = 0xffff

	pageOverhead = int(unsafe.Sizeof(page{}))
	sliceSize    = int(unsafe.Sizeof([]byte(nil)))
)

// A page stores the pairs of pageRecords consecutive positions. Replaced records
// leave holes in data until the page is next repacked.
type page struct {
	data         []byte
	spilled      [][]byte // by record number; only as long as needed
	spilledBytes int
	live         int32 // bytes of data in use
	count        int32
	owner        packed.Owner
	offsets      [pageRecords]uint16
}

func (p *page) size() int {
	return pageOverhead + cap(p.data) + len(p.spilled)*sliceSize + p.spilledBytes
}

func (p *page) record(number int) (buffer []byte, offset int) {
	if offset = int(p.offsets[number]); offset == spilledOffset {
		return p.spilled[number], 0
	}
	return p.data, offset
}

// release gives up a record's storage, and returns where and how large the hole is.
func (p *page) release(number int) (offset, size int) {
	offset = int(p.offsets[number])
	if offset == spilledOffset {
		p.spilledBytes -= len(p.spilled[number])
		p.spilled[number] = nil
		return 0, 0
	}
	_, _, end := packed.Pair(p.data, offset)
	p.live -= int32(end - offset)
	p.offsets[number] = spilledOffset
	if end == len(p.data) {
		p.data = p.data[:offset]
		return 0, 0
	}
	return offset, end - offset
}

// reserve returns the bytes in which to write a new or replaced record.
func (p *page) reserve(number, size int) []byte {
	var offset, hole int
	if number < int(p.count) {
		offset, hole = p.release(number)
	} else {
		p.offsets[number] = spilledOffset
		p.count++
	}
	if size > maxInlineRecord {
		p.spill(number, make([]byte, size))
		return p.spilled[number]
	}
	needed := int(p.live) + size
	full := size > hole && len(p.data)+size > cap(p.data)
	if full || p.count == pageRecords && needed < cap(p.data)/4 {
		p.repack(needed + needed/2)
		hole = 0
	}
	if size > hole {
		offset = len(p.data)
		p.data = p.data[:offset+size]
	}
	p.offsets[number] = uint16(offset)
	p.live += int32(size)
	return p.data[offset : offset+size]
}

// adopt replaces a record with a copy of another, which may be on the same page.
func (p *page) adopt(number int, source *page, sourceNumber int) {
	buffer, offset := source.record(sourceNumber)
	if source.offsets[sourceNumber] == spilledOffset {
		p.release(number)
		p.spill(number, buffer)
		return
	}
	_, _, end := packed.Pair(buffer, offset)
	copy(p.reserve(number, end-offset), buffer[offset:end])
}

func (p *page) spill(number int, record []byte) {
	for len(p.spilled) <= number {
		p.spilled = append(p.spilled, nil)
	}
	p.spilled[number] = record
	p.spilledBytes += len(record)
}

func (p *page) repack(capacity int) {
	data := packed.Allocate(0, capacity)
	for number, offset := range p.offsets[:p.count] {
		if offset != spilledOffset {
			_, _, end := packed.Pair(p.data, int(offset))
			p.offsets[number] = uint16(len(data))
			data = append(data, p.data[offset:end]...)
		}
	}
	p.data = data
}

func (p *page) clone(owner packed.Owner) *page {
	result := *p
	result.data, result.owner = append(make([]byte, 0, cap(p.data)), p.data...), owner
	result.spilled = slices.Clone(p.spilled) // spilled records are never written twice
	return &result
}
