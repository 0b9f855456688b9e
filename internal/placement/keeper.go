package placement

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/ring"
)

// Keeper follows the shards' records, repairs them, and publishes Views. One
// goroutine owns its state and never waits for a shard, so a dead one delays
// nothing else.
type Keeper struct {
	fleet  *backend.Fleet
	logger *slog.Logger
	ctx    context.Context
	stop   context.CancelFunc
	done   chan struct{}

	view      atomic.Pointer[View]
	settings  atomic.Pointer[settings]
	listeners atomic.Pointer[[]func()]
	abandoned chan struct{}
	wake      chan struct{}
	// subscribed is true while hints can arrive.
	subscribed atomic.Bool
}

// settings is a config with its ring built.
type settings struct {
	*config.Config
	ring   *ring.Ring
	digest string
}

func newSettings(cfg *config.Config) *settings {
	configured, _ := ring.New(cfg.RingSpec().Compact()) // package config has checked it
	return &settings{cfg, configured, configured.Spec().Digest()}
}

// Start returns at once. The first View is not Settled, unless the config turns
// off both the record and the guard.
func Start(fleet *backend.Fleet, cfg *config.Config, logger *slog.Logger) *Keeper {
	k := &Keeper{fleet: fleet, logger: logger, done: make(chan struct{}), abandoned: make(chan struct{}, 1), wake: make(chan struct{}, 1)}
	k.ctx, k.stop = context.WithCancel(context.Background())
	k.settings.Store(newSettings(cfg))
	k.listeners.Store(new([]func()))
	d := &driver{keeper: k, keepsRecord: cfg.Placement.Record, readResults: make(chan readResult), jobResults: make(chan JobResult)}
	d.applySettings(k.settings.Load())
	d.publish()
	go d.run()
	return k
}

// View returns the latest view.
func (k *Keeper) View() *View { return k.view.Load() }

// Config returns the latest config.
func (k *Keeper) Config() *config.Config { return k.settings.Load().Config }

// OnChange adds a function to call, from another goroutine, after each new
// view. It must not wait. Read View after adding it.
func (k *Keeper) OnChange(notify func()) {
	for {
		old := k.listeners.Load()
		if k.listeners.CompareAndSwap(old, new(append(slices.Clone(*old), notify))) {
			return
		}
	}
}

// Abandoned receives whenever a reshard may have lost its mover, or has left keys to delete.
func (k *Keeper) Abandoned() <-chan struct{} { return k.abandoned }

// Reload follows a new config, which the fleet must already have. Addresses
// apply at once, and a change of placement is only reported as Pending.
func (k *Keeper) Reload(cfg *config.Config) {
	k.settings.Store(newSettings(cfg))
	k.Refresh()
}

// Refresh asks for a prompt look at the shards that Admit has doubted.
func (k *Keeper) Refresh() { signal(k.wake) }

func signal(channel chan struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}

// Close stops the keeper.
func (k *Keeper) Close() {
	k.stop()
	<-k.done
}
