package e2e

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ringside-proxy/ringside/internal/testserver"
)

// manualFailoverTimeout exceeds the 5 s after which Redis abandons a CLUSTER FAILOVER.
const manualFailoverTimeout = 6 * time.Second

// clusterTopology is a Redis Cluster of three primaries with a replica each.
type clusterTopology struct {
	t      *testing.T
	shards []*replicatedShard
	nodes  []*testserver.Redis
	// nodeIDs does not change.
	nodeIDs map[*testserver.Redis]string
	// quorumMutex allows one node fault at a time, since an election needs two of the three primaries.
	quorumMutex sync.Mutex
	// slotShards has, for each slot, the shard to which the suite has moved its keys.
	slotShards [clusterSlotCount]atomic.Pointer[replicatedShard]
	// refreshedDestination belongs to the running reshard. It is the node that last got refreshSlotClaims for the source.
	refreshedDestination *testserver.Redis
	// plannedNetMoves belongs to the schedule. It counts, by shard index, the rounds as destination minus those as source.
	plannedNetMoves map[int]int
}

func startClusterTopology(t *testing.T) topology {
	// A failover that the suite has not prepared could lose writes, so replicas start one only when told to.
	config := append([]string{
		"cluster-replica-no-failover yes", "cluster-replica-validity-factor 0", "cluster-node-timeout 1000", "repl-ping-replica-period 1",
	}, durableServerConfig...)
	cluster := testserver.StartCluster(t, testserver.ClusterOptions{Replicas: true, Server: testserver.Options{Config: config}})
	c := &clusterTopology{t: t, nodes: slices.Concat(cluster.Primaries, cluster.Replicas), nodeIDs: map[*testserver.Redis]string{}, plannedNetMoves: map[int]int{}}
	for i, primary := range cluster.Primaries {
		c.shards = append(c.shards, &replicatedShard{t: t, servers: [2]*testserver.Redis{primary, cluster.Replicas[i]}})
	}
	for _, node := range c.nodes {
		c.nodeIDs[node] = runOnServer(t, node, "CLUSTER", "MYID").Text()
	}
	c.recordInitialOwners()
	c.restoreReplicas()
	return c
}

func (c *clusterTopology) getConfig() string {
	text := "cluster:\n"
	for _, shard := range c.shards {
		text += fmt.Sprintf("- '%s'\n", shard.servers[0].URL())
	}
	return text
}

func (c *clusterTopology) getDatabaseCount() int { return 1 }

func (c *clusterTopology) getMoverFaults() []faultType { return nil }

func (c *clusterTopology) getShardFaults() []faultType {
	faults := append(getOutageFaults(c.shards),
		newShardFault("CLUSTER FAILOVER", c.shards, c.forceFailover),
		newShardFault("failover of a killed node", c.shards, c.killPrimary))
	for i, fault := range faults {
		faults[i].inject = func(context faultContext) {
			c.quorumMutex.Lock()
			defer c.quorumMutex.Unlock()
			fault.inject(context)
		}
	}
	return faults
}

// forceFailover needs no gate: Redis pauses the primary's writes until the replica has them all.
func (c *clusterTopology) forceFailover(fault faultContext, shard *replicatedShard) {
	c.refreshSlotClaims(shard.getReplica(), shard)
	var retryTime time.Time
	waitUntilNoError(c.t, "CLUSTER FAILOVER promotes the replica", func() error {
		if c.isReplicaPromoted(shard) {
			return nil
		}
		if time.Now().After(retryTime) {
			_, err := queryServer(shard.getReplica(), "CLUSTER", "FAILOVER")
			if err != nil {
				return err
			}
			retryTime = time.Now().Add(manualFailoverTimeout)
		}
		return fmt.Errorf("%s is still a replica", shard.getReplica().Addr)
	})
	c.waitForPromotion(fault, shard)
}

func (c *clusterTopology) killPrimary(fault faultContext, shard *replicatedShard) {
	replica := shard.getReplica()
	c.refreshSlotClaims(replica, shard)
	runOnServer(c.t, replica, "CONFIG", "SET", "cluster-replica-no-failover", "no")
	reopenGate := shard.prepareFailover(fault.run)
	shard.getPrimary().Kill()
	reopenGate()
	c.waitForPromotion(fault, shard)
	runOnServer(c.t, replica, "CONFIG", "SET", "cluster-replica-no-failover", "yes")
}

func (c *clusterTopology) isReplicaPromoted(shard *replicatedShard) bool {
	return runOnServer(c.t, shard.getReplica(), "ROLE").Items[0].Text() == "master"
}

func (c *clusterTopology) waitForPromotion(fault faultContext, shard *replicatedShard) {
	testserver.Eventually(c.t, "the replica is promoted", func() bool { return c.isReplicaPromoted(shard) })
	shard.swapRoles()
	fault.run.report.logEvent("promoted %s", shard.getPrimary().Addr)
	c.waitForAgreement()
}

func (c *clusterTopology) verifyPlacement(*faultRun) error { return c.checkAgreement() }

func (c *clusterTopology) restoreReplicas() {
	for _, shard := range c.shards {
		shard.ensureReplicaRunning()
		waitUntilNoError(c.t, "a former primary follows its successor", func() error { return c.attachReplica(shard) })
		shard.waitForReplication()
	}
	for _, node := range c.nodes {
		testserver.Eventually(c.t, "a node sees every replica and no failure", func() bool {
			view := runOnServer(c.t, node, "CLUSTER", "NODES").Text()
			return strings.Count(view, "slave") == len(c.shards) && !strings.Contains(strings.ReplaceAll(view, "nofailover", ""), "fail")
		})
	}
	c.waitForAgreement()
}

// attachReplica is needed if the new primary's slots have changed while the old one was down: that then rejoins as an empty primary.
func (c *clusterTopology) attachReplica(shard *replicatedShard) error {
	info := runOnServer(c.t, shard.getReplica(), "INFO", "replication").Text()
	if testserver.InfoField(info, "master_port") == testserver.Port(shard.getPrimary().Addr) {
		return nil
	}
	_, err := queryServer(shard.getReplica(), "CLUSTER", "REPLICATE", c.nodeIDs[shard.getPrimary()])
	return err
}
