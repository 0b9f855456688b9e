// Package coverage tests whether sampled keys cover the hash space of a
// placement. It does no I/O.
//
// If a shard is omitted from a consistent ring, every key of the other shards is
// still on its owner. The only evidence is that no key has a hash that the
// omitted shard owned.
//
// Each test returns its evidence as the natural logarithm of an e-value: for a
// complete shard list, the probability of evidence x or more is at most exp(-x).
// No test compares the key counts of shards, so a listed shard may be empty,
// evicted, unreachable or sampled at any rate.
package coverage

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/ringside-proxy/ringside/ring"
)

const (
	// evidenceThreshold is a false-positive probability of about 1e-6 per test.
	evidenceThreshold = 14
	// hashSpace is the number of hashes.
	hashSpace = 1 << 64
)

// ErrMissingShard is wrapped by the errors of ValidateShardList.
var ErrMissingShard = errors.New("a shard is missing from the list, and its keys would read as nil")

// GetSampleSize returns the number of keys to sample from each of shardCount shards.
func GetSampleSize(shardCount int) int {
	const minPerShard, maxPerShard, total = 250, 4096, 1 << 18
	return min(max(total/shardCount, minPerShard), maxPerShard)
}

// ValidateShardList returns an error if the keys were placed by a ring with more
// shards than r. keysByShard has a sample of database db for each position of r.
func ValidateShardList(r *ring.Ring, db int, keysByShard [][][]byte) error {
	if _, pinned := r.DatabasePin(db); pinned {
		return nil
	}
	var result finding
	switch r.GetLookup() {
	case ring.CircleLookup:
		result = analyzeCircle(r, db, keysByShard)
	case ring.RendezvousLookup:
		result = analyzeRendezvous(r, slices.Concat(hashOwnedKeys(r, db, keysByShard)...))
	case ring.RangeLookup:
		result = analyzeRanges(r, db, keysByShard)
	}
	if !result.significant {
		return nil
	}
	owner := "another shard"
	if result.shard != "" {
		owner = result.shard
	}
	return fmt.Errorf("%w: the sampled keys of database %d leave empty the hash ranges that %s would own; list every shard of the previous client, with its name and weight", ErrMissingShard, db, owner)
}

// finding is the result of the tests for one lookup.
type finding struct {
	significant bool
	// shard describes the missing shard, if a test has identified it.
	shard string
}

// hashOwnedKeys returns the distinct hashes of each shard in ascending order, so
// that keys with one tag count once. It omits pinned and misplaced keys.
func hashOwnedKeys(r *ring.Ring, db int, keysByShard [][][]byte) [][]uint64 {
	hashesByShard := make([][]uint64, len(keysByShard))
	for position, keys := range keysByShard {
		var hashes []uint64
		for _, key := range keys {
			if !r.IsPinned(db, key) && r.Locate(db, key) == position {
				hashes = append(hashes, r.HashKey(key))
			}
		}
		slices.Sort(hashes)
		hashesByShard[position] = slices.Compact(hashes)
	}
	return hashesByShard
}

// averageEvidence combines tests: the mean of e-values is an e-value.
func averageEvidence(evidence []float64) float64 {
	highest := slices.Max(evidence)
	sum := 0.0
	for _, x := range evidence {
		sum += math.Exp(x - highest)
	}
	return highest + math.Log(sum/float64(len(evidence)))
}

// relativeWeights are the tested weights of the missing shards, in units of the mean listed shard.
var relativeWeights = []float64{0.25, 1, 4}
