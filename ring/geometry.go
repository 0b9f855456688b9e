package ring

import "slices"

// Lookup is the method by which a scheme maps a hash to a shard.
type Lookup int

// The lookups. Under the first two, removing a shard moves no key between the others.
const (
	// CircleLookup selects the first point at or after the hash. Points are hashes of the shards' labels.
	CircleLookup Lookup = iota
	// RendezvousLookup selects the shard with the highest score.
	RendezvousLookup
	// RangeLookup divides the hashes, or their remainders, into one range per shard.
	RangeLookup
)

// GetLookup returns the lookup of the ring's scheme.
func (r *Ring) GetLookup() Lookup {
	switch {
	case r.rendezvous != nil:
		return RendezvousLookup
	case slices.Contains([]string{SlotScheme, "phpredis", "twemproxy-modula"}, r.spec.Scheme):
		return RangeLookup
	}
	return CircleLookup
}

// HasUniformHash reports whether the hashes of similar keys behave as independent
// uniform values. FNV and CRC map sequential keys to clusters and lattices.
func (r *Ring) HasUniformHash() bool {
	return slices.Contains([]string{DefaultScheme, "go-redis", "predis-ketama"}, r.spec.Scheme) ||
		slices.Contains([]string{"murmur", "md5", "jenkins"}, r.spec.Hash)
}

// HasUniformPoints is HasUniformHash for the labels of a CircleLookup.
func (r *Ring) HasUniformPoints() bool { return r.spec.Scheme != "ruby-4" && r.spec.Scheme != "predis" }

// IsPinned reports whether a pin, rather than the hash, places a key of database db.
func (r *Ring) IsPinned(db int, key []byte) bool {
	_, pinned := r.pin(db, key)
	return pinned
}

// HashKey returns the hash of a key's tag under a CircleLookup or a RendezvousLookup.
func (r *Ring) HashKey(key []byte) uint64 { return r.hash(r.Tag(key)) }

// Point is the end of an arc of a CircleLookup. The arc starts after the previous point.
type Point struct {
	Hash uint64
	// Position is that of the shard that owns the arc.
	Position int
}

// ListPoints returns the points of a CircleLookup in ascending order.
func (r *Ring) ListPoints() []Point {
	points := make([]Point, len(r.circle.points)-1) // without the sentinel
	for i := range points {
		points[i] = Point{r.circle.points[i], int(r.circle.packed[i] & ownerMask)}
	}
	return points
}

// GetHighestScore returns the winning score for a hash under a RendezvousLookup.
func (r *Ring) GetHighestScore(hash uint64) (highest uint64) {
	for _, c := range r.rendezvous {
		highest = max(highest, c.computeScore(hash))
	}
	return highest
}

// GetIdentity returns the text that is hashed for a shard that is not Positional.
func (s Shard) GetIdentity() string { return s.identity() }
