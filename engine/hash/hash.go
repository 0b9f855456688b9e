// Package hash implements Redis's hash: a map from fields to values.
//
// A small hash is one buffer of pairs in insertion order ("listpack"). Once it
// outgrows its Limits it becomes a table ("hashtable") and stays one.
package hash

import (
	"bytes"
	"iter"
	"slices"
	"unsafe"

	"github.com/ringside-proxy/ringside/engine/packed"
	"github.com/ringside-proxy/ringside/engine/table"
)

// Limits bound the compact encoding.
type Limits struct {
	Entries int // most fields
	Value   int // longest field or value
}

// DefaultLimits are Redis's defaults.
var DefaultLimits = Limits{Entries: 512, Value: 64}

// A Hash maps fields to values. The zero value is empty. It copies what it is
// given. The slices it returns are valid until its next change, and must not be
// passed to Set.
type Hash struct {
	pairs []byte
	count int
	table *table.Table // nil while the hash is compact
}

// Len returns the number of fields.
func (h *Hash) Len() int {
	if h.table != nil {
		return h.table.Len()
	}
	return h.count
}

// Size returns the bytes of memory held.
func (h *Hash) Size() int {
	if h.table != nil {
		return int(unsafe.Sizeof(*h)) + h.table.Size()
	}
	return int(unsafe.Sizeof(*h)) + cap(h.pairs)
}

// Compact reports whether the hash is one buffer, in which At takes linear time.
func (h *Hash) Compact() bool { return h.table == nil }

// Encoding returns the name that OBJECT ENCODING reports.
func (h *Hash) Encoding() string {
	if h.table != nil {
		return "hashtable"
	}
	return "listpack"
}

// find returns the offset of field's pair in the compact encoding, or -1.
func (h *Hash) find(field []byte) int {
	pairs := h.pairs
	for offset := 0; offset < len(pairs); {
		stored, next := packed.String(pairs, offset)
		// Fields often share a prefix, so their last bytes tell them apart soonest.
		if n := len(field); len(stored) == n && (n == 0 || stored[n-1] == field[n-1] && bytes.Equal(stored, field)) {
			return offset
		}
		_, offset = packed.String(pairs, next)
	}
	return -1
}

// Get returns the value of field.
func (h *Hash) Get(field []byte) (value []byte, found bool) {
	if h.table != nil {
		return h.table.Get(field)
	}
	offset := h.find(field)
	if offset < 0 {
		return nil, false
	}
	_, value, _ = packed.Pair(h.pairs, offset)
	return value, true
}

// Set stores value under field and reports whether the field is new.
func (h *Hash) Set(field, value []byte, limits Limits) (added bool) {
	size := packed.PairSize(field, value)
	if h.table == nil && max(len(field), len(value)) <= limits.Value && len(h.pairs)+size <= packed.MaxSize {
		if offset := h.find(field); offset >= 0 {
			_, _, end := packed.Pair(h.pairs, offset)
			h.pairs = packed.Splice(h.pairs, offset, end-offset, size)
			packed.PutPair(h.pairs[offset:], field, value)
			return false
		}
		if h.count < limits.Entries {
			offset := len(h.pairs)
			h.pairs = packed.Splice(h.pairs, offset, 0, size)
			packed.PutPair(h.pairs[offset:], field, value)
			h.count++
			return true
		}
	}
	h.Expand()
	return h.table.Set(field, value)
}

// Expand leaves the compact encoding, if the hash still has it.
func (h *Hash) Expand() {
	if h.table != nil {
		return
	}
	expanded := new(table.Table)
	for field, value := range h.All() {
		expanded.Set(field, value)
	}
	*h = Hash{table: expanded}
}

// Delete removes field and reports whether it was present.
func (h *Hash) Delete(field []byte) bool {
	if h.table != nil {
		return h.table.Delete(field)
	}
	offset := h.find(field)
	if offset >= 0 {
		h.cut(offset)
	}
	return offset >= 0
}

func (h *Hash) cut(offset int) {
	_, _, end := packed.Pair(h.pairs, offset)
	h.pairs = packed.Splice(h.pairs, offset, end-offset, 0)
	h.count--
}

func (h *Hash) offsetOf(position int) (offset int) {
	for range position {
		_, _, offset = packed.Pair(h.pairs, offset)
	}
	return offset
}

// At returns the pair at a position from 0 to Len()-1, in the order of All.
func (h *Hash) At(position int) (field, value []byte) {
	if h.table != nil {
		return h.table.At(position)
	}
	field, value, _ = packed.Pair(h.pairs, h.offsetOf(position))
	return field, value
}

// Pick iterates over the pairs at the given positions, in constant time for each after the first.
func (h *Hash) Pick(positions iter.Seq[int]) iter.Seq2[[]byte, []byte] {
	return func(yield func(field, value []byte) bool) {
		var offsets []int32 // of a compact hash's pairs, from the second position on
		first := true
		for position := range positions {
			var field, value []byte
			if h.table != nil || first {
				field, value = h.At(position)
				first = false
			} else {
				if offsets == nil {
					offsets = make([]int32, 1, h.count)
				}
				for len(offsets) <= position {
					_, _, next := packed.Pair(h.pairs, int(offsets[len(offsets)-1]))
					offsets = append(offsets, int32(next))
				}
				field, value, _ = packed.Pair(h.pairs, int(offsets[position]))
			}
			if !yield(field, value) {
				return
			}
		}
	}
}

// DeleteAt removes the pair at position. Later positions may be renumbered.
func (h *Hash) DeleteAt(position int) {
	if h.table != nil {
		h.table.DeleteAt(position)
		return
	}
	h.cut(h.offsetOf(position))
}

// All iterates over fields and values. The hash must not change meanwhile.
func (h *Hash) All() iter.Seq2[[]byte, []byte] { return h.each }

func (h *Hash) each(yield func(field, value []byte) bool) {
	if h.table != nil {
		h.table.All()(yield)
		return
	}
	for offset := 0; offset < len(h.pairs); {
		field, value, next := packed.Pair(h.pairs, offset)
		if !yield(field, value) {
			return
		}
		offset = next
	}
}

// Scan is one step of HSCAN, as table.Table.Scan. A compact hash is visited whole.
func (h *Hash) Scan(cursor uint64, count int, visit func(field, value []byte)) uint64 {
	if h.table != nil {
		return h.table.Scan(cursor, count, visit)
	}
	for field, value := range h.All() {
		visit(field, value)
	}
	return 0
}

// Clone returns an independent copy.
func (h *Hash) Clone() *Hash {
	if h.table != nil {
		return &Hash{table: h.table.Clone()}
	}
	return &Hash{pairs: slices.Clone(h.pairs), count: h.count}
}
