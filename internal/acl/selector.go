package acl

import (
	"bytes"
	"slices"
	"strings"

	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/glob"
)

// selector is a set of permissions. A call must be allowed by one selector as a whole: command, keys and channels.
type selector struct {
	commandRules []commandRule
	keys         []keyPattern
	channels     [][]byte

	// complete derives these.
	commands                         []bool // by ID
	readsAll, writesAll, allChannels bool
}

// commandRule is +name, -name, +name|firstArgument, +@category or -@category.
type commandRule struct {
	allow               bool
	name, firstArgument string
	category            command.Categories
}

type keyPattern struct {
	pattern     []byte
	read, write bool
	isPrefix    bool // the pattern is plain text and one final star, as most are
}

func newKeyPattern(pattern string) keyPattern {
	prefix, starred := strings.CutSuffix(pattern, "*")
	return keyPattern{pattern: []byte(pattern), isPrefix: starred && !strings.ContainsAny(prefix, `*?[\`)}
}

func (p *keyPattern) matches(key []byte) bool {
	if p.isPrefix {
		return bytes.HasPrefix(key, p.pattern[:len(p.pattern)-1])
	}
	return glob.Match(p.pattern, key)
}

func (s *selector) complete() {
	for _, p := range s.keys {
		if string(p.pattern) == "*" {
			s.readsAll, s.writesAll = p.read, p.write
		}
	}
	s.allChannels = slices.ContainsFunc(s.channels, func(pattern []byte) bool { return string(pattern) == "*" })
	for _, spec := range command.All() {
		s.commands = append(s.commands, s.mayRun(spec, nil))
	}
}

func (s *selector) reachesEverything() bool { return s.readsAll && s.writesAll && s.allChannels }

func (s *selector) unrestricted() bool {
	last := len(s.commandRules) - 1
	return s.reachesEverything() && last >= 0 && s.commandRules[last] == commandRule{allow: true, category: command.AllCategories}
}

// mayRun applies the command rules in order. A script can touch any key with any command, so a restricted
// user gets scripting only from a rule that names it.
func (s *selector) mayRun(spec *command.Spec, args [][]byte) (allowed bool) {
	scripting := spec.Categories.Has(command.CategoryScripting)
	for _, rule := range s.commandRules {
		if rule.firstArgument != "" && (len(args) < 2 || !command.Is(args[1], rule.firstArgument)) {
			continue
		}
		named := rule.name == spec.Name || spec.Parent != nil && rule.name == spec.Parent.Name
		inCategory := rule.category == command.AllCategories || spec.Categories.Has(rule.category)
		if named || inCategory && (!scripting || !rule.allow || rule.category == command.CategoryScripting) {
			allowed = rule.allow
		}
	}
	return allowed
}

func (s *selector) mayRunAny(names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return s.commands[command.Named(name).ID] })
}

func (s *selector) mayUse(key []byte, read, write bool) bool {
	for i := range s.keys {
		if p := &s.keys[i]; (p.read || !read) && (p.write || !write) && p.matches(key) {
			return true
		}
	}
	return false
}

func (s *selector) hears(channel []byte) bool {
	return s.allChannels || slices.ContainsFunc(s.channels, func(pattern []byte) bool { return glob.Match(pattern, channel) })
}

// verdict says how far a call got. Of several selectors' verdicts, the highest counts.
type verdict uint8

const (
	deniedCommand verdict = iota
	deniedKey
	deniedChannel
	deniedReach
	granted
)

func (s *selector) judge(spec *command.Spec, args [][]byte) verdict {
	// The table knows neither first arguments nor the commands that were learned from a server.
	if (spec.ID < 0 || !s.commands[spec.ID]) && !s.mayRun(spec, args) {
		return deniedCommand
	}
	if spec.Flags.Has(command.PubSub) && !s.allChannels && !s.mayUseChannels(spec, args) {
		return deniedChannel
	}
	if s.reachesEverything() || spec.OneKey && s.mayUse(args[1], true, true) {
		return granted
	}
	allowed := true
	spec.EachKey(args, func(position int, flags command.KeyFlags) {
		allowed = allowed && s.mayUse(args[position], flags.Has(command.KeyAccess), flags.Has(command.KeyInsert|command.KeyUpdate|command.KeyDelete))
	})
	if !allowed {
		return deniedKey
	}
	if !spec.OneKey && !s.mayReachBeyondKeys(spec, args) {
		return deniedReach
	}
	return granted
}

func (s *selector) mayUseChannels(spec *command.Spec, args [][]byte) bool {
	hidden := func(channel []byte) bool { return !s.hears(channel) }
	switch spec.Name {
	case "publish", "spublish":
		return s.hears(args[1])
	case "subscribe", "ssubscribe":
		return !slices.ContainsFunc(args[1:], hidden)
	case "pubsub|numsub", "pubsub|shardnumsub":
		return !slices.ContainsFunc(args[2:], hidden)
	case "psubscribe": // as in Redis, a pattern must be granted to the letter
		return !slices.ContainsFunc(args[1:], func(asked []byte) bool {
			return !slices.ContainsFunc(s.channels, func(granted []byte) bool { return slices.Equal(asked, granted) })
		})
	}
	return true
}

// mayReachBeyondKeys judges the commands that show or change keys which they do not name.
func (s *selector) mayReachBeyondKeys(spec *command.Spec, args [][]byte) bool {
	switch spec.Name {
	case "flushall", "flushdb", "swapdb":
		return s.writesAll
	case "monitor", "slowlog|get":
		return s.readsAll && s.allChannels
	case "client|tracking":
		return s.readsAll || !slices.ContainsFunc(args[2:], func(arg []byte) bool { return command.Is(arg, "bcast") })
	case "sort", "sort_ro":
		patterns := false
		command.ParseSort(args, func([]byte) { patterns = true })
		return s.readsAll || !patterns
	}
	return true
}
