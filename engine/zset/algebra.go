package zset

import (
	"bytes"
	"cmp"
	"iter"
	"math"
	"slices"

	"github.com/ringside-proxy/ringside/engine/packed"
	"github.com/ringside-proxy/ringside/engine/table"
)

// A Source is a collection of scored members, such as a *Set.
type Source interface {
	Len() int
	Score(member []byte) (score float64, found bool)
	All() iter.Seq2[[]byte, float64]
}

// An Operand is a Source whose scores are multiplied by Weight.
type Operand struct {
	Source
	Weight float64
}

// An Aggregate says how the scores of one member in several operands combine.
type Aggregate uint8

// The aggregates of ZUNION and ZINTER.
const (
	Sum Aggregate = iota
	Min
	Max
)

func (a Aggregate) apply(total, score float64) float64 {
	switch {
	case a == Sum:
		return zeroIfNaN(total + score)
	case a == Min && score < total, a == Max && score > total:
		return score
	}
	return total
}

// zeroIfNaN is Redis's convention for inf-inf and 0*inf.
func zeroIfNaN(score float64) float64 {
	if math.IsNaN(score) {
		return 0
	}
	return score
}

// sortBySize puts the operands in the order in which Redis adds their scores,
// which decides how sums round.
func sortBySize(operands []Operand) {
	slices.SortStableFunc(operands, func(a, b Operand) int { return cmp.Compare(a.Len(), b.Len()) })
}

// Union returns the members that any operand has. It reorders operands.
func Union(operands []Operand, aggregate Aggregate, limits Limits) *Set {
	sortBySize(operands)
	scores := new(table.Table)
	for _, operand := range operands {
		for member, score := range operand.All() {
			score = zeroIfNaN(float64(score * operand.Weight))
			if total, found := scores.Get(member); found {
				score = aggregate.apply(decodeScore(total), score)
			}
			record(scores, member, score)
		}
	}
	return fromTable(scores, limits)
}

// Intersection iterates, in no order, over the members that every operand has. It
// reorders operands.
func Intersection(operands []Operand, aggregate Aggregate) iter.Seq2[[]byte, float64] {
	sortBySize(operands)
	return func(yield func([]byte, float64) bool) {
	members:
		for member, total := range operands[0].All() {
			total = zeroIfNaN(float64(total * operands[0].Weight))
			for _, other := range operands[1:] {
				score, found := other.Score(member)
				if !found {
					continue members
				}
				total = aggregate.apply(total, float64(score*other.Weight))
			}
			if !yield(member, total) {
				return
			}
		}
	}
}

// Difference iterates, in no order, over the members of the first operand that no
// other has. Weights do not apply.
func Difference(operands []Operand) iter.Seq2[[]byte, float64] {
	first, others := operands[0], operands[1:]
	total := 0
	for _, other := range others {
		total += other.Len()
	}
	// Against many small operands, one lookup in their union beats a lookup in each.
	if first.Len()*(len(others)-1) > 8*total {
		others = []Operand{{Source: Union(others, Sum, Limits{})}}
	}
	return func(yield func([]byte, float64) bool) {
	members:
		for member, score := range first.All() {
			for _, other := range others {
				if _, found := other.Score(member); found {
					continue members
				}
			}
			if !yield(member, score) {
				return
			}
		}
	}
}

// Collect returns a set of the given members.
func Collect(members iter.Seq2[[]byte, float64], limits Limits) *Set {
	scores := new(table.Table)
	for member, score := range members {
		record(scores, member, score)
	}
	return fromTable(scores, limits)
}

// fromTable returns the set that has these scores, taking over the table.
func fromTable(scores *table.Table, limits Limits) *Set {
	type entry struct {
		score    float64
		position int
	}
	entries := make([]entry, scores.Len())
	longest := 0
	for position := range entries {
		member, encoded := scores.At(position)
		entries[position] = entry{decodeScore(encoded), position}
		longest = max(longest, len(member))
	}
	memberOf := func(e entry) []byte { member, _ := scores.At(e.position); return member }
	slices.SortFunc(entries, func(a, b entry) int {
		if a.score != b.score {
			return cmp.Compare(a.score, b.score)
		}
		return bytes.Compare(memberOf(a), memberOf(b))
	})
	result := new(Set)
	if len(entries) > limits.Entries || longest > limits.Value || scores.Size() > packed.MaxSize {
		result.scores = scores
	}
	for _, e := range entries {
		result.arrange(memberOf(e), e.score)
	}
	return result
}
