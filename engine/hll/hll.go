// Package hll counts distinct elements in the byte format of Redis's HyperLogLog strings,
// so that GET, SET and DUMP carry a counter between the engine and any Redis.
//
// A counter is a 16-byte header and 16,384 registers:
//
//	"HYLL" | encoding (0 dense, 1 sparse) | 3 unused | cached count, 8 bytes little-endian
//
// The top bit of the cached count marks it stale. Dense registers take six bits each, least
// significant first; sparse.go describes the other encoding. The estimator is that of Otmar Ertl,
// "New cardinality estimation algorithms for HyperLogLog sketches".
package hll

import (
	"encoding/binary"
	"errors"
	"math"
	"math/bits"

	"github.com/ringside-proxy/ringside/engine/internal/murmur2"
)

const (
	hashSeed      = 0xadc83b19
	indexBits     = 14
	registerCount = 1 << indexBits
	rankBits      = 64 - indexBits
	registerBits  = 6
	registerMask  = 1<<registerBits - 1

	magic          = "HYLL"
	encodingOffset = 4
	cacheOffset    = 8
	headerSize     = 16
	staleBit       = 0x80 // of the header's last byte
	denseSize      = headerSize + registerCount*registerBits/8

	dense  = 0
	sparse = 1
)

// DefaultSparseLimit is Redis's default for hll-sparse-max-bytes.
const DefaultSparseLimit = 3000

// ErrCorrupt reports a sparse counter whose runs do not add up to the number of registers.
var ErrCorrupt = errors.New("corrupt HyperLogLog")

// Counter is an encoded HyperLogLog. Its methods require Valid to be true.
// Those that return a Counter may change the receiver's bytes, like append.
type Counter []byte

// New returns an empty counter.
func New() Counter {
	c := make(Counter, headerSize, 32)
	copy(c, magic)
	c[encodingOffset] = sparse
	c[headerSize-1] = staleBit
	return run{length: registerCount}.append(c)
}

// Valid reports whether c has the header, and if dense the size, of a counter.
func (c Counter) Valid() bool {
	return len(c) >= headerSize && string(c[:len(magic)]) == magic &&
		(c[encodingOffset] == sparse || c[encodingOffset] == dense && len(c) == denseSize)
}

// Dense reports whether c has the dense encoding.
func (c Counter) Dense() bool { return c[encodingOffset] == dense }

// Add observes an element and reports whether a register changed.
// A sparse counter turns dense when it would exceed sparseLimit bytes.
func (c Counter) Add(element []byte, sparseLimit int) (Counter, bool, error) {
	hash := murmur2.Sum64(element, hashSeed)
	rank := bits.TrailingZeros64(hash>>indexBits|1<<rankBits) + 1
	return c.raise(int(hash%registerCount), uint8(rank), sparseLimit)
}

// raise sets a register to value unless it is already as high.
func (c Counter) raise(index int, value uint8, sparseLimit int) (Counter, bool, error) {
	if !c.Dense() {
		return c.raiseSparse(index, value, sparseLimit)
	}
	if c.register(index) >= value {
		return c, false, nil
	}
	c.setRegister(index, value)
	c[headerSize-1] |= staleBit
	return c, true, nil
}

// registerPosition returns the offset of a 16-bit window that holds a dense register, and the
// register's shift within it. The window of the last register ends with the counter.
func registerPosition(index int) (offset, shift int) {
	bit := headerSize*8 + index*registerBits
	offset = min(bit/8, denseSize-2)
	return offset, bit - offset*8
}

func (c Counter) register(index int) uint8 {
	offset, shift := registerPosition(index)
	return uint8(binary.LittleEndian.Uint16(c[offset:])>>shift) & registerMask
}

func (c Counter) setRegister(index int, value uint8) {
	offset, shift := registerPosition(index)
	window := binary.LittleEndian.Uint16(c[offset:])
	binary.LittleEndian.PutUint16(c[offset:], window&^(registerMask<<shift)|uint16(value)<<shift)
}

// ToDense returns c in the dense encoding.
func (c Counter) ToDense() (Counter, error) {
	if c.Dense() {
		return c, nil
	}
	var registers Registers
	if err := registers.Merge(c); err != nil {
		return c, err
	}
	converted := make(Counter, denseSize)
	copy(converted, c[:headerSize])
	converted[encodingOffset] = dense
	for index := 0; index < registerCount; index += groupRegisters {
		converted.setGroup(index, registers.group(index))
	}
	return converted, nil
}

// Cached returns the count stored in the header, and whether it is current.
func (c Counter) Cached() (uint64, bool) {
	return binary.LittleEndian.Uint64(c[cacheOffset:]), c[headerSize-1]&staleBit == 0
}

// Refresh estimates the count and stores it in the header.
func (c Counter) Refresh() (uint64, error) {
	var registers Registers
	if err := registers.Merge(c); err != nil {
		return 0, err
	}
	count := registers.Count()
	binary.LittleEndian.PutUint64(c[cacheOffset:], count)
	return count, nil
}

// Include raises every register of c to at least its value in r.
func (c Counter) Include(r *Registers, sparseLimit int) (_ Counter, err error) {
	for first := 0; first < registerCount; first += groupRegisters {
		if c.Dense() {
			c.setGroup(first, greater(r.group(first), c.group(first)))
			continue
		}
		for index, rest := first, r.group(first); rest != 0; index, rest = index+1, rest>>8 {
			if r[index] == 0 {
				continue
			}
			if c, _, err = c.raise(index, r[index], sparseLimit); err != nil {
				return c, err
			}
		}
	}
	c[headerSize-1] |= staleBit
	return c, nil
}

// Registers is the union of any number of counters, one byte per register.
type Registers [registerCount]uint8

// Eight dense registers are six bytes. They are moved between that and a byte each by halves, quarters and eighths.
const groupRegisters, groupBytes = 8, 6

func (c Counter) group(index int) uint64 {
	// The word starts two bytes early, so that the last one ends with the counter.
	x := binary.LittleEndian.Uint64(c[headerSize-2+index/groupRegisters*groupBytes:]) >> 16
	x = x&0xffffff | x<<8&0xffffff_00000000
	x = x&0x00000fff_00000fff | x<<4&0x0fff0000_0fff0000
	return x&0x003f003f_003f003f | x<<2&0x3f003f00_3f003f00
}

func (c Counter) setGroup(index int, x uint64) {
	x = x&0x003f003f_003f003f | x>>2&0x0fc00fc0_0fc00fc0
	x = x&0x00000fff_00000fff | x>>4&0x00fff000_00fff000
	x = x&0xffffff | x>>8&0xffffff_000000
	place := c[headerSize+index/groupRegisters*groupBytes:][:groupBytes]
	binary.LittleEndian.PutUint32(place, uint32(x))
	binary.LittleEndian.PutUint16(place[4:], uint16(x>>32))
}

func (r *Registers) group(index int) uint64 { return binary.LittleEndian.Uint64(r[index:]) }

// greater returns the greater of each pair of bytes, all of which are below 128.
func greater(a, b uint64) uint64 {
	const top = 0x80808080_80808080
	keepsA := ((a | top) - b) & top >> 7 * 0xff
	return a&keepsA | b&^keepsA
}

// Merge adds c to the union.
func (r *Registers) Merge(c Counter) error {
	if !c.Dense() {
		return r.mergeSparse(c)
	}
	for index := 0; index < registerCount; index += groupRegisters {
		binary.LittleEndian.PutUint64(r[index:], greater(r.group(index), c.group(index)))
	}
	return nil
}

// Count estimates the number of distinct elements in the union.
func (r *Registers) Count() uint64 {
	// With one histogram, each count would wait for the last of the same value.
	var counts [4][256]uint32
	for index := 0; index < registerCount; index += len(counts) {
		if four := binary.LittleEndian.Uint32(r[index:]); four == 0 {
			counts[index/4%4][0] += 4
		} else {
			counts[0][byte(four)]++
			counts[1][byte(four>>8)]++
			counts[2][byte(four>>16)]++
			counts[3][four>>24]++
		}
	}
	var histogram [registerMask + 1]float64
	for value := range histogram {
		histogram[value] = float64(counts[0][value] + counts[1][value] + counts[2][value] + counts[3][value])
	}
	const m = float64(registerCount)
	z := m * tau((m-histogram[rankBits+1])/m)
	for rank := rankBits; rank >= 1; rank-- {
		z = (z + histogram[rank]) * 0.5
	}
	z += m * sigma(histogram[0]/m)
	const alpha = 0.5 / math.Ln2
	estimate := math.Round(alpha * m * m / z)
	if estimate >= math.MaxInt64 {
		return math.MaxInt64
	}
	return uint64(estimate)
}

func sigma(x float64) float64 {
	if x == 1 {
		return math.Inf(1)
	}
	for weight, sum := 1.0, x; ; weight *= 2 {
		x *= x
		previous := sum
		if sum += x * weight; sum == previous {
			return sum
		}
	}
}

func tau(x float64) float64 {
	if x == 0 || x == 1 {
		return 0
	}
	for weight, sum := 0.5, 1-x; ; weight /= 2 {
		x = math.Sqrt(x)
		previous := sum
		if sum -= (1 - x) * (1 - x) * weight; sum == previous {
			return sum / 3
		}
	}
}
