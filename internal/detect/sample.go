package detect

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/internal/coverage"
	"github.com/ringside-proxy/ringside/internal/inventory"
	"github.com/ringside-proxy/ringside/internal/parallel"
)

const (
	// A sample has about totalSample keys over all shards, and at least leastSample from each.
	totalSample = 8000
	leastSample = 250
	// Keys with braces can be rare, and only they show whether tags are on, so
	// each shard is searched for tagSample of them for up to tagSearch.
	tagSample = 100
	tagSearch = 2 * time.Second
)

// Take samples the first database in which any shard has keys. TagsSearched
// is false if some shard could not be searched to its end for keys with braces.
func Take(ctx context.Context, shards []*backend.Shard, allDatabases bool) (samples []Sample, tagsSearched bool, err error) {
	conns, databases := make([]*backend.Conn, len(shards)), make([][]inventory.Database, len(shards))
	each := func(job func(i int, shard *backend.Shard) error) error {
		return parallel.Each(shards, func(i int, shard *backend.Shard) error {
			if err := job(i, shard); err != nil {
				return fmt.Errorf("shard %q: %w", shard.Name, err)
			}
			return nil
		})
	}
	ctx, closeAll := context.WithCancel(ctx)
	defer closeAll()
	if err := each(func(i int, shard *backend.Shard) (err error) {
		if conns[i], err = inventory.Dial(ctx, shard, backend.DialOptions{}); err == nil {
			context.AfterFunc(ctx, func() { conns[i].Close() })
			databases[i], err = clientsDatabases(conns[i], allDatabases)
		}
		return err
	}); err != nil {
		return nil, false, err
	}
	db := math.MaxInt
	for _, database := range slices.Concat(databases...) {
		if database.Keys > 0 {
			db = min(db, database.Number)
		}
	}
	samples, searched := make([]Sample, len(shards)), make([]bool, len(shards))
	if db == math.MaxInt {
		return samples, true, nil
	}
	err = each(func(i int, shard *backend.Shard) (err error) {
		if db != 0 {
			if err := inventory.Select(conns[i], shard, db); err != nil {
				return err
			}
		}
		for _, database := range databases[i] {
			if database.Number == db {
				samples[i].Size = database.Keys
			}
		}
		samples[i].DB = db
		samples[i].Keys, searched[i], err = inventory.Sample(conns[i], max(leastSample, totalSample/len(shards)))
		if err != nil || searched[i] {
			return err
		}
		samples[i].CoverageKeys, _, err = inventory.Sample(conns[i], coverage.GetSampleSize(len(shards)))
		if err != nil {
			return err
		}
		searched[i], err = samples[i].addTagged(conns[i])
		return err
	})
	return samples, !slices.Contains(searched, false), err
}

// clientsDatabases does not take a proxy's record for a key in database 0.
func clientsDatabases(conn *backend.Conn, all bool) ([]inventory.Database, error) {
	databases, err := inventory.Databases(conn, all)
	if err != nil {
		return nil, err
	}
	keys, whole, err := inventory.Sample(conn, leastSample)
	if whole {
		databases[0].Keys = int64(len(keys))
	}
	return databases, err
}

func (s *Sample) addTagged(conn *backend.Conn) (searched bool, err error) {
	known, tagged := map[string]bool{}, 0
	for _, key := range s.Keys {
		known[string(key)] = true
	}
	scanner := inventory.Scanner{Match: "*{*}*", Count: 5000}
	for deadline := time.Now().Add(tagSearch); !scanner.Done() && tagged < tagSample && time.Now().Before(deadline); {
		keys, err := scanner.Next(conn)
		if err != nil {
			return false, err
		}
		for _, key := range keys[:min(len(keys), tagSample)] {
			if tagged++; !known[string(key)] {
				s.Keys = append(s.Keys, key)
			}
		}
	}
	return scanner.Done(), nil
}
