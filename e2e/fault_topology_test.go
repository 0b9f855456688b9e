package e2e

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

// topology is the servers behind the proxies, with the faults and the reshards that suit them.
type topology interface {
	// getConfig returns the settings that name the shards. Any goroutine may call it.
	getConfig() string
	getDatabaseCount() int
	getShardFaults() []faultType
	getMoverFaults() []faultType
	// restoreReplicas gives every shard a synchronized replica again.
	restoreReplicas()

	// planReshard assumes that all earlier plans have been carried out.
	planReshard(random *rand.Rand, roundIndex int) reshardPlan
	startReshard(run *faultRun, plan reshardPlan) *reshardJob
	// verifyPlacement returns nil if no reshard is in progress and the shards agree on the placement.
	verifyPlacement(run *faultRun) error
	// concludeReshard checks and counts the job's outcome, and repeats a reshard that did not take effect.
	concludeReshard(run *faultRun, job *reshardJob)
}

// durableServerConfig loses no acknowledged write to kill -9: Redis writes the log before it replies, and the page cache
// outlives the process. `appendfsync everysec` could postpone that write.
var durableServerConfig = []string{"appendonly yes", "appendfsync no", "hz 20"}

func getShardName(index int) string { return string(rune('a' + index)) }

// dialServer names the connection, so that a reshard's preflight does not take it for a client that bypasses the proxies.
func dialServer(server *testserver.Redis) (*testserver.Client, error) {
	return dialClient(server.Addr, "CLIENT", "SETNAME", "ringside:test")
}

// queryServer runs one command on a connection of its own. An error reply is an error.
func queryServer(server *testserver.Redis, args ...string) (resp.Value, error) {
	client, err := dialServer(server)
	if err != nil {
		return resp.Value{}, err
	}
	defer client.Close()
	reply, err := client.Try(args...)
	return reply, errors.Join(err, reply.Err())
}

// runOnServer repeats an idempotent command until it succeeds, since the server may be loading its data.
func runOnServer(t *testing.T, server *testserver.Redis, args ...string) (reply resp.Value) {
	t.Helper()
	waitUntilNoError(t, fmt.Sprint(server.Addr, " runs ", args), func() (err error) {
		reply, err = queryServer(server, args...)
		return err
	})
	return reply
}

// waitUntilNoError is testserver.Eventually with the last error in its message.
func waitUntilNoError(t *testing.T, description string, check func() error) {
	t.Helper()
	var err error
	defer func() {
		if err != nil {
			t.Logf("last error while waiting until %s: %v", description, err)
		}
	}()
	testserver.Eventually(t, description, func() bool {
		err = check()
		return err == nil
	})
}

// replicatedShard is a primary and a replica.
type replicatedShard struct {
	t            *testing.T
	servers      [2]*testserver.Redis
	primaryIndex atomic.Int32
	// faultMutex is locked for the length of a fault that stops or replaces the primary.
	faultMutex sync.Mutex
}

func startReplicatedShards(t *testing.T, count int) []*replicatedShard {
	shards := make([]*replicatedShard, count)
	for i := range shards {
		primary := testserver.StartRedis(t, durableServerConfig...)
		shards[i] = &replicatedShard{t: t, servers: [2]*testserver.Redis{primary, primary.StartReplica()}}
	}
	return shards
}

func (s *replicatedShard) getPrimary() *testserver.Redis { return s.servers[s.primaryIndex.Load()] }

func (s *replicatedShard) getReplica() *testserver.Redis { return s.servers[1-s.primaryIndex.Load()] }

func (s *replicatedShard) swapRoles() { s.primaryIndex.Store(1 - s.primaryIndex.Load()) }

// waitForReplication returns once the replica has every write that the primary executed before the call, and a log
// that a restart can load.
func (s *replicatedShard) waitForReplication() {
	waitUntilNoError(s.t, "the replica of "+s.getPrimary().Addr+" is synchronized", s.checkReplication)
}

func (s *replicatedShard) checkReplication() error {
	var infos []string
	for _, server := range []*testserver.Redis{s.getPrimary(), s.getReplica()} {
		reply, err := queryServer(server, "INFO", "replication", "persistence")
		if err != nil {
			return err
		}
		infos = append(infos, reply.Text())
	}
	primaryInfo, replicaInfo := infos[0], infos[1]
	for field, expected := range map[string]string{
		"master_link_status":      "up",
		"master_replid":           testserver.InfoField(primaryInfo, "master_replid"),
		"aof_rewrite_in_progress": "0",
		"aof_rewrite_scheduled":   "0",
	} {
		if actual := testserver.InfoField(replicaInfo, field); actual != expected {
			return fmt.Errorf("the replica's %s is %q, expected %q", field, actual, expected)
		}
	}
	primaryOffset, primaryErr := strconv.Atoi(testserver.InfoField(primaryInfo, "master_repl_offset"))
	replicaOffset, replicaErr := strconv.Atoi(testserver.InfoField(replicaInfo, "master_repl_offset"))
	if replicaOffset < primaryOffset {
		return fmt.Errorf("the replica's offset %d is below the primary's %d", replicaOffset, primaryOffset)
	}
	return errors.Join(primaryErr, replicaErr)
}

// prepareFailover closes the workload's gate until reopenGate, and waits until a promotion would lose no acknowledged write.
func (s *replicatedShard) prepareFailover(run *faultRun) (reopenGate func()) {
	reopenGate = run.gate.closeGate()
	s.waitForReplication()
	return reopenGate
}

func (s *replicatedShard) ensureReplicaRunning() {
	if !s.getReplica().Running() {
		s.getReplica().Start()
	}
}

// newShardFault makes a fault type that has exclusive use of the planned shard.
func newShardFault(name string, shards []*replicatedShard, inject func(faultContext, *replicatedShard)) faultType {
	return faultType{name: name, inject: func(c faultContext) {
		shard := shards[c.shardIndex]
		shard.faultMutex.Lock()
		defer shard.faultMutex.Unlock()
		inject(c, shard)
	}}
}

// getOutageFaults returns the faults after which the same server is the primary.
func getOutageFaults(shards []*replicatedShard) []faultType {
	return []faultType{
		{name: "freeze primary", inject: func(c faultContext) { c.freezeProcess(shards[c.shardIndex].getPrimary().Process) }},
		newShardFault("kill and restart primary", shards, func(c faultContext, shard *replicatedShard) {
			shard.getPrimary().Kill()
			time.Sleep(c.duration)
			shard.getPrimary().Start()
		}),
	}
}
