package rdb

import (
	"encoding/binary"
	"errors"
	"math"
	"strconv"
)

// Small collections are stored as one string in one of four layouts. All
// integers are little-endian unless noted.
//
//	listpack  size:4 count:2 (header data backlength)... FF
//	ziplist   size:4 tail:4 count:2 (previouslength header data)... FF
//	intset    width:4 count:4 integer...
//	zipmap    count:1 (length field length padding:1 value padding...)... FF

const (
	listpackHeaderSize = 6
	ziplistHeaderSize  = 10
	packedEnd          = 0xff
	unknownCount       = math.MaxUint16
)

var errPacked = errors.New("damaged listpack, ziplist, intset or zipmap")

// item is one entry of a packed collection: text, or a number if text is nil.
type item struct {
	text   []byte
	number int64
}

// cursor walks a packed collection. Like input, it keeps its first error.
type cursor struct {
	rest    []byte
	step    func(*cursor) item
	count   int // entries promised by the header and not yet read, or negative
	width   int // of an intset's integers
	atValue bool
	damaged bool
}

func openListpack(p []byte) cursor { return openList(p, listpackHeaderSize, (*cursor).listpackItem) }
func openZiplist(p []byte) cursor  { return openList(p, ziplistHeaderSize, (*cursor).ziplistItem) }

func openList(p []byte, headerSize int, step func(*cursor) item) cursor {
	if len(p) <= headerSize || int(binary.LittleEndian.Uint32(p)) != len(p) || p[len(p)-1] != packedEnd {
		return cursor{damaged: true}
	}
	count := int(binary.LittleEndian.Uint16(p[headerSize-2:]))
	if count == unknownCount {
		count = -1
	}
	return cursor{rest: p[headerSize : len(p)-1], step: step, count: count}
}

func openIntset(p []byte) cursor {
	if len(p) < 8 {
		return cursor{damaged: true}
	}
	width, count := int(binary.LittleEndian.Uint32(p)), int(binary.LittleEndian.Uint32(p[4:]))
	if width != 2 && width != 4 && width != 8 {
		return cursor{damaged: true}
	}
	return cursor{rest: p[8:], count: count, width: width, step: func(c *cursor) item { return c.integer(c.width) }}
}

func openZipmap(p []byte) cursor {
	if len(p) < 2 || p[len(p)-1] != packedEnd {
		return cursor{damaged: true}
	}
	return cursor{rest: p[1 : len(p)-1], count: -1, step: (*cursor).zipmapItem}
}

func (c *cursor) more() bool { return len(c.rest) > 0 && !c.damaged }

// close reports whether the collection was sound and read to its end.
func (c *cursor) close() error {
	if c.damaged || c.count > 0 || len(c.rest) > 0 {
		return errPacked
	}
	return nil
}

func (c *cursor) next() item {
	if !c.more() || c.count == 0 {
		c.damaged = true
		return item{}
	}
	c.count--
	return c.step(c)
}

// text returns the next entry as a string, spelling a number out in scratch.
func (c *cursor) text(scratch []byte) []byte {
	it := c.next()
	if it.text == nil {
		return strconv.AppendInt(scratch[:0], it.number, 10)
	}
	return it.text
}

func (c *cursor) number() int64 {
	it := c.next()
	if it.text == nil {
		return it.number
	}
	n, err := strconv.ParseInt(string(it.text), 10, 64)
	c.damaged = c.damaged || err != nil
	return n
}

// take returns n bytes, or if they are missing up to 8 zeros.
func (c *cursor) take(n int) []byte {
	if n < 0 || n > len(c.rest) {
		c.damaged = true
		return zeros[:8]
	}
	p := c.rest[:n:n]
	c.rest = c.rest[n:]
	return p
}

func (c *cursor) byte() int              { return int(c.take(1)[0]) }
func (c *cursor) string(n int) item      { return item{text: c.take(n)} }
func (c *cursor) integer(width int) item { return item{number: signed(c.take(width))} }

func (c *cursor) listpackItem() (it item) {
	before := len(c.rest)
	switch head := c.byte(); {
	case head < 0x80:
		it.number = int64(head)
	case head < 0xc0:
		it = c.string(head & 0x3f)
	case head < 0xe0:
		it.number = int64(int16((head<<8|c.byte())<<3) >> 3)
	case head < 0xf0:
		it = c.string(head&0x0f<<8 | c.byte())
	case head == 0xf0:
		it = c.string(int(binary.LittleEndian.Uint32(c.take(4))))
	case head < 0xf4:
		it = c.integer(head - 0xf1 + 2)
	case head == 0xf4:
		it = c.integer(8)
	default:
		c.damaged = true
	}
	c.take(backlengthSize(before - len(c.rest)))
	return it
}

// backlengthSize gives the size of the field that lets Redis walk backwards.
// The limits above 127 are one less than seven bits a byte would allow.
func backlengthSize(entrySize int) int {
	switch {
	case entrySize < 1<<7:
		return 1
	case entrySize < 1<<14-1:
		return 2
	case entrySize < 1<<21-1:
		return 3
	case entrySize < 1<<28-1:
		return 4
	}
	return 5
}

func (c *cursor) ziplistItem() item {
	if c.byte() == 0xfe {
		c.take(4)
	}
	switch head := c.byte(); {
	case head < 0x40:
		return c.string(head)
	case head < 0x80:
		return c.string(head&0x3f<<8 | c.byte())
	case head < 0xc0:
		return c.string(int(binary.BigEndian.Uint32(c.take(4))))
	case head == 0xfe:
		return c.integer(1)
	case head == 0xc0:
		return c.integer(2)
	case head == 0xf0:
		return c.integer(3)
	case head == 0xd0:
		return c.integer(4)
	case head == 0xe0:
		return c.integer(8)
	case head > 0xf0 && head < 0xfe:
		return item{number: int64(head - 0xf1)}
	}
	c.damaged = true
	return item{}
}

func (c *cursor) zipmapItem() item {
	size, padding := c.byte(), 0
	if size == 0xfe {
		size = int(binary.LittleEndian.Uint32(c.take(4)))
	}
	if c.atValue {
		padding = c.byte()
	}
	c.atValue = !c.atValue
	it := c.string(size)
	c.take(padding)
	return it
}

// listpack builds the entries of a listpack.
type listpack struct {
	entries []byte
	count   int
}

func (l *listpack) addNumber(n int64) {
	start := len(l.entries)
	switch {
	case n >= 0 && n < 0x80:
		l.entries = append(l.entries, byte(n))
	case n >= -1<<12 && n < 1<<12:
		l.entries = append(l.entries, 0xc0|byte(n>>8)&0x1f, byte(n))
	case n == int64(int32(n)):
		l.entries = binary.LittleEndian.AppendUint32(append(l.entries, 0xf3), uint32(n))
	default:
		l.entries = binary.LittleEndian.AppendUint64(append(l.entries, 0xf4), uint64(n))
	}
	l.endEntry(start)
}

func (l *listpack) addText(text []byte) {
	start := len(l.entries)
	switch n := len(text); {
	case n < 1<<6:
		l.entries = append(l.entries, 0x80|byte(n))
	case n < 1<<12:
		l.entries = append(l.entries, 0xe0|byte(n>>8), byte(n))
	default:
		l.entries = binary.LittleEndian.AppendUint32(append(l.entries, 0xf0), uint32(n))
	}
	l.entries = append(l.entries, text...)
	l.endEntry(start)
}

func (l *listpack) endEntry(start int) {
	size := len(l.entries) - start
	shift := 7 * (backlengthSize(size) - 1)
	l.entries = append(l.entries, byte(size>>shift))
	for shift -= 7; shift >= 0; shift -= 7 {
		l.entries = append(l.entries, byte(size>>shift)|0x80)
	}
	l.count++
}

func (l *listpack) reset() { l.entries, l.count = l.entries[:0], 0 }

// joinListpacks returns one listpack of head's and tail's entries.
func joinListpacks(out []byte, head, tail *listpack) []byte {
	size := listpackHeaderSize + len(head.entries) + len(tail.entries) + 1
	out = binary.LittleEndian.AppendUint32(out, uint32(size))
	out = binary.LittleEndian.AppendUint16(out, uint16(min(head.count+tail.count, unknownCount)))
	return append(append(append(out, head.entries...), tail.entries...), packedEnd)
}
