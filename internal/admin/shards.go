package admin

import (
	"slices"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/internal/reshard"
	"github.com/ringside-proxy/ringside/internal/stats"
	"github.com/ringside-proxy/ringside/ring"
)

// member is a shard that the config or the placement in force names.
type member struct {
	name    string
	shard   *backend.Shard // nil if the config lacks it
	share   float64        // of the unpinned keys
	refusal string         // the error that its keys get although it may answer
}

// view returns the placement in force, which in front of a Cluster is empty.
func (s *Server) view() *placement.View {
	if keeper := s.proxy.Keeper(); keeper != nil {
		return keeper.View()
	}
	return &placement.View{}
}

// snapshot returns the proxy's figures, with what a replica has served counted for its shard.
func (s *Server) snapshot() *stats.Snapshot {
	now := s.proxy.Snapshot()
	for _, shard := range s.proxy.Fleet().Shards() {
		if served := now.Traffic[backend.ReplicaName(shard.Name)]; served != nil {
			now.Add(&stats.Snapshot{Traffic: map[string]*stats.Traffic{shard.Name: served}})
		}
	}
	return now
}

func (s *Server) progress() reshard.Progress {
	if s.reshard == nil {
		return reshard.Progress{}
	}
	return s.reshard.Progress()
}

// members lists the shards that own keys, and then those that only the config names.
func (s *Server) members(view *placement.View) (members []member) {
	fleet := s.proxy.Fleet()
	if cluster := fleet.Cluster(); cluster != nil {
		return clusterMembers(cluster.Topology())
	}
	if view.Settled && view.Ring != nil {
		for position, share := range view.Ring.Shares() {
			members = append(members, member{view.Names[position], view.Shards[position], share, view.Refusals[position]})
		}
	}
	for _, shard := range fleet.Shards() {
		if !slices.ContainsFunc(members, func(m member) bool { return m.name == shard.Name }) {
			members = append(members, member{name: shard.Name, shard: shard})
		}
	}
	return members
}

func clusterMembers(topology *backend.Topology) (members []member) {
	if topology == nil {
		return nil
	}
	for _, shard := range topology.Primaries {
		members = append(members, member{name: shard.Name, shard: shard})
	}
	for _, owner := range &topology.Owners {
		if owner >= 0 && int(owner) < len(members) {
			members[owner].share += 1.0 / ring.SlotCount
		}
	}
	return members
}

// The states of a shard.
const (
	StateUp      = "up"
	StateFailing = "failing" // its latest probe or request failed, but its breaker is still closed
	StateDown    = "down"    // its breaker is open
	StateRefused = "refused" // the placement does not let it serve
)

func (m member) state() (state, reason string) {
	switch {
	case m.shard != nil && m.shard.Down():
		return StateDown, m.shard.Reason()
	case m.shard == nil || m.refusal != "":
		return StateRefused, m.refusal
	case m.shard.Reason() != "":
		return StateFailing, m.shard.Reason()
	}
	return StateUp, ""
}
