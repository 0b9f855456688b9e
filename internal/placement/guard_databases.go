package placement

import (
	"maps"
	"slices"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/coverage"
	"github.com/ringside-proxy/ringside/internal/inventory"
	"github.com/ringside-proxy/ringside/internal/parallel"
	"github.com/ringside-proxy/ringside/ring"
)

// minConclusiveKeyCount is the fewest sampled keys that show database 0 to be the one that the ring's clients use.
const minConclusiveKeyCount = 20

// validateOtherDatabases checks the databases other than 0 that have keys on most shards, and so were sharded. One whose
// keys do not fit the placement may be another program's, so it is refused only if database 0 has hardly any keys.
func validateOtherDatabases(cfg *config.Config, sites Sites, configured *ring.Ring, isDatabase0Conclusive bool) error {
	if !cfg.AllDatabases() {
		return nil
	}
	keysBySite := make([]map[int][][]byte, len(sites))
	err := parallel.Each(sites, func(i int, site Site) (err error) {
		keysBySite[i], err = sampleOtherDatabases(site, coverage.GetSampleSize(len(sites)))
		return Blame(site.Shard.Name, err)
	})
	if err != nil {
		return err
	}
	shardCounts := map[int]int{}
	for _, keysByDatabase := range keysBySite {
		for db := range keysByDatabase {
			shardCounts[db]++
		}
	}
	for _, db := range slices.Sorted(maps.Keys(shardCounts)) {
		if 2*shardCounts[db] <= len(sites) {
			continue
		}
		stocks := make([]stock, len(sites))
		for i, site := range sites {
			stocks[i] = stock{shard: site.Shard.Name, sampled: site.Conn != nil, db: db, keys: keysBySite[i][db]}
		}
		truncated := truncateStocks(stocks)
		result := auditStock(truncated, configured)
		if !result.failed() {
			err = validateShardList(stocks, configured)
		} else if !isDatabase0Conclusive {
			err = judge(cfg, truncated, result)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// sampleOtherDatabases leaves out database 0 and the shards of other deployments.
func sampleOtherDatabases(site Site, sampleSize int) (map[int][][]byte, error) {
	if site.Conn == nil {
		return nil, nil
	}
	databases, err := inventory.Databases(site.Conn, true)
	if err != nil || len(databases) == 1 {
		return nil, ignoreRefusal(err)
	}
	foreignDatabases, err := site.FindForeignDatabases(true, "")
	keysByDatabase := map[int][][]byte{}
	for _, database := range databases[1:] {
		if err == nil && !slices.Contains(foreignDatabases, database.Number) {
			err = inventory.RunInDatabase(site.Conn, site.Shard, database.Number, func() (err error) {
				keysByDatabase[database.Number], _, err = inventory.Sample(site.Conn, sampleSize)
				return err
			})
		}
	}
	return keysByDatabase, ignoreRefusal(err)
}

// ignoreRefusal lets a shard whose user may not list its keys go unchecked.
func ignoreRefusal(err error) error {
	if backend.IsRefusal(err) {
		return nil
	}
	return err
}
