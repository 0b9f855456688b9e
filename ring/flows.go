package ring

import (
	"reflect"
	"slices"
)

// Flows returns the names of the shards that may give keys, and of those that
// may take keys, when one placement replaces another. Where it cannot tell, it
// names them all.
func Flows(from, to *Ring) (givers, takers map[string]bool) {
	a, b := from.spec, to.spec
	a.Shards, b.Shards = nil, nil
	// The hash of twemproxy-modula depends on the shards.
	alike := reflect.DeepEqual(a, b) && a.Scheme != "twemproxy-modula"
	givers, takers = map[string]bool{}, map[string]bool{}
	note := func(old, next int) {
		if from.Name(old) != to.Name(next) {
			givers[from.Name(old)], takers[to.Name(next)] = true, true
		}
	}
	switch {
	case alike && from.slots != nil:
		for slot := range SlotCount {
			note(from.SlotOwner(slot), to.SlotOwner(slot))
		}
	case alike && from.circle != nil:
		// Between two neighbouring points of either circle, neither owner changes.
		for _, at := range slices.Concat(from.circle.points, to.circle.points) {
			note(from.circle.owner(at), to.circle.owner(at))
		}
	default:
		for _, shard := range from.spec.Shards {
			givers[shard.Name] = true
		}
		for _, shard := range to.spec.Shards {
			takers[shard.Name] = true
		}
	}
	return givers, takers
}
