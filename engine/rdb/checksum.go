package rdb

import (
	"encoding/binary"
	"hash/crc64"
	"sync"
)

// jonesTables[n] has the checksum of each byte followed by n zeros. Package crc64 keeps such tables only for its own
// two polynomials: for this one it would make them anew in every call, or go a byte at a time.
var jonesTables = sync.OnceValue(func() *[8]crc64.Table {
	tables := &[8]crc64.Table{*crc64.MakeTable(0x95ac9329ac4bc9b5)}
	for n := 1; n < len(tables); n++ {
		for b, sum := range &tables[n-1] {
			tables[n][b] = tables[0][byte(sum)] ^ sum>>8
		}
	}
	return tables
})

// Checksum extends a checksum, which starts at zero, over p. Redis uses the
// Jones polynomial without the two inversions that hash/crc64 applies.
func Checksum(sum uint64, p []byte) uint64 {
	t := jonesTables()
	for ; len(p) >= 8; p = p[8:] {
		sum ^= binary.LittleEndian.Uint64(p)
		sum = t[7][byte(sum)] ^ t[6][byte(sum>>8)] ^ t[5][byte(sum>>16)] ^ t[4][byte(sum>>24)] ^
			t[3][byte(sum>>32)] ^ t[2][byte(sum>>40)] ^ t[1][byte(sum>>48)] ^ t[0][sum>>56]
	}
	return ^crc64.Update(^sum, &t[0], p)
}
