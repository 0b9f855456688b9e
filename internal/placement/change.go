package placement

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/ringside-proxy/ringside/ring"
)

// Target returns the placement that a config asks for, given the one in force.
// Slots that the config leaves unassigned stay where CLUSTER ADDSLOTS put them.
func Target(configured *ring.Ring, current *ring.Ring) ring.Spec {
	spec := configured.Spec()
	if configured.SlotMode() && current.SlotMode() {
		positions := map[string]int{}
		for position, shard := range spec.Shards {
			if shard.Weight > 0 {
				positions[shard.Name] = position
			}
		}
		spec = configured.FillSlots(func(slot int) int {
			if position, ok := positions[current.Name(current.SlotOwner(slot))]; ok {
				return position
			}
			return ring.Unassigned
		})
	}
	return spec.Compact()
}

// Difference describes the change from one placement to another, or returns ""
// if they are the same.
func Difference(from, to ring.Spec) string {
	if from.Digest() == to.Digest() {
		return ""
	}
	var changes []string
	if from.String() != to.String() {
		changes = append(changes, fmt.Sprintf("change from (%s) to (%s)", from, to))
	}
	before, after := from.Positions(), to.Positions()
	for _, shard := range to.Shards {
		if position, listed := before[shard.Name]; !listed {
			changes = append(changes, fmt.Sprintf("add shard %q", shard.Name))
		} else if old := from.Shards[position]; old.Weight != shard.Weight {
			changes = append(changes, fmt.Sprintf("reweight shard %q from %d to %d", shard.Name, old.Weight, shard.Weight))
		}
	}
	for _, shard := range from.Shards {
		if _, listed := after[shard.Name]; !listed {
			changes = append(changes, fmt.Sprintf("remove shard %q", shard.Name))
		}
	}
	if (ring.Spec{Pins: from.Pins}).Digest() != (ring.Spec{Pins: to.Pins}).Digest() {
		changes = append(changes, "change the pins")
	}
	const most = 8
	if len(changes) > most {
		changes = append(changes[:most], fmt.Sprintf("%d more", len(changes)-most))
	}
	return cmp.Or(strings.Join(changes, ", "), "change the shards' order, slots or hashed names")
}
