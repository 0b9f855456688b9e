package admin

import (
	"net/http"
	"runtime"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ringside-proxy/ringside/internal/printable"
	"github.com/ringside-proxy/ringside/internal/reshard"
	"github.com/ringside-proxy/ringside/internal/stats"
)

const maxScrapes = 8 // at once

func (s *Server) metricsHandler() http.Handler {
	// Built at the first scrape, so that it does not delay the start.
	handler := sync.OnceValue(func() http.Handler {
		registry := prometheus.NewRegistry()
		registry.MustRegister(collector{s}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
		// A compressor would be the largest thing in an idle sidecar's heap.
		return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes, DisableCompression: true})
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handler().ServeHTTP(w, r) })
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("ringside_"+name, help, labels, nil)
}

// A label's value is a shard's name or one of a fixed list; nothing that a client sends becomes one.
var (
	buildInfo    = describe("build_info", "Always 1.", "version", "go_version")
	ready        = describe("ready", "1 if /readyz succeeds.")
	configOK     = describe("config_applied", "0 if the latest change to the config was refused.")
	commands     = describe("commands_total", "Commands received from clients.")
	events       = describe("events_total", "Refusals, rate limiting, cache use and other events, by kind.", "event")
	clients      = describe("clients", "Connected clients.")
	clientsIn    = describe("clients_in_mode", "Clients that are blocked, subscribed or tracking.", "mode")
	privateLinks = describe("private_connections", "Shard connections lent to single clients.")
	buffered     = describe("buffered_bytes", "Memory held in clients' buffers.")
	cached       = describe("local_cache_bytes", "Memory held by the local cache.")
	limit        = describe("limit", "The value in force of a setting under limits; 0 is none.", "name")
	hottest      = describe("hottest_key_requests_per_second", "The sampled rate of the most requested key.")

	shardUp     = describe("shard_up", "1 if the shard's keys are served: its breaker is closed and the placement accepts it.", "shard")
	breakerOpen = describe("shard_breaker_open", "1 if the shard's breaker is open.", "shard")
	trips       = describe("shard_breaker_trips_total", "Times that the shard's breaker has opened.", "shard")
	share       = describe("shard_share", "The fraction of unpinned keys that the shard owns.", "shard")
	requests    = describe("shard_requests_total", "Requests for the shard, answered or not.", "shard", "class")
	errorsSeen  = describe("shard_error_replies_total", "Requests that the shard answered with an error.", "shard", "class")
	failures    = describe("shard_failures_total", "Requests that got no answer: a timeout, a lost connection or an open breaker.", "shard", "class")
	latency     = describe("shard_latency_seconds", "The time from sending a request to its answer.", "shard", "class")

	epoch         = describe("placement_epoch", "The epoch of the placement record that this proxy follows.")
	pending       = describe("placement_pending", "1 if the config asks for another placement than the one in force.")
	resharding    = describe("placement_resharding", "1 while any proxy is resharding.")
	moverRunning  = describe("reshard_running", "1 while this proxy runs a reshard.")
	moverFailed   = describe("reshard_failed", "1 if this proxy's latest reshard failed.")
	movedKeys     = describe("reshard_copied_keys", "Keys copied by this proxy's latest reshard.")
	movingKeys    = describe("reshard_planned_keys", "An estimate of the keys that it has to copy.")
	movedBytes    = describe("reshard_copied_bytes", "Bytes that it has copied.")
	reshardPaused = describe("reshard_pause_seconds", "How long it held requests for the moving keys.")
)

// collector reads the workers' own counters at each scrape, so that a request touches nothing of Prometheus's.
type collector struct{ *Server }

// Describe sends nothing, since the shards change. That makes the collector an unchecked one.
func (collector) Describe(chan<- *prometheus.Desc) {}

type sink chan<- prometheus.Metric

func (out sink) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
}

func (out sink) counter(desc *prometheus.Desc, value uint64, labels ...string) {
	out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), labels...)
}

func (out sink) flag(desc *prometheus.Desc, set bool, labels ...string) {
	if set {
		out.gauge(desc, 1, labels...)
	} else {
		out.gauge(desc, 0, labels...)
	}
}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	out, now, view, limits := sink(metrics), c.snapshot(), c.view(), c.proxy.Config().Limits
	out.gauge(buildInfo, 1, c.version, runtime.Version())
	out.flag(ready, c.proxy.Ready() && !c.draining.Load())
	out.flag(configOK, !c.stale.Load())
	out.counter(commands, now.Commands)
	for event, count := range now.Events {
		out.counter(events, count, stats.Event(event).String())
	}
	out.gauge(clients, float64(now.Clients))
	for mode, count := range map[string]int{"blocked": now.Blocked, "subscribed": now.Subscribed, "tracking": now.Tracking} {
		out.gauge(clientsIn, float64(count), mode)
	}
	out.gauge(privateLinks, float64(now.PrivateConnections))
	out.gauge(buffered, float64(now.BufferedBytes))
	out.gauge(cached, float64(now.CachedBytes))
	for name, value := range map[string]int{
		"clients": c.proxy.ClientLimit(), "memory": limits.Memory, "private_connections": limits.PrivateConnections, "local_cache": limits.LocalCache,
	} {
		out.gauge(limit, float64(value), name)
	}
	out.gauge(hottest, append(now.HotKeys, stats.Key{})[0].Value)

	// Shards that have left keep their counters in the snapshot, but not their series.
	for _, m := range c.members(view) {
		out.shard(m, now.Traffic[m.name])
	}

	progress := c.progress()
	out.gauge(epoch, float64(view.Epoch))
	out.flag(pending, view.Pending != "")
	out.flag(resharding, view.Resharding)
	out.flag(moverRunning, progress.Running)
	out.flag(moverFailed, progress.Stage == reshard.StageFailed)
	out.gauge(movedKeys, float64(progress.Keys))
	out.gauge(movingKeys, float64(progress.TotalKeys))
	out.gauge(movedBytes, float64(progress.Bytes))
	out.gauge(reshardPaused, progress.PauseSeconds)
}

func (out sink) shard(m member, traffic *stats.Traffic) {
	name := printable.Text(m.name)
	state, _ := m.state()
	out.flag(shardUp, state == StateUp || state == StateFailing, name)
	out.flag(breakerOpen, state == StateDown, name)
	out.gauge(share, m.share, name)
	if m.shard != nil {
		out.counter(trips, m.shard.Trips(), name)
	}
	if traffic == nil {
		traffic = new(stats.Traffic)
	}
	for class := range stats.Classes {
		counters := &traffic[class]
		answered := counters.Answered()
		if answered+counters.Failures == 0 && class != stats.Read && class != stats.Write {
			continue // a sidecar's series are multiplied by its pods
		}
		out.counter(requests, answered+counters.Failures, name, class.String())
		out.counter(errorsSeen, counters.Errors, name, class.String())
		out.counter(failures, counters.Failures, name, class.String())
		buckets, below := map[float64]uint64{}, uint64(0)
		for bucket, count := range counters.Latency[:stats.Buckets-1] {
			below += count
			buckets[stats.Bound(bucket).Seconds()] = below
		}
		out <- prometheus.MustNewConstHistogram(latency, answered, counters.Elapsed.Seconds(), buckets, name, class.String())
	}
}
