package ring

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
)

// point is a place on a circle and the position of the shard that put it there.
type point struct {
	at    uint64
	owner int
}

// ownerMask covers the low bits of a packed point, which hold its owner.
const ownerMask = 1<<16 - 1

// circle gives a hash to the first point at or after it, wrapping round. Narrower
// hashes are shifted to the top of the 64 bits, and a scheme that wants the
// point before a hash complements both.
//
// A lookup reads index by the hash's top bits and scans packed from there, so
// it touches two cache lines however many shards there are.
type circle struct {
	shift  uint
	index  []uint32
	packed []uint64 // a point's top 48 bits and its owner
	points []uint64 // in full; the last is a sentinel that stands for the first
	// limit is the greatest hash that a key can have.
	limit uint64
}

// newCircle sorts the points. Of two equal ones, the earlier given wins.
func newCircle(points []point) *circle {
	type ranked struct {
		at   uint64
		rank int
	}
	sorted := make([]ranked, len(points))
	for i, p := range points {
		sorted[i] = ranked{p.at, i}
	}
	slices.SortFunc(sorted, func(a, b ranked) int {
		if a.at != b.at {
			return cmp.Compare(a.at, b.at)
		}
		return a.rank - b.rank
	})
	sorted = append(sorted, ranked{math.MaxUint64, sorted[0].rank})

	// Sparse buckets make the scan's first comparison predictable; a large
	// ring gives that up to stay in cache.
	width := uint(max(bits.Len(uint(len(points))), min(bits.Len(uint(len(points)))+3, 16)))
	c := &circle{
		shift: 64 - width, index: make([]uint32, 1<<width), limit: math.MaxUint64,
		packed: make([]uint64, len(sorted)), points: make([]uint64, len(sorted)),
	}
	bucket := uint64(0)
	for i, p := range sorted {
		c.points[i], c.packed[i] = p.at, p.at&^ownerMask|uint64(points[p.rank].owner)
		for ; bucket <= p.at>>c.shift; bucket++ {
			c.index[bucket] = uint32(i)
		}
	}
	return c
}

func (c *circle) owner(hash uint64) int {
	i := c.index[hash>>(c.shift&63)]
	for c.packed[i]|ownerMask < hash {
		i++
	}
	if c.packed[i]^hash <= ownerMask {
		for c.points[i] < hash {
			i++
		}
	}
	return int(c.packed[i] & ownerMask)
}

func (c *circle) addShares(shares []float64) {
	previous := uint64(0)
	for i, at := range c.points {
		at = min(at, c.limit)
		shares[c.packed[i]&ownerMask] += float64(at-previous) / float64(c.limit)
		previous = at
	}
}

// contender is a shard in rendezvous hashing.
type contender struct {
	hash     uint64
	position int
}

func (c contender) computeScore(hash uint64) uint64 {
	x := hash ^ c.hash
	x ^= x >> 12
	x ^= x << 25
	x ^= x >> 27
	return x * 2685821657736338717
}

func highestScore(contenders []contender, hash uint64) int {
	best, winner := uint64(0), contenders[0].position
	for _, c := range contenders {
		if score := c.computeScore(hash); score > best {
			best, winner = score, c.position
		}
	}
	return winner
}
