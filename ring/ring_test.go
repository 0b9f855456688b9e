package ring_test

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/spaolacci/murmur3"

	"github.com/ringside-proxy/ringside/ring"
)

func even(scheme string, count int) ring.Spec {
	spec := ring.Spec{Scheme: scheme}
	for i := range count {
		spec.Shards = append(spec.Shards, ring.Shard{Name: fmt.Sprint("shard", i), Weight: 1})
	}
	return spec
}

// someKeys returns keys of 20 bytes.
func someKeys(count int) [][]byte {
	random, keys := rand.New(rand.NewPCG(1, 2)), make([][]byte, count)
	for i := range keys {
		keys[i] = fmt.Appendf(nil, "user:%015d", random.Int64N(1e15))
	}
	return keys
}

func TestMurmur3FollowsItsDefinition(t *testing.T) {
	spec := even("", 5)
	spec.Shards[2].Weight = 3
	r := build(t, spec)
	for _, key := range someKeys(300) {
		hash, nearest, want := murmur3.Sum64(key), uint64(math.MaxUint64), 0
		for position, shard := range spec.Shards {
			for n := range 160 * shard.Weight {
				if ahead := murmur3.Sum64(fmt.Appendf(nil, "%s*%d", shard.Name, n)) - hash; ahead < nearest {
					nearest, want = ahead, position
				}
			}
		}
		if got := r.Locate(0, key); got != want {
			t.Fatalf("%s is on %d, want %d", key, got, want)
		}
	}
	if got := r.Locate(0, []byte("shard3*17")); got != 3 {
		t.Errorf("a key that hashes exactly to a point of shard 3 is on %d", got)
	}
}

func TestAFifthShardTakesAFifth(t *testing.T) {
	for _, scheme := range []string{"murmur3", "jedis", "go-redis"} {
		four, five := build(t, even(scheme, 4)), build(t, even(scheme, 5))
		keys, moved := someKeys(20000), 0.0
		for _, key := range keys {
			if to := five.Locate(0, key); to == 4 {
				moved += 1 / float64(len(keys))
			} else if to != four.Locate(0, key) {
				t.Fatalf("%s: %s moved between old shards", scheme, key)
			}
		}
		if math.Abs(moved-0.2) > 0.035 {
			t.Errorf("%s: %.3f of the keys moved", scheme, moved)
		}
	}
}

func TestSharesAndFlowsAgreeWithKeys(t *testing.T) {
	keys := someKeys(20000)
	specs := []ring.Spec{{Scheme: "twemproxy-ketama", Hash: "crc32", Shards: even("", 5).Shards}}
	for _, scheme := range ring.Schemes() {
		spec := even(scheme.Name, 5)
		if scheme.Weighted {
			spec.Shards[0].Weight = 3
		}
		specs = append(specs, spec)
	}
	for _, spec := range specs {
		from := build(t, spec)
		spec.Shards[1].Weight = 0
		to := build(t, spec)
		givers, takers := ring.Flows(from, to)
		shares := to.Shares()
		for _, key := range keys {
			old, next := from.Name(from.Locate(0, key)), to.Name(to.Locate(0, key))
			if old != next && (!givers[old] || !takers[next]) {
				t.Fatalf("%s: %s moves from %s to %s, but the flows are from %v to %v", spec.Scheme, key, old, next, givers, takers)
			}
			shares[to.Locate(0, key)] -= 1 / float64(len(keys))
		}
		if to.Shares()[1] != 0 || max(slices.Max(shares), -slices.Min(shares)) > 0.015 {
			t.Errorf("%s: the shares %v are off by %v", spec.Scheme, to.Shares(), shares)
		}
	}
	if _, takers := ring.Flows(build(t, even("", 4)), build(t, even("", 5))); len(takers) != 1 || !takers["shard4"] {
		t.Errorf("adding a shard gives keys to %v", takers)
	}
}

func TestTagRules(t *testing.T) {
	const whole = "whole"
	schemes := []string{"slots", "jedis", "ruby-5", "phpredis"}
	for key, tags := range map[string][4]string{
		"{a}x": {"a", "a", "a", "a"}, "x{a}{b}": {"a", "a", whole, "a"}, "{}": {whole, whole, whole, ""},
		"{}}": {whole, "}", "}", ""}, "a{}b{c}": {whole, "}b{c", whole, ""}, "{{a}}": {"{a", "{a", "{a", "{a"},
		"{a\nb}": {"a\nb", whole, whole, "a\nb"}, "{a\nb}{c}": {"a\nb", "c", whole, "a\nb"},
		"{a}\xff": {"a", whole, "a", "a"}, "\x00{a}": {"a", "a", whole, whole},
	} {
		for i, want := range tags {
			spec := even(schemes[i], 1)
			if spec.Tags = "{}"; want == whole {
				want = key
			}
			if got := string(build(t, spec).Tag([]byte(key))); got != want {
				t.Errorf("%s: the tag of %q is %q, want %q", schemes[i], key, got, want)
			}
		}
	}
}

func FuzzJedisTagIsTheStockPattern(f *testing.F) {
	for _, key := range []string{"{a}", "{}}", "{a\rb}{c}", "{\u2028}x{y}", "{\n}", "{é}\xff"} {
		f.Add([]byte(key))
	}
	fixed, pattern := even("jedis", 1), even("jedis", 1)
	fixed.Tags, pattern.TagPattern = "{}", `\{(.+?)\}`
	byRule, byPattern := build(f, fixed), build(f, pattern)
	f.Fuzz(func(t *testing.T, key []byte) {
		if got, want := string(byRule.Tag(key)), string(byPattern.Tag(key)); got != want {
			t.Errorf("the tag of %q is %q, but by the pattern %q", key, got, want)
		}
	})
}

func TestCustomTagPattern(t *testing.T) {
	spec := even("jedis", 4)
	spec.TagPattern = `^user[.]\.(.+?):`
	r := build(t, spec)
	for key, want := range map[string]string{"user..42:cart": "42", "userxx42:cart": "userxx42:cart", "user..4\r2:": "user..4\r2:"} {
		if got := string(r.Tag([]byte(key))); got != want {
			t.Errorf("the tag of %q is %q, want %q", key, got, want)
		}
	}
}

func TestUnsignedCharChangesOnlyHighBytes(t *testing.T) {
	spec := even("twemproxy-modula", 7)
	spec.Hash, spec.UnsignedChar = "fnv1a_32", true
	// The published FNV-1a of the bytes C3 A9.
	if got, want := build(t, spec).Locate(0, []byte("é")), 0x1E9DE8C1%7; got != want {
		t.Errorf("got shard %d, want %d", got, want)
	}
}

func TestPins(t *testing.T) {
	spec := even("", 4)
	spec.Shards[3].Weight = 0
	spec.Pins = []ring.Pin{{Prefix: "bull:", Shard: "shard1"}, {Prefix: "bull:mail:", Shard: "shard3"}, {DB: new(2), Shard: "shard0"}}
	r := build(t, spec)
	tagged := r.Locate(0, []byte("x"))
	for _, c := range []struct {
		db      int
		pattern string
		want    int // -1: it can leave the shard
	}{
		{0, "bull:a{x}", 1}, {0, "bull:mail:1", 3}, {2, "bull:a", 0}, {2, "*", 0}, {0, "bull:jobs:*", 1}, {0, "bull:*", -1},
		{0, "w{x}_*->f", tagged}, {0, "w_*{x}", -1}, {0, "{x*}", -1}, {0, "w_*", -1},
	} {
		if got, ok := r.LocatePattern(c.db, []byte(c.pattern)); ok != (c.want >= 0) || ok && got != c.want {
			t.Errorf("%q in database %d: got %d, %t; want %d", c.pattern, c.db, got, ok, c.want)
		}
	}
}

func TestSlots(t *testing.T) {
	r := build(t, even("slots", 3))
	for slot, want := range map[int]int{0: 0, 5460: 0, 5461: 1, 10922: 1, 10923: 2, 16383: 2} {
		if got := r.SlotOwner(slot); got != want {
			t.Errorf("slot %d is on %d, want %d", slot, got, want)
		}
	}
	spec := even("slots", 2)
	spec.Shards[0].Slots = "7, 0-5,6"
	if r = build(t, spec); r.Locate(0, []byte("foo")) != ring.Unassigned {
		t.Error("a slot that is not listed has a shard")
	}
	filled := r.FillSlots(func(int) int { return 1 })
	if got := filled.Shards[0].Slots + " " + filled.Shards[1].Slots; got != "0-7 8-16383" {
		t.Errorf("filled slots are %q", got)
	}
}

func TestCompactKeepsThePlacement(t *testing.T) {
	for _, scheme := range ring.Schemes() {
		spec := even(scheme.Name, 5)
		for i := range spec.Shards {
			spec.Shards[i].Positional, spec.Shards[i].Weight = scheme.Jedis, i%2
		}
		full := build(t, spec)
		var stored ring.Spec
		text, _ := json.Marshal(full.Spec().Compact().Compact())
		if err := json.Unmarshal(text, &stored); err != nil || len(stored.Shards) != 2 || stored.Digest() != full.Spec().Digest() {
			t.Fatalf("%s: stored as %s: %v", scheme.Name, text, err)
		}
		compact := build(t, stored)
		for _, key := range someKeys(200) {
			if full.Name(full.Locate(0, key)) != compact.Name(compact.Locate(0, key)) {
				t.Fatalf("%s: %s moved", scheme.Name, key)
			}
		}
	}
}

func TestStoredFormNeverChanges(t *testing.T) {
	spec := build(t, even("", 2)).Spec()
	text, _ := json.Marshal(spec)
	if want := `{"scheme":"murmur3","tags":"{}","shards":[{"name":"shard0","weight":1},{"name":"shard1","weight":1}]}`; string(text) != want {
		t.Errorf("got %s", text)
	}
	for scheme, ordered := range map[string]bool{"murmur3": false, "twemproxy-modula": false, "slots": true, "phpredis": true} {
		reversed := even(scheme, 3)
		slices.Reverse(reversed.Shards)
		if differs := reversed.Digest() != even(scheme, 3).Digest(); differs != ordered {
			t.Errorf("%s: order changes the digest: %t", scheme, differs)
		}
	}
}

func TestLookupDoesNotAllocate(t *testing.T) {
	key := []byte("user:{1234567}:cart")
	for _, scheme := range ring.Schemes() {
		spec := even(scheme.Name, 4)
		spec.Tags, spec.Pins = "{}", []ring.Pin{{Prefix: "up", Shard: "shard1"}}
		r := build(t, spec)
		if n := testing.AllocsPerRun(100, func() { r.Locate(0, key) }); n != 0 {
			t.Errorf("%s allocates %v times", scheme.Name, n)
		}
	}
}

func FuzzSpec(f *testing.F) {
	f.Add(`{"scheme":"slots","shards":[{"name":"a","weight":1,"slots":"1-5"}],"pins":[{"db":1,"shard":"a"},{"prefix":"x","shard":"a"}]}`, "x{y}")
	f.Add(`{"scheme":"predis","tag_pattern":"(a)|b","shards":[{"name":"a","weight":1},{"name":"b","weight":999}]}`, "b")
	f.Fuzz(func(t *testing.T, text, key string) {
		var spec ring.Spec
		if json.Unmarshal([]byte(text), &spec) != nil || slices.ContainsFunc(spec.Shards, func(s ring.Shard) bool { return s.Weight > 999 }) {
			return
		}
		r, err := ring.New(spec)
		if err != nil && !strings.HasPrefix(err.Error(), "placement.") && !strings.HasPrefix(err.Error(), "shards") {
			t.Errorf("the error names no setting: %v", err)
		} else if err == nil && r.Locate(0, []byte(key)) >= r.Len() {
			t.Error("a key is past the last shard")
		}
	})
}

func BenchmarkLocate(b *testing.B) {
	keys := someKeys(1 << 14)
	for _, scheme := range []string{"murmur3", "jedis", "slots"} {
		for _, shards := range []int{4, 1000} {
			r := build(b, even(scheme, shards))
			b.Run(fmt.Sprint(scheme, "/", shards), func(b *testing.B) {
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					r.Locate(0, keys[i&(1<<14-1)])
				}
			})
		}
	}
}

func BenchmarkNew(b *testing.B) {
	for spec := even("", 512); b.Loop(); {
		build(b, spec)
	}
}
