package stats

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ringside-proxy/ringside/internal/command"
)

func TestALatencyFallsUnderItsBucketsBound(t *testing.T) {
	for bucket := range Buckets - 1 {
		var c Counters
		c.Observe(Bound(bucket) - 1)
		c.Observe(Bound(bucket))
		if c.Latency[bucket] != 1 || c.Latency[bucket+1] != 1 || c.Elapsed != 2*Bound(bucket)-1 {
			t.Errorf("around %s: %+v", Bound(bucket), c)
		}
	}
	var c Counters
	c.Observe(0)
	c.Observe(time.Hour)
	if c.Latency[0] != 1 || c.Latency[Buckets-1] != 1 || c.Answered() != 2 {
		t.Errorf("the extremes: %+v", c)
	}
}

func TestClassesAndEventsHaveTheirNames(t *testing.T) {
	for name, want := range map[string]string{"get": "read", "set": "write", "evalsha": "script", "exec": "transaction", "blpop": "blocking", "ping": "other"} {
		if got := ClassOf(command.Named(name)).String(); got != want {
			t.Errorf("%s is %s, want %s", name, got, want)
		}
	}
	seen := map[string]bool{}
	for event := range Events {
		seen[event.String()] = true
	}
	if len(seen) != int(Events) {
		t.Errorf("%d events share %d names", Events, len(seen))
	}
}

func hottest(h *HotKeys) []Key { return Top(h.Keys(), Larger) }

func TestHotKeysOfAZipfLoadInFixedMemory(t *testing.T) {
	var h HotKeys
	truth := map[string]float64{}
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.01, 1, 10_000_000)
	for range 100_000 {
		key := strconv.FormatUint(zipf.Uint64(), 10)
		truth[key]++
		h.Add([]byte(key), "a", 1)
	}
	for _, key := range hottest(&h)[:10] {
		if len(key.Name) != 1 || key.Value > truth[key.Name] || key.Value < 0.9*truth[key.Name] {
			t.Errorf("%+v was requested %.0f times", key, truth[key.Name])
		}
	}
	if len(h.index) != hotKeysKept || len(h.keys) != hotKeysKept {
		t.Errorf("%d keys are kept", len(h.index))
	}
}

func TestHotKeysGiveRatesAndForget(t *testing.T) {
	var h HotKeys
	run := func(key string, seconds int) {
		for range seconds {
			h.Add([]byte(key), "a", 1000)
			h.Age(time.Second)
		}
	}
	run("old", 60)
	if rate := hottest(&h)[0].Value; math.Abs(rate-1000) > 10 {
		t.Errorf("a steady 1000 a second shows as %.0f", rate)
	}
	run("new", 15)
	if keys := hottest(&h); keys[0].Name != "new" || len(keys) != 2 {
		t.Errorf("after 15 s: %v", keys)
	}
	run("new", 200)
	if keys := hottest(&h); len(keys) != 1 {
		t.Errorf("after minutes: %v", keys)
	}
}

func TestAKnownKeyCostsNoAllocation(t *testing.T) {
	var h HotKeys
	key := []byte(strings.Repeat("k", 10*MaxKey))
	h.Add(key, "a", 1)
	if allocations := testing.AllocsPerRun(100, func() { h.Add(key, "a", 1) }); allocations != 0 || len(h.Keys()[0].Name) != MaxKey {
		t.Errorf("%.0f allocations, and %d bytes of the name", allocations, len(h.Keys()[0].Name))
	}
}

func TestSnapshotsAddUp(t *testing.T) {
	total := Snapshot{Traffic: map[string]*Traffic{}}
	var workers []*Snapshot
	for i := range 2 {
		workers = append(workers, &Snapshot{
			Commands: 5, Clients: 2, Events: [Events]uint64{CacheHit: 3},
			Traffic:    map[string]*Traffic{"a": {Write: {Errors: 1, Failures: 2, Latency: [Buckets]uint64{4: 7}}}},
			HotKeys:    []Key{{"shared", "a", 10}, {"own" + strconv.Itoa(i), "a", float64(15 + i)}},
			BigReplies: []Key{{"big", "a", float64(100 + i)}},
			Slow:       slices.Repeat([]SlowCommand{{At: time.Unix(int64(i), 0)}}, Shown),
			TopClients: []Client{{ID: int64(i), Rate: float64(i)}},
		})
		total.Add(workers[i])
	}
	total.Rank()
	if want := (Counters{Errors: 2, Failures: 4, Latency: [Buckets]uint64{4: 14}}); total.Traffic["a"][Write] != want ||
		total.Commands != 10 || total.Clients != 4 || total.Events[CacheHit] != 6 || workers[0].Traffic["a"][Write].Errors != 1 {
		t.Errorf("counters: %+v", total)
	}
	if !slices.Equal(total.HotKeys, []Key{{"shared", "a", 20}, {"own1", "a", 16}, {"own0", "a", 15}}) || !slices.Equal(total.BigReplies, []Key{{"big", "a", 101}}) {
		t.Errorf("keys: %v, %v", total.HotKeys, total.BigReplies)
	}
	if len(total.Slow) != Shown || total.Slow[Shown-1].At.Unix() != 1 || total.TopClients[0].ID != 1 {
		t.Errorf("lists: %v, %v", total.Slow, total.TopClients)
	}
}

func TestAHotKeyHalvesOverALongPauseAndFollowsItsShard(t *testing.T) {
	var h HotKeys
	h.Add([]byte("k"), "old", 512)
	h.Add([]byte("k"), "new", 512)
	if h.Age(3 * HalfLife); h.counts[0] != 128 || h.Keys()[0].Shard != "new" {
		t.Errorf("the weight is %v, of %+v", h.counts[0], h.Keys())
	}
}
