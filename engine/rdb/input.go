package rdb

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
)

const readSize = 256 << 10

// input reads the format's primitives. The first error sticks and later reads
// return zeros, so callers check once per loop. A returned slice is valid
// until the next read.
type input struct {
	source   io.Reader // nil when buffer is all there is
	buffer   []byte
	position int
	dropped  int64  // bytes that came before buffer[0]
	checksum uint64 // of the dropped bytes
	decoded  []byte // the last integer or compressed string, as text
	key      []byte // for error messages
	err      error
}

// Offset returns the number of bytes consumed.
func (in *input) Offset() int64 { return in.dropped + int64(in.position) }

// Buffered returns what was taken from the source but not consumed.
func (in *input) Buffered() []byte { return in.buffer[in.position:] }

func (in *input) fail(err error) {
	if err != nil && in.err == nil {
		in.err = &Error{Offset: in.Offset(), Key: bytes.Clone(in.key), Err: err}
	}
}

func (in *input) failf(format string, args ...any) { in.fail(fmt.Errorf(format, args...)) }

// fill makes n bytes available, growing the buffer no faster than data arrives.
func (in *input) fill(n int) bool {
	if in.source == nil {
		in.fail(io.ErrUnexpectedEOF)
	}
	if in.err != nil {
		return false
	}
	in.checksum = Checksum(in.checksum, in.buffer[:in.position])
	in.dropped += int64(in.position)
	in.buffer = in.buffer[:copy(in.buffer, in.buffer[in.position:])]
	in.position = 0
	for len(in.buffer) < n {
		held := len(in.buffer)
		if held == cap(in.buffer) {
			in.buffer = slices.Grow(in.buffer, max(readSize, min(held, n-held)))
		}
		count, err := io.ReadAtLeast(in.source, in.buffer[held:cap(in.buffer)], 1)
		in.buffer = in.buffer[:held+count]
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			in.fail(err)
			return false
		}
	}
	return true
}

// take consumes n bytes; it returns nil when they are not there.
func (in *input) take(n uint64) []byte {
	if n > uint64(len(in.buffer)-in.position) {
		if n > MaxStringSize {
			in.failf("a string of %d bytes is over the limit of %d", n, MaxStringSize)
		}
		if !in.fill(int(n)) {
			return nil
		}
	}
	start := in.position
	in.position += int(n)
	return in.buffer[start:in.position:in.position]
}

var zeros [16]byte

// fixed is take for at most 16 bytes, and always returns that many.
func (in *input) fixed(n uint64) []byte {
	if p := in.take(n); p != nil {
		return p
	}
	return zeros[:n]
}

func (in *input) byte() byte {
	if in.position < len(in.buffer) {
		in.position++
		return in.buffer[in.position-1]
	}
	return in.fixed(1)[0]
}

func (in *input) millis() int64 { return int64(binary.LittleEndian.Uint64(in.fixed(8))) }

func (in *input) float() float64 {
	return math.Float64frombits(binary.LittleEndian.Uint64(in.fixed(8)))
}

func (in *input) length() uint64 { return in.lengthFrom(in.byte()) }

func (in *input) lengthFrom(first byte) uint64 {
	switch {
	case first < length14:
		return uint64(first)
	case first < length32:
		return uint64(first-length14)<<8 | uint64(in.byte())
	case first == length32:
		return uint64(binary.BigEndian.Uint32(in.fixed(4)))
	case first == length64:
		return binary.BigEndian.Uint64(in.fixed(8))
	}
	in.failf("byte %#02x does not start a length", first)
	return 0
}

func (in *input) string() []byte {
	switch first := in.byte(); first {
	case stringInt8, stringInt16, stringInt32:
		in.decoded = strconv.AppendInt(in.decoded[:0], signed(in.fixed(1<<(first-stringInt8))), 10)
		return in.decoded
	case stringLZF:
		packedSize, size := in.length(), in.length()
		var err error
		in.decoded, err = decompress(in.decoded, in.take(packedSize), size)
		in.fail(err)
		return in.decoded
	default:
		return in.take(in.lengthFrom(first))
	}
}

// repeat reads a count and calls read that many times, or until an error.
func (in *input) repeat(read func()) {
	for n := in.length(); n > 0 && in.err == nil; n-- {
		read()
	}
}

// signed decodes a little-endian two's-complement integer of 1 to 8 bytes.
func signed(p []byte) int64 {
	n := int64(int8(p[len(p)-1]))
	for i := len(p) - 2; i >= 0; i-- {
		n = n<<8 | int64(p[i])
	}
	return n
}
