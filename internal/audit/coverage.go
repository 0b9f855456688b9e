package audit

import (
	"context"
	"maps"
	"slices"

	"github.com/ringside-proxy/ringside/internal/coverage"
	"github.com/ringside-proxy/ringside/internal/inventory"
	"github.com/ringside-proxy/ringside/internal/parallel"
)

// checkShardList tests each database for a shard that the config omits. A record
// lists the shards itself, and gaps are legitimate after `reshard --discard`.
//
// It has a sample of its own, since it must precede a repair: that would move
// keys by the incomplete list.
func (a *auditor) checkShardList(ctx context.Context) {
	if a.record != nil || len(a.rings) == 0 || a.cfg.HasEmbedded() {
		return
	}
	sampleSize := max(a.Sample, coverage.GetSampleSize(len(a.sites)))
	if a.Sample == 0 {
		sampleSize *= fullSampleFactor
	}
	keysByDatabase := make([]map[int][][]byte, len(a.sites))
	// checkKeys reports a shard that cannot be read.
	_ = parallel.Each(a.report.Shards, func(i int, shard Shard) error {
		keysByDatabase[i] = map[int][][]byte{}
		if shard.Reached {
			_ = inventory.Walk(ctx, a.sites[i].Shard, a.cfg.AllDatabases(), sampleSize, func(batch inventory.Batch) error {
				keysByDatabase[i][batch.DB] = batch.Keys
				return nil
			})
		}
		return nil
	})
	databases := map[int]bool{}
	for _, keys := range keysByDatabase {
		for db := range keys {
			databases[db] = true
		}
	}
	for _, db := range slices.Sorted(maps.Keys(databases)) {
		keysByShard := make([][][]byte, len(a.sites))
		for i := range keysByShard {
			keysByShard[i] = keysByDatabase[i][db]
		}
		switch err := coverage.ValidateShardList(a.rings[0], db, keysByShard); {
		case err == nil:
		case a.cfg.Placement.Guard:
			a.report.Problems = append(a.report.Problems, err.Error()+". If its keys were discarded on purpose, set `placement.guard: false`")
		default:
			a.warn("%s", err)
		}
	}
}

// fullSampleFactor enlarges the sample when every key is checked. The sample is held in memory, so it stays bounded.
const fullSampleFactor = 8
