package engine

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ringside-proxy/ringside/internal/command"
)

// report is the text of INFO in the making.
type report struct{ strings.Builder }

// add writes one line, or several if format has line breaks.
func (r *report) add(format string, args ...any) {
	fmt.Fprintf(r, strings.ReplaceAll(format, "\n", "\r\n")+"\r\n", args...)
}

type infoSection struct {
	title     string
	byDefault bool
	write     func(*Engine, *report)
}

var infoSections = []infoSection{
	{"Server", true, (*Engine).reportServer},
	{"Clients", true, (*Engine).reportClients},
	{"Memory", true, (*Engine).reportMemory},
	{"Persistence", true, (*Engine).reportPersistence},
	{"Stats", true, (*Engine).reportStats},
	{"Replication", true, (*Engine).reportReplication},
	{"Commandstats", false, (*Engine).reportCommands},
	{"Errorstats", true, (*Engine).reportErrors},
	{"Cluster", true, func(_ *Engine, r *report) { r.add("cluster_enabled:0") }},
	{"Keyspace", true, (*Engine).reportKeyspace},
}

func infoCommand(s *Session, args [][]byte) error {
	asked := func(name string) bool {
		return slices.ContainsFunc(args[1:], func(arg []byte) bool { return strings.EqualFold(string(arg), name) })
	}
	var r report
	for _, section := range infoSections {
		if asked(section.title) || asked("all") || asked("everything") || section.byDefault && (len(args) == 1 || asked("default")) {
			if r.Len() > 0 {
				r.add("")
			}
			r.add("# %s", section.title)
			section.write(s.engine, &r)
		}
	}
	s.verbatim(r.String())
	return nil
}

func (e *Engine) reportServer(r *report) {
	uptime := int64(time.Since(e.started).Seconds())
	r.add("redis_version:%s\nserver_name:ringside\nredis_mode:standalone", Version)
	r.add("os:%s %s\narch_bits:%d\nprocess_id:%d", runtime.GOOS, runtime.GOARCH, strconv.IntSize, os.Getpid())
	r.add("run_id:%s\ntcp_port:%d\nserver_time_usec:%d", e.runID, e.config.port, time.Now().UnixMicro())
	r.add("uptime_in_seconds:%d\nuptime_in_days:%d\nhz:%d", uptime, uptime/(24*3600), time.Second/maintenanceInterval)
}

func (e *Engine) reportClients(r *report) {
	var blocked, subscribers, blockingKeys, onDeletion int
	for _, s := range e.sessions {
		blocked += countTrue(s.wait != nil)
		subscribers += countTrue(s.subscribed.count > 0)
	}
	for db := range e.usedDatabases {
		blockingKeys += len(db.waiters)
		for _, queue := range db.waiters {
			onDeletion += min(queue.onDeletion, 1)
		}
	}
	r.add("connected_clients:%d\nmaxclients:%d", len(e.sessions)-len(e.replication.replicas), e.config.maxClients)
	r.add("blocked_clients:%d\ntracking_clients:%d\npubsub_clients:%d", blocked, e.tracking.sessions, subscribers)
	r.add("total_blocking_keys:%d\ntotal_blocking_keys_on_nokey:%d", blockingKeys, onDeletion)
}

func (e *Engine) reportMemory(r *report) {
	used := e.usedMemory()
	e.stats.peakMemory = max(e.stats.peakMemory, used)
	for _, amount := range []choice[int64]{{"used_memory", used}, {"used_memory_peak", e.stats.peakMemory}, {"maxmemory", e.config.maxMemory}} {
		r.add("%[1]s:%d\n%[1]s_human:%[3]s", amount.name, amount.value, HumanBytes(amount.value))
	}
	r.add("maxmemory_policy:%s\nnumber_of_cached_scripts:%d", nameOf(policies, e.config.policy), len(e.scripting.scripts))
	r.add("number_of_functions:%d\nnumber_of_libraries:%d", len(e.scripting.functions), len(e.scripting.libraries))
	r.add("mem_allocator:go\nmem_not_counted_for_evict:0\nlazyfree_pending_objects:0")
}

// HumanBytes spells a size as the fields of INFO that end in _human do.
func HumanBytes(bytes int64) string {
	if bytes < 1<<10 {
		return fmt.Sprintf("%dB", bytes)
	}
	amount, units := float64(bytes)/1024, "KMGTPE"
	for ; amount >= 1024; amount /= 1024 {
		units = units[1:]
	}
	return fmt.Sprintf("%.2f%c", amount, units[0])
}

func (e *Engine) reportStats(r *report) {
	c, topics := &e.stats, &e.pubsub.topics
	c.sample(time.Now(), e.usedMemory()) // a dormant engine has not
	r.add("total_connections_received:%d\ntotal_commands_processed:%d", c.connections, c.calls())
	r.add("instantaneous_ops_per_sec:%d\nrejected_connections:%d", c.callsInSecond, c.rejectedConnections)
	r.add("sync_full:%d\nsync_partial_ok:%d\nsync_partial_err:%d", c.fullSyncs, c.partialSyncs, c.partialSyncErrors)
	r.add("expired_keys:%d\nevicted_keys:%d\nkeyspace_hits:%d\nkeyspace_misses:%d", c.expired, c.evicted, c.hits, c.misses)
	r.add("pubsub_channels:%d\npubsub_patterns:%d", len(topics[toChannel]), len(topics[toPattern]))
	r.add("pubsubshard_channels:%d", len(topics[toShardChannel]))
	r.add("tracking_total_keys:%d\ntracking_total_items:%d", len(e.tracking.readers), e.tracking.items)
	r.add("tracking_total_prefixes:%d\ntotal_error_replies:%d", len(e.tracking.prefixes), c.errorReplies)
	r.add("client_output_buffer_limit_disconnections:%d", c.outputLimitKills)
}

func (e *Engine) reportCommands(r *report) {
	for id, c := range e.stats.commands {
		if c != (commandStats{}) {
			r.add("cmdstat_%s:calls=%d,usec=%d,usec_per_call=%.2f,rejected_calls=%d,failed_calls=%d", command.All()[id].Name,
				c.calls, c.time.Microseconds(), float64(c.time.Microseconds())/float64(cmp.Or(c.calls, 1)), c.rejected, c.failed)
		}
	}
}

func (e *Engine) reportErrors(r *report) {
	for _, code := range slices.Sorted(maps.Keys(e.stats.errors)) {
		r.add("errorstat_%s:count=%d", strings.NewReplacer(":", "_", "#", "_").Replace(code), e.stats.errors[code])
	}
}

func (e *Engine) reportKeyspace(r *report) {
	for db := range e.usedDatabases {
		if db.Len() > 0 {
			r.add("db%d:keys=%d,expires=%d,avg_ttl=%d", db.index, db.Len(), db.Expiring(), db.averageTTL)
		}
	}
}
