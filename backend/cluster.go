package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/ring"
)

const (
	topologyInterval = 5 * time.Second
	topologyPause    = 50 * time.Millisecond // between refreshes, however many are asked for
	// unownedNodeLife is how long a node without slots is kept after a redirection last named it.
	unownedNodeLife = time.Minute
)

// Cluster follows the topology of a Redis Cluster.
type Cluster struct {
	fleet    *Fleet
	topology atomic.Pointer[Topology]
	refresh  chan struct{}

	mutex   sync.Mutex
	nodes   map[string]*node // by address
	members map[string]bool  // the addresses of all nodes, also replicas and those without slots
}

type node struct {
	shard *Shard
	named time.Time
}

// Topology is the Cluster at one moment. It never changes.
type Topology struct {
	Primaries []*Shard              // in order of address
	Owners    [ring.SlotCount]int16 // positions in Primaries; -1 for a slot that has no owner
	Err       error                 // why no topology is known
}

// Topology returns nil until the first attempt to learn it has ended.
func (c *Cluster) Topology() *Topology { return c.topology.Load() }

// Refresh has the topology read again soon.
func (c *Cluster) Refresh() {
	select {
	case c.refresh <- struct{}{}:
	default:
	}
}

// UnknownHost is the host that a node reports for another that lacks the preferred kind of endpoint, such as a hostname.
// Unlike an empty host, it does not stand for that of the node that was asked.
const UnknownHost = "?"

// getNodeHost returns the host of a node in the reply to CLUSTER SLOTS. Its metadata has the IP address if its endpoint does not.
func getNodeHost(node []resp.Value) string {
	const metadataIndex = 3
	if node[0].Text() == UnknownHost && len(node) > metadataIndex {
		return cmp.Or(node[metadataIndex].Field("ip").Text(), UnknownHost)
	}
	return node[0].Text()
}

// FindNodeByPort returns the primary that a redirection to UnknownHost names, or nil. Several primaries can have that
// port, and then only the slot's owner can be told.
func (c *Cluster) FindNodeByPort(asked *Shard, slot int, port string) *Shard {
	topology := c.Topology()
	var candidates []*Shard
	for index, shard := range topology.Primaries {
		if shard == asked || !strings.HasSuffix(shard.Address(), ":"+port) {
			continue
		}
		if slot >= 0 && slot < ring.SlotCount && int(topology.Owners[slot]) == index {
			return shard
		}
		candidates = append(candidates, shard)
	}
	if len(candidates) == 1 {
		return candidates[0]
	}
	return nil
}

// nodeAddress takes an empty host for that of the node that was asked.
func nodeAddress(asked *Shard, host, port string) string {
	if host == "" {
		host, _, _ = net.SplitHostPort(asked.Address())
	}
	return net.JoinHostPort(host, port)
}

// HasMember reports whether the Cluster has listed a node other than asked at this address.
func (c *Cluster) HasMember(asked *Shard, host, port string) bool {
	address := nodeAddress(asked, host, port)
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return address != asked.Address() && (c.nodes[address] != nil || c.members[address])
}

// noteMembers reads the reply to CLUSTER NODES, whose second column is ip:port@bus[,hostname].
func (c *Cluster) noteMembers(asked *Shard, nodes string) {
	members := map[string]bool{}
	for line := range strings.Lines(nodes) {
		_, line, _ = strings.Cut(line, " ")
		column, _, _ := strings.Cut(line, " ")
		address, more, _ := strings.Cut(column, "@")
		if colon := strings.LastIndexByte(address, ':'); colon >= 0 {
			for _, host := range append(strings.Split(more, ",")[1:], address[:colon]) {
				members[nodeAddress(asked, host, address[colon+1:])] = true
			}
		}
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.members = members
}

// Node returns the node that asked has named in a redirection or a topology.
func (c *Cluster) Node(asked *Shard, host, port string) *Shard {
	address := nodeAddress(asked, host, port)
	c.mutex.Lock()
	defer c.mutex.Unlock()
	n, endpoint := c.nodes[address], c.fleet.config().Cluster[0]
	if endpoint.Addresses = []string{address}; n == nil || !n.shard.matches(endpoint) {
		if n != nil {
			n.shard.stop()
		}
		n = &node{shard: c.fleet.newShard(address, endpoint)}
		c.nodes[address] = n
		n.shard.start()
	}
	n.named = time.Now()
	return n.shard
}

func (c *Cluster) watch(ctx context.Context) {
	for {
		interval := topologyInterval
		if err := c.learn(ctx); err != nil {
			interval = downProbeInterval
		}
		time.Sleep(topologyPause)
		select {
		case <-ctx.Done():
			return
		case <-c.refresh:
		case <-time.After(interval):
		}
	}
}

// learn asks healthy primaries, then the seeds, then the rest, until one answers. A node that reports the Cluster as down
// may be cut off from a majority that has replaced it, so it counts only if no other answers otherwise.
func (c *Cluster) learn(ctx context.Context) error {
	var healthy, failing []*Shard
	for _, shard := range c.fleet.Shards() {
		if shard.Reason() == "" {
			healthy = append(healthy, shard)
		} else {
			failing = append(failing, shard)
		}
	}
	for _, seed := range c.fleet.config().Cluster {
		shard := c.fleet.newShard(seed.String(), seed)
		shard.roleRefused.Store(true) // a replica knows the topology too
		healthy = append(healthy, shard)
	}
	var err error
	var fallback *Topology
	for _, shard := range append(healthy, failing...) {
		topology, isClusterUp, readErr := c.readTopology(ctx, shard)
		if readErr != nil {
			err = fmt.Errorf("%s: %w", shard.Name, readErr)
		} else if isClusterUp {
			c.publish(topology)
			return nil
		} else if fallback == nil {
			fallback = topology
		}
	}
	if fallback != nil {
		c.publish(fallback)
		return nil
	}
	if old := c.Topology(); old == nil || old.Err != nil {
		if old == nil {
			c.fleet.logger.Warn("cannot read the Cluster's topology", "error", err)
		}
		c.publish(&Topology{Owners: noOwners(), Err: err})
	}
	return err
}

func noOwners() (owners [ring.SlotCount]int16) {
	for slot := range owners {
		owners[slot] = -1
	}
	return owners
}

func (c *Cluster) readTopology(ctx context.Context, asked *Shard) (t *Topology, isClusterUp bool, err error) {
	conn, err := asked.Dial(ctx, DialOptions{})
	if err != nil {
		return nil, false, err
	}
	defer conn.Close()
	if nodes, err := conn.Do("CLUSTER", "NODES"); err == nil {
		c.noteMembers(asked, nodes.Text())
	} else if !IsReply(err) {
		return nil, false, err
	}
	state, err := conn.Do("CLUSTER", "INFO")
	if err != nil && !IsReply(err) {
		return nil, false, err
	}
	reply, err := conn.Do("CLUSTER", "SLOTS")
	if err != nil {
		return nil, false, err
	}
	ranges := map[*Shard][]resp.Value{}
	for _, entry := range reply.Items {
		if len(entry.Items) >= 3 && len(entry.Items[2].Items) >= 2 && getNodeHost(entry.Items[2].Items) != UnknownHost {
			primary := entry.Items[2].Items
			shard := c.Node(asked, getNodeHost(primary), primary[1].Text())
			ranges[shard] = append(ranges[shard], entry)
		}
	}
	if len(ranges) == 0 {
		return nil, false, errors.New("no slot is assigned")
	}
	t = &Topology{Owners: noOwners()}
	t.Primaries = slices.SortedFunc(maps.Keys(ranges), func(a, b *Shard) int { return cmp.Compare(a.Name, b.Name) })
	for position, shard := range t.Primaries {
		for _, entry := range ranges[shard] {
			for slot := max(entry.Items[0].Int, 0); slot <= min(entry.Items[1].Int, ring.SlotCount-1); slot++ {
				t.Owners[slot] = int16(position)
			}
		}
	}
	return t, ParseInfo(state.Text())["cluster_state"] != "fail", nil
}

func (c *Cluster) publish(t *Topology) {
	old := c.Topology()
	if old == nil || old.Owners != t.Owners || !slices.Equal(old.Primaries, t.Primaries) {
		c.topology.Store(t)
		c.fleet.shards.Store(&t.Primaries)
		c.fleet.changed()
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for address, n := range c.nodes {
		// A former primary fails its probes, and would ask for refreshes without end.
		if !slices.Contains(t.Primaries, n.shard) && (n.shard.Down() || time.Since(n.named) > unownedNodeLife) {
			n.shard.stop()
			delete(c.nodes, address)
		}
	}
}
