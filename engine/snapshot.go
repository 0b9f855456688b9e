package engine

import (
	"errors"
	"io"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/ringside-proxy/ringside/engine/internal/keyspace"
	"github.com/ringside-proxy/ringside/engine/rdb"
)

const (
	// snapshotChunk is how much is encoded under one hold of the lock.
	snapshotChunk = 64 << 10
	// largeValue is the size from which a value is encoded outside the lock.
	largeValue = 64 << 10
	// writerField is the auxiliary field that marks the engine's own files.
	writerField = "ringside-engine"
)

var errClosing = errors.New("the engine is closing")

// snapshot writes the data as it was at one moment, in RDB form, while commands go on. There is no fork: a walk
// encodes the keys a few at a time, and a command that is about to change one that the walk has not reached encodes
// it first. A large value is lent to the snapshot instead, and a command that must change it meanwhile works on a copy.
type snapshot struct {
	engine *Engine
	final  bool // it is part of closing, so closing does not end it

	// These belong to the engine's lock.
	walks          []*keyspace.Walk
	pieces         []piece
	encoded, spare []byte // the piece in the making, and a buffer for the next
	selected       int    // by the end of encoded, or -1
	lentValues     map[keyspace.Value]bool
	lentStrings    map[*byte]bool

	sink     io.Writer
	checksum uint64
	err      error
}

// piece is a part of the file that waits to be written. If it ends with a large value, that is lent and not yet encoded.
type piece struct {
	encoded []byte
	value   keyspace.Value
	text    []byte // the large value, if it is a string
}

// beginSnapshot fixes the moment. It needs the lock, between units, and no other snapshot in progress.
func (e *Engine) beginSnapshot() *snapshot {
	s := &snapshot{engine: e, final: e.closed, selected: -1, encoded: rdb.AppendHeader(nil)}
	for _, field := range [][2]string{
		{writerField, "1"}, {"redis-ver", Version}, {"redis-bits", strconv.Itoa(strconv.IntSize)},
		{"ctime", strconv.FormatInt(time.Now().Unix(), 10)}, {streamDatabaseField, strconv.Itoa(e.replication.streamDatabase)},
	} {
		s.encoded = rdb.AppendAux(s.encoded, field[0], field[1])
	}
	for _, source := range e.scripting.sources() {
		s.encoded = rdb.AppendFunction(s.encoded, source)
	}
	for db := range e.usedDatabases {
		if keys, index := db.Keyspace, db.index; keys.Len() > 0 { // SWAPDB may part the two
			s.encoded = rdb.AppendResize(rdb.AppendSelect(s.encoded, index), keys.Len(), keys.Expiring())
			s.walks = append(s.walks, keys.BeginWalk(func(found entry) { s.visit(keys, index, found) }))
		}
	}
	e.snapshot = s
	return s
}

func (s *snapshot) visit(keys *keyspace.Keyspace, index int, found entry) {
	value := keys.Value(found)
	var text []byte
	if value == nil {
		text = keys.Bytes(found)
	}
	if s.selected != index {
		s.encoded, s.selected = rdb.AppendSelect(s.encoded, index), index
	}
	switch s.encoded = appendKey(s.encoded, keys, found, value); {
	case len(text) >= largeValue:
		put(&s.lentStrings, &text[0], true)
		s.cut(nil, text)
	case value == nil:
		s.encoded = rdb.AppendString(s.encoded, text)
	case value.Size() >= largeValue:
		put(&s.lentValues, value, true)
		s.cut(value, nil)
	default:
		s.encoded = appendValue(s.encoded, value, rdb.AppendString)
	}
	// One buffer would grow while the file is slow, and whichever command made it grow would wait for the copy.
	if len(s.encoded) >= snapshotChunk {
		s.cut(nil, nil)
	}
}

func (s *snapshot) cut(value keyspace.Value, text []byte) {
	s.pieces = append(s.pieces, piece{s.encoded, value, text})
	s.encoded, s.spare = s.spare, nil
}

func appendKey(out []byte, keys *keyspace.Keyspace, found entry, value keyspace.Value) []byte {
	if at := found.ExpireAt(); at != 0 {
		out = rdb.AppendExpiry(out, at)
	}
	return rdb.AppendString(rdb.AppendKind(out, kindOf(value)), keys.Key(found))
}

// detach makes a key's value safe to change in place.
func (s *snapshot) detach(db *database, found entry, key []byte) entry {
	db.WillChange(found)
	if value := db.Value(found); value != nil {
		if s.lentValues[value] {
			return db.PutValue(found, key, value.Clone(), found.ExpireAt())
		}
	} else if text := db.Bytes(found); len(text) >= largeValue && s.lentStrings[&text[0]] {
		return db.PutString(found, key, text, found.ExpireAt())
	}
	return found
}

// writeTo writes the file and ends the snapshot. It must be called once, without the lock.
func (s *snapshot) writeTo(sink io.Writer) error {
	s.sink = sink
	var pieces []piece
	for more := true; more && s.err == nil; {
		pieces, more = s.nextPieces(pieces)
		for i := 0; i < len(pieces) && s.err == nil; i++ {
			switch p := &pieces[i]; {
			case p.value != nil:
				s.write(appendValue(p.encoded, p.value, s.appendString))
			case p.text != nil:
				s.write(s.appendString(p.encoded, p.text))
			default:
				s.write(p.encoded)
			}
		}
	}
	s.write(rdb.AppendEnd(nil, s.checksum))
	s.end()
	return s.err
}

// nextPieces takes back what has been written, and returns what is to be written next.
func (s *snapshot) nextPieces(written []piece) (pieces []piece, more bool) {
	const maxSteps = 512 // buckets, which may all have been visited already
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	for _, p := range written {
		if s.spare = reuse(p.encoded); p.value != nil {
			delete(s.lentValues, p.value)
		} else if p.text != nil {
			delete(s.lentStrings, &p.text[0])
		}
	}
	if s.engine.closed && !s.final {
		s.err = errClosing
	}
	for steps := 0; len(s.walks) > 0 && len(s.pieces) == 0 && steps < maxSteps; steps++ {
		if !s.walks[0].Step() {
			s.walks[0].End()
			s.walks = s.walks[1:]
		}
	}
	if len(s.pieces) == 0 || len(s.walks) == 0 {
		s.cut(nil, nil)
	}
	pieces, s.pieces = s.pieces, nil
	return pieces, len(s.walks) > 0
}

// appendString is rdb.AppendString that writes out a full buffer.
func (s *snapshot) appendString(out, text []byte) []byte {
	if len(out)+len(text) < snapshotChunk {
		return rdb.AppendString(out, text)
	}
	s.write(rdb.AppendLength(out, uint64(len(text))))
	for part := range slices.Chunk(text, keptBuffer) {
		s.write(part)
	}
	return out[:0]
}

func (s *snapshot) write(data []byte) {
	if s.err == nil && len(data) > 0 {
		s.checksum = rdb.Checksum(s.checksum, data)
		_, s.err = s.sink.Write(data)
		runtime.Gosched() // or a command could wait for a processor for a whole time slice
	}
}

// end ends the snapshot, written or not. It may be called again.
func (s *snapshot) end() {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	for _, walk := range s.walks {
		walk.End()
	}
	s.walks, s.engine.snapshot = nil, nil
}
