package reshard

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/internal/placement"
)

// clientClass is what a line of CLIENT LIST shows about a connection.
type clientClass int

const (
	// harmlessClient is Ringside's, a replica's, a Sentinel's, a subscriber's or a monitoring agent's.
	harmlessClient clientClass = iota
	// ambiguousClient is a pooled client, or one of Ringside's connections that has no name yet.
	ambiguousClient
	// directClient has run a command that Ringside sends only on named connections.
	directClient
)

const (
	clientRecheckInterval = 100 * time.Millisecond
	// maxAmbiguityTimeout bounds the wait for a probe, whose interval is configurable.
	maxAmbiguityTimeout = 30 * time.Second
	// maxMonitoringIdleSeconds separates agents, which poll, from libraries that send INFO once after connecting.
	maxMonitoringIdleSeconds = 300
)

var (
	// harmlessCommands include ROLE, which ends each probe. The probes of earlier releases have no name.
	harmlessCommands = strings.Fields("role replconf psync sync monitor " +
		"subscribe psubscribe ssubscribe unsubscribe punsubscribe sunsubscribe")
	monitoringCommands = strings.Fields("info config slowlog latency")
	// setupCommands are those of a handshake, of a first probe and of reading or restoring the record.
	setupCommands = strings.Fields("NULL ping auth hello select client multi exec get getrange exists")
)

// classifyClient takes the IDs of the connections that receive invalidations for Ringside's.
func classifyClient(c client, redirectTargets map[string]bool) clientClass {
	_, isRingside := placement.ParseClientName(c.name)
	command, _, _ := strings.Cut(c.command, "|")
	switch {
	case isRingside || redirectTargets[c.id]:
		return harmlessClient
	case strings.ContainsAny(c.flags, "SMO"): // replica, primary, MONITOR
		return harmlessClient
	case strings.Contains(c.flags, "P") && (command == "ping" || c.protocol != "3"): // a RESP3 subscriber can also write
		return harmlessClient
	case strings.HasPrefix(c.name, "sentinel-") || c.name == "redis_exporter":
		return harmlessClient
	case slices.Contains(harmlessCommands, command):
		return harmlessClient
	case slices.Contains(monitoringCommands, command) && c.idleSeconds <= maxMonitoringIdleSeconds:
		return harmlessClient
	case slices.Contains(setupCommands, command):
		return ambiguousClient
	}
	return directClient
}

// classifyClients returns the connections to the server's shards that are not harmless, by class and ID.
func (p *planner) classifyClients(server placement.Sites, clients []client) map[clientClass]map[string]client {
	databases := map[string]bool{}
	for _, site := range server {
		databases[strconv.Itoa(site.Shard.Endpoint().Database)] = true
	}
	redirectTargets := map[string]bool{}
	for _, c := range clients {
		if _, isRingside := placement.ParseClientName(c.name); isRingside {
			redirectTargets[c.redirectID] = true
		}
	}
	allDatabases := p.cfg.AllDatabases()
	classes := map[clientClass]map[string]client{ambiguousClient: {}, directClient: {}}
	for _, c := range clients {
		if class := classifyClient(c, redirectTargets); class != harmlessClient && (allDatabases || databases[c.db]) {
			classes[class][c.id] = c
		}
	}
	return classes
}

// getProbeInterval returns the time between two probes of a healthy shard, which grows above 32 shards.
func (p *planner) getProbeInterval() time.Duration {
	const fullRateShardCount = 32
	return p.cfg.Breaker.ProbeInterval * time.Duration(max(len(p.cfg.Shards)/fullRateShardCount, 1))
}

// checkDirectClients refuses if clients bypass the proxies. clients is a first
// listing of the server. An ambiguous connection counts only if it is still open
// and not harmless after the next probe is due.
func (p *planner) checkDirectClients(ctx context.Context, server placement.Sites, clients []client) error {
	if server[0].Shard.Endpoint().Embedded {
		return nil // only its proxy can connect
	}
	classes := p.classifyClients(server, clients)
	direct, ambiguous := classes[directClient], classes[ambiguousClient]
	timeout := min(p.getProbeInterval()+time.Second, maxAmbiguityTimeout)
	if p.patience == 0 {
		timeout = 0 // the reshard is forced, so the result changes nothing
	}
	for deadline := time.Now().Add(timeout); len(ambiguous) > 0 && time.Now().Before(deadline); {
		if err := sleep(ctx, clientRecheckInterval); err != nil {
			return err
		}
		latest, err := listClients(server[0].Conn, "")
		if err != nil {
			return err
		}
		classes = p.classifyClients(server, latest)
		maps.Copy(direct, classes[directClient])
		maps.DeleteFunc(classes[ambiguousClient], func(id string, _ client) bool { return ambiguous[id].id == "" })
		ambiguous = classes[ambiguousClient]
	}
	if len(ambiguous) > 0 {
		// Where ROLE is unavailable, an unnamed probe is a PING in every interval.
		if _, err := server[0].Conn.Do("ROLE"); backend.IsRefusal(err) {
			maps.DeleteFunc(ambiguous, func(_ string, c client) bool {
				return c.command == "ping" && c.name == "" && c.idleSeconds <= int(p.getProbeInterval().Seconds())
			})
		}
	}
	maps.Copy(direct, ambiguous)
	var addresses []string
	for _, c := range direct {
		addresses = append(addresses, c.address)
	}
	slices.Sort(addresses)
	if len(addresses) > 0 {
		p.find(Refusal, "clients at %s use %s directly, and after the switch would miss the moved keys and lose their writes to them; "+
			"stop them or point them at a proxy, and name a connection that uses no keys `ringside:tool` (CLIENT SETNAME)", some(addresses), describe(server))
	}
	return nil
}
