package resp

import (
	"bytes"
	"fmt"
)

// ProtocolError reports input that is not RESP. The stream cannot be read past it.
type ProtocolError string

func (e ProtocolError) Error() string { return "Protocol error: " + string(e) }

// Limits bounds one request. A declared length past a limit is refused before its data arrives.
type Limits struct {
	Arguments int // elements in a request
	Bytes     int // data in one argument; a whole request may be twice as long
}

// DefaultLimits admits what Redis admits with its default settings.
var DefaultLimits = Limits{Arguments: 16 << 20, Bytes: 512 << 20}

// MaxLine is the longest inline command.
const MaxLine = 64 << 10

// maxLengthLine is the longest "*123\r\n" or "$123\r\n" that can hold a 64-bit number.
const maxLengthLine = 23

// RequestParser splits a client's bytes into commands. It holds no input, only how far it has looked.
type RequestParser struct {
	Limits Limits

	checked int // bytes of the unfinished request known to be well formed
	missing int // arguments that follow them
	need    int
}

// Need returns the least length at which the unfinished request can make progress.
func (p *RequestParser) Need() int { return p.need }

// Idle reports whether the parser is between requests.
func (p *RequestParser) Idle() bool { return p.checked == 0 && p.need == 0 }

// Parse reads the request at the start of input, appends its arguments to args[:0] and returns its length.
// A length of 0 means that it is unfinished: call again with the same bytes and more.
// A request may be empty, as a blank line is. Arguments alias input, unless the request is inline.
func (p *RequestParser) Parse(input []byte, args [][]byte) ([][]byte, int, error) {
	args = args[:0]
	if len(input) == 0 || len(input) < p.need {
		return args, 0, nil
	}
	if input[0] != byte(Array) {
		return p.parseInline(input, args)
	}
	// A resumed request is first walked to its end, and its arguments collected in one second pass.
	resumed := p.missing > 0
	at, missing := p.checked, p.missing
	if !resumed {
		count, next := readLength(input, 0)
		if next == 0 {
			return args, 0, nil
		}
		if next < 0 || count > int64(p.Limits.Arguments) {
			return args, 0, ProtocolError("invalid multibulk length")
		}
		at, missing = next, int(max(count, 0))
	}
	for ; missing > 0; missing-- {
		size, start := 0, 0
		switch rest := input[at:]; {
		case len(rest) > 4 && rest[0] == '$' && rest[1]-'0' <= 9 && rest[2] == '\r' && rest[3] == '\n':
			size, start = int(rest[1]-'0'), at+4
		case len(rest) > 4 && rest[0] == '$' && rest[1]-'1' <= 8 && rest[2]-'0' <= 9 && rest[3] == '\r' && rest[4] == '\n':
			size, start = int(rest[1]-'0')*10+int(rest[2]-'0'), at+5
		default:
			var err error
			if size, start, err = p.readBulkHeader(input, at); err != nil {
				return args, 0, err
			}
		}
		end := start + size
		if start == 0 || end+2 > len(input) {
			return args[:0], 0, p.suspend(at, missing, end+2)
		}
		if input[end] != '\r' || input[end+1] != '\n' {
			return args, 0, ProtocolError("expected CRLF after a bulk string")
		}
		if !resumed {
			args = append(args, input[start:end:end])
		}
		at = end + 2
	}
	if resumed {
		p.checked, p.missing, p.need = 0, 0, 0
		return p.Parse(input, args)
	}
	return args, at, nil
}

func (p *RequestParser) suspend(checked, missing, need int) error {
	if max(checked, need)/2 > p.Limits.Bytes {
		return ProtocolError("request too big")
	}
	p.checked, p.missing, p.need = checked, missing, need
	return nil
}

// readBulkHeader returns the size and offset of the argument at input[at:], or zeros if its header is unfinished.
func (p *RequestParser) readBulkHeader(input []byte, at int) (size, start int, err error) {
	if at == len(input) {
		return 0, 0, nil
	}
	if input[at] != byte(Bulk) {
		return 0, 0, ProtocolError(fmt.Sprintf("expected '$', got '%c'", input[at]))
	}
	length, next := readLength(input, at)
	if next < 0 || length < 0 || length > int64(p.Limits.Bytes) {
		return 0, 0, ProtocolError("invalid bulk length")
	}
	return int(length), next, nil
}

// readLength reads the number after the type byte at input[at]. next is the offset after its line:
// 0 if the line is unfinished, and -1 if it is malformed.
func readLength(input []byte, at int) (n int64, next int) {
	line := input[at:min(len(input), at+maxLengthLine)]
	if len(line) > 3 && line[1]-'0' <= 9 && line[2] == '\r' && line[3] == '\n' {
		return int64(line[1] - '0'), at + 4
	}
	for i, c := range line {
		if c == '\n' {
			if i < 2 || line[i-1] != '\r' {
				return 0, -1
			}
			if n, ok := ParseInt(line[1 : i-1]); ok {
				return n, at + i + 1
			}
			return 0, -1
		}
	}
	if len(line) == maxLengthLine {
		return 0, -1
	}
	return 0, 0
}

func (p *RequestParser) parseInline(input []byte, args [][]byte) ([][]byte, int, error) {
	window := input[:min(len(input), MaxLine)]
	end := bytes.IndexByte(window[p.checked:], '\n')
	if end < 0 {
		if len(window) == MaxLine {
			return args, 0, ProtocolError("too big inline request")
		}
		p.checked = len(window)
		return args, 0, nil
	}
	end += p.checked
	p.checked = 0
	args, ok := SplitWords(args, input[:end])
	if !ok {
		return args, 0, ProtocolError("unbalanced quotes in request")
	}
	return args, end + 1, nil
}
