package engine

import (
	"slices"

	"github.com/ringside-proxy/ringside/internal/resp"
)

// effects collects, as commands, what the current unit has done to the data, for the log or for the replicas.
// Replaying them gives the same data at any later time: they hold no relative time and no random choice.
type effects struct {
	commands []byte
	count    int
	enabled  bool
	muted    bool      // by a script, through redis.set_repl
	selected *database // by the commands so far; nil if the next must say
}

// add appends a command whose first word is name, if that is not empty, followed by args.
func (x *effects) add(db *database, name string, args [][]byte) {
	if !x.enabled || x.muted {
		return
	}
	if db != x.selected {
		x.commands = resp.AppendBulkInt(append(x.commands, "*2\r\n$6\r\nSELECT\r\n"...), int64(db.index))
		x.selected = db
	}
	x.count++
	if name == "" {
		x.commands = resp.AppendCommand(x.commands, args)
		return
	}
	x.commands = resp.AppendBulkString(resp.AppendArray(x.commands, 1+len(args)), name)
	for _, arg := range args {
		x.commands = resp.AppendBulk(x.commands, arg)
	}
}

// take returns the unit's commands, as a transaction if there are several. They are valid until the next add.
func (x *effects) take() []byte {
	unit := x.commands
	if x.count > 1 {
		unit = append(slices.Insert(unit, 0, []byte("*1\r\n$5\r\nMULTI\r\n")...), "*1\r\n$4\r\nEXEC\r\n"...)
	}
	x.commands, x.count = reuse(unit), 0
	return unit
}

func (e *Engine) recording() bool { return e.toLog.enabled || e.toReplicas.enabled }

// record adds a command to the current unit's effects.
func (e *Engine) record(db *database, name string, args [][]byte) {
	e.toLog.add(db, name, args)
	e.toReplicas.add(db, name, args)
}

// replicate records a command in the place of the running one. It may be called several times.
func (s *Session) replicate(name string, args ...[]byte) {
	s.rewritten = true
	if s.engine.recording() {
		s.engine.record(s.db, name, args)
	}
}

// replicateAsIs records the running command even if it has changed no key.
func (s *Session) replicateAsIs(args [][]byte) { s.replicate("", args...) }

func (e *Engine) emitEffects() {
	s := e.current
	if e.toLog.count > 0 {
		e.persistence.append(e.toLog.take(), s != nil && s.origin == fromClient && e.changes != e.emitted)
	}
	if e.toReplicas.count > 0 {
		if end := e.feedReplicas(e.toReplicas.take()); s != nil {
			s.written = end
		}
	}
	e.emitted = e.changes
}
