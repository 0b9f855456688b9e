package engine

import (
	"time"

	"github.com/ringside-proxy/ringside/internal/command"
)

var serverCommands = map[string]handlerFunc{
	"info":                    infoCommand,
	"time":                    timeCommand,
	"monitor":                 monitorCommand,
	"debug":                   debugCommand,
	"shutdown":                shutdownCommand,
	"slowlog|get":             slowlogGetCommand,
	"slowlog|len":             func(s *Session, _ [][]byte) error { s.int(len(s.engine.slowlog.entries)); return nil },
	"slowlog|reset":           func(s *Session, _ [][]byte) error { s.engine.slowlog.entries = nil; s.ok(); return nil },
	"module|list":             emptyListCommand,
	"latency|latest":          emptyListCommand, // as in a Redis whose latency monitor is off
	"latency|history":         emptyListCommand,
	"latency|reset":           func(s *Session, _ [][]byte) error { s.int(0); return nil },
	"command":                 commandCommand,
	"command|count":           commandCommand,
	"command|docs":            commandCommand,
	"command|getkeys":         commandCommand,
	"command|getkeysandflags": commandCommand,
	"command|help":            commandCommand,
	"command|info":            commandCommand,
	"command|list":            commandCommand,
}

// errNoCluster answers every CLUSTER command. Clients look for these words to tell a plain server.
const errNoCluster = failure("ERR This instance has cluster support disabled")

func emptyListCommand(s *Session, _ [][]byte) error {
	s.array(0)
	return nil
}

func commandCommand(s *Session, args [][]byte) error {
	s.out = command.Reply(s.out, s.protocol, args)
	return nil
}

func timeCommand(s *Session, _ [][]byte) error {
	now := time.Now().UnixMicro()
	s.array(2)
	s.bulk(decimal(now / 1e6))
	s.bulk(decimal(now % 1e6))
	return nil
}

// debugCommand has the two subcommands that tests of applications use. SLEEP delays only its own client.
func debugCommand(s *Session, args [][]byte) error {
	p := parser{rest: args[1:]}
	var sleep time.Duration
	switch {
	case len(args) == 3 && p.accept("set-active-expire"):
		s.engine.config.activeExpiryOff = p.accept("0")
	case len(args) == 3 && p.accept("sleep"):
		sleep = p.timeout(s.engine)
	default:
		return failure("ERR the engine has only DEBUG SLEEP seconds and DEBUG SET-ACTIVE-EXPIRE 0|1")
	}
	if p.err == nil && sleep > 0 && !s.cannotBlock {
		s.startWaiting(&wait{reason: forIdle, timeout: (*Session).ok}, sleep)
	} else if p.err == nil {
		s.ok()
	}
	return p.err
}

func shutdownCommand(s *Session, args [][]byte) error {
	var save, noSave bool
	p := parser{rest: args[1:]}
	for p.more() {
		switch string(p.word()) {
		case "save":
			save = true
		case "nosave":
			noSave = true
		case "now", "force":
		case "abort":
			return failure("ERR No shutdown in progress.")
		default:
			p.fail(errSyntax)
		}
	}
	e := s.engine
	if p.require(!save || !noSave, errSyntax); p.err != nil {
		return p.err
	} else if run := e.scripting.away; run != nil && !noSave {
		return run.busyError()
	}
	select {
	case <-e.shutdown:
	default:
		e.persistence.saveAtClose, e.persistence.noSaveAtClose = save, noSave
		close(e.shutdown)
	}
	s.startWaiting(&wait{reason: forIdle}, 0) // as in Redis, the only answer is that the connection closes
	return nil
}
