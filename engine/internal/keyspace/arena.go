package keyspace

import (
	"encoding/binary"
	"math/bits"
)

const (
	pageSize   = 32 << 10
	alignment  = 8
	offsetBits = 12 // of a ref: pageSize / alignment
	maxPages   = 1 << (32 - offsetBits)
	maxRecord  = 4096
	classCount = 56 // classOf(maxRecord) + 1

	// A free cell has freeMark where a record has its value's length, and then the next free cell's offset.
	freeMark = 0xffff
	noCell   = 0xffff
)

// ref locates a record: a page number, then an offset in units of alignment. Page 0 is unused, so 0 is no record.
type ref uint32

// page is cut into cells of one size.
type page struct {
	data       []byte
	cellSize   uint16
	used       uint16 // cells
	free       uint16 // offset of the first freed cell, or noCell
	fresh      uint16 // offset from which no cell has been used yet
	prev, next uint32 // in the ring of its class's pages that have room
}

func (p *page) full() bool { return p.free == noCell && int(p.fresh)+int(p.cellSize) > len(p.data) }

type class struct {
	open  uint32 // the page to allocate from, in the ring of those with room; 0 if none
	pages uint32
	spare int // bytes in free cells
}

// arena allocates records from pages, by size class.
type arena struct {
	pages   []page
	vacant  []uint32 // unused page numbers
	classes [classCount]class
	used    int // bytes in cells that hold records
}

// classOf returns the class and cell size for a record: steps of 8 bytes up to 128, then eight steps per doubling.
func classOf(size int) (index, cellSize int) {
	shift := max(bits.Len(uint(size-1))-4, 3)
	steps := (size-1)>>shift + 1
	return (shift-3)*8 + steps - 1, steps << shift
}

func (a *arena) cell(r ref) []byte {
	p := &a.pages[r>>offsetBits]
	offset := int(r&(1<<offsetBits-1)) * alignment
	return p.data[offset : offset+int(p.cellSize)]
}

func (a *arena) allocate(size int) Entry {
	index, cellSize := classOf(size)
	c := &a.classes[index]
	if c.open == 0 {
		a.addPage(c, cellSize)
	}
	number := c.open
	p := &a.pages[number]
	offset := p.free
	if offset == noCell {
		offset = p.fresh
		p.fresh += p.cellSize
	} else {
		p.free = binary.LittleEndian.Uint16(p.data[offset+4:])
	}
	p.used++
	a.used += cellSize
	c.spare -= cellSize
	if p.full() {
		a.unlink(c, number)
	}
	return Entry{p.data[offset : int(offset)+cellSize], ref(number<<offsetBits | uint32(offset)/alignment)}
}

// addPage starts a class with small pages, so that a keyspace of a few keys costs little.
func (a *arena) addPage(c *class, cellSize int) {
	p := page{cellSize: uint16(cellSize), free: noCell}
	if size := cellSize << min(2+2*c.pages, 12); size < pageSize {
		p.data = make([]byte, size)
	} else {
		p.data = newPage()
	}
	if a.pages == nil {
		a.pages = make([]page, 1, 4)
	}
	number := uint32(len(a.pages))
	switch {
	case len(a.vacant) > 0:
		number = pop(&a.vacant)
		a.pages[number] = p
	case number == maxPages:
		panic("keyspace: out of page numbers")
	default:
		a.pages = append(a.pages, p)
	}
	c.pages++
	c.spare += len(p.data) / cellSize * cellSize
	a.link(c, number)
}

func (a *arena) release(e Entry) {
	number := uint32(e.ref >> offsetBits)
	p := &a.pages[number]
	index, cellSize := classOf(int(p.cellSize))
	c := &a.classes[index]
	if p.next == 0 {
		a.link(c, number)
	}
	binary.LittleEndian.PutUint16(e.record[2:], freeMark)
	binary.LittleEndian.PutUint16(e.record[4:], p.free)
	p.free = uint16(e.ref&(1<<offsetBits-1)) * alignment
	p.used--
	a.used -= cellSize
	c.spare += cellSize
	// The only page with room is kept, or a key that comes and goes would take and free a page each time.
	if p.used == 0 && p.next != number {
		a.removePage(c, number)
	}
}

func (a *arena) removePage(c *class, number uint32) {
	p := &a.pages[number]
	a.unlink(c, number)
	c.pages--
	c.spare -= len(p.data) - len(p.data)%int(p.cellSize)
	p.drop()
	a.vacant = append(a.vacant, number)
}

func (p *page) drop() {
	if len(p.data) == pageSize {
		freePage(p.data)
	}
	*p = page{}
}

// link puts a page last in its class's ring.
func (a *arena) link(c *class, number uint32) {
	p := &a.pages[number]
	if c.open == 0 {
		c.open, p.prev, p.next = number, number, number
		return
	}
	p.prev, p.next = a.pages[c.open].prev, c.open
	a.pages[p.prev].next, a.pages[p.next].prev = number, number
}

func (a *arena) unlink(c *class, number uint32) {
	p := &a.pages[number]
	a.pages[p.prev].next, a.pages[p.next].prev = p.next, p.prev
	if p.next == number {
		c.open = 0
	} else if c.open == number {
		c.open = p.next
	}
	p.prev, p.next = 0, 0
}

// sparsePage returns a page worth emptying into the others of its class, or 0.
func (a *arena) sparsePage() uint32 {
	for i := range a.classes {
		c := &a.classes[i]
		if c.spare < 4*pageSize || c.spare < int(c.pages)*(pageSize/8) {
			continue
		}
		best := a.pages[c.open].prev
		for number, tries := best, 0; number != c.open && tries < 8; number, tries = a.pages[number].prev, tries+1 {
			if a.pages[number].used < a.pages[best].used {
				best = number
			}
		}
		a.unlink(c, best)
		a.link(c, best) // last in the ring: the others have room for all its records, so none is put back in it
		return best
	}
	return 0
}
