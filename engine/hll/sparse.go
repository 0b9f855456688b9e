package hll

import (
	"fmt"
	"slices"
	"strings"
)

// A sparse counter lists its registers as runs of equal values:
//
//	00llllll           l+1 zeros
//	01llllll llllllll  l+1 zeros
//	1vvvvvll           l+1 registers of value v+1
type run struct {
	value  uint8
	length int
}

const (
	longZerosBit   = 0x40
	valueBit       = 0x80
	maxShortZeros  = 64
	maxValueRun    = 4
	maxSparseValue = 32
)

// runAt decodes the run at offset and returns the offset of the next.
// A run cut short by the end of the counter is longer than any valid one.
func (c Counter) runAt(offset int) (run, int) {
	switch op := c[offset]; {
	case op&valueBit != 0:
		return run{value: op>>2&0x1f + 1, length: int(op&3) + 1}, offset + 1
	case op&longZerosBit == 0:
		return run{length: int(op) + 1}, offset + 1
	case offset+1 == len(c):
		return run{length: registerCount + 1}, offset + 1
	default:
		return run{length: (int(op&0x3f)<<8 | int(c[offset+1])) + 1}, offset + 2
	}
}

func (r run) append(dst []byte) []byte {
	switch n := r.length - 1; {
	case r.length == 0:
		return dst
	case r.value > 0:
		return append(dst, valueBit|(r.value-1)<<2|byte(n))
	case r.length <= maxShortZeros:
		return append(dst, byte(n))
	default:
		return append(dst, longZerosBit|byte(n>>8), byte(n))
	}
}

func (r *Registers) mergeSparse(c Counter) error {
	index := 0
	for offset := headerSize; offset < len(c); {
		var current run
		if current, offset = c.runAt(offset); index+current.length > registerCount {
			return ErrCorrupt
		}
		for i := 0; current.value > 0 && i < current.length; i++ {
			r[index+i] = max(r[index+i], current.value)
		}
		index += current.length
	}
	if index != registerCount {
		return ErrCorrupt
	}
	return nil
}

// shortLengths has the length of each run that takes one byte, and otherwise 0.
var shortLengths = func() (lengths [256]uint8) {
	for op := range lengths {
		if short, next := (Counter{byte(op), 0}).runAt(0); next == 1 {
			lengths[op] = uint8(short.length)
		}
	}
	return lengths
}()

// seek returns the offset of the run that has a register, that of the run before, and the run's first register.
func (c Counter) seek(index int) (offset, previous, first int) {
	for offset, previous = headerSize, headerSize; offset < len(c); {
		length, next := int(shortLengths[c[offset]]), offset+1
		if length == 0 {
			var long run
			long, next = c.runAt(offset)
			length = long.length
		}
		if first+length > index {
			break
		}
		offset, previous, first = next, offset, first+length
	}
	return offset, previous, first
}

func (c Counter) raiseSparse(index int, value uint8, sparseLimit int) (Counter, bool, error) {
	offset, previous, first := c.seek(index)
	if offset == len(c) {
		return c, false, ErrCorrupt
	}
	current, next := c.runAt(offset)
	if first+current.length > registerCount {
		return c, false, ErrCorrupt
	}
	if current.value >= value {
		return c, false, nil
	}
	split := run{current.value, index - first}.append(make([]byte, 0, 5))
	split = run{value, 1}.append(split)
	split = run{current.value, first + current.length - index - 1}.append(split)
	if growth := len(split) - (next - offset); value > maxSparseValue || growth > 0 && len(c)+growth > sparseLimit {
		converted, err := c.ToDense()
		if err != nil {
			return c, false, err
		}
		return converted.raise(index, value, sparseLimit)
	}
	c = slices.Replace(c, offset, next, split...).joinRuns(previous)
	c[headerSize-1] |= staleBit
	return c, true, nil
}

// joinRuns joins equal neighbours near a change. It looks exactly as far as Redis does,
// so that the same additions give the same bytes.
func (c Counter) joinRuns(offset int) Counter {
	const reach = 5
	for step := 0; step < reach && offset < len(c); step++ {
		current, next := c.runAt(offset)
		if current.value > 0 && next < len(c) {
			following, _ := c.runAt(next)
			if following.value == current.value && current.length+following.length <= maxValueRun {
				c[offset] += byte(following.length)
				c = slices.Delete(c, next, next+1)
				continue
			}
		}
		offset = next
	}
	return c
}

// DescribeRuns lists the runs of a sparse counter as PFDEBUG DECODE does.
func (c Counter) DescribeRuns() string {
	var words []string
	for offset := headerSize; offset < len(c); {
		current, next := c.runAt(offset)
		switch {
		case current.value > 0:
			words = append(words, fmt.Sprintf("v:%d,%d", current.value, current.length))
		case next == offset+1:
			words = append(words, fmt.Sprintf("z:%d", current.length))
		default:
			words = append(words, fmt.Sprintf("Z:%d", current.length))
		}
		offset = next
	}
	return strings.Join(words, " ")
}
