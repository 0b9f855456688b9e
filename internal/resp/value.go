package resp

import (
	"bytes"
	"io"
	"slices"
	"strconv"
	"strings"
)

// MaxDepth is the deepest nesting that Decode accepts.
const MaxDepth = 512

// Value is a decoded reply. RESP2's missing strings and arrays have the kind Null, and bulk errors the kind Error.
type Value struct {
	Kind  Kind
	Bytes []byte  // the text of anything but an aggregate; a verbatim string loses its format prefix
	Int   int64   // an integer, or 1 and 0 for a boolean
	Items []Value // an aggregate's elements; a map's keys and values alternate
}

// ReplyError is an error reply, starting with its code.
type ReplyError string

func (e ReplyError) Error() string { return string(e) }

// Err returns a ReplyError if v is an error reply, and otherwise nil.
func (v Value) Err() error {
	if v.Kind == Error {
		return ReplyError(v.Bytes)
	}
	return nil
}

// IsNull reports whether v is a missing value.
func (v Value) IsNull() bool { return v.Kind == Null }

// Text returns the text of a value that is not an aggregate.
func (v Value) Text() string { return string(v.Bytes) }

// Strings returns the text of each element.
func (v Value) Strings() []string {
	texts := make([]string, len(v.Items))
	for i, item := range v.Items {
		texts[i] = item.Text()
	}
	return texts
}

// Field returns the value that follows name in a map, or in an array of alternating names and values.
// It is a Null if there is none.
func (v Value) Field(name string) Value {
	for i := 0; i+1 < len(v.Items); i += 2 {
		if string(v.Items[i].Bytes) == name {
			return v.Items[i+1]
		}
	}
	return Value{Kind: Null}
}

// String spells v on one line with its types, for tests and messages.
func (v Value) String() string {
	switch v.Kind {
	case Null:
		return "nil"
	case Bulk, Verbatim:
		return strconv.Quote(v.Text())
	case Array, Set, Map, Push:
		items := make([]string, len(v.Items))
		for i, item := range v.Items {
			items[i] = item.String()
		}
		return strings.TrimPrefix(string(v.Kind), "*") + "[" + strings.Join(items, " ") + "]"
	default:
		return string(v.Kind) + v.Text()
	}
}

// Decode decodes the reply at the start of frame. The Value aliases frame.
func Decode(frame []byte) (Value, error) {
	v, _, err := decode(frame, 0)
	return v, err
}

func decode(input []byte, depth int) (v Value, rest []byte, err error) {
	if depth > MaxDepth {
		return v, nil, ProtocolError("reply nested too deeply")
	}
	var header ReplyScanner
	next, err := header.begin(input, 0)
	switch {
	case err != nil:
		return v, nil, err
	case next == 0 || header.values > int64(len(input)) || header.payload > int64(len(input)-next):
		return v, nil, io.ErrUnexpectedEOF
	}
	v.Kind, rest = Kind(input[0]), input[next:]
	switch {
	case header.inLine:
		return decodeLine(v.Kind, rest)
	case input[1] == '-':
		return Value{Kind: Null}, rest, nil
	case header.payload > 0:
		v.Bytes, rest = slices.Clip(rest[:header.payload-2]), rest[header.payload:]
		if v.Kind == BulkError {
			v.Kind = Error
		} else if v.Kind == Verbatim && len(v.Bytes) >= len("txt:") {
			v.Bytes = v.Bytes[len("txt:"):]
		}
		return v, rest, nil
	}
	v.Items = make([]Value, 0, min(header.values, 1024))
	for range header.values {
		var item Value
		if item, rest, err = decode(rest, depth+1); err != nil {
			return Value{}, nil, err
		}
		v.Items = append(v.Items, item)
	}
	if v.Kind == Attribute {
		v = v.Items[len(v.Items)-1]
	}
	return v, rest, nil
}

func decodeLine(kind Kind, input []byte) (Value, []byte, error) {
	line, rest, found := bytes.Cut(input, []byte("\n"))
	if !found {
		return Value{}, nil, io.ErrUnexpectedEOF
	}
	v := Value{Kind: kind, Bytes: slices.Clip(bytes.TrimSuffix(line, []byte("\r")))}
	if kind == Integer {
		var ok bool
		if v.Int, ok = ParseInt(v.Bytes); !ok {
			return Value{}, nil, ProtocolError("invalid integer in a reply")
		}
	} else if kind == Boolean && v.Text() == "t" {
		v.Int = 1
	}
	return v, rest, nil
}

// MaxReply is the longest reply that a Reader accepts.
const MaxReply = 1<<31 - 1

// Reader reads replies from a blocking stream. After a timeout it can be used again, and loses nothing.
type Reader struct {
	source  io.Reader
	buffer  []byte // read and not yet returned; frames already returned are never overwritten
	scanned int
	scanner ReplyScanner
}

// NewReader returns a Reader of source.
func NewReader(source io.Reader) *Reader { return &Reader{source: source} }

// Buffered returns the bytes that have been read from the source and not yet returned.
func (r *Reader) Buffered() []byte { return r.buffer }

// Read returns the next reply. An error reply is a Value, not an error.
func (r *Reader) Read() (Value, error) {
	frame, err := r.ReadFrame()
	if err != nil {
		return Value{}, err
	}
	return Decode(frame)
}

// ReadFrame returns the next reply's bytes, which the caller may keep.
func (r *Reader) ReadFrame() ([]byte, error) {
	for {
		n, done, err := r.scanner.Scan(r.buffer[r.scanned:])
		r.scanned += n
		switch {
		case err != nil:
			return nil, err
		case done:
			frame := slices.Clip(r.buffer[:r.scanned])
			r.buffer, r.scanned = r.buffer[r.scanned:], 0
			return frame, nil
		case len(r.buffer) >= MaxReply:
			return nil, ProtocolError("reply too big")
		case len(r.buffer) == cap(r.buffer):
			r.buffer = slices.Grow(r.buffer, max(len(r.buffer), 16<<10))
		}
		n, err = r.source.Read(r.buffer[len(r.buffer):cap(r.buffer)])
		r.buffer = r.buffer[:len(r.buffer)+n]
		if n == 0 && err != nil {
			return nil, err
		}
	}
}
