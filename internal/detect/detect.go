// Package detect works out, from the keys that shards hold, which placement put
// them there.
package detect

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/coverage"
	"github.com/ringside-proxy/ringside/ring"
)

// Sample is some of the keys of one shard.
type Sample struct {
	Keys [][]byte
	// CoverageKeys extends Keys for the test for a missing shard.
	CoverageKeys [][]byte
	// DB is the sampled database.
	DB int
	// Size is the number of keys that the shard holds, if known.
	Size int64
}

// Fit is a placement and how well it explains the samples.
type Fit struct {
	Spec ring.Spec
	// Order gives, for each shard of Spec, its position in the config.
	Order     []int
	Misplaced int
	// TagsProven is false if the samples fit as well with tags on as off.
	TagsProven bool
	// WeightsGuessed is true if the weights come from the shards' sizes.
	WeightsGuessed bool
}

// Result is the outcome of Detect.
type Result struct {
	Sampled int
	// Occupied counts the shards that have keys.
	Occupied int
	// Fits holds the best placements, if they explain nearly every key. They
	// would all place keys differently, so more than one is no answer.
	Fits []Fit
	// Others holds the best few of the rest, the closest first.
	Others []Fit

	samples []Sample
	// bestFits is Fits with the duplicates: all schemes agree on a list of one shard, but not on its gaps.
	bestFits []Fit
}

// Conclusive reports whether there are too many keys for a wrong placement to fit
// by luck. Some hundred are tried, and an order can be chosen to suit a key a shard.
func (r Result) Conclusive() bool {
	return r.Sampled >= r.keysNeeded()
}

func (r Result) keysNeeded() int { return 20 + 2*r.Occupied }

const (
	// tolerance is the share of keys that may be strays under a placement that fits.
	tolerance = 0.03
	runnersUp = 3
)

// twemproxyTags are the values of hash_tag worth trying.
var twemproxyTags = []string{"::", "$$", "[]", "()", "<>", "||", "##", "@@", "%%", "__", "--", "..", "//"}

// Detect tries every scheme, hash and tag setting on the shards of cfg, whose
// samples are in the same order. It does no I/O.
func Detect(cfg *config.Config, samples []Sample) Result {
	result := Result{samples: samples}
	for _, sample := range samples {
		result.Sampled += len(sample.Keys)
		result.Occupied += min(len(sample.Keys), 1)
	}
	var fits []Fit
	for _, scheme := range ring.Schemes() {
		hashes := scheme.Hashes
		if len(hashes) == 0 {
			hashes = []string{""}
		}
		shards, tagged := cfg.RingShards(scheme.Name), tagSamples(scheme, samples)
		for _, hash := range hashes {
			spec := ring.Spec{Scheme: scheme.Name, Hash: hash, Shards: shards}
			fits = append(fits, bestFit(spec, scheme, tagged, weightChoices(cfg, scheme, samples))...)
		}
	}
	slices.SortStableFunc(fits, func(a, b Fit) int { return a.Misplaced - b.Misplaced })
	for _, fit := range fits {
		best := fit.Misplaced == fits[0].Misplaced && float64(fit.Misplaced) <= tolerance*float64(result.Sampled)
		if best {
			result.bestFits = append(result.bestFits, fit)
		}
		switch {
		case best && !slices.ContainsFunc(result.Fits, fit.sameAs):
			result.Fits = append(result.Fits, fit)
		case !best && len(result.Others) < runnersUp:
			result.Others = append(result.Others, fit)
		}
	}
	return result
}

// validateShardList returns an error if the keys fit a placement only because a shard is missing from it.
func (r Result) validateShardList() error {
	for _, fit := range r.bestFits {
		fitted, err := ring.New(fit.Spec)
		if err != nil {
			return err
		}
		keysByShard := make([][][]byte, len(fit.Order))
		for position, index := range fit.Order {
			keysByShard[position] = slices.Concat(r.samples[index].Keys, r.samples[index].CoverageKeys)
		}
		if err := coverage.ValidateShardList(fitted, r.samples[0].DB, keysByShard); err != nil {
			return fmt.Errorf("the keys fit (%s), but %w", fit.Spec, err)
		}
	}
	return nil
}

// taggedSamples is the samples with each key cut down to its tag, so that one
// ring without tags serves for every tag setting.
type taggedSamples struct {
	tags     string
	keys     [][][]byte // by shard
	highByte bool
}

// tagSamples starts with the scheme's default, and leaves out the settings
// that change no key.
func tagSamples(scheme ring.Scheme, samples []Sample) (choices []taggedSamples) {
	settings := []string{scheme.Tags, ring.NoTags, "{}"}
	if scheme.Twemproxy {
		settings = append(settings, twemproxyTags...)
	}
	for _, tags := range settings {
		tagger, err := ring.New(ring.Spec{Scheme: scheme.Name, Tags: tags, Shards: []ring.Shard{{Name: "any", Weight: 1}}})
		if err != nil || len(choices) > 0 && tags == scheme.Tags {
			continue
		}
		choice, changed := taggedSamples{tags: tags, keys: make([][][]byte, len(samples))}, false
		for shard, sample := range samples {
			for _, key := range sample.Keys {
				tag := tagger.Tag(key)
				choice.keys[shard] = append(choice.keys[shard], tag)
				choice.highByte = choice.highByte || slices.ContainsFunc(tag, func(b byte) bool { return b >= 0x80 })
				changed = changed || len(tag) != len(key)
			}
		}
		if changed || !slices.Contains(twemproxyTags, tags) {
			choices = append(choices, choice)
		}
	}
	return choices
}

// weightChoices returns nil, for the configured weights, and then, if none was
// configured, small weights in proportion to the shards' sizes.
func weightChoices(cfg *config.Config, scheme ring.Scheme, samples []Sample) [][]int {
	choices := [][]int{nil}
	smallest := slices.MinFunc(samples, func(a, b Sample) int { return cmp.Compare(a.Size, b.Size) }).Size
	if !scheme.Weighted || smallest < 20 || len(samples) > 32 || slices.ContainsFunc(cfg.Shards, func(s config.Shard) bool { return s.Weighted }) {
		return choices
	}
	// A ring's shares stray from its weights by a tenth or so.
	for _, least := range []float64{1, 0.85, 1.15, 2, 3} {
		weights := make([]int, len(samples))
		for i, sample := range samples {
			weights[i] = int(math.Round(least * float64(sample.Size) / float64(smallest)))
		}
		known := slices.ContainsFunc(choices, func(other []int) bool { return slices.Equal(other, weights) })
		if !known && slices.Min(weights) < slices.Max(weights) && slices.Max(weights) <= 32 {
			choices = append(choices, weights)
		}
	}
	return choices
}

// bestFit returns the best variant of a scheme and hash, or nothing if the
// shards cannot be used with it. Of equal variants the plainest wins.
func bestFit(spec ring.Spec, scheme ring.Scheme, tagged []taggedSamples, weightChoices [][]int) []Fit {
	var best []Fit
	spec.Tags = ring.NoTags
	if spec.Scheme == ring.SlotScheme {
		spec.Tags = "" // a tag has no tag of its own, so taking it twice does no harm
	}
	for _, variant := range variants(spec, scheme, tagged, weightChoices) {
		untagged, err := ring.New(variant.Spec)
		if err != nil {
			continue
		}
		counts := make([]int, len(tagged))
		for i, choice := range tagged {
			counts[i] = misplaced(untagged, variant.Order, choice.keys)
		}
		variant.Misplaced = slices.Min(counts)
		winner := slices.Index(counts, variant.Misplaced)
		variant.Spec.Tags, variant.TagsProven = tagged[winner].tags, !slices.Contains(counts[winner+1:], variant.Misplaced)
		if len(best) == 0 || variant.Misplaced < best[0].Misplaced {
			best = []Fit{variant}
		}
	}
	return best
}

// variants returns the orders, weights and kinds of char to try.
func variants(spec ring.Spec, scheme ring.Scheme, tagged []taggedSamples, weightChoices [][]int) (all []Fit) {
	add := func(spec ring.Spec, order, weights []int) {
		shards := make([]ring.Shard, len(order))
		for position, shard := range order {
			if shards[position] = spec.Shards[shard]; weights != nil {
				shards[position].Weight = weights[shard]
			}
		}
		spec.Shards = shards
		all = append(all, Fit{Spec: spec, Order: order, WeightsGuessed: weights != nil})
	}
	listed := make([]int, len(spec.Shards))
	for i := range listed {
		listed[i] = i
	}
	positional := spec
	if scheme.Jedis {
		// The names given to us may not be known to the application.
		positional.Shards = slices.Clone(spec.Shards)
		for i := range positional.Shards {
			positional.Shards[i].Positional, positional.Shards[i].HashAs = true, nil
			positional.Shards[i].Gap = 0
		}
	}
	var orders [][]int
	for i := 0; i < len(tagged) && (scheme.Jedis || scheme.ByPosition); i++ {
		orders = append(orders, inferOrder(positional, tagged[i].keys))
	}
	for _, weights := range weightChoices {
		add(spec, listed, weights)
		for _, order := range slices.CompactFunc(slices.Clone(orders), slices.Equal) {
			add(positional, order, weights)
		}
		if unsigned := spec; scheme.Twemproxy && tagged[0].highByte {
			unsigned.UnsignedChar = true
			add(unsigned, listed, weights)
		}
	}
	return all
}

// inferOrder finds which shard is at each position of a scheme that hashes
// positions. Each key votes for its shard at the position that equal weights
// give it. Other weights only add points to that ring, which leaves every shard
// with far more votes at its own position than at any other.
func inferOrder(spec ring.Spec, keys [][][]byte) []int {
	spec.Shards = slices.Clone(spec.Shards)
	for i := range spec.Shards {
		spec.Shards[i].Weight, spec.Shards[i].Slots = 1, ""
	}
	type seat struct{ shard, position int }
	votes := map[seat]float64{}
	if even, err := ring.New(spec); err == nil {
		for shard, sample := range keys {
			for _, key := range sample {
				votes[seat{shard, even.Locate(0, key)}] += 1 / float64(len(sample))
			}
		}
	}
	var seats []seat
	for s := range votes {
		seats = append(seats, s)
	}
	slices.SortFunc(seats, func(a, b seat) int {
		return cmp.Or(cmp.Compare(votes[b], votes[a]), a.shard-b.shard, a.position-b.position)
	})
	order, seated := slices.Repeat([]int{-1}, len(keys)), make([]bool, len(keys))
	for _, s := range seats {
		if order[s.position] < 0 && !seated[s.shard] {
			order[s.position], seated[s.shard] = s.shard, true
		}
	}
	for shard := range keys {
		if !seated[shard] {
			order[slices.Index(order, -1)] = shard
		}
	}
	return order
}

func misplaced(r *ring.Ring, order []int, keys [][][]byte) (count int) {
	for position, shard := range order {
		for _, key := range keys[shard] {
			if r.Locate(0, key) != position {
				count++
			}
		}
	}
	return count
}

// sameAs reports whether two fits agree on a few thousand keys without tags.
func (f Fit) sameAs(other Fit) bool {
	a, errA := ring.New(f.Spec)
	b, errB := ring.New(other.Spec)
	if errA != nil || errB != nil {
		return false
	}
	for n := range 4096 {
		key := []byte("key" + strconv.Itoa(n*7919))
		if a.Name(a.Locate(0, key)) != b.Name(b.Locate(0, key)) {
			return false
		}
	}
	return true
}
