package stream

import (
	"bytes"
	"cmp"
	"math"
	"strconv"
)

// ID names an entry: a time in milliseconds and a sequence number within it.
type ID struct{ Ms, Seq uint64 }

// MaxID is the greatest ID. The zero ID is the least, and no entry has it.
var MaxID = ID{math.MaxUint64, math.MaxUint64}

// MaxIDLength is the longest text that ID.Append writes.
const MaxIDLength = 41

// Compare returns -1, 0 or 1 as id is before, equal to or after other.
func (id ID) Compare(other ID) int {
	if id.Ms != other.Ms {
		return cmp.Compare(id.Ms, other.Ms)
	}
	return cmp.Compare(id.Seq, other.Seq)
}

// Less reports whether id is before other.
func (id ID) Less(other ID) bool {
	return id.Ms < other.Ms || id.Ms == other.Ms && id.Seq < other.Seq
}

// IsZero reports whether id is 0-0.
func (id ID) IsZero() bool { return id == ID{} }

// Next returns the least ID after id, and false if id is MaxID.
func (id ID) Next() (ID, bool) {
	if id.Seq < math.MaxUint64 {
		return ID{id.Ms, id.Seq + 1}, true
	}
	return ID{id.Ms + 1, 0}, id.Ms < math.MaxUint64
}

// Previous returns the greatest ID before id, and false if id is zero.
func (id ID) Previous() (ID, bool) {
	if id.Seq > 0 {
		return ID{id.Ms, id.Seq - 1}, true
	}
	return ID{id.Ms - 1, math.MaxUint64}, id.Ms > 0
}

// Append appends id as "ms-seq".
func (id ID) Append(dst []byte) []byte {
	dst = strconv.AppendUint(dst, id.Ms, 10)
	return strconv.AppendUint(append(dst, '-'), id.Seq, 10)
}

// String returns id as "ms-seq".
func (id ID) String() string { return string(id.Append(nil)) }

// ParseID reads "ms-seq", or "ms" alone, which gets missingSeq.
func ParseID(text []byte, missingSeq uint64) (ID, bool) {
	const longest = 127 // Redis's limit; leading zeros make such a text valid
	if len(text) > longest {
		return ID{}, false
	}
	msText, seqText, hasSeq := bytes.Cut(text, []byte("-"))
	ms, ok := parsePart(msText)
	if !ok || !hasSeq {
		return ID{ms, missingSeq}, ok
	}
	seq, ok := parsePart(seqText)
	return ID{ms, seq}, ok
}

// parsePart follows C's strtoull, which allows leading spaces and a plus sign.
func parsePart(text []byte) (uint64, bool) {
	text = bytes.TrimPrefix(bytes.TrimLeft(text, " \t\n\v\f\r"), []byte("+"))
	n, err := strconv.ParseUint(string(text), 10, 64)
	return n, err == nil
}
