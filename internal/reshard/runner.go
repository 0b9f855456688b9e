package reshard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/internal/reshard/protocol"
)

const (
	rescueAttempts = 5
	// beginAttempts bounds the plans made for one reshard, each voided by another write of the record.
	beginAttempts = 3
	// closePatience is how long Close lets a reshard be rolled back or finished.
	// Keys are released at the start of that, and any proxy can do the rest.
	closePatience = 2 * time.Second
)

// Runner runs one reshard at a time, in the background.
type Runner struct {
	fleet  *backend.Fleet
	config func() *config.Config
	logger *slog.Logger
	ctx    context.Context
	stop   context.CancelFunc
	jobs   sync.WaitGroup

	mutex sync.Mutex
	meter *meter
	// abort is nil unless the running job can still be aborted.
	abort context.CancelCauseFunc
}

// NewRunner returns a Runner that reshards to whatever config it finds in force.
func NewRunner(fleet *backend.Fleet, cfg func() *config.Config, logger *slog.Logger) *Runner {
	r := &Runner{fleet: fleet, config: cfg, logger: logger, meter: new(meter)}
	r.ctx, r.stop = context.WithCancel(context.Background())
	return r
}

// Plan runs the preflight and changes nothing. If exact, it reads every key's
// name; otherwise it takes a sample.
func (r *Runner) Plan(ctx context.Context, options Options, exact bool) (Plan, error) {
	s, err := look(ctx, r.fleet, r.config(), options.GiveUp)
	if err != nil {
		return Plan{}, err
	}
	defer s.sites.Close()
	plan, _, err := s.plan(ctx, options, exact, reloadPatience)
	return plan, err
}

// Progress describes the latest job.
func (r *Runner) Progress() Progress {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.meter.read()
}

var errBusy = errors.New("a reshard is running here already")

// Start begins a reshard to the config's placement. It first waits for an
// earlier one, or ends it if its mover is dead.
func (r *Runner) Start(options Options) (Progress, error) {
	if options.Offline && options.Discard {
		return Progress{}, errors.New("--discard copies nothing and works on any server; leave out --offline")
	}
	cfg := r.config()
	options.MaxPause = cmp.Or(max(0, options.MaxPause), cfg.Timeout*3/4)
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.meter.read().Running {
		return r.meter.read(), errBusy
	}
	ctx, abort := context.WithCancelCause(r.ctx)
	r.abort, r.meter = abort, &meter{started: time.Now(), progress: Progress{Job: placement.NewID(), Running: true, Stage: StagePreflight}}
	j := job{r, cfg, options, r.meter}
	r.jobs.Go(func() {
		defer abort(nil)
		err := j.reshard(ctx)
		if err != nil {
			r.logger.Error("the reshard failed", "reason", err)
		}
		j.disarm()
		j.meter.end(err)
	})
	return r.meter.read(), nil
}

// Abort rolls the running reshard back, unless it has reached the switch.
func (r *Runner) Abort() error {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if !r.meter.read().Running {
		return errors.New("no reshard is running here; abort it at the proxy that runs it")
	} else if r.abort == nil {
		return errors.New("the reshard is past the point where it can be aborted")
	}
	r.abort(errAborted)
	return nil
}

// Close aborts any reshard, and waits briefly for it to end.
func (r *Runner) Close() {
	_ = r.Abort() // there may be none
	defer time.AfterFunc(closePatience, r.stop).Stop()
	r.jobs.Wait()
	r.stop()
}

// job is one run of a Runner.
type job struct {
	runner  *Runner
	cfg     *config.Config
	options Options
	meter   *meter
}

func (j job) disarm() {
	j.runner.mutex.Lock()
	defer j.runner.mutex.Unlock()
	j.runner.abort = nil
}

func (j job) mover() *mover {
	return &mover{
		options: j.options, allDatabases: j.cfg.AllDatabases(), logger: j.runner.logger, meter: j.meter,
		beforeStep: func(protocol.Step) error { return nil },
	}
}

// errPlanOutdated reports that the record changed between the plan and the first step, as when a proxy registers a URL.
var errPlanOutdated = errors.New("the placement record changed during the preflight")

func (j job) reshard(ctx context.Context) error {
	for attempt := 1; ; attempt++ {
		if err := j.attemptReshard(ctx); !errors.Is(err, errPlanOutdated) || attempt == beginAttempts {
			return err
		}
	}
}

func (j job) attemptReshard(ctx context.Context) error {
	s, err := j.awaitStable(ctx)
	if err != nil {
		return err
	}
	defer s.sites.Close()
	j.meter.enter(StagePreflight)
	replicas := listReplicas(s.sites)
	patience := reloadPatience
	if j.options.Force {
		patience = 0 // the Plan that came before has waited for them
	}
	plan, steps, err := s.plan(ctx, j.options, false, patience)
	j.meter.update(func(p *Progress) {
		p.Change = plan.Change
		p.TotalKeys, p.TotalBytes = plan.Total()
	})
	if err = cmp.Or(err, plan.Obstacle(j.options.Force)); err != nil || steps == nil {
		return err
	}
	j.runner.logger.Info("resharding", "change", plan.Change)
	m := j.mover()
	m.servers = s.servers
	m.replicas = replicas
	m.beforeStep = func(step protocol.Step) error {
		if step.Record.Phase != placement.Sealed {
			return nil
		}
		j.disarm()
		return context.Cause(ctx)
	}
	failure := m.run(ctx, s.sites, steps)
	if failure == nil {
		return nil
	}
	s.sites.Close()
	if !m.hasBegun && errors.Is(failure, placement.ErrChanged) {
		return errPlanOutdated // what was written of the first record is rescued like any other
	}
	j.disarm()
	return j.recoverFrom(failure, steps[0].Record)
}

// recoverFrom ends a reshard whose own steps have failed. It returns nil if the
// new placement came into force after all.
func (j job) recoverFrom(failure error, begun *placement.Record) error {
	j.runner.logger.Warn("the reshard was interrupted", "reason", failure)
	s, err := j.awaitStable(j.runner.ctx, begun.Mover)
	if err != nil {
		return fmt.Errorf("%w; then %w. Proxies end the reshard once the shards answer; for one that is gone for good use --give-up", failure, err)
	}
	s.sites.Close()
	if s.record.Current.Digest() == begun.Other.Digest() {
		return nil
	}
	return fmt.Errorf("%w; the reshard was rolled back, and the old placement is in force", failure)
}

// awaitStable returns once the record is stable. It waits for a mover that
// lives, other than the former ones given, and rescues the reshard of any other.
func (j job) awaitStable(ctx context.Context, former ...string) (*situation, error) {
	beginning := len(former) == 0
	for failures := 0; ; {
		s, err := look(ctx, j.runner.fleet, j.cfg, j.options.GiveUp)
		if err == nil && s.isFinished() {
			return s, nil
		}
		if err == nil {
			if slices.Contains(former, s.record.Mover) || s.needsRescue() {
				former = append(former, placement.NewID())
				var steps []protocol.Step
				if steps, err = protocol.Rescue(s.record, s.readings, j.options.GiveUp, former[len(former)-1]); len(steps) > 0 {
					err = j.rescue(ctx, s, steps)
				}
			} else if beginning {
				j.meter.enter(StageWait)
			}
			s.sites.Close()
		} else if beginning {
			return nil, err
		}
		if err != nil {
			if failures++; failures == rescueAttempts {
				return nil, err
			}
		}
		if err := sleep(ctx, lookPause); err != nil {
			return nil, err
		}
	}
}

func (j job) rescue(ctx context.Context, s *situation, steps []protocol.Step) error {
	m := j.mover()
	m.rescuing, m.options.Rate = true, 0
	return m.run(ctx, s.sites, steps)
}
