package engine

import (
	"math"
	"slices"
	"strings"
	"time"

	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// A handlerFunc appends a command's reply to the session's output, or returns the error to reply with.
// It returns an error only before it has appended or changed anything.
type handlerFunc func(s *Session, args [][]byte) error

// A handler is how the engine runs one command of the command table.
type handler struct {
	run    handlerFunc
	traits traits
}

// traits are what the engine needs to know about a command beyond the command table's flags.
type traits uint16

const (
	quick          traits = 1 << iota // takes constant time for each argument
	scripted                          // runs Lua
	mayReplicate                      // is not flagged as a write, but can reach the replicas
	controlsMulti                     // runs at once inside MULTI
	whenSubscribed                    // is allowed to a RESP2 subscriber
	passive                           // leaves nothing for maintenance to do
	replayed                          // changes no data, but occurs in logs and replication streams
	hasSecrets                        // has arguments that must not show in MONITOR or SLOWLOG
	takes                             // replies with what it removes, so the reply must not be dropped, and cannot outgrow the data
)

// handlers is indexed by command.Spec.ID.
var handlers []handler

// The table is filled here, not in its declaration, because EXEC and scripts refer back to it.
func init() {
	handlers = make([]handler, len(command.All()))
	for _, family := range []map[string]handlerFunc{
		stringCommands, bitmapCommands, keyCommands, expiryCommands, databaseCommands, dumpCommands, sortCommands,
		listCommands, hashCommands, setCommands, sortedSetCommands, sortedRangeCommands, sortedAlgebraCommands,
		geoCommands, hyperLogLogCommands, bloomCommands, streamCommands, groupCommands, streamInfoCommands,
		connectionCommands, clientCommands, transactionCommands, pubsubCommands, trackingCommands,
		serverCommands, configCommands, scriptCommands, functionCommands, persistenceCommands, replicationCommands,
	} {
		for name, run := range family {
			handlers[command.Named(name).ID].run = run
		}
	}
	for _, spec := range command.All() {
		if spec.Flags.Has(command.Fast) {
			handlers[spec.ID].traits |= quick
		}
		if spec.Flags.Has(command.ReadOnly) && spec.Route != command.Script && spec.Name != "pfcount" {
			handlers[spec.ID].traits |= passive
		}
		if strings.HasPrefix(spec.Name, "cluster|") || slices.Contains([]string{"asking", "readonly", "readwrite"}, spec.Name) {
			handlers[spec.ID].run = func(*Session, [][]byte) error { return errNoCluster }
		} else if strings.HasSuffix(spec.Name, "|help") && !Supports(spec) {
			handlers[spec.ID].run = helpCommand
		}
	}
	for trait, names := range map[traits]string{
		quick:          "set setex psetex mset",
		scripted:       "eval evalsha eval_ro evalsha_ro fcall fcall_ro",
		mayReplicate:   "eval evalsha fcall publish spublish pfcount",
		controlsMulti:  "multi exec discard watch quit reset",
		whenSubscribed: "subscribe unsubscribe psubscribe punsubscribe ssubscribe sunsubscribe ping quit reset",
		passive:        "ping info role time select client|setname client|list",
		replayed:       "select ping replconf script|load script|flush",
		hasSecrets:     "auth hello config|set",
		takes:          "lpop rpop lmpop blmpop spop zpopmin zpopmax zmpop bzmpop",
	} {
		for name := range strings.FieldsSeq(names) {
			handlers[command.Named(name).ID].traits |= trait
		}
	}
}

// Supports reports whether the engine has a command of the command table.
func Supports(spec *command.Spec) bool {
	return spec != nil && spec.ID >= 0 && handlers[spec.ID].run != nil
}

// check returns the error for a command that the engine lacks, or that has the wrong number of arguments.
func check(spec *command.Spec, args [][]byte) error {
	if Supports(spec) && spec.Accepts(len(args)) {
		return nil
	}
	if !Supports(spec) && (spec == nil || len(spec.Subcommands) == 0) {
		spec = nil
	}
	return failure(command.Check(spec, args))
}

// dispatch takes a client's command through admission, queueing and execution.
func (s *Session) dispatch(spec *command.Spec, args [][]byte) {
	e := s.engine
	start := len(s.out)
	if e.dormancy.active {
		e.stir(Supports(spec) && handlers[spec.ID].traits&passive != 0)
	}
	if s.lastCommand, s.lastActive = spec, e.clock; s.took.Load() != 0 {
		s.took.Store(0)
	}
	if err := check(spec, args); err != nil {
		s.reject(spec, err)
	} else {
		s.schedule(spec, args)
	}
	if s.replies != repliesOn && s.wait == nil {
		s.muteReply(start)
	}
	if s.quitting {
		s.kill()
	}
}

func (s *Session) schedule(spec *command.Spec, args [][]byte) {
	e, t := s.engine, s.transaction
	flags, traits := spec.Flags, handlers[spec.ID].traits
	if traits&scripted != 0 {
		flags, traits = e.needsOfScript(spec, args)
	} else if t != nil && spec == execSpec {
		flags, traits = (flags|t.flags&(command.Write|command.DenyOOM))&^t.lacking, traits|t.traits
	}
	if (e.scripting.away != nil || e.pause.active) && s.mustPostpone(flags, traits) {
		s.postpone(spec, args)
	} else if err := s.admit(spec, flags, traits); err != nil {
		s.reject(spec, err)
	} else if t != nil && traits&controlsMulti == 0 {
		s.enqueue(spec, args, flags, traits)
	} else if traits&scripted != 0 {
		s.performScripted(spec, args)
	} else {
		s.perform(spec, args)
	}
}

// muteReply drops the reply that starts at start, if CLIENT REPLY asks for that.
func (s *Session) muteReply(start int) {
	switch s.replies {
	case repliesOn:
		return
	case skipNextReply:
		s.replies = skipThisReply
	case skipThisReply:
		s.replies = repliesOn
	}
	s.out = s.out[:start]
}

// admit returns why the session may not run a command now, if so.
func (s *Session) admit(spec *command.Spec, flags command.Flags, traits traits) error {
	e := s.engine
	if !s.Authenticated() && !flags.Has(command.NoAuth) {
		return errNoAuth
	}
	queues := s.transaction != nil && traits&controlsMulti == 0
	if queues && flags.Has(command.NoMulti) {
		return failure("ERR Command not allowed inside a transaction")
	}
	if e.config.maxMemory > 0 && e.scripting.away == nil {
		if e.refusedRoom = !e.makeRoom(); s.mailbox.full.Load() && s.replies == repliesOn {
			s.out = s.mailbox.collect(s.out) // a cache hears of an eviction before a reply that shows it
		}
		// A queued command takes memory whatever it is.
		if e.refusedRoom && (flags.Has(command.DenyOOM) || queues) {
			return errOutOfMemory
		}
	}
	if flags.Has(command.Write) {
		if err := s.admitWrite(flags); err != nil {
			return err
		}
	}
	if s.subscribed.count > 0 && s.protocol == resp.RESP2 && traits&whenSubscribed == 0 {
		return failuref("ERR Can't execute '%s': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context", spec.Name)
	}
	if e.isStale() && !flags.Has(command.Stale) {
		return errStale
	}
	if run := e.scripting.away; run != nil && !flags.Has(command.AllowBusy) {
		return run.busyError()
	}
	return nil
}

// admitWrite returns why the data may not be changed now, if so.
func (s *Session) admitWrite(flags command.Flags) error {
	e := s.engine
	if e.persistence.broken.Load() || e.persistence.saveFailed {
		if err := e.diskRefusal(); err != nil && (e.replication.link == nil || !e.config.replicaReadOnly) {
			return err
		}
	}
	switch {
	case e.config.minReplicas > 0 && e.lacksReplicas():
		return failure("NOREPLICAS Not enough good replicas to write.")
	case e.replication.link != nil && e.config.replicaReadOnly:
		return errReadOnly
	case flags.Has(command.DenyOOM) && s.db.Full():
		return failure("OOM the database has reached its limit of 30 GiB of keys and short strings; use more shards")
	}
	return nil
}

// reject answers a command that did not run. That dooms an open transaction.
func (s *Session) reject(spec *command.Spec, err error) {
	if Supports(spec) {
		s.engine.stats.commands[spec.ID].rejected++
	}
	if spec == execSpec && s.transaction != nil {
		s.transaction = nil
		s.unwatchAll()
		err = failure("EXECABORT Transaction discarded because of: " + strings.TrimPrefix(err.Error(), "ERR "))
	} else if s.transaction != nil {
		s.transaction.doomed = true
	}
	s.fail(err)
}

// perform runs an admitted command as a unit.
func (s *Session) perform(spec *command.Spec, args [][]byte) {
	e := s.engine
	if e.scripting.away == nil {
		e.current = s
	}
	s.call(spec, args)
	if s.tracker != nil && s.transaction == nil && spec != cachingSpec {
		s.tracker.caching = false
	}
	if e.tracking.sessions > 0 && e.tracksTooMany() {
		e.trimTracking()
	}
	e.finishUnit()
}

const (
	// timingSample is how many calls of a quick command share one reading of the clock.
	timingSample = 64
	// quickArguments is the most arguments with which a quick command is taken to be faster than quickMicros.
	quickArguments = 32
	quickMicros    = 1000
)

// call runs a command within the current unit, and records its effects.
func (s *Session) call(spec *command.Spec, args [][]byte) {
	e := s.engine
	h, counts := &handlers[spec.ID], &e.stats.commands[spec.ID]
	if len(e.monitors) > 0 && h.traits&scripted != 0 {
		e.feedMonitors(s, spec, args) // before the commands that the script calls
	}
	weight := time.Duration(1)
	if h.traits&quick != 0 && len(args) <= quickArguments && uint64(e.config.slowlogMicros) >= quickMicros {
		if weight = 0; counts.calls%timingSample == timingSample-1 {
			weight = timingSample
		}
	}
	var began time.Duration
	if weight > 0 {
		began = time.Since(e.started)
	}

	start, changes, retry := len(s.out), e.changes, s.wait != nil && s.wait.reason == forKeys
	limit := start + e.longestReply
	if h.traits&takes != 0 {
		limit = math.MaxInt
	}
	s.rewritten, s.outLimit = false, limit
	err := h.run(s, args)
	if len(s.out) > limit && !s.origin.replays() {
		s.out, err = s.out[:start], errReplyTooLong
	}
	if err != nil {
		counts.failed++
		s.fail(err)
	}
	if e.changes != changes && !s.rewritten && e.recording() {
		e.record(s.db, "", args)
	}

	if !retry {
		counts.calls++
	}
	if weight > 0 {
		took := time.Since(e.started) - began
		counts.time += took * weight
		s.took.Store(int64(took))
		if blocks := s.wait != nil && s.wait.reason == forKeys && (!retry || s.wait.again); !blocks {
			e.slowlog.consider(s, spec, args, took)
		}
	}
	if e.tracking.sessions > 0 && spec.Flags.Has(command.ReadOnly) && h.traits&scripted == 0 {
		e.rememberReads(spec, args)
	}
	if len(e.monitors) > 0 && !retry && h.traits&scripted == 0 {
		e.feedMonitors(s, spec, args)
	}
}

// helpCommand lists the subcommands that the engine has.
func helpCommand(s *Session, args [][]byte) error {
	parent := command.Find(args[0])
	at, lines := s.beginLength(), 1
	s.status(strings.ToUpper(parent.Name) + " <subcommand> [<arg> [value] [opt] ...]. Subcommands are:")
	for _, sub := range parent.Subcommands {
		if Supports(sub) {
			s.status(strings.ToUpper(sub.Name[len(parent.Name)+1:]))
			lines++
		}
	}
	s.endArray(at, lines)
	return nil
}
