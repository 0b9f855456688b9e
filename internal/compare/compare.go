// Package compare measures how each scheme would place the same keys on the same shards.
package compare

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/ring"
)

// Report compares the schemes. Fractions are of the keys.
type Report struct {
	Keys   int      `json:"keys"`
	Shards []string `json:"shards"`
	// Removed is the shard whose removal is measured; empty if there is only one.
	Removed string `json:"removed,omitempty"`
	// Schemes starts with the configured one.
	Schemes []Scheme `json:"schemes"`
}

// Scheme is the figures of one scheme. Pins play no part.
type Scheme struct {
	Name string `json:"name"`
	// Shares is the fraction of the keys on each shard.
	Shares []float64 `json:"shares"`
	// Fullest is the greatest ratio of a shard's share to its weight's.
	Fullest float64 `json:"fullest"`
	// Adding and Removing are the fractions that move, and the Least fields the
	// fractions that have to: the share of that shard's weight.
	Adding        float64 `json:"moved_on_adding"`
	LeastAdding   float64 `json:"least_on_adding"`
	Removing      float64 `json:"moved_on_removing"`
	LeastRemoving float64 `json:"least_on_removing"`
	Nanoseconds   float64 `json:"lookup_nanoseconds"`
}

// GenerateKeys returns keys such as applications use.
func GenerateKeys(count int) [][]byte {
	prefixes := []string{"user:", "session:", "product:detail:", "cart:"}
	keys := make([][]byte, count)
	for i := range keys {
		keys[i] = strconv.AppendInt([]byte(prefixes[i%len(prefixes)]), int64(1e6+i), 10)
	}
	return keys
}

// Run measures every scheme that can take the config's shards. There must be keys.
func Run(cfg *config.Config, keys [][]byte) Report {
	configured := cfg.RingSpec()
	report := Report{Keys: len(keys), Shards: configured.Names()}
	if present := configured.Compact().Shards; len(present) > 1 {
		report.Removed = present[(len(present)-1)/2].Name
	}
	for _, scheme := range ring.Schemes() {
		spec := ring.Spec{Scheme: scheme.Name}
		if scheme.Name == configured.Scheme {
			spec, spec.Pins = configured, nil
		}
		spec.Shards = cfg.RingShards(scheme.Name)
		for i := range spec.Shards {
			shard := &spec.Shards[i]
			if shard.Slots, shard.Positional = "", shard.Positional && scheme.Jedis; !scheme.Weighted {
				shard.Weight = min(shard.Weight, 1)
			}
		}
		figures, err := measure(spec, report.Removed, keys)
		if err == nil && scheme.Name == configured.Scheme {
			report.Schemes = slices.Insert(report.Schemes, 0, figures)
		} else if err == nil {
			report.Schemes = append(report.Schemes, figures)
		}
	}
	return report
}

func measure(spec ring.Spec, removed string, keys [][]byte) (Scheme, error) {
	base, err := ring.New(spec)
	if err != nil {
		return Scheme{}, err
	}
	s := Scheme{Name: spec.Scheme, Shares: make([]float64, base.Len()), Nanoseconds: lookupTime(base, keys)}
	for _, key := range keys {
		s.Shares[base.Locate(0, key)]++
	}
	total := 0.0
	for _, shard := range spec.Shards {
		total += float64(shard.Weight)
	}
	for i, shard := range spec.Shards {
		if s.Shares[i] /= float64(len(keys)); shard.Weight > 0 {
			s.Fullest = max(s.Fullest, s.Shares[i]*total/float64(shard.Weight))
		}
	}

	more, last := spec, spec.Shards[len(spec.Shards)-1]
	added := ring.Shard{Name: "new-shard", Weight: cmp.Or(last.Weight, 1), Positional: last.Positional}
	for spec.Position(added.Name) >= 0 {
		added.Name += "+"
	}
	more.Shards = append(slices.Clone(spec.Shards), added)
	s.Adding, s.LeastAdding = moved(base, more, keys), float64(added.Weight)/(total+float64(added.Weight))
	if position := spec.Position(removed); position >= 0 {
		fewer := spec
		fewer.Shards = slices.Clone(spec.Shards)
		fewer.Shards[position].Weight = 0
		s.Removing, s.LeastRemoving = moved(base, fewer, keys), float64(spec.Shards[position].Weight)/total
	}
	return s, nil
}

// moved is 0 for a placement that is past a limit.
func moved(from *ring.Ring, spec ring.Spec, keys [][]byte) float64 {
	to, err := ring.New(spec)
	count := 0
	for i := 0; err == nil && i < len(keys); i++ {
		if from.Locate(0, keys[i]) != to.Locate(0, keys[i]) {
			count++
		}
	}
	return float64(count) / float64(len(keys))
}

// lookupTime is the best of a few rounds, since other work only adds time.
func lookupTime(r *ring.Ring, keys [][]byte) float64 {
	const rounds, lookups = 5, 20000
	best := time.Duration(math.MaxInt64)
	for range rounds {
		started := time.Now()
		for i, next := 0, 0; i < lookups; i++ {
			r.Locate(0, keys[next])
			if next++; next == len(keys) {
				next = 0
			}
		}
		best = min(best, time.Since(started))
	}
	return float64(best.Nanoseconds()) / lookups
}
