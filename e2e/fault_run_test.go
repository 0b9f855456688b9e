package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ringside-proxy/ringside/internal/testserver"
)

const (
	// minRoundCount lets the shortest run combine each kind of reshard with each kind of mover.
	minRoundCount = 6
	// maxCoverageRoundCount bounds the rounds that are added because the run is still vacuous.
	maxCoverageRoundCount = 30
	// slowCheckThreshold is the wait above which a check appears in the printed schedule.
	slowCheckThreshold = 500 * time.Millisecond
)

// workload is client traffic together with its oracle. It reports wrong replies to faultReport.addViolation.
type workload interface {
	// runClient sends paced traffic through one proxy until ctx ends.
	runClient(ctx context.Context, proxy *faultProxy, random *rand.Rand)
	// verifyService returns nil if every proxy serves all of the workload's data. It is retried after each round's faults.
	verifyService() error
	// verifyCompleteness returns nil once the checks that requiresCompleteness enables have passed in this round. It is retried too.
	verifyCompleteness() error
}

// faultRun is the suite's run on one topology.
type faultRun struct {
	t         *testing.T
	program   string
	topology  topology
	proxies   proxySet
	workloads []workload
	report    *faultReport
	gate      workloadGate
	// faultFreeSince is nil from the start of a round until the deployment has recovered.
	faultFreeSince atomic.Pointer[time.Time]
}

func newFaultRun(t *testing.T, program string, topology topology) *faultRun {
	run := &faultRun{t: t, program: program, topology: topology, report: newFaultReport()}
	run.proxies = startProxySet(t, program, topology.getConfig)
	staticKeys := newStaticWorkload(run)
	run.workloads = []workload{
		staticKeys,
		newScanWorkload(run, staticKeys),
		newPubSubWorkload(run),
		newObjectWorkload(run, "counter", newCounterObject),
		newObjectWorkload(run, "register", newRegisterObject),
		newObjectWorkload(run, "queue", newQueueObject),
		newObjectWorkload(run, "stream", newStreamObject),
		newObjectWorkload(run, "transaction", newTransactionObject),
		newObjectWorkload(run, "script", newScriptObject),
	}
	return run
}

// requiresCompleteness reports whether a SCAN iteration or a message that began at startTime and has just been
// answered must be complete. Across a fault the proxy does not yet promise that, so only fault-free intervals count.
func (r *faultRun) requiresCompleteness(startTime time.Time) bool {
	since := r.faultFreeSince.Load()
	return since != nil && startTime.After(*since)
}

// runRounds runs until every fault type has been injected and duration has passed, or a round fails.
func (r *faultRun) runRounds(seed uint64, duration time.Duration) {
	defer r.printReport(seed)
	stopClients := r.startClients(seed)
	defer stopClients()
	r.verifyRecovery()
	schedule := newFaultSchedule(seed, r.topology)
	endTime := time.Now().Add(duration)
	for !r.hasFailed() {
		r.runRound(schedule.planRound())
		if schedule.roundCount < minRoundCount || time.Now().Before(endTime) {
			continue
		}
		err := r.report.checkCoverage(schedule.getFaultTypes())
		if err == nil || schedule.roundCount >= maxCoverageRoundCount {
			r.report.addViolation(err)
			return
		}
	}
}

func (r *faultRun) hasFailed() bool { return r.t.Failed() || r.report.hasViolations() }

func (r *faultRun) startClients(seed uint64) (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	var clients sync.WaitGroup
	for workloadIndex, load := range r.workloads {
		for _, proxy := range r.proxies {
			random := rand.New(rand.NewPCG(seed, uint64(1+workloadIndex*len(r.proxies)+proxy.index)))
			clients.Go(func() { load.runClient(ctx, proxy, random) })
		}
	}
	return func() {
		cancel()
		clients.Wait()
	}
}

func (r *faultRun) runRound(round roundPlan) {
	r.report.logEvent("%s", round)
	r.faultFreeSince.Store(nil)
	job := r.topology.startReshard(r, round.reshard)
	var injections sync.WaitGroup
	for _, fault := range round.faults {
		injections.Go(func() { r.injectFault(fault, job) })
	}
	injections.Wait()
	<-job.finished
	if r.hasFailed() {
		return
	}
	// Recovery must not depend on the repairs below: an old primary is still dead or writable here.
	r.verifyLiveness()
	if r.hasFailed() {
		return
	}
	r.topology.concludeReshard(r, job)
	r.topology.restoreReplicas()
	r.report.logEvent("restored the replicas")
	r.report.addViolation(r.proxies.verifyNoPanic())
	r.verifyRecovery()
}

func (r *faultRun) injectFault(fault plannedFault, job *reshardJob) {
	job.waitForPhase(fault.phase)
	time.Sleep(fault.delay)
	phase := job.getPhase()
	if fault.needsMover && phase == phaseEnd {
		r.report.logEvent("skipped after the reshard's end: %s", fault)
		return
	}
	r.report.logEvent("begin in phase %s: %s", phase, fault)
	fault.inject(faultContext{run: r, job: job, plannedFault: fault})
	r.report.logEvent("end: %s", fault.name)
	r.report.addCount(faultSection, fault.name, 1)
	r.report.addCount(phaseSection, phase.String(), 1)
}

func (r *faultRun) verifyLiveness() {
	r.retryCheck("the placement is stable", func() error { return r.topology.verifyPlacement(r) })
	r.verifyWorkloads("every key is served", workload.verifyService)
	r.retryCheck("check --full passes", func() error { return r.runCommand("check", "--full") })
}

// verifyRecovery starts a fault-free interval, and extends it until the completeness checks have run.
func (r *faultRun) verifyRecovery() {
	r.verifyWorkloads("every key is served", workload.verifyService)
	r.faultFreeSince.Store(new(time.Now()))
	r.verifyWorkloads("results are complete without faults", workload.verifyCompleteness)
}

func (r *faultRun) verifyWorkloads(description string, verify func(workload) error) {
	for _, load := range r.workloads {
		r.retryCheck(description, func() error { return verify(load) })
	}
}

// retryCheck adds a violation unless check returns nil within the timeout. After any failure it does nothing.
func (r *faultRun) retryCheck(description string, check func() error) {
	startTime := time.Now()
	for !r.hasFailed() {
		err := check()
		if err == nil {
			if elapsed := time.Since(startTime); elapsed > slowCheckThreshold {
				r.report.logEvent("waited %s until %s", elapsed.Round(time.Millisecond), description)
			}
			return
		}
		if time.Since(startTime) > testserver.Patience {
			r.report.addViolation(fmt.Errorf("liveness: expected within %s that %s: %w", testserver.Patience, description, err))
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// startCommand runs a ringside command with the config of a proxy.
func (r *faultRun) startCommand(proxy *faultProxy, args ...string) *testserver.Process {
	return testserver.StartCommand(r.t, r.program, append(args, "-c", proxy.configFile)...)
}

func (r *faultRun) runCommand(args ...string) error {
	command := r.startCommand(r.proxies[0], args...)
	exitCode := command.WaitForExit()
	if exitCode != 0 {
		return fmt.Errorf("ringside %s exited with %d:\n%s", args, exitCode, command.Output())
	}
	return nil
}

func (r *faultRun) printReport(seed uint64) {
	r.t.Logf("seed %d, totals:\n%s", seed, r.report.formatTotals())
	if r.hasFailed() {
		r.t.Errorf("failed with -fault-seed %d\n%s\n%s", seed, r.report.formatFailure(), r.proxies.formatLogTails())
	}
}

// waitForTick sleeps for interval, and reports whether ctx is still active.
func waitForTick(ctx context.Context, interval time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(interval):
		return true
	}
}
