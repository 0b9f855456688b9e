package reshard

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/inventory"
	"github.com/ringside-proxy/ringside/internal/parallel"
	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/ring"
)

// probeKey exists only inside the scripts that try DUMP and RESTORE.
const probeKey = placement.Prefix + "probe"

// reloadPatience is how long other proxies get to load a config that has just changed.
const reloadPatience = 3 * time.Second

func (p *planner) preflight(ctx context.Context) (err error) {
	p.checkPlacements()
	if p.servers, err = FindServers(p.members); err != nil {
		return err
	} else if err := p.servers.Twins(); err != nil {
		p.find(Fault, "%s", err)
		return nil
	}
	var mutex sync.Mutex
	dumps, permitted := map[string]string{}, true
	err = parallel.Each(p.members, func(_ int, site placement.Site) error {
		name := site.Shard.Name
		if err := site.CheckNoForeignDatabase(p.cfg.AllDatabases(), p.record.Deployment); err != nil {
			p.find(Fault, "%s", placement.Blame(name, err))
		}
		missing, err := MissingPermissions(site.Conn)
		var dump resp.Value
		if len(missing) > 0 {
			p.find(Fault, "shard %q does not allow %s; grant that to its user, on all keys", name, strings.Join(missing, ", "))
		} else if err == nil {
			dump, _ = site.Conn.Do("EVAL", "redis.call('SET', KEYS[1], '') local dump = redis.call('DUMP', KEYS[1]) redis.call('DEL', KEYS[1]) return dump", "1", probeKey)
			err = p.checkLive(ctx, site)
		}
		mutex.Lock()
		defer mutex.Unlock()
		if permitted = permitted && len(missing) == 0; dump.Err() == nil {
			dumps[name] = dump.Text()
		}
		return placement.Blame(name, err)
	})
	if err != nil || !permitted {
		return err
	}
	incoming := map[string][]Flow{}
	for _, flow := range p.plan.Flows {
		incoming[flow.To] = append(incoming[flow.To], flow)
	}
	deadline := time.Now().Add(p.patience)
	err = parallel.Each(p.servers, func(_ int, server placement.Sites) error {
		return placement.Blame(server[0].Shard.Name, cmp.Or(p.checkMemory(server, incoming), p.checkClients(ctx, server, deadline)))
	})
	p.checkOwnership()
	if err = cmp.Or(err, p.checkOldShards()); err != nil || p.options.Discard {
		return err
	}
	return parallel.Each(p.members, func(_ int, site placement.Site) error {
		return placement.Blame(site.Shard.Name, p.checkRestore(site, incoming[site.Shard.Name], dumps))
	})
}

func (p *planner) checkPlacements() {
	from, to := p.current.Spec(), p.target.Spec()
	if (from.Tags != to.Tags || from.TagPattern != to.TagPattern) && from.Tags != ring.NoTags {
		p.find(Warning, "the tag rule changes, so keys that share a shard by their tag may be parted")
	}
	if err := ring.ValidatePositions(from, to); err != nil {
		p.find(Refusal, "%s", err)
	}
	if len(from.Shards) == 1 && len(to.Shards) > 1 && p.cfg.CrossShard == config.Relaxed {
		p.find(Warning, "all keys are on one shard, so keys that scripts derive from a declared key cannot be found; they need that key's tag to stay on its shard")
	}
	for slot := 0; p.target.SlotMode() && slot < ring.SlotCount; slot++ {
		if p.target.SlotOwner(slot) == ring.Unassigned && (!p.current.SlotMode() || p.current.SlotOwner(slot) != ring.Unassigned) {
			p.find(Fault, "slot %d may hold keys and would have no shard; list every such slot under some shard", slot)
			break
		}
	}
	if p.options.Discard {
		p.find(Warning, "the moving keys will be deleted, not copied")
	} else if p.options.Offline {
		p.find(Warning, "requests for the moving keys will fail until the copy is complete")
	}
}

// trackingComplete is the first Redis to report every change. Those before it
// say nothing of PERSIST, and until 6.0.6 report a flush as the empty key.
var trackingComplete = []int{6, 0, 7}

// checkLive finds what would keep a shard from taking part while clients write.
func (p *planner) checkLive(ctx context.Context, site placement.Site) error {
	if p.options.Offline {
		return nil
	}
	name := site.Shard.Name
	info, err := inventory.ReadInfo(site.Conn, "replication")
	if err != nil {
		return err
	}
	if info.Int("connected_slaves") > 0 {
		if _, err := site.Conn.Do("WAIT", "0", "1"); backend.IsRefusal(err) {
			p.find(Refusal, "shard %q has replicas and does not allow WAIT, without which the moving keys pause for seconds; grant that, use --offline, or raise --max-pause", name)
		}
	}
	if p.options.Discard {
		return nil
	} else if info, err = inventory.ReadInfo(site.Conn, "server"); err != nil {
		return err
	}
	version := make([]int, len(trackingComplete))
	if _, err := fmt.Sscanf(info["redis_version"], "%d.%d.%d", &version[0], &version[1], &version[2]); err == nil && slices.Compare(version, trackingComplete) < 0 {
		p.find(Fault, "shard %q runs Redis %d.%d.%d, which cannot report every changed key; a live reshard needs 6.0.7, so use --offline", name, version[0], version[1], version[2])
	} else if t, err := track(ctx, site.Shard, false); err != nil {
		p.find(Fault, "shard %q cannot report changed keys (%s); a live reshard needs HELLO and CLIENT TRACKING, so allow those or use --offline", name, err)
	} else {
		t.conn.Close()
	}
	return nil
}

func (p *planner) checkMemory(server placement.Sites, flows map[string][]Flow) error {
	info, err := inventory.ReadInfo(server[0].Conn, "default")
	limit := info.Int("maxmemory")
	if err != nil || limit == 0 || p.options.Discard {
		return err
	}
	var incoming int64
	for _, site := range server {
		for _, flow := range flows[site.Shard.Name] {
			incoming += flow.Bytes
		}
	}
	if room := max(0, limit-info.Int("used_memory")); incoming > room {
		p.find(Refusal, "%s would receive %s and has room for %s; raise its maxmemory", describe(server), Size(incoming), Size(room))
	}
	if policy := info["maxmemory_policy"]; policy != "noeviction" && info.Int("evicted_keys") > 0 {
		p.find(Refusal, "%s evicts keys (%s), so copies could vanish; raise its maxmemory and run CONFIG RESETSTAT, or for a cache use --discard", describe(server), policy)
	}
	return nil
}

// checkOldShards notices what the shards in force hold that would be left behind.
func (p *planner) checkOldShards() error {
	old := p.members.Only(p.record.Current.Names())
	if len(old) > 0 && len(old) < len(p.members) {
		if _, err := old[0].Conn.Do("FUNCTION", "LIST"); backend.IsRefusal(err) && !inventory.Unknown(err) {
			p.find(Warning, "shard %q does not allow FUNCTION LIST, so the new shards get none of its function libraries", old[0].Shard.Name)
		}
	}
	// A new URL with a database of its own puts every other database out of the clients' reach.
	if p.cfg.AllDatabases() || p.cfg.SingleDatabase || slices.ContainsFunc(old, func(site placement.Site) bool { return site.Shard.Endpoint().Database != 0 }) {
		return nil
	}
	return parallel.Each(old, func(_ int, site placement.Site) error {
		databases, err := inventory.Databases(site.Conn, true)
		if len(databases) > 1 {
			p.find(Refusal, "shard %q has keys in database %d, which is not moved while any shard's URL names a database; use database 0 in every URL", site.Shard.Name, databases[1].Number)
		}
		return placement.Blame(site.Shard.Name, err)
	})
}

func (p *planner) checkClients(ctx context.Context, server placement.Sites, deadline time.Time) error {
	for {
		clients, err := listClients(server[0].Conn, "")
		if err != nil {
			return err
		}
		var lagging []string
		for _, c := range clients {
			name, _ := placement.ParseClientName(c.name)
			if name.Deployment == p.record.Deployment && name.Shard == "" && name.Config != p.digest {
				lagging = append(lagging, c.address)
			}
		}
		if len(lagging) > 0 && time.Now().Before(deadline) {
			if err := sleep(ctx, clientRecheckInterval); err != nil {
				return err
			}
			continue
		}
		if len(lagging) > 0 {
			p.find(Refusal, "proxies at %s have a config with another placement, and would fail the keys of any shard that it lacks; give them this config", some(lagging))
		}
		p.recordProxiedDatabases(clients)
		return p.checkDirectClients(ctx, server, clients)
	}
}

func some(items []string) string {
	const most = 3
	if len(items) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), len(items)-most)
	}
	return strings.Join(items, ", ")
}

// checkRestore tries each kind of dump that a shard would receive.
func (p *planner) checkRestore(site placement.Site, incoming []Flow, dumps map[string]string) error {
	refused := map[string]bool{}
	var sources []string
	for _, flow := range incoming {
		dump := dumps[flow.From]
		if dump == "" {
			continue
		}
		if _, tried := refused[dump]; !tried {
			_, err := site.Conn.Do("EVAL", "redis.call('RESTORE', KEYS[1], 0, ARGV[1]) return redis.call('DEL', KEYS[1])", "1", probeKey, dump)
			if refused[dump] = refusesDump(err); err != nil && !backend.IsReply(err) {
				return err
			}
		}
		if v, found := p.opaque[[2]string{flow.From, flow.To}]; found && refused[dump] {
			p.find(Fault, "shard %q cannot restore the dumps of %q, and a value of type %q, such as %s, moves in no other way; use a server of the same make and version, or pin such keys where they are",
				flow.To, flow.From, v.kind, inventory.Quote(v.key))
		} else if refused[dump] {
			sources = append(sources, strconv.Quote(flow.From))
		}
	}
	if len(sources) > 0 {
		p.find(Note, "shard %q cannot restore the dumps of %s, so keys go by typed commands: slower, and not for a module's types", site.Shard.Name, some(sources))
	}
	return nil
}
