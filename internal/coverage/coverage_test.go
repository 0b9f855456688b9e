package coverage

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/ring"
)

var (
	trialCount = flag.Int("trials", 11, "the number of complete shard lists to test for each scheme and hash")
	firstTrial = flag.Int("first-trial", 0, "the seed of the first complete shard list")
	printPower = flag.Bool("power", false, "print the detection rate by scheme, shard count and key count")
)

// keyFamilies generate the key with a given ID.
var keyFamilies = []func(random *rand.Rand, prefix string, id int) string{
	func(_ *rand.Rand, prefix string, id int) string { return fmt.Sprint(prefix, id) },
	func(_ *rand.Rand, prefix string, id int) string { return fmt.Sprintf("%s%08d:profile", prefix, id) },
	func(_ *rand.Rand, prefix string, id int) string { return fmt.Sprintf("%s%x", prefix, id) },
	func(_ *rand.Rand, prefix string, id int) string { return fmt.Sprint(prefix, 1700000000+60*id) },
	func(_ *rand.Rand, prefix string, id int) string { return fmt.Sprintf("%s%d:%d", prefix, id/20, id%20) },
	func(_ *rand.Rand, prefix string, id int) string { return fmt.Sprintf("{%s%d}:%d", prefix, id%7, id) },
	func(_ *rand.Rand, prefix string, id int) string { return fmt.Sprintf("{%s%d}:%d", prefix, id/10, id) },
	func(_ *rand.Rand, _ string, id int) string { return fmt.Sprint(id) },
	func(_ *rand.Rand, prefix string, id int) string {
		return prefix + string([]byte{byte(id >> 16), byte(id >> 8), byte(id)})
	},
	generateRandomKey,
	// Whole blocks of IDs are absent, as if a shard were missing.
	func(_ *rand.Rand, prefix string, id int) string { return fmt.Sprint(prefix, id+id/300*100) },
}

func generateRandomKey(random *rand.Rand, prefix string, _ int) string {
	return fmt.Sprintf("%s%016x", prefix, random.Uint64())
}

// listSpecs returns every scheme with every hash.
func listSpecs() (specs []ring.Spec) {
	for _, scheme := range ring.Schemes() {
		for _, hash := range append([]string{""}, scheme.Hashes[min(1, len(scheme.Hashes)):]...) {
			specs = append(specs, ring.Spec{Scheme: scheme.Name, Hash: hash, Tags: "{}"})
		}
	}
	return specs
}

type naming string

const (
	numberedNames naming = "numbered"
	randomNames   naming = "random"
	positional    naming = "positional"
)

func generateShards(random *rand.Rand, count int, names naming) []ring.Shard {
	format := []string{"s%d", "10.0.%d.%%d:6379", "cache%d-%%02d"}[random.IntN(3)]
	if strings.Contains(format, "%%") {
		format = fmt.Sprintf(format, random.IntN(256))
	}
	shards := make([]ring.Shard, count)
	for i := range shards {
		shards[i] = ring.Shard{Name: fmt.Sprintf(format, i+1), Weight: 1, Positional: names == positional}
		if names == randomNames {
			shards[i].Name = fmt.Sprintf("host%x", random.Uint64())
		}
	}
	return shards
}

func buildRing(t *testing.T, spec ring.Spec) *ring.Ring {
	t.Helper()
	r, err := ring.New(spec)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// sampleKeys places keyCount keys, and returns the sample that a proxy would read from each shard.
func sampleKeys(random *rand.Rand, r *ring.Ring, keyCount int, generateKey func(*rand.Rand, string, int) string) [][][]byte {
	prefix := []string{"k", "user:", "session:", "app:cache:item-", fmt.Sprintf("t%d:", random.IntN(1e6))}[random.IntN(5)]
	firstID := []int{0, 1000, random.IntN(1e6)}[random.IntN(3)]
	keysByShard := make([][][]byte, r.Len())
	for _, offset := range random.Perm(keyCount) {
		key := []byte(generateKey(random, prefix, firstID+offset))
		if position := r.Locate(0, key); len(keysByShard[position]) < GetSampleSize(r.Len()) {
			keysByShard[position] = append(keysByShard[position], key)
		}
	}
	return keysByShard
}

func TestCompleteShardListIsAccepted(t *testing.T) {
	skipIfShort(t)
	for specIndex, spec := range listSpecs() {
		t.Run(spec.Scheme+"/"+spec.Hash, func(t *testing.T) {
			for trial := range *trialCount {
				validateCompleteList(t, specIndex, spec, *firstTrial+trial)
			}
		})
	}
}

func validateCompleteList(t *testing.T, specIndex int, spec ring.Spec, trial int) {
	scheme, _ := ring.LookupScheme(spec.Scheme)
	random := rand.New(rand.NewPCG(uint64(specIndex), uint64(trial)))
	names := []naming{numberedNames, randomNames, positional}[random.IntN(3)]
	if names == positional && !scheme.Jedis {
		names = numberedNames
	}
	spec.Shards = generateShards(random, []int{1, 2, 2, 3, 4, 5, 8, 16, 64}[random.IntN(9)], names)
	if scheme.Weighted && random.IntN(3) == 0 {
		for i := range spec.Shards {
			spec.Shards[i].Weight = 1 + random.IntN(5)
		}
	}
	spec.Pins = []ring.Pin{{Prefix: "user:1", Shard: spec.Shards[0].Name}}[:random.IntN(2)]
	r := buildRing(t, spec)
	keyCount := []int{30, 100, 300, 1000, 4000, 20000}[random.IntN(6)]
	keysByShard := sampleKeys(random, r, keyCount, keyFamilies[trial%len(keyFamilies)])
	// Some shards are empty, or have evicted most keys.
	for range random.IntN(3) {
		position := random.IntN(r.Len())
		keysByShard[position] = keysByShard[position][:len(keysByShard[position])*random.IntN(4)/10]
	}
	if err := ValidateShardList(r, 0, keysByShard); err != nil {
		t.Errorf("trial %d, shards %+v, %d keys of family %d: %v", trial, spec.Shards, keyCount, trial%len(keyFamilies), err)
	}
}

// omitShard places keys by spec, and validates the list without the shard at index.
func omitShard(t *testing.T, random *rand.Rand, spec ring.Spec, index, keyCount int, generateKey func(*rand.Rand, string, int) string) error {
	t.Helper()
	keysByShard := slices.Delete(sampleKeys(random, buildRing(t, spec), keyCount, generateKey), index, index+1)
	spec.Shards = slices.Delete(slices.Clone(spec.Shards), index, index+1)
	return ValidateShardList(buildRing(t, spec), 0, keysByShard)
}

func TestMissingShardIsDetected(t *testing.T) {
	skipIfShort(t)
	for specIndex, spec := range listSpecs() {
		random := rand.New(rand.NewPCG(uint64(specIndex), 0))
		spec.Shards = generateShards(random, 1, numberedNames)
		shardCounts := []int{2, 4, 16}
		if buildRing(t, spec).GetLookup() == ring.RangeLookup {
			shardCounts = []int{2}
		} else if spec.Hash == "crc32" {
			continue // its 15 bits put all keys on one arc
		}
		for _, shardCount := range shardCounts {
			for _, index := range slices.Compact([]int{0, shardCount / 2, shardCount - 1}) {
				spec.Shards = generateShards(random, shardCount, randomNames)
				if err := omitShard(t, random, spec, index, 2500*shardCount, generateRandomKey); !errors.Is(err, ErrMissingShard) {
					t.Errorf("%s without shard %d of %d: got %v", spec, index, shardCount, err)
				}
			}
		}
	}
}

// TestAlignedHashStructureIsAccepted replays trials in which a weak hash alone leaves gaps.
func TestAlignedHashStructureIsAccepted(t *testing.T) {
	skipIfShort(t)
	trialsByScheme := map[string][]int{"ruby-4": {57, 557, 611, 860, 1113, 1175, 1295}, "predis": {1271, 1603, 1944}, "twemproxy-modula": {1339}}
	for specIndex, spec := range listSpecs() {
		for _, trial := range trialsByScheme[spec.Scheme] {
			validateCompleteList(t, specIndex, spec, trial)
		}
	}
}

func TestMissingShardIsIdentified(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, scheme := range []string{"murmur3", "jedis", "jedis-2.9", "go-redis", "ruby-5", "predis-ketama"} {
		for _, index := range []int{0, 9, 63} {
			spec := ring.Spec{Scheme: scheme, Shards: generateShards(random, 64, numberedNames)}
			err := omitShard(t, random, spec, index, 4000, keyFamilies[0])
			if expected := fmt.Sprintf("hashed as %q", spec.Shards[index].Name); !strings.Contains(fmt.Sprint(err), expected) {
				t.Errorf("%s: expected %s, got %v", scheme, expected, err)
			}
		}
	}
	err := omitShard(t, random, ring.Spec{Scheme: "jedis", Shards: generateShards(random, 100, positional)}, 99, 4000, keyFamilies[0])
	if !strings.Contains(fmt.Sprint(err), "at position 99") {
		t.Errorf("positional shards: got %v", err)
	}
}

func TestMissingShardIsIdentifiedWithSequentialKeysUnderFNV(t *testing.T) {
	random := rand.New(rand.NewPCG(4, 4))
	for index := range 4 {
		spec := ring.Spec{Scheme: "twemproxy-ketama", Shards: generateShards(random, 4, numberedNames)}
		if err := omitShard(t, random, spec, index, 8000, keyFamilies[0]); !errors.Is(err, ErrMissingShard) {
			t.Errorf("without shard %d: got %v", index, err)
		}
	}
}

func TestMissingShardIsDetectedWithWeightsTagsAndPins(t *testing.T) {
	skipIfShort(t)
	for scheme, weights := range map[string][]int{
		"murmur3": {4, 2, 3, 1}, "jedis-2.9": {4, 2, 3, 1}, "twemproxy-ketama": {5, 5, 6, 5}, "predis-ketama": {5, 5, 6, 5},
		"twemproxy-modula": {1, 1, 2}, "slots": {30, 30, 2},
	} {
		random := rand.New(rand.NewPCG(2, 2))
		spec := ring.Spec{Scheme: scheme, Tags: "{}", Shards: generateShards(random, len(weights), numberedNames)}
		for i, weight := range weights {
			spec.Shards[i].Weight = weight
		}
		spec.Pins = []ring.Pin{{Prefix: "queue:", Shard: spec.Shards[0].Name}}
		generateKey := func(random *rand.Rand, prefix string, id int) string {
			return []string{"queue:", "{hot}", "", ""}[id%4] + generateRandomKey(random, prefix, id)
		}
		if err := omitShard(t, random, spec, len(weights)-1, 20000, generateKey); !errors.Is(err, ErrMissingShard) {
			t.Errorf("%s with weights %v: got %v", scheme, weights, err)
		}
	}
}

// TestPrintDetectionPower prints the table in docs/placement.md.
func TestPrintDetectionPower(t *testing.T) {
	if !*printPower {
		t.Skip("run with -power")
	}
	const trials = 20
	for _, spec := range []ring.Spec{{Scheme: "jedis"}, {Scheme: "go-redis"}, {Scheme: "twemproxy-ketama"}, {Scheme: "ruby-4"}} {
		for _, names := range []naming{numberedNames, randomNames} {
			row := fmt.Sprintf("%-16s %-8s", spec.Scheme, names)
			for _, size := range [][2]int{{4, 400}, {4, 4000}, {4, 40000}, {16, 4000}, {16, 40000}, {64, 4000}, {64, 256000}} {
				detectedCount := 0
				for trial := range trials {
					random := rand.New(rand.NewPCG(3, uint64(trial)))
					spec.Shards = generateShards(random, size[0], names)
					if omitShard(t, random, spec, random.IntN(size[0]), size[1], keyFamilies[0]) != nil {
						detectedCount++
					}
				}
				row += fmt.Sprintf(" %d/%d:%d%%", size[0], size[1], 100*detectedCount/trials)
			}
			t.Log(row)
		}
	}
}

func skipIfShort(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("long, and has no goroutines to race")
	}
}
