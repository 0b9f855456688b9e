package engine

import (
	"fmt"
	"strings"
	"time"

	"github.com/ringside-proxy/ringside/internal/command"
)

func monitorCommand(s *Session, _ [][]byte) error {
	if s.cannotBlock {
		return failure("ERR MONITOR isn't allowed for DENY BLOCKING client")
	}
	if !s.monitoring {
		s.monitoring, s.engine.monitors = true, append(s.engine.monitors, s)
		s.ok()
	}
	return nil
}

func (s *Session) stopMonitoring() {
	if s.monitoring {
		s.monitoring, s.engine.monitors = false, without(s.engine.monitors, s)
	}
}

func (e *Engine) feedMonitors(s *Session, spec *command.Spec, args [][]byte) {
	if spec.Flags.Has(command.Admin) {
		return
	}
	source, now := s.remoteAddress, time.Now().UnixMicro()
	if s.origin == fromScript {
		source = "lua"
	}
	line := fmt.Appendf(nil, "+%d.%06d [%d %s]", now/1e6, now%1e6, s.db.index, source)
	for _, arg := range redacted(spec, args) {
		line = appendQuoted(append(line, ' '), arg)
	}
	line = append(line, '\r', '\n')
	for _, monitor := range e.monitors {
		monitor.push(line)
	}
}

// appendQuoted spells text in printable ASCII, as redis-cli would take it.
func appendQuoted(out, text []byte) []byte {
	const escaped, letters = "\\\"\n\r\t\a\b", "\\\"nrtab"
	out = append(out, '"')
	for _, c := range text {
		if i := strings.IndexByte(escaped, c); i >= 0 {
			out = append(out, '\\', letters[i])
		} else if c < ' ' || c > '~' {
			out = fmt.Appendf(out, `\x%02x`, c)
		} else {
			out = append(out, c)
		}
	}
	return append(out, '"')
}
