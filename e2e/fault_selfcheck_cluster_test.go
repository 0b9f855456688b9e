package e2e

import (
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/ringside-proxy/ringside/ring"
)

// gossipRoundDuration is twice the interval within which each pair of nodes exchanges a message.
const gossipRoundDuration = time.Second

func startSelfCheckCluster(t *testing.T) *clusterTopology {
	if testing.Short() || runtime.GOOS == "windows" {
		t.Skip("takes several seconds, and needs Unix signals")
	}
	t.Parallel()
	return startClusterTopology(t).(*clusterTopology)
}

func TestClusterHarnessKeepsKeysOfSlotFlaggedUnclaimed(t *testing.T) {
	c := startSelfCheckCluster(t)
	const key = "key"
	slot := ring.Slot([]byte(key))
	shard := c.slotShards[slot].Load()
	runOnServer(t, shard.getPrimary(), "SET", key, "value")
	// To the other nodes this equals a delayed message from before a handover.
	for _, subcommand := range []string{"DELSLOTS", "ADDSLOTS"} {
		runOnServer(t, shard.getPrimary(), "CLUSTER", subcommand, strconv.Itoa(slot))
		time.Sleep(gossipRoundDuration)
	}
	c.killPrimary(faultContext{run: &faultRun{report: newFaultReport()}}, shard)
	c.restoreReplicas()
	if actual := runOnServer(t, shard.getPrimary(), "GET", key).Text(); actual != "value" {
		t.Errorf("GET %s = %q after the old primary's restart, expected \"value\"", key, actual)
	}
}

func TestClusterHarnessRepairsSlotWithoutOwner(t *testing.T) {
	c := startSelfCheckCluster(t)
	runOnServer(t, c.getExpectedOwner(0), "CLUSTER", "DELSLOTS", "0")
	runOnServer(t, c.getExpectedOwner(clusterSlotCount-1), "CLUSTER", "SETSLOT", "1", "IMPORTING", c.nodeIDs[c.getExpectedOwner(1)])
	if c.checkAgreement() == nil {
		t.Fatal("checkAgreement accepts an unassigned slot and an open slot")
	}
	c.waitForAgreement()
}
