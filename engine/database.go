package engine

import (
	"github.com/ringside-proxy/ringside/engine/internal/keyspace"
)

const databaseCount = 16

type entry = keyspace.Entry

// database is a keyspace and the clients that have an interest in its keys.
type database struct {
	*keyspace.Keyspace // nil until the database is first used
	index              int
	watchers           map[string][]*watch
	waiters            map[string]*waiters
	expiryCursor       int
	averageTTL         int64
}

func (e *Engine) database(index int) *database {
	db := &e.databases[index]
	if db.Keyspace == nil {
		db.Keyspace, db.index = keyspace.New(), index
	}
	return db
}

// usedDatabases iterates over the databases that have ever been selected.
func (e *Engine) usedDatabases(yield func(*database) bool) {
	for i := range e.databases {
		if db := &e.databases[i]; db.Keyspace != nil && !yield(db) {
			return
		}
	}
}

// replaceKeyspace gives a database other keys, and returns its old ones.
func (e *Engine) replaceKeyspace(db *database, keys *keyspace.Keyspace) *keyspace.Keyspace {
	old := db.Keyspace
	db.Keyspace, db.expiryCursor, db.averageTTL = keys, 0, 0
	for key := range db.watchers {
		if old.Find([]byte(key)).Exists() || keys.Find([]byte(key)).Exists() {
			db.touchWatchers([]byte(key))
		}
	}
	for key := range db.waiters {
		e.markReady(db, []byte(key))
	}
	return old
}

var databaseCommands = map[string]handlerFunc{
	"select":   selectCommand,
	"swapdb":   swapdbCommand,
	"dbsize":   func(s *Session, _ [][]byte) error { s.int(s.db.Len()); return nil },
	"flushdb":  func(s *Session, args [][]byte) error { return s.flush(args, false) },
	"flushall": func(s *Session, args [][]byte) error { return s.flush(args, true) },
}

const errDatabaseRange = failure("ERR DB index is out of range")

// database reads the index of a database.
func (p *parser) database(e *Engine) *database {
	index := p.int()
	p.require(index == int(int32(index)), errOutOfRange)
	if p.require(index >= 0 && index < databaseCount, errDatabaseRange); p.err != nil {
		return nil
	}
	return e.database(index)
}

func selectCommand(s *Session, args [][]byte) error {
	p := parser{rest: args[1:]}
	db := p.database(s.engine)
	if p.err != nil {
		return p.err
	}
	s.db = db
	s.ok()
	return nil
}

func swapdbCommand(s *Session, args [][]byte) error {
	e := s.engine
	p := parser{rest: args[1:]}
	i, j := p.int64Or("ERR invalid first DB index"), p.int64Or("ERR invalid second DB index")
	if p.require(min(i, j) >= 0 && max(i, j) < databaseCount, errDatabaseRange); p.err != nil {
		return p.err
	}
	if first, second := e.database(int(i)), e.database(int(j)); first != second {
		e.replaceKeyspace(second, e.replaceKeyspace(first, second.Keyspace))
		e.invalidateAll()
	}
	e.changes++
	s.ok()
	return nil
}

// flushMode reads the optional ASYNC or SYNC, which make no difference: freeing never holds a command up.
func (p *parser) flushMode() error {
	if p.more() {
		p.either("async", "sync")
	}
	return p.finish()
}

func (s *Session) flush(args [][]byte, all bool) error {
	e := s.engine
	p := parser{rest: args[1:]}
	if err := p.flushMode(); err != nil {
		return err
	}
	for db := range e.usedDatabases {
		if all || db == s.db {
			e.changes += int64(db.Len())
			e.replaceKeyspace(db, keyspace.New()).Release()
		}
	}
	e.invalidateAll()
	s.replicateAsIs(args)
	s.ok()
	return nil
}
