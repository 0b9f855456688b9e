package engine

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ringside-proxy/ringside/engine/internal/script"
	"github.com/ringside-proxy/ringside/engine/rdb"
	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/glob"
	"github.com/ringside-proxy/ringside/internal/resp"
)

var functionCommands = map[string]handlerFunc{
	"fcall":            fcallCommand,
	"fcall_ro":         fcallCommand,
	"function|load":    functionLoadCommand,
	"function|delete":  functionDeleteCommand,
	"function|flush":   functionFlushCommand,
	"function|restore": functionRestoreCommand,
	"function|dump":    functionDumpCommand,
	"function|list":    functionListCommand,
	"function|stats":   functionStatsCommand,
	"function|kill":    killCommand(true),
}

// libraryTimeout bounds the code that a library runs as a client loads it. Tests shorten it.
var libraryTimeout = 500 * time.Millisecond

// catalog holds the libraries. Unlike scripts they are data: saved, logged and replicated.
type catalog struct {
	libraries map[string]*library
	functions map[string]*script.Registration // by name in lower case
}

type library struct {
	name      string
	source    []byte
	functions []*script.Registration
}

func (c *catalog) findFunction(name []byte) *script.Registration {
	if f := c.functions[string(name)]; f != nil {
		return f
	}
	return c.functions[string(bytes.ToLower(name))]
}

func (c *catalog) sorted() []*library {
	return slices.SortedFunc(maps.Values(c.libraries), func(a, b *library) int { return strings.Compare(a.name, b.name) })
}

func (c *catalog) sources() (sources [][]byte) {
	for _, l := range c.sorted() {
		sources = append(sources, l.source)
	}
	return sources
}

func (c *catalog) drop(l *library) {
	delete(c.libraries, l.name)
	for _, f := range l.functions {
		delete(c.functions, strings.ToLower(f.Name))
	}
}

// libraryName reads a library's first line.
func libraryName(source []byte) (string, error) {
	if !bytes.HasPrefix(source, []byte("#!")) {
		return "", failure("ERR Missing library metadata")
	}
	words, valid := shebang(source)
	if !valid {
		return "", failure("ERR Invalid library metadata")
	}
	var name []byte
	for _, word := range words[1:] {
		if len(word) < 5 || !command.Is(word[:5], "name=") {
			return "", failuref("ERR Invalid metadata value given: %s", word)
		} else if name != nil {
			return "", failure("ERR Invalid metadata value, name argument was given multiple times")
		}
		name = word[5:]
	}
	switch {
	case name == nil:
		return "", failure("ERR Library name was not given")
	case !script.ValidName(string(name)):
		return "", failure("ERR " + script.ErrName.Error())
	case !command.Is(words[0], "lua"):
		return "", failuref("ERR Engine '%s' not found", words[0])
	}
	return string(name), nil
}

// withLibraries returns a copy of a catalog with more libraries in it.
func (e *Engine) withLibraries(old catalog, sources [][]byte, replace bool, from origin) (catalog, error) {
	c := catalog{maps.Clone(old.libraries), maps.Clone(old.functions)}
	defer func() { e.scripting.running = nil }()
	for _, source := range sources {
		name, err := libraryName(source)
		if err != nil {
			return old, err
		}
		if existing := c.libraries[name]; existing != nil && !replace {
			return old, failuref("ERR Library '%s' already exists", name)
		} else if existing != nil {
			c.drop(existing)
		}
		l := &library{name: name, source: bytes.Clone(source)}
		e.scripting.running = &scriptRun{loading: true, accepted: from.replays(), started: time.Now()}
		if l.functions, err = e.vm().LoadLibrary(source); err != nil {
			return old, failure("ERR " + err.Error())
		} else if len(l.functions) == 0 {
			return old, failure("ERR No functions registered")
		}
		for _, f := range l.functions {
			if c.findFunction([]byte(f.Name)) != nil {
				return old, failuref("ERR Function %s already exists", f.Name)
			}
			put(&c.functions, strings.ToLower(f.Name), f)
		}
		put(&c.libraries, name, l)
	}
	return c, nil
}

func (s *Session) setCatalog(c catalog) {
	s.engine.scripting.catalog = c
	s.engine.changes++
}

func fcallCommand(s *Session, args [][]byte) error {
	f := s.engine.scripting.findFunction(args[1])
	if f == nil {
		return failure("ERR Function not found")
	}
	keys, rest, err := splitScriptArguments(args[2:], "ERR Bad number of keys provided")
	if err != nil {
		return err
	}
	return s.startScript(&scriptRun{name: f.Name, args: args, isFunction: true, flags: f.Flags}, f.Function, true, keys, rest)
}

func functionLoadCommand(s *Session, args [][]byte) error {
	options, source := args[2:len(args)-1], args[len(args)-1:]
	for _, option := range options {
		if !command.Is(option, "replace") {
			return failuref("ERR Unknown option given: %s", option)
		}
	}
	c, err := s.engine.withLibraries(s.engine.scripting.catalog, source, len(options) > 0, s.origin)
	if err == nil {
		name, _ := libraryName(source[0])
		s.setCatalog(c)
		s.text(name)
	}
	return err
}

func functionDeleteCommand(s *Session, args [][]byte) error {
	c := s.engine.scripting.catalog
	l := c.libraries[string(args[2])]
	if l == nil {
		return failure("ERR Library not found")
	}
	c.drop(l)
	s.setCatalog(c)
	s.ok()
	return nil
}

func functionFlushCommand(s *Session, args [][]byte) error {
	if len(args) > 3 {
		return subcommandError(args)
	} else if p := (parser{rest: args[2:]}); p.flushMode() != nil {
		return failure("ERR FUNCTION FLUSH only supports SYNC|ASYNC option")
	}
	s.setCatalog(catalog{})
	s.ok()
	return nil
}

func functionDumpCommand(s *Session, _ [][]byte) error {
	s.bulk(rdb.AppendFunctions(nil, s.engine.scripting.sources()))
	return nil
}

func functionRestoreCommand(s *Session, args [][]byte) error {
	if len(args) > 4 {
		return subcommandError(args)
	}
	c, p := s.engine.scripting.catalog, parser{rest: args[3:]}
	replace := p.accept("replace")
	if p.accept("flush") {
		c = catalog{}
	} else if p.accept("append"); p.more() {
		return failure("ERR Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE.")
	}
	sources, err := rdb.ParseFunctions(args[2])
	if errors.Is(err, rdb.ErrPayload) {
		return errPayload
	} else if err != nil {
		return failure("ERR " + err.Error())
	}
	for _, source := range sources {
		if name, _ := libraryName(source); c.libraries[name] != nil && !replace {
			return failuref("ERR Library %s already exists", name)
		}
	}
	if c, err = s.engine.withLibraries(c, sources, replace, s.origin); err == nil {
		s.setCatalog(c)
		s.ok()
	}
	return err
}

func functionListCommand(s *Session, args [][]byte) error {
	var pattern []byte
	withCode := false
	for p := (parser{rest: args[2:]}); p.more(); {
		switch {
		case !withCode && p.accept("withcode"):
			withCode = true
		case pattern == nil && p.accept("libraryname"):
			if pattern = append([]byte{}, p.next()...); p.err != nil {
				return failure("ERR library name argument was not given")
			}
		default:
			return failuref("ERR Unknown argument %s", p.next())
		}
	}
	libraries := slices.DeleteFunc(s.engine.scripting.sorted(), func(l *library) bool {
		return pattern != nil && !glob.Match(bytes.ToLower(pattern), []byte(strings.ToLower(l.name)))
	})
	s.array(len(libraries))
	for _, l := range libraries {
		s.mapOf(3 + countTrue(withCode))
		s.textField("library_name", l.name)
		s.textField("engine", "LUA")
		s.text("functions")
		s.array(len(l.functions))
		for _, f := range l.functions {
			s.describeFunction(f)
		}
		if withCode {
			s.textField("library_code", string(l.source))
		}
	}
	return nil
}

func (s *Session) describeFunction(f *script.Registration) {
	s.mapOf(3)
	s.textField("name", f.Name)
	if s.text("description"); f.Description != nil {
		s.text(*f.Description)
	} else {
		s.null()
	}
	s.text("flags")
	s.setOf(len(f.Flags.Names()))
	for _, flag := range f.Flags.Names() {
		s.status(flag)
	}
}

func functionStatsCommand(s *Session, _ [][]byte) error {
	c := &s.engine.scripting
	run := c.away
	if s == s.engine.current {
		run = nil
	} else if run != nil && !run.isFunction {
		return run.busyError()
	}
	s.mapOf(2)
	if s.text("running_script"); run == nil {
		s.null()
	} else {
		s.mapOf(3)
		s.textField("name", run.name)
		s.text("command")
		s.out = resp.AppendCommand(s.out, run.args)
		s.intField("duration_ms", time.Since(run.started).Milliseconds())
	}
	s.text("engines")
	s.mapOf(1)
	s.text("LUA")
	s.mapOf(2)
	s.intField("libraries_count", int64(len(c.libraries)))
	s.intField("functions_count", int64(len(c.functions)))
	return nil
}
