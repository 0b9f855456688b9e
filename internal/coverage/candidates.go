package coverage

import (
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"

	"github.com/ringside-proxy/ringside/ring"
)

// maxCandidates bounds the number of rings that one validation builds.
const maxCandidates = 64

// candidate is a guess at the missing shard. A correct guess is confirmed by far
// fewer keys than an unknown shard, because its hash ranges are known.
type candidate struct {
	description string
	// ring has only this shard.
	ring *ring.Ring
}

// listCandidates returns the unlisted neighbours of the listed positions and identities.
func listCandidates(spec ring.Spec) (candidates []candidate) {
	scheme, _ := ring.LookupScheme(spec.Scheme)
	weights := []int{scheme.DefaultWeight}
	positions := map[int]bool{}
	identities := map[string]bool{}
	for index, shard := range spec.Shards {
		if shard.Positional {
			positions[spec.GetHashedPosition(index)] = true
			continue
		}
		identities[shard.GetIdentity()] = true
		// Only this scheme has the weight in its labels.
		if spec.Scheme == "jedis-2.9" && shard.Weight > 0 && !slices.Contains(weights, shard.Weight) {
			weights = append(weights, shard.Weight)
		}
	}
	addCandidate := func(description string, shard ring.Shard) {
		if len(candidates) == maxCandidates {
			return
		}
		if r, err := ring.New(ring.Spec{Scheme: spec.Scheme, Hash: spec.Hash, Shards: []ring.Shard{shard}}); err == nil {
			candidates = append(candidates, candidate{description, r})
		}
	}
	if len(positions) > 0 {
		next := slices.Max(slices.Collect(maps.Keys(positions))) + 1
		addCandidate(fmt.Sprintf("a shard at position %d", next), ring.Shard{Name: "candidate", Weight: 1, Positional: true, Gap: next})
	}
	for _, identity := range listAdjacentIdentities(identities) {
		for _, weight := range weights {
			addCandidate(fmt.Sprintf("a shard hashed as %q", identity), ring.Shard{Name: identity, Weight: weight})
		}
	}
	return candidates
}

// template is the text around a counter.
type template struct{ prefix, suffix string }

// counterPattern matches the parts of an identity that can enumerate shards: a number or a single letter.
var counterPattern = regexp.MustCompile(`\d+|\b[a-zA-Z]\b`)

// listAdjacentIdentities returns the unlisted identities that differ from a listed one by 1 in one counter.
// Those from the longest series come first: in 10.0.0.N:6379, N precedes the port.
func listAdjacentIdentities(listed map[string]bool) []string {
	counters := map[template][]string{}
	for identity := range listed {
		for _, match := range counterPattern.FindAllStringIndex(identity, -1) {
			key := template{identity[:match[0]], identity[match[1]:]}
			counters[key] = append(counters[key], identity[match[0]:match[1]])
		}
	}
	seriesLengths := map[string]int{}
	for key, series := range counters {
		for _, counter := range series {
			for _, adjacent := range listAdjacentCounters(counter) {
				if identity := key.prefix + adjacent + key.suffix; !listed[identity] {
					seriesLengths[identity] = max(seriesLengths[identity], len(series))
				}
			}
		}
	}
	identities := slices.Sorted(maps.Keys(seriesLengths))
	slices.SortStableFunc(identities, func(a, b string) int { return seriesLengths[b] - seriesLengths[a] })
	return identities
}

func listAdjacentCounters(counter string) []string {
	number, err := strconv.Atoi(counter)
	if err != nil {
		return []string{string(rune(counter[0] - 1)), string(rune(counter[0] + 1))}
	}
	adjacent := []string{fmt.Sprintf("%0*d", len(counter), number+1)}
	if number > 0 {
		adjacent = append(adjacent, strconv.Itoa(number-1), fmt.Sprintf("%0*d", len(counter), number-1))
	}
	return adjacent
}

// binomial is the outcome of independent trials that each hit with one probability if the shard list is complete.
type binomial struct {
	trialCount, hitCount int
	probability          float64
}

// computeEvidence tests for no hits, or the few that misplaced keys cause. Ranges
// that clients have mostly refilled since the removal of a shard give no evidence.
func (b binomial) computeEvidence() float64 {
	var evidence []float64
	for _, hitRatio := range []float64{0.001, 0.1} {
		missRatio := (1 - hitRatio*b.probability) / (1 - b.probability)
		evidence = append(evidence, float64(b.hitCount)*math.Log(hitRatio)+float64(b.trialCount-b.hitCount)*math.Log(missRatio))
	}
	return averageEvidence(evidence)
}

// identifyMissingShard tests each candidate, with a Bonferroni correction of threshold.
func identifyMissingShard(spec ring.Spec, threshold float64, computeEvidence func(candidate *ring.Ring) float64) finding {
	candidates := listCandidates(spec)
	for _, c := range candidates {
		if computeEvidence(c.ring) > threshold+math.Log(float64(len(candidates))) {
			return finding{significant: true, shard: c.description}
		}
	}
	return finding{}
}
