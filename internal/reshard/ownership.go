package reshard

import (
	"fmt"
	"strconv"

	"github.com/ringside-proxy/ringside/internal/inventory"
	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/ring"
)

const singleDatabaseAdvice = "if clients use only database 0, set `single_database: true` on every proxy, and the other databases are left as they are"

// databaseSurvey has the estimated key counts of one database of one shard.
type databaseSurvey struct {
	site placement.Site
	db   int

	keyCount float64
	// movingCount is the keys that the shard owns and the reshard copies to another.
	movingCount float64
	// misplacedCount is the keys that the placement in force assigns to another shard.
	misplacedCount float64
	// deletedCount is the misplaced keys that the target assigns to this shard. The mover clears them without a copy.
	deletedCount     float64
	misplacedExample string
	// pinnedCount is the keys that a pin in force assigns to this shard.
	pinnedCount float64
}

// addKey counts a key that represents weight keys, and returns its destination if it moves.
func (s *databaseSurvey) addKey(current, target *ring.Ring, key []byte, weight float64) (destination string, moves bool) {
	name := s.site.Shard.Name
	from, to := current.Name(current.Locate(s.db, key)), target.Name(target.Locate(s.db, key))
	s.keyCount += weight
	if from != name {
		s.misplacedCount += weight
		if to == name {
			s.deletedCount += weight
		}
		if s.misplacedExample == "" {
			s.misplacedExample = inventory.Quote(key)
		}
		return "", false
	}
	if current.IsPinned(s.db, key) {
		s.pinnedCount += weight
	}
	if to != name {
		s.movingCount += weight
	}
	return to, to != name
}

// describeForcedOutcome states what a forced reshard does to the database.
func (s *databaseSurvey) describeForcedOutcome(discard bool) string {
	if discard {
		return fmt.Sprintf("a forced reshard deletes about %.0f of its %.0f keys", s.movingCount+s.deletedCount, s.keyCount)
	}
	return fmt.Sprintf("of its %.0f keys, a forced reshard moves about %.0f to other shards, deletes about %.0f and leaves the rest", s.keyCount, s.movingCount, s.deletedCount)
}

// checkOwnership refuses to change databases with keys that the placement in force may not have written.
// Clients of such keys look for them on a fixed server, or beside another key.
func (p *planner) checkOwnership() {
	givers, takers := ring.Flows(p.current, p.target)
	shares := p.current.Shares()
	positions := p.current.Spec().Positions()
	shardCounts := map[int]int{}
	for _, s := range p.surveys {
		shardCounts[s.db]++
	}
	for _, s := range p.surveys {
		name := s.site.Shard.Name
		position, inForce := positions[name]
		share := 0.0
		if inForce {
			share = shares[position]
		}
		// Without sharding, a key is on its owner only by chance.
		isUnsharded := s.db != 0 && s.misplacedCount > 0 && s.misplacedCount >= (1-share)/2*s.keyCount
		isUnattributed := s.db != 0 && shardCounts[s.db] == 1 && s.pinnedCount == 0 && !p.proxiedDatabases[s.db]
		outcome := s.describeForcedOutcome(p.options.Discard)
		switch {
		case inForce && !givers[name] && !takers[name]:
		case isUnsharded && s.deletedCount > 0:
			p.find(Fault, "database %d of shard %q appears to be another program's, and the reshard would delete about %.0f of its keys without a copy; %s. "+
				"Otherwise move that database to another server, or run `ringside check --repair` if the keys are this deployment's", s.db, name, s.deletedCount, singleDatabaseAdvice)
		case isUnsharded:
			p.find(Refusal, "database %d of shard %q appears to be another program's: it has keys that are not its own, such as %s; %s; %s",
				s.db, name, s.misplacedExample, outcome, singleDatabaseAdvice)
		case s.misplacedCount > 0:
			p.find(Refusal, "shard %q holds about %.0f keys that are not its own in database %d, such as %s; %s. If a script derives them from a declared key, "+
				"give both keys one tag first; otherwise move them with `ringside check --repair`, or empty the shard if it is new",
				name, s.misplacedCount, s.db, s.misplacedExample, outcome)
		case isUnattributed && s.movingCount > 0:
			p.find(Refusal, "database %d has keys only on shard %q and no proxy has it selected, so it may be another program's; %s. Force it if the database is this deployment's; %s",
				s.db, name, outcome, singleDatabaseAdvice)
		}
	}
}

// recordSurveys keeps the surveys of the databases that have keys.
func (p *planner) recordSurveys(surveys map[int]*databaseSurvey) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for _, s := range surveys {
		if s.keyCount > 0 {
			p.surveys = append(p.surveys, s)
		}
	}
}

// recordProxiedDatabases notes the databases that this deployment's data connections have selected.
func (p *planner) recordProxiedDatabases(clients []client) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for _, c := range clients {
		name, _ := placement.ParseClientName(c.name)
		if db, err := strconv.Atoi(c.db); err == nil && name.Deployment == p.record.Deployment && name.Shard != "" {
			p.proxiedDatabases[db] = true
		}
	}
}
