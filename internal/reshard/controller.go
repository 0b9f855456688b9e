package reshard

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/adminclient"
	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/internal/reshard/protocol"
)

// Path is where a Controller is mounted on the admin port.
const Path = "/api/reshard/"

const (
	maxRequestBytes = 1 << 20
	// rescueJitter keeps proxies that notice a dead mover together from all acting.
	rescueJitter = 100 * time.Millisecond
	// stuckPause is the rest after a rescue that could do nothing. It doubles each time.
	stuckPause        = 250 * time.Millisecond
	longestStuckPause = 2 * time.Second
)

// Controller is a proxy's Runner. It serves `ringside reshard` over HTTP, and
// ends the reshards of movers that have died.
//
//	GET  /api/reshard/progress
//	POST /api/reshard/plan, /start, /abort
type Controller struct {
	*Runner
	keeper  *placement.Keeper
	handler http.Handler
	unwatch context.CancelFunc
}

// request is the body of a POST.
type request struct {
	Options
	Exact bool `json:"exact,omitempty"`
	// Config, if set, is the Fingerprint of the config that the caller means.
	Config string `json:"config,omitempty"`
}

// Fingerprint identifies a config's placement and the addresses of its shards.
func Fingerprint(cfg *config.Config) string {
	digest := sha256.New()
	fmt.Fprintln(digest, cfg.RingSpec().Digest())
	for _, shard := range cfg.Shards {
		fmt.Fprintln(digest, shard.Name, shard.Endpoint)
	}
	// Omitted by default, so that a proxy without this setting computes the same fingerprint.
	if cfg.SingleDatabase {
		fmt.Fprintln(digest, "single_database")
	}
	return fmt.Sprintf("%.8x", digest.Sum(nil))
}

// NewController starts to watch for abandoned reshards.
func NewController(keeper *placement.Keeper, fleet *backend.Fleet, logger *slog.Logger) *Controller {
	c := &Controller{Runner: NewRunner(fleet, keeper.Config, logger), keeper: keeper}
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+Path+"progress", func(w http.ResponseWriter, _ *http.Request) { respond(w, http.StatusOK, c.Progress()) })
	mux.Handle("POST "+Path+"plan", post(c, func(ctx context.Context, r request) (Plan, error) { return c.Plan(ctx, r.Options, r.Exact) }))
	mux.Handle("POST "+Path+"start", post(c, func(_ context.Context, r request) (Progress, error) { return c.Start(r.Options) }))
	mux.Handle("POST "+Path+"abort", post(c, func(context.Context, request) (Progress, error) { return c.Progress(), c.Abort() }))
	c.handler = http.NewCrossOriginProtection().Handler(mux)
	var watching context.Context
	watching, c.unwatch = context.WithCancel(c.ctx)
	c.jobs.Go(func() { c.watch(watching) })
	return c
}

// Close aborts any reshard, and waits briefly for it or a rescue to end.
func (c *Controller) Close() {
	c.unwatch()
	c.Runner.Close()
}

func (c *Controller) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if token := c.config().AdminToken; token != "" && subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+token)) != 1 {
		respond(w, http.StatusUnauthorized, adminclient.Failure{Error: "the admin token is missing or wrong; set admin_token as the proxy has it"})
		return
	}
	c.handler.ServeHTTP(w, r)
}

func post[Reply any](c *Controller, serve func(context.Context, request) (Reply, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var body request
		decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequestBytes))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&body); err != nil {
			respond(w, http.StatusBadRequest, adminclient.Failure{Error: "the body must be a JSON object of options: " + err.Error()})
			return
		}
		// An exact plan reads every key, which can outlast the server's usual limit.
		_ = http.NewResponseController(w).SetWriteDeadline(time.Time{})
		var reply Reply
		err := c.awaitConfig(r.Context(), body.Config)
		if err == nil {
			reply, err = serve(r.Context(), body)
		}
		if err != nil {
			respond(w, http.StatusConflict, adminclient.Failure{Error: err.Error()})
			return
		}
		respond(w, http.StatusOK, reply)
	}
}

func respond[Body any](w http.ResponseWriter, status int, body Body) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the caller has gone
}

// awaitConfig gives the proxy time to load a file that was edited a moment ago.
func (c *Controller) awaitConfig(ctx context.Context, fingerprint string) error {
	for deadline := time.Now().Add(reloadPatience); fingerprint != "" && Fingerprint(c.config()) != fingerprint; {
		if time.Now().After(deadline) {
			return errors.New("the proxy has other shards or another placement than this config; give it this config, and see its log if it has refused to load it")
		}
		if err := sleep(ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

func (c *Controller) watch(ctx context.Context) {
	for pause := stuckPause; ; {
		select {
		case <-ctx.Done():
			return
		case <-c.keeper.Abandoned():
		}
		if sleep(ctx, rand.N(rescueJitter)) != nil || c.Progress().Running || c.rescueAbandoned(ctx) {
			pause = stuckPause
			continue
		}
		_ = sleep(ctx, pause)
		pause = min(2*pause, longestStuckPause)
	}
}

// rescueAbandoned reports whether it has found something to do. A rescue is not
// the Runner's job: it may lose to a rival, which is no failure of any command,
// and a reshard started meanwhile waits for it as for another proxy's.
func (c *Controller) rescueAbandoned(ctx context.Context) bool {
	j := job{runner: c.Runner, cfg: c.config(), meter: new(meter)}
	s, err := lookOnce(ctx, c.fleet, j.cfg, nil)
	if err != nil {
		return false
	}
	defer s.sites.Close()
	steps, _ := protocol.Rescue(s.record, s.readings, nil, placement.NewID())
	if len(steps) == 0 || !s.needsRescue() {
		return false
	}
	if s.record.Phase == placement.Stable {
		c.logger.Warn("shards have missed the end of a reshard; deleting the keys that it left on them", "shards", steps[0].Shards)
	} else {
		c.logger.Warn("a reshard has lost its mover; ending it", "phase", s.record.Phase)
	}
	if err := j.rescue(c.ctx, s, steps); errors.Is(err, placement.ErrChanged) {
		c.logger.Info("left the reshard to another mover", "reason", err)
	} else if err != nil {
		c.logger.Error("could not end the reshard", "reason", err)
	}
	return true
}
