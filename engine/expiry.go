package engine

import (
	"bytes"
	"math"
)

var expiryCommands = map[string]handlerFunc{
	"expire":      expireCommand(inSeconds, "expire"),
	"pexpire":     expireCommand(inMilliseconds, "pexpire"),
	"expireat":    expireCommand(atSecond, "expireat"),
	"pexpireat":   expireCommand(atMillisecond, "pexpireat"),
	"ttl":         ttlCommand(inSeconds),
	"pttl":        ttlCommand(inMilliseconds),
	"expiretime":  ttlCommand(atSecond),
	"pexpiretime": ttlCommand(atMillisecond),
	"persist":     persistCommand,
}

// timeForm is a way to state when a key expires.
type timeForm struct {
	unit     int64 // milliseconds
	relative bool
}

var (
	inSeconds      = timeForm{1000, true}
	inMilliseconds = timeForm{1, true}
	atSecond       = timeForm{1000, false}
	atMillisecond  = timeForm{1, false}
)

// resolve returns the time in Unix milliseconds, and whether it fits.
func (f timeForm) resolve(e *Engine, amount int64) (int64, bool) {
	if amount > math.MaxInt64/f.unit || amount < math.MinInt64/f.unit {
		return 0, false
	}
	if f.relative {
		return addInt64(amount*f.unit, e.now())
	}
	return amount * f.unit, true
}

func invalidExpiry(name string) error {
	return failuref("ERR invalid expire time in '%s' command", name)
}

func expireCommand(form timeForm, name string) handlerFunc {
	return func(s *Session, args [][]byte) error {
		var ifNone, ifAny, ifLater, ifSooner bool
		p := parser{rest: args[3:]}
		for p.more() {
			switch option := p.peek(); string(p.word()) {
			case "nx":
				ifNone = true
			case "xx":
				ifAny = true
			case "gt":
				ifLater = true
			case "lt":
				ifSooner = true
			default:
				return failuref("ERR Unsupported option %s", option)
			}
		}
		p.require(!ifNone || countTrue(ifAny, ifLater, ifSooner) == 0, "ERR NX and XX, GT or LT options at the same time are not compatible")
		p.require(!ifLater || !ifSooner, "ERR GT and LT options at the same time are not compatible")
		p.rest = args[2:]
		at, fits := form.resolve(s.engine, p.int64())
		if p.err != nil {
			return p.err
		} else if !fits {
			return invalidExpiry(name)
		}
		found := s.findToWrite(args[1])
		if !found.Exists() {
			s.int(0)
			return nil
		}
		old := found.ExpireAt()
		refused := ifNone && old != 0 || ifAny && old == 0 || ifLater && (old == 0 || at <= old) || ifSooner && old != 0 && at >= old
		if !refused {
			s.setExpiry(args[1], found, at)
		}
		s.flag(!refused)
		return nil
	}
}

// isPast reports whether a key that is given this expiry goes at once.
func (s *Session) isPast(at int64) bool { return !s.origin.replays() && at <= s.engine.now() }

func (s *Session) setExpiry(key []byte, found entry, at int64) {
	if s.isPast(at) {
		s.remove(key, found)
		s.replicate("DEL", key)
		return
	}
	s.db.SetExpiry(found, max(at, 1))
	s.modified(key, eventGeneric, "expire")
	s.replicate("PEXPIREAT", key, decimal(at))
}

func ttlCommand(form timeForm) handlerFunc {
	return func(s *Session, args [][]byte) error {
		found := s.inspect(args[1])
		switch {
		case !found.Exists():
			s.int(-2)
		case found.ExpireAt() == 0:
			s.int(-1)
		default:
			at := found.ExpireAt()
			if form.relative {
				at = max(at-s.engine.now(), 0)
			}
			s.int64(int64((uint64(at) + uint64(form.unit/2)) / uint64(form.unit)))
		}
		return nil
	}
}

func persistCommand(s *Session, args [][]byte) error {
	s.flag(s.persist(args[1], s.findToWrite(args[1])))
	return nil
}

func (s *Session) persist(key []byte, found entry) bool {
	if !found.Exists() || found.ExpireAt() == 0 {
		return false
	}
	s.db.SetExpiry(found, 0)
	s.modified(key, eventGeneric, "persist")
	return true
}

// mayRemoveKeys reports whether the engine may expire and evict keys of its own accord. A replica leaves that to its
// primary, and a pause promises that the data stands still.
func (e *Engine) mayRemoveKeys() bool { return e.replication.link == nil && !e.pause.active }

// expire deletes a key whose time has passed.
func (e *Engine) expire(db *database, found entry, key []byte) {
	e.stats.expired++
	e.discard(db, found, key, eventExpired, "expired")
}

// discard deletes a key that no command asked to delete. Key must not lie in the entry.
func (e *Engine) discard(db *database, found entry, key []byte, class eventClass, event string) {
	db.Delete(found)
	e.touch(db, key)
	e.notify(db, class, event, key)
	// Whatever a script has asked for, the log and the replicas have no other way to learn of this.
	logMuted, replicasMuted := e.toLog.muted, e.toReplicas.muted
	e.toLog.muted, e.toReplicas.muted = false, false
	e.record(db, "DEL", [][]byte{key})
	e.toLog.muted, e.toReplicas.muted = logMuted, replicasMuted
}

// expirySample is how many keys of a database one step of active expiry looks at in each of two ways.
const expirySample = 128

// expireSome looks at a few keys with an expiry in each database, and reports whether so many of them had expired that
// it pays to go on. A sweep reaches every key in the end. It can spend minutes among long-lived ones, so chance finds
// those that pile up elsewhere meanwhile.
func (e *Engine) expireSome() (more bool) {
	if !e.mayRemoveKeys() || e.config.activeExpiryOff {
		return false
	}
	for db := range e.usedDatabases {
		more = e.expireAmong(db, db.sweep) || more
		if db.Expiring() > expirySample {
			more = e.expireAmong(db, db.RandomExpiring) || more
		}
	}
	return more
}

// sweep returns the next key with an expiry. Going down, the key that takes a deleted one's place has been seen already.
func (db *database) sweep() entry {
	if db.expiryCursor--; db.expiryCursor < 0 || db.expiryCursor >= db.Expiring() {
		db.expiryCursor = db.Expiring() - 1
	}
	return db.ExpiringAt(db.expiryCursor)
}

// expireAmong looks at one sample of keys, and reports whether more than a tenth had expired.
func (e *Engine) expireAmong(db *database, next func() entry) bool {
	now, sample := e.now(), min(db.Expiring(), expirySample)
	var expired int
	var totalTTL float64
	for range sample {
		if found := next(); found.ExpireAt() < now {
			e.expire(db, found, bytes.Clone(db.Key(found)))
			e.emitEffects()
			expired++
		} else {
			totalTTL += float64(found.ExpireAt() - now)
		}
	}
	if db.averageTTL = 0; expired < sample {
		db.averageTTL = int64(totalTTL / float64(sample-expired))
	}
	return expired*10 > sample
}
