package keyspace

import "encoding/binary"

// A record is laid out as follows, little-endian:
//
//	flags (1)  key length (1)  value length (2)  access (4)
//	expiry in Unix milliseconds (8) and position in Keyspace.expiring (4), with flagExpires only
//	key, or with length longKey the index of its box (4)
//	value, or with flagBoxed the index of its box (4)
const (
	headerSize = 8
	expirySize = 12
	boxRefSize = 4
	longKey    = 255

	flagExpires    = 1 << 0
	flagBoxed      = 1 << 1
	flagCollection = 1 << 2
	flagEdited     = 1 << 3 // a string that was changed in place
	stampShift     = 4      // the remaining bits say which walk last visited the record
	stampCount     = 1 << (8 - stampShift)
)

// Entry is a view of one key. It is valid until that key is replaced, deleted, resized or given another expiry,
// or until Compact. The zero Entry is a missing key.
type Entry struct {
	record []byte
	ref    ref
}

// Exists reports whether the key was found.
func (e Entry) Exists() bool { return e.ref != 0 }

// IsString reports whether the key holds a string and not a Value.
func (e Entry) IsString() bool { return e.record[0]&flagCollection == 0 }

// Edited reports whether the string has been through Edit.
func (e Entry) Edited() bool { return e.record[0]&flagEdited != 0 }

// ExpireAt returns when the key expires in Unix milliseconds, or 0 if it never does.
func (e Entry) ExpireAt() int64 {
	if e.record[0]&flagExpires == 0 {
		return 0
	}
	return int64(binary.LittleEndian.Uint64(e.record[headerSize:]))
}

// Access returns the word that SetAccess stored.
func (e Entry) Access() uint32 { return binary.LittleEndian.Uint32(e.record[4:]) }

// SetAccess stores a word for the eviction policy.
func (e Entry) SetAccess(access uint32) { binary.LittleEndian.PutUint32(e.record[4:], access) }

func (e Entry) keyOffset() int { return headerSize + int(e.record[0]&flagExpires)*expirySize }

func (e Entry) valueOffset() int {
	if e.record[1] == longKey {
		return e.keyOffset() + boxRefSize
	}
	return e.keyOffset() + int(e.record[1])
}

// payload returns what the record holds in the place of the value.
func (e Entry) payload() []byte {
	start := e.valueOffset()
	end := start + int(binary.LittleEndian.Uint16(e.record[2:]))
	return e.record[start:end:end]
}

func (e Entry) boxed() bool { return e.record[0]&flagBoxed != 0 }

func (e Entry) valueBox() uint32 { return binary.LittleEndian.Uint32(e.record[e.valueOffset():]) }

func (e Entry) keyBox() uint32 { return binary.LittleEndian.Uint32(e.record[e.keyOffset():]) }

func (e Entry) position() uint32 { return binary.LittleEndian.Uint32(e.record[headerSize+8:]) }

func (e Entry) setPosition(i uint32) { binary.LittleEndian.PutUint32(e.record[headerSize+8:], i) }

// Value is anything that a key holds other than a string.
type Value interface {
	// Type is the name that TYPE replies.
	Type() string
	// Encoding is the name that OBJECT ENCODING replies.
	Encoding() string
	// Size estimates the bytes held. It is called after every write, so it must take constant time.
	Size() int
	// Clone returns an independent copy.
	Clone() Value
}

// box holds what does not fit in a record.
type box struct {
	value Value
	size  int // as counted in Keyspace.boxedBytes
}

const boxSize = 24

// blob is a long string or key.
type blob struct{ data []byte }

func (*blob) Type() string     { return "string" }
func (*blob) Encoding() string { return "raw" }
func (b *blob) Size() int      { return 24 + cap(b.data) }
func (b *blob) Clone() Value   { return newBlob(b.data) }

func newBlob(data []byte) *blob { return &blob{append([]byte(nil), data...)} }

func (k *Keyspace) addBox(value Value) uint32 {
	size := value.Size() + boxSize
	k.boxedBytes += size
	return k.boxes.add(box{value, size})
}

func (k *Keyspace) removeBox(i uint32) {
	k.boxedBytes -= k.boxes.at(i).size
	k.boxes.remove(i)
}

func (k *Keyspace) blobAt(i uint32) *blob { return k.boxes.at(i).value.(*blob) }

func (k *Keyspace) entry(r ref) Entry { return Entry{k.arena.cell(r), r} }

// Key returns the entry's key, which is valid as long as the entry.
func (k *Keyspace) Key(e Entry) []byte {
	if e.record[1] == longKey {
		return k.blobAt(e.keyBox()).data
	}
	start := e.keyOffset()
	end := start + int(e.record[1])
	return e.record[start:end:end]
}

// Bytes returns the string that the entry holds, which is valid as long as the entry.
func (k *Keyspace) Bytes(e Entry) []byte {
	if e.boxed() {
		return k.blobAt(e.valueBox()).data
	}
	return e.payload()
}

// Value returns the Value that the entry holds, or nil for a string.
func (k *Keyspace) Value(e Entry) Value {
	if e.IsString() {
		return nil
	}
	return k.boxes.at(e.valueBox()).value
}

// Usage estimates the bytes that the key costs, with its share of the table.
func (k *Keyspace) Usage(e Entry) int {
	size := len(e.record) + bucketSize/growLoad
	if e.boxed() {
		size += k.boxes.at(e.valueBox()).size
	}
	if e.record[1] == longKey {
		size += k.boxes.at(e.keyBox()).size
	}
	return size
}

// Recount brings MemoryUsage up to date after the entry's Value has changed.
func (k *Keyspace) Recount(e Entry) {
	if e.boxed() {
		b := k.boxes.at(e.valueBox())
		size := b.value.Size() + boxSize
		k.boxedBytes += size - b.size
		b.size = size
	}
}
