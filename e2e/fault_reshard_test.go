package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

const (
	ringShardCount = 4
	// reshardRate makes the copy last about half a second, so that faults can overlap it.
	reshardRate        = 600
	recordPollInterval = 2 * time.Millisecond
)

var recordPhases = map[placement.Phase]reshardPhase{
	placement.Copy: phaseCopy, placement.Hold: phaseHold, placement.Sealed: phaseSealed,
	placement.Switch: phaseSwitch, placement.Rollback: phaseRollback,
}

// ringResharder is the part of a topology whose keys are moved by `ringside reshard`.
type ringResharder struct {
	shards []*replicatedShard
	getURL func(shardIndex int) string
	// plannedWeights belongs to the schedule.
	plannedWeights []int
	// startEpoch is that of the record before the latest reshard.
	startEpoch uint64

	configMutex sync.Mutex
	// The config has newWeights, and lists the shards that have a weight in either.
	oldWeights []int
	newWeights []int
}

func newRingResharder(shards []*replicatedShard, getURL func(shardIndex int) string) *ringResharder {
	weights := []int{1, 1, 1, 0}
	return &ringResharder{shards: shards, getURL: getURL, plannedWeights: weights, oldWeights: weights, newWeights: weights}
}

func (r *ringResharder) getDatabaseCount() int { return 2 }

func (r *ringResharder) getConfig() string {
	r.configMutex.Lock()
	defer r.configMutex.Unlock()
	text := "shards:\n"
	for index, weight := range r.newWeights {
		if weight > 0 || r.oldWeights[index] > 0 {
			text += fmt.Sprintf("- {name: %s, url: '%s', weight: %d}\n", getShardName(index), r.getURL(index), weight)
		}
	}
	return text
}

func (r *ringResharder) setWeights(weights []int) {
	r.configMutex.Lock()
	defer r.configMutex.Unlock()
	r.oldWeights = r.newWeights
	r.newWeights = weights
}

func (r *ringResharder) getMoverFaults() []faultType {
	return []faultType{
		{name: "kill mover", needsMover: true, inject: func(c faultContext) {
			if c.job.plan.isLocal {
				c.job.command.Kill()
			} else {
				killProxy(c)
			}
		}},
		{name: "freeze mover", needsMover: true, inject: func(c faultContext) {
			if c.job.plan.isLocal {
				c.job.command.FreezeFor(c.duration) // it may have finished
			} else {
				freezeProxy(c)
			}
		}},
	}
}

// planReshard cycles through add, reweight and empty, and alternates the mover, so six rounds have every combination.
func (r *ringResharder) planReshard(random *rand.Rand, roundIndex int) reshardPlan {
	weights := slices.Clone(r.plannedWeights)
	memberIndexes := slices.DeleteFunc(random.Perm(len(weights)), func(index int) bool { return weights[index] == 0 })
	plan := reshardPlan{
		sourceIndex: memberIndexes[0], destinationIndex: memberIndexes[1], weights: weights,
		proxyIndex: random.IntN(proxyCount), isLocal: roundIndex%2 == 1,
		// --offline copies in the hold phase, which is otherwise too short for a failover to complete in.
		isOffline: random.IntN(5) == 0,
	}
	switch roundIndex % 3 {
	case 0:
		plan.description = "add"
		plan.destinationIndex = slices.Index(weights, 0)
		weights[plan.destinationIndex] = 1
	case 1:
		plan.description = "reweight"
		// The destination ends as the only shard of weight 2, so it gains keys from every other.
		if weights[plan.destinationIndex] == 2 {
			plan.destinationIndex = memberIndexes[2]
		}
		for _, index := range memberIndexes {
			weights[index] = 1
		}
		weights[plan.destinationIndex] = 2
	default:
		plan.description = "empty"
		weights[plan.sourceIndex] = 0
	}
	plan.description += fmt.Sprintf(", weights %v to %v, through proxy %d with %s", r.plannedWeights, weights, plan.proxyIndex, getReshardArguments(plan))
	r.plannedWeights = weights
	return plan
}

func getReshardArguments(plan reshardPlan) []string {
	args := []string{"reshard", "--yes", "--rate", strconv.Itoa(reshardRate)}
	if plan.isLocal {
		args = append(args, "--local")
	}
	if plan.isOffline {
		args = append(args, "--offline")
	}
	return args
}

func (r *ringResharder) startReshard(run *faultRun, plan reshardPlan) *reshardJob {
	r.setWeights(plan.weights)
	run.proxies.reloadConfigs()
	run.retryCheck("the preflight passes", func() error { return run.runCommand("reshard", "--dry-run") })
	r.startEpoch = r.readHeader(run, plan.sourceIndex).Epoch
	command := run.startCommand(run.proxies[plan.proxyIndex], getReshardArguments(plan)...)
	return startReshardJob(plan, command, func(job *reshardJob) {
		// Both shards have a poller, so that one that is frozen or deposed hides no phase.
		var pollers sync.WaitGroup
		defer pollers.Wait()
		for _, index := range []int{plan.sourceIndex, plan.destinationIndex} {
			pollers.Go(func() { r.pollPhase(job, r.shards[index]) })
		}
		defer command.Kill()
		exitCode := command.WaitForExit()
		run.report.logEvent("reshard exited with %d: %s", exitCode, getLastLines(command.Output(), 1))
	})
}

func (r *ringResharder) pollPhase(job *reshardJob, shard *replicatedShard) {
	var client *testserver.Client
	var server *testserver.Redis
	disconnect := func() {
		if client != nil {
			client.Close()
			client = nil
		}
	}
	defer disconnect()
	for ; job.command.Running(); time.Sleep(recordPollInterval) {
		if client == nil || server != shard.getPrimary() {
			disconnect()
			server = shard.getPrimary()
			client, _ = dialServer(server) // nil while the server is down
			continue
		}
		reply, err := client.Try("GET", placement.RecordKey)
		if err != nil {
			disconnect()
			continue
		}
		header, err := placement.ParseHeader(reply.Text())
		if err == nil && header.Epoch > r.startEpoch && header.Phase != placement.Stable {
			job.hasBegun.Store(true)
			job.advancePhase(recordPhases[header.Phase])
		}
	}
}

func (r *ringResharder) readHeader(run *faultRun, shardIndex int) placement.Header {
	header, err := placement.ParseHeader(runOnServer(run.t, r.shards[shardIndex].getPrimary(), "GET", placement.RecordKey).Text())
	run.report.addViolation(err)
	return header
}

// getStablePlacement returns the digest of the placement in force, if all shards that own keys have the same stable record.
func (r *ringResharder) getStablePlacement(run *faultRun) (string, error) {
	var headers []placement.Header
	for index := range r.shards {
		headers = append(headers, r.readHeader(run, index))
	}
	newest := slices.MaxFunc(headers, placement.Header.Compare)
	weights := r.oldWeights
	if newest.Placement == r.getConfiguredPlacement(run) {
		weights = r.newWeights
	}
	for index, header := range headers {
		if weights[index] > 0 && (header.Phase != placement.Stable || header.Compare(newest) != 0) {
			return "", fmt.Errorf("shard %s has the record %q, and the newest is %q", getShardName(index), strings.TrimSpace(header.String()), strings.TrimSpace(newest.String()))
		}
	}
	return newest.Placement, nil
}

func (r *ringResharder) getConfiguredPlacement(run *faultRun) string {
	return parseConfig(run.t, r.getConfig()).RingSpec().Digest()
}

func (r *ringResharder) verifyPlacement(run *faultRun) error {
	_, err := r.getStablePlacement(run)
	return err
}

func (r *ringResharder) isConfigInForce(run *faultRun) bool {
	var digest string
	run.retryCheck("the placement is stable", func() (err error) {
		digest, err = r.getStablePlacement(run)
		return err
	})
	return digest == r.getConfiguredPlacement(run)
}

func (r *ringResharder) concludeReshard(run *faultRun, job *reshardJob) {
	isInForce := r.isConfigInForce(run)
	hasSucceeded := job.command.WaitForExit() == 0
	outcome := reshardNotStarted
	switch {
	case hasSucceeded && !isInForce:
		run.report.addViolation(fmt.Errorf("reshard exited with 0, but the new placement is not in force:\n%s", job.command.Output()))
		return
	case hasSucceeded:
		outcome = reshardDone
	case isInForce:
		outcome = reshardDoneByRescuer
	case job.hasBegun.Load():
		outcome = reshardRolledBack
	}
	run.report.logEvent("reshard outcome: %s", outcome)
	run.report.addCount(reshardSection, string(outcome), 1)
	if !isInForce {
		r.retryReshard(run)
	}
}

// retryReshard does what an operator would, and keeps the schedule independent of the outcome.
func (r *ringResharder) retryReshard(run *faultRun) {
	run.retryCheck("a reshard without faults succeeds", func() error { return run.runCommand("reshard", "--yes") })
	if !r.isConfigInForce(run) && !run.hasFailed() {
		run.report.addViolation(fmt.Errorf("the repeated reshard exited with 0, but the placement of this config is not in force:\n%s", r.getConfig()))
	}
	run.report.logEvent("repeated the reshard")
	run.report.addCount(reshardSection, string(reshardDoneOnRetry), 1)
}
