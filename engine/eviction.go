package engine

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// evictionOrder is what a policy judges keys by.
type evictionOrder uint8

const (
	byNothing evictionOrder = iota // noeviction
	byRecency
	byFrequency
	byModification
	byChance
	byExpiry
)

// policy is a value of maxmemory-policy.
type policy struct {
	order    evictionOrder
	volatile bool // only keys with an expiry are evicted
}

var policies = []choice[policy]{
	{"volatile-lru", policy{byRecency, true}}, {"volatile-lfu", policy{byFrequency, true}},
	{"volatile-lrm", policy{byModification, true}}, {"volatile-random", policy{byChance, true}},
	{"volatile-ttl", policy{byExpiry, true}}, {"allkeys-lru", policy{order: byRecency}},
	{"allkeys-lfu", policy{order: byFrequency}}, {"allkeys-lrm", policy{order: byModification}},
	{"allkeys-random", policy{order: byChance}}, {"noeviction", policy{}},
}

// A key's access word holds Engine.clock at its last use. Under an LFU policy its low byte is instead a counter
// that grows with the logarithm of the uses, and decays by the time that the other bytes tell.
const (
	clockTick        = 10 * time.Millisecond // the word wraps after 497 days
	counterMask      = 0xff
	initialFrequency = 5
)

func (e *Engine) setClock(now time.Time) {
	e.clock = uint32(now.UnixMilli() / clockTick.Milliseconds())
}

// since returns the time that has passed since a reading of the clock.
func (e *Engine) since(clock uint32) time.Duration {
	const backwards = math.MaxUint32 - uint32(time.Hour/clockTick) // the system's clock was set back
	if ticks := e.clock - clock; ticks < backwards {
		return time.Duration(ticks) * clockTick
	}
	return 0
}

func (e *Engine) firstUse() uint32 {
	if e.config.policy.order == byFrequency {
		return e.clock&^counterMask | initialFrequency
	}
	return e.clock
}

func (e *Engine) markUsed(found entry) {
	if e.config.policy.order == byFrequency {
		e.countUse(found)
	} else {
		found.SetAccess(e.clock)
	}
}

func (e *Engine) countUse(found entry) {
	counter := e.frequency(found)
	odds := uint64(max(counter-initialFrequency, 0))*uint64(e.config.lfuLogFactor) + 1
	if counter < counterMask && rand.Uint64N(odds) == 0 {
		counter++
	}
	found.SetAccess(e.clock&^counterMask | uint32(counter))
}

// frequency returns a key's LFU counter, less one for each period of decay that has begun since its last use.
func (e *Engine) frequency(found entry) int {
	const ticksPerMinute = uint32(time.Minute / clockTick)
	counter, last := int(found.Access()&counterMask), found.Access()&^counterMask
	if now := e.clock &^ counterMask; e.config.lfuDecayMinutes > 0 && now != last {
		minutes := e.since(last)/time.Minute + time.Duration(countTrue(now%ticksPerMinute < last%ticksPerMinute))
		counter -= int(minutes) / e.config.lfuDecayMinutes
	}
	return max(counter, 0)
}

// restoreUse gives a key the idle time in seconds, or the frequency, that it had elsewhere. -1 is unknown.
func (e *Engine) restoreUse(found entry, idle int64, frequency int) {
	const longest = 400 * 24 * 3600
	switch byCounter := e.config.policy.order == byFrequency; {
	case byCounter && frequency >= 0:
		found.SetAccess(e.clock&^counterMask | uint32(frequency))
	case !byCounter && idle >= 0:
		found.SetAccess(e.clock - uint32(min(idle, longest)*int64(time.Second/clockTick)))
	}
}

const policySwitchNote = " Please note that when switching between policies at runtime LRU and LFU data will take some time to adjust."

func replyIdleTime(s *Session, found entry) error {
	if s.engine.config.policy.order == byFrequency {
		return failure("ERR An LFU maxmemory policy is selected, idle time not tracked." + policySwitchNote)
	}
	s.int(int(s.engine.since(found.Access()) / time.Second))
	return nil
}

func replyFrequency(s *Session, found entry) error {
	if s.engine.config.policy.order != byFrequency {
		return failure("ERR An LFU maxmemory policy is not selected, access frequency not tracked." + policySwitchNote)
	}
	s.int(s.engine.frequency(found))
	return nil
}

// usedMemory returns the bytes that count against maxmemory.
func (e *Engine) usedMemory() int64 {
	const baseline = 16 << 10 // an empty engine's own structures
	used := int64(baseline)
	for i := range e.databases {
		if keys := e.databases[i].Keyspace; keys != nil {
			used += int64(keys.MemoryUsage())
		}
	}
	return used
}

func (e *Engine) overMemory() bool {
	return e.config.maxMemory > 0 && e.usedMemory() > e.config.maxMemory
}

const (
	// evictionPoolSize is how many good victims are remembered from one eviction to the next.
	evictionPoolSize = 16
	// evictionBatch is the most keys that one command waits to see evicted beyond making up for the last command's
	// writes. After the limit has been lowered, maintenance evicts the rest.
	evictionBatch = 512
)

// eviction holds the best victims that sampling has found so far, the best last.
type eviction struct {
	pool  []victim
	level int64 // the memory in use when eviction last stopped short of the limit, or the limit changed
}

type victim struct {
	merit  uint64
	db     *database
	key    []byte
	access uint32
}

// makeRoom evicts keys while memory is over the limit, and reports whether writes may go on.
func (e *Engine) makeRoom() bool {
	if !e.mayRemoveKeys() || !e.overMemory() { // a replica follows its primary, and a pause holds writes back
		return true
	}
	if e.config.policy.order == byNothing {
		return false
	}
	defer e.finishUnit()
	for evicted := 0; e.overMemory() && (evicted < evictionBatch || e.usedMemory() > e.eviction.level); evicted++ {
		db, found := e.chooseVictim()
		if !found.Exists() {
			return false
		}
		e.stats.evicted++
		e.discard(db, found, bytes.Clone(db.Key(found)), eventEvicted, "evicted")
		e.emitEffects()
	}
	e.eviction.level = e.usedMemory()
	return true
}

// sampleKey draws a key that the policy may evict, each as likely as any other.
func (e *Engine) sampleKey() (*database, entry) {
	size, draw := (*database).Len, (*database).Random
	if e.config.policy.volatile {
		size, draw = (*database).Expiring, (*database).RandomExpiring
	}
	var chosen *database
	total := 0
	for db := range e.usedDatabases {
		if n := size(db); n > 0 {
			if total += n; chosen == nil || rand.IntN(total) < n {
				chosen = db
			}
		}
	}
	if chosen == nil {
		return nil, entry{}
	}
	return chosen, draw(chosen)
}

func (e *Engine) chooseVictim() (*database, entry) {
	if e.config.policy.order == byChance {
		return e.sampleKey()
	}
	for {
		for range e.config.evictionSamples {
			db, found := e.sampleKey()
			if !found.Exists() {
				return nil, found
			}
			e.eviction.offer(e.merit(found), db, found)
		}
		for pool := &e.eviction.pool; len(*pool) > 0; {
			best := (*pool)[len(*pool)-1]
			*pool = (*pool)[:len(*pool)-1]
			// A key that has been used since it was sampled has earned its place again.
			found := best.db.Find(best.key)
			if found.Exists() && found.Access() == best.access && (!e.config.policy.volatile || found.ExpireAt() != 0) {
				return best.db, found
			}
		}
	}
}

// merit is higher for a key that is better to evict.
func (e *Engine) merit(found entry) uint64 {
	switch e.config.policy.order {
	case byFrequency:
		return uint64(counterMask - e.frequency(found))
	case byExpiry:
		return math.MaxUint64 - uint64(found.ExpireAt())
	}
	return uint64(e.since(found.Access()))
}

func (v *eviction) offer(merit uint64, db *database, found entry) {
	at := 0
	for at < len(v.pool) && v.pool[at].merit < merit {
		at++
	}
	var spare []byte
	if len(v.pool) == evictionPoolSize {
		if at == 0 {
			return
		}
		spare, at = reuse(v.pool[0].key), at-1
		v.pool = slices.Delete(v.pool, 0, 1)
	}
	v.pool = slices.Insert(v.pool, at, victim{merit, db, append(spare, db.Key(found)...), found.Access()})
}
