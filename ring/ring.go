// Package ring maps keys to shards. It does no I/O.
//
// A scheme is three parts: a rule that finds a key's tag, a hash of that tag,
// and a lookup from hash to shard. Most lookups are a circle of points made from
// labels. The schemes of other programs are reproduced bit for bit, and stored
// data depends on every one of them: none may ever change.
package ring

import (
	"bytes"
	"cmp"
	"slices"
)

// Unassigned is the position of a key whose hash slot has no shard.
const Unassigned = -1

// Ring is an immutable placement, safe for concurrent use.
type Ring struct {
	spec Spec
	tag  tagRule // nil hashes every key whole
	hash hashFunc

	// Exactly one of these is the lookup.
	circle     *circle
	slots      *[SlotCount]int16
	rendezvous []contender

	pinned       bool
	databasePins map[int]int
	prefixPins   []prefixPin // longest first
	pinInitials  [256]bool
}

type prefixPin struct {
	prefix   []byte
	position int
}

// New builds the placement that spec describes.
func New(spec Spec) (*Ring, error) {
	spec, err := spec.Normalize()
	if err != nil {
		return nil, err
	}
	scheme, _ := LookupScheme(spec.Scheme)
	r := &Ring{spec: spec, tag: newTagRule(spec, scheme), pinned: len(spec.Pins) > 0, databasePins: map[int]int{}}
	scheme.build(r)
	for _, pin := range spec.Pins {
		if pin.DB != nil {
			r.databasePins[*pin.DB] = spec.Position(pin.Shard)
			continue
		}
		r.prefixPins = append(r.prefixPins, prefixPin{[]byte(pin.Prefix), spec.Position(pin.Shard)})
		r.pinInitials[pin.Prefix[0]] = true
	}
	slices.SortFunc(r.prefixPins, func(a, b prefixPin) int { return cmp.Compare(len(b.prefix), len(a.prefix)) })
	return r, nil
}

// Spec returns the placement with its defaults filled in. The caller must not
// change its lists.
func (r *Ring) Spec() Spec { return r.spec }

// Len returns the number of shards, those of weight 0 included.
func (r *Ring) Len() int { return len(r.spec.Shards) }

// Name returns the name of the shard at a position, or "" for Unassigned.
func (r *Ring) Name(position int) string {
	if position == Unassigned {
		return ""
	}
	return r.spec.Shards[position].Name
}

// Locate returns the position of the shard that owns a key of database db, or
// Unassigned. It does not allocate, unless the placement has a TagPattern.
func (r *Ring) Locate(db int, key []byte) int {
	if r.pinned {
		if position, ok := r.pin(db, key); ok {
			return position
		}
	}
	if r.tag != nil {
		key = r.tag(key)
	}
	switch {
	case r.circle != nil:
		return r.circle.owner(r.hash(key))
	case r.slots != nil:
		return int(r.slots[crc16(key)%SlotCount])
	}
	return highestScore(r.rendezvous, r.hash(key))
}

// Tag returns the part of a key that is hashed. Keys with the same tag share a
// shard unless a pin separates them.
func (r *Ring) Tag(key []byte) []byte {
	if r.tag == nil {
		return key
	}
	return r.tag(key)
}

func (r *Ring) pin(db int, key []byte) (position int, ok bool) {
	if position, ok := r.DatabasePin(db); ok {
		return position, true
	}
	if len(key) > 0 && r.pinInitials[key[0]] {
		for _, pin := range r.prefixPins {
			if bytes.HasPrefix(key, pin.prefix) {
				return pin.position, true
			}
		}
	}
	return 0, false
}

// DatabasePin returns the shard that holds all of a database, if one does.
func (r *Ring) DatabasePin(db int) (position int, ok bool) {
	if len(r.databasePins) == 0 {
		return 0, false
	}
	position, ok = r.databasePins[db]
	return position, ok
}

// LocatePattern returns the shard of every key that a BY or GET pattern of SORT
// can name, if they all share one. The first * stands for any text. (The Jedis
// schemes hash a key whole if it is not UTF-8; such a key is not considered.)
func (r *Ring) LocatePattern(db int, pattern []byte) (position int, ok bool) {
	fixed, _, open := bytes.Cut(pattern, []byte("*"))
	position = r.Locate(db, fixed)
	if _, whole := r.DatabasePin(db); whole || !open || r.Len() == 1 && r.slots == nil {
		return position, position != Unassigned
	}
	for _, pin := range r.prefixPins {
		if len(pin.prefix) > len(fixed) && bytes.HasPrefix(pin.prefix, fixed) && pin.position != position {
			return 0, false
		}
	}
	if _, pinned := r.pin(db, fixed); pinned {
		return position, true
	}
	// Under every fixed rule, text after a finished tag cannot change it.
	tagged := r.spec.TagPattern == "" && len(r.Tag(fixed)) < len(fixed)
	return position, tagged && position != Unassigned
}

// Shares returns, by position, the fraction of unpinned keys that each shard
// can expect.
func (r *Ring) Shares() []float64 {
	shares := make([]float64, r.Len())
	switch {
	case r.circle != nil:
		r.circle.addShares(shares)
	case r.slots != nil:
		for _, owner := range r.slots {
			if owner != Unassigned {
				shares[owner] += 1.0 / SlotCount
			}
		}
	default:
		for _, contender := range r.rendezvous {
			shares[contender.position] = 1 / float64(len(r.rendezvous))
		}
	}
	return shares
}
