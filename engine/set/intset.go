package set

import (
	"encoding/binary"

	"github.com/ringside-proxy/ringside/engine/packed"
)

// An intset is a sorted array of little-endian integers, all as wide as the
// widest needs: 2, 4 or 8 bytes.
type intset struct {
	data  []byte
	count int32
	width int32
}

func widthOf(number int64) int32 {
	switch number {
	case int64(int16(number)):
		return 2
	case int64(int32(number)):
		return 4
	}
	return 8
}

func (s *intset) at(position int) int64 {
	switch s.width {
	case 2:
		return int64(int16(binary.LittleEndian.Uint16(s.data[2*position:])))
	case 4:
		return int64(int32(binary.LittleEndian.Uint32(s.data[4*position:])))
	}
	return int64(binary.LittleEndian.Uint64(s.data[8*position:]))
}

func (s *intset) put(position int, number int64) {
	var encoded [8]byte
	binary.LittleEndian.PutUint64(encoded[:], uint64(number))
	copy(s.data[position*int(s.width):], encoded[:s.width])
}

// search returns where number is, or belongs.
func (s *intset) search(number int64) (position int, found bool) {
	low, high := 0, int(s.count)
	for low < high {
		middle := int(uint(low+high) / 2)
		switch stored := s.at(middle); {
		case stored < number:
			low = middle + 1
		case stored > number:
			high = middle
		default:
			return middle, true
		}
	}
	return low, false
}

func (s *intset) insertAt(position int, number int64) {
	if width := widthOf(number); width > s.width {
		wider := intset{data: make([]byte, s.count*width), count: s.count, width: width}
		for i := range int(s.count) {
			wider.put(i, s.at(i))
		}
		*s = wider
	}
	s.data = packed.Splice(s.data, position*int(s.width), 0, int(s.width))
	s.put(position, number)
	s.count++
}

func (s *intset) removeAt(position int) {
	s.data = packed.Splice(s.data, position*int(s.width), int(s.width), 0)
	s.count--
}
