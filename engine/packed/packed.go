// Package packed holds what the collections share to keep many small strings in
// one pointer-free buffer, which the garbage collector never has to look into.
//
// A string is stored as its length (an unsigned varint) and its bytes. A pair is
// two strings in a row.
package packed

import (
	"encoding/binary"
	"math/bits"
	"slices"
)

// MaxSize is the most bytes that a compact encoding holds, whatever its
// configured limits allow.
const MaxSize = 1 << 30

// LengthSize returns the bytes that the varint for length takes.
func LengthSize(length int) int {
	return (bits.Len(uint(length)|1) + 6) / 7
}

// StringSize returns the bytes that PutString writes for text.
func StringSize(text []byte) int {
	return LengthSize(len(text)) + len(text)
}

// PutString writes text at the start of buffer and returns the bytes written.
func PutString(buffer, text []byte) int {
	header := binary.PutUvarint(buffer, uint64(len(text)))
	return header + copy(buffer[header:], text)
}

// String returns the string stored at offset and the offset after it.
func String(buffer []byte, offset int) (text []byte, next int) {
	length := 0
	for shift := uint(0); ; shift += 7 {
		digit := buffer[offset]
		offset++
		length |= int(digit&0x7f) << (shift & 63)
		if digit < 0x80 {
			next = offset + length
			return buffer[offset:next:next], next
		}
	}
}

// PairSize returns the bytes that PutPair writes.
func PairSize(key, value []byte) int {
	return StringSize(key) + StringSize(value)
}

// PutPair writes key and value at the start of buffer.
func PutPair(buffer, key, value []byte) {
	PutString(buffer[PutString(buffer, key):], value)
}

// Pair returns the pair stored at offset and the offset after it.
func Pair(buffer []byte, offset int) (key, value []byte, next int) {
	key, next = String(buffer, offset)
	value, next = String(buffer, next)
	return key, value, next
}

// Allocate returns a buffer of the given length whose capacity is at least
// capacity, and includes whatever the allocator's size class adds for free.
func Allocate(length, capacity int) []byte {
	return slices.Grow([]byte(nil), capacity)[:length]
}

// Splice replaces the removed bytes at offset with a gap of inserted bytes for
// the caller to fill. It grows in smaller steps than append, since a store holds
// millions of these buffers, and gives memory back when two thirds are unused.
func Splice(buffer []byte, offset, removed, inserted int) []byte {
	const keptCapacity = 64
	length := len(buffer) - removed + inserted
	var result []byte
	switch {
	case length > cap(buffer), length < cap(buffer)/3 && cap(buffer) > keptCapacity:
		result = Allocate(length, length+length/4)
		copy(result, buffer[:offset])
	case removed == inserted:
		return buffer
	default:
		result = buffer[:length]
	}
	copy(result[offset+inserted:], buffer[offset+removed:])
	return result
}
