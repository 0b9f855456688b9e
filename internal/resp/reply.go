package resp

import (
	"bytes"
	"fmt"
)

// Kind is a frame's type, as its first byte.
type Kind byte

// The types of RESP2 and RESP3.
const (
	Simple    Kind = '+'
	Error     Kind = '-'
	Integer   Kind = ':'
	Bulk      Kind = '$'
	Array     Kind = '*'
	Null      Kind = '_'
	Double    Kind = ','
	Boolean   Kind = '#'
	BigNumber Kind = '('
	BulkError Kind = '!'
	Verbatim  Kind = '='
	Map       Kind = '%'
	Set       Kind = '~'
	Push      Kind = '>'
	Attribute Kind = '|'
)

// maxDeclared bounds a length or count in a reply, so that sums of them cannot overflow.
const maxDeclared = 1 << 40

// ReplyScanner finds the ends of a server's replies. It needs no byte twice and no stack, so a reply of
// any size and depth can be passed on in pieces. The zero value is ready.
type ReplyScanner struct {
	values  int64 // values of the current reply not yet begun
	payload int64 // bytes of the current bulk string, with its CRLF, not yet seen
	inLine  bool  // inside a one-line value
}

// Midway reports whether part of a reply has been scanned.
func (s *ReplyScanner) Midway() bool { return s.values > 0 || s.payload > 0 || s.inLine }

// Need returns the number of bytes that the current reply is known to lack.
func (s *ReplyScanner) Need() int { return int(min(s.payload, MaxReply)) }

// Scan consumes input up to the end of the current reply, and reports whether it got there.
// If not, it leaves only an unfinished length line, which the next input must start with.
func (s *ReplyScanner) Scan(input []byte) (n int, done bool, err error) {
	if !s.Midway() {
		if n := shortReply(input); n > 0 {
			return n, true, nil
		}
	}
	for n < len(input) {
		switch {
		case s.payload > 0:
			step := min(s.payload, int64(len(input)-n))
			s.payload -= step
			n += int(step)
		case s.inLine:
			end := bytes.IndexByte(input[n:], '\n')
			if end < 0 {
				return len(input), false, nil
			}
			n += end + 1
			s.inLine = false
		default:
			for s.values > 1 {
				size := shortReply(input[n:])
				if size == 0 {
					break
				}
				n += size
				s.values--
			}
			next, err := s.begin(input, n)
			if next == 0 {
				return n, false, err
			}
			n = next
		}
		if !s.Midway() {
			return n, true, nil
		}
	}
	return n, false, nil
}

// shortReply returns the length of the commonest values when input starts with a whole one, or else 0:
// a bulk string under 100 bytes, OK, and a one-digit integer.
func shortReply(input []byte) int {
	if len(input) < 5 {
		return 0
	}
	n := 0
	switch {
	case input[0] == '$' && input[1]-'1' <= 8 && input[2]-'0' <= 9 && input[3] == '\r' && input[4] == '\n':
		n = 7 + int(input[1]-'0')*10 + int(input[2]-'0')
	case input[0] == '$' && input[1]-'0' <= 9 && input[2] == '\r' && input[3] == '\n':
		n = 6 + int(input[1]-'0')
	case string(input[:5]) == "+OK\r\n" || string(input[:5]) == "$-1\r\n":
		n = 5
	case input[0] == ':' && input[1]-'0' <= 9 && input[2] == '\r' && input[3] == '\n':
		n = 4
	}
	if n > len(input) {
		return 0
	}
	return n
}

// begin starts the value at input[at] and returns the offset after its header, or 0 if that is unfinished.
func (s *ReplyScanner) begin(input []byte, at int) (next int, err error) {
	if at == len(input) {
		return 0, nil
	}
	kind := Kind(input[at])
	switch kind {
	case Simple, Error, Integer, Null, Double, Boolean, BigNumber:
		s.values, s.inLine = max(s.values-1, 0), true
		return at + 1, nil
	case Bulk, BulkError, Verbatim, Array, Set, Push, Map, Attribute:
	default:
		return 0, ProtocolError(fmt.Sprintf("unknown reply type %q", input[at]))
	}
	length, next := readLength(input, at)
	if next == 0 {
		return 0, nil
	}
	if next < 0 || length < -1 || length > maxDeclared || s.values > maxDeclared {
		return 0, ProtocolError("invalid length in a reply")
	}
	s.values = max(s.values-1, 0)
	switch {
	case length < 0:
	case kind == Bulk || kind == BulkError || kind == Verbatim:
		s.payload = length + 2
	case kind == Map:
		s.values += 2 * length
	case kind == Attribute:
		s.values += 2*length + 1 // the pairs, then the value that they describe
	default:
		s.values += length
	}
	return next, nil
}

// Cut splits frames, a run of whole replies, after the first.
func Cut(frames []byte) (first, rest []byte) {
	var scanner ReplyScanner
	n, _, _ := scanner.Scan(frames)
	return frames[:n], frames[n:]
}

// Elements returns the number of frames inside an array, set, push or map, and those frames.
// For anything else, a missing array included, the number is -1.
func Elements(frame []byte) (n int, frames []byte) {
	if len(frame) == 0 {
		return -1, nil
	}
	switch kind := Kind(frame[0]); kind {
	case Array, Set, Push, Map:
		length, next := readLength(frame, 0)
		if next <= 0 || length < 0 {
			return -1, nil
		}
		if kind == Map {
			length *= 2
		}
		return int(length), frame[next:]
	default:
		return -1, nil
	}
}

// Payload returns the text of a whole frame that is not an aggregate, or nil for a missing string.
func Payload(frame []byte) []byte {
	if len(frame) < 3 {
		return nil
	}
	switch Kind(frame[0]) {
	case Null:
		return nil
	case Bulk, BulkError, Verbatim:
		length, next := readLength(frame, 0)
		if next <= 0 || length < 0 || int64(next)+length > int64(len(frame)) {
			return nil
		}
		return frame[next : next+int(length)]
	default:
		return frame[1 : len(frame)-2]
	}
}

// IsError reports whether frame is an error reply.
func IsError(frame []byte) bool {
	return len(frame) > 0 && (Kind(frame[0]) == Error || Kind(frame[0]) == BulkError)
}

// IsNull reports whether frame is a missing string or array.
func IsNull(frame []byte) bool {
	return len(frame) > 1 && (Kind(frame[0]) == Null || frame[1] == '-' && (Kind(frame[0]) == Bulk || Kind(frame[0]) == Array))
}
