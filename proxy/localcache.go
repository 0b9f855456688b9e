package proxy

import (
	"bytes"
	"hash/maphash"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/ringside-proxy/ringside/internal/resp"
)

// writeStripes lets every worker see at once that a key may have been written through this proxy, without waiting for
// the shard's invalidation. Each stripe counts the starts and ends of writes in its upper half, and those under way in its lower.
type writeStripes [stripeCount]atomic.Uint64

const stripeCount = 4096

func stripeOf(key []byte) int { return int(maphash.Bytes(keySeed, key) % stripeCount) }

func (w *writeStripes) begin(stripes []int) {
	for _, stripe := range stripes {
		w[stripe].Add(1<<32 + 1)
	}
}

func (w *writeStripes) end(stripes []int) {
	for _, stripe := range stripes {
		w[stripe].Add(1<<32 - 1)
	}
}

// localCache is a worker's copies of hot strings. It is filled by requests of its own on the tracked lanes,
// so that a client's commands keep their order on the shared ones. The zero value is ready.
type localCache struct {
	entries map[trackedKey]*localCopy
	bytes   int
	missed  *[missesKept]uint32 // hashes of the keys of recent misses
}

type localCopy struct {
	reply   []byte // in RESP3; nil while it is being fetched
	expires time.Duration
	writes  uint64 // the key's stripe before the fetch
}

const (
	copyOverhead = 160
	// largestCopy is the largest share of the cache that one value may take.
	largestCopy = 16
	missesKept  = 1 << 13
)

// missedBefore reports whether a key has missed of late, and notes that it has now. Fetching a copy costs the shard
// two more commands, which a key that is read once would never repay. A key has two places, so that two hot ones
// cannot keep pushing each other out.
func (cache *localCache) missedBefore(key []byte) bool {
	if cache.missed == nil {
		cache.missed = new([missesKept]uint32)
	}
	hash := maphash.Bytes(keySeed, key)
	place, mark := hash%missesKept, uint32(hash>>32)
	if cache.missed[place] == mark || cache.missed[place^1] == mark {
		return true
	}
	cache.missed[place^rand.Uint64N(2)] = mark
	return false
}

func (cache *localCache) get(w *worker, db int, key []byte) (reply []byte) {
	kept := cache.entries[trackedKey{db, string(key)}]
	if kept == nil || kept.reply == nil {
		return nil
	} else if w.loop.Now() >= kept.expires || kept.writes != w.proxy.writes[stripeOf(key)].Load() {
		cache.remove(trackedKey{db, string(key)})
		return nil
	}
	return kept.reply
}

func (cache *localCache) fill(w *worker, db int, key []byte, at target, life time.Duration) {
	limit := w.routing.Limits.LocalCache / len(w.proxy.workers)
	if len(key) > limit/largestCopy || !cache.missedBefore(key) {
		return
	}
	name, writes := trackedKey{db, string(key)}, w.proxy.writes[stripeOf(key)].Load()
	if old := cache.entries[name]; old != nil && w.loop.Now() < old.expires || uint32(writes) != 0 {
		return
	}
	l := w.trackedLink(db, at)
	if l == nil || l.prepare() != "" || l.state != linkReady || l.pending() > widestWindow {
		return
	}
	started := w.loop.Now()
	kept := &localCopy{expires: started + life, writes: writes}
	cache.remove(name)
	if cache.entries == nil {
		cache.entries = map[trackedKey]*localCopy{}
	}
	cache.entries[name] = kept
	cache.grow(len(key)+copyOverhead, limit)
	// A shard reports an expiry only once it notices it.
	l.ask(keyFrame("PTTL", key), func(reply []byte) {
		if left := integerOf(reply); left >= 0 && left < life.Milliseconds() {
			kept.expires = started + time.Duration(left)*time.Millisecond
		}
	})
	l.ask(keyFrame("GET", key), func(reply []byte) {
		// What cannot be kept leaves its empty entry, so that it is not fetched twice each time.
		if cache.entries[name] == kept && !resp.IsError(reply) && len(reply) <= limit/largestCopy {
			kept.reply = bytes.Clone(reply)
			cache.grow(len(reply), limit)
		}
	})
}

// grow evicts at random, which hot keys soon undo.
func (cache *localCache) grow(bytes, limit int) {
	cache.bytes += bytes
	for name := range cache.entries {
		if cache.bytes <= limit {
			return
		}
		cache.remove(name)
	}
}

func (cache *localCache) remove(name trackedKey) {
	if kept := cache.entries[name]; kept != nil {
		cache.bytes -= len(name.key) + copyOverhead + len(kept.reply)
		delete(cache.entries, name)
	}
}

func (cache *localCache) clear() { *cache = localCache{} }
