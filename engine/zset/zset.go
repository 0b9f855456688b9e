// Package zset implements Redis's sorted set: members ordered by score, then bytes.
//
// A small set is a single leaf that is searched linearly for a member ("listpack").
// A large one is a counted B+ tree of such leaves, plus a table from member to
// score; it goes by Redis's name for its large encoding, "skiplist". Every range,
// whether of scores, members or ranks, is first turned into a Span of ranks.
package zset

import (
	"iter"
	"unsafe"

	"github.com/ringside-proxy/ringside/engine/packed"
	"github.com/ringside-proxy/ringside/engine/table"
)

// Limits bound the compact encoding.
type Limits struct {
	Entries int // most members
	Value   int // longest member
}

// DefaultLimits are Redis's defaults.
var DefaultLimits = Limits{Entries: 128, Value: 64}

// A Set maps members to scores, none of which may be NaN. The zero value is empty.
// It copies what it is given. The slices it returns are valid until its next
// change, and must not be passed to a method that changes it.
type Set struct {
	order  tree
	scores *table.Table // nil while the set is compact
}

// Len returns the number of members.
func (s *Set) Len() int {
	if s.scores != nil {
		return s.scores.Len()
	}
	return s.order.root.count
}

// Size returns the bytes of memory held.
func (s *Set) Size() int {
	size := int(unsafe.Sizeof(*s)) + s.order.bytes
	if s.scores != nil {
		size += s.scores.Size()
	}
	return size
}

// Encoding returns the name that OBJECT ENCODING reports.
func (s *Set) Encoding() string {
	if s.scores != nil {
		return "skiplist"
	}
	return "listpack"
}

// Score returns the score of member.
func (s *Set) Score(member []byte) (score float64, found bool) {
	if s.scores != nil {
		if encoded, found := s.scores.Get(member); found {
			return decodeScore(encoded), true
		}
	} else if index := s.order.root.find(member); index >= 0 {
		return s.order.root.score(index), true
	}
	return 0, false
}

// Rank returns how many members precede member, and its score.
func (s *Set) Rank(member []byte) (rank int, score float64, found bool) {
	if score, found = s.Score(member); found {
		rank = s.order.rank(cut{score: score, member: member, side: afterMember}) - 1
	}
	return rank, score, found
}

// At returns the member of a rank from 0 to Len()-1, and its score.
func (s *Set) At(rank int) (member []byte, score float64) {
	l, index := s.order.leafAt(rank)
	return l.member(index), l.score(index)
}

// Put sets the score of member and reports whether the member is new.
func (s *Set) Put(member []byte, score float64, limits Limits) (added bool) {
	old, found := s.Score(member)
	if found {
		s.Move(member, old, score)
	} else {
		s.Insert(member, score, limits)
	}
	return !found
}

// Insert adds a member that is known to be absent.
func (s *Set) Insert(member []byte, score float64, limits Limits) {
	if s.scores == nil && (s.Len() >= limits.Entries || len(member) > limits.Value ||
		s.order.bytes+len(member) > packed.MaxSize) {
		expanded := Set{scores: new(table.Table)}
		for member, score := range s.All() {
			expanded.place(member, score)
		}
		*s = expanded
	}
	s.place(member, score)
}

func (s *Set) place(member []byte, score float64) {
	s.arrange(member, score)
	if s.scores != nil {
		record(s.scores, member, score)
	}
}

// arrange adds an element to the order alone.
func (s *Set) arrange(member []byte, score float64) {
	if s.scores == nil {
		s.order.insertInLeaf(&s.order.root.leaf, &cut{score: score, member: member})
	} else {
		s.order.insert(member, score)
	}
}

func record(scores *table.Table, member []byte, score float64) {
	var encoded [scoreSize]byte
	encodeScore(encoded[:], score)
	scores.Set(member, encoded[:])
}

// Move changes the score of a member that is known to have the score old.
func (s *Set) Move(member []byte, old, score float64) {
	if score == old {
		return
	}
	l, after, earlier := s.order.seek(&cut{score: old, member: member, side: afterMember}, true)
	if !l.rescore(after-1, score, s.order.root.branches != nil) {
		s.order.remove(earlier+after-1, 1)
		s.place(member, score)
	} else if s.scores != nil {
		record(s.scores, member, score)
	}
}

// Remove deletes member and reports whether it was present.
func (s *Set) Remove(member []byte) bool {
	rank, _, found := s.Rank(member)
	if !found {
		return false
	}
	if s.scores != nil {
		s.scores.Delete(member)
	}
	s.order.remove(rank, 1)
	return true
}

// RemoveSpan deletes the members whose ranks are in span.
func (s *Set) RemoveSpan(span Span) {
	if s.scores != nil {
		for member := range s.Range(span, false) {
			s.scores.Delete(member)
		}
	}
	s.order.remove(span.Start, span.Len())
}

// All iterates over members and scores in order. The set must not change meanwhile.
func (s *Set) All() iter.Seq2[[]byte, float64] { return s.Range(Span{End: s.Len()}, false) }

// Range is like All for the ranks in span, from the highest down if reverse.
func (s *Set) Range(span Span, reverse bool) iter.Seq2[[]byte, float64] {
	return func(yield func([]byte, float64) bool) { s.walk(span, reverse, yield) }
}

func (s *Set) walk(span Span, reverse bool, yield func([]byte, float64) bool) {
	rank, step := span.Start, 1
	if reverse {
		rank, step = span.End-1, -1
	}
	for left := span.Len(); left > 0; {
		l, index := s.order.leafAt(rank)
		for ; left > 0 && index >= 0 && index < l.count; index += step {
			if !yield(l.member(index), l.score(index)) {
				return
			}
			rank += step
			left--
		}
	}
}

// Scan is one step of ZSCAN, as table.Table.Scan. A compact set is visited whole.
func (s *Set) Scan(cursor uint64, count int, visit func(member []byte, score float64)) uint64 {
	if s.scores != nil {
		return s.scores.Scan(cursor, count, func(member, encoded []byte) { visit(member, decodeScore(encoded)) })
	}
	for member, score := range s.All() {
		visit(member, score)
	}
	return 0
}

// Clone returns an independent copy, which shares each node until one of the two changes it.
// It may run while others read the set.
func (s *Set) Clone() *Set {
	result := &Set{order: tree{s.order.root.copyFor(0), s.order.bytes}}
	if s.scores != nil {
		s.order.root.owner, result.order.root.owner = packed.NewOwner(), packed.NewOwner()
		result.scores = s.scores.Clone()
	}
	return result
}
