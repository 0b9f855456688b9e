package engine

import "github.com/ringside-proxy/ringside/engine/internal/keyspace"

// Commands find, store and delete keys through these, which see to expiry, statistics, snapshots and those who watch.

// expired reports whether a key's time has passed. For commands that are replayed it never has: their source
// says when a key goes.
func (s *Session) expired(found entry) bool {
	at := found.ExpireAt()
	return at != 0 && at < s.engine.now() && !s.origin.replays()
}

// peek finds a key for reading, and does not count that as a use of it.
func (s *Session) peek(key []byte) entry {
	found := s.db.Find(key)
	if !found.Exists() || !s.expired(found) {
		return found
	}
	if s.engine.mayRemoveKeys() {
		s.engine.expire(s.db, found, key)
	}
	return entry{}
}

// inspect is peek, counted as a hit or a miss.
func (s *Session) inspect(key []byte) entry {
	found := s.peek(key)
	if found.Exists() {
		s.engine.stats.hits++
	} else {
		s.engine.stats.misses++
		s.notify(eventKeyMiss, "keymiss", key)
	}
	return found
}

// find finds a key for reading.
func (s *Session) find(key []byte) entry {
	found := s.inspect(key)
	if found.Exists() && !s.noTouch && s.engine.config.policy.order != byModification {
		s.engine.markUsed(found)
	}
	return found
}

// findToWrite finds a key for writing. If the result does not exist, the keyspace really lacks the key.
func (s *Session) findToWrite(key []byte) entry { return s.findToWriteIn(s.db, key) }

func (s *Session) findToWriteIn(db *database, key []byte) entry {
	found := db.Find(key)
	switch {
	case !found.Exists():
	case s.expired(found):
		s.engine.expire(db, found, key)
		return entry{}
	case !s.noTouch:
		s.engine.markUsed(found)
	}
	return found
}

// stringIn returns the string that a key holds, which is empty if the key is missing.
func (s *Session) stringIn(found entry) ([]byte, error) {
	switch {
	case !found.Exists():
		return nil, nil
	case !found.IsString():
		return nil, errWrongType
	}
	return s.db.Bytes(found), nil
}

// valueIn returns the value that a key holds, or absent if the key is missing.
func valueIn[V keyspace.Value](db *database, found entry, absent V) (V, error) {
	if !found.Exists() {
		return absent, nil
	}
	value, ok := db.Value(found).(V)
	if !ok {
		return absent, errWrongType
	}
	return value, nil
}

// read returns a key's value for reading. A missing key reads as absent, an empty value that all share.
func read[V keyspace.Value](s *Session, key []byte, absent V) (V, error) {
	return valueIn(s.db, s.find(key), absent)
}

// change returns a key's value for writing. If the key is missing it returns absent, which must not be changed.
func change[V keyspace.Value](s *Session, key []byte, absent V) (V, entry, error) {
	found := s.findToWrite(key)
	value, err := valueIn(s.db, found, absent)
	if s.engine.snapshot != nil && found.Exists() && err == nil {
		found = s.engine.snapshot.detach(s.db, found, key)
		value, err = valueIn(s.db, found, absent)
	}
	return value, found, err
}

// obtain is change for a command that creates a missing key, and then always adds to it.
func obtain[V keyspace.Value](s *Session, key []byte, absent V) (V, entry, error) {
	value, found, err := change(s, key, absent)
	if !found.Exists() {
		value, found = create(s, key, absent)
	}
	return value, found, err
}

// create gives a missing key an empty value of absent's type.
func create[V keyspace.Value](s *Session, key []byte, absent V) (V, entry) {
	value := absent.Clone()
	return value.(V), s.putValue(entry{}, key, value, 0)
}

// putString makes key hold a string. Old is what findToWrite returned.
func (s *Session) putString(old entry, key, value []byte, expireAt int64) (stored entry) {
	if s.engine.snapshot == nil {
		stored = s.db.OverwriteString(old, key, value, expireAt)
	} else {
		stored = s.db.PutString(old, key, value, expireAt)
	}
	if !old.Exists() {
		s.added(s.db, stored, key)
	}
	return stored
}

func (s *Session) putValue(old entry, key []byte, value keyspace.Value, expireAt int64) entry {
	stored := s.db.PutValue(old, key, value, expireAt)
	if !old.Exists() {
		s.added(s.db, stored, key)
	}
	return stored
}

func (s *Session) added(db *database, stored entry, key []byte) {
	stored.SetAccess(s.engine.firstUse())
	s.engine.notify(db, eventNew, "new", key)
}

// editString returns a key's string, padded with zeros to length, to be changed in place. It creates a missing key.
func (s *Session) editString(found entry, key []byte, length int) []byte {
	if !found.Exists() {
		found = s.putString(found, key, nil, 0)
	} else if s.engine.snapshot != nil {
		found = s.engine.snapshot.detach(s.db, found, key)
	}
	return s.db.Bytes(s.db.Edit(found, length))
}

// modified tells everyone concerned that the running command has written to key.
func (s *Session) modified(key []byte, class eventClass, event string) {
	s.engine.changes++
	s.engine.touch(s.db, key)
	s.notify(class, event, key)
}

// updated is modified for a value that was changed in place.
func (s *Session) updated(key []byte, found entry, class eventClass, event string) {
	s.db.Recount(found)
	s.modified(key, class, event)
}

// shrunk is updated for a collection that has lost elements, and which goes if none is left.
func (s *Session) shrunk(key []byte, found entry, left int, class eventClass, event string) {
	if left > 0 {
		s.updated(key, found, class, event)
		return
	}
	s.db.Delete(found)
	s.modified(key, class, event)
	s.notify(eventGeneric, "del", key)
}

// remove deletes a key that exists.
func (s *Session) remove(key []byte, found entry) {
	s.db.Delete(found)
	s.modified(key, eventGeneric, "del")
}

// storeResult makes key hold the result of a command such as SUNIONSTORE, and replies with its length.
func (s *Session) storeResult(key []byte, value keyspace.Value, length int, class eventClass, event string) {
	if old := s.findToWrite(key); length > 0 {
		s.putValue(old, key, value, 0)
		s.modified(key, class, event)
	} else if old.Exists() {
		s.remove(key, old)
	}
	s.int(length)
}

// touch tells the clients that watch, cache or wait for a key that it has changed.
func (e *Engine) touch(db *database, key []byte) {
	if len(db.watchers) > 0 {
		db.touchWatchers(key)
	}
	if len(db.waiters) > 0 {
		e.markReady(db, key)
	}
	if e.tracking.sessions > 0 {
		e.invalidate(key)
	}
}
