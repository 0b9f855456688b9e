// Package reshard moves keys between shards while proxies serve them. Package
// protocol decides the steps; this one takes them on real servers.
package reshard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/internal/parallel"
	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/internal/reshard/protocol"
	"github.com/ringside-proxy/ringside/ring"
)

// Options says how to reshard. The zero value is a live reshard at full speed.
type Options struct {
	// Rate limits the keys copied or deleted per second; 0 is no limit.
	Rate int `json:"rate,omitempty"`
	// MaxPause is the longest that moving keys may wait before the reshard is
	// rolled back; 0 is three quarters of the config's timeout.
	MaxPause time.Duration `json:"max_pause,omitempty"`
	// Offline holds the moving keys for the whole copy, and needs no tracking.
	Offline bool `json:"offline,omitempty"`
	// Discard deletes the moving keys instead of copying them.
	Discard bool `json:"discard,omitempty"`
	// GiveUp names dead shards, whose keys are lost.
	GiveUp []string `json:"give_up,omitempty"`
	// Force overrides the preflight's refusals.
	Force bool `json:"force,omitempty"`
}

var errAborted = errors.New("aborted")

// mover takes the steps of one script.
type mover struct {
	options      Options
	allDatabases bool
	logger       *slog.Logger
	meter        *meter
	servers      Servers // nil in a rescue, which neither fences nor copies
	// replicas has the addresses of each shard's replicas from before the preflight.
	replicas map[string][]string
	// rescuing puts an end to the reshard before the safety of its replicas.
	rescuing bool
	// hasBegun is true once the first step has succeeded on every shard.
	hasBegun bool
	// beforeStep may veto a step.
	beforeStep func(protocol.Step) error

	links   map[string]*link
	limiter *rate.Limiter

	// These follow the record of the step in hand.
	layout         uint64
	current, other *ring.Ring
	givers, takers map[string]bool
	// kindsOfDatabase has the pinned databases and one that is not: a key moves
	// in some database only if it moves in one of these.
	kindsOfDatabase []int

	sources   []*source
	libraries map[string]string
}

// run takes the steps on the sites' connections, and stops at the first failure.
func (m *mover) run(ctx context.Context, sites placement.Sites, steps []protocol.Step) error {
	ctx, cancel := context.WithCancelCause(ctx)
	var heartbeats sync.WaitGroup
	defer heartbeats.Wait()
	defer cancel(nil)
	defer m.closeSources()
	if err := m.connect(sites, steps[0].Shards); err != nil {
		return err
	}
	// Rings are built beforehand, so that none is while requests wait.
	rings := map[string]*ring.Ring{}
	for _, spec := range []ring.Spec{steps[0].Record.Current, *steps[0].Record.Other} {
		var err error
		if rings[spec.Digest()], err = ring.New(spec); err != nil {
			return err
		}
	}
	var heldSince time.Time
	limit := time.AfterFunc(time.Hour, func() {
		cancel(fmt.Errorf("the moving keys had waited %s; raise --max-pause and `timeout`, or try at a quieter time", m.options.MaxPause))
	})
	defer limit.Stop()
	limit.Stop()
	for i, step := range steps {
		phase, writes := step.Record.Phase, step.Action == protocol.Write
		if writes && phase != placement.Hold {
			limit.Stop()
		} else if writes && heldSince.IsZero() {
			heldSince = time.Now()
			if !m.options.Offline && !m.rescuing {
				limit.Reset(m.options.MaxPause)
			}
		}
		if err := cmp.Or(context.Cause(ctx), m.beforeStep(step)); err != nil {
			return err
		}
		m.follow(step.Record, rings)
		if err := m.take(ctx, step); err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		m.hasBegun = true
		if i == 0 {
			for _, l := range m.links {
				heartbeats.Go(func() { cancel(l.beat(ctx)) })
			}
		}
		if step.Action == protocol.Announce && phase == placement.Switch && !heldSince.IsZero() {
			m.meter.paused(time.Since(heldSince))
		}
	}
	return nil
}

func (m *mover) connect(sites placement.Sites, names []string) error {
	sites = sites.Only(names)
	links := make([]*link, len(sites))
	err := parallel.Each(sites, func(i int, site placement.Site) (err error) {
		links[i], err = newLink(site)
		return err
	})
	m.links = map[string]*link{}
	numbers := m.servers.numbers()
	for _, l := range links {
		l.server = numbers[l.shard.Name]
		l.replicas = m.replicas[l.shard.Name]
		m.links[l.shard.Name] = l
	}
	if m.options.Rate > 0 {
		m.limiter = rate.NewLimiter(rate.Limit(m.options.Rate), max(1, m.options.Rate/10))
	}
	return err
}

func (m *mover) follow(record *placement.Record, rings map[string]*ring.Ring) {
	if record.Other == nil || m.current != nil && m.layout == record.Layout {
		return
	}
	switched := m.current != nil
	m.layout, m.current, m.other = record.Layout, rings[record.Current.Digest()], rings[record.Other.Digest()]
	if switched {
		m.givers, m.takers = m.takers, m.givers
		return
	}
	m.givers, m.takers = ring.Flows(m.current, m.other)
	m.kindsOfDatabase = []int{-1}
	for _, pin := range slices.Concat(record.Current.Pins, record.Other.Pins) {
		if pin.DB != nil {
			m.kindsOfDatabase = append(m.kindsOfDatabase, *pin.DB)
		}
	}
}

// move returns a key's owner, and where the key is going, which is nil if it stays.
func (m *mover) move(db int, key []byte) (from string, to *link) {
	from, next := m.current.Name(m.current.Locate(db, key)), m.other.Name(m.other.Locate(db, key))
	if next == from {
		return from, nil
	}
	return from, m.links[next]
}

func (m *mover) take(ctx context.Context, step protocol.Step) error {
	links := make([]*link, len(step.Shards))
	for i, name := range step.Shards {
		links[i] = m.links[name]
	}
	switch step.Action {
	case protocol.Write:
		m.meter.enter(stages[step.Record.Phase])
		if err := placement.FirstThenRest(links, func(l *link) error { return l.write(step.Expect[l.shard.Name], step.Record) }); err != nil {
			return err
		}
		m.logger.Info("reshard", "phase", step.Record.Phase, "epoch", step.Record.Epoch)
		if step.Record.Phase.Decided() {
			return nil // its grounds are on the replicas already, and requests wait for the announcement
		}
		return m.replicate(ctx, links)
	case protocol.Announce:
		return parallel.Each(byServer(links), func(_ int, server []*link) error { return server[0].use(placement.Announce) })
	case protocol.Fence:
		return m.fence(ctx, links, step.Record.Phase)
	case protocol.Clean:
		return m.clean(ctx, links)
	case protocol.Copy:
		return m.copy(ctx, links)
	case protocol.Finish:
		return m.finish(ctx, links)
	case protocol.Confirm:
		return confirmPrimaries(ctx, links)
	}
	if err := parallel.Each(links, func(_ int, l *link) error { return l.renew() }); err != nil {
		return err
	}
	return m.replicate(ctx, links)
}

func (m *mover) fence(ctx context.Context, links []*link, phase placement.Phase) error {
	deadline := time.Now().Add(copyGrace)
	if phase == placement.Hold {
		deadline = time.Now().Add(holdGrace)
	}
	var closed atomic.Int64
	err := parallel.Each(byServer(links), func(_ int, server []*link) error {
		count, err := fenceServer(ctx, server, deadline)
		closed.Add(int64(count))
		return err
	})
	if closed.Load() > 0 {
		m.logger.Warn("closed the shard connections of proxies that did not follow the record in time", "connections", closed.Load(), "phase", phase)
	}
	return err
}

// throttle waits for the rate limit, and keeps the connection that read the keys open.
func (m *mover) throttle(ctx context.Context, conn *backend.Conn, keys int) error {
	for ; m.limiter != nil && keys > 0; keys -= m.limiter.Burst() {
		if m.limiter.WaitN(ctx, min(keys, m.limiter.Burst())) != nil {
			return cmp.Or(context.Cause(ctx), context.DeadlineExceeded)
		}
		if _, err := conn.Do("PING"); err != nil {
			return err
		}
	}
	return nil
}
