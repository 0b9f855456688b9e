package proxy

import (
	"bytes"
	"cmp"
	"hash/fnv"
	"slices"
	"strconv"
	"strings"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/ring"
)

// routing is everything that a worker decides by. It never changes: workers are given a new one.
type routing struct {
	*settings
	view     *placement.View   // nil in front of a Cluster
	topology *backend.Topology // nil otherwise
	ring     *ring.Ring

	shards   []*backend.Shard // by position; nil where the config lacks one
	names    []string
	refusals []string // the error reply for a shard's keys, or ""
	servers  []server

	settled       bool // requests wait until it is known where keys are
	ready         bool
	probed        bool // every shard has been tried, so the facts below are as good as they get
	holding       bool
	layout, fence uint64
	retain        bool // a request may have to be run again, so its bytes are kept
	plain         bool // a command with one key needs nothing but forwarding

	// spareDescriptors are left for clients and private links, so that neither can keep shared links and probes from connecting.
	spareDescriptors int64

	version   string // the oldest among the shards
	resp3     bool
	databases int
}

// server is one Redis server, which may hold several shards as databases.
type server struct {
	shard     *backend.Shard
	databases []int
}

// target is where a key lives. Keys can share a command only if their targets are equal.
type target struct {
	position int
	slot     int // in a Cluster; otherwise noSlot
}

const (
	noSlot = -1

	unassigned = -1 // the position of a slot that has no shard
	anywhere   = -2 // the position of a request that any shard can take
)

var anyTarget = target{anywhere, noSlot}

// assumedVersion stands for shards that will not tell their own.
const assumedVersion = "7.2.0"

func (p *Proxy) newRouting() *routing {
	r := &routing{settings: p.settings.Load()}
	if p.keeper != nil {
		v := p.keeper.View()
		r.view, r.settled, r.ready, r.holding, r.layout, r.fence = v, v.Settled, v.Ready, v.Holding, v.Layout, v.Fence
		if v.Settled {
			r.ring, r.shards, r.names, r.refusals = v.Ring, v.Shards, v.Names, v.Refusals
		}
	} else if r.topology = p.fleet.Cluster().Topology(); r.topology != nil {
		r.settled, r.ready, r.shards = true, r.topology.Err == nil, r.topology.Primaries
		r.refusals = make([]string, len(r.shards))
		digest := fnv.New64a()
		for _, shard := range r.shards {
			r.names = append(r.names, shard.Name)
			digest.Write([]byte(shard.Name))
		}
		r.layout = digest.Sum64()
	}
	r.retain = r.topology != nil || r.misses != nil
	r.plain = r.ring != nil && !r.holding && !r.retain && !r.ReplicaReads && len(r.Cache) == 0
	r.learnFacts(p.fleet.Shards())
	const perProcess, perShard, perWorkerAndShard = 24, 4, 2
	limit := descriptorLimit()
	r.spareDescriptors = int64(max(limit-perProcess-len(p.fleet.Shards())*(perShard+perWorkerAndShard*len(p.workers)), limit/4))
	return r
}

func (r *routing) learnFacts(shards []*backend.Shard) {
	r.probed, r.resp3 = r.settled, true
	positions := map[string]int{}
	for _, shard := range shards {
		r.probed = r.probed && shard.Probed()
		identity := identityOf(shard)
		if facts := shard.Facts(); facts != nil {
			r.resp3 = r.resp3 && facts.RESP3
			r.databases = min(cmp.Or(r.databases, facts.Databases), facts.Databases)
			if facts.Version != "" && facts.Version != r.version && (r.version == "" || slices.Compare(versionNumbers(facts.Version), versionNumbers(r.version)) < 0) {
				r.version = facts.Version
			}
		}
		if _, known := positions[identity]; !known {
			positions[identity], r.servers = len(r.servers), append(r.servers, server{shard: shard})
		}
		s := &r.servers[positions[identity]]
		s.databases = append(s.databases, shard.Endpoint().Database)
	}
	r.version, r.databases = cmp.Or(r.version, assumedVersion), cmp.Or(r.databases, 16)
	if !r.allDatabases {
		r.databases = 1
	}
}

// identityOf is equal for shards that are databases of one server.
func identityOf(shard *backend.Shard) string {
	if facts := shard.Facts(); facts != nil {
		return facts.Server
	}
	return cmp.Or(shard.Address(), shard.Name)
}

func versionNumbers(version string) (numbers []int) {
	for part := range strings.SplitSeq(version, ".") {
		n, _ := strconv.Atoi(part)
		numbers = append(numbers, n)
	}
	return numbers
}

func (r *routing) locate(db int, key []byte) target {
	switch {
	case r.ring != nil:
		return target{r.ring.Locate(db, key), noSlot}
	case r.topology != nil:
		slot := ring.Slot(key)
		return target{int(r.topology.Owners[slot]), slot}
	}
	return target{unassigned, noSlot}
}

// clientLimit is limits.clients, or less if the limit on open files leaves less.
func (r *routing) clientLimit() int { return min(r.Limits.Clients, int(r.spareDescriptors)) }

// keepsOn reports whether every key that starts with prefix, which has no star, lives at at.
func (r *routing) keepsOn(at target, db int, prefix []byte) bool {
	if r.ring == nil { // a slot is fixed only by a whole tag
		_, tag, _ := bytes.Cut(prefix, []byte("{"))
		return bytes.IndexByte(tag, '}') > 0 && ring.Slot(prefix) == at.slot
	}
	position, ok := r.ring.LocatePattern(db, append(slices.Clip(prefix), '*'))
	return ok && position == at.position
}

// placesAsIn reports whether keys that shared a target in that layout still do.
func (r *routing) placesAsIn(layout uint64) bool { return r.topology != nil || r.layout == layout }

// soleShard returns the position of the shard that holds the whole of a database, if one does.
func (r *routing) soleShard(db int) (position int, ok bool) {
	if r.ring == nil || r.view.Resharding {
		return 0, false
	} else if len(r.shards) == 1 {
		return 0, true
	}
	return r.ring.DatabasePin(db)
}

// home returns the position that takes what any shard could. Every proxy picks the same one while it is healthy,
// which keeps published messages in order.
func (r *routing) home() int {
	for _, good := range []func(*backend.Shard) bool{(*backend.Shard).Steady, func(s *backend.Shard) bool { return s.Reason() == "" }} {
		for position, shard := range r.shards {
			if shard != nil && r.refusals[position] == "" && good(shard) {
				return position
			}
		}
	}
	return min(len(r.shards)-1, 0)
}

// noShard is the error reply for the position unassigned.
func (r *routing) noShard() string {
	if r.topology != nil && r.topology.Err != nil {
		return "CLUSTERDOWN the Cluster cannot be reached: " + r.topology.Err.Error()
	}
	return "CLUSTERDOWN Hash slot not served"
}

var reservedPrefix = []byte(placement.Prefix)

// reserved reports whether key is one of the proxy's own, which clients can neither see nor use.
func reserved(key []byte) bool {
	return len(key) >= len(placement.Prefix) && key[0] == '_' && bytes.HasPrefix(key, reservedPrefix)
}

// mentionsReserved reports whether text names one of the proxy's own keys or channels.
func mentionsReserved(text []byte) bool { return bytes.Contains(text, reservedPrefix) }

const reservedError = "ERR keys that start with " + placement.Prefix + " belong to the proxy"
