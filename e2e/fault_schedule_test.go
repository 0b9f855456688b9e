package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/ringside-proxy/ringside/internal/testserver"
)

// faultType is one way to disturb a deployment. inject returns when the fault has ended.
type faultType struct {
	name   string
	inject func(faultContext)
	// needsMover skips the fault if an earlier one has ended the reshard.
	needsMover bool
}

// plannedFault is a fault with every random choice made, so that a seed fixes the schedule.
type plannedFault struct {
	faultType
	// The fault begins delay after the reshard has reached phase.
	phase reshardPhase
	delay time.Duration
	// duration is how long a process stays frozen or dead.
	duration time.Duration
	// A fault uses one of these; target describes it.
	shardIndex int
	proxyIndex int
	target     string
}

func (f plannedFault) String() string {
	return fmt.Sprintf("%s [%s, at %s+%s, duration %s]", f.name, f.target, f.phase, f.delay, f.duration)
}

// faultContext is the argument of faultType.inject.
type faultContext struct {
	plannedFault
	run *faultRun
	job *reshardJob
}

func (c faultContext) getProxy() *faultProxy { return c.run.proxies[c.proxyIndex] }

// freezeProcess suspends process, which no other fault may stop meanwhile.
func (c faultContext) freezeProcess(process *testserver.Process) {
	if !process.FreezeFor(c.duration) {
		c.run.report.addViolation(fmt.Errorf("%s: the process has exited:\n%s", c.name, getLastLines(process.Output(), logTailLineCount)))
	}
}

// roundPlan is one reshard and the faults that overlap it.
type roundPlan struct {
	number  int
	reshard reshardPlan
	faults  []plannedFault
}

func (p roundPlan) String() string {
	lines := []string{fmt.Sprintf("round %d: %s", p.number, p.reshard.description)}
	for _, fault := range p.faults {
		lines = append(lines, "    planned: "+fault.String())
	}
	return strings.Join(lines, "\n")
}

// faultSampler samples without replacement, so that every type is used before any is repeated.
type faultSampler struct {
	types     []faultType
	remaining []int
}

func (s *faultSampler) sampleType(random *rand.Rand) faultType {
	if len(s.remaining) == 0 {
		s.remaining = random.Perm(len(s.types))
	}
	index := s.remaining[0]
	s.remaining = s.remaining[1:]
	return s.types[index]
}

// faultSchedule generates rounds. They depend on the seed only, never on the outcome of an earlier round.
type faultSchedule struct {
	random        *rand.Rand
	topology      topology
	shardFaults   faultSampler
	processFaults faultSampler
	roundCount    int
}

func newFaultSchedule(seed uint64, topology topology) *faultSchedule {
	return &faultSchedule{
		random:        rand.New(rand.NewPCG(seed, 0)),
		topology:      topology,
		shardFaults:   faultSampler{types: topology.getShardFaults()},
		processFaults: faultSampler{types: slices.Concat(proxyFaults, topology.getMoverFaults())},
	}
}

func (s *faultSchedule) getFaultTypes() []faultType {
	return slices.Concat(s.shardFaults.types, s.processFaults.types)
}

func (s *faultSchedule) planRound() roundPlan {
	round := roundPlan{number: s.roundCount + 1, reshard: s.topology.planReshard(s.random, s.roundCount)}
	s.roundCount++
	// No fault begins before this phase. With independent phases, an early fault would end most reshards before a late one.
	roundPhase := s.samplePhase()
	// A shard gets at most one fault in a round, since it has no replica from a failover until the round ends.
	shardIndexes := []int{round.reshard.sourceIndex, round.reshard.destinationIndex}
	roles := []string{"source", "destination"}
	shardFaultCount := 1 + s.random.IntN(3)/2
	for _, index := range s.random.Perm(len(roles))[:shardFaultCount] {
		fault := s.planFault(&s.shardFaults, roundPhase)
		fault.shardIndex = shardIndexes[index]
		fault.target = roles[index] + " " + getShardName(fault.shardIndex)
		round.faults = append(round.faults, fault)
	}
	for range 1 + s.random.IntN(2) {
		fault := s.planFault(&s.processFaults, roundPhase)
		fault.proxyIndex = s.random.IntN(proxyCount)
		fault.target = fmt.Sprint("proxy ", fault.proxyIndex)
		if fault.needsMover {
			fault.proxyIndex = round.reshard.proxyIndex
			fault.target = "mover"
		}
		round.faults = append(round.faults, fault)
	}
	return round
}

func (s *faultSchedule) planFault(sampler *faultSampler, roundPhase reshardPhase) plannedFault {
	fault := plannedFault{
		faultType: sampler.sampleType(s.random),
		phase:     roundPhase,
		// The range spans the proxies' timeout and the mover's lease.
		duration: time.Duration(100+s.random.IntN(1500)) * time.Millisecond,
	}
	if s.random.IntN(3) == 0 {
		fault.phase = max(roundPhase, s.samplePhase())
	}
	// Hold and sealed can be over within milliseconds.
	if fault.phase != phaseHold && fault.phase != phaseSealed {
		fault.delay = time.Duration(s.random.IntN(250)) * time.Millisecond
	}
	return fault
}

func (s *faultSchedule) samplePhase() reshardPhase {
	phases := []reshardPhase{phaseStart, phaseCopy, phaseCopy, phaseCopy, phaseHold, phaseHold, phaseSealed, phaseSwitch}
	return phases[s.random.IntN(len(phases))]
}
