package engine

import (
	"time"

	"github.com/ringside-proxy/ringside/internal/command"
)

// pause is the state of CLIENT PAUSE.
type pause struct {
	active bool
	all    bool // not only writes
	until  time.Time
}

func clientPauseCommand(s *Session, args [][]byte) error {
	e := s.engine
	if len(args) > 4 {
		return subcommandError(args)
	}
	if len(args) == 4 && !command.Is(args[3], "write") && !command.Is(args[3], "all") {
		return failure("ERR CLIENT PAUSE mode must be WRITE or ALL")
	}
	p := parser{rest: args[2:]}
	length := p.timeoutMillis(e)
	if p.err != nil {
		return p.err
	}
	e.pause.active, e.pause.all = true, e.pause.all || !p.accept("write")
	if until := time.Now().Add(length); until.After(e.pause.until) {
		e.pause.until = until
		e.after(length, func() {
			if e.pause.until.Equal(until) {
				e.pause = pause{}
				e.resumePostponed()
			}
		})
	}
	s.ok()
	return nil
}

func clientUnpauseCommand(s *Session, _ [][]byte) error {
	e := s.engine
	e.pause = pause{}
	e.after(0, e.resumePostponed) // not within this unit, which may be a transaction
	s.ok()
	return nil
}

// after runs a task as a unit of its own once a delay has passed.
func (e *Engine) after(delay time.Duration, task func()) {
	time.AfterFunc(delay, func() { e.locked(task) })
}

// mustPostpone reports whether a command has to wait for the end of a pause, or of a script that is not yet overdue.
func (s *Session) mustPostpone(flags command.Flags, traits traits) bool {
	e := s.engine
	if run := e.scripting.away; run != nil {
		return !run.overdue && !flags.Has(command.AllowBusy)
	}
	return s.replica == nil && (e.pause.all || flags.Has(command.Write) || traits&mayReplicate != 0)
}

func (s *Session) postpone(spec *command.Spec, args [][]byte) {
	s.startWaiting(&wait{reason: forTurn, spec: spec, args: cloneArgs(args)}, 0)
	s.engine.postponed = append(s.engine.postponed, s)
}

// resumePostponed offers each postponed command again, in the order of their arrival.
func (e *Engine) resumePostponed() {
	e.finishUnit()
	sessions := e.postponed
	e.postponed = nil
	for _, s := range sessions {
		w := s.wait
		if s.wait = nil; s.Closed() {
			continue
		}
		s.holdsPushes = true
		if s.dispatch(w.spec, w.args); s.wait == nil {
			s.mailbox.post(s.out, true)
			s.out = nil
		}
		s.releasePushes()
	}
}
