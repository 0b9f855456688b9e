package placement

import (
	"fmt"
	"slices"

	"github.com/ringside-proxy/ringside/ring"
)

// maxWeightDistance bounds the search for a weight that explains a few misplaced keys.
const maxWeightDistance = 8

// suggestWeight returns advice if every sampled key fits spec once one shard has a slightly different weight. A small
// change of weight misplaces too few keys for the thresholds of an audit. The stocks are in the order of spec's shards.
func suggestWeight(spec ring.Spec, stocks []stock) string {
	configured, err := ring.New(spec)
	if err != nil {
		return ""
	}
	// A shard whose weight was lower owns the misplaced keys, and one whose weight was higher holds them.
	ownedCounts := make([]int, len(stocks))
	heldCounts := make([]int, len(stocks))
	for holder, s := range stocks {
		for _, key := range s.keys {
			if owner := configured.Locate(s.db, key); owner != holder && owner != ring.Unassigned {
				ownedCounts[owner]++
				heldCounts[holder]++
			}
		}
	}
	candidates := []struct{ index, direction int }{
		{slices.Index(ownedCounts, slices.Max(ownedCounts)), -1},
		{slices.Index(heldCounts, slices.Max(heldCounts)), 1},
	}
	for distance := 1; distance <= maxWeightDistance; distance++ {
		for _, candidate := range candidates {
			changed := spec
			changed.Shards = slices.Clone(spec.Shards)
			shard := &changed.Shards[candidate.index]
			shard.Weight += candidate.direction * distance
			if reweighted, err := ring.New(changed); err == nil && auditStock(stocks, reweighted).strays == 0 {
				return fmt.Sprintf("they fit if shard %q has the weight %d: start with that, and then change it with `ringside reshard`", shard.Name, shard.Weight)
			}
		}
	}
	return ""
}
