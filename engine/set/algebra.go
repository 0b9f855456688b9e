package set

import (
	"cmp"
	"iter"
	"slices"
)

// Collect returns a set of the given members.
func Collect(members iter.Seq[[]byte], limits Limits) *Set {
	result := new(Set)
	for member := range members {
		result.Add(member, limits)
	}
	return result
}

// Intersection iterates over the members that all of the sets have. It reorders sets.
func Intersection(sets []*Set) iter.Seq[[]byte] {
	slices.SortStableFunc(sets, func(a, b *Set) int { return cmp.Compare(a.Len(), b.Len()) })
	return sets[0].filter(sets[1:], true)
}

// filter iterates over the members that are in all of the others, or in none.
func (s *Set) filter(others []*Set, wanted bool) iter.Seq[[]byte] {
	// A compact set is searched from its start, so for many lookups it pays to index a copy.
	const few = 48
	others = slices.Clone(others)
	for i, other := range others {
		if other.general && other.strings.Compact() && min(s.Len(), other.Len()) > few {
			others[i] = other.Clone()
			others[i].strings.Expand()
		}
	}
	return func(yield func([]byte) bool) {
	members:
		for member := range s.All() {
			for _, other := range others {
				if other.Contains(member) != wanted {
					continue members
				}
			}
			if !yield(member) {
				return
			}
		}
	}
}

// Union returns the members that any of the sets has.
func Union(sets []*Set, limits Limits) *Set {
	result := new(Set)
	for _, s := range sets {
		for member := range s.All() {
			result.Add(member, limits)
		}
	}
	return result
}

// Difference iterates over the members of the first set that no other has.
func Difference(sets []*Set) iter.Seq[[]byte] {
	first, others := sets[0], sets[1:]
	total := 0
	for _, other := range others {
		total += other.Len()
	}
	// Against many small sets, one lookup in their union beats a lookup in each.
	if first.Len()*(len(others)-1) > 4*total {
		others = []*Set{Union(others, Limits{})}
	}
	return first.filter(others, false)
}
