package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ringside-proxy/ringside/internal/testserver"
)

const (
	clusterSlotCount = 16384
	// slotRepairDelay is several times the interval at which each pair of nodes exchanges gossip.
	slotRepairDelay = 4 * time.Second
)

// clusterView is one node's CLUSTER NODES.
type clusterView struct {
	node      *testserver.Redis
	isPrimary bool
	// ownerIDs is indexed by slot, and is empty for an unassigned slot.
	ownerIDs []string
	// configEpochs has the nodes that own slots, by ID.
	configEpochs map[string]string
	// openSlots are those that the node is importing or migrating.
	openSlots []string
	// summary is the table without its slot ranges, of which there are thousands.
	summary string
}

func parseClusterView(node *testserver.Redis, table string) (clusterView, error) {
	view := clusterView{node: node, ownerIDs: make([]string, clusterSlotCount), configEpochs: map[string]string{}}
	for line := range strings.Lines(table) {
		fields := strings.Fields(line)
		if len(fields) < 8 {
			return view, fmt.Errorf("CLUSTER NODES of %s has the malformed line %q", node.Addr, line)
		}
		id, address, flags, configEpoch := fields[0], fields[1], fields[2], fields[6]
		view.isPrimary = view.isPrimary || strings.HasPrefix(flags, "myself,master")
		view.summary += fmt.Sprintf("\n    %.8s %s %s, config epoch %s", id, address, flags, configEpoch)
		for _, slotRange := range fields[8:] {
			if state, isOpen := strings.CutPrefix(slotRange, "["); isOpen {
				slot, _, _ := strings.Cut(state, "-")
				view.openSlots = append(view.openSlots, slot)
				continue
			}
			bounds := strings.Split(slotRange, "-")
			first, firstErr := strconv.Atoi(bounds[0])
			last, lastErr := strconv.Atoi(bounds[len(bounds)-1])
			if firstErr != nil || lastErr != nil {
				return view, fmt.Errorf("CLUSTER NODES of %s has the malformed slot range %q", node.Addr, slotRange)
			}
			for slot := first; slot <= last; slot++ {
				view.ownerIDs[slot] = id
			}
			view.configEpochs[id] = configEpoch
		}
	}
	return view, nil
}

// readViews omits killed nodes. A node that is loading its data or is out of service is an error.
func (c *clusterTopology) readViews() ([]clusterView, error) {
	var views []clusterView
	for _, node := range c.nodes {
		info, err := queryServer(node, "CLUSTER", "INFO")
		if err != nil && info.Err() == nil {
			continue
		}
		if testserver.InfoField(info.Text(), "cluster_state") != "ok" {
			return nil, fmt.Errorf("%s is not in service: %.60q", node.Addr, info.Text())
		}
		table, err := queryServer(node, "CLUSTER", "NODES")
		if err != nil {
			return nil, err
		}
		view, err := parseClusterView(node, table.Text())
		if err != nil {
			return nil, err
		}
		views = append(views, view)
	}
	if len(views) == 0 {
		return nil, fmt.Errorf("none of the %d nodes is reachable", len(c.nodes))
	}
	return views, nil
}

// recordInitialOwners reads the assignment of a Cluster that has not moved a slot yet.
func (c *clusterTopology) recordInitialOwners() {
	for _, shard := range c.shards {
		primary := shard.getPrimary()
		view, err := parseClusterView(primary, runOnServer(c.t, primary, "CLUSTER", "NODES").Text())
		if err != nil {
			c.t.Fatal(err)
		}
		for slot, id := range view.ownerIDs {
			if id == c.nodeIDs[primary] {
				c.slotShards[slot].Store(shard)
			}
		}
	}
}

func (c *clusterTopology) getExpectedOwner(slot int) *testserver.Redis {
	return c.slotShards[slot].Load().getPrimary()
}

func (c *clusterTopology) findMisassignedSlots(view clusterView) (slots []int) {
	for slot, id := range view.ownerIDs {
		if id != c.nodeIDs[c.getExpectedOwner(slot)] {
			slots = append(slots, slot)
		}
	}
	return slots
}

// checkAgreement returns nil if all running nodes give each slot to the primary that has its keys, have no open slot,
// and know the same distinct config epochs. Redis resolves an epoch collision by raising an arbitrary one of the two
// epochs, which in the middle of a handover can return the slot to its source.
func (c *clusterTopology) checkAgreement() error {
	views, err := c.readViews()
	if err != nil {
		return err
	}
	for _, view := range views {
		if slots := c.findMisassignedSlots(view); len(slots) > 0 {
			return fmt.Errorf("%s has %d misassigned slots and the open slots %s; slot %d has the owner %.8q, expected %.8q:%s",
				view.node.Addr, len(slots), view.openSlots, slots[0], view.ownerIDs[slots[0]], c.nodeIDs[c.getExpectedOwner(slots[0])], view.summary)
		}
		if len(view.openSlots) > 0 {
			return fmt.Errorf("%s has the open slots %s:%s", view.node.Addr, view.openSlots, view.summary)
		}
		if !maps.Equal(view.configEpochs, views[0].configEpochs) {
			return fmt.Errorf("the config epochs differ between %s:%s\nand %s:%s", views[0].node.Addr, views[0].summary, view.node.Addr, view.summary)
		}
	}
	if epochs := slices.Sorted(maps.Values(views[0].configEpochs)); len(slices.Compact(epochs)) != len(c.shards) {
		return fmt.Errorf("two primaries have the same config epoch:%s", views[0].summary)
	}
	return nil
}

// waitForAgreement must not overlap a batch of slots or a promotion, since it repairs what gossip leaves unresolved.
func (c *clusterTopology) waitForAgreement() {
	c.t.Helper()
	repairTime := time.Now().Add(slotRepairDelay)
	waitUntilNoError(c.t, "the nodes agree on the slots' owners", func() error {
		err := c.checkAgreement()
		if err != nil && time.Now().After(repairTime) {
			c.repairSlots(err)
			repairTime = time.Now().Add(slotRepairDelay)
		}
		return err
	})
}

// refreshSlotClaims must precede any change that makes observer the owner of slots of shard.
//
// Redis 7.0.15 flags a slot as unclaimed if a gossip message of its owner omits it, as a delayed one does after a
// handover. It clears the flag only on a message that differs from its table, and keeps it when it becomes the owner
// itself. It then yields that slot to any claim, even a restarted primary's with an older epoch, and deletes the keys.
// Unassigning one empty slot makes the owner's next message differ, which clears the flags of all its slots.
func (c *clusterTopology) refreshSlotClaims(observer *testserver.Redis, shard *replicatedShard) {
	c.waitForAgreement()
	runOnServer(c.t, observer, "CLUSTER", "DELSLOTS", strconv.Itoa(c.findEmptySlot(shard)))
	c.waitForAgreement()
}

func (c *clusterTopology) findEmptySlot(shard *replicatedShard) int {
	for slot := range clusterSlotCount {
		if c.slotShards[slot].Load() == shard && runOnServer(c.t, shard.getPrimary(), "CLUSTER", "COUNTKEYSINSLOT", strconv.Itoa(slot)).Int == 0 {
			return slot
		}
	}
	c.t.Fatalf("%s has no empty slot", shard.getPrimary().Addr)
	return 0
}

// repairSlots does what `redis-cli --cluster fix` would, but moves no key, so the oracle still sees any loss.
func (c *clusterTopology) repairSlots(disagreement error) {
	views, err := c.readViews()
	if err != nil {
		return // the caller retries
	}
	c.t.Logf("%s repairing the Cluster: %v", time.Now().Format(timestampLayout), disagreement)
	runRepairCommand := func(node *testserver.Redis, args ...string) {
		_, err := queryServer(node, args...)
		if err != nil {
			c.t.Logf("%s refused %s: %v", node.Addr, args, err)
		}
	}
	var outrankedOwners []*testserver.Redis
	for _, view := range views {
		// A node ignores gossip about a slot that it is importing.
		for _, slot := range view.openSlots {
			runRepairCommand(view.node, "CLUSTER", "SETSLOT", slot, "STABLE")
		}
		for _, slot := range c.findMisassignedSlots(view) {
			owner := c.getExpectedOwner(slot)
			outrankedOwners = appendUnique(outrankedOwners, owner)
			// Replicas refuse SETSLOT. They accept the owner's claim once its epoch is the greatest.
			if view.isPrimary {
				runRepairCommand(view.node, "CLUSTER", "SETSLOT", strconv.Itoa(slot), "NODE", c.nodeIDs[owner])
			}
		}
	}
	// Concurrent increments would collide, so any other owner waits for the next repair.
	if len(outrankedOwners) > 0 {
		runRepairCommand(outrankedOwners[0], "CLUSTER", "BUMPEPOCH")
	}
}
