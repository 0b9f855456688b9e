// Package resp frames, encodes and decodes the Redis serialization protocol, versions 2 and 3.
//
// RequestParser and ReplyScanner find where frames end without copying them, and resume where they
// stopped, so input that arrives in pieces costs no more than input that arrives whole. Decode and
// Reader build a Value, for code off the request path.
package resp

import (
	"strconv"

	"github.com/tidwall/redcon"
)

// AppendSimple appends a status reply. Line breaks in text become spaces.
func AppendSimple(out []byte, text string) []byte { return redcon.AppendString(out, text) }

// AppendOK appends the status reply OK.
func AppendOK(out []byte) []byte { return append(out, "+OK\r\n"...) }

// AppendError appends an error reply. Text starts with a code such as ERR; line breaks become spaces.
func AppendError(out []byte, text string) []byte { return redcon.AppendError(out, text) }

// AppendInt appends an integer reply.
func AppendInt(out []byte, n int64) []byte { return redcon.AppendInt(out, n) }

// AppendBulk appends a bulk string.
func AppendBulk(out, data []byte) []byte {
	return append(append(appendHeader(out, Bulk, len(data)), data...), '\r', '\n')
}

// AppendBulkString appends a bulk string.
func AppendBulkString(out []byte, text string) []byte {
	return append(append(appendHeader(out, Bulk, len(text)), text...), '\r', '\n')
}

// AppendBulkInt appends n in decimal as a bulk string.
func AppendBulkInt(out []byte, n int64) []byte {
	var digits [20]byte
	return AppendBulk(out, strconv.AppendInt(digits[:0], n, 10))
}

// AppendArray appends the header of an array of n elements.
func AppendArray(out []byte, n int) []byte { return appendHeader(out, Array, n) }

// AppendCommand appends args as an array of bulk strings, the form of a request.
func AppendCommand(out []byte, args [][]byte) []byte {
	out = AppendArray(out, len(args))
	for _, arg := range args {
		out = AppendBulk(out, arg)
	}
	return out
}

// AppendStrings appends args as an array of bulk strings, the form of a request.
func AppendStrings(out []byte, args ...string) []byte {
	out = AppendArray(out, len(args))
	for _, arg := range args {
		out = AppendBulkString(out, arg)
	}
	return out
}

// appendHeader appends a type byte and a length that is not negative.
func appendHeader(out []byte, kind Kind, n int) []byte {
	switch {
	case n < 10:
		return append(out, byte(kind), byte('0'+n), '\r', '\n')
	case n < 100:
		return append(out, byte(kind), byte('0'+n/10), byte('0'+n%10), '\r', '\n')
	}
	return append(strconv.AppendInt(append(out, byte(kind)), int64(n), 10), '\r', '\n')
}

// Protocol is a version of RESP. Its methods append the types that the versions spell differently.
// The zero value behaves as RESP2.
type Protocol uint8

// The versions of the protocol.
const (
	RESP2 Protocol = 2
	RESP3 Protocol = 3
)

// AppendNull appends a missing string.
func (p Protocol) AppendNull(out []byte) []byte {
	if p == RESP3 {
		return append(out, "_\r\n"...)
	}
	return append(out, "$-1\r\n"...)
}

// AppendNullArray appends a missing array.
func (p Protocol) AppendNullArray(out []byte) []byte {
	if p == RESP3 {
		return append(out, "_\r\n"...)
	}
	return append(out, "*-1\r\n"...)
}

// AppendMap appends the header of a map of n pairs.
func (p Protocol) AppendMap(out []byte, n int) []byte {
	if p == RESP3 {
		return appendHeader(out, Map, n)
	}
	return AppendArray(out, 2*n)
}

// AppendSet appends the header of a set of n members.
func (p Protocol) AppendSet(out []byte, n int) []byte {
	if p == RESP3 {
		return appendHeader(out, Set, n)
	}
	return AppendArray(out, n)
}

// AppendPush appends the header of an out-of-band message of n elements.
func (p Protocol) AppendPush(out []byte, n int) []byte {
	if p == RESP3 {
		return appendHeader(out, Push, n)
	}
	return AppendArray(out, n)
}

// AppendDouble appends a floating-point number, spelled by AppendFloat.
func (p Protocol) AppendDouble(out []byte, f float64) []byte {
	if p == RESP3 {
		return append(AppendFloat(append(out, byte(Double)), f), '\r', '\n')
	}
	var digits [32]byte
	return AppendBulk(out, AppendFloat(digits[:0], f))
}

// AppendBool appends a boolean, which RESP2 spells as 1 or 0.
func (p Protocol) AppendBool(out []byte, b bool) []byte {
	switch {
	case p == RESP3 && b:
		return append(out, "#t\r\n"...)
	case p == RESP3:
		return append(out, "#f\r\n"...)
	case b:
		return AppendInt(out, 1)
	}
	return AppendInt(out, 0)
}

// AppendVerbatim appends text meant for a person to read, as INFO returns.
func (p Protocol) AppendVerbatim(out []byte, text string) []byte {
	if p != RESP3 {
		return AppendBulkString(out, text)
	}
	const format = "txt:"
	out = append(appendHeader(out, Verbatim, len(format)+len(text)), format...)
	return append(append(out, text...), '\r', '\n')
}
