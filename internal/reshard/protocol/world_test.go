package protocol

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/ring"
)

// The simulation runs the real Begin, Rescue and Reconciler, and the real rules by which proxies admit, repair and
// register records, against model servers. Actors are coroutines that yield before every operation on a server, and a
// seeded scheduler interleaves them with faults.

const keyCount = 6

var shardNames = []string{"a", "b", "c", "d"}

// layout is a placement with the owner of each key worked out.
type layout struct {
	spec   ring.Spec
	owners [keyCount]string
}

var layouts = sync.OnceValue(func() (all []layout) {
	for _, names := range [][]string{{"a", "b", "c"}, {"a", "b", "c", "d"}, {"d", "b"}, {"c", "a"}} {
		spec := ring.Spec{Scheme: ring.SlotScheme}
		for _, name := range names {
			spec.Shards = append(spec.Shards, ring.Shard{Name: name, Weight: 1})
		}
		r, _ := ring.New(spec)
		l := layout{spec: r.Spec()}
		for key := range l.owners {
			l.owners[key] = r.Name(r.SlotOwner((2*key + 1) * ring.SlotCount / (2 * keyCount)))
		}
		all = append(all, l)
	}
	return all
})

func owner(spec ring.Spec, key int) string {
	return layouts()[slices.IndexFunc(layouts(), func(l layout) bool { return slices.Equal(l.spec.Shards, spec.Shards) })].owners[key]
}

// contents is a server's data. The value 0 is no key, and stray a key that was on the wrong shard from the start.
type contents struct {
	record *placement.Record
	header placement.Header
	// isLeased stands for the lease of a first record's creator.
	isLeased bool
	values   [keyCount]int
}

const stray = -1

// serverRole says what it means to serve a key from a server.
type serverRole uint8

const (
	rolePrimary serverRole = iota // the value must be the last one written
	roleDeposed                   // nothing: a failover loses such writes, as in Redis
	roleForeign                   // a fault: the server is no part of the deployment
)

type server struct {
	// name is that of the shard that it stands for.
	name, runID string
	role        serverRole
	contents
	// unreplicated holds the earlier states to which a failover could return.
	unreplicated []contents
	// hasLostReplica is true if its replica has been promoted.
	hasLostReplica bool
	wasRestored    bool
	conns          []*conn
}

func (s *server) change(edit func(*contents)) {
	s.unreplicated = append(s.unreplicated, s.contents)
	edit(&s.contents)
}

// store writes a record, or deletes it if that is nil.
func (s *server) store(record *placement.Record) {
	s.change(func(c *contents) {
		c.record = record
		c.header = placement.Header{}
		c.isLeased = false
		if record != nil {
			c.header = record.Header(s.name)
		}
	})
}

func (s *server) closeConns() {
	for _, c := range s.conns {
		c.closed = true
	}
}

type conn struct {
	server  *server
	url     string
	closed  bool
	name    placement.ClientName
	changed map[int]bool // not nil if it tracks
}

// rule is a safety rule. A simulation can run without one, to show that it then fails.
type rule string

const (
	allRules             rule = ""
	ruleFence            rule = "the fence"
	ruleGuardedWrites    rule = "the guard on a mover's writes"
	ruleReplicaWait      rule = "waiting for replicas"
	ruleSealedPhase      rule = "the sealed phase"
	ruleClearing         rule = "clearing the destinations"
	ruleReplicaIdentity  rule = "tracking replicas by identity"
	ruleConfirmation     rule = "confirming the primaries over new connections"
	ruleLostVote         rule = "allowing for a vote lost in a failover"
	ruleResidualKeys     rule = "cleaning a promoted replica"
	ruleFormerServer     rule = "refusing a shard's former server"
	ruleKnownEndpoint    rule = "restoring a record only at a known URL"
	ruleOldBackup        rule = "refusing data older than a reshard"
	ruleUnrecordedBackup rule = "refusing a restarted shard that has keys and no record"
	ruleNoReturn         rule = "not returning to the record of one restored shard"
	ruleWitness          rule = "reading a witness before a repair"
	ruleDeployment       rule = "confirming the deployment at start"
	ruleAllAnswer        rule = "hearing every shard before a first record"
	ruleCreationLease    rule = "the lease of a first record"
	ruleKeyAudit         rule = "checking the keys before a lost record is written again"
)

// stepDuration is the simulated time of one step of the scheduler.
const stepDuration = 5 * time.Millisecond

type world struct {
	disabled rule
	random   *rand.Rand
	step     int
	// primaries has each shard's real primary, servers the one that each URL leads to, and urls the right URLs.
	primaries map[string]*server
	servers   map[string]*server
	urls      map[string]string
	// inForce is the record of the highest layout that has been written, or nil if the shards began empty.
	// configured is the placement in the configs of most proxies.
	inForce    *placement.Record
	configured ring.Spec
	// truth is each key's last acknowledged value. After a restore it is unknown until the key is next served.
	truth     [keyCount]int
	isUnknown [keyCount]bool
	lastID    int
	failure   error
	seen      map[placement.Phase]bool
}

func newWorld(seed uint64, disabled rule) *world {
	w := &world{
		disabled: disabled, random: rand.New(rand.NewPCG(seed, 0)), seen: map[placement.Phase]bool{},
		primaries: map[string]*server{}, servers: map[string]*server{}, urls: map[string]string{},
	}
	for _, name := range shardNames {
		w.primaries[name] = w.newServer(name, rolePrimary)
		w.urls[name] = w.listen(w.primaries[name])
	}
	w.configured = w.pickLayout().spec
	return w
}

func (w *world) newServer(name string, role serverRole) *server {
	return &server{name: name, role: role, runID: fmt.Sprint("run", w.nextID())}
}

// listen returns a new URL that leads to the server.
func (w *world) listen(s *server) string {
	url := fmt.Sprint("url", w.nextID())
	w.servers[url] = s
	return url
}

// newDeployment writes a first record to the servers at these URLs.
func (w *world) newDeployment(urls map[string]string, spec ring.Spec) *placement.Record {
	readings := placement.Readings{}
	for name, url := range urls {
		readings[name] = placement.Reading{Endpoint: url, Server: w.servers[url].runID}
	}
	record := readings.NewFirstRecord(w.newDeploymentID(), spec)
	for _, name := range record.Members() {
		w.servers[urls[name]].contents = contents{record: record, header: record.Header(name)}
	}
	return record
}

// fill starts the deployment, with keys.
func (w *world) fill() {
	w.inForce = w.newDeployment(w.urls, w.configured)
	for key := range keyCount {
		w.pickPrimary().values[key] = stray
		w.truth[key] = w.random.IntN(2) * w.nextID()
		w.primaries[owner(w.configured, key)].values[key] = w.truth[key]
	}
}

func (w *world) pickLayout() layout { return layouts()[w.random.IntN(len(layouts()))] }

func (w *world) pickName() string { return shardNames[w.random.IntN(len(shardNames))] }

func (w *world) pickPrimary() *server { return w.primaries[w.pickName()] }

func (w *world) nextID() int {
	w.lastID++
	return w.lastID
}

func (w *world) newDeploymentID() string { return fmt.Sprintf("%016x", w.nextID()) }

func (w *world) getTime() time.Time { return time.Unix(1, 0).Add(time.Duration(w.step) * stepDuration) }

func (w *world) fail(format string, args ...any) {
	if w.failure == nil {
		w.failure = fmt.Errorf(format, args...)
	}
}

func (w *world) describePrimaries() string {
	var text strings.Builder
	for _, name := range shardNames {
		s := w.primaries[name]
		fmt.Fprintf(&text, "%s (%s): values %v", name, s.runID, s.values)
		if r := s.record; r != nil {
			fmt.Fprintf(&text, ", %s epoch %d, %s, copied %t, layout %d, members %v, %v", r.Deployment, r.Epoch, r.Phase, r.Copied, r.Layout, r.Members(), r.Identities[name])
		}
		text.WriteString("\n")
	}
	return text.String()
}

// actor is a proxy or a mover.
type actor struct {
	*world
	yield func(struct{}) bool
	dead  bool
	// config has the URL of each shard that the actor knows.
	config      map[string]string
	unreachable map[string]bool
}

func (w *world) newActor() *actor {
	return &actor{world: w, config: maps.Clone(w.urls), unreachable: map[string]bool{}, yield: func(struct{}) bool { return true }}
}

func (a *actor) getShardNames() []string { return slices.Sorted(maps.Keys(a.config)) }

var errCut = errors.New("the connection is cut")

// reach lets others run, and then reports whether an operation on c goes through.
func (a *actor) reach(c *conn) bool {
	a.dead = a.dead || !a.yield(struct{}{})
	c.closed = c.closed || a.unreachable[c.server.name]
	return !a.dead && !c.closed
}

func (a *actor) dial(name string) *conn {
	s := a.servers[a.config[name]]
	c := &conn{server: s, url: a.config[name]}
	s.conns = append(slices.DeleteFunc(s.conns, func(c *conn) bool { return c.closed }), c)
	return c
}

func (a *actor) read(c *conn) placement.Reading {
	if !a.reach(c) {
		return placement.Reading{Err: errCut, Endpoint: c.url}
	}
	s := c.server
	return placement.Reading{Header: s.header, Record: s.record, Leased: s.isLeased, Endpoint: c.url, Server: s.runID}
}

func (a *actor) readOnce(name string) placement.Reading {
	c := a.dial(name)
	defer func() { c.closed = true }()
	return a.read(c)
}

// visit connects to the named shards and reads them, in any order.
func (a *actor) visit(names []string) (map[string]*conn, placement.Readings) {
	conns, readings := map[string]*conn{}, placement.Readings{}
	for _, name := range a.shuffled(names) {
		if a.config[name] != "" {
			conns[name] = a.dial(name)
			readings[name] = a.read(conns[name])
		}
	}
	return conns, readings
}

func closeAll(conns map[string]*conn) {
	for _, c := range conns {
		c.closed = true
	}
}

// swap is the compare-and-set of a record, which nil deletes.
func (a *actor) swap(c *conn, expected placement.Header, record *placement.Record) bool {
	s := c.server
	if !a.reach(c) || s.header != expected && (record == nil || s.header != record.Header(s.name)) {
		return false
	}
	s.store(record)
	if record != nil {
		a.seen[record.Phase] = true
		if a.inForce != nil && record.Layout > a.inForce.Layout && s.role == rolePrimary {
			a.inForce = record
		}
	}
	return true
}

func (a *actor) shuffled(names []string) []string {
	names = slices.Clone(names)
	a.random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	return names
}
