package zset

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"sort"
	"strconv"
	"strings"
	"testing"
)

type element struct {
	member string
	score  float64
}

func compare(a, b element) int {
	return cmp.Or(cmp.Compare(a.score, b.score), strings.Compare(a.member, b.member))
}

type model struct {
	order  []element
	scores map[string]float64
}

func (m *model) rank(member string) (int, bool) {
	return slices.BinarySearchFunc(m.order, element{member, m.scores[member]}, compare)
}

func (m *model) remove(span Span) {
	for _, e := range m.order[span.Start:span.End] {
		delete(m.scores, e.member)
	}
	m.order = slices.Delete(m.order, span.Start, span.End)
}

func (m *model) put(member string, score float64) {
	if rank, found := m.rank(member); found {
		m.remove(Span{rank, rank + 1})
	}
	m.scores[member] = score
	rank, _ := m.rank(member)
	m.order = slices.Insert(m.order, rank, element{member, score})
}

// span returns the ranks from the first element that is above low to the first above high.
func (m *model) span(aboveLow, aboveHigh func(element) bool) Span {
	start := sort.Search(len(m.order), func(i int) bool { return aboveLow(m.order[i]) })
	return Span{start, max(start, sort.Search(len(m.order), func(i int) bool { return aboveHigh(m.order[i]) }))}
}

func measure(t *testing.T, n *node) (bytes int) {
	t.Helper()
	for _, b := range n.branches {
		if b.count == 0 || b.count != b.child.total() || b.child.overfull() {
			t.Fatalf("branch counts %d of %d elements", b.count, b.child.total())
		}
		bytes += len(b.member) + measure(t, b.child)
	}
	return bytes + n.size()
}

func check(t *testing.T, s *Set, m *model) {
	t.Helper()
	for _, reverse := range []bool{false, true} {
		var listed []element
		for member, score := range s.Range(Span{End: s.Len()}, reverse) {
			listed = append(listed, element{string(member), score})
		}
		if reverse {
			slices.Reverse(listed)
		}
		if !slices.Equal(listed, m.order) {
			t.Fatalf("%d elements differ from the model's %d", len(listed), len(m.order))
		}
	}
	if bytes := measure(t, &s.order.root) - nodeOverhead; bytes != s.order.bytes {
		t.Fatalf("tree holds %d bytes, accounted %d", bytes, s.order.bytes)
	}
}

func TestAgainstModel(t *testing.T) {
	for _, test := range []struct {
		name            string
		members, scores int
		padding         int
	}{
		{name: "compact", members: 100, scores: 10},
		{name: "ties", members: 5000, scores: 7},
		{name: "distinct", members: 5000, scores: 1 << 30},
		{name: "one score", members: 5000, scores: 1},
		{name: "long members", members: 2000, scores: 2, padding: 9000},
	} {
		t.Run(test.name, func(t *testing.T) {
			random := rand.New(rand.NewPCG(uint64(test.members), uint64(test.scores)))
			draw := func() (string, float64) {
				number, score := random.IntN(test.members), float64(random.IntN(test.scores))
				if test.scores > 2 && random.IntN(50) == 0 {
					score = math.Inf(random.IntN(2) - 1)
				}
				if number%5 == 0 {
					return strings.Repeat("x", test.padding) + strconv.Itoa(number)[1:], score
				}
				return strconv.Itoa(number), score
			}
			s, m := new(Set), &model{scores: map[string]float64{}}
			for step := range 24000 {
				member, score := draw()
				wantRank, present := m.rank(member)
				if rank, old, found := s.Rank([]byte(member)); found != present || found && (rank != wantRank || old != m.scores[member]) {
					t.Fatalf("Rank = %d, %v, %v; want %d, %v", rank, old, found, wantRank, present)
				}
				switch growing := step/6000%2 == 0; {
				case growing || step%4 == 0:
					if present && test.scores > 2 && step%3 == 0 {
						score = m.scores[member] + float64(random.IntN(3)-1)
					}
					m.put(member, score)
					if s.Put([]byte(member), score, DefaultLimits) == present {
						t.Fatal("Put misreported")
					}
				case step%100 == 1:
					span := Span{wantRank, min(wantRank+random.IntN(150), s.Len())}
					s.RemoveSpan(span)
					m.remove(span)
				case s.Remove([]byte(member)) != present:
					t.Fatal("Remove misreported")
				case present:
					m.remove(Span{wantRank, wantRank + 1})
				}

				otherMember, otherScore := draw()
				lowOpen, highOpen := step&1 == 0, step&2 == 0
				got, want := s.ScoreSpan(ScoreBound{score, lowOpen}, ScoreBound{otherScore, highOpen}), m.span(
					func(e element) bool { return e.score > score || e.score == score && !lowOpen },
					func(e element) bool { return e.score > otherScore || e.score == otherScore && highOpen })
				if test.scores == 1 {
					got, want = s.LexSpan(LexBound{Member: []byte(member), Exclusive: lowOpen}, LexBound{Member: []byte(otherMember), Exclusive: highOpen}, false), m.span(
						func(e element) bool { return e.member > member || e.member == member && !lowOpen },
						func(e element) bool { return e.member > otherMember || e.member == otherMember && highOpen })
				}
				if got != want {
					t.Fatalf("span %v, want %v", got, want)
				}
				if step%1000 == 0 {
					check(t, s, m)
					check(t, s.Clone(), m)
				}
			}
		})
	}
}

func TestLexSpanWithScoresInMemberOrder(t *testing.T) {
	for _, limits := range []Limits{DefaultLimits, {}} {
		s := new(Set)
		for i, member := range strings.Fields("a b c d e") {
			s.Put([]byte(member), float64(i), limits)
		}
		for _, reverse := range []bool{false, true} {
			got := s.LexSpan(LexBound{Member: []byte("a"), Exclusive: true}, LexBound{Member: []byte("d")}, reverse)
			if got != (Span{1, 4}) {
				t.Errorf("%s: span %v", s.Encoding(), got)
			}
		}
	}
}

func TestSmallElementsShareAllocations(t *testing.T) {
	if testing.Short() {
		t.Skip("the race detector allocates")
	}
	const count = 50000
	if n := testing.AllocsPerRun(1, func() {
		s := new(Set)
		var member [20]byte
		for i := range count {
			strconv.AppendInt(member[:0], int64(i), 10)
			s.Put(member[:], float64(i*7919%count), DefaultLimits)
		}
	}); n > count/4 {
		t.Errorf("%v allocations for %d members", n, count)
	}
}
