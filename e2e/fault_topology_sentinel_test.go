package e2e

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/internal/testserver"
)

const (
	sentinelCount = 3
	// A failover that the suite has not prepared could lose writes, so Sentinels tolerate any outage except while one is planned.
	idleDownAfterMilliseconds    = "600000"
	plannedDownAfterMilliseconds = "300"
)

// sentinelTopology is shards that one group of Sentinels monitors, each under its shard's name.
type sentinelTopology struct {
	*ringResharder
	t         *testing.T
	sentinels []*testserver.Redis
}

func startSentinelTopology(t *testing.T) topology {
	s := &sentinelTopology{t: t}
	shards := startReplicatedShards(t, ringShardCount)
	var addrs []string
	for range sentinelCount {
		sentinel := testserver.StartIdleSentinel(t)
		// The default periods would make a round last 20 s. A deposed primary stays writable for four publish periods.
		runOnServer(t, sentinel, "SENTINEL", "DEBUG", "INFO-PERIOD", "300", "PUBLISH-PERIOD", "500", "PING-PERIOD", "300")
		for index, shard := range shards {
			// With a quorum of 1 only the Sentinel with the short timeout stands for election, so no vote is split.
			runOnServer(t, sentinel, "SENTINEL", "MONITOR", getShardName(index), "127.0.0.1", testserver.Port(shard.getPrimary().Addr), "1")
			runOnServer(t, sentinel, "SENTINEL", "SET", getShardName(index), "down-after-milliseconds", idleDownAfterMilliseconds, "failover-timeout", "2000")
		}
		s.sentinels = append(s.sentinels, sentinel)
		addrs = append(addrs, sentinel.Addr)
	}
	s.ringResharder = newRingResharder(shards, func(shardIndex int) string {
		return "redis+sentinel://" + strings.Join(addrs, ",") + "/" + getShardName(shardIndex)
	})
	s.restoreReplicas()
	return s
}

func (s *sentinelTopology) getShardFaults() []faultType {
	return append(getOutageFaults(s.shards),
		newShardFault("SENTINEL FAILOVER", s.shards, s.forceFailover),
		newShardFault("failover of a killed primary", s.shards, s.killPrimary))
}

func (s *sentinelTopology) forceFailover(c faultContext, shard *replicatedShard) {
	reopenGate := shard.prepareFailover(c.run)
	defer reopenGate()
	name := getShardName(c.shardIndex)
	waitUntilNoError(s.t, "the first Sentinel fails over shard "+name, func() error {
		// One reply has both the address and the flags, so a failover that has just ended is not repeated.
		state, err := queryServer(s.sentinels[0], "SENTINEL", "MASTER", name)
		if err != nil || state.Field("port").Text() == testserver.Port(shard.getReplica().Addr) {
			return err
		}
		if !strings.Contains(state.Field("flags").Text(), "failover_in_progress") {
			_, err = queryServer(s.sentinels[0], "SENTINEL", "FAILOVER", name)
		}
		return errors.Join(errors.New("the replica is not promoted"), err)
	})
	s.waitForPromotion(c, shard)
	c.run.proxies.waitForFailoverDetection()
}

func (s *sentinelTopology) killPrimary(c faultContext, shard *replicatedShard) {
	reopenGate := shard.prepareFailover(c.run)
	shard.getPrimary().Kill()
	reopenGate()
	name := getShardName(c.shardIndex)
	runOnServer(s.t, s.sentinels[0], "SENTINEL", "SET", name, "down-after-milliseconds", plannedDownAfterMilliseconds)
	s.waitForPromotion(c, shard)
	runOnServer(s.t, s.sentinels[0], "SENTINEL", "SET", name, "down-after-milliseconds", idleDownAfterMilliseconds)
}

func (s *sentinelTopology) waitForPromotion(c faultContext, shard *replicatedShard) {
	name := getShardName(c.shardIndex)
	for _, sentinel := range s.sentinels {
		testserver.Eventually(s.t, "every Sentinel names the new primary of shard "+name, func() bool {
			return runOnServer(s.t, sentinel, "SENTINEL", "MASTER", name).Field("port").Text() == testserver.Port(shard.getReplica().Addr)
		})
	}
	shard.swapRoles()
	c.run.report.logEvent("every Sentinel names %s for shard %s", shard.getPrimary().Addr, name)
}

// restoreReplicas leaves it to the Sentinels to demote an old primary.
func (s *sentinelTopology) restoreReplicas() {
	for _, shard := range s.shards {
		shard.ensureReplicaRunning()
	}
	for index, shard := range s.shards {
		shard.waitForReplication()
		for _, sentinel := range s.sentinels {
			waitUntilNoError(s.t, "a Sentinel is ready for a failover", func() error { return s.checkSentinel(sentinel, getShardName(index)) })
		}
	}
}

func (s *sentinelTopology) checkSentinel(sentinel *testserver.Redis, name string) error {
	state := runOnServer(s.t, sentinel, "SENTINEL", "MASTER", name)
	replicas := runOnServer(s.t, sentinel, "SENTINEL", "REPLICAS", name)
	if state.Field("num-other-sentinels").Text() != strconv.Itoa(sentinelCount-1) || len(replicas.Items) != 1 ||
		replicas.Items[0].Field("flags").Text() != "slave" || replicas.Items[0].Field("master-link-status").Text() != "ok" {
		return fmt.Errorf("shard %s has the state %s and the replicas %s", name, state, replicas)
	}
	return nil
}
