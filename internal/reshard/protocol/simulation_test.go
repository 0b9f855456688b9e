package protocol

import (
	"errors"
	"flag"
	"iter"
	"maps"
	"slices"
	"testing"

	"github.com/ringside-proxy/ringside/internal/placement"
)

var schedules = flag.Uint64("schedules", 400, "the number of schedules to simulate for each scenario")

const stepsPerSchedule = 1500

// process is a running actor.
type process struct {
	*actor
	// proxy is nil for a mover.
	proxy       *proxy
	resume      func() (struct{}, bool)
	kill        func()
	frozenUntil int
}

// simulation is one schedule of a scenario.
type simulation struct {
	*world
	scenario  scenario
	processes []*process
	// hasInjected is true once the scenario's fault has happened.
	hasInjected bool
	// backup is a copy of a shard's data, and formerURLs the config from before a change of URL.
	backup     *server
	formerURLs map[string]string
}

func (s *simulation) spawn(a *actor, body func()) *process {
	p := &process{actor: a}
	p.resume, p.kill = iter.Pull(func(yield func(struct{}) bool) {
		a.yield = yield
		body()
	})
	s.processes = append(s.processes, p)
	return p
}

func (s *simulation) spawnProxy(p *proxy) { s.spawn(p.actor, p.run).proxy = p }

func (s *simulation) spawnMover(a *actor, mayBegin bool) {
	s.spawn(a, func() { (&mover{actor: a}).run(mayBegin) })
}

func (s *simulation) getProxies() []*process {
	return slices.DeleteFunc(slices.Clone(s.processes), func(p *process) bool { return p.proxy == nil })
}

// simulate runs one schedule, then lets the faults end.
func simulate(sc scenario, seed uint64, disabled rule) *simulation {
	s := &simulation{world: newWorld(seed, disabled), scenario: sc}
	if sc.start != nil {
		sc.start(s)
	} else {
		s.fill()
		for range 2 {
			s.spawnProxy(newProxy(s.newActor(), s.configured))
		}
	}
	// Some schedules are calm enough to get far, and some stormy.
	calm := 10 << s.random.IntN(6)
	for ; s.step < stepsPerSchedule && s.failure == nil; s.step++ {
		s.takeStep(s.processes[s.random.IntN(len(s.processes))], calm)
	}
	for _, p := range s.processes {
		p.kill()
	}
	if s.failure == nil {
		s.heal()
	}
	return s
}

func (s *simulation) takeStep(p *process, calm int) {
	isCritical := p.proxy == nil && s.isNearDecision()
	hasMover := slices.ContainsFunc(s.processes, func(p *process) bool { return p.proxy == nil && p.frozenUntil <= s.step })
	switch {
	case s.scenario.start == nil && !hasMover && s.random.IntN(30) == 0:
		s.spawnMover(s.newActor(), true)
	case !s.hasInjected && s.scenario.inject != nil && (s.random.IntN(200) == 0 || isCritical && s.random.IntN(20) == 0):
		s.hasInjected = s.scenario.inject(s, p)
	case s.random.IntN(calm) == 0 || isCritical && s.random.IntN(24) == 0:
		s.injectCommonFault(p)
	case p.frozenUntil <= s.step:
		if _, isRunning := p.resume(); !isRunning {
			s.processes = slices.DeleteFunc(s.processes, func(other *process) bool { return other == p })
		}
	}
}

// isNearDecision is true in the few steps where a fault is hardest to survive.
func (s *simulation) isNearDecision() bool {
	var isHolding, isPastCopy bool
	for _, primary := range s.primaries {
		phase := primary.header.Phase
		isHolding = isHolding || phase.Holds()
		isPastCopy = isPastCopy || phase == placement.Sealed || phase == placement.Switch || phase == placement.Rollback
	}
	return isHolding && isPastCopy
}

// injectCommonFault causes one of the faults that every scenario has, any number of times.
func (s *simulation) injectCommonFault(p *process) {
	target := s.pickPrimary()
	kind := s.random.IntN(8)
	if s.scenario.start != nil {
		kind = 0 // a creator that is cut off leaves records that need `ringside forget`
	}
	switch kind {
	case 0, 1: // a frozen proxy, or a mover that will wake as a zombie
		p.frozenUntil = s.step + s.random.IntN(stepsPerSchedule/2)
	case 2:
		if p.proxy == nil {
			p.kill()
		}
	case 3: // a rescuer that wrongly takes the mover for dead, with the config and the network of any process
		rescuer := s.newActor()
		rescuer.config = maps.Clone(p.config)
		rescuer.unreachable = maps.Clone(p.unreachable)
		s.spawnMover(rescuer, false)
	case 4:
		if len(target.conns) > 0 {
			target.conns[s.random.IntN(len(target.conns))].closed = true
		}
	case 5:
		p.unreachable[target.name] = !p.unreachable[target.name]
		if p.proxy != nil && s.random.IntN(2) == 0 {
			clear(p.unreachable)
		}
	case 6: // a proxy gets the right URLs, in place of former ones
		if p.proxy != nil && s.formerURLs != nil {
			s.replaceProxy(p)
		}
	case 7: // the primary dies, and its replica lacks any number of the last writes
		target.contents = s.pickReplicatedState(target)
		target.unreplicated = nil
		target.runID += "+"
		target.closeConns()
	}
}

// replaceProxy stops a proxy in the middle of whatever it does, and starts one with the right URLs.
func (s *simulation) replaceProxy(p *process) {
	if !maps.Equal(p.config, s.urls) {
		p.kill()
		s.processes = slices.DeleteFunc(s.processes, func(other *process) bool { return other == p })
		s.spawnProxy(newProxy(s.newActor(), s.configured))
	}
}

func (s *simulation) pickReplicatedState(primary *server) contents {
	states := append(slices.Clone(primary.unreplicated), primary.contents)
	return states[s.random.IntN(len(states))]
}

// settle lets a proxy and rescuers work undisturbed.
func (s *simulation) settle(p *proxy) {
	p.yield = func(struct{}) bool { return true }
	p.dead = false
	clear(p.unreachable)
	for range 4 {
		rescuer := s.newActor()
		rescuer.config = p.config
		(&mover{actor: rescuer}).run(false)
		for _, name := range shardNames {
			p.reconciler.RequestRead(name)
		}
		for range 40 {
			s.step += 4
			p.reconcile()
		}
	}
}

// heal checks that a proxy, rescuers and, after a restore, `ringside adopt` bring every key back into service.
func (s *simulation) heal() {
	spec := s.configured
	if s.inForce != nil {
		spec = s.inForce.Current
	}
	for _, primary := range s.primaries {
		primary.isLeased = false
	}
	p := newProxy(s.newActor(), spec)
	s.settle(p)
	if s.adoptRestoredShard(p) {
		s.settle(p)
	}
	view := p.getView()
	if view == nil || view.Phase != placement.Stable {
		if view != nil || !s.scenario.mayLoseRecord {
			_, _, problem := p.reconciler.GetStage()
			s.fail("no stable record is followed: %v", problem)
		}
		return
	}
	for key := range keyCount {
		name := owner(view.Current, key)
		if !p.request(key, get) {
			s.fail("key %d is still out of service: %v", key, p.reconciler.GetRefusal(name))
		}
		for _, primary := range s.primaries {
			if primary.values[key] > 0 && primary.name != name && !primary.wasRestored {
				s.fail("key %d was left on shard %s", key, primary.name)
			}
		}
	}
	s.checkFormerServer(view)
}

// adoptRestoredShard does what an operator would, and reports whether there was a shard to adopt.
func (s *simulation) adoptRestoredShard(p *proxy) bool {
	for _, name := range shardNames {
		if _, isAdoptable := errors.AsType[placement.AdoptableError](p.reconciler.GetRefusal(name)); !isAdoptable {
			continue
		}
		// A destination can be promoted before any record has reached it.
		if !s.primaries[name].wasRestored && (s.primaries[name].record != nil || p.getView().Current.Position(name) >= 0) {
			s.fail("shard %s needs an operator: %v", name, p.reconciler.GetRefusal(name))
		}
		conns, readings := p.visit(shardNames)
		next, holders := readings.PlanAdoption(p.getView(), name)
		for _, holder := range append(holders, name) {
			p.swap(conns[holder], readings[holder].Header, next)
		}
		for key := range keyCount {
			s.isUnknown[key] = s.isUnknown[key] || owner(next.Current, key) == name
			if s.primaries[name].values[key] == stray {
				s.primaries[name].values[key] = 0
			}
		}
		return true
	}
	return false
}

// checkFormerServer checks that a proxy with the former URLs serves nothing from a deposed primary, once another has
// registered the new URL.
func (s *simulation) checkFormerServer(view *placement.Record) {
	if s.formerURLs == nil {
		return
	}
	a := s.newActor()
	a.config = s.formerURLs
	p := newProxy(a, view.Current)
	s.settle(p)
	for key := range keyCount {
		name := owner(view.Current, key)
		if s.formerURLs[name] != s.urls[name] && p.getView() != nil && p.request(key, get) {
			s.fail("key %d is served by the former server of shard %s", key, name)
		}
	}
}

func TestNothingIsLostOrResurrected(t *testing.T) {
	if testing.Short() {
		t.Skip("long, and has no goroutines to race")
	}
	for name, sc := range scenarios {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			reachedCounts := map[placement.Phase]uint64{}
			var injectedCount uint64
			for seed := range *schedules {
				s := simulate(sc, seed, allRules)
				if s.failure != nil {
					t.Fatalf("schedule %d: %v\n%s", seed, s.failure, s.describePrimaries())
				}
				for phase := range s.seen {
					reachedCounts[phase]++
				}
				if s.hasInjected {
					injectedCount++
				}
			}
			t.Logf("of %d schedules, %d had the scenario's fault, and those that reached each phase: %v", *schedules, injectedCount, reachedCounts)
			if sc.start != nil {
				return
			}
			for _, count := range []uint64{injectedCount, reachedCounts[placement.Sealed], reachedCounts[placement.Switch], reachedCounts[placement.Rollback]} {
				if count < *schedules/4 {
					t.Error("too few schedules had the fault or reached a decision")
				}
			}
		})
	}
}

func TestEachSafetyRuleIsNeeded(t *testing.T) {
	if testing.Short() {
		t.Skip("long, and has no goroutines to race")
	}
	const maxSchedules = 20000
	for disabled, name := range map[rule]string{
		ruleFence: "lost record", ruleGuardedWrites: "lost record", ruleReplicaWait: "lost record", ruleSealedPhase: "lost record",
		ruleClearing: "lost record", ruleWitness: "lost record, stale proxy",
		ruleReplicaIdentity: "deposed at its URL", ruleResidualKeys: "deposed at its URL", ruleFormerServer: "deposed at its URL",
		ruleConfirmation: "deposed behind a name", ruleLostVote: "deposed behind a name",
		ruleOldBackup: "restored backup", ruleNoReturn: "restored backup",
		ruleUnrecordedBackup: "backup without a record",
		ruleKnownEndpoint:    "wrong URL", ruleDeployment: "wrong URL",
		ruleKeyAudit:  "records evicted everywhere",
		ruleAllAnswer: "start with shards down", ruleCreationLease: "rival first starts",
	} {
		t.Run(string(disabled), func(t *testing.T) {
			t.Parallel()
			for seed := range uint64(maxSchedules) {
				if failure := simulate(scenarios[name], seed, disabled).failure; failure != nil {
					t.Logf("schedule %d: %v", seed, failure)
					return
				}
			}
			t.Errorf("no schedule of the scenario %q fails", name)
		})
	}
}
