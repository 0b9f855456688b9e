package ring

import (
	"crypto/md5"
	"encoding/binary"
	"hash/crc32"
	"math/bits"
)

// hashFunc gives a place on a circle.
type hashFunc func([]byte) uint64

func widen(hash func([]byte) uint32) hashFunc {
	return func(data []byte) uint64 { return uint64(hash(data)) << 32 }
}

// complement is widen in the opposite direction round the circle.
func complement(hash func([]byte) uint32) hashFunc {
	return func(data []byte) uint64 { return uint64(^hash(data)) << 32 }
}

func md5LittleEndian(data []byte) uint32 {
	digest := md5.Sum(data)
	return binary.LittleEndian.Uint32(digest[:])
}

func md5BigEndian(data []byte) uint32 { return bits.ReverseBytes32(md5LittleEndian(data)) }

// padded reads up to eight bytes as a little-endian number.
func padded(data []byte) (word uint64) {
	for i, b := range data {
		word |= uint64(b) << (8 * i & 63)
	}
	return word
}

// jedisMurmur is MurmurHash64A, of the MurmurHash2 family, with Jedis's seed.
func jedisMurmur(data []byte) uint64 {
	const m = 0xC6A4A7935BD1E995
	h := 0x1234ABCD ^ uint64(len(data))*m
	for ; len(data) >= 8; data = data[8:] {
		k := binary.LittleEndian.Uint64(data) * m
		h = (h ^ (k^k>>47)*m) * m
	}
	if len(data) > 0 {
		h = (h ^ padded(data)) * m
	}
	h = (h ^ h>>47) * m
	return h ^ h>>47
}

// crc16Tables[n][b] is the CRC16 (XMODEM) of the byte b followed by n zeros.
var crc16Tables = func() (tables [8][256]uint16) {
	for b := range 256 {
		crc := uint16(b) << 8
		for n := range tables {
			for range 8 {
				crc = crc<<1 ^ 0x1021*(crc>>15)
			}
			tables[n][b] = crc
		}
	}
	return tables
}()

// crc16 takes eight bytes a step, since a byte a step is one long chain of
// dependent loads.
func crc16(data []byte) (crc uint16) {
	t := &crc16Tables
	for ; len(data) >= 8; data = data[8:] {
		crc = t[7][data[0]^byte(crc>>8)] ^ t[6][data[1]^byte(crc)] ^
			(t[5][data[2]] ^ t[4][data[3]] ^ t[3][data[4]] ^ t[2][data[5]] ^ t[1][data[6]] ^ t[0][data[7]])
	}
	if len(data) >= 4 {
		crc = t[3][data[0]^byte(crc>>8)] ^ t[2][data[1]^byte(crc)] ^ (t[1][data[2]] ^ t[0][data[3]])
		data = data[4:]
	}
	for _, b := range data {
		crc = crc<<8 ^ t[0][b^byte(crc>>8)]
	}
	return crc
}

// char widens a byte as C does: through its mask, which keeps the sign's
// extension where char is signed.
type char uint32

func (mask char) of(b byte) uint32 { return uint32(int8(b)) & uint32(mask) }

// twemproxyHash returns one of twemproxyHashes. Several differ from the
// published functions of the same name.
func twemproxyHash(name string, unsignedChar bool) func([]byte) uint32 {
	c := char(0xFFFFFFFF)
	if unsignedChar {
		c = 0xFF
	}
	hash := map[string]func([]byte) uint32{
		"fnv1a_64":      c.fnv1a(0x84222325, 0x1B3),
		"fnv1_64":       c.fnv1(0x84222325, 0x1B3),
		"fnv1a_32":      c.fnv1a(0x811C9DC5, 0x01000193),
		"fnv1_32":       c.fnv1(0x811C9DC5, 0x01000193),
		"one_at_a_time": c.oneAtATime,
		"md5":           md5LittleEndian,
		"crc32a":        crc32.ChecksumIEEE,
		"crc32":         func(key []byte) uint32 { return crc32.ChecksumIEEE(key) >> 16 & 0x7FFF },
		"crc16":         uncutCRC16,
		"murmur":        murmur2,
		"hsieh":         c.hsieh,
		"jenkins":       jenkins,
	}[name]
	return func(key []byte) uint32 {
		if len(key) == 0 {
			return 0
		}
		return hash(key)
	}
}

func (mask char) fnv1a(basis, prime uint32) func([]byte) uint32 {
	return func(key []byte) uint32 {
		h := basis
		for _, b := range key {
			h = (h ^ mask.of(b)) * prime
		}
		return h
	}
}

func (mask char) fnv1(basis, prime uint32) func([]byte) uint32 {
	return func(key []byte) uint32 {
		h := basis
		for _, b := range key {
			h = h*prime ^ mask.of(b)
		}
		return h
	}
}

func (mask char) oneAtATime(key []byte) (h uint32) {
	for _, b := range key {
		h += mask.of(b)
		h += h << 10
		h ^= h >> 6
	}
	h += h << 3
	h ^= h >> 11
	return h + h<<15
}

// uncutCRC16 keeps the bits that a CRC16 shifts out.
func uncutCRC16(key []byte) (h uint32) {
	for _, b := range key {
		h = h<<8 ^ uint32(crc16Tables[0][byte(h>>8)^b])
	}
	return h
}

func murmur2(key []byte) uint32 {
	const m = 0x5BD1E995
	h := 0xDEADBEEF*uint32(len(key)) ^ uint32(len(key))
	for ; len(key) >= 4; key = key[4:] {
		k := binary.LittleEndian.Uint32(key) * m
		h = h*m ^ (k^k>>24)*m
	}
	if len(key) > 0 {
		h = (h ^ uint32(padded(key))) * m
	}
	h = (h ^ h>>13) * m
	return h ^ h>>15
}

// hsieh is SuperFastHash, started from 0 instead of the length.
func (mask char) hsieh(key []byte) (h uint32) {
	for ; len(key) >= 4; key = key[4:] {
		h += uint32(binary.LittleEndian.Uint16(key))
		h ^= h<<16 ^ uint32(binary.LittleEndian.Uint16(key[2:]))<<11
		h += h >> 11
	}
	h += uint32(padded(key[:min(len(key), 2)]))
	switch len(key) {
	case 3:
		h ^= h << 16
		h ^= mask.of(key[2]) << 18
		h += h >> 11
	case 2:
		h ^= h << 11
		h += h >> 17
	case 1:
		h ^= h << 10
		h += h >> 1
	}
	for _, shifts := range [3][2]uint{{3, 5}, {4, 17}, {25, 6}} {
		h ^= h << shifts[0]
		h += h >> shifts[1]
	}
	return h
}

// jenkins is lookup3's hashlittle with the initial value 13.
func jenkins(key []byte) uint32 {
	a := 0xDEADBEEF + uint32(len(key)) + 13
	b, c := a, a
	for {
		var block [12]byte
		key = key[copy(block[:], key):]
		a += binary.LittleEndian.Uint32(block[0:])
		b += binary.LittleEndian.Uint32(block[4:])
		c += binary.LittleEndian.Uint32(block[8:])
		if len(key) == 0 {
			break
		}
		// Each step is the one before with the three words renamed.
		for _, rotation := range [6]int{4, 6, 8, 16, 19, 4} {
			a, b, c = b, c+b, (a-c)^bits.RotateLeft32(c, rotation)
		}
	}
	for _, rotation := range [7]int{14, 11, 25, 16, 4, 14, 24} {
		a, b, c = b, (c^b)-bits.RotateLeft32(b, rotation), a
	}
	return b
}
