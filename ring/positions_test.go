package ring_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/ringside-proxy/ringside/ring"
)

func TestDeletingAnEmptiedShardMovesNoKeyOrIsReported(t *testing.T) {
	for _, scheme := range ring.Schemes() {
		for _, positional := range slices.Compact([]bool{false, scheme.Jedis}) {
			for index := range 4 {
				before := ring.Spec{Scheme: scheme.Name}
				for i := range 4 {
					before.Shards = append(before.Shards, ring.Shard{Name: fmt.Sprint("s", i), Weight: 1, Positional: positional})
				}
				before.Shards[index].Weight = 0
				after := before
				after.Shards = slices.Delete(slices.Clone(before.Shards), index, index+1)
				moves := hasMovingKeys(t, before, after)
				err := ring.ValidatePositions(before.Compact(), after)
				if expected := positional && index < 3; moves != expected || (err != nil) != expected {
					t.Errorf("%s, positional %t, index %d: keys move: %t, error: %v", scheme.Name, positional, index, moves, err)
				}
			}
		}
	}
}

func hasMovingKeys(t *testing.T, before, after ring.Spec) bool {
	t.Helper()
	from, fromErr := ring.New(before)
	to, toErr := ring.New(after)
	if fromErr != nil || toErr != nil {
		t.Fatal(fromErr, toErr)
	}
	for n := range 2000 {
		if key := fmt.Appendf(nil, "%d:key", n); from.Name(from.Locate(0, key)) != to.Name(to.Locate(0, key)) {
			return true
		}
	}
	return false
}
