package placement

import (
	"fmt"
	"maps"
	"slices"

	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/coverage"
	"github.com/ringside-proxy/ringside/internal/detect"
	"github.com/ringside-proxy/ringside/internal/inventory"
	"github.com/ringside-proxy/ringside/internal/parallel"
	"github.com/ringside-proxy/ringside/ring"
)

const (
	guardSample = 250 // keys per shard in the test for misplaced keys
	// Up to fewStrays misplaced keys never stop a proxy, and more than one in
	// manyStrays always do.
	fewStrays  = 2
	manyStrays = 20
	// maxDeletedLines bounds the search for a position that explains a shard's keys.
	maxDeletedLines = 4

	guardOverrideAdvice = "To serve regardless, set `placement.guard: false`"
)

// validateStoredKeys returns an error if the configured placement would miss keys that are stored on the sites.
// The sites are in the order of the config's shards; those without a connection are not sampled.
func validateStoredKeys(cfg *config.Config, sites Sites, configured *ring.Ring) (warnings []string, err error) {
	stocks, err := takeStock(sites, cfg.AllDatabases(), coverage.GetSampleSize(len(sites)))
	if err != nil {
		return nil, err
	}
	truncated := truncateStocks(stocks)
	result := auditStock(truncated, configured)
	if err := validatePinnedKeys(cfg, sites, configured); err != nil {
		return nil, err
	}
	if err := judge(cfg, truncated, result); err != nil {
		return nil, err
	}
	if err := validateShardList(stocks, configured); err != nil {
		return nil, err
	}
	if err := validateOtherDatabases(cfg, sites, configured, result.sampled >= minConclusiveKeyCount); err != nil {
		return nil, err
	}
	if result.strays > 0 {
		warnings = append(warnings, result.String()+"; `ringside check --repair` moves them to their owning shards")
	}
	return warnings, nil
}

// truncateStocks returns samples of guardSample keys, since the thresholds of an audit are counts of keys.
func truncateStocks(stocks []stock) []stock {
	truncated := slices.Clone(stocks)
	for i, s := range stocks {
		truncated[i].keys = s.keys[:min(len(s.keys), guardSample)]
	}
	return truncated
}

// auditRecordedKeys compares a sample of the sites' keys with the rings of a record that those sites have lost.
func auditRecordedKeys(sites Sites, allDatabases bool, rings ...*ring.Ring) (audit, error) {
	stocks, err := takeStock(sites, allDatabases, guardSample)
	if err != nil {
		return audit{}, err
	}
	return auditStock(stocks, rings...), nil
}

// validateShardList returns an error if the stocks show that a shard is missing from the config.
func validateShardList(stocks []stock, configured *ring.Ring) error {
	keysByDatabase := map[int][][][]byte{}
	for i, s := range stocks {
		if keysByDatabase[s.db] == nil {
			keysByDatabase[s.db] = make([][][]byte, len(stocks))
		}
		keysByDatabase[s.db][i] = s.keys
	}
	for _, db := range slices.Sorted(maps.Keys(keysByDatabase)) {
		if err := coverage.ValidateShardList(configured, db, keysByDatabase[db]); err != nil {
			return fmt.Errorf("%w. %s", err, guardOverrideAdvice)
		}
	}
	return nil
}

// stock is a sample of one database of a shard.
type stock struct {
	shard   string
	sampled bool
	db      int
	keys    [][]byte
}

// takeStock samples database 0 of each site that answers. Only if all those are
// empty does it try the others, which may belong to programs that never sharded.
func takeStock(sites Sites, allDatabases bool, sampleSize int) ([]stock, error) {
	stocks := make([]stock, len(sites))
	each := func(sample func(Site, *stock) error) error {
		return parallel.Each(sites, func(i int, site Site) error {
			if stocks[i].shard = site.Shard.Name; site.Conn == nil {
				return nil
			}
			return Blame(site.Shard.Name, ignoreRefusal(sample(site, &stocks[i])))
		})
	}
	err := each(func(site Site, s *stock) (err error) {
		s.keys, _, err = inventory.Sample(site.Conn, sampleSize)
		s.sampled = err == nil
		return err
	})
	if err != nil || !allDatabases || slices.ContainsFunc(stocks, func(s stock) bool { return len(s.keys) > 0 }) {
		return stocks, err
	}
	return stocks, each(func(site Site, s *stock) error {
		databases, err := inventory.Databases(site.Conn, true)
		if err != nil || len(databases) == 1 {
			return err
		}
		s.db = databases[1].Number
		return inventory.RunInDatabase(site.Conn, site.Shard, s.db, func() (err error) {
			s.keys, _, err = inventory.Sample(site.Conn, sampleSize)
			return err
		})
	})
}

// audit counts the sampled keys that no given ring puts where they are.
type audit struct {
	sampled, strays int
	// orphans are the strays whose owner is empty: the sign of a shard that was
	// added to the config before any record existed.
	orphans int
	// hasRemappedShard is true if most keys of one shard are misplaced. Among many
	// shards those are a small fraction of the whole sample.
	hasRemappedShard bool
	example          string
}

func auditStock(stocks []stock, rings ...*ring.Ring) (a audit) {
	empty := map[string]bool{}
	for _, s := range stocks {
		empty[s.shard] = s.sampled && len(s.keys) == 0
	}
	for _, s := range stocks {
		previousCount := a.strays
		for _, key := range s.keys {
			a.sampled++
			if slices.ContainsFunc(rings, func(r *ring.Ring) bool { return r.Name(r.Locate(s.db, key)) == s.shard }) {
				continue
			}
			owner := rings[0].Name(rings[0].Locate(s.db, key))
			if a.strays++; empty[owner] {
				a.orphans++
			}
			if a.example == "" {
				a.example = fmt.Sprintf("%s is on shard %q, not %q", inventory.Quote(key), s.shard, owner)
			}
		}
		if misplacedCount := a.strays - previousCount; misplacedCount > fewStrays && 2*misplacedCount > len(s.keys) {
			a.hasRemappedShard = true
		}
	}
	return a
}

func (a audit) failed() bool {
	return a.strays > fewStrays && a.strays*manyStrays > a.sampled || a.orphans > fewStrays || a.hasRemappedShard
}

func (a audit) String() string {
	return fmt.Sprintf("%d of %d sampled keys are not where the placement puts them (%s)", a.strays, a.sampled, a.example)
}

// judge returns an error if the config's placement would miss the stored keys.
// The stocks are in the order of the config's shards.
func judge(cfg *config.Config, stocks []stock, a audit) error {
	if a.strays <= fewStrays {
		return nil
	}
	if advice := suggestPosition(cfg.RingSpec(), stocks); a.failed() && advice != "" {
		return fmt.Errorf("%s; %s. %s", a, advice, guardOverrideAdvice)
	}
	if !a.failed() {
		if advice := suggestWeight(cfg.RingSpec(), stocks); advice != "" {
			return fmt.Errorf("%s; %s. %s", a, advice, guardOverrideAdvice)
		}
	}
	samples := make([]detect.Sample, len(stocks))
	for i, s := range stocks {
		samples[i].Keys = s.keys
	}
	result := detect.Detect(cfg, samples)
	fits := result.Fits
	advice := "`ringside detect` may find the placement that wrote them"
	switch {
	case len(fits) == 1 && result.Occupied > 1 && (a.failed() || fits[0].Misplaced == 0):
		if result.Conclusive() {
			advice = fmt.Sprintf("they fit (%s), and `ringside detect` prints that config", fits[0].Spec)
		}
	case !a.failed():
		return nil
	case a.orphans == a.strays:
		advice = "they belong to an empty shard: if it is new, start once without it, then add it with `ringside reshard`"
	}
	return fmt.Errorf("%s; %s. %s", a, advice, guardOverrideAdvice)
}

// suggestPosition returns advice if the stocks fit spec once lines are assumed to
// be missing before its first positional shard with mostly misplaced keys.
func suggestPosition(spec ring.Spec, stocks []stock) string {
	configured, err := ring.New(spec)
	if err != nil {
		return ""
	}
	first := slices.IndexFunc(stocks, func(s stock) bool { return auditStock([]stock{s}, configured).hasRemappedShard })
	if first < 0 || !spec.Shards[first].Positional {
		return ""
	}
	spec.Shards = slices.Clone(spec.Shards)
	for range maxDeletedLines {
		for i := first; i < len(spec.Shards); i++ {
			spec.Shards[i].Gap++
		}
		if shifted, err := ring.New(spec); err == nil && !auditStock(stocks, shifted).failed() {
			return fmt.Sprintf("they fit if a line is missing before shard %q: list that shard again, or if it was emptied, set `position: %d` on %[1]q",
				spec.Shards[first].Name, spec.GetHashedPosition(first))
		}
	}
	return ""
}
