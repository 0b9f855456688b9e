package engine

import (
	"iter"
	"math"
	"math/rand/v2"
)

// sample is what SRANDMEMBER, HRANDFIELD and ZRANDMEMBER ask for.
type sample struct {
	counted    bool
	count      int // if negative, elements may repeat
	withValues bool
}

// maxRepeats bounds a negative count, whose reply does not depend on the data.
const maxRepeats = 1 << 25

// parseSample reads "[count [option]]". Option is "" for a command that has none.
func parseSample(args [][]byte, option string) (sample, error) {
	want := sample{count: 1}
	p := parser{rest: args}
	if p.require(option != "" || len(args) <= 1, errSyntax); p.more() {
		want.counted, want.count = true, p.between(-math.MaxInt64, math.MaxInt64)
		want.withValues = p.accept(option)
	}
	if p.finish() == nil {
		p.require(want.count >= -maxRepeats && (!want.withValues || want.count <= math.MaxInt/2), errOutOfRange)
	}
	return want, p.err
}

// beginSample starts the reply to a sample of a collection of this length, and returns the positions to follow it with.
func (s *Session) beginSample(want sample, length int) iter.Seq[int] {
	count := min(want.count, length)
	if want.count < 0 {
		count = -want.count * min(length, 1)
	}
	switch {
	case want.withValues:
		s.pairs(count)
	case want.counted:
		s.array(count)
	case length == 0:
		s.null()
	}
	if want.count > 1 {
		return distinctPositions(count, length)
	}
	return func(yield func(int) bool) {
		for i := 0; i < count && yield(rand.IntN(length)); i++ {
		}
	}
}

// distinctPositions yields count different numbers below length, each choice as likely as any other.
func distinctPositions(count, length int) iter.Seq[int] {
	return func(yield func(int) bool) {
		if count*8 >= length { // one pass, taking each with the chance that the rest leaves it
			for position, left := 0, count; left > 0; position++ {
				if rand.IntN(length-position) < left {
					if left--; !yield(position) {
						return
					}
				}
			}
			return
		}
		for taken := make(map[int]bool, count); len(taken) < count; {
			if position := rand.IntN(length); !taken[position] {
				if taken[position] = true; !yield(position) {
					return
				}
			}
		}
	}
}
