package backend

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/engine"
	"github.com/ringside-proxy/ringside/internal/certs"
)

// Options says how a Fleet is used.
type Options struct {
	Logger *slog.Logger
	// Serving opens the embedded shards and watches every shard's health. Tools leave it unset.
	Serving bool
	// OpensEmbedded opens the embedded shards for a tool. That fails while their proxy runs.
	OpensEmbedded bool
}

// Fleet is all the shards of a config.
type Fleet struct {
	logger        *slog.Logger
	serving       bool
	opensEmbedded bool
	opened        time.Time
	certificates  *certs.Source
	cluster       *Cluster
	servers       serverRegistry
	ctx           context.Context
	stop          context.CancelFunc

	cfg      atomic.Pointer[config.Config]
	shards   atomic.Pointer[[]*Shard]
	onChange atomic.Pointer[func()]

	reloading sync.Mutex
	byName    map[string]*engine.Engine        // stay open until Close, even if a reload drops their shard
	engines   atomic.Pointer[[]*engine.Engine] // only grows
}

// Open returns the fleet of cfg. It waits for no remote shard, except that a tool's fleet reads a Cluster's topology.
func Open(cfg *config.Config, options Options) (*Fleet, error) {
	f := &Fleet{logger: options.Logger, serving: options.Serving, opensEmbedded: options.Serving || options.OpensEmbedded, opened: time.Now(), byName: map[string]*engine.Engine{}}
	if f.logger == nil {
		f.logger = slog.New(slog.DiscardHandler)
	}
	f.servers.byAddress = map[string]registeredServer{}
	f.ctx, f.stop = context.WithCancel(context.Background())
	f.shards.Store(new([]*Shard))
	f.engines.Store(new([]*engine.Engine))
	f.cfg.Store(cfg)
	f.certificates, _ = certs.Open(certs.Files{}, f.logger) // nothing is read until Reload
	if len(cfg.Cluster) > 0 {
		f.cluster = &Cluster{fleet: f, refresh: make(chan struct{}, 1), nodes: map[string]*node{}}
	}
	err := f.Reload(cfg)
	if err == nil && f.cluster != nil && f.serving {
		go f.cluster.watch(f.ctx)
	} else if err == nil && f.cluster != nil {
		err = f.cluster.learn(f.ctx)
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// Reload follows a new config. Shards whose URL is unchanged stay the same. If it fails, nothing changes.
func (f *Fleet) Reload(cfg *config.Config) error {
	f.reloading.Lock()
	defer f.reloading.Unlock()
	if (len(cfg.Cluster) > 0) != (f.cluster != nil) {
		return errors.New("changing between `shards` and `cluster` needs a restart")
	}
	bundle, err := certs.ReadBundle(CertificateFiles(cfg))
	if err != nil {
		return fmt.Errorf("shard_tls: %w", err)
	}
	if err := f.openEngines(cfg); err != nil {
		return err
	}
	f.certificates.SetBundle(bundle)
	if old := f.cfg.Swap(cfg); !maps.Equal(old.Engine, cfg.Engine) {
		for name, e := range f.byName {
			if err := e.Configure(cfg.Engine); err != nil {
				f.logger.Warn("engine settings take effect at the next start", "shard", name, "error", err)
			}
		}
	}
	if f.cluster != nil {
		f.cluster.Refresh()
		return nil
	}
	var shards []*Shard
	leaving := map[string]*Shard{}
	for _, shard := range f.Shards() {
		leaving[shard.Name] = shard
	}
	for _, wanted := range cfg.Shards {
		shard := leaving[wanted.Name]
		if shard != nil && shard.matches(wanted.Endpoint) {
			delete(leaving, wanted.Name)
		} else {
			shard = f.startShard(wanted, shard)
		}
		shards = append(shards, shard)
	}
	f.shards.Store(&shards)
	for _, shard := range leaving {
		shard.stop()
	}
	return nil
}

// startShard returns a new Shard. previous is the one of the same name that it replaces, or nil.
func (f *Fleet) startShard(settings config.Shard, previous *Shard) *Shard {
	shard := f.newShard(settings.Name, settings.Endpoint)
	if settings.Endpoint.Embedded {
		shard.engine = f.byName[settings.Name]
	}
	if previous != nil && previous.endpoint.Location() == settings.Endpoint.Location() {
		shard.tracker = previous.tracker
	} else if previous != nil {
		previous.tracker.retire()
	}
	shard.start()
	return shard
}

// openEngines loads the embedded shards side by side: all of them, or none.
func (f *Fleet) openEngines(cfg *config.Config) error {
	opened, failures := make([]*engine.Engine, len(cfg.Shards)), make([]error, len(cfg.Shards))
	var loading sync.WaitGroup
	for i, shard := range cfg.Shards {
		if f.opensEmbedded && shard.Endpoint.Embedded && f.byName[shard.Name] == nil {
			loading.Go(func() {
				dir := filepath.Join(cfg.DataDir, directoryName(shard.Name))
				opened[i], failures[i] = engine.Open(engine.Options{Dir: dir, Settings: cfg.Engine, Logger: f.logger.With("shard", shard.Name)})
			})
		}
	}
	loading.Wait()
	failed := errors.Join(failures...) != nil
	for i, e := range opened {
		if failures[i] != nil {
			failures[i] = fmt.Errorf("shard %q: %w", cfg.Shards[i].Name, failures[i])
		} else if e != nil && failed {
			failures[i] = e.Close()
		} else if e != nil {
			f.byName[cfg.Shards[i].Name] = e
			f.engines.Store(new(append(slices.Clone(*f.engines.Load()), e)))
		}
	}
	return errors.Join(failures...)
}

// directoryName gives each name a directory of its own, also where file names ignore letter case. Stored data depends on it.
func directoryName(shard string) string {
	var name strings.Builder
	for _, c := range []byte(shard) {
		if 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || c == '-' || c == '_' {
			name.WriteByte(c)
		} else {
			fmt.Fprintf(&name, "%%%02x", c)
		}
	}
	if shard == "" {
		return "%"
	}
	return name.String()
}

func (f *Fleet) config() *config.Config { return f.cfg.Load() }

// Shards returns the shards in the config's order, or a Cluster's primaries. The caller must not change the slice.
func (f *Fleet) Shards() []*Shard { return *f.shards.Load() }

// CertificateFiles returns the files that TLS toward shards uses.
func CertificateFiles(cfg *config.Config) certs.Files {
	return certs.Files{Cert: cfg.ShardTLS.Cert, Key: cfg.ShardTLS.Key, CA: cfg.ShardTLS.CA}
}

// Cluster returns nil unless the config names a Redis Cluster.
func (f *Fleet) Cluster() *Cluster { return f.cluster }

// OnChange registers the function to call when a shard's health, facts or generation, or the topology, changes.
// It is called from any goroutine and must not wait.
func (f *Fleet) OnChange(notify func()) { f.onChange.Store(&notify) }

func (f *Fleet) changed() {
	if notify := f.onChange.Load(); notify != nil {
		(*notify)()
	}
}

// NewCommitter returns a function, for one goroutine, that logs the embedded shards' writes. It must succeed before they are acknowledged.
func (f *Fleet) NewCommitter() func() error {
	var committers []*engine.Committer
	return func() (err error) {
		for _, e := range (*f.engines.Load())[len(committers):] {
			committers = append(committers, e.NewCommitter())
		}
		for _, committer := range committers {
			if failure := committer.Commit(); failure != nil {
				err = failure
			}
		}
		return err
	}
}

// Close ends the background work and closes the embedded shards.
func (f *Fleet) Close() (err error) {
	f.stop()
	for _, e := range *f.engines.Load() {
		err = errors.Join(err, e.Close())
	}
	return err
}
