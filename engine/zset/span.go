package zset

import (
	"bytes"
	"sort"
)

// A Span is the ranks from Start up to but not including End.
type Span struct{ Start, End int }

// Len returns the number of ranks.
func (s Span) Len() int { return s.End - s.Start }

// A ScoreBound is one end of a range of scores.
type ScoreBound struct {
	Score     float64
	Exclusive bool
}

// ScoreSpan returns the ranks of the members whose scores lie between two bounds.
func (s *Set) ScoreSpan(low, high ScoreBound) Span {
	from, to := cut{score: low.Score, side: beforeScore}, cut{score: high.Score, side: afterScore}
	if low.Exclusive {
		from.side = afterScore
	}
	if high.Exclusive {
		to.side = beforeScore
	}
	return s.between(from, to)
}

func (s *Set) between(from, to cut) Span {
	start := s.order.rank(from)
	return Span{start, max(start, s.order.rank(to))}
}

// A LexBound is one end of a range of members.
type LexBound struct {
	Member    []byte
	Exclusive bool
	Infinity  int // -1 lies before every member and +1 after; the other fields are then unused
}

// cut returns where the range starts, or ends if upper, among members of one score.
func (b LexBound) cut(score float64, upper bool) cut {
	switch {
	case b.Infinity < 0:
		return cut{score: score, side: beforeScore}
	case b.Infinity > 0:
		return cut{score: score, side: afterScore}
	case b.Exclusive == upper:
		return cut{score: score, member: b.Member, side: beforeMember}
	}
	return cut{score: score, member: b.Member, side: afterMember}
}

// LexSpan returns the ranks of the members that lie between two bounds.
//
// Redis defines this only when all scores are equal. Otherwise the result is still
// exact if the members happen to be in order, and a compact set yields the first
// run of members in range (the last if reverse), as Redis's does.
func (s *Set) LexSpan(low, high LexBound, reverse bool) Span {
	count := s.Len()
	if count == 0 {
		return Span{}
	}
	_, score := s.At(0)
	from, to := low.cut(score, false), high.cut(score, true)
	if _, highest := s.At(count - 1); highest == score {
		return s.between(from, to)
	}
	memberAt := func(rank int) []byte { member, _ := s.At(rank); return member }
	reached := func(rank int) bool { return !from.followsTie(memberAt(rank)) }
	passed := func(rank int) bool { return !to.followsTie(memberAt(rank)) }
	inverted := low.Infinity == 0 && high.Infinity == 0 && bytes.Compare(low.Member, high.Member) > 0
	switch {
	case inverted || !reached(count-1) || passed(0):
		return Span{}
	case s.scores != nil:
		start := sort.Search(count, reached)
		return Span{start, max(start, sort.Search(count, passed))}
	case reverse:
		end := count
		for passed(end - 1) {
			end--
		}
		start := end
		for start > 0 && reached(start-1) {
			start--
		}
		return Span{start, end}
	}
	start := 0
	for !reached(start) {
		start++
	}
	end := start
	for end < count && !passed(end) {
		end++
	}
	return Span{start, end}
}
