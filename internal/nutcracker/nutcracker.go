// Package nutcracker turns a pool of twemproxy's nutcracker.yml into a config.
package nutcracker

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/draft"
	"github.com/ringside-proxy/ringside/ring"
)

// pool holds a pool's settings as text, which is how twemproxy reads them.
type pool struct {
	settings map[string]string
	servers  []*yaml.Node
	draft    draft.Draft
}

// dropped gives the reason why a setting has no counterpart.
var dropped = map[string]string{
	"preconnect":           "connections are opened as they are needed, and shards are probed from the start",
	"server_connections":   "each worker has one connection to each shard, which keeps a client's commands in order",
	"server_retry_timeout": "a shard returns as soon as a probe succeeds (breaker.probe_interval)",
	"server_failure_limit": "it belongs to ejection; breaker.failures says when a shard's keys start to fail fast",
	"backlog":              "the system's limit applies",
	"tcpkeepalive":         "there is no such setting",
	"reuseport":            "one process uses every core (workers)",
}

var carried = strings.Fields("listen hash hash_tag distribution timeout redis redis_auth redis_db client_connections auto_eject_hosts servers")

// phrases are the settings whose values can hold a space.
var phrases = []string{"listen", "hash_tag", "redis_auth"}

// Import converts the named pool, or the only one if the name is empty. The
// draft's comments say what was not carried over. resolve finds the servers that
// other pools list under other host names.
func Import(text []byte, name string, resolve HostResolver) (*draft.Draft, error) {
	root, err := config.ParseYAML(text)
	if err != nil {
		return nil, err
	}
	name, node, err := choosePool(root, name)
	if err != nil {
		return nil, err
	}
	p := &pool{settings: map[string]string{}}
	p.note("Imported from the twemproxy pool %q.", name)
	if err := p.read(node); err != nil {
		return nil, fmt.Errorf("pool %q: %w", name, err)
	}
	for _, step := range []func() error{p.convertPlacement, p.convertServers, p.convertListener, p.convertLimits} {
		if err := step(); err != nil {
			return nil, fmt.Errorf("pool %q: %w", name, err)
		}
	}
	p.configureOverlap(root, name, resolve)
	return &p.draft, nil
}

func choosePool(root *yaml.Node, wanted string) (string, *yaml.Node, error) {
	if root == nil || root.Kind != yaml.MappingNode || len(root.Content) == 0 {
		return "", nil, errors.New("it has no pools; is it a nutcracker.yml?")
	}
	var names []string
	for pair := range slices.Chunk(root.Content, 2) {
		if name := pair[0].Value; name == wanted || wanted == "" && len(root.Content) == 2 {
			return name, cmp.Or(pair[1].Alias, pair[1]), nil
		}
		names = append(names, strconv.Quote(pair[0].Value))
	}
	return "", nil, fmt.Errorf("its pools are %s; choose one with --pool, and run a proxy for each, with an admin address of its own", strings.Join(names, ", "))
}

func (p *pool) note(format string, args ...any) {
	p.draft.Comments = append(p.draft.Comments, fmt.Sprintf(format, args...))
}

func (p *pool) read(node *yaml.Node) error {
	if node.Kind != yaml.MappingNode {
		return errors.New("it has no settings; is this a nutcracker.yml?")
	}
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := strings.ToLower(pair[0].Value), cmp.Or(pair[1].Alias, pair[1])
		_, seen := p.settings[key]
		switch p.settings[key] = value.Value; {
		case seen:
			return fmt.Errorf("line %d: %q is set twice; remove one", pair[0].Line, key)
		case key == "servers":
			p.servers = value.Content
		case dropped[key] != "":
			p.note("Not carried over: %s, because %s.", key, dropped[key])
		case !slices.Contains(carried, key):
			// A fork's setting, or a misspelt one, could decide where keys are.
			return fmt.Errorf("line %d: twemproxy 0.5 has no such setting; correct or remove it", pair[0].Line)
		case value.Kind != yaml.ScalarNode:
			return fmt.Errorf(`line %d: %s takes one value; put it in quotes, as in "{}"`, pair[0].Line, key)
		case !slices.Contains(phrases, key) && len(strings.Fields(value.Value)) > 1:
			// Not quoted, since a line indented too far joins the value, and it could be the password's.
			return fmt.Errorf("line %d: %s takes one word; check the indentation of the next line", pair[0].Line, key)
		}
	}
	return nil
}

func (p *pool) word(key string) string { return strings.ToLower(strings.TrimSpace(p.settings[key])) }

func (p *pool) flag(key string) (bool, error) {
	if word := p.word(key); word != "true" && word != "false" && word != "" {
		return false, fmt.Errorf("%s: %q is not valid; write true or false", key, word)
	}
	return p.word(key) == "true", nil
}

func (p *pool) number(key string) (int, error) {
	number, err := strconv.ParseUint(cmp.Or(p.word(key), "0"), 10, 31)
	if err != nil {
		return 0, fmt.Errorf("%s: %q is not valid; write a whole number", key, p.settings[key])
	}
	return int(number), nil
}

func (p *pool) convertPlacement() error {
	redis, redisErr := p.flag("redis")
	ejects, ejectsErr := p.flag("auto_eject_hosts")
	distribution := cmp.Or(p.word("distribution"), "ketama")
	switch {
	case redisErr != nil || ejectsErr != nil:
		return cmp.Or(redisErr, ejectsErr)
	case !redis:
		return errors.New("it lacks `redis: true`, so it is a memcached pool, and Ringside speaks only Redis")
	case distribution == "random":
		return errors.New("`distribution: random` gives a key no place of its own, so there is no placement to take over")
	case distribution != "ketama" && distribution != "modula":
		return fmt.Errorf("distribution: %q is not valid; write ketama or modula", distribution)
	case ejects:
		p.note("Not carried over: auto_eject_hosts, because ejection moves a dead server's keys and serves stale ones when it returns.")
		p.note("  Here they fail fast, or with `on_failure: miss` read as misses. `ringside check --full` finds what past ejections left behind.")
	}
	p.draft.Placement = draft.Placement{
		Scheme: "twemproxy-" + distribution, Hash: cmp.Or(p.word("hash"), "fnv1a_64"), Tags: cmp.Or(p.settings["hash_tag"], ring.NoTags),
	}
	if hash := p.draft.Placement.Hash; strings.HasPrefix(hash, "fnv") || hash == "one_at_a_time" || hash == "hsieh" {
		p.note("If twemproxy ran on ARM and keys hold bytes above 127, add `unsigned_char: true` under placement.")
	}
	return nil
}

func (p *pool) convertServers() error {
	db, err := p.number("redis_db")
	if err != nil {
		return err
	} else if len(p.servers) == 0 {
		return errors.New("servers: there are none; list them as `- host:port:weight name`")
	}
	if db != 0 && p.settings["redis_auth"] != "" {
		p.note("Not carried over: redis_db, because twemproxy 0.5 sends SELECT before AUTH, the server refuses it, and the keys go to database 0.")
		p.note("  Confirm that with INFO keyspace on a server. If the keys are in database %d, add it to each URL.", db)
	}
	lines := map[string]int{}
	for _, node := range p.servers {
		shard, ok := parseServer(node.Value)
		if !ok {
			return fmt.Errorf("line %d is not a server; write host:port:weight or /path:weight, with a weight of 1 or more, then perhaps a name", node.Line)
		}
		address := shard.URL.Addresses[0]
		if line, taken := lines[address]; taken {
			return fmt.Errorf("lines %d and %d name one server, and each shard needs a database of its own; "+
				"stop the writes, point one line at a copy of that server, import again, and run `ringside check --repair --delete-shadowed`", line, node.Line)
		}
		lines[address] = node.Line
		shard.URL.Password = p.settings["redis_auth"]
		shard.URL.Database = p.getEffectiveDatabase(db, shard.URL)
		if shard.URL.Database != db && shard.URL.Password == "" {
			p.note("Not carried over: redis_db for %s, because twemproxy 0.5 sends no SELECT on a Unix socket, and the keys go to database 0.", address)
		}
		p.draft.Shards = append(p.draft.Shards, shard)
	}
	return nil
}

// getEffectiveDatabase returns the database that twemproxy 0.5 uses on the server at url, given the pool's redis_db.
func (p *pool) getEffectiveDatabase(configuredDB int, url draft.URL) int {
	if p.settings["redis_auth"] != "" || url.Network != "tcp" {
		return 0
	}
	return configuredDB
}

// parseServer reads from the right, as twemproxy does, so that a host can hold colons.
func parseServer(line string) (shard draft.Shard, ok bool) {
	line, shard.Name, _ = strings.CutLast(strings.TrimSpace(line), " ")
	address, weightText, _ := strings.CutLast(strings.TrimSpace(line), ":")
	weight, err := strconv.ParseUint(weightText, 10, 31)
	if err != nil || weight == 0 {
		return shard, false
	} else if weight != 1 {
		shard.Weight = new(int(weight))
	}
	if strings.HasPrefix(address, "/") {
		shard.URL = draft.URL{Network: "unix", Addresses: []string{address}}
		return shard, true
	}
	address, ok = hostPort(address)
	shard.URL = draft.URL{Network: "tcp", Addresses: []string{address}}
	return shard, ok
}

func hostPort(text string) (string, bool) {
	host, port, _ := strings.CutLast(text, ":")
	_, err := strconv.ParseUint(port, 10, 16)
	return net.JoinHostPort(strings.Trim(host, "[]"), port), err == nil && host != ""
}

func (p *pool) convertListener() error {
	listen := strings.TrimSpace(p.settings["listen"])
	if path, mode, _ := strings.CutLast(listen, " "); strings.HasPrefix(listen, "/") {
		if p.draft.Listen = "unix://" + strings.TrimSpace(path); mode != "" {
			if _, err := strconv.ParseUint(mode, 8, 12); err != nil {
				return errors.New("listen: only a mode, such as 0660, can follow the socket's path")
			}
			p.note("Not carried over: the socket's mode %s; control access through its directory.", mode)
		}
	} else if address, ok := hostPort(listen); ok {
		p.draft.Listen = address
	} else {
		return errors.New("listen: it is missing or not valid; write host:port or a socket's path")
	}
	if password := p.settings["redis_auth"]; password != "" {
		// twemproxy asks of its clients the password that it gives to its servers.
		p.draft.Users = []draft.User{{Name: "default", Password: password}}
	} else if !config.IsLocal(p.draft.Listen) {
		p.draft.AllowUnauthenticated = true
		p.note("As with this pool, anyone who can reach %s needs no password. To close it, add users and remove allow_unauthenticated.", p.draft.Listen)
	}
	return nil
}

func (p *pool) convertLimits() error {
	timeout, err := p.number("timeout")
	if err != nil {
		return err
	} else if timeout > 0 {
		p.draft.Timeout = (time.Duration(timeout) * time.Millisecond).String()
	} else {
		p.note("The pool has no timeout and waits for ever; here a request fails after 2s unless you set `timeout`.")
	}
	p.draft.Limits.Clients, err = p.number("client_connections")
	return err
}
