// Package admin is a proxy's HTTP side: health checks, metrics, the JSON API and the dashboard.
//
// Nothing here runs unless someone asks, so an unwatched proxy pays nothing for it.
package admin

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/net/netutil"

	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/adminclient"
	"github.com/ringside-proxy/ringside/internal/netloop"
	"github.com/ringside-proxy/ringside/internal/reshard"
	"github.com/ringside-proxy/ringside/proxy"
)

const (
	readPatience   = 10 * time.Second
	writePatience  = 30 * time.Second
	idlePatience   = 2 * time.Minute
	maxHeaderBytes = 64 << 10
	maxConnections = 256 // on each address, so that HTTP cannot take the descriptors that shards need
)

// Server serves the admin and probes addresses of one proxy.
type Server struct {
	version       string
	logger        *slog.Logger
	admin, probes net.Listener // nil when off
	local         bool         // only this machine can reach admin
	servers       []*http.Server

	// started is closed by Serve, which first sets proxy, reshard and the handlers.
	started                     chan struct{}
	adminHandler, probesHandler http.Handler

	proxy    *proxy.Proxy
	reshard  *reshard.Controller // nil in front of a Cluster
	draining atomic.Bool
	stale    atomic.Bool // the config on disk was refused
	scanning atomic.Bool // for big keys
	window   window
	survey   survey
}

// Listen opens the addresses of cfg and answers the health checks. It is apart from Serve so that a taken address is
// reported before any data is touched, and so that a liveness probe does not kill a proxy that is loading its data.
func Listen(cfg *config.Config, version string, logger *slog.Logger) (s *Server, err error) {
	s = &Server{version: version, logger: logger, local: config.IsLocal(cfg.Admin), started: make(chan struct{})}
	if s.admin, err = listen("admin", cfg.Admin); err != nil {
		return nil, err
	}
	if s.probes, err = listen("probes", cfg.Probes); err != nil {
		s.Close()
		return nil, err
	}
	s.start("admin", s.admin, s.waitForProxy(&s.adminHandler))
	s.start("probes", s.probes, s.waitForProxy(&s.probesHandler))
	return s, nil
}

// waitForProxy passes requests to *handler once Serve has set it. Until then it answers the health checks, and
// makes other requests wait.
func (s *Server) waitForProxy(handler *http.Handler) http.Handler {
	starting := http.NewServeMux()
	starting.HandleFunc("GET /healthz", s.serveHealth)
	starting.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "not ready: opening the shards", http.StatusServiceUnavailable)
	})
	starting.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-s.started:
			(*handler).ServeHTTP(w, r)
		case <-r.Context().Done():
			http.Error(w, "the proxy is opening its shards", http.StatusServiceUnavailable)
		}
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-s.started:
			(*handler).ServeHTTP(w, r)
		default:
			starting.ServeHTTP(w, r)
		}
	})
}

func listen(setting, address string) (net.Listener, error) {
	if address == "" {
		return nil, nil
	}
	socket, err := netloop.Listen(address)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; choose another address with --%[1]s, or pass --%[1]s off", setting, err)
	}
	return socket, nil
}

// Serve starts to answer for p. It is needed even with both addresses off, since it also starts the reshard
// controller, which ends the reshards of movers that have died.
func (s *Server) Serve(p *proxy.Proxy) {
	s.proxy = p
	probes := http.NewServeMux()
	probes.HandleFunc("GET /healthz", s.serveHealth)
	probes.HandleFunc("GET /readyz", s.serveReadiness)
	probes.Handle("GET /metrics", s.metricsHandler())

	api := http.NewServeMux()
	api.HandleFunc("GET "+StatusPath, func(w http.ResponseWriter, _ *http.Request) { respond(w, http.StatusOK, s.status()) })
	api.HandleFunc("GET /api/locate", s.serveLocate)
	api.HandleFunc("POST "+BigKeysPath, s.serveBigKeys)
	if p.Keeper() != nil {
		s.reshard = reshard.NewController(p.Keeper(), p.Fleet(), s.logger)
		api.Handle(reshard.Path, s.reshard)
	} else {
		api.HandleFunc(reshard.Path, func(w http.ResponseWriter, _ *http.Request) {
			refuse(w, http.StatusConflict, "a Redis Cluster moves its own keys; use redis-cli --cluster reshard")
		})
	}

	all := http.NewServeMux()
	for _, path := range []string{"/healthz", "/readyz", "/metrics"} {
		all.Handle(path, probes)
	}
	all.Handle("/api/", s.authorize(api))
	all.Handle("/", dashboard())
	s.adminHandler = s.checkHost(all)
	s.probesHandler = probes
	close(s.started)
}

func (s *Server) start(name string, socket net.Listener, handler http.Handler) {
	if socket == nil {
		return
	}
	server := &http.Server{
		Handler: confine(handler), ErrorLog: slog.NewLogLogger(s.logger.Handler(), slog.LevelWarn),
		ReadTimeout: readPatience, WriteTimeout: writePatience, IdleTimeout: idlePatience, MaxHeaderBytes: maxHeaderBytes,
	}
	s.servers = append(s.servers, server)
	s.logger.Info("serving HTTP", name, socket.Addr().String())
	go func() { _ = server.Serve(netutil.LimitListener(socket, maxConnections)) }() // it retries what can be retried, and ends at Close
}

// Drain makes /readyz fail from now on.
func (s *Server) Drain() { s.draining.Store(true) }

// Reloaded records whether the latest config was applied.
func (s *Server) Reloaded(applied bool) { s.stale.Store(!applied) }

// Close stops serving. It must be called before the proxy is closed.
func (s *Server) Close() {
	for _, server := range s.servers {
		server.Close()
	}
	for _, socket := range []net.Listener{s.admin, s.probes} {
		if socket != nil {
			socket.Close()
		}
	}
	if s.reshard != nil {
		s.reshard.Close()
	}
}

// serveHealth does not wait for the event loops: a restart is no cure for one that is busy.
func (s *Server) serveHealth(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") }

// serveReadiness keeps the reason to the log and the API, since it can name keys.
func (s *Server) serveReadiness(w http.ResponseWriter, _ *http.Request) {
	switch {
	case s.draining.Load():
		http.Error(w, "not ready: shutting down", http.StatusServiceUnavailable)
	case !s.proxy.Ready():
		http.Error(w, "not ready: it is not known where keys are; see the log or `ringside status`", http.StatusServiceUnavailable)
	default:
		fmt.Fprintln(w, "ok")
	}
}

func respond[Body any](w http.ResponseWriter, status int, body Body) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the caller has gone
}

func refuse(w http.ResponseWriter, status int, reason string) {
	respond(w, status, adminclient.Failure{Error: reason})
}
