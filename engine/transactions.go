package engine

import (
	"github.com/ringside-proxy/ringside/internal/command"
)

var transactionCommands = map[string]handlerFunc{
	"multi":   multiCommand,
	"exec":    execCommand,
	"discard": discardCommand,
	"watch":   watchCommand,
	"unwatch": func(s *Session, _ [][]byte) error { s.unwatchAll(); s.ok(); return nil },
}

var execSpec = command.Named("exec")

// maxTransaction bounds the bytes that one MULTI queues.
const maxTransaction = 1 << 30

// transaction is the commands queued since MULTI.
type transaction struct {
	queue   []queued
	size    int
	flags   command.Flags // that any of them has
	lacking command.Flags // that any of them lacks
	traits  traits
	doomed  bool // one was rejected
}

type queued struct {
	spec *command.Spec
	args [][]byte
}

func multiCommand(s *Session, _ [][]byte) error {
	if s.transaction != nil {
		return failure("ERR MULTI calls can not be nested")
	}
	s.transaction = new(transaction)
	s.ok()
	return nil
}

func (s *Session) enqueue(spec *command.Spec, args [][]byte, flags command.Flags, traits traits) {
	const overheadPerArgument = 32
	t := s.transaction
	if t.size += sizeOfArgs(args) + overheadPerArgument*len(args); t.size > maxTransaction {
		t.queue, t.size = nil, maxTransaction
		s.reject(spec, failure("ERR the transaction is longer than 1 GiB; split it"))
		return
	}
	if !t.doomed {
		t.queue = append(t.queue, queued{spec, cloneArgs(args)})
	}
	t.flags |= flags
	t.lacking |= ^flags & (command.Stale | command.Loading)
	t.traits |= traits & (scripted | mayReplicate)
	s.status("QUEUED")
}

func discardCommand(s *Session, _ [][]byte) error {
	if s.transaction == nil {
		return failure("ERR DISCARD without MULTI")
	}
	s.transaction = nil
	s.unwatchAll()
	s.ok()
	return nil
}

func execCommand(s *Session, _ [][]byte) error {
	t := s.transaction
	if t == nil {
		return failure("ERR EXEC without MULTI")
	}
	disturbed := s.watchedKeyChanged()
	s.transaction = nil
	s.unwatchAll()
	switch {
	case t.doomed:
		return failure("EXECABORT Transaction discarded because of previous errors.")
	case disturbed:
		s.nullArray()
		return nil
	}
	start := len(s.out)
	s.array(len(t.queue))
	s.cannotBlock = true
	for _, next := range t.queue {
		s.call(next.spec, next.args)
		s.out = s.out[:min(len(s.out), start+s.engine.longestReply+1)] // a reply that is too long is dropped in the end
	}
	s.cannotBlock, s.rewritten = false, true
	return nil
}

// watches are the keys that a session has named in WATCH.
type watches struct {
	keys    []*watch
	changed bool
}

type watch struct {
	session *Session
	db      *database
	key     string
	expired bool // the key was past its time when it was watched, so its removal changes nothing
}

func watchCommand(s *Session, args [][]byte) error {
	if s.transaction != nil {
		return failure("ERR WATCH inside MULTI is not allowed")
	}
	if s.db.watchers == nil {
		s.db.watchers = map[string][]*watch{}
	}
keys:
	for _, key := range args[1:] {
		others := s.db.watchers[string(key)]
		for _, other := range others {
			if other.session == s {
				continue keys
			}
		}
		found := s.db.Find(key)
		w := &watch{s, s.db, string(key), found.Exists() && s.expired(found)}
		s.db.watchers[w.key] = append(others, w)
		s.watches.keys = append(s.watches.keys, w)
	}
	s.ok()
	return nil
}

func (s *Session) unwatchAll() {
	for _, w := range s.watches.keys {
		if others := without(w.db.watchers[w.key], w); len(others) > 0 {
			w.db.watchers[w.key] = others
		} else {
			delete(w.db.watchers, w.key)
		}
	}
	s.watches = watches{}
}

func (db *database) touchWatchers(key []byte) {
	for _, w := range db.watchers[string(key)] {
		found := db.Find(key)
		expired := found.Exists() && w.session.expired(found)
		if w.expired && (expired || !found.Exists()) {
			w.expired = expired
		} else {
			w.session.watches.changed = true
		}
	}
}

func (s *Session) watchedKeyChanged() bool {
	for _, w := range s.watches.keys {
		if found := w.db.Find([]byte(w.key)); !w.expired && found.Exists() && s.expired(found) {
			return true
		}
	}
	return s.watches.changed
}
