package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/ringside-proxy/ringside/internal/testserver"
	"github.com/ringside-proxy/ringside/ring"
)

const (
	slotBatchCount = 4
	slotBatchSize  = 6
	// maxNetMoveDifference bounds the imbalance between shards, whose random walk would otherwise empty one in a long run.
	maxNetMoveDifference = 4
	// slotStepInterval keeps slots in each state long enough for clients to get ASK, TRYAGAIN and MOVED.
	slotStepInterval = 60 * time.Millisecond
)

// slotBatchPhases spreads the phases at which faults begin over the batches.
var slotBatchPhases = [slotBatchCount]reshardPhase{phaseCopy, phaseHold, phaseSealed, phaseSwitch}

func (c *clusterTopology) planReshard(random *rand.Rand, _ int) reshardPlan {
	indexes := random.Perm(len(c.shards))
	if c.plannedNetMoves[indexes[1]]-c.plannedNetMoves[indexes[0]] >= maxNetMoveDifference {
		indexes[0], indexes[1] = indexes[1], indexes[0]
	}
	c.plannedNetMoves[indexes[0]]--
	c.plannedNetMoves[indexes[1]]++
	return reshardPlan{
		description: fmt.Sprintf("move slots from shard %s to shard %s", getShardName(indexes[0]), getShardName(indexes[1])),
		sourceIndex: indexes[0], destinationIndex: indexes[1],
	}
}

func (c *clusterTopology) startReshard(run *faultRun, plan reshardPlan) *reshardJob {
	c.refreshedDestination = nil
	return startReshardJob(plan, nil, func(job *reshardJob) {
		for _, phase := range slotBatchPhases {
			c.moveSlotBatch(run, job, phase)
		}
	})
}

// moveSlotBatch excludes kills and failovers of its two shards, which therefore fall between batches. Redis 7 does not replicate
// a slot's migration state, so a failover within a batch would hide keys from any client.
func (c *clusterTopology) moveSlotBatch(run *faultRun, job *reshardJob, phase reshardPhase) {
	sourceShard, destinationShard := c.shards[job.plan.sourceIndex], c.shards[job.plan.destinationIndex]
	time.Sleep(slotStepInterval / 4) // lets a waiting fault lock its shard
	for _, shard := range []*replicatedShard{sourceShard, destinationShard} {
		shard.faultMutex.Lock()
		defer shard.faultMutex.Unlock()
	}
	source, destination := sourceShard.getPrimary(), destinationShard.getPrimary()
	// The source gains no slot within a round, so a destination needs one refresh.
	if c.refreshedDestination != destination {
		c.refreshSlotClaims(destination, sourceShard)
		c.refreshedDestination = destination
	}
	c.waitForAgreement()
	slots := c.chooseSlots(sourceShard)
	for _, slot := range slots {
		runOnServer(c.t, destination, "CLUSTER", "SETSLOT", strconv.Itoa(slot), "IMPORTING", c.nodeIDs[source])
		runOnServer(c.t, source, "CLUSTER", "SETSLOT", strconv.Itoa(slot), "MIGRATING", c.nodeIDs[destination])
	}
	job.advancePhase(phase)
	// One key at a time splits the objects that have two.
	for hasKeys := true; hasKeys; time.Sleep(slotStepInterval) {
		hasKeys = false
		for _, slot := range slots {
			for _, key := range runOnServer(c.t, source, "CLUSTER", "GETKEYSINSLOT", strconv.Itoa(slot), "1").Strings() {
				runOnServer(c.t, source, "MIGRATE", "127.0.0.1", testserver.Port(destination.Addr), key, "0", "10000")
				hasKeys = true
			}
		}
	}
	for _, slot := range slots {
		c.slotShards[slot].Store(destinationShard)
		runOnServer(c.t, destination, "CLUSTER", "SETSLOT", strconv.Itoa(slot), "NODE", c.nodeIDs[destination])
		runOnServer(c.t, source, "CLUSTER", "SETSLOT", strconv.Itoa(slot), "NODE", c.nodeIDs[destination])
	}
	c.waitForAgreement()
	run.report.logEvent("moved the slots %d", slots)
}

// chooseSlots prefers the slots of objects, since a random slot is almost always empty.
func (c *clusterTopology) chooseSlots(shard *replicatedShard) []int {
	keys := slices.Concat(
		runOnServer(c.t, shard.getPrimary(), "KEYS", objectKeyPrefix+"*").Strings(),
		runOnServer(c.t, shard.getPrimary(), "KEYS", "*").Strings())
	var slots []int
	for i := 0; i < len(keys) && len(slots) < slotBatchSize; i++ {
		slots = appendUnique(slots, ring.Slot([]byte(keys[i])))
	}
	// The keys drift between shards in a long run, so a source can temporarily have too few.
	for slot := 0; slot < clusterSlotCount && len(slots) < slotBatchSize; slot++ {
		if c.slotShards[slot].Load() == shard {
			slots = appendUnique(slots, slot)
		}
	}
	return slots
}

func (c *clusterTopology) concludeReshard(run *faultRun, _ *reshardJob) {
	run.report.addCount(reshardSection, string(reshardDone), 1)
}
