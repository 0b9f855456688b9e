package keyspace

import (
	"encoding/binary"
	"hash/maphash"
	"math/bits"
	"math/rand/v2"
)

const (
	bucketSlots = 12
	bucketSize  = 64
	growLoad    = 8 // keys per bucket above which one bucket is split
	shrinkLoad  = 4 // and below which two are merged
)

// bucket is one cache line. A chain of buckets is filled from its start, with no gaps.
type bucket struct {
	tags [bucketSlots]uint8 // a byte of each key's hash; 0 in an empty slot
	next uint32             // index in overflow plus one, or 0
	refs [bucketSlots]ref
}

// matches returns a bit for each slot whose tag is tag.
func (b *bucket) matches(tag uint8) uint {
	const ones, low = 0x0101010101010101, 0x7f7f7f7f7f7f7f7f
	const gather = 0x0102040810204080 // moves the lowest bit of each byte into the top byte
	x := binary.LittleEndian.Uint64(b.tags[:]) ^ ones*uint64(tag)
	y := binary.LittleEndian.Uint64(b.tags[4:]) ^ ones*uint64(tag)
	x, y = ^(x&low+low|x|low)>>7, ^(y&low+low|y|low)>>7
	return uint(x*gather>>56 | y*gather>>56<<4)
}

func (b *bucket) count() int { return bits.TrailingZeros(b.matches(0) | 1<<bucketSlots) }

func tagOf(hash uint64) uint8 { return max(uint8(hash>>56), 1) }

func (k *Keyspace) hash(key []byte) uint64 { return maphash.Bytes(k.seed, key) }

// home returns the bucket for a hash, and the mask of the bits that chose it.
func (k *Keyspace) home(hash uint64) (index, mask uint32) {
	mask = 1<<bits.Len32(k.buckets.length-1) - 1
	if uint32(hash)&mask >= k.buckets.length {
		mask >>= 1
	}
	return uint32(hash) & mask, mask
}

func (k *Keyspace) chain(hash uint64) *bucket {
	index, _ := k.home(hash)
	return k.buckets.at(index)
}

func (k *Keyspace) following(b *bucket) *bucket {
	if b.next == 0 {
		return nil
	}
	return k.overflow.at(b.next - 1)
}

// Find returns the entry for key, expired or not.
func (k *Keyspace) Find(key []byte) Entry {
	if k.count == 0 {
		return Entry{}
	}
	hash := k.hash(key)
	for b := k.chain(hash); b != nil; b = k.following(b) {
		for m := b.matches(tagOf(hash)); m != 0; m &= m - 1 {
			if e := k.entry(b.refs[bits.TrailingZeros(m)]); string(k.Key(e)) == string(key) {
				return e
			}
		}
	}
	return Entry{}
}

// slotOf returns where the table refers to r.
func (k *Keyspace) slotOf(hash uint64, r ref) (*bucket, int) {
	for b := k.chain(hash); ; b = k.following(b) {
		for m := b.matches(tagOf(hash)); m != 0; m &= m - 1 {
			if i := bits.TrailingZeros(m); b.refs[i] == r {
				return b, i
			}
		}
	}
}

func (k *Keyspace) link(hash uint64, r ref) {
	if k.count >= int(k.buckets.length)*growLoad {
		k.split()
	}
	k.place(hash, r)
	k.count++
}

func (k *Keyspace) place(hash uint64, r ref) {
	b := k.lastOfChain(hash)
	if i := b.count(); i < bucketSlots {
		b.tags[i], b.refs[i] = tagOf(hash), r
		return
	}
	next := k.overflow.add(bucket{tags: [bucketSlots]uint8{tagOf(hash)}, refs: [bucketSlots]ref{r}})
	k.lastOfChain(hash).next = next + 1 // b may have moved
}

func (k *Keyspace) lastOfChain(hash uint64) *bucket {
	b := k.chain(hash)
	for b.next != 0 {
		b = k.following(b)
	}
	return b
}

func (k *Keyspace) unlink(hash uint64, r ref) {
	hole, i := k.slotOf(hash, r)
	var previous *bucket
	last := k.chain(hash)
	for last.next != 0 {
		previous, last = last, k.following(last)
	}
	j := last.count() - 1
	hole.tags[i], hole.refs[i] = last.tags[j], last.refs[j]
	last.tags[j] = 0
	if j == 0 && previous != nil {
		k.overflow.remove(previous.next - 1)
		previous.next = 0
	}
	k.count--
	// Two merges for each removal let a table that Reserve made too large catch up.
	for i := 0; i < 2 && k.buckets.length > 1 && k.count < int(k.buckets.length)*shrinkLoad; i++ {
		k.merge()
	}
}

// appendChain appends the references in a chain.
func (k *Keyspace) appendChain(refs []ref, b *bucket) []ref {
	for ; b != nil; b = k.following(b) {
		refs = append(refs, b.refs[:b.count()]...)
	}
	return refs
}

// takeChain empties a chain and appends its references.
func (k *Keyspace) takeChain(refs []ref, index uint32) []ref {
	b := k.buckets.at(index)
	refs = k.appendChain(refs, b)
	for next := b.next; next != 0; {
		i := next - 1
		next = k.overflow.at(i).next
		k.overflow.remove(i)
	}
	*b = bucket{}
	return refs
}

// split adds one bucket, and shares with it the keys of the bucket whose index lacks its top bit.
func (k *Keyspace) split() {
	index := k.buckets.push(bucket{})
	if index > 0 {
		var scratch [4 * bucketSlots]ref
		k.placeAll(k.takeChain(scratch[:0], index&^(1<<(bits.Len32(index)-1))))
	}
}

func (k *Keyspace) merge() {
	var scratch [4 * bucketSlots]ref
	refs := k.takeChain(scratch[:0], k.buckets.length-1)
	k.buckets.truncate(k.buckets.length - 1)
	k.placeAll(refs)
}

// touch reads both ends of each record before any is used, which lets the cache misses overlap.
func (k *Keyspace) touch(refs []ref) {
	var touched byte
	for _, r := range refs {
		record := k.arena.cell(r)
		touched += record[0] + record[min(len(record), 128)-1]
	}
	k.touched += touched
}

func (k *Keyspace) placeAll(refs []ref) {
	k.touch(refs)
	for _, r := range refs {
		k.place(k.hash(k.Key(k.entry(r))), r)
	}
}

// Reserve sizes the table for n keys.
func (k *Keyspace) Reserve(n int) {
	for int(k.buckets.length)*growLoad < n {
		k.split()
	}
}

// Scan visits the keys of one bucket and returns the next cursor, which is below 2^32; start and end are 0.
// A key that is present throughout is visited at least once. Visit must not add or remove keys.
//
// A cursor is a hash counted with its bits reversed. In that order each bucket is one range of hashes, which a
// split halves and a merge rejoins, so no change of size moves a key from ahead of the cursor to behind it.
func (k *Keyspace) Scan(cursor uint64, visit func(Entry)) uint64 {
	if k.count == 0 {
		return 0
	}
	index, mask := k.home(cursor)
	if index|(mask+1)>>1 >= k.buckets.length {
		mask >>= 1 // the bucket has not been split yet, and covers both halves
	}
	for b := k.buckets.at(index); b != nil; b = k.following(b) {
		refs := b.refs[:b.count()]
		k.touch(refs)
		for _, r := range refs {
			visit(k.entry(r))
		}
	}
	return uint64(bits.Reverse32(bits.Reverse32(index|^mask) + 1))
}

// Random returns a key chosen at random, expired or not.
func (k *Keyspace) Random() Entry {
	var scratch [4 * bucketSlots]ref
	for k.count > 0 {
		// Drawing a place in a chain of fixed length, and again if it is empty, favours no key of a short chain.
		refs := k.appendChain(scratch[:0], k.buckets.at(rand.Uint32N(k.buckets.length)))
		if i := rand.IntN(max(len(refs), 2*growLoad)); i < len(refs) {
			return k.entry(refs[i])
		}
	}
	return Entry{}
}

// WarmBatch is the most keys that Warm takes.
const WarmBatch = 32

// Warm brings the buckets and records of keys into the processor's cache. A lookup waits for two misses in turn;
// here each short loop has the misses of all the keys in flight at once.
func (k *Keyspace) Warm(keys [][]byte) {
	const cachedAnyway = 4096
	if len(keys) < 2 || k.count < cachedAnyway {
		return
	}
	var (
		tags    [WarmBatch]uint8
		buckets [WarmBatch]*bucket
		refs    [WarmBatch]ref
		touched byte
	)
	for i, key := range keys {
		hash := k.hash(key)
		tags[i], buckets[i] = tagOf(hash), k.chain(hash)
	}
	for _, b := range buckets[:len(keys)] {
		touched += b.tags[0]
	}
	found := refs[:0]
	for i, b := range buckets[:len(keys)] {
		if m := b.matches(tags[i]); m != 0 {
			found = append(found, b.refs[bits.TrailingZeros(m)])
		} else if b.next != 0 {
			touched += k.following(b).tags[0]
		}
	}
	if k.touch(found); k.boxes.length >= cachedAnyway {
		boxes := make([]*box, 0, WarmBatch)
		for _, r := range found {
			if e := k.entry(r); e.boxed() {
				boxes = append(boxes, k.boxes.at(e.valueBox()))
			}
		}
		for _, b := range boxes {
			touched += byte(b.size)
		}
		for _, b := range boxes {
			touched += byte(b.value.Size())
		}
	}
	k.touched += touched
}
