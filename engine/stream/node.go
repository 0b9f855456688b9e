package stream

import (
	"bytes"
	"encoding/binary"
	"iter"
)

// A node packs consecutive entries into one pointer-free buffer:
//
//	data   = names entry...
//	names  = string...                   the field names of the node's first entry
//	entry  = flags msDelta seq size body numbers are uvarints; msDelta counts from first.Ms
//	body   = value...                    if flags has sharesNames
//	       | (name value)...
//	string = length bytes
//
// Deleting an entry only sets a flag; the node goes when its last entry does.
type node struct {
	data        []byte
	first, last ID // deleted entries included
	namesEnd    int
	head        int // offset of the first live entry
	tail        int // offset of the last entry, live or not
	live, total int
	shared      bool // data is another stream's too
}

const (
	deleted     = 1 << 0
	sharesNames = 1 << 1

	nodeOverhead = 96
)

// Entry is a view into a stream, valid until the stream next changes.
type Entry struct {
	ID ID

	names []byte // nil when body holds the names too
	body  []byte
}

// Len returns the number of strings that Fields yields: twice the number of fields.
func (e Entry) Len() int {
	count := 0
	for rest := e.body; len(rest) > 0; count++ {
		_, rest = cutString(rest)
	}
	if e.names != nil {
		return 2 * count
	}
	return count
}

// Fields yields the entry's names and values in turn.
func (e Entry) Fields() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		var text []byte
		for names, body := e.names, e.body; len(body) > 0; {
			if len(names) > 0 {
				if text, names = cutString(names); !yield(text) {
					return
				}
			}
			if text, body = cutString(body); !yield(text) {
				return
			}
		}
	}
}

func cutString(data []byte) (text, rest []byte) {
	length, width := binary.Uvarint(data)
	end := width + int(length)
	return data[width:end:end], data[end:]
}

func appendString(dst, text []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(text))), text...)
}

func stringSize(text []byte) int {
	size := len(text) + 1
	for n := len(text); n >= 0x80; n >>= 7 {
		size++
	}
	return size
}

func newNode(first ID, fields [][]byte, capacity int) *node {
	data := make([]byte, 0, capacity)
	for i := 0; i < len(fields); i += 2 {
		data = appendString(data, fields[i])
	}
	return &node{data: data, first: first, namesEnd: len(data), head: len(data)}
}

func (n *node) hasNames(fields [][]byte) bool {
	var name []byte
	names := n.data[:n.namesEnd]
	for i := 0; i < len(fields); i += 2 {
		if len(names) == 0 {
			return false
		}
		if name, names = cutString(names); !bytes.Equal(name, fields[i]) {
			return false
		}
	}
	return len(names) == 0
}

func (n *node) add(id ID, fields [][]byte) {
	flags, start, step := byte(0), 0, 1
	if n.hasNames(fields) {
		flags, start, step = sharesNames, 1, 2
	}
	size := 0
	for i := start; i < len(fields); i += step {
		size += stringSize(fields[i])
	}
	n.own()
	data := append(n.data, flags)
	data = binary.AppendUvarint(data, id.Ms-n.first.Ms)
	data = binary.AppendUvarint(data, id.Seq)
	data = binary.AppendUvarint(data, uint64(size))
	for i := start; i < len(fields); i += step {
		data = appendString(data, fields[i])
	}
	n.data, n.last, n.tail = data, id, len(n.data)
	n.live++
	n.total++
}

// entryAt decodes the entry at offset, live or not, and returns the offset of the next.
func (n *node) entryAt(offset int) (Entry, int) {
	rest := n.data[offset+1:]
	msDelta, width := binary.Uvarint(rest)
	rest = rest[width:]
	seq, width := binary.Uvarint(rest)
	entry := Entry{ID: ID{n.first.Ms + msDelta, seq}}
	entry.body, rest = cutString(rest[width:])
	if n.data[offset]&sharesNames != 0 {
		entry.names = n.data[:n.namesEnd]
	}
	return entry, len(n.data) - len(rest)
}

// entries yields the live entries with their offsets.
func (n *node) entries() iter.Seq2[int, Entry] {
	return func(yield func(int, Entry) bool) {
		for offset := n.head; offset < len(n.data); {
			entry, next := n.entryAt(offset)
			if n.data[offset]&deleted == 0 && !yield(offset, entry) {
				return
			}
			offset = next
		}
	}
}

func (n *node) find(id ID) (offset int, entry Entry, found bool) {
	for offset, entry = range n.entries() {
		if !entry.ID.Less(id) {
			return offset, entry, entry.ID == id
		}
	}
	return 0, Entry{}, false
}

func (n *node) remove(offset int) {
	n.own()
	n.data[offset] |= deleted
	n.live--
	for n.head < len(n.data) && n.data[n.head]&deleted != 0 {
		_, n.head = n.entryAt(n.head)
	}
}

// own makes data safe to change, and leaves its size as it is.
func (n *node) own() {
	if n.shared {
		n.data, n.shared = append(make([]byte, 0, cap(n.data)), n.data...), false
	}
}

func (n *node) size() int { return nodeOverhead + cap(n.data) }
