package backend

import (
	"context"
	"errors"
	"time"

	"github.com/sony/gobreaker/v2"
)

const (
	failingProbeInterval = 100 * time.Millisecond
	downProbeInterval    = 250 * time.Millisecond
	// probedAtFullRate is the number of shards above which healthy ones are probed less often, to keep the total level.
	probedAtFullRate = 32
	defaultDatabases = 16
)

// newBreaker returns a breaker that opens after consecutive failures. It is half open at once, but then hears only probes.
func (s *Shard) newBreaker() *gobreaker.TwoStepCircuitBreaker[struct{}] {
	return gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Name:    s.Name,
		Timeout: time.Nanosecond,
		ReadyToTrip: func(counts gobreaker.Counts) bool {
			return int(counts.ConsecutiveFailures) >= s.fleet.config().Breaker.Failures
		},
		OnStateChange: func(_ string, from, to gobreaker.State) {
			switch {
			case to == gobreaker.StateClosed:
				s.recovered.Store(time.Now().UnixNano())
				s.down.Store(false)
				s.fleet.logger.Info("shard is back", "shard", s.Name)
			case from == gobreaker.StateClosed:
				s.down.Store(true)
				s.trips.Add(1)
				s.generation.Add(1)
				s.fleet.logger.Warn("shard is down", "shard", s.Name, "reason", s.Reason())
			default:
				return
			}
			s.fleet.changed()
		},
	})
}

// Report tells the breaker that a connection or a batch of requests has failed, and has the shard probed at once.
func (s *Shard) Report(failure error) {
	if !s.Down() {
		s.record(failure)
		s.Probe()
	}
}

// Probe has the shard probed at once.
func (s *Shard) Probe() {
	select {
	case s.probeSoon <- struct{}{}:
	default:
	}
}

func (s *Shard) record(outcome error) {
	if outcome == nil {
		s.reason.Store(nil)
	} else {
		s.reason.Store(new(outcome.Error()))
	}
	if done, err := s.breaker.Allow(); err == nil {
		done(outcome)
	}
}

func (s *Shard) watchHealth(ctx context.Context) {
	p := prober{shard: s}
	defer p.hangUp()
	for ctx.Err() == nil {
		err := p.probe(ctx)
		if ctx.Err() != nil {
			return
		}
		if !errors.Is(err, errNoReplica) {
			s.record(err)
		}
		if !s.probed.Swap(true) {
			s.fleet.changed()
		}
		interval := s.fleet.config().Breaker.ProbeInterval * time.Duration(max(len(s.fleet.Shards())/probedAtFullRate, 1))
		if err != nil && s.primary == nil {
			if interval = failingProbeInterval; s.Down() {
				interval = downProbeInterval
			}
			s.lookElsewhere(ctx)
		}
		select {
		case <-ctx.Done():
		case <-s.probeSoon:
		case <-time.After(interval - time.Since(s.fleet.opened)%interval): // in step with the others, to share a wake-up
		}
	}
}

func (s *Shard) lookElsewhere(ctx context.Context) {
	if s.sentinel != nil {
		_ = s.sentinel.resolve(ctx) // the probe has recorded why the shard fails
	} else if s.fleet.cluster != nil {
		s.fleet.cluster.Refresh()
	}
}
