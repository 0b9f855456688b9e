package rdb

import (
	"errors"
	"slices"
)

// LZF data is a series of items, each starting with a control byte:
//
//	000LLLLL                     L+1 literal bytes follow
//	LLLDDDDD DDDDDDDD            copy L+2 bytes from D+1 bytes back
//	111DDDDD LLLLLLLL DDDDDDDD   copy L+9 bytes from D+1 bytes back
//
// So three bytes stand for at most 264.
const maxLZFRatio = 88

var errLZF = errors.New("damaged compressed string")

// decompress expands src, which must yield exactly size bytes, over buffer.
func decompress(buffer, src []byte, size uint64) ([]byte, error) {
	if size > MaxStringSize || size > uint64(len(src))*maxLZFRatio {
		return nil, errLZF
	}
	out := slices.Grow(buffer[:0], int(size))[:size]
	written := 0
	for len(src) > 0 {
		control := int(src[0])
		n := control >> 5
		src = src[1:]
		if n == 0 {
			n = control + 1
			if n > len(src) || n > len(out)-written {
				return nil, errLZF
			}
			written += copy(out[written:], src[:n])
			src = src[n:]
			continue
		}
		if n == 7 && len(src) > 0 {
			n, src = n+int(src[0]), src[1:]
		}
		if len(src) == 0 {
			return nil, errLZF
		}
		from, end := written-(control&0x1f<<8|int(src[0]))-1, written+n+2
		src = src[1:]
		if from < 0 || end > len(out) {
			return nil, errLZF
		}
		// The copy may overlap its own output, which repeats a pattern.
		for written < end {
			written += copy(out[written:end], out[from:written])
		}
	}
	if written != len(out) {
		return nil, errLZF
	}
	return out, nil
}
