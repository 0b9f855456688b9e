package engine

import (
	"fmt"
	"slices"
	"time"

	"github.com/ringside-proxy/ringside/internal/command"
)

// slowlog holds the latest commands that took long, oldest first.
type slowlog struct {
	entries []slowCommand
	nextID  int64
}

type slowCommand struct {
	id, started   int64
	took          time.Duration
	args          []string
	address, name string
}

func (l *slowlog) consider(s *Session, spec *command.Spec, args [][]byte, took time.Duration) {
	const maxArguments, maxLength = 32, 128
	c := &s.engine.config
	if c.slowlogMicros < 0 || took.Microseconds() < c.slowlogMicros || spec.Flags.Has(command.SkipSlowlog) || s.origin == fromLog {
		return
	}
	var shown []string
	for i, arg := range redacted(spec, args) {
		if i == maxArguments-1 && len(args) > maxArguments {
			shown = append(shown, fmt.Sprintf("... (%d more arguments)", len(args)-i))
			break
		} else if len(arg) > maxLength {
			arg = fmt.Appendf(nil, "%s... (%d more bytes)", arg[:maxLength], len(arg)-maxLength)
		}
		shown = append(shown, string(arg))
	}
	if s.origin == fromScript {
		s = s.engine.current
	}
	l.entries = append(l.entries, slowCommand{l.nextID, time.Now().Unix(), took, shown, s.remoteAddress, s.name})
	l.entries = l.entries[max(len(l.entries)-c.slowlogLength, 0):]
	l.nextID++
}

// redacted returns args without any password.
func redacted(spec *command.Spec, args [][]byte) [][]byte {
	if handlers[spec.ID].traits&hasSecrets == 0 {
		return args
	}
	shown := slices.Clone(args)
	for i := 1; i < len(args); i++ {
		follows := func(distance int, word string) bool { return i >= distance && command.Is(args[i-distance], word) }
		if spec.Name == "auth" || follows(1, "auth") || follows(2, "auth") || follows(1, "requirepass") || follows(1, "masterauth") {
			shown[i] = []byte("(redacted)")
		}
	}
	return shown
}

func slowlogGetCommand(s *Session, args [][]byte) error {
	if len(args) > 3 {
		return subcommandError(args)
	}
	entries, count := s.engine.slowlog.entries, 10
	if p := (parser{rest: args[2:]}); p.more() {
		if count = p.atLeast(-1, "ERR count should be greater than or equal to -1"); p.err != nil {
			return p.err
		}
	}
	if count >= 0 {
		entries = entries[max(len(entries)-count, 0):]
	}
	s.array(len(entries))
	for _, slow := range slices.Backward(entries) {
		s.array(6)
		s.int64(slow.id)
		s.int64(slow.started)
		s.int64(slow.took.Microseconds())
		s.texts(slow.args)
		s.text(slow.address)
		s.text(slow.name)
	}
	return nil
}
