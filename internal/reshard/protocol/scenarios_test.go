package protocol

import (
	"maps"
	"slices"

	"github.com/ringside-proxy/ringside/internal/placement"
)

// scenario is one kind of fault, which a schedule has once, among any number of the common ones.
type scenario struct {
	// start replaces the default of a filled deployment, two proxies and reshards.
	start func(*simulation)
	// inject is called at random steps, with any process, until it reports that the fault has happened.
	inject func(*simulation, *process) bool
	// mayLoseRecord allows an end with no record and no key served.
	mayLoseRecord bool
}

var scenarios = map[string]scenario{
	"lost record":                {inject: loseRecord},
	"lost record, stale proxy":   {inject: loseRecordAtStaleProxy},
	"deposed at its URL":         {inject: deposeAtURL},
	"deposed behind a name":      {inject: deposeBehindName},
	"restored backup":            {inject: restoreBackup},
	"backup without a record":    {inject: restoreUnrecordedBackup},
	"wrong URL":                  {inject: startProxyWithWrongURL},
	"records evicted everywhere": {inject: evictAllRecords, mayLoseRecord: true},
	"start with shards down":     {start: startWithShardsDown},
	"rival first starts":         {start: startRivals},
}

// letProxiesAct gives the proxies time to serve by what the shards hold.
func (s *simulation) letProxiesAct() {
	for _, p := range s.getProxies() {
		for range s.random.IntN(120) {
			if p.frozenUntil <= s.step {
				p.resume()
			}
		}
	}
}

// loseRecord evicts one shard's record. Near a decision that is the one furthest ahead, after proxies have acted on it.
func loseRecord(s *simulation, p *process) bool {
	target := s.pickPrimary()
	if s.isNearDecision() {
		target = s.getFurthestAhead()
		s.letProxiesAct()
		p.frozenUntil = s.step + s.random.IntN(stepsPerSchedule/4)
	} else if s.random.IntN(4) > 0 {
		return false
	}
	target.store(nil)
	return true
}

// loseRecordAtStaleProxy evicts the record of the one shard that a proxy reaches after it has missed a reshard.
func loseRecordAtStaleProxy(s *simulation, _ *process) bool {
	stale := s.getProxies()[0]
	view := stale.proxy.getView()
	if view == nil || view.Layout == s.inForce.Layout {
		stale.frozenUntil = stepsPerSchedule
		return false
	}
	target := s.pickPrimary()
	target.store(nil)
	stale.frozenUntil = 0
	for _, name := range shardNames {
		stale.unreachable[name] = name != target.name
	}
	return true
}

func (s *simulation) getFurthestAhead() *server {
	return s.primaries[slices.MaxFunc(shardNames, func(a, b string) int { return s.primaries[a].header.Compare(s.primaries[b].header) })]
}

// promoteReplica deposes a primary, which goes on serving its connections.
func (s *simulation) promoteReplica(deposed *server, state contents) *server {
	promoted := s.newServer(deposed.name, rolePrimary)
	promoted.contents = state
	deposed.role = roleDeposed
	deposed.unreplicated = nil
	s.primaries[deposed.name] = promoted
	return promoted
}

// deposeAtURL promotes a replica that has a URL of its own. Processes that are running keep the former URL.
func deposeAtURL(s *simulation, _ *process) bool {
	deposed := s.pickPrimary()
	deposed.hasLostReplica = true
	s.formerURLs = maps.Clone(s.urls)
	s.urls[deposed.name] = s.listen(s.promoteReplica(deposed, s.pickReplicatedState(deposed)))
	return true
}

// deposeBehindName moves a shard's name to a replica that the primary does not list, as on a managed service.
func deposeBehindName(s *simulation, _ *process) bool {
	deposed := s.pickPrimary()
	s.servers[s.urls[deposed.name]] = s.promoteReplica(deposed, deposed.contents)
	return true
}

// areProxiesCurrent reports whether every proxy follows the record that is furthest ahead.
func (s *simulation) areProxiesCurrent() bool {
	ahead := s.getFurthestAhead()
	return !slices.ContainsFunc(s.getProxies(), func(p *process) bool {
		view := p.proxy.getView()
		return view == nil || view.Header(ahead.name) != ahead.header
	})
}

// restoreBackup takes a backup, and at a later call restores it. It waits until the proxies are current: one that has
// missed a whole reshard finds its own record in the backup, and has nothing to tell it by until it reads another shard.
func restoreBackup(s *simulation, _ *process) bool {
	if s.backup == nil {
		source := s.pickPrimary()
		if source.record != nil && !source.header.Phase.Holds() {
			s.backup = &server{name: source.name, contents: source.contents}
		}
		return false
	}
	s.letProxiesAct()
	if !s.areProxiesCurrent() {
		return false
	}
	target := s.primaries[s.backup.name]
	target.restore(s.backup.contents)
	for key := range keyCount {
		s.isUnknown[key] = owner(target.record.Current, key) == target.name
	}
	return true
}

// restoreUnrecordedBackup restores, between reshards, a backup from before the first record.
func restoreUnrecordedBackup(s *simulation, _ *process) bool {
	owners := s.inForce.Current.Names()
	target := s.primaries[owners[s.random.IntN(len(owners))]]
	isResharding := slices.ContainsFunc(shardNames, func(name string) bool {
		return s.primaries[name].record != nil && s.primaries[name].header.Phase != placement.Stable
	})
	if isResharding || s.inForce.Layout == 0 {
		return false
	}
	for _, p := range s.processes {
		if p.proxy == nil {
			p.kill()
		}
	}
	for _, primary := range s.primaries {
		primary.unreplicated = nil
	}
	target.restore(contents{})
	return true
}

func (s *server) restore(backup contents) {
	s.contents = backup
	s.unreplicated = nil
	s.runID += "+"
	s.wasRestored = true
	s.closeConns()
}

// startProxyWithWrongURL starts a proxy that reaches an empty server or another deployment's, and only some shards.
func startProxyWithWrongURL(s *simulation, _ *process) bool {
	foreignURLs := map[string]string{}
	for _, name := range shardNames {
		foreignURLs[name] = s.listen(s.newServer(name, roleForeign))
	}
	a := s.newActor()
	if s.random.IntN(2) == 0 {
		s.newDeployment(foreignURLs, s.pickLayout().spec)
	}
	for _, name := range shardNames {
		a.unreachable[name] = s.random.IntN(3) == 0
	}
	name := s.pickName()
	a.config[name] = foreignURLs[name]
	s.spawnProxy(newProxy(a, s.configured))
	return true
}

// evictAllRecords deletes every record. Proxies may be behind only if the record is stable: in a reshard, nothing but
// their memory then tells its outcome.
func evictAllRecords(s *simulation, _ *process) bool {
	ahead := s.getFurthestAhead().record
	// A shard's own record is all that shows that it has missed a step, such as the clean-up.
	isUniform := !slices.ContainsFunc(shardNames, func(name string) bool {
		header := s.primaries[name].header
		isInReshard := !header.Missing() && header.Phase != placement.Stable
		return header != ahead.Header(name) && (isInReshard || slices.Contains(ahead.Members(), name))
	})
	if !isUniform || ahead.Phase != placement.Stable && !s.areProxiesCurrent() || ahead.Epoch == 1 {
		return false
	}
	for _, primary := range s.primaries {
		primary.store(nil)
		primary.unreplicated = nil
	}
	return true
}

// startWithShardsDown starts proxies whose config has another placement than the record, each cut off from some shards.
func startWithShardsDown(s *simulation) {
	s.fill()
	for range 3 {
		a := s.newActor()
		for _, name := range shardNames {
			a.unreachable[name] = s.random.IntN(2) == 0
		}
		s.spawnProxy(newProxy(a, s.pickLayout().spec))
	}
}

// startRivals starts proxies on empty shards, with different lists that all have shard b.
func startRivals(s *simulation) {
	for range 4 {
		a := s.newActor()
		spec := layouts()[s.random.IntN(3)].spec
		maps.DeleteFunc(a.config, func(name, _ string) bool { return spec.Position(name) < 0 })
		s.spawnProxy(newProxy(a, spec))
	}
}
