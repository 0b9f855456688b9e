// Package proxy makes a fleet of shards look like one Redis.
//
// Each worker is one event loop that owns its clients and its own links to the shards, so a request takes no lock.
// A command goes one of three ways. Most are forwarded as they arrived. Some become a plan: parts for several
// shards and a way to merge their replies. The rest need several steps, and run as a task, a coroutine that has
// its client to itself. A command that cannot start yet is left in the client's input and offered again later.
package proxy

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/engine"
	"github.com/ringside-proxy/ringside/internal/acl"
	"github.com/ringside-proxy/ringside/internal/certs"
	"github.com/ringside-proxy/ringside/internal/netloop"
	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/internal/ratelimit"
	"github.com/ringside-proxy/ringside/internal/stats"
)

// Proxy is a running proxy.
type Proxy struct {
	logger  *slog.Logger
	fleet   *backend.Fleet
	keeper  *placement.Keeper // nil in front of a Cluster
	workers []*worker
	loops   []*netloop.Loop
	started time.Time
	id      string
	ctx     context.Context
	stop    context.CancelFunc

	settings atomic.Pointer[settings]
	routing  atomic.Pointer[routing]
	changes  chan struct{}

	clients      atomic.Int64
	lastClientID atomic.Int64
	privateLinks atomic.Int64
	buffered     atomic.Int64
	refusalLog   rate.Sometimes
	scripts      scriptCache
	learned      learnedCommands
	writes       writeStripes
	refills      refills
	locks        keyLocks
	computations chan struct{} // bounds the cross-shard computations under way

	reloading    sync.Mutex
	certificates *certs.Source
	listeners    map[string]*netloop.Listener
	shuttingDown bool
}

// settings is a config with what is built from it.
type settings struct {
	*config.Config
	users         *acl.Table
	limiter       *ratelimit.Limiter
	misses        *rate.Limiter // nil unless reads of a failed shard are answered as misses
	allDatabases  bool
	cachePatterns [][]byte
}

// Start opens the shards of cfg and serves on its addresses. It does not wait for remote shards.
func Start(cfg *config.Config, logger *slog.Logger) (*Proxy, error) {
	var id [20]byte
	_, _ = rand.Read(id[:]) // never fails
	p := &Proxy{
		logger: logger, started: time.Now(), id: hex.EncodeToString(id[:]), changes: make(chan struct{}, 1),
		computations: make(chan struct{}, runtime.GOMAXPROCS(0)), listeners: map[string]*netloop.Listener{},
		workers: make([]*worker, netloop.Workers(cfg.Workers)), refusalLog: rate.Sometimes{Interval: time.Minute},
	}
	s, err := p.newSettings(cfg)
	if err != nil {
		return nil, err
	}
	if p.certificates, err = certs.Open(listenerFiles(cfg), logger); err != nil {
		return nil, fmt.Errorf("tls: %w", err)
	}
	// Listening comes first, so that a taken address is reported before any data is touched.
	sockets, err := p.listen(cfg)
	if err != nil {
		return nil, err
	}
	if err := backend.CheckDataDirectory(cfg, logger); err != nil {
		closeAll(sockets)
		return nil, err
	}
	if p.fleet, err = backend.Open(cfg, backend.Options{Logger: logger, Serving: true}); err != nil {
		closeAll(sockets)
		return nil, err
	}
	p.ctx, p.stop = context.WithCancel(context.Background())
	p.settings.Store(s)
	p.fleet.OnChange(p.changed)
	if p.fleet.Cluster() == nil {
		p.keeper = placement.Start(p.fleet, cfg, logger)
		p.keeper.OnChange(p.changed)
	}
	p.routing.Store(p.newRouting())
	for i := range p.workers {
		if p.workers[i], err = newWorker(p, i); err != nil {
			closeAll(sockets)
			return nil, errors.Join(err, p.Close())
		}
		p.loops = append(p.loops, p.workers[i].loop)
		go p.loops[i].Run()
	}
	go p.followChanges()
	p.serve(cfg, sockets)
	return p, nil
}

func listenerFiles(cfg *config.Config) certs.Files {
	return certs.Files{Cert: cfg.TLS.Cert, Key: cfg.TLS.Key, CA: cfg.TLS.ClientCA}
}

func (p *Proxy) newSettings(cfg *config.Config) (s *settings, err error) {
	s = &settings{Config: cfg, allDatabases: cfg.AllDatabases()}
	if s.users, err = acl.NewTable(cfg.Users); err != nil {
		return nil, err
	}
	if old := p.settings.Load(); old != nil && reflect.DeepEqual(old.RateLimits, cfg.RateLimits) {
		s.limiter = old.limiter
	} else if s.limiter, err = ratelimit.New(cfg.RateLimits, len(p.workers)); err != nil {
		return nil, err
	}
	for _, rule := range cfg.Cache {
		s.cachePatterns = append(s.cachePatterns, []byte(rule.Pattern))
	}
	if cfg.OnFailure == config.FailWithMiss {
		s.misses = rate.NewLimiter(rate.Limit(cfg.MissRate), max(int(cfg.MissRate), 1))
	}
	return s, nil
}

// Check reports what is wrong with the users, rate limits, certificates and engine settings of cfg, which package config cannot judge.
func Check(cfg *config.Config) error {
	_, err := (&Proxy{workers: make([]*worker, 1)}).checkedSettings(cfg)
	return err
}

func (p *Proxy) checkedSettings(cfg *config.Config) (*settings, error) {
	s, settingsErr := p.newSettings(cfg)
	_, tlsErr := certs.Open(listenerFiles(cfg), nil)
	_, shardTLSErr := certs.Open(backend.CertificateFiles(cfg), nil)
	engineErr := engine.CheckSettings(cfg.Engine)
	if engineErr != nil {
		engineErr = fmt.Errorf("engine: %w", engineErr)
	}
	return s, errors.Join(settingsErr, tlsErr, shardTLSErr, engineErr)
}

// listen opens the addresses of cfg that are not yet served: all of them, or none.
func (p *Proxy) listen(cfg *config.Config) (map[string]net.Listener, error) {
	sockets := map[string]net.Listener{}
	for _, address := range cfg.Listen {
		if p.listeners[address] != nil {
			continue
		}
		socket, err := netloop.Listen(address)
		if err != nil {
			closeAll(sockets)
			return nil, fmt.Errorf("%w; choose another address with --listen", err)
		}
		sockets[address] = socket
	}
	return sockets, nil
}

func closeAll(sockets map[string]net.Listener) {
	for _, socket := range sockets {
		socket.Close()
	}
}

func (p *Proxy) serve(cfg *config.Config, sockets map[string]net.Listener) {
	for address, socket := range sockets {
		var secure *tls.Config
		if cfg.TLS.Cert != "" && socket.Addr().Network() != "unix" {
			secure = p.certificates.Server()
		}
		p.listeners[address] = netloop.Serve(socket, secure, p.loops, func(worker int, conn *netloop.Conn) netloop.Handler {
			return p.workers[worker].accept(conn)
		})
		p.logger.Info("listening", "address", socket.Addr().String(), "tls", secure != nil, "workers", len(p.workers))
	}
	for address, listener := range p.listeners {
		if !slices.Contains(cfg.Listen, address) {
			listener.Close()
			delete(p.listeners, address)
		}
	}
}

// Reload applies a new config without dropping clients. If it fails, nothing changes.
func (p *Proxy) Reload(cfg *config.Config) error {
	p.reloading.Lock()
	defer p.reloading.Unlock()
	if p.shuttingDown {
		return errors.New("the proxy is shutting down")
	}
	old := p.Config()
	if (old.TLS.Cert == "") != (cfg.TLS.Cert == "") || old.DataDir != cfg.DataDir {
		return errors.New("turning tls on or off, or changing data_dir, needs a restart")
	}
	s, err := p.checkedSettings(cfg)
	if err != nil {
		return err
	}
	bundle, err := certs.ReadBundle(listenerFiles(cfg))
	if err != nil {
		return fmt.Errorf("tls: %w", err)
	}
	if err := p.fleet.CheckDroppedEngines(cfg); err != nil {
		return err
	}
	sockets, err := p.listen(cfg)
	if err != nil {
		return err
	}
	// This is the last step that can fail, and the first that takes effect.
	if err := p.fleet.Reload(cfg); err != nil {
		closeAll(sockets)
		return err
	}
	if old.Workers != cfg.Workers || old.Admin != cfg.Admin || old.Probes != cfg.Probes {
		p.logger.Warn("changes to workers, admin and probes take effect at the next start")
	}
	p.certificates.SetBundle(bundle)
	p.settings.Store(s)
	if p.keeper != nil {
		p.keeper.Reload(cfg)
	}
	p.changed()
	p.serve(cfg, sockets)
	return nil
}

func (p *Proxy) changed() {
	select {
	case p.changes <- struct{}{}:
	default:
	}
}

func (p *Proxy) followChanges() {
	for {
		select {
		case <-p.ctx.Done():
			return
		case <-p.changes:
		}
		r := p.newRouting()
		p.eachWorker(func(w *worker) { w.apply(r) })
		p.routing.Store(r)
	}
}

// eachWorker calls visit on every loop in turn. It must not be called from one.
func (p *Proxy) eachWorker(visit func(*worker)) {
	for _, w := range p.workers {
		w.loop.Call(func() { visit(w) })
	}
}

// Config returns the config in force.
func (p *Proxy) Config() *config.Config { return p.settings.Load().Config }

// Fleet returns the shards.
func (p *Proxy) Fleet() *backend.Fleet { return p.fleet }

// Keeper returns the keeper of the placement record, or nil in front of a Cluster.
func (p *Proxy) Keeper() *placement.Keeper { return p.keeper }

// Addr returns where one of the configured addresses listens.
func (p *Proxy) Addr(configured string) net.Addr {
	p.reloading.Lock()
	defer p.reloading.Unlock()
	return p.listeners[configured].Addr()
}

// Ready reports whether the proxy knows where keys are. A dead shard does not make it unready.
func (p *Proxy) Ready() bool { return p.routing.Load().ready }

// Clients returns the number of connected clients.
func (p *Proxy) Clients() int { return int(p.clients.Load()) }

// ClientLimit returns the most clients that can connect.
func (p *Proxy) ClientLimit() int { return p.routing.Load().clientLimit() }

// Locate returns the name of the shard that serves a key now, or "" if none does.
func (p *Proxy) Locate(db int, key []byte) string {
	r := p.routing.Load()
	if at := r.locate(db, key); at.position >= 0 {
		return r.names[at.position]
	}
	return ""
}

// Snapshot returns the current figures.
func (p *Proxy) Snapshot() *stats.Snapshot {
	total := &stats.Snapshot{Started: p.started, Traffic: map[string]*stats.Traffic{}, PrivateConnections: int(p.privateLinks.Load())}
	p.eachWorker(func(w *worker) { total.Add(w.snapshot()) })
	total.Rank()
	return total
}

// Close ends the clients' connections as CloseClients does, and closes the shards.
func (p *Proxy) Close() error {
	p.CloseClients()
	p.reloading.Lock()
	defer p.reloading.Unlock()
	p.stop()
	for i, loop := range p.loops {
		loop.Stop()
		p.workers[i].stopRunners()
	}
	if p.keeper != nil {
		p.keeper.Close()
	}
	return p.fleet.Close()
}
