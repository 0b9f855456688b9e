package engine

import (
	"fmt"
	"slices"

	"github.com/ringside-proxy/ringside/internal/resp"
)

// failure is an error reply, starting with its code.
type failure = resp.ReplyError

func failuref(format string, args ...any) error { return failure(fmt.Sprintf(format, args...)) }

// The errors that several families of commands share.
const (
	errSyntax       = failure("ERR syntax error")
	errWrongType    = failure("WRONGTYPE Operation against a key holding the wrong kind of value")
	errNotInteger   = failure("ERR value is not an integer or out of range")
	errNotFloat     = failure("ERR value is not a valid float")
	errNotPositive  = failure("ERR value is out of range, must be positive")
	errOutOfRange   = failure("ERR value is out of range")
	errNoSuchKey    = failure("ERR no such key")
	errOverflow     = failure("ERR increment or decrement would overflow")
	errKeyCount     = failure("ERR numkeys should be greater than 0")
	errNoAuth       = failure("NOAUTH Authentication required.")
	errOutOfMemory  = failure("OOM command not allowed when used memory > 'maxmemory'.")
	errReadOnly     = failure("READONLY You can't write against a read only replica.")
	errStale        = failure("MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'.")
	errClosed       = failure("ERR the connection to the engine is closed")
	errReplyTooLong = failure("ERR the reply would be longer than 1 GiB; ask for less at a time")
)

// maxReply bounds one reply, which a short command could otherwise make longer than all memory.
const maxReply = 1 << 30

func (s *Session) ok()                { s.out = resp.AppendOK(s.out) }
func (s *Session) status(text string) { s.out = resp.AppendSimple(s.out, text) }
func (s *Session) int64(n int64)      { s.out = resp.AppendInt(s.out, n) }
func (s *Session) int(n int)          { s.int64(int64(n)) }
func (s *Session) text(text string)   { s.out = resp.AppendBulkString(s.out, text) }
func (s *Session) double(f float64)   { s.out = s.protocol.AppendDouble(s.out, f) }
func (s *Session) null()              { s.out = s.protocol.AppendNull(s.out) }
func (s *Session) nullArray()         { s.out = s.protocol.AppendNullArray(s.out) }
func (s *Session) array(n int)        { s.out = resp.AppendArray(s.out, n) }
func (s *Session) mapOf(n int)        { s.out = s.protocol.AppendMap(s.out, n) }
func (s *Session) setOf(n int)        { s.out = s.protocol.AppendSet(s.out, n) }
func (s *Session) verbatim(t string)  { s.out = s.protocol.AppendVerbatim(s.out, t) }

// bulk appends a string, unless the reply is already too long and will be replaced by an error.
func (s *Session) bulk(data []byte) {
	if len(s.out) <= s.outLimit {
		s.out = resp.AppendBulk(s.out, data)
	}
}

func (s *Session) bulkOrNull(data []byte, found bool) {
	if found {
		s.bulk(data)
	} else {
		s.null()
	}
}

// flag replies with 1 or 0.
func (s *Session) flag(set bool) { s.out = resp.RESP2.AppendBool(s.out, set) }

func (s *Session) texts(texts []string) { s.out = resp.AppendStrings(s.out, texts...) }

// intField and textField append one pair of a map.
func (s *Session) intField(name string, n int64) { s.text(name); s.int64(n) }
func (s *Session) textField(name, text string)   { s.text(name); s.text(text) }

// pairs starts a list of n pairs, which RESP2 flattens. Each pair starts with a call of pair.
func (s *Session) pairs(n int) {
	if s.protocol == resp.RESP2 {
		n *= 2
	}
	s.array(n)
}

func (s *Session) pair() {
	if s.protocol == resp.RESP3 {
		s.array(2)
	}
}

// beginLength marks where an aggregate of unknown length starts, for one of the end methods to insert its header.
func (s *Session) beginLength() int { return len(s.out) }

func (s *Session) endArray(at, n int) { s.insertHeader(at, resp.AppendArray(make([]byte, 0, 24), n)) }
func (s *Session) endSet(at, n int)   { s.insertHeader(at, s.protocol.AppendSet(make([]byte, 0, 24), n)) }
func (s *Session) endMap(at, n int)   { s.insertHeader(at, s.protocol.AppendMap(make([]byte, 0, 24), n)) }

func (s *Session) insertHeader(at int, header []byte) { s.out = slices.Insert(s.out, at, header...) }

func (s *Session) fail(err error) {
	text := err.Error()
	s.engine.stats.countError(text)
	s.out = resp.AppendError(s.out, text)
}

// countTrue returns how many of the conditions hold: the length that optional parts add to a reply.
func countTrue(conditions ...bool) (count int) {
	for _, holds := range conditions {
		if holds {
			count++
		}
	}
	return count
}
