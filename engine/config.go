package engine

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/ringside-proxy/ringside/engine/aof"
	"github.com/ringside-proxy/ringside/engine/hash"
	"github.com/ringside-proxy/ringside/engine/hll"
	"github.com/ringside-proxy/ringside/engine/list"
	"github.com/ringside-proxy/ringside/engine/set"
	"github.com/ringside-proxy/ringside/engine/stream"
	"github.com/ringside-proxy/ringside/engine/zset"
	"github.com/ringside-proxy/ringside/internal/glob"
)

var configCommands = map[string]handlerFunc{
	"config|get":       configGetCommand,
	"config|set":       configSetCommand,
	"config|resetstat": func(s *Session, _ [][]byte) error { s.engine.stats.reset(); s.ok(); return nil },
	"config|rewrite":   func(*Session, [][]byte) error { return failure("ERR The server is running without a config file") },
}

// maxStringLimit is the longest string that a request, and so a line of the log, can carry.
const maxStringLimit = 512 << 20

// config holds the values of the settings, which settings.go lists.
type config struct {
	maxMemory     int64
	policy        policy
	events        eventClass
	slowlogMicros int64
	minReplicas   int

	evictionSamples, lfuLogFactor, lfuDecayMinutes int

	hash      hash.Limits
	set       set.Limits
	sortedSet zset.Limits
	list      list.Limit
	stream    stream.NodeLimits
	hllSparse int
	maxString int64

	password        string
	slowlogLength   int
	trackedKeys     int
	pushLimit       int64
	replicaLimit    int64
	maxClients      int
	busyMillis      int
	scriptMemory    int64
	activeExpiryOff bool // by DEBUG SET-ACTIVE-EXPIRE

	dir            string
	appendOnly     bool
	fsync          aof.Policy
	saveRules      []saveRule
	stopOnSaveFail bool
	rewritePercent int
	rewriteMinSize int64

	replicaOf                    string // host:port
	primaryUser, primaryPassword string
	replicaReadOnly, serveStale  bool
	replicaPriority              int
	announceIP                   string
	announcePort, port           int
	backlogSize                  int64
	replicationTimeout           int // seconds, as are the next two
	pingPeriod, maxLag           int

	inert map[string]string // replaced, never changed, so that a copy of a config is a whole one
}

func defaultConfig(dir string) config {
	return config{
		evictionSamples: 5, lfuLogFactor: 10, lfuDecayMinutes: 1,
		hash: hash.DefaultLimits, set: set.DefaultLimits, sortedSet: zset.DefaultLimits, list: list.DefaultLimit,
		stream: stream.DefaultNodeLimits, hllSparse: hll.DefaultSparseLimit, maxString: maxStringLimit,
		slowlogMicros: 10_000, slowlogLength: 128, trackedKeys: 1_000_000, pushLimit: 32 << 20, replicaLimit: 256 << 20,
		maxClients: 20_000, busyMillis: 5000, scriptMemory: 1 << 30,
		dir: dir, appendOnly: dir != "", stopOnSaveFail: true, rewritePercent: 100, rewriteMinSize: 64 << 20,
		replicaReadOnly: true, serveStale: true, replicaPriority: 100, backlogSize: 1 << 20,
		replicationTimeout: 60, pingPeriod: 10, maxLag: 10,
	}
}

// setAll applies settings given by name, in any letter case.
func (c *config) setAll(values map[string]string) error {
	if len(values) == 0 {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		setting := findSetting(name)
		if setting == nil {
			return fmt.Errorf("unknown engine setting %q; docs/engine.md lists them", name)
		}
		if err := setting.set(c, strings.TrimSpace(values[name])); err != nil {
			return fmt.Errorf("engine setting %s: %w", setting.names[0], err)
		}
	}
	return nil
}

// CheckSettings returns the error that Open would for these settings, given a directory.
func CheckSettings(values map[string]string) error {
	c := defaultConfig(".")
	return c.setAll(values)
}

// Configure changes settings of a running engine: all of them, or if there is an error none.
func (e *Engine) Configure(values map[string]string) (err error) {
	err = errors.New("the engine is closed")
	e.locked(func() {
		changed := e.config
		if err = changed.setAll(values); err == nil {
			e.reconfigure(changed)
		}
	})
	return err
}

func (e *Engine) reconfigure(changed config) {
	if e.dormancy.active {
		e.stir(false)
	}
	old := e.config
	e.config = changed
	if changed.policy != old.policy || changed.maxMemory != old.maxMemory {
		e.eviction = eviction{level: e.usedMemory()}
	}
	if changed.replicaOf != old.replicaOf {
		e.follow(changed.replicaOf)
	}
	e.reconfigureFiles(&old)
}

func configGetCommand(s *Session, args [][]byte) error {
	at, count := s.beginLength(), 0
	for _, setting := range settings {
		for _, name := range setting.names {
			matches := func(pattern []byte) bool { return glob.Match([]byte(strings.ToLower(string(pattern))), []byte(name)) }
			if slices.ContainsFunc(args[2:], matches) {
				s.textField(name, setting.get(&s.engine.config))
				count++
			}
		}
	}
	s.endMap(at, count)
	return nil
}

func configSetCommand(s *Session, args [][]byte) error {
	if len(args)%2 != 0 {
		return errSyntax
	}
	changed := s.engine.config
	var seen []*setting
	for i := 2; i < len(args); i += 2 {
		var err error
		switch setting := findSetting(string(args[i])); {
		case setting == nil:
			return failuref("ERR Unknown option or number of arguments for CONFIG SET - '%s'", args[i])
		case setting.fixed:
			err = errors.New("can't set immutable config")
		case slices.Contains(seen, setting):
			err = errors.New("duplicate parameter")
		default:
			seen, err = append(seen, setting), setting.set(&changed, string(args[i+1]))
		}
		if err != nil {
			return failuref("ERR CONFIG SET failed (possibly related to argument '%s') - %v", args[i], err)
		}
	}
	s.engine.reconfigure(changed)
	s.ok()
	return nil
}

// unlimited is the upper bound of a count that has none of its own.
const unlimited = math.MaxInt32
