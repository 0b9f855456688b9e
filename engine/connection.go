package engine

import (
	"crypto/sha256"
	"crypto/subtle"

	"github.com/ringside-proxy/ringside/internal/resp"
)

var connectionCommands = map[string]handlerFunc{
	"ping":       pingCommand,
	"echo":       func(s *Session, args [][]byte) error { s.bulk(args[1]); return nil },
	"hello":      helloCommand,
	"auth":       authCommand,
	"acl|whoami": func(s *Session, _ [][]byte) error { s.text(defaultUser); return nil },
	"reset":      resetCommand,
	"quit":       func(s *Session, _ [][]byte) error { s.quitting = true; s.ok(); return nil },
}

// defaultUser is the engine's only user.
const defaultUser = "default"

func pingCommand(s *Session, args [][]byte) error {
	switch {
	case len(args) > 2:
		return arityError(args)
	case s.subscribed.count > 0 && s.protocol == resp.RESP2:
		s.array(2)
		s.text("pong")
		s.bulk(append(args[1:len(args):len(args)], nil)[0])
	case len(args) == 2:
		s.bulk(args[1])
	default:
		s.status("PONG")
	}
	return nil
}

func authCommand(s *Session, args [][]byte) error {
	user := []byte(defaultUser)
	switch {
	case len(args) > 3:
		return errSyntax
	case len(args) == 3:
		user = args[1]
	case s.engine.config.password == "":
		return failure("ERR AUTH <password> called without any password configured for the default user. Are you sure your configuration is correct?")
	}
	err := s.authenticate(user, args[len(args)-1])
	if err == nil {
		s.ok()
	}
	return err
}

func (s *Session) authenticate(user, password []byte) error {
	wanted := s.engine.config.password
	// Comparing digests hides the password's length too.
	given, expected := sha256.Sum256(password), sha256.Sum256([]byte(wanted))
	if string(user) != defaultUser || wanted != "" && subtle.ConstantTimeCompare(given[:], expected[:]) != 1 {
		return failure("WRONGPASS invalid username-password pair or user is disabled.")
	}
	s.authenticated.Store(true)
	return nil
}

// Authenticated reports whether the session may run commands.
func (s *Session) Authenticated() bool { return s.authenticated.Load() }

func helloCommand(s *Session, args [][]byte) error {
	p := parser{rest: args[1:]}
	protocol, name := s.protocol, s.name
	if p.more() {
		version := p.int64Or("ERR Protocol version is not an integer or out of range")
		p.require(version == 2 || version == 3, "NOPROTO unsupported protocol version")
		protocol = resp.Protocol(version)
	}
	var credentials [][]byte
	for p.more() {
		switch {
		case len(p.rest) > 2 && p.accept("auth"):
			credentials = p.take(2)
		case len(p.rest) > 1 && p.accept("setname"):
			name = string(p.next())
			p.require(isPlainName(name), errClientName)
		default:
			return failuref("ERR Syntax error in HELLO option '%s'", p.next())
		}
	}
	if p.err == nil && credentials != nil {
		p.fail(s.authenticate(credentials[0], credentials[1]))
	}
	p.require(s.Authenticated(), "NOAUTH HELLO must be called with the client already authenticated, otherwise the "+
		"HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and select the RESP protocol version at the same time")
	if p.err != nil {
		return p.err
	}
	s.protocol, s.name = protocol, name
	role := "master"
	if s.engine.replication.link != nil {
		role = "replica"
	}
	s.mapOf(7)
	s.textField("server", "redis")
	s.textField("version", Version)
	s.intField("proto", int64(protocol))
	s.intField("id", s.id)
	s.textField("mode", "standalone")
	s.textField("role", role)
	s.text("modules")
	s.array(0)
	return nil
}

func resetCommand(s *Session, _ [][]byte) error {
	s.dropState()
	s.db, s.protocol, s.replies = s.engine.database(0), resp.RESP2, repliesOn
	s.name, s.noTouch, s.noEvict = "", false, false
	s.authenticated.Store(s.remoteAddress == embeddedAddress || s.engine.config.password == "")
	s.status("RESET")
	return nil
}
