// Package set implements Redis's set of byte strings.
//
// A small set of integers is a sorted array ("intset"). Any other set is a hash
// whose values are empty, and has its encodings ("listpack", then "hashtable").
package set

import (
	"iter"
	"slices"
	"strconv"
	"unsafe"

	"github.com/ringside-proxy/ringside/engine/hash"
	"github.com/ringside-proxy/ringside/engine/packed"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// Limits bound the compact encodings.
type Limits struct {
	Integers int // most members of an intset
	Entries  int // most members of a listpack
	Value    int // longest member of a listpack
}

// DefaultLimits are Redis's defaults.
var DefaultLimits = Limits{Integers: 512, Entries: 128, Value: 64}

// maxDigits is the length of the longest 64-bit integer, with its sign.
const maxDigits = 20

// A Set holds distinct members. The zero value is empty. It copies what it is
// given. The slices it returns are valid until its next change.
type Set struct {
	integers intset
	strings  hash.Hash
	general  bool // the members are in strings
}

// Len returns the number of members.
func (s *Set) Len() int { return int(s.integers.count) + s.strings.Len() }

// Size returns the bytes of memory held.
func (s *Set) Size() int {
	return int(unsafe.Sizeof(*s)-unsafe.Sizeof(s.strings)) + cap(s.integers.data) + s.strings.Size()
}

// Encoding returns the name that OBJECT ENCODING reports.
func (s *Set) Encoding() string {
	if s.general {
		return s.strings.Encoding()
	}
	return "intset"
}

// findInteger looks member up in the intset.
func (s *Set) findInteger(member []byte) (position int, found bool) {
	number, ok := resp.ParseInt(member)
	if !ok {
		return 0, false
	}
	return s.integers.search(number)
}

// Contains reports whether member is in the set.
func (s *Set) Contains(member []byte) (found bool) {
	if s.general {
		_, found = s.strings.Get(member)
	} else {
		_, found = s.findInteger(member)
	}
	return found
}

// Add inserts member and reports whether it is new.
func (s *Set) Add(member []byte, limits Limits) bool {
	if !s.general {
		if number, ok := resp.ParseInt(member); ok {
			position, found := s.integers.search(number)
			if found {
				return false
			}
			if s.Len() < min(limits.Integers, packed.MaxSize/8) {
				s.integers.insertAt(position, number)
				return true
			}
			s.strings.Expand()
		}
		s.generalize(limits)
	}
	return s.strings.Set(member, nil, hash.Limits{Entries: limits.Entries, Value: limits.Value})
}

// generalize moves the members out of the intset.
func (s *Set) generalize(limits Limits) {
	if s.Len() >= limits.Entries {
		s.strings.Expand()
	}
	var digits [maxDigits]byte
	for position := range int(s.integers.count) {
		member := strconv.AppendInt(digits[:0], s.integers.at(position), 10)
		s.strings.Set(member, nil, hash.Limits{Entries: limits.Entries, Value: limits.Value})
	}
	s.integers, s.general = intset{}, true
}

// Remove deletes member and reports whether it was present.
func (s *Set) Remove(member []byte) bool {
	if s.general {
		return s.strings.Delete(member)
	}
	position, found := s.findInteger(member)
	if found {
		s.integers.removeAt(position)
	}
	return found
}

// AppendAt appends the member at a position from 0 to Len()-1, in the order of All.
func (s *Set) AppendAt(out []byte, position int) []byte {
	if s.general {
		member, _ := s.strings.At(position)
		return append(out, member...)
	}
	return strconv.AppendInt(out, s.integers.at(position), 10)
}

// Pick is like All for the members at the given positions.
func (s *Set) Pick(positions iter.Seq[int]) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		if s.general {
			s.strings.Pick(positions)(func(member, _ []byte) bool { return yield(member) })
			return
		}
		digits := make([]byte, 0, maxDigits)
		positions(func(position int) bool { return yield(s.AppendAt(digits, position)) })
	}
}

// RemoveAt deletes the member at position. Later positions may be renumbered.
func (s *Set) RemoveAt(position int) {
	if s.general {
		s.strings.DeleteAt(position)
	} else {
		s.integers.removeAt(position)
	}
}

// All iterates over the members. Each is valid only until the next is yielded,
// and the set must not change meanwhile.
func (s *Set) All() iter.Seq[[]byte] { return s.each }

func (s *Set) each(yield func(member []byte) bool) {
	if s.general {
		s.strings.All()(func(member, _ []byte) bool { return yield(member) })
		return
	}
	digits := make([]byte, 0, maxDigits)
	for position := range int(s.integers.count) {
		if !yield(s.AppendAt(digits, position)) {
			return
		}
	}
}

// Scan is one step of SSCAN, as table.Table.Scan. A compact set is visited whole.
func (s *Set) Scan(cursor uint64, count int, visit func(member []byte)) uint64 {
	if s.general {
		return s.strings.Scan(cursor, count, func(member, _ []byte) { visit(member) })
	}
	for member := range s.All() {
		visit(member)
	}
	return 0
}

// Clone returns an independent copy.
func (s *Set) Clone() *Set {
	result := *s
	result.integers.data = slices.Clone(s.integers.data)
	result.strings = *s.strings.Clone()
	return &result
}
