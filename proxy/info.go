package proxy

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ringside-proxy/ringside/engine"
	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/stats"
)

// infoReport is the text of INFO, being put together.
type infoReport struct{ sections []*infoSection }

type infoSection struct {
	title  string
	names  []string
	values map[string]string
}

func (r *infoReport) section(title string) *infoSection {
	if i := slices.IndexFunc(r.sections, func(s *infoSection) bool { return strings.EqualFold(s.title, title) }); i >= 0 {
		return r.sections[i]
	}
	r.sections = append(r.sections, &infoSection{title: title, values: map[string]string{}})
	return r.sections[len(r.sections)-1]
}

func (s *infoSection) set(name, value string) {
	if _, known := s.values[name]; !known {
		s.names = append(s.names, name)
	}
	s.values[name] = value
}

// setAll sets the fields of a text such as "a:1 b:2".
func (s *infoSection) setAll(fields string) {
	for field := range strings.FieldsSeq(fields) {
		name, value, _ := strings.Cut(field, ":")
		s.set(name, value)
	}
}

// merge combines one more server's value of a field with the others'.
func (s *infoSection) merge(name, value string) {
	if old, known := s.values[name]; known {
		value = mergeInfoValues(name, old, value)
	}
	s.set(name, value)
}

// notAdditive marks the numbers of which the largest stands for all.
var notAdditive = strings.Fields("ratio perc _time _sec enabled in_progress loading avg_ _per_call p50 p99 running _ms scheduled")

func mergeInfoValues(name, a, b string) string {
	if strings.Contains(a, "=") {
		var fields infoReport
		merged := fields.section("")
		for field := range strings.SplitSeq(a+","+b, ",") {
			name, value, _ := strings.Cut(field, "=")
			merged.merge(name, value)
		}
		return merged.join("=", ",")
	}
	x, errX := strconv.ParseFloat(strings.TrimSuffix(a, "%"), 64)
	y, errY := strconv.ParseFloat(strings.TrimSuffix(b, "%"), 64)
	switch {
	case errX != nil || errY != nil: // the worse news wins
		if a == "ok" || a == "noeviction" {
			return b
		}
		return a
	case name == "maxmemory" && (x == 0 || y == 0):
		return "0"
	case !strings.Contains(name, "per_sec") && slices.ContainsFunc(notAdditive, func(part string) bool { return strings.Contains(name, part) }):
		return []string{a, b}[oneIf(y > x)]
	case strings.Contains(a+b, "."):
		return strconv.FormatFloat(x+y, 'f', 6, 64)
	}
	return strconv.FormatFloat(x+y, 'f', 0, 64)
}

func (s *infoSection) join(between, separator string) string {
	lines := make([]string, len(s.names))
	for i, name := range s.names {
		value := s.values[name]
		if bytes, err := strconv.ParseFloat(s.values[strings.TrimSuffix(name, "_human")], 64); err == nil && strings.HasSuffix(name, "_human") {
			value = engine.HumanBytes(int64(bytes))
		}
		lines[i] = name + between + value
	}
	return strings.Join(lines, separator)
}

// ownSections describe the proxy, and take nothing from shards.
var ownSections = []string{"server", "clients", "replication", "cluster", "ringside"}

// add merges one shard's INFO. firstOfServer is false if another shard has brought the same server's figures.
func (r *infoReport) add(text string, firstOfServer bool, keyspace func(name, value string) (string, string)) {
	var section *infoSection
	for line := range strings.Lines(text) {
		name, value, isField := strings.Cut(strings.TrimSpace(line), ":")
		if title, isTitle := strings.CutPrefix(name, "# "); isTitle {
			section = r.section(title)
		}
		switch {
		case !isField || section == nil || slices.Contains(ownSections, strings.ToLower(section.title)):
		case section.title == "Keyspace":
			if name, value = keyspace(name, value); name != "" {
				section.merge(name, value)
			}
		case firstOfServer:
			section.merge(name, value)
		}
	}
}

// info adds up what the shards that answer say about data, and describes clients and the server as the proxy's own.
func (t *task) info(args [][]byte) []byte {
	t.awaitFacts()
	p := t.prepare(func() (p plan) {
		for _, position := range t.everyPosition() {
			p.parts = append(p.parts, t.partFor(target{position, noSlot}, commandFrame(args...)))
		}
		p.tolerant = true
		return p
	})
	r := t.worker.routing
	var report infoReport
	seen, silent := map[string]bool{}, 0
	for i, reply := range t.send(p) {
		if resp.IsError(reply) {
			silent++
			continue
		}
		text, _ := resp.Decode(reply)
		shard := p.parts[i].link.shard
		report.add(text.Text(), !seen[identityOf(shard)], func(name, value string) (string, string) {
			return r.visibleKeyspace(p.parts[i].position, name, value)
		})
		seen[identityOf(shard)] = true
	}
	var snapshot *stats.Snapshot
	t.offLoop(func() { snapshot = t.worker.proxy.Snapshot() })
	t.describeProxy(&report, args[1:], snapshot, silent)
	var text []string
	for _, s := range report.sections {
		text = append(text, strings.TrimSuffix("# "+s.title+"\r\n"+s.join(":", "\r\n"), "\r\n")+"\r\n")
	}
	return t.protocol.AppendVerbatim(nil, strings.Join(text, "\r\n"))
}

// visibleKeyspace turns a shard's line for a database into what clients see, or into an empty name.
func (r *routing) visibleKeyspace(position int, name, value string) (string, string) {
	if name != "db"+strconv.Itoa(r.shards[position].Endpoint().Database) {
		if !r.allDatabases {
			name = ""
		}
		return name, value
	}
	count, rest, _ := strings.Cut(strings.TrimPrefix(value, "keys="), ",")
	keys, _ := strconv.Atoi(count)
	if keys -= oneIf(r.view != nil && r.view.Stores(position)); keys <= 0 {
		return "", ""
	}
	return "db0", "keys=" + strconv.Itoa(keys) + "," + rest
}

func (t *task) describeProxy(report *infoReport, asked [][]byte, s *stats.Snapshot, silent int) {
	r, proxy := t.worker.routing, t.worker.proxy
	local, _ := t.conn.Addresses()
	_, port, _ := net.SplitHostPort(local)
	uptime := int(time.Since(proxy.started).Seconds())
	for _, own := range [][2]string{
		{"Server", fmt.Sprintf("redis_version:%s redis_git_sha1:00000000 redis_git_dirty:0 redis_mode:standalone arch_bits:%d process_id:%d run_id:%s tcp_port:%s "+
			"server_time_usec:%d uptime_in_seconds:%d uptime_in_days:%d", r.version, strconv.IntSize, os.Getpid(), proxy.id, port, time.Now().UnixMicro(), uptime, uptime/86400)},
		{"Clients", fmt.Sprintf("connected_clients:%d maxclients:%d blocked_clients:%d tracking_clients:%d pubsub_clients:%d",
			s.Clients, r.clientLimit(), s.Blocked, s.Tracking, s.Subscribed)},
		{"Persistence", "loading:0"},
		{"Stats", fmt.Sprintf("total_connections_received:%d total_commands_processed:%d rejected_connections:%d",
			s.Events[stats.Connected], s.Commands, s.Events[stats.TurnedAway])},
		{"Replication", "role:master connected_slaves:0 master_repl_offset:0"},
		{"Cluster", fmt.Sprintf("cluster_enabled:%d", oneIf(r.slotMode()))},
		{"Ringside", fmt.Sprintf("shards:%d shards_not_answering:%d workers:%d cross_shard:%s private_connections:%d buffered_bytes:%d",
			len(r.shards), silent, len(proxy.workers), r.CrossShard, s.PrivateConnections, s.BufferedBytes)},
	} {
		wanted := len(asked) == 0 || slices.ContainsFunc(asked, func(arg []byte) bool {
			return slices.Contains([]string{strings.ToLower(own[0]), "default", "all", "everything"}, strings.ToLower(string(arg)))
		})
		if wanted {
			report.section(own[0]).setAll(own[1])
		}
	}
}
