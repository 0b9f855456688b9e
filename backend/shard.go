// Package backend is the shards as the proxy sees them: embedded or remote, healthy or not, and where to find them.
package backend

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/engine"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// Shard is one server, or the primary of the moment. Its endpoint never changes: a reload makes a new Shard.
type Shard struct {
	Name string

	fleet    *Fleet
	endpoint config.Endpoint
	engine   *engine.Engine
	sentinel *sentinels
	replica  *Shard // if replica reads are on
	primary  *Shard // if this is such a replica
	stop     context.CancelFunc

	address     atomic.Pointer[string] // once discovered
	tracker     *primaryTracker
	generation  atomic.Uint64
	roleRefused atomic.Bool
	lacksRunID  atomic.Bool // INFO is denied, or has no run_id
	facts       atomic.Pointer[Facts]
	probed      atomic.Bool
	probeSoon   chan struct{}

	breaker   *gobreaker.TwoStepCircuitBreaker[struct{}]
	down      atomic.Bool
	reason    atomic.Pointer[string]
	recovered atomic.Int64 // when the breaker last closed, in Unix nanoseconds
	trips     atomic.Uint64
}

// Facts is what a server has said about itself.
type Facts struct {
	Version string // empty if it would not say
	Server  string // equal for shards that are databases of one server
	RESP3   bool
	// NoTransactions is set if MULTI is denied. The commands behind one would then run singly, and could block.
	NoTransactions bool
	Databases      int
}

func (f *Fleet) newShard(name string, endpoint config.Endpoint) *Shard {
	s := &Shard{Name: name, fleet: f, endpoint: endpoint, tracker: newPrimaryTracker(), probeSoon: make(chan struct{}, 1), stop: func() {}}
	s.breaker = s.newBreaker()
	if endpoint.SentinelName != "" {
		s.sentinel = newSentinels(s)
	} else if len(endpoint.Addresses) > 0 {
		s.address.Store(&endpoint.Addresses[0])
	}
	if f.config().ReplicaReads && !endpoint.Embedded {
		s.replica = &Shard{Name: ReplicaName(name), fleet: f, endpoint: endpoint, primary: s, tracker: newPrimaryTracker(), probeSoon: make(chan struct{}, 1)}
		s.replica.endpoint.Network = "tcp"
		s.replica.breaker = s.replica.newBreaker()
	}
	return s
}

// ReplicaName returns the name under which a shard's replica is logged and counted.
func ReplicaName(shard string) string { return shard + " (replica)" }

// start begins the shard's background work, if the fleet serves.
func (s *Shard) start() {
	if !s.fleet.serving {
		return
	}
	var ctx context.Context
	ctx, s.stop = context.WithCancel(s.fleet.ctx)
	go s.watchHealth(ctx)
	if s.replica != nil {
		go s.replica.watchHealth(ctx)
	}
	if s.sentinel != nil {
		s.sentinel.watch(ctx)
	}
}

// matches reports whether s is what newShard would make of endpoint now.
func (s *Shard) matches(endpoint config.Endpoint) bool {
	return reflect.DeepEqual(s.endpoint, endpoint) && (endpoint.Embedded || (s.replica != nil) == s.fleet.config().ReplicaReads)
}

// Endpoint returns the shard's configured URL.
func (s *Shard) Endpoint() config.Endpoint { return s.endpoint }

// Engine returns the engine of an embedded shard, or nil.
func (s *Shard) Engine() *engine.Engine { return s.engine }

// Address returns where the shard is now, or "" if it is embedded or not yet found.
func (s *Shard) Address() string { return textOf(&s.address) }

// Down reports whether the breaker is open.
func (s *Shard) Down() bool { return s.down.Load() }

// Reason returns the latest failure, or "" if the shard has answered since.
func (s *Shard) Reason() string { return textOf(&s.reason) }

// Trips counts the times that the breaker has opened.
func (s *Shard) Trips() uint64 { return s.trips.Load() }

// Steady reports whether the shard answers and has not just come back.
func (s *Shard) Steady() bool {
	const settling = 3 * time.Second
	recovered := s.recovered.Load()
	return s.reason.Load() == nil && !s.Down() && (recovered == 0 || time.Since(time.Unix(0, recovered)) > settling)
}

// Generation changes when the connections made so far must no longer be used.
func (s *Shard) Generation() uint64 { return s.generation.Load() + s.tracker.endedTermCount.Load() }

// Probed reports whether the first probe has ended, well or not.
func (s *Shard) Probed() bool { return s.probed.Load() }

// Facts returns nil until the server has been reached.
func (s *Shard) Facts() *Facts { return s.facts.Load() }

// Replica returns a replica that may serve reads now, or nil.
func (s *Shard) Replica() *Shard {
	if r := s.replica; r != nil && r.address.Load() != nil && r.facts.Load() != nil && r.reason.Load() == nil {
		return r
	}
	return nil
}

// Suspect says that a reply has hinted at a failover. A probe checks that at once. It is assumed if the probe could
// not tell the server's role, or whether its own connection reaches the server that replied.
func (s *Shard) Suspect() {
	if s.roleRefused.Load() || s.lacksRunID.Load() {
		s.rediscover()
	}
	s.Probe()
}

// rediscover drops the shard's connections, because they lead to a replica, and looks for the primary.
func (s *Shard) rediscover() {
	s.Report(errReplica)
	s.endTerm()
}

// endTerm closes the shard's connections, because their server is no longer the primary.
func (s *Shard) endTerm() {
	s.tracker.endTerm()
	s.notifyTermEnded()
}

func (s *Shard) notifyTermEnded() {
	if s.replica != nil {
		s.replica.clearAddress()
	}
	s.fleet.changed()
	s.Probe()
}

// clearAddress takes a replica out of use until its primary's ROLE lists one.
func (s *Shard) clearAddress() {
	if s.address.Swap(nil) != nil {
		s.facts.Store(nil)
		s.endTerm()
	}
}

func textOf(text *atomic.Pointer[string]) string {
	if p := text.Load(); p != nil {
		return *p
	}
	return ""
}

func (s *Shard) locate(ctx context.Context) (string, error) {
	if s.Address() == "" && s.sentinel != nil {
		if err := s.sentinel.resolve(ctx); err != nil {
			return "", err
		}
	}
	if address := s.Address(); address != "" {
		return address, nil
	} else if s.endpoint.Embedded {
		return "", errors.New("an embedded shard can be reached only through its running proxy")
	}
	return "", errNoReplica
}

var errNoReplica = errors.New("the primary has no replica")

func (s *Shard) moveTo(address string) {
	if old := s.address.Swap(&address); old != nil && *old == address {
		return
	} else if old != nil {
		s.fleet.logger.Info("shard has a new address", "shard", s.Name, "address", address)
		s.endTerm()
	}
	s.Probe()
}

// chooseAmong keeps a replica that works, and otherwise picks one of those that the primary's ROLE lists.
func (s *Shard) chooseAmong(replicas []resp.Value) {
	var addresses []string
	for _, replica := range replicas {
		if len(replica.Items) >= 2 {
			addresses = append(addresses, net.JoinHostPort(replica.Items[0].Text(), replica.Items[1].Text()))
		}
	}
	if len(addresses) == 0 {
		s.clearAddress()
	} else if s.Reason() != "" || !slices.Contains(addresses, s.Address()) {
		s.moveTo(addresses[rand.IntN(len(addresses))])
	}
}
