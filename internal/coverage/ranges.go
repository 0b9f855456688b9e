package coverage

import (
	"fmt"
	"slices"

	"github.com/ringside-proxy/ringside/ring"
)

const (
	// minExpectedMoves and maxMoveRatio are far stricter than independent hashes
	// would need, because the range schemes use CRC and FNV.
	minExpectedMoves = 100
	maxMoveRatio     = 0.02
	// maxRangeShards bounds the search. With more shards an omission shifts so many ranges that keys are misplaced.
	maxRangeShards = 8
	// insertedShardName is unique, since a configured name has no control characters.
	insertedShardName = "\x00"
)

// analyzeRanges inserts a shard at each index, and tests whether the keys that
// this should move are absent. Usually an omission misplaces many keys under a
// RangeLookup. It does not if one shard is listed, if the omitted weight is
// small, or if the listed weights divide the modulus.
func analyzeRanges(r *ring.Ring, db int, keysByShard [][][]byte) finding {
	spec := r.Spec()
	if r.Len() > maxRangeShards || spec.Shards[0].Slots != "" { // an unlisted slot answers CLUSTERDOWN
		return finding{}
	}
	keysByShard = selectDistinctTags(r, db, keysByShard)
	weights := []int{1, 2, 3, 4}
	totalWeight := 0
	for _, shard := range spec.Shards {
		weights = append(weights, max(shard.Weight, 1))
		totalWeight += shard.Weight
	}
	weights = append(weights, totalWeight)
	slices.Sort(weights)
	for _, weight := range slices.Compact(weights) {
		for index := range r.Len() + 1 {
			extended, err := ring.New(insertShard(spec, index, weight))
			if err == nil && explainsKeys(r, extended, db, keysByShard) {
				return finding{significant: true, shard: fmt.Sprintf("another shard of weight %d", weight)}
			}
		}
	}
	return finding{}
}

// insertShard returns spec with another shard whose range precedes that of the shard at index.
func insertShard(spec ring.Spec, index, weight int) ring.Spec {
	shards := slices.Clone(spec.Shards)
	order := make([]int, len(shards))
	for i := range order {
		order[i] = i
	}
	if scheme, _ := ring.LookupScheme(spec.Scheme); scheme.Twemproxy {
		slices.SortFunc(order, func(a, b int) int { return ring.CompareTwemproxyOrder(shards[a], shards[b]) })
	}
	// twemproxy orders by identity, and the other schemes by index: these identities make the two agree.
	spec.Shards = nil
	for rank, i := range order {
		shards[i].HashAs = new(fmt.Sprintf("%04d", 2*rank+1))
		spec.Shards = append(spec.Shards, shards[i])
	}
	spec.Shards = slices.Insert(spec.Shards, index, ring.Shard{Name: insertedShardName, Weight: weight, HashAs: new(fmt.Sprintf("%04d", 2*index))})
	return spec
}

// selectDistinctTags returns one unpinned key for each tag on each shard.
func selectDistinctTags(r *ring.Ring, db int, keysByShard [][][]byte) [][][]byte {
	selected := make([][][]byte, len(keysByShard))
	for position, keys := range keysByShard {
		seen := map[string]bool{}
		for _, key := range keys {
			if tag := string(r.Tag(key)); !seen[tag] && !r.IsPinned(db, key) {
				seen[tag] = true
				selected[position] = append(selected[position], key)
			}
		}
	}
	return selected
}

// explainsKeys reports whether extended leaves nearly all keys on their shards,
// although it would move many if listed had placed them.
func explainsKeys(listed, extended *ring.Ring, db int, keysByShard [][][]byte) bool {
	listedShares, extendedShares := listed.Shares(), extended.Shares()
	expectedMoves := 0.0
	for position, keys := range keysByShard {
		if share := listedShares[position]; share > 0 {
			expectedMoves += float64(len(keys)) * (1 - extendedShares[extended.Spec().Position(listed.Name(position))]/share)
		}
	}
	if expectedMoves < minExpectedMoves {
		return false
	}
	keyCount, moveCount, capturedSiblingCount := 0.0, 0.0, 0.0
	inserted := extended.Spec().Position(insertedShardName)
	for position, keys := range keysByShard {
		for _, key := range keys {
			if extended.Name(extended.Locate(db, key)) != listed.Name(position) {
				moveCount++
			}
			if moveCount > maxMoveRatio*expectedMoves {
				return false
			}
		}
		for _, sibling := range buildSiblings(listed, keys) {
			if extended.Locate(db, sibling) == inserted {
				capturedSiblingCount++
			}
			keyCount++
		}
	}
	// If similar keys avoid the inserted shard too, the hash is the cause: FNV-64's multiplier is divisible by 3 and 5.
	return capturedSiblingCount >= max(minExpectedMoves, keyCount*extendedShares[inserted]/2)
}
