package keyspace

import (
	"maps"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
)

type stored struct {
	value    string
	expireAt int64
}

func contents(k *Keyspace) map[string]stored {
	all := map[string]stored{}
	visit := func(e Entry) { all[string(k.Key(e))] = stored{string(k.Bytes(e)), e.ExpireAt()} }
	for cursor := k.Scan(0, visit); cursor != 0; {
		cursor = k.Scan(cursor, visit)
	}
	return all
}

// mutate makes one random change to k and to its model. Removals is the chance in ten that it is a deletion.
func mutate(random *rand.Rand, k *Keyspace, model map[string]stored, removals int) {
	randomKey := func() string {
		n := random.IntN(6000)
		return strings.Repeat("k", []int{0, 0, 0, 250, 300}[n%5]) + strconv.Itoa(n)
	}
	key, expireAt := randomKey(), random.Int64N(2)*random.Int64N(1000)
	e, old := k.Find([]byte(key)), model[key]
	switch choice := random.IntN(6); {
	case random.IntN(10) < removals:
		if delete(model, key); e.Exists() {
			k.Delete(e)
		}
	case choice == 0 && e.Exists():
		k.SetExpiry(e, expireAt)
		model[key] = stored{old.value, expireAt}
	case choice == 1 && e.Exists():
		added := 1 + random.IntN([]int{8, 8, 3000}[random.IntN(3)])
		k.Bytes(k.Edit(e, len(old.value)+added))[len(old.value)] = '+'
		model[key] = stored{old.value + "+" + strings.Repeat("\x00", added-1), old.expireAt}
	case choice == 2 && e.Exists():
		if target := randomKey(); !k.Find([]byte(target)).Exists() {
			k.Move(e, k, []byte(target))
			delete(model, key)
			model[target] = old
		}
	default:
		value := strings.Repeat(strconv.Itoa(random.IntN(10)), random.IntN([]int{40, 40, 40, 40, 5000}[random.IntN(5)]))
		k.PutString(e, []byte(key), []byte(value), expireAt)
		model[key] = stored{value, expireAt}
	}
}

func TestAgainstModel(t *testing.T) {
	random, k, model := rand.New(rand.NewPCG(1, 1)), New(), map[string]stored{}
	defer k.Release()
	for _, removals := range []int{0, 9, 2, 10, 10, 10, 10, 1} {
		for range 12_000 {
			mutate(random, k, model, removals)
		}
		for k.Compact() {
		}
		expiring := 0
		for _, s := range model {
			expiring += int(min(s.expireAt, 1))
		}
		if k.Len() != len(model) || k.Expiring() != expiring || !maps.Equal(contents(k), model) {
			t.Fatalf("%d keys, %d expiring; the model has %d and %d", k.Len(), k.Expiring(), len(model), expiring)
		}
		for i := range k.Expiring() {
			if e := k.ExpiringAt(i); e.ExpireAt() == 0 || model[string(k.Key(e))].expireAt != e.ExpireAt() {
				t.Fatalf("%q is wrongly listed as expiring", k.Key(e))
			}
		}
	}
}

func TestWalkSeesItsMomentOnce(t *testing.T) {
	random, k, model := rand.New(rand.NewPCG(2, 2)), New(), map[string]stored{}
	defer k.Release()
	for round := range 3 * stampCount {
		want, seen := maps.Clone(model), map[string]stored{}
		walk := k.BeginWalk(func(e Entry) {
			if _, again := seen[string(k.Key(e))]; again {
				t.Fatalf("%q was visited twice", k.Key(e))
			}
			seen[string(k.Key(e))] = stored{string(k.Bytes(e)), e.ExpireAt()}
		})
		abandons := round >= 4 && round < 4+2*stampCount-1 // enough for the stamps to come round
		for more := true; more; more = !abandons && walk.Step() {
			for range 20 {
				mutate(random, k, model, []int{0, 0, 9}[round%3])
			}
			k.Compact()
		}
		if walk.End(); !abandons && !maps.Equal(seen, want) {
			t.Fatalf("round %d saw %d keys of %d, or wrong values", round, len(seen), len(want))
		}
	}
}

func TestScanMissesNoLastingKeyWhileTheTableGrowsAndShrinks(t *testing.T) {
	k, random := New(), rand.New(rand.NewPCG(3, 3))
	defer k.Release()
	for i := range 500 {
		k.PutString(Entry{}, []byte("lasting"+strconv.Itoa(i)), nil, 0)
	}
	seen, extra := map[string]bool{}, 0
	visit := func(e Entry) {
		if key := string(k.Key(e)); strings.HasPrefix(key, "lasting") {
			seen[key] = true
		}
	}
	for cursor := k.Scan(0, visit); cursor != 0; cursor = k.Scan(cursor, visit) {
		target := random.IntN(3000)
		for ; extra < target; extra++ {
			k.PutString(Entry{}, []byte(strconv.Itoa(extra)), nil, 0)
		}
		for ; extra > target; extra-- {
			k.Delete(k.Find([]byte(strconv.Itoa(extra - 1))))
		}
	}
	if len(seen) != 500 {
		t.Fatalf("saw %d of 500", len(seen))
	}
}

func TestRandomIsFair(t *testing.T) {
	const keys, draws = 170, 400
	k, counts := New(), map[string]int{}
	defer k.Release()
	for i := range keys {
		k.PutString(Entry{}, []byte(strconv.Itoa(i)), nil, 0)
	}
	for range keys * draws {
		counts[string(k.Key(k.Random()))]++
	}
	for i := range keys {
		if count := counts[strconv.Itoa(i)]; count < draws/3 || count > 2*draws {
			t.Fatalf("key %d was drawn %d times, not about %d", i, count, draws)
		}
	}
}

func TestCompactReturnsPages(t *testing.T) {
	k := New()
	defer k.Release()
	for i := range 50_000 {
		k.PutString(Entry{}, []byte(strconv.Itoa(100_000+i)), make([]byte, 40), 0)
	}
	pages := func() int { return len(k.arena.pages) - len(k.arena.vacant) }
	before := pages()
	for i := range 50_000 {
		if i%10 != 0 {
			k.Delete(k.Find([]byte(strconv.Itoa(100_000 + i))))
		}
	}
	for k.Compact() {
	}
	if pages() > before/4 {
		t.Fatalf("a tenth of the keys hold %d of %d pages", pages(), before)
	}
}
