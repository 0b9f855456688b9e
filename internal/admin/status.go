package admin

import (
	"cmp"
	"runtime/metrics"
	"slices"
	"time"

	"github.com/ringside-proxy/ringside/internal/printable"
	"github.com/ringside-proxy/ringside/internal/reshard"
	"github.com/ringside-proxy/ringside/internal/stats"
)

// Status is all that the dashboard, `ringside status` and `ringside top` show.
// Every string that a client or a shard could have chosen is spelled by package printable.
type Status struct {
	Version string  `json:"version"`
	Uptime  float64 `json:"uptime_seconds"`
	Ready   bool    `json:"ready"`
	// Scheme is "cluster" in front of a Redis Cluster.
	Scheme string `json:"scheme"`
	Epoch  uint64 `json:"epoch"`
	// Findings are what needs attention, worst first.
	Findings []Finding `json:"findings"`

	Commands float64            `json:"commands_per_second"`
	Load     Load               `json:"load"`
	Events   map[string]float64 `json:"events_per_second"`
	Clients  int                `json:"clients"`
	Blocked  int                `json:"blocked_clients"`
	// Memory is what the Go runtime holds, without the keys of embedded shards.
	Memory      int64 `json:"memory_bytes"`
	MemoryLimit int64 `json:"memory_limit_bytes"`
	CachedBytes int64 `json:"local_cache_bytes"`

	Shards     []Shard           `json:"shards"`
	HotKeys    []HotKey          `json:"hot_keys"`
	BigReplies []BigReply        `json:"big_replies"`
	Slow       []SlowCommand     `json:"slow_commands"`
	TopClients []Client          `json:"top_clients"`
	Reshard    *reshard.Progress `json:"reshard,omitempty"`
}

// Shard is one row of the table of shards.
type Shard struct {
	Name    string  `json:"name"`
	Address string  `json:"address"`
	State   string  `json:"state"`
	Reason  string  `json:"reason,omitempty"`
	Trips   uint64  `json:"breaker_trips"`
	Share   float64 `json:"share"`
	Load    Load    `json:"load"`
	// Usage is nil if the shard has not answered INFO.
	Usage *Usage `json:"usage,omitempty"`
}

// Usage is what a shard holds. MaxMemory 0 is no limit.
type Usage struct {
	Keys      int64 `json:"keys"`
	Memory    int64 `json:"memory_bytes"`
	MaxMemory int64 `json:"max_memory_bytes"`
	Evicts    bool  `json:"evicts"`
}

// HotKey is a key that is often requested.
type HotKey struct {
	Key   string  `json:"key"`
	Shard string  `json:"shard"`
	Rate  float64 `json:"requests_per_second"`
}

// BigReply is the largest sampled reply for a key.
type BigReply struct {
	Key   string `json:"key"`
	Shard string `json:"shard"`
	Bytes int64  `json:"bytes"`
}

// SlowCommand is a command that was slow as the proxy timed it, or one that is only in a shard's SLOWLOG and has no Client.
type SlowCommand struct {
	Age     float64 `json:"age_seconds"`
	Seconds float64 `json:"seconds"`
	Command string  `json:"command"`
	Key     string  `json:"key,omitempty"`
	Shard   string  `json:"shard"`
	Client  string  `json:"client,omitempty"`
}

// Client is a busy connection.
type Client struct {
	ID       int64   `json:"id"`
	Address  string  `json:"address"`
	Name     string  `json:"name,omitempty"`
	User     string  `json:"user"`
	Rate     float64 `json:"commands_per_second"`
	Buffered int64   `json:"buffered_bytes"`
}

func (s *Server) status() *Status {
	cfg := s.proxy.Config()
	s.survey.refresh(s.members(s.view()), cfg.AllDatabases())
	before, now := s.window.span(s.snapshot)
	view, seconds := s.view(), now.at.Sub(before.at).Seconds()
	status := &Status{
		Version: s.version, Uptime: now.at.Sub(now.Started).Seconds(), Ready: s.proxy.Ready() && !s.draining.Load(),
		Scheme: cfg.Placement.Scheme, Epoch: view.Epoch,
		Commands: float64(now.Commands-before.Commands) / seconds, Events: map[string]float64{},
		Clients: now.Clients, Blocked: now.Blocked,
		Memory: runtimeMemory(), MemoryLimit: int64(cfg.Limits.Memory), CachedBytes: int64(now.CachedBytes),
		Shards: []Shard{},
	}
	if s.proxy.Keeper() == nil {
		status.Scheme = "cluster"
	} else if view.Ring != nil {
		status.Scheme = printable.Text(view.Ring.Spec().Scheme)
	}
	for event := range stats.Events {
		status.Events[event.String()] = float64(now.Events[event]-before.Events[event]) / seconds
	}
	var names []string
	slow := slices.Clone(now.Slow)
	for position, m := range s.members(view) {
		row := m.row()
		row.Load, names = loadOf(before, now, m.name), append(names, m.name)
		if a, known := s.survey.accountOf(m.shard); known {
			row.Usage, slow = &Usage{a.keys, a.memory, a.maxMemory, a.evicts}, mergeSlow(slow, a.slow)
			if view.Settled && position < len(view.Names) && view.Stores(position) {
				row.Usage.Keys = max(a.keys-1, 0)
			}
		}
		status.Shards = append(status.Shards, row)
	}
	status.Load = loadOf(before, now, names...)
	status.list(now, slow)
	if progress := s.progress(); progress.Stage != "" {
		progress.Change, progress.Error = printable.Text(progress.Change), printable.Text(progress.Error)
		status.Reshard = &progress
	}
	status.Findings = diagnose(status, s.conditions(view))
	return status
}

func (m member) row() Shard {
	state, reason := m.state()
	row := Shard{Name: printable.Text(m.name), State: state, Reason: printable.Text(reason), Share: m.share}
	if m.shard != nil {
		row.Address, row.Trips = printable.Text(cmp.Or(m.shard.Address(), m.shard.Endpoint().String())), m.shard.Trips()
	}
	return row
}

// list fills in the ranked lists.
func (status *Status) list(now sample, slow []stats.SlowCommand) {
	text := printable.Text
	status.HotKeys = convert(now.HotKeys, func(k stats.Key) HotKey { return HotKey{text(k.Name), text(k.Shard), k.Value} })
	status.BigReplies = convert(now.BigReplies, func(k stats.Key) BigReply { return BigReply{text(k.Name), text(k.Shard), int64(k.Value)} })
	status.TopClients = convert(now.TopClients, func(c stats.Client) Client {
		return Client{c.ID, text(c.Address), text(c.Name), text(c.User), c.Rate, int64(c.BufferedBytes)}
	})
	slices.SortStableFunc(slow, func(a, b stats.SlowCommand) int { return b.At.Compare(a.At) })
	status.Slow = convert(slow[:min(len(slow), stats.Shown)], func(c stats.SlowCommand) SlowCommand {
		return SlowCommand{max(time.Since(c.At).Seconds(), 0), c.Latency.Seconds(), text(c.Command), text(c.Key), text(c.Shard), text(c.Client)}
	})
}

// convert never returns nil, which JSON would spell null.
func convert[From, To any](items []From, each func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = each(item)
	}
	return converted
}

func runtimeMemory() int64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() - samples[1].Value.Uint64())
}
