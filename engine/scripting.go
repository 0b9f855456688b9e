package engine

import (
	"context"
	"iter"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/ringside-proxy/ringside/engine/internal/script"
	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// inlineBudget is how long a script may keep its caller waiting. The caller may be an event loop with other work,
// so after that the script goes on "away", on a goroutine of its own. It then holds the engine's lock only while it
// calls a command, and stays atomic because everyone else stands back: commands are postponed, and from
// busy-reply-threshold on are refused with BUSY.
const inlineBudget = 10 * time.Millisecond

// scripting is the state of scripts and functions. The interpreter is made when it is first needed.
type scripting struct {
	away    *scriptRun // the latest script of a unit that is running away
	running *scriptRun
	vm      *script.VM
	caller  *Session // runs the commands that scripts call
	reply   []byte   // of the latest script

	scriptCache
	catalog

	// A unit with a script runs on this coroutine, so that it can change goroutines midway.
	resume    func() (finished, _ bool)
	stop      func()
	suspend   func(finished bool) bool // nil unless the coroutine is running inline
	unit      queued
	output    []byte
	abandoned bool // Close has ended a script halfway through its writes
}

// scriptRun is one call of a script or function, or the loading of a library.
type scriptRun struct {
	name       string
	args       [][]byte
	isFunction bool
	loading    bool
	accepted   bool // the library has loaded before, so a slow machine must not make it fail now
	flags      script.Flags
	overMemory bool // the script may not start to add data
	wrote      bool
	refused    bool // its latest command failed, and that error has been counted
	overdue    bool
	unlocked   bool // its Lua code runs without the lock
	started    time.Time
	killed     atomic.Bool

	checked time.Duration // when its memory last was
	memory  scriptMemory
}

func (e *Engine) vm() *script.VM {
	if e.scripting.vm == nil {
		e.scripting.vm, e.scripting.caller = script.New(scriptHost{e}, Version), e.newSession(fromScript)
	}
	return e.scripting.vm
}

func (c *scripting) abandon() {
	if c.away != nil {
		c.away.killed.Store(true)
		c.abandoned = true
	}
}

func (c *scripting) release() {
	if c.stop != nil {
		c.stop()
	}
}

// performScripted is perform for a command that runs Lua.
func (s *Session) performScripted(spec *command.Spec, args [][]byte) {
	e, c := s.engine, &s.engine.scripting
	if c.resume == nil {
		c.resume, c.stop = iter.Pull(func(yield func(bool) bool) {
			defer func() { c.resume, c.suspend = nil, nil }() // after a panic, the next script gets a new one
			for more := true; more; more = yield(true) {
				c.suspend = yield
				e.current.perform(c.unit.spec, c.unit.args)
				c.suspend, c.unit = nil, queued{}
			}
		})
	}
	// The caller may have its buffers back before the script ends, so it works on copies.
	out := s.out
	e.current, c.unit, s.out = s, queued{spec, cloneArgs(args)}, c.output
	finished, _ := c.resume()
	if c.output, s.out = s.out, out; finished {
		s.out, c.output = append(out, c.output...), reuse(c.output)
		return
	}
	c.away = c.running
	s.startWaiting(&wait{reason: forWork}, 0)
	e.background.Go(func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		s.out, c.output, s.holdsPushes = c.output, nil, true
		c.resume()
		c.away = nil
		if e.scriptEnded.Broadcast(); !e.closed {
			e.finishUnit()
			s.sendAnswer()
			e.resumePostponed()
		}
	})
}

// lockBetweenUnits takes the lock at a moment when no script is halfway.
func (e *Engine) lockBetweenUnits() {
	for e.mu.Lock(); e.scripting.away != nil; {
		e.scriptEnded.Wait()
	}
}

// runScript appends the reply of a script or function.
func (s *Session) runScript(run *scriptRun, function *script.Function, keys, args [][]byte) {
	e, c := s.engine, &s.engine.scripting
	run.started, c.running, c.caller.db, c.caller.noTouch = time.Now(), run, s.db, s.noTouch
	protocol := s.protocol
	if earlier := c.away; earlier != nil {
		run.overdue, run.unlocked, c.away = earlier.overdue, true, run
		run.killed.Store(e.closed)
		e.mu.Unlock()
	}
	reply := c.vm.Run(c.reply, function, keys, args, protocol)
	if run.unlocked {
		e.mu.Lock()
	}
	if resp.IsError(reply) {
		e.stats.commands[command.Lookup(run.args).ID].failed++
		if !run.refused {
			e.stats.countError(string(resp.Payload(reply)))
		}
	}
	s.out, c.reply, c.running = append(s.out, reply...), reuse(reply), nil
	e.toLog.muted, e.toReplicas.muted, s.rewritten = false, false, true
}

// scriptHost is the engine as a script sees it.
type scriptHost struct{ *Engine }

func (h scriptHost) Call(args [][]byte, protocol resp.Protocol) []byte {
	if h.scripting.running.unlocked {
		h.mu.Lock()
		defer h.mu.Unlock()
	}
	s, run, spec := h.scripting.caller, h.scripting.running, command.Lookup(args)
	s.out, s.protocol = reuse(s.out), protocol
	if err := h.admitFromScript(run, spec, args); err != nil {
		s.reject(spec, err)
	} else {
		run.wrote = run.wrote || spec.Flags.Has(command.Write)
		s.call(spec, args)
	}
	run.refused = resp.IsError(s.out)
	return s.out
}

func (e *Engine) admitFromScript(run *scriptRun, spec *command.Spec, args [][]byte) error {
	switch {
	case spec == nil || !Supports(spec) && len(spec.Subcommands) == 0:
		return failure("ERR Unknown Redis command called from script")
	case !spec.Accepts(len(args)):
		return failure("ERR Wrong number of args calling Redis command from script")
	case spec.Flags.Has(command.NoScript):
		return failure("ERR This Redis command is not allowed from script")
	case run.flags&script.NoWrites != 0 && (spec.Flags.Has(command.Write) || handlers[spec.ID].traits&mayReplicate != 0):
		return failure("ERR Write commands are not allowed from read-only scripts.")
	case e.current == nil || e.current.origin.replays():
		return nil
	case e.isStale() && !spec.Flags.Has(command.Stale):
		return failure("ERR Can not execute the command on a stale replica")
	case run.overMemory && !run.wrote && spec.Flags.Has(command.DenyOOM):
		return errOutOfMemory
	}
	if spec.Flags.Has(command.Write) && !run.wrote { // a script that has begun to write may finish
		if err := e.scripting.caller.admitWrite(spec.Flags); err != nil {
			return err
		}
	}
	if hook := e.options.OnScriptCommand; hook != nil {
		if text := hook(spec, args); text != "" {
			return failure(text)
		}
	}
	return nil
}

func (h scriptHost) Replicate(toLog, toReplicas bool) {
	if h.scripting.running.unlocked {
		h.mu.Lock()
		defer h.mu.Unlock()
	}
	h.toLog.muted, h.toReplicas.muted = !toLog, !toReplicas
}

func (h scriptHost) Log(level int, message string) {
	levels := [...]slog.Level{slog.LevelDebug, slog.LevelDebug, slog.LevelInfo, slog.LevelWarn}
	h.logger.Log(context.Background(), levels[level], "script log", "text", message)
}

func (h scriptHost) Poll() error {
	c := &h.scripting
	run := c.running
	elapsed := time.Since(run.started)
	switch {
	case run.killed.Load():
		return failure("ERR Script killed by user with SCRIPT KILL...")
	case run.loading && !run.accepted && elapsed > libraryTimeout:
		return failure("ERR FUNCTION LOAD timeout")
	case !run.loading && elapsed > inlineBudget && c.suspend != nil:
		suspend := c.suspend
		c.suspend = nil
		suspend(false)
		run.unlocked = true
		h.mu.Unlock()
	}
	if elapsed-run.checked < time.Millisecond {
		return nil
	}
	run.checked = elapsed
	return h.checkScriptMemory(run)
}

// maintainScript starts to refuse commands once a script has run for too long.
func (e *Engine) maintainScript(now time.Time) {
	run, threshold := e.scripting.away, time.Duration(e.config.busyMillis)*time.Millisecond
	if run != nil && !run.overdue && threshold > 0 && now.Sub(run.started) >= threshold {
		run.overdue = true
		e.logger.Warn("a script is still running; other commands get BUSY until it ends or is killed", "script", run.name, "after", threshold)
		e.resumePostponed()
	}
}

func (run *scriptRun) busyError() error {
	kill := nameOf([]choice[bool]{{"FUNCTION", true}, {"SCRIPT", false}}, run.isFunction)
	return failuref("BUSY Redis is busy running a script. You can only call %s KILL or SHUTDOWN NOSAVE.", kill)
}

func killCommand(isFunction bool) handlerFunc {
	return func(s *Session, _ [][]byte) error {
		switch run := s.engine.scripting.away; {
		case run == nil || s == s.engine.current:
			return failure("NOTBUSY No scripts in execution right now.")
		case run.wrote:
			return failure("UNKILLABLE Sorry the script already executed write commands against the dataset. You can either wait " +
				"the script termination or kill the server in a hard way using the SHUTDOWN NOSAVE command.")
		case run.isFunction != isFunction:
			return run.busyError()
		default:
			run.killed.Store(true)
		}
		s.ok()
		return nil
	}
}
