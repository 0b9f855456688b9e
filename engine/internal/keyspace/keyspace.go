// Package keyspace is one database's map from keys to values. It knows nothing of commands or clocks, and is not
// safe for concurrent use.
//
// A key, its expiry and a short string are one record in a page that holds no pointers, so the garbage collector
// never looks at them. The table is a linear hash of four-byte references to records: it grows and shrinks by one
// bucket at a time, and there is never a second table or a rehash.
package keyspace

import (
	"encoding/binary"
	"hash/maphash"
	"math/rand/v2"
)

// maxInline is the longest string kept in its record, whatever the key.
const maxInline = maxRecord - headerSize - expirySize - longKey

// Keyspace maps keys to strings and Values.
type Keyspace struct {
	seed     maphash.Seed
	buckets  array[bucket]
	overflow slots[bucket]
	count    int
	touched  byte // keeps loads that only warm the cache from being optimised away

	boxes      slots[box]
	boxedBytes int
	expiring   array[ref] // every key with an expiry, in no order

	walk           *Walk
	stamp          uint8 // of the latest walk, already shifted
	abandonedWalks int   // since the last complete one
	released       bool

	arena arena
}

// New returns an empty Keyspace. Release must be called when it is no longer needed.
func New() *Keyspace {
	// Each has its own seed: with a shared one, keys copied in scan order would crowd into a few buckets.
	k := &Keyspace{seed: maphash.MakeSeed()}
	k.buckets.paged, k.overflow.paged = true, true
	return k
}

// Release frees all keys, once a Walk in progress has no more need of them. The Keyspace must not be used again.
func (k *Keyspace) Release() {
	if k.released = true; k.walk != nil {
		return
	}
	const freedAtOnce = 256
	pages, buckets, overflow := k.arena.pages, k.buckets, k.overflow.array
	*k = Keyspace{}
	if len(pages) > freedAtOnce {
		go free(pages, buckets, overflow)
	} else {
		free(pages, buckets, overflow)
	}
}

func free(pages []page, buckets, overflow array[bucket]) {
	for i := range pages {
		pages[i].drop()
	}
	buckets.truncate(0)
	overflow.truncate(0)
}

// Len returns the number of keys, expired ones included.
func (k *Keyspace) Len() int { return k.count }

// Expiring returns the number of keys that have an expiry.
func (k *Keyspace) Expiring() int { return int(k.expiring.length) }

// ExpiringAt returns one of the keys that have an expiry. Removing one moves the last into its place.
func (k *Keyspace) ExpiringAt(i int) Entry { return k.entry(*k.expiring.at(uint32(i))) }

// RandomExpiring returns a random key among those that have an expiry.
func (k *Keyspace) RandomExpiring() Entry {
	if k.expiring.length == 0 {
		return Entry{}
	}
	return k.ExpiringAt(rand.IntN(k.Expiring()))
}

// MemoryUsage returns the bytes that keys, values and the table take.
func (k *Keyspace) MemoryUsage() int {
	return k.arena.used + k.boxedBytes + (int(k.buckets.length)+k.overflow.live())*bucketSize + 4*k.Expiring()
}

// Full reports whether the records have nearly used up the 32 GiB that a reference can address.
func (k *Keyspace) Full() bool { return len(k.arena.pages)-len(k.arena.vacant) > maxPages-maxPages/16 }

// PutString makes key hold a copy of value. Old is what Find returned for key. An expireAt of 0 means never.
func (k *Keyspace) PutString(old Entry, key, value []byte, expireAt int64) Entry {
	if len(value) > maxInline {
		return k.putBoxed(old, key, newBlob(value), 0, expireAt)
	}
	k.dropValue(old)
	return k.put(old, key, value, 0, expireAt)
}

// OverwriteString is PutString for a caller that knows that nobody still reads the old string. A long string of about
// the same length then takes its memory.
func (k *Keyspace) OverwriteString(old Entry, key, value []byte, expireAt int64) Entry {
	if len(value) > maxInline && old.Exists() && old.IsString() && old.boxed() {
		if b := k.blobAt(old.valueBox()); len(value) <= cap(b.data) && len(value) >= cap(b.data)-cap(b.data)/4 {
			k.WillChange(old)
			b.data = append(b.data[:0], value...)
			return k.putBoxed(old, key, b, 0, expireAt)
		}
	}
	return k.PutString(old, key, value, expireAt)
}

// PutValue makes key hold value, as PutString does.
func (k *Keyspace) PutValue(old Entry, key []byte, value Value, expireAt int64) Entry {
	return k.putBoxed(old, key, value, flagCollection, expireAt)
}

func (k *Keyspace) putBoxed(old Entry, key []byte, value Value, flags byte, expireAt int64) Entry {
	k.dropValue(old)
	var index [boxRefSize]byte
	binary.LittleEndian.PutUint32(index[:], k.addBox(value))
	return k.put(old, key, index[:], flags|flagBoxed, expireAt)
}

func (k *Keyspace) dropValue(e Entry) {
	if e.Exists() {
		if k.WillChange(e); e.boxed() {
			k.removeBox(e.valueBox())
		}
	}
}

// put writes a record, in the place of old if it fits. Key and payload may lie in old.
func (k *Keyspace) put(old Entry, key, payload []byte, flags byte, expireAt int64) Entry {
	size := headerSize + len(key) + len(payload)
	if len(key) >= longKey {
		size += boxRefSize - len(key)
	}
	if expireAt != 0 {
		flags |= flagExpires
		size += expirySize
	}
	e := old
	if _, cellSize := classOf(size); len(old.record) != cellSize || (old.record[0]^flags)&flagExpires != 0 {
		e = k.newRecord(old, key, flags, size)
	}
	e.record[0] = flags | k.stamp
	binary.LittleEndian.PutUint16(e.record[2:], uint16(len(payload)))
	if expireAt != 0 {
		binary.LittleEndian.PutUint64(e.record[headerSize:], uint64(expireAt))
	}
	copy(e.record[e.valueOffset():], payload)
	if !old.Exists() {
		k.link(k.hash(key), e.ref)
	} else if e.ref != old.ref {
		k.replace(old, e)
	}
	if flags&flagExpires != 0 && (e.ref != old.ref) && e.position() == noPosition {
		e.setPosition(k.expiring.push(e.ref))
	}
	return e
}

// noPosition marks a new record that is not yet in Keyspace.expiring.
const noPosition = 1<<32 - 1

// newRecord allocates a record and gives it its key, and the access word of old.
func (k *Keyspace) newRecord(old Entry, key []byte, flags byte, size int) Entry {
	e := k.arena.allocate(size)
	e.record[0], e.record[1] = flags, byte(min(len(key), longKey))
	if flags&flagExpires != 0 {
		e.setPosition(noPosition)
	}
	if e.SetAccess(0); old.Exists() {
		e.SetAccess(old.Access())
	}
	switch place := e.record[e.keyOffset():]; {
	case len(key) < longKey:
		copy(place, key)
	case old.Exists():
		binary.LittleEndian.PutUint32(place, old.keyBox())
	default:
		binary.LittleEndian.PutUint32(place, k.addBox(newBlob(key)))
	}
	return e
}

// replace points everything that refers to old at e, and frees old's record.
func (k *Keyspace) replace(old, e Entry) {
	b, i := k.slotOf(k.hash(k.Key(e)), old.ref)
	b.refs[i] = e.ref
	if old.record[0]&e.record[0]&flagExpires != 0 {
		e.setPosition(old.position())
		*k.expiring.at(e.position()) = e.ref
	} else {
		k.stopExpiring(old)
	}
	k.arena.release(old)
}

func (k *Keyspace) stopExpiring(e Entry) {
	if e.record[0]&flagExpires != 0 {
		last := k.ExpiringAt(k.Expiring() - 1)
		last.setPosition(e.position())
		*k.expiring.at(e.position()) = last.ref
		k.expiring.truncate(k.expiring.length - 1)
	}
}

// Delete removes a key that exists.
func (k *Keyspace) Delete(e Entry) {
	k.dropValue(e)
	k.unlink(k.hash(k.Key(e)), e.ref)
	k.stopExpiring(e)
	if e.record[1] == longKey {
		k.removeBox(e.keyBox())
	}
	k.arena.release(e)
}

const valueFlags = flagBoxed | flagCollection | flagEdited

// SetExpiry changes when a key that exists expires; 0 means never.
func (k *Keyspace) SetExpiry(e Entry, expireAt int64) Entry {
	k.WillChange(e)
	return k.put(e, k.Key(e), e.payload(), e.record[0]&valueFlags, expireAt)
}

// Move gives the value and expiry of e to key in another Keyspace or this one, without copying a long value, and
// deletes e. Key must not exist there.
func (k *Keyspace) Move(e Entry, to *Keyspace, key []byte) Entry {
	k.WillChange(e)
	var moved Entry
	if flags := e.record[0] & valueFlags; e.boxed() {
		moved = to.putBoxed(Entry{}, key, k.boxes.at(e.valueBox()).value, flags, e.ExpireAt())
	} else {
		moved = to.put(Entry{}, key, e.payload(), flags, e.ExpireAt())
	}
	moved.SetAccess(e.Access())
	k.Delete(e)
	return moved
}

// Edit pads the string in e with zeros to at least length bytes, for the caller to change through Bytes.
func (k *Keyspace) Edit(e Entry, length int) Entry {
	k.WillChange(e)
	data := k.Bytes(e)
	switch {
	case length <= len(data):
	case e.boxed():
		k.blobAt(e.valueBox()).data = append(data, make([]byte, length-len(data))...)
		k.Recount(e)
	case length > maxInline:
		grown := make([]byte, length)
		copy(grown, data)
		e = k.putBoxed(e, k.Key(e), &blob{grown}, 0, e.ExpireAt())
	case e.valueOffset()+length <= len(e.record):
		binary.LittleEndian.PutUint16(e.record[2:], uint16(length))
		clear(e.payload()[len(data):])
	default:
		var grown [maxInline]byte
		copy(grown[:], data)
		e = k.put(e, k.Key(e), grown[:length], 0, e.ExpireAt())
	}
	e.record[0] |= flagEdited
	return e
}

// Compact empties one thinly used page into others, and reports whether there was one. It invalidates every Entry.
func (k *Keyspace) Compact() bool {
	number := k.arena.sparsePage()
	if number == 0 {
		return false
	}
	p := k.arena.pages[number]
	if p.used == 0 {
		index, _ := classOf(int(p.cellSize))
		k.arena.removePage(&k.arena.classes[index], number)
	}
	for offset, left := 0, p.used; left > 0; offset += int(p.cellSize) {
		old := k.entry(ref(number<<offsetBits | uint32(offset/alignment)))
		if binary.LittleEndian.Uint16(old.record[2:]) != freeMark {
			e := k.arena.allocate(len(old.record))
			copy(e.record, old.record)
			k.replace(old, e)
			left--
		}
	}
	return true
}
