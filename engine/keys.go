package engine

import (
	"bytes"

	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/glob"
	"github.com/ringside-proxy/ringside/internal/resp"
)

var keyCommands = map[string]handlerFunc{
	"del":             delCommand,
	"unlink":          delCommand,
	"exists":          countKeysCommand((*Session).inspect),
	"touch":           countKeysCommand((*Session).findAndTouch),
	"type":            func(s *Session, args [][]byte) error { s.status(s.db.typeOf(s.inspect(args[1]))); return nil },
	"rename":          renameCommand(true),
	"renamenx":        renameCommand(false),
	"move":            moveCommand,
	"copy":            copyCommand,
	"keys":            keysCommand,
	"scan":            scanCommand,
	"randomkey":       randomkeyCommand,
	"object|encoding": objectCommand(func(s *Session, found entry) error { s.text(s.db.encodingOf(found)); return nil }),
	"object|refcount": objectCommand(func(s *Session, _ entry) error { s.int(1); return nil }),
	"object|idletime": objectCommand(replyIdleTime),
	"object|freq":     objectCommand(replyFrequency),
	"memory|usage":    memoryUsageCommand,
}

const errSameObject = failure("ERR source and destination objects are the same")

// delCommand serves UNLINK too: a value of any size goes in constant time, and the collector frees it.
func delCommand(s *Session, args [][]byte) error {
	deleted := 0
	for _, key := range args[1:] {
		if found := s.findToWrite(key); found.Exists() {
			s.remove(key, found)
			deleted++
		}
	}
	s.int(deleted)
	return nil
}

func countKeysCommand(find func(*Session, []byte) entry) handlerFunc {
	return func(s *Session, args [][]byte) error {
		count := 0
		for _, key := range args[1:] {
			count += countTrue(find(s, key).Exists())
		}
		s.int(count)
		return nil
	}
}

// findAndTouch is find, even for a client that has asked for NO-TOUCH.
func (s *Session) findAndTouch(key []byte) entry {
	noTouch := s.noTouch
	s.noTouch = false
	found := s.find(key)
	s.noTouch = noTouch
	return found
}

func renameCommand(replace bool) handlerFunc {
	return func(s *Session, args [][]byte) error {
		from, to := args[1], args[2]
		source := s.findToWrite(from)
		if !source.Exists() {
			return errNoSuchKey
		}
		target := s.findToWrite(to)
		moves := !bytes.Equal(from, to) && (replace || !target.Exists())
		if moves {
			if target.Exists() {
				s.db.Delete(target)
			}
			s.db.Move(source, s.db.Keyspace, to)
			s.notify(eventNew, "new", to)
			s.modified(from, eventGeneric, "rename_from")
			s.modified(to, eventGeneric, "rename_to")
		}
		if replace {
			s.ok()
		} else {
			s.flag(moves)
		}
		return nil
	}
}

func moveCommand(s *Session, args [][]byte) error {
	e, key := s.engine, args[1]
	p := parser{rest: args[2:]}
	to := p.database(e)
	if p.require(to != s.db, errSameObject); p.err != nil {
		return p.err
	}
	source := s.findToWrite(key)
	moves := source.Exists() && !s.findToWriteIn(to, key).Exists()
	if moves {
		s.db.Move(source, to.Keyspace, key)
		e.notify(to, eventNew, "new", key)
		s.modified(key, eventGeneric, "move_from")
		e.touch(to, key)
		e.notify(to, eventGeneric, "move_to", key)
	}
	s.flag(moves)
	return nil
}

func copyCommand(s *Session, args [][]byte) error {
	e, key, to, replace := s.engine, args[2], s.db, false
	p := parser{rest: args[3:]}
	for p.more() {
		if p.either("db", "replace") {
			replace = true
		} else {
			to = p.database(e)
		}
	}
	if p.require(to != s.db || !bytes.Equal(args[1], key), errSameObject); p.err != nil {
		return p.err
	}
	source := s.find(args[1])
	if !source.Exists() {
		s.int(0)
		return nil
	}
	target := s.findToWriteIn(to, key)
	if target.Exists() && !replace {
		s.int(0)
		return nil
	}
	if source.IsString() {
		target = to.PutString(target, key, s.db.Bytes(source), source.ExpireAt())
	} else {
		target = to.PutValue(target, key, s.db.Value(source).Clone(), source.ExpireAt())
	}
	s.added(to, target, key)
	e.changes++
	e.touch(to, key)
	e.notify(to, eventGeneric, "copy_to", key)
	s.int(1)
	return nil
}

func keysCommand(s *Session, args [][]byte) error {
	at, count := s.beginLength(), 0
	everything := string(args[1]) == "*"
	visit := func(found entry) {
		if key := s.db.Key(found); (everything || glob.Match(args[1], key)) && !s.expired(found) {
			s.bulk(key)
			count++
		}
	}
	for cursor := s.db.Scan(0, visit); cursor != 0; {
		cursor = s.db.Scan(cursor, visit)
	}
	s.endArray(at, count)
	return nil
}

func randomkeyCommand(s *Session, _ [][]byte) error {
	// Where expired keys cannot be removed, all may be expired, and the search must end.
	const triesWithoutRemoval = 100
	for tries := 0; s.db.Len() > 0; tries++ {
		key := bytes.Clone(s.db.Key(s.db.Random()))
		if s.peek(key).Exists() || tries >= triesWithoutRemoval && !s.engine.mayRemoveKeys() {
			s.bulk(key)
			return nil
		}
	}
	s.null()
	return nil
}

func objectCommand(reply func(*Session, entry) error) handlerFunc {
	return func(s *Session, args [][]byte) error {
		if found := s.inspect(args[2]); found.Exists() {
			return reply(s, found)
		}
		s.null()
		return nil
	}
}

// encodingOf returns the name that Redis would give to the way the value is stored.
func (db *database) encodingOf(found entry) string {
	const longestEmbedded = 44
	if !found.IsString() {
		return db.Value(found).Encoding()
	}
	value := db.Bytes(found)
	if found.Edited() || len(value) > longestEmbedded {
		return "raw"
	}
	if _, isInteger := resp.ParseInt(value); isInteger {
		return "int"
	}
	return "embstr"
}

func memoryUsageCommand(s *Session, args [][]byte) error {
	p := parser{rest: args[3:]}
	for p.more() { // sizes are kept exactly, so the number of samples makes no difference
		p.require(command.Is(p.next(), "samples"), errSyntax)
		p.require(p.int() >= 0, errSyntax)
	}
	if p.err != nil {
		return p.err
	}
	if found := s.peek(args[2]); found.Exists() {
		s.int(s.db.Usage(found))
	} else {
		s.null()
	}
	return nil
}
