package proxy

import (
	"strings"
	"sync"
	"time"

	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// learnedCommands holds what shards have said of commands that the table lacks: those of modules and newer servers.
type learnedCommands struct {
	mutex   sync.RWMutex
	known   map[string]*command.Spec
	unknown map[string]time.Time // when a shard last denied knowing the name
}

const (
	unknownLife    = 2 * time.Second
	unknownKept    = 1024
	maxCommandName = 128
)

// lookUpLearned returns the command that args call, or nil if there is none. If a shard must be asked first,
// it reports false and has the client woken afterwards.
func (c *client) lookUpLearned(args [][]byte) (spec *command.Spec, decided bool) {
	if len(args[0]) > maxCommandName {
		return nil, true
	}
	w, name := c.worker, strings.ToLower(string(args[0]))
	learned := &w.proxy.learned
	learned.mutex.RLock()
	spec, denied := learned.known[name], learned.unknown[name]
	learned.mutex.RUnlock()
	if spec != nil || time.Since(denied) < unknownLife {
		return spec.Resolve(args), true
	}
	c.sawHeld = false
	p := c.planAnywhere([][]byte{[]byte("COMMAND"), []byte("INFO"), args[0]})
	if !c.connect(nil, &p) {
		return nil, false
	} else if p.refusal != "" {
		return nil, true
	}
	c.delay(w.routing.Timeout)
	p.parts[0].link.ask(p.parts[0].frames, func(reply []byte) {
		entry, _ := resp.Decode(firstElement(reply))
		learned.add(name, command.FromInfo(entry))
		if c.timer.Stop(); !c.closed {
			c.conn.Wake()
		}
	})
	return nil, false
}

func (l *learnedCommands) add(name string, spec *command.Spec) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.known == nil {
		l.known = map[string]*command.Spec{}
	}
	if len(l.unknown) == 0 || len(l.unknown) >= unknownKept {
		l.unknown = map[string]time.Time{}
	}
	if spec == nil {
		l.unknown[name] = time.Now()
		return
	}
	// What the proxy does for a command that it knows by name, it cannot do for a subcommand that it has just met.
	for _, sub := range append(spec.Subcommands, spec) {
		if sub.Route != command.OneShard && sub.Route != command.AnyShard {
			sub.Route = command.Refused
		}
	}
	l.known[name] = spec
}
