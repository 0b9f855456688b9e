package engine

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/ringside-proxy/ringside/engine/aof"
	"github.com/ringside-proxy/ringside/engine/list"
)

// setting is one parameter of redis.conf. Its errors never repeat the value, which may be a password.
type setting struct {
	names []string // the first is the current one
	get   func(*config) string
	set   func(*config, string) error
	fixed bool // CONFIG SET may not change it
}

var settings = slices.Concat([]*setting{
	size("maxmemory", 0, math.MaxInt64, func(c *config) *int64 { return &c.maxMemory }),
	oneOf("maxmemory-policy", policies, func(c *config) *policy { return &c.policy }),
	number("maxmemory-samples", 1, 64, func(c *config) *int { return &c.evictionSamples }),
	number("lfu-log-factor", 0, unlimited, func(c *config) *int { return &c.lfuLogFactor }),
	number("lfu-decay-time", 0, unlimited, func(c *config) *int { return &c.lfuDecayMinutes }),

	number("hash-max-listpack-entries hash-max-ziplist-entries", 0, math.MaxInt, func(c *config) *int { return &c.hash.Entries }),
	size("hash-max-listpack-value hash-max-ziplist-value", 0, math.MaxInt, func(c *config) *int { return &c.hash.Value }),
	number("set-max-intset-entries", 0, math.MaxInt, func(c *config) *int { return &c.set.Integers }),
	number("set-max-listpack-entries", 0, math.MaxInt, func(c *config) *int { return &c.set.Entries }),
	size("set-max-listpack-value", 0, math.MaxInt, func(c *config) *int { return &c.set.Value }),
	number("zset-max-listpack-entries zset-max-ziplist-entries", 0, math.MaxInt, func(c *config) *int { return &c.sortedSet.Entries }),
	size("zset-max-listpack-value zset-max-ziplist-value", 0, math.MaxInt, func(c *config) *int { return &c.sortedSet.Value }),
	number("list-max-listpack-size list-max-ziplist-size", math.MinInt32, unlimited, func(c *config) *list.Limit { return &c.list }),
	number("stream-node-max-entries", 0, math.MaxInt, func(c *config) *int { return &c.stream.Entries }),
	size("stream-node-max-bytes", 0, math.MaxInt, func(c *config) *int { return &c.stream.Bytes }),
	size("hll-sparse-max-bytes", 0, math.MaxInt, func(c *config) *int { return &c.hllSparse }),
	size("proto-max-bulk-len", 1<<20, maxStringLimit, func(c *config) *int64 { return &c.maxString }),

	secret("requirepass", func(c *config) *string { return &c.password }),
	number("maxclients", 1, unlimited, func(c *config) *int { return &c.maxClients }),
	parsed("notify-keyspace-events", parseEventClasses, eventClass.String, func(c *config) *eventClass { return &c.events }),
	number("slowlog-log-slower-than", -1, math.MaxInt64, func(c *config) *int64 { return &c.slowlogMicros }),
	number("slowlog-max-len", 0, unlimited, func(c *config) *int { return &c.slowlogLength }),
	number("tracking-table-max-keys", 0, math.MaxInt, func(c *config) *int { return &c.trackedKeys }),
	number("busy-reply-threshold lua-time-limit", 0, unlimited, func(c *config) *int { return &c.busyMillis }),
	size("lua-memory-limit", 1<<20, math.MaxInt64, func(c *config) *int64 { return &c.scriptMemory }),
	{names: []string{"client-output-buffer-limit"}, get: formatOutputLimits, set: parseOutputLimits},

	needsDir(yesOrNo("appendonly", func(c *config) *bool { return &c.appendOnly })),
	oneOf("appendfsync", fsyncPolicies, func(c *config) *aof.Policy { return &c.fsync }),
	needsDir(parsed("save", parseSaveRules, formatSaveRules, func(c *config) *[]saveRule { return &c.saveRules })),
	yesOrNo("stop-writes-on-bgsave-error", func(c *config) *bool { return &c.stopOnSaveFail }),
	number("auto-aof-rewrite-percentage", 0, unlimited, func(c *config) *int { return &c.rewritePercent }),
	size("auto-aof-rewrite-min-size", 0, math.MaxInt64, func(c *config) *int64 { return &c.rewriteMinSize }),

	fixed(parsed("replicaof slaveof", parsePrimary, formatPrimary, func(c *config) *string { return &c.replicaOf })),
	text("masteruser", func(c *config) *string { return &c.primaryUser }),
	secret("masterauth", func(c *config) *string { return &c.primaryPassword }),
	yesOrNo("replica-read-only slave-read-only", func(c *config) *bool { return &c.replicaReadOnly }),
	yesOrNo("replica-serve-stale-data slave-serve-stale-data", func(c *config) *bool { return &c.serveStale }),
	number("replica-priority slave-priority", 0, unlimited, func(c *config) *int { return &c.replicaPriority }),
	text("replica-announce-ip slave-announce-ip", func(c *config) *string { return &c.announceIP }),
	number("replica-announce-port slave-announce-port", 0, math.MaxUint16, func(c *config) *int { return &c.announcePort }),
	fixed(number("port", 0, math.MaxUint16, func(c *config) *int { return &c.port })),
	size("repl-backlog-size", 1, math.MaxInt64, func(c *config) *int64 { return &c.backlogSize }),
	number("repl-timeout", 1, unlimited, func(c *config) *int { return &c.replicationTimeout }),
	number("repl-ping-replica-period repl-ping-slave-period", 1, unlimited, func(c *config) *int { return &c.pingPeriod }),
	number("min-replicas-to-write min-slaves-to-write", 0, unlimited, func(c *config) *int { return &c.minReplicas }),
	number("min-replicas-max-lag min-slaves-max-lag", 0, unlimited, func(c *config) *int { return &c.maxLag }),

	constant("dir", func(c *config) string { return c.dir }),
	constant("dbfilename", func(*config) string { return snapshotName }),
	constant("databases", func(*config) string { return strconv.Itoa(databaseCount) }),
	constant("cluster-enabled", func(*config) string { return "no" }),
}, inertSettings(map[string]string{
	"activedefrag": "no", "activerehashing": "yes", "hz": "10", "dynamic-hz": "yes", "list-compress-depth": "0",
	"lazyfree-lazy-eviction": "no", "lazyfree-lazy-expire": "no", "lazyfree-lazy-server-del": "no",
	"lazyfree-lazy-user-del": "no", "lazyfree-lazy-user-flush": "no", "replica-lazy-flush": "no",
	"rdbcompression": "yes", "aof-use-rdb-preamble": "yes", "sanitize-dump-payload": "no",
	"repl-diskless-sync": "yes", "repl-diskless-sync-delay": "0", "latency-monitor-threshold": "0",
}))

func findSetting(name string) *setting {
	name = strings.ToLower(name)
	for _, s := range settings {
		if slices.Contains(s.names, name) {
			return s
		}
	}
	return nil
}

func parsed[T any](names string, parse func(string) (T, error), format func(T) string, field func(*config) *T) *setting {
	return &setting{
		names: strings.Fields(names),
		get:   func(c *config) string { return format(*field(c)) },
		set: func(c *config, text string) error {
			value, err := parse(text)
			if err == nil {
				*field(c) = value
			}
			return err
		},
	}
}

func text(names string, field func(*config) *string) *setting {
	return parsed(names, func(text string) (string, error) { return text, nil }, func(text string) string { return text }, field)
}

func secret(names string, field func(*config) *string) *setting {
	s := text(names, field)
	s.get = func(c *config) string { return strings.Repeat("(redacted)", min(len(*field(c)), 1)) }
	return s
}

func bounded[T ~int | ~int64](names string, low, high int64, parse func(string) (int64, error), field func(*config) *T) *setting {
	return parsed(names, func(text string) (T, error) {
		n, err := parse(text)
		if err == nil && (n < low || n > high) {
			err = fmt.Errorf("argument must be between %d and %d inclusive", low, high)
		}
		return T(n), err
	}, func(n T) string { return strconv.FormatInt(int64(n), 10) }, field)
}

func number[T ~int | ~int64](names string, low, high int64, field func(*config) *T) *setting {
	return bounded(names, low, high, func(text string) (int64, error) {
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return 0, errors.New("argument couldn't be parsed into an integer")
		}
		return n, nil
	}, field)
}

func size[T ~int | ~int64](names string, low, high int64, field func(*config) *T) *setting {
	return bounded(names, low, high, parseSize, field)
}

// parseSize reads a number of bytes. As in redis.conf, 1k is 1000 and 1kb is 1024.
func parseSize(text string) (int64, error) {
	text = strings.ToLower(text)
	digits := strings.TrimRight(text, "kmgb")
	unit := map[string]int64{"": 1, "b": 1, "k": 1e3, "kb": 1 << 10, "m": 1e6, "mb": 1 << 20, "g": 1e9, "gb": 1 << 30}[text[len(digits):]]
	n, err := strconv.ParseUint(digits, 10, 63)
	if err != nil || unit == 0 || int64(n) > math.MaxInt64/unit {
		return 0, errors.New("argument must be a memory value")
	}
	return int64(n) * unit, nil
}

// choice is a value and its name.
type choice[T comparable] struct {
	name  string
	value T
}

// chosen returns the names of the choices that are true.
func chosen(choices []choice[bool]) (names []string) {
	for _, c := range choices {
		if c.value {
			names = append(names, c.name)
		}
	}
	return names
}

func nameOf[T comparable](choices []choice[T], value T) string {
	return choices[slices.IndexFunc(choices, func(c choice[T]) bool { return c.value == value })].name
}

func oneOf[T comparable](names string, choices []choice[T], field func(*config) *T) *setting {
	return parsed(names, func(text string) (none T, _ error) {
		var known []string
		for _, c := range choices {
			if strings.EqualFold(text, c.name) {
				return c.value, nil
			}
			known = append(known, c.name)
		}
		return none, errors.New("argument(s) must be one of the following: " + strings.Join(known, ", "))
	}, func(value T) string { return nameOf(choices, value) }, field)
}

// yesOrNo also takes true and false, which is what YAML makes of some of these words.
func yesOrNo(names string, field func(*config) *bool) *setting {
	return parsed(names, func(text string) (bool, error) {
		value, known := map[string]bool{"yes": true, "true": true, "no": false, "false": false}[strings.ToLower(text)]
		if !known {
			return false, errors.New("argument must be 'yes' or 'no'")
		}
		return value, nil
	}, func(value bool) string { return nameOf([]choice[bool]{{"yes", true}, {"no", false}}, value) }, field)
}

func fixed(s *setting) *setting {
	s.fixed = true
	return s
}

func constant(name string, get func(*config) string) *setting {
	return &setting{names: []string{name}, get: get, fixed: true, set: func(c *config, text string) error {
		if text != get(c) {
			return fmt.Errorf("it is always %q", get(c))
		}
		return nil
	}}
}

var errNoDir = errors.New("the engine has no data directory")

func needsDir(s *setting) *setting {
	set := s.set
	s.set = func(c *config, text string) error {
		err := set(c, text)
		if err == nil && c.dir == "" && (c.appendOnly || len(c.saveRules) > 0) {
			return errNoDir
		}
		return err
	}
	return s
}

// inertSettings tune parts of Redis that the engine does not have. They are accepted so that tools which set them work.
func inertSettings(defaults map[string]string) (inert []*setting) {
	for _, name := range slices.Sorted(maps.Keys(defaults)) {
		inert = append(inert, &setting{
			names: []string{name},
			get: func(c *config) string {
				if value, changed := c.inert[name]; changed {
					return value
				}
				return defaults[name]
			},
			set: func(c *config, text string) error {
				c.inert = maps.Clone(c.inert)
				put(&c.inert, name, text)
				return nil
			},
		})
	}
	return inert
}

var fsyncPolicies = []choice[aof.Policy]{{"everysec", aof.EverySecond}, {"always", aof.Always}, {"no", aof.Never}}

// saveRule asks for a snapshot once this many seconds and changes have passed since the last.
type saveRule struct{ seconds, changes int64 }

func parseSaveRules(text string) (rules []saveRule, _ error) {
	if text == `""` {
		return nil, nil
	}
	for pair := range slices.Chunk(strings.Fields(text), 2) {
		seconds, err := strconv.ParseInt(pair[0], 10, 32)
		changes, changesErr := strconv.ParseUint(pair[len(pair)-1], 10, 63)
		if len(pair) != 2 || err != nil || changesErr != nil || seconds < 1 {
			return nil, errors.New("Invalid save parameters") //nolint:staticcheck // Redis's words
		}
		rules = append(rules, saveRule{seconds, int64(changes)})
	}
	return rules, nil
}

func formatSaveRules(rules []saveRule) string {
	var pairs []string
	for _, rule := range rules {
		pairs = append(pairs, fmt.Sprint(rule.seconds, rule.changes))
	}
	return strings.Join(pairs, " ")
}

// parsePrimary turns "host port" into host:port, and "no one" into "".
func parsePrimary(text string) (string, error) {
	words := strings.Fields(text)
	if len(words) == 0 || strings.EqualFold(strings.Join(words, " "), "no one") {
		return "", nil
	}
	if _, err := strconv.ParseUint(words[len(words)-1], 10, 16); err != nil || len(words) != 2 || !isPlainName(words[0]) {
		return "", errors.New(`want "HOST PORT" or "no one"`)
	}
	return net.JoinHostPort(words[0], words[1]), nil
}

func formatPrimary(address string) string {
	host, port, _ := net.SplitHostPort(address)
	return strings.TrimSpace(host + " " + port)
}

func formatOutputLimits(c *config) string {
	return fmt.Sprintf("normal 0 0 0 slave %d 0 0 pubsub %d 0 0", c.replicaLimit, c.pushLimit)
}

// parseOutputLimits takes the hard limits of replicas and subscribers. Other clients are not run ahead of their reading.
func parseOutputLimits(c *config, text string) error {
	for group := range slices.Chunk(strings.Fields(strings.ToLower(text)), 4) {
		limit, known := map[string]*int64{"normal": new(int64), "slave": &c.replicaLimit, "replica": &c.replicaLimit, "pubsub": &c.pushLimit}[group[0]]
		if !known || len(group) != 4 {
			return errors.New(`want "normal|replica|pubsub HARD SOFT SECONDS"`)
		}
		var err error
		if *limit, err = parseSize(group[1]); err != nil {
			return err
		}
	}
	return nil
}
