package engine

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ringside-proxy/ringside/internal/command"
)

var clientCommands = map[string]handlerFunc{
	"client|id":       func(s *Session, _ [][]byte) error { s.int64(s.id); return nil },
	"client|getname":  func(s *Session, _ [][]byte) error { s.bulkOrNull([]byte(s.name), s.name != ""); return nil },
	"client|setname":  clientSetnameCommand,
	"client|setinfo":  clientSetinfoCommand,
	"client|info":     func(s *Session, _ [][]byte) error { s.verbatim(string(s.describe(nil))); return nil },
	"client|list":     clientListCommand,
	"client|kill":     clientKillCommand,
	"client|unblock":  clientUnblockCommand,
	"client|reply":    clientReplyCommand,
	"client|no-evict": clientSwitchCommand(func(s *Session) *bool { return &s.noEvict }),
	"client|no-touch": clientSwitchCommand(func(s *Session) *bool { return &s.noTouch }),
	"client|pause":    clientPauseCommand,
	"client|unpause":  clientUnpauseCommand,
}

const errClientName = failure("ERR Client names cannot contain spaces, newlines or special characters.")

// isPlainName reports whether a name can stand in CLIENT LIST as it is.
func isPlainName(name string) bool {
	return !strings.ContainsFunc(name, func(c rune) bool { return c < '!' || c > '~' })
}

func clientSetnameCommand(s *Session, args [][]byte) error {
	if !isPlainName(string(args[2])) {
		return errClientName
	}
	s.name = string(args[2])
	s.ok()
	return nil
}

func clientSetinfoCommand(s *Session, args [][]byte) error {
	field := &s.libraryName
	if command.Is(args[2], "lib-ver") {
		field = &s.libVersion
	} else if !command.Is(args[2], "lib-name") {
		return failuref("ERR Unrecognized option '%s'", args[2])
	}
	if !isPlainName(string(args[3])) {
		return failuref("ERR %s cannot contain spaces, newlines or special characters.", args[2])
	}
	*field = string(args[3])
	s.ok()
	return nil
}

func clientSwitchCommand(field func(*Session) *bool) handlerFunc {
	return func(s *Session, args [][]byte) error {
		p := parser{rest: args[2:]}
		if on := p.either("off", "on"); p.err == nil {
			*field(s) = on
			s.ok()
		}
		return p.err
	}
}

func clientReplyCommand(s *Session, args [][]byte) error {
	p := parser{rest: args[2:]}
	switch string(p.word()) {
	case "on":
		s.replies = repliesOn
	case "off":
		s.replies = repliesOff
	case "skip":
		if s.replies != repliesOff {
			s.replies = skipNextReply
		}
	default:
		return errSyntax
	}
	s.ok()
	return nil
}

// kind returns the session's type as CLIENT LIST and CLIENT KILL name it.
func (s *Session) kind() string {
	switch {
	case s.origin == fromPrimary:
		return "master"
	case s.replica.syncing():
		return "replica"
	case s.subscribed.count > 0:
		return "pubsub"
	}
	return "normal"
}

func (p *parser) clientKind() string {
	given := p.next()
	switch kind := strings.ToLower(string(given)); kind {
	case "slave":
		return "replica"
	case "normal", "master", "replica", "pubsub":
		return kind
	}
	p.fail(failuref("ERR Unknown client type '%s'", given))
	return ""
}

// describe appends the session's line of CLIENT LIST.
func (s *Session) describe(line []byte) []byte {
	t := cmp.Or(s.tracker, new(tracker))
	flags := strings.Join(chosen([]choice[bool]{
		{"O", s.monitoring}, {"S", s.replica.syncing()}, {"M", s.origin == fromPrimary}, {"P", s.subscribed.count > 0},
		{"x", s.transaction != nil}, {"b", s.wait != nil}, {"t", s.tracker != nil}, {"R", t.brokenRedirect},
		{"B", t.broadcast}, {"d", s.watches.changed}, {"e", s.noEvict}, {"T", s.noTouch},
	}), "")
	queued, queuedBytes, last := -1, 0, "NULL"
	if s.transaction != nil {
		queued, queuedBytes = len(s.transaction.queue), s.transaction.size
	}
	if s.lastCommand != nil {
		last = s.lastCommand.Name
	}
	e, topics, output := s.engine, &s.subscribed.topics, s.mailbox.size()
	return fmt.Appendf(line, "id=%d addr=%s laddr=%s fd=-1 name=%s age=%d idle=%d flags=%s db=%d sub=%d psub=%d ssub=%d multi=%d "+
		"qbuf=0 qbuf-free=0 argv-mem=0 multi-mem=%d rbs=0 rbp=0 obl=0 oll=0 omem=%d tot-mem=%d events=r cmd=%s user=%s "+
		"redir=%d resp=%d lib-name=%s lib-ver=%s\n",
		s.id, s.remoteAddress, s.localAddress, s.name, e.since(s.created)/time.Second, e.since(s.lastActive)/time.Second,
		cmp.Or(flags, "N"), s.db.index, len(topics[toChannel]), len(topics[toPattern]), len(topics[toShardChannel]), queued,
		queuedBytes, output, queuedBytes+output, last, defaultUser, s.tracker.redirection(), s.protocol, s.libraryName, s.libVersion)
}

func clientListCommand(s *Session, args [][]byte) error {
	var ids []int64
	var kind string
	p := parser{rest: args[2:]}
	if len(p.rest) > 1 && p.accept("id") {
		for p.more() {
			ids = append(ids, p.int64Or("ERR Invalid client ID"))
		}
	} else {
		if ids = slices.Sorted(maps.Keys(s.engine.sessions)); len(p.rest) == 2 && p.accept("type") {
			kind = p.clientKind()
		}
	}
	if err := p.finish(); err != nil {
		return err
	}
	var lines []byte
	for _, id := range ids {
		if other := s.engine.sessions[id]; other != nil && (kind == "" || other.kind() == kind) {
			lines = other.describe(lines)
		}
	}
	s.verbatim(string(lines))
	return nil
}

func clientKillCommand(s *Session, args [][]byte) error {
	var filters []func(*Session) bool
	matchText := func(wanted string, field func(*Session) string) {
		filters = append(filters, func(other *Session) bool { return field(other) == wanted })
	}
	remoteAddress := func(other *Session) string { return other.remoteAddress }
	p := parser{rest: args[2:]}
	oldForm := len(args) == 3
	skipSelf := !oldForm
	if oldForm {
		matchText(string(p.next()), remoteAddress)
	}
	for p.more() {
		switch string(p.word()) {
		case "id":
			id := int64(p.atLeast(1, "ERR client-id should be greater than 0"))
			filters = append(filters, func(other *Session) bool { return other.id == id })
		case "type":
			matchText(p.clientKind(), (*Session).kind)
		case "addr":
			matchText(string(p.next()), remoteAddress)
		case "laddr":
			matchText(string(p.next()), func(other *Session) string { return other.localAddress })
		case "user":
			if user := p.next(); string(user) != defaultUser {
				p.fail(failuref("ERR No such user '%s'", user))
			}
		case "skipme":
			skipSelf = p.either("no", "yes")
		default:
			p.fail(errSyntax)
		}
	}
	if p.err != nil {
		return p.err
	}
	killed := 0
	for _, other := range s.engine.sessions {
		if other == s && skipSelf || slices.ContainsFunc(filters, func(matches func(*Session) bool) bool { return !matches(other) }) {
			continue
		}
		if killed++; other == s {
			s.quitting = true
		} else {
			other.kill()
		}
	}
	switch {
	case !oldForm:
		s.int(killed)
	case killed == 0:
		return failure("ERR No such client")
	default:
		s.ok()
	}
	return nil
}

func clientUnblockCommand(s *Session, args [][]byte) error {
	if len(args) > 4 {
		return subcommandError(args)
	}
	withError := len(args) == 4 && command.Is(args[3], "error")
	if len(args) == 4 && !withError && !command.Is(args[3], "timeout") {
		return failure("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR")
	}
	p := parser{rest: args[2:]}
	other := s.engine.sessions[p.int64()]
	if p.err != nil {
		return p.err
	}
	blocked := other != nil && other.wait != nil && other.wait.timeout != nil
	if blocked && withError {
		other.interrupt("UNBLOCKED client unblocked via CLIENT UNBLOCK")
	} else if blocked {
		other.answer(other.wait.timeout)
	}
	s.flag(blocked)
	return nil
}

// interrupt ends the session's wait with an error.
func (s *Session) interrupt(err failure) {
	s.engine.stats.commands[s.lastCommand.ID].failed++
	s.answer(func(s *Session) { s.fail(err) })
}
