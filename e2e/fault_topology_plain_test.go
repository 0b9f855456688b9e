package e2e

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/ringside-proxy/ringside/internal/testserver"
)

// addressChange is how proxies are directed to a promoted replica.
type addressChange string

const (
	changeByReload    addressChange = "URL reload"
	changeByMovedName addressChange = "moved name"
)

// oldPrimaryState is what a failover leaves of the old primary, until the round ends.
type oldPrimaryState string

const (
	oldPrimaryKilled   oldPrimaryState = "killed"
	oldPrimaryDemoted  oldPrimaryState = "demoted"
	oldPrimaryWritable oldPrimaryState = "writable"
)

// shardEndpoints is two relays that stand for DNS names of a shard. The URL has the active one, and the other still
// leads to the primary that was deposed by the last URL reload.
type shardEndpoints struct {
	relays      [2]*testserver.Relay
	activeIndex atomic.Int32
}

// plainTopology is shards that an operator fails over.
type plainTopology struct {
	*ringResharder
	t         *testing.T
	endpoints [ringShardCount]shardEndpoints
}

func startPlainTopology(t *testing.T) topology {
	p := &plainTopology{t: t}
	p.ringResharder = newRingResharder(startReplicatedShards(t, ringShardCount), func(shardIndex int) string {
		endpoints := &p.endpoints[shardIndex]
		return endpoints.relays[endpoints.activeIndex.Load()].URL()
	})
	for shardIndex, shard := range p.shards {
		for i, server := range shard.servers {
			p.endpoints[shardIndex].relays[i] = testserver.StartRelay(t, server.Addr)
		}
	}
	return p
}

func (p *plainTopology) getShardFaults() []faultType {
	faults := getOutageFaults(p.shards)
	for _, change := range []addressChange{changeByReload, changeByMovedName} {
		for _, state := range []oldPrimaryState{oldPrimaryKilled, oldPrimaryDemoted, oldPrimaryWritable} {
			name := fmt.Sprintf("failover by %s, old primary %s", change, state)
			faults = append(faults, newShardFault(name, p.shards, func(c faultContext, shard *replicatedShard) { p.failOver(c, shard, change, state) }))
		}
	}
	return faults
}

func (p *plainTopology) failOver(c faultContext, shard *replicatedShard, change addressChange, state oldPrimaryState) {
	reopenGate := shard.prepareFailover(c.run)
	defer reopenGate()
	if state == oldPrimaryKilled {
		shard.getPrimary().Kill()
		reopenGate() // a dead server acknowledges nothing
	}
	runOnServer(p.t, shard.getReplica(), "REPLICAOF", "NO", "ONE")
	shard.swapRoles()
	if state == oldPrimaryDemoted {
		p.attachReplica(shard)
	}
	endpoints := &p.endpoints[c.shardIndex]
	relayIndex := endpoints.activeIndex.Load()
	if change == changeByReload {
		relayIndex = 1 - relayIndex
	}
	endpoints.relays[relayIndex].Retarget(shard.getPrimary().Addr)
	if change == changeByReload {
		endpoints.activeIndex.Store(relayIndex)
		c.run.proxies.reloadConfigs()
	}
	c.run.report.logEvent("promoted %s, reached at %s", shard.getPrimary().Addr, endpoints.relays[relayIndex].Addr)
	if state != oldPrimaryKilled {
		c.run.proxies.waitForFailoverDetection()
	}
}

func (p *plainTopology) attachReplica(shard *replicatedShard) {
	runOnServer(p.t, shard.getReplica(), "REPLICAOF", "127.0.0.1", testserver.Port(shard.getPrimary().Addr))
}

func (p *plainTopology) restoreReplicas() {
	for _, shard := range p.shards {
		shard.ensureReplicaRunning()
		p.attachReplica(shard)
		shard.waitForReplication()
	}
}
