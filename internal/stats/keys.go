package stats

import (
	"cmp"
	"math"
	"slices"
	"time"
)

const (
	// MaxKey is the most of a key's name that is kept.
	MaxKey = 256
	// HalfLife is the time in which the weight of past samples halves.
	HalfLife = 10 * time.Second
)

// Key is a key with a measure of it.
type Key struct {
	Name  string
	Shard string
	Value float64 // requests a second for a hot key; bytes for a big reply
}

// HotKeys finds the most requested keys in fixed memory, by the Space-Saving algorithm of Metwally, Agrawal and El Abbadi.
// The zero value is ready.
type HotKeys struct {
	index   map[string]int
	keys    []Key
	counts  []float32 // never below the truth
	errors  []float32 // by at most this much
	seconds float64   // that the counts cover, decayed as they are
}

const hotKeysKept = 512

// Add counts weight requests for key.
func (h *HotKeys) Add(key []byte, shard string, weight int) {
	key = key[:min(len(key), MaxKey)]
	i, known := h.index[string(key)]
	if !known {
		if h.index == nil {
			h.index = map[string]int{}
		}
		if i = len(h.keys); i < hotKeysKept {
			h.keys, h.counts, h.errors = append(h.keys, Key{}), append(h.counts, 0), append(h.errors, 0)
		} else {
			i = leastOf(h.counts)
			delete(h.index, h.keys[i].Name)
		}
		h.keys[i], h.errors[i] = Key{Name: string(key)}, h.counts[i]
		h.index[h.keys[i].Name] = i
	}
	h.keys[i].Shard = shard // a reshard can move it
	h.counts[i] += float32(weight)
}

func leastOf(counts []float32) (least int) {
	lowest := counts[0]
	for i, count := range counts {
		if count < lowest {
			least, lowest = i, count
		}
	}
	return least
}

// Age records that time has passed.
func (h *HotKeys) Age(elapsed time.Duration) {
	kept := math.Exp2(-elapsed.Seconds() / HalfLife.Seconds())
	h.seconds = (h.seconds + elapsed.Seconds()) * kept
	for i := range h.counts {
		h.counts[i] *= float32(kept)
		h.errors[i] *= float32(kept)
	}
}

// Keys returns each key with the rate that it is sure to have.
func (h *HotKeys) Keys() []Key {
	var keys []Key
	for i, key := range h.keys {
		if key.Value = float64(h.counts[i]-h.errors[i]) / max(h.seconds, 1); key.Value >= 0.01 {
			keys = append(keys, key)
		}
	}
	return keys
}

// Shown is the length of each list in a Snapshot.
const Shown = 32

// Top merges the entries of each key with combine, and returns the largest, largest first.
func Top(keys []Key, combine func(a, b float64) float64) []Key {
	var merged []Key
	positions := map[string]int{}
	for _, key := range keys {
		if i, seen := positions[key.Name]; seen {
			merged[i].Value = combine(merged[i].Value, key.Value)
		} else {
			positions[key.Name], merged = len(merged), append(merged, key)
		}
	}
	slices.SortStableFunc(merged, func(a, b Key) int { return cmp.Compare(b.Value, a.Value) })
	return merged[:min(len(merged), Shown)]
}
