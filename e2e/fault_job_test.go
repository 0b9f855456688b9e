package e2e

import (
	"sync"
	"sync/atomic"

	"github.com/ringside-proxy/ringside/internal/testserver"
)

// reshardPhase is a point in a reshard at which a fault can begin. The values are in order of time.
type reshardPhase int

const (
	phaseStart reshardPhase = iota
	phaseCopy
	phaseHold
	phaseSealed
	phaseSwitch
	phaseRollback
	phaseEnd
)

func (p reshardPhase) String() string {
	return [...]string{"start", "copy", "hold", "sealed", "switch", "rollback", "end"}[p]
}

type reshardOutcome string

const (
	reshardDone          reshardOutcome = "done"
	reshardDoneByRescuer reshardOutcome = "completed after the command failed"
	reshardRolledBack    reshardOutcome = "rolled back"
	reshardNotStarted    reshardOutcome = "not started"
	reshardDoneOnRetry   reshardOutcome = "done on a retry without faults"
)

type reshardPlan struct {
	description string
	// sourceIndex is a shard that loses keys, and destinationIndex another that gains some.
	sourceIndex      int
	destinationIndex int

	// The rest is for `ringside reshard`. It runs with the config of proxyIndex, and in that proxy unless isLocal.
	weights    []int
	proxyIndex int
	isLocal    bool
	isOffline  bool
}

// reshardJob is a running reshard.
type reshardJob struct {
	plan reshardPlan
	// command is nil for a Cluster.
	command  *testserver.Process
	finished chan struct{}
	// hasBegun is set once a shard has stored a record of this reshard.
	hasBegun atomic.Bool

	changed *sync.Cond
	phase   reshardPhase
}

// startReshardJob calls monitor in a goroutine, and ends the job when that returns.
func startReshardJob(plan reshardPlan, command *testserver.Process, monitor func(*reshardJob)) *reshardJob {
	job := &reshardJob{plan: plan, command: command, finished: make(chan struct{}), changed: sync.NewCond(&sync.Mutex{})}
	go func() {
		defer close(job.finished)
		defer job.advancePhase(phaseEnd)
		monitor(job)
	}()
	return job
}

func (j *reshardJob) advancePhase(phase reshardPhase) {
	j.changed.L.Lock()
	defer j.changed.L.Unlock()
	j.phase = max(j.phase, phase)
	j.changed.Broadcast()
}

// waitForPhase returns once the reshard is in phase or a later one.
func (j *reshardJob) waitForPhase(phase reshardPhase) {
	j.changed.L.Lock()
	defer j.changed.L.Unlock()
	for j.phase < phase {
		j.changed.Wait()
	}
}

func (j *reshardJob) getPhase() reshardPhase {
	j.changed.L.Lock()
	defer j.changed.L.Unlock()
	return j.phase
}
