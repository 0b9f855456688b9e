package engine

import (
	"bytes"
	"strings"

	"github.com/ringside-proxy/ringside/engine/internal/script"
	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
)

var scriptCommands = map[string]handlerFunc{
	"eval":          evalCommand,
	"eval_ro":       evalCommand,
	"evalsha":       evalCommand,
	"evalsha_ro":    evalCommand,
	"script|load":   scriptLoadCommand,
	"script|exists": scriptExistsCommand,
	"script|flush":  scriptFlushCommand,
	"script|kill":   killCommand(false),
}

// maxEvalScripts bounds the scripts that are kept only because EVAL once ran them. The oldest goes first.
const maxEvalScripts = 10_000

// scriptCache holds compiled scripts by their digest.
type scriptCache struct {
	scripts   map[string]*cachedScript
	evaluated []string
}

type cachedScript struct {
	*script.Function
	digest   string
	flags    script.Flags
	declared bool // it starts with #!lua, so its flags say all that it needs
	loaded   bool // by SCRIPT LOAD
}

// shebang returns the words of a first line that starts with #!, without those two characters.
func shebang(source []byte) (words [][]byte, valid bool) {
	line, _, ended := bytes.Cut(source, []byte("\n"))
	words, valid = resp.SplitWords(nil, line)
	if !ended || !valid || len(words) == 0 {
		return nil, false
	}
	words[0] = bytes.TrimPrefix(words[0], []byte("#!"))
	return words, true
}

func (c *cachedScript) parseShebang(source []byte) error {
	if c.declared = bytes.HasPrefix(source, []byte("#!")); !c.declared {
		return nil
	}
	words, valid := shebang(source)
	if !valid {
		return failure("ERR Invalid script shebang")
	} else if string(words[0]) != "lua" {
		return failuref("ERR Unexpected engine in script shebang: #!%s", words[0])
	}
	for _, word := range words[1:] {
		names, ok := strings.CutPrefix(string(word), "flags=")
		if !ok {
			return failuref("ERR Unknown lua shebang option: %s", word)
		}
		for name := range strings.SplitSeq(names, ",") {
			if c.flags |= script.ParseFlag(name); script.ParseFlag(name) == 0 && names != "" {
				return failuref("ERR Unexpected flag in script shebang: %s", name)
			}
		}
	}
	return nil
}

func (e *Engine) compileScript(source []byte) (*cachedScript, error) {
	cache, digest := &e.scripting.scriptCache, script.Digest(source)
	if cached := cache.scripts[string(digest[:])]; cached != nil {
		return cached, nil
	}
	cached := &cachedScript{digest: string(digest[:])}
	err := cached.parseShebang(source)
	if err != nil {
		return nil, err
	}
	if cached.Function, err = e.vm().Compile(cached.digest, source); err != nil {
		return nil, failuref("ERR Error compiling script (new function): %v", err)
	}
	put(&cache.scripts, cached.digest, cached)
	if cache.evaluated = append(cache.evaluated, cached.digest); len(cache.evaluated) > maxEvalScripts {
		if oldest := cache.scripts[cache.evaluated[0]]; !oldest.loaded {
			delete(cache.scripts, oldest.digest)
		}
		cache.evaluated = cache.evaluated[1:]
	}
	return cached, nil
}

func (c *scriptCache) find(digest []byte) *cachedScript {
	if cached := c.scripts[string(digest)]; cached != nil {
		return cached
	}
	return c.scripts[string(bytes.ToLower(digest))]
}

// takesDigest tells EVALSHA and EVALSHA_RO, and isReadOnlyCall the commands that end in _RO, by their names.
func takesDigest(name []byte) bool    { return len(name) >= 7 && command.Is(name[:7], "evalsha") }
func isReadOnlyCall(name []byte) bool { return command.Is(name[len(name)-3:], "_ro") }

// declaredFlags returns the flags of the script or function that a command calls, if it has declared any.
func (e *Engine) declaredFlags(spec *command.Spec, args [][]byte) (flags script.Flags, declared bool) {
	var cached cachedScript
	switch {
	case strings.HasPrefix(spec.Name, "fcall"):
		if f := e.scripting.findFunction(args[1]); f != nil {
			return f.Flags, true
		}
	case takesDigest(args[0]):
		if found := e.scripting.find(args[1]); found != nil {
			cached = *found
		}
	case cached.parseShebang(args[1]) != nil:
		return 0, false
	}
	return cached.flags, cached.declared
}

// needsOfScript returns the flags and traits of a call of a script, which follow from any that it declares.
func (e *Engine) needsOfScript(spec *command.Spec, args [][]byte) (command.Flags, traits) {
	flags, traits := spec.Flags, handlers[spec.ID].traits
	if declared, ok := e.declaredFlags(spec, args); ok {
		flags, traits = flags&^command.Stale, traits&^mayReplicate
		if declared&script.NoWrites == 0 {
			flags |= command.Write
		}
		if declared&(script.NoWrites|script.AllowOOM) == 0 {
			flags |= command.DenyOOM
		}
		if declared&script.AllowStale != 0 {
			flags |= command.Stale
		}
	}
	return flags, traits
}

// splitScriptArguments reads "numkeys key... arg...".
func splitScriptArguments(args [][]byte, notNumber failure) (keys, rest [][]byte, _ error) {
	p := parser{rest: args}
	count := clampInt(p.int64Or(notNumber))
	p.require(count <= len(p.rest), "ERR Number of keys can't be greater than number of args")
	p.require(count >= 0, "ERR Number of keys can't be negative")
	keys = p.take(count)
	return keys, p.rest, p.err
}

// startScript checks a script's flags against the call and the engine's state, and runs it.
func (s *Session) startScript(run *scriptRun, function *script.Function, declared bool, keys, args [][]byte) error {
	e := s.engine
	if isReadOnlyCall(run.args[0]) {
		if declared && run.flags&script.NoWrites == 0 {
			return failure("ERR Can not execute a script with write flag using *_ro command.")
		}
		run.flags |= script.NoWrites
	}
	if e.isStale() && run.flags&script.AllowStale == 0 && !s.origin.replays() {
		return errStale
	}
	run.overMemory = !declared && e.config.maxMemory > 0 && e.refusedRoom
	s.runScript(run, function, keys, args)
	return nil
}

func evalCommand(s *Session, args [][]byte) error {
	const errNoScript = failure("NOSCRIPT No matching script. Please use EVAL.")
	byDigest := takesDigest(args[0])
	if byDigest && len(args[1]) != 40 {
		return errNoScript
	}
	keys, rest, err := splitScriptArguments(args[2:], errNotInteger)
	var cached *cachedScript
	switch {
	case err != nil:
	case !byDigest:
		cached, err = s.engine.compileScript(args[1])
	default:
		if cached = s.engine.scripting.find(args[1]); cached == nil {
			err = errNoScript
		}
	}
	if err != nil {
		return err
	}
	return s.startScript(&scriptRun{name: cached.digest, args: args, flags: cached.flags}, cached.Function, cached.declared, keys, rest)
}

func scriptLoadCommand(s *Session, args [][]byte) error {
	cached, err := s.engine.compileScript(args[2])
	if err == nil {
		cached.loaded = true
		s.text(cached.digest)
	}
	return err
}

func scriptExistsCommand(s *Session, args [][]byte) error {
	s.array(len(args) - 2)
	for _, digest := range args[2:] {
		s.flag(s.engine.scripting.find(digest) != nil)
	}
	return nil
}

func scriptFlushCommand(s *Session, args [][]byte) error {
	if p := (parser{rest: args[2:]}); p.flushMode() != nil {
		return failure("ERR SCRIPT FLUSH only support SYNC|ASYNC option")
	}
	s.engine.scripting.scriptCache = scriptCache{}
	s.ok()
	return nil
}
