package admin

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/glob"
	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/internal/printable"
	"github.com/ringside-proxy/ringside/internal/reshard"
	"github.com/ringside-proxy/ringside/internal/stats"
)

// Finding is something that an operator should know, with a remedy that needs no change to the application.
type Finding struct {
	// Critical means that some keys are not served.
	Critical bool   `json:"critical"`
	Problem  string `json:"problem"`
	Remedy   string `json:"remedy"`
}

// The thresholds of findings.
const (
	notableRate   = 10   // requests a second, below which a ratio means little
	busyRate      = 1000 // requests a second, below which no key or client is a burden
	hotKeyShare   = 0.15
	greedyShare   = 0.8
	errorShare    = 0.05
	slowP99       = 0.05 // seconds
	fullMemory    = 0.9
	hugeReply     = 1 << 20
	hoardedBuffer = 16 << 20
)

// conditions is what diagnose needs beyond the figures.
type conditions struct {
	unready, pending    string
	draining, staleFile bool
	reshardingSomewhere bool
	rules               []config.CacheRule
}

func (s *Server) conditions(view *placement.View) conditions {
	c := conditions{pending: view.Pending, draining: s.draining.Load(), staleFile: s.stale.Load(), reshardingSomewhere: view.Resharding}
	c.rules = s.proxy.Config().Cache
	if !s.proxy.Ready() {
		c.unready = cmp.Or(view.Problem, "the shards have not answered yet")
		if cluster := s.proxy.Fleet().Cluster(); cluster != nil {
			if topology := cluster.Topology(); topology != nil && topology.Err != nil {
				c.unready = topology.Err.Error()
			}
		}
	}
	return c
}

type findings struct{ critical, others []Finding }

func (f *findings) fail(problem, remedy string) {
	f.critical = append(f.critical, Finding{true, problem, remedy})
}

func (f *findings) warn(problem, remedy string) {
	f.others = append(f.others, Finding{false, problem, remedy})
}

func diagnose(status *Status, c conditions) []Finding {
	var f findings
	if c.unready != "" {
		f.fail("Not ready: "+printable.Text(c.unready), "`ringside check` tests the config against the shards.")
	}
	if c.draining {
		f.warn("The proxy is shutting down.", "It stops when its clients have gone, or after shutdown_grace.")
	}
	if c.staleFile {
		f.warn("The latest change to the config was refused.", "The log and `ringside check` say why. The earlier config is in force.")
	}
	switch {
	case status.Reshard != nil && status.Reshard.Running:
	case c.reshardingSomewhere:
		f.warn("A reshard is unfinished, and this proxy is not running it.", "If no other proxy is, it is ended as soon as all its shards answer.")
	case c.pending != "":
		f.warn("The config differs from the placement in force: "+printable.Text(c.pending), "`ringside reshard` moves the keys.")
	}
	for _, shard := range status.Shards {
		f.judgeShard(shard)
	}
	f.judgeTraffic(status, c.rules)
	return append(append([]Finding{}, f.critical...), f.others...)
}

func (f *findings) judgeShard(shard Shard) {
	name, load, usage := "Shard "+shard.Name, shard.Load, shard.Usage
	switch {
	case shard.State == StateDown && shard.Share == 0:
		f.warn(name+" is down: "+shard.Reason, "It owns no share of the ring, so only keys pinned to it fail.")
	case shard.State == StateDown:
		f.fail(fmt.Sprintf("%s is down, with %.0f%% of the keys: %s", name, 100*shard.Share, shard.Reason),
			"It is used again as soon as it answers. For a cache, `on_failure: miss` answers its reads as misses.")
	case shard.State == StateRefused:
		f.fail(name+" is refused: "+shard.Reason, "`ringside check` tests the config against the shards.")
	case shard.State == StateFailing:
		f.warn(name+" is failing: "+shard.Reason, "Its breaker opens if this goes on.")
	case load.Requests >= notableRate && load.Errors > errorShare*load.Requests:
		f.warn(fmt.Sprintf("%s answers %.0f%% of requests with an error.", name, 100*load.Errors/load.Requests), "INFO errorstats on that shard says which.")
	case load.Requests >= notableRate && load.P99 > slowP99:
		f.warn(fmt.Sprintf("%s is slow: p99 is %.0f ms.", name, 1000*load.P99), "See the slow commands, and run `ringside bigkeys`.")
	}
	if usage != nil && usage.MaxMemory > 0 && !usage.Evicts && float64(usage.Memory) > fullMemory*float64(usage.MaxMemory) {
		f.warn(fmt.Sprintf("%s has used %d%% of its maxmemory, and does not evict.", name, 100*usage.Memory/usage.MaxMemory),
			"Run `ringside bigkeys`, or add a shard and run `ringside reshard`.")
	}
}

var refusals = []struct {
	event        stats.Event
	what, remedy string
}{
	{stats.TurnedAway, "Connections are turned away", "Raise limits.clients, or find the leak with CLIENT LIST."},
	{stats.Dropped, "Clients are dropped for the memory that they hold", "The log names them. See limits.client_buffer and limits.memory."},
	{stats.RateRejected, "Commands are rejected by a rate limit", "See the busiest clients, and rate_limits."},
	{stats.CrossShard, "Commands are refused for spanning shards", "Pin their keys' prefix to one shard, or set `cross_shard: relaxed`."},
	{stats.AuthFailed, "Logins fail", "Compare the clients' passwords with users."},
	{stats.Denied, "Commands are denied by a user's rules", "Compare what the clients send with users."},
}

func (f *findings) judgeTraffic(status *Status, rules []config.CacheRule) {
	for _, hot := range status.HotKeys {
		cached := status.Events[stats.CacheHit.String()] > 0 && slices.ContainsFunc(rules, func(rule config.CacheRule) bool {
			return rule.Local > 0 && glob.Match([]byte(rule.Pattern), []byte(printable.Parse(hot.Key)))
		})
		if !cached && min(hot.Rate, status.Commands) >= busyRate && hot.Rate > hotKeyShare*status.Commands {
			f.warn(fmt.Sprintf("The key %s is hot: %.0f requests a second, on shard %s.", hot.Key, hot.Rate, hot.Shard),
				"A cache rule with `local: 5s` answers its GETs in the proxy.")
		}
	}
	if len(status.BigReplies) > 0 && status.BigReplies[0].Bytes >= hugeReply {
		big := status.BigReplies[0]
		f.warn(fmt.Sprintf("The key %s has given a reply of %s, on shard %s.", big.Key, reshard.Size(big.Bytes), big.Shard),
			"`ringside bigkeys` finds the others. A rate limit by prefix slows its readers, and `unlink: true` frees it without a stall.")
	}
	for _, client := range status.TopClients {
		who := fmt.Sprintf("Client %s (id %d)", cmp.Or(client.Name, client.Address), client.ID)
		if len(status.TopClients) > 2 && client.Rate >= busyRate && client.Rate > greedyShare*totalRate(status.TopClients) {
			f.warn(fmt.Sprintf("%s sends most of the commands: %.0f a second.", who, client.Rate), "A rate limit with `per: client` holds it back.")
		}
		if client.Buffered >= hoardedBuffer {
			f.warn(fmt.Sprintf("%s holds %s of buffers.", who, reshard.Size(client.Buffered)), fmt.Sprintf("CLIENT KILL ID %d drops it.", client.ID))
		}
	}
	for _, refusal := range refusals {
		if rate := status.Events[refusal.event.String()]; rate > 0 {
			f.warn(fmt.Sprintf("%s: %.0f a second.", refusal.what, max(rate, 1)), refusal.remedy)
		}
	}
}

func totalRate(clients []Client) (total float64) {
	for _, client := range clients {
		total += client.Rate
	}
	return total
}
