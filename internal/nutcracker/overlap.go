package nutcracker

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/draft"
)

// HostResolver returns the IP addresses of a host name, or none if it does not resolve.
type HostResolver func(host string) []netip.Addr

// overlap is the relation between the databases of two pools.
type overlap int

const (
	// disjoint pools have no server in common.
	disjoint overlap = iota
	// sharedServer pools use different databases of a server.
	sharedServer
	// identicalPlacement pools store every key in the same database, so one record describes both.
	identicalPlacement
	// sharedDatabase pools store keys in one database by different placements.
	sharedDatabase
)

// poolLocations says where a pool stores keys.
type poolLocations struct {
	// digest is empty if the pool has no placement that Ringside can serve.
	digest    string
	locations []location
}

type location struct {
	shard string
	// addresses has the canonical forms of the server's address.
	addresses []string
	db        int
}

func (l location) isOnServerOf(other location) bool {
	return slices.ContainsFunc(l.addresses, func(address string) bool { return slices.Contains(other.addresses, address) })
}

// configureOverlap adds the settings that keep the named pool apart from the other pools of root.
func (p *pool) configureOverlap(root *yaml.Node, name string, resolve HostResolver) {
	if len(root.Content) == 2 {
		return
	}
	locationsByPool := map[string]poolLocations{}
	for pair := range slices.Chunk(root.Content, 2) {
		locationsByPool[pair[0].Value] = readPoolLocations(cmp.Or(pair[1].Alias, pair[1]), resolve)
	}
	poolsByOverlap := map[overlap][]string{}
	for _, other := range slices.Sorted(maps.Keys(locationsByPool)) {
		if other == name {
			continue
		}
		kind := classifyOverlap(locationsByPool[name], locationsByPool[other])
		poolsByOverlap[kind] = append(poolsByOverlap[kind], other)
		// Clients can reach other databases, and the tools read them, only if all URLs use database 0.
		if usesOtherDatabase(locationsByPool[name], locationsByPool[other]) {
			p.draft.SingleDatabase = !slices.ContainsFunc(p.draft.Shards, func(shard draft.Shard) bool { return shard.URL.Database != 0 })
		}
	}
	if others := poolsByOverlap[sharedServer]; len(others) > 0 {
		p.note("Pools with other databases of these servers: %s. This config does not use those databases.", quoteNames(others))
	}
	identical := poolsByOverlap[identicalPlacement]
	if others := poolsByOverlap[sharedDatabase]; len(others) > 0 {
		p.draft.Placement.SharedWith = slices.Concat(others, identical)
		p.note("Pools that store keys in the same databases: %s.", quoteNames(p.draft.Placement.SharedWith))
		p.note("  A key does not show its pool, so shared_with disables the placement record, the start-up check, `check --repair` and resharding.")
	} else if len(identical) > 0 {
		p.note("Pools with the same databases and placement: %s. Their proxies share one placement record,", quoteNames(identical))
		p.note("  and a reshard moves the keys of all of them: give each proxy the new list of shards first.")
	}
}

func quoteNames(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = strconv.Quote(name)
	}
	return strings.Join(quoted, ", ")
}

// readPoolLocations ignores errors: a pool that cannot be imported, such as one
// with `distribution: random`, still stores keys on its servers.
func readPoolLocations(node *yaml.Node, resolve HostResolver) (result poolLocations) {
	p := &pool{settings: map[string]string{}}
	for pair := range slices.Chunk(node.Content, 2) {
		_ = p.read(&yaml.Node{Kind: node.Kind, Content: pair[:len(pair)/2*2]})
	}
	if p.word("redis") != "true" {
		return result
	}
	configuredDB, _ := p.number("redis_db")
	for _, server := range p.servers {
		if shard, ok := parseServer(server.Value); ok {
			result.locations = append(result.locations, location{
				shard:     cmp.Or(shard.Name, shard.URL.Addresses[0]),
				addresses: canonicalizeAddress(shard.URL, resolve),
				db:        p.getEffectiveDatabase(configuredDB, shard.URL),
			})
		}
	}
	if p.convertPlacement() != nil || p.convertServers() != nil {
		return result
	}
	text, _ := p.draft.Text()
	if cfg, err := config.Parse([]byte(text)); err == nil && text != "" {
		result.digest = cfg.RingSpec().Digest()
	}
	return result
}

// canonicalizeAddress returns one form for each spelling and each IP address of a server.
func canonicalizeAddress(url draft.URL, resolve HostResolver) (addresses []string) {
	if url.Network == "unix" {
		return []string{path.Clean(url.Addresses[0])}
	}
	host, portText, _ := net.SplitHostPort(url.Addresses[0]) // parseServer has checked it
	port, _ := strconv.Atoi(portText)
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	var ips []netip.Addr
	switch ip, err := netip.ParseAddr(host); {
	case err == nil:
		ips = []netip.Addr{ip}
	case host == "localhost":
		ips = []netip.Addr{netip.IPv6Loopback()}
	default:
		ips = resolve(host)
		addresses = append(addresses, fmt.Sprint(host, " ", port))
	}
	for _, ip := range ips {
		// Redis binds both loopback addresses by default.
		if ip = ip.Unmap(); ip == netip.IPv6Loopback() || ip.IsUnspecified() {
			ip = netip.AddrFrom4([4]byte{127, 0, 0, 1})
		}
		addresses = append(addresses, fmt.Sprint(ip, " ", port))
	}
	return addresses
}

func usesOtherDatabase(own, other poolLocations) bool {
	return slices.ContainsFunc(own.locations, func(a location) bool {
		return slices.ContainsFunc(other.locations, func(b location) bool { return a.isOnServerOf(b) && a.db != b.db })
	})
}

func classifyOverlap(own, other poolLocations) overlap {
	kind := disjoint
	identicalCount := 0
	for _, a := range own.locations {
		for _, b := range other.locations {
			switch {
			case !a.isOnServerOf(b):
			case a.db != b.db:
				kind = max(kind, sharedServer)
			default:
				kind = sharedDatabase
				if a.shard == b.shard {
					identicalCount++
				}
			}
		}
	}
	if own.digest != "" && own.digest == other.digest && identicalCount == len(own.locations) {
		return identicalPlacement
	}
	return kind
}
