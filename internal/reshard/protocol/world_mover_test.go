package protocol

import (
	"fmt"
	"maps"
	"slices"

	"github.com/ringside-proxy/ringside/internal/placement"
)

// mover begins a reshard if the last has ended, and otherwise rescues that, whether or not its mover lives.
type mover struct {
	*actor
	conns      map[string]*conn
	isRescuing bool
}

func (m *mover) run(mayBegin bool) {
	var readings placement.Readings
	m.conns, readings = m.visit(shardNames)
	defer closeAll(m.conns)
	newest, _ := readings.Newest()
	if newest == nil {
		return
	}
	for name, reading := range readings {
		readings[name] = m.applyMutation(name, reading, newest)
	}
	id := fmt.Sprint(m.nextID())
	steps, _ := Rescue(newest, readings, nil, id)
	m.isRescuing = len(steps) > 0
	target := m.pickLayout().spec
	if mayBegin && !m.isRescuing && newest.Phase == placement.Stable && placement.Difference(newest.Current, target) != "" {
		steps, _ = Begin(newest, readings, target, nil, id)
	}
	for i, step := range steps {
		if m.disabled == ruleSealedPhase && (step.Record.Phase == placement.Sealed || step.Record.Copied) {
			steps[i+1].Expect = step.Expect
		} else if !m.take(step) {
			return
		}
	}
}

// each runs an operation on every shard, as if at once.
func (m *mover) each(names []string, operation func(*conn) bool) bool {
	ok := true
	for _, name := range m.shuffled(names) {
		ok = operation(m.conns[name]) && ok
	}
	return ok
}

func (m *mover) take(step Step) bool {
	record := step.Record
	switch step.Action {
	case Write:
		write := func(c *conn) bool { return m.swap(c, step.Expect[c.server.name], record) }
		first := min(1, len(step.Shards))
		return m.each(step.Shards[:first], write) && m.each(step.Shards[first:], write) && (record.Phase.Decided() || m.waitForReplicas(step))
	case Fence:
		return m.each(step.Shards, func(c *conn) bool { return m.fence(c, record) })
	case Clean:
		return m.disabled == ruleClearing && record.Phase == placement.Copy || m.each(step.Shards, func(c *conn) bool { return m.clean(c, record) })
	case Copy:
		return m.each(step.Shards, func(c *conn) bool {
			c.changed = map[int]bool{}
			return m.copy(c, record, slices.DeleteFunc(m.random.Perm(keyCount), func(key int) bool { return c.server.values[key] == 0 }))
		})
	case Finish:
		return m.each(step.Shards, func(c *conn) bool { return m.reach(c) && m.copy(c, record, slices.Sorted(maps.Keys(c.changed))) })
	case Settle:
		return m.each(step.Shards, func(c *conn) bool { return m.guarded(c, record) }) && m.waitForReplicas(step)
	case Confirm:
		return m.disabled == ruleConfirmation || m.each(step.Shards, m.confirmPrimary)
	}
	return true // proxies here learn only by polling
}

func (m *mover) guarded(c *conn, record *placement.Record) bool {
	return m.reach(c) && (m.disabled == ruleGuardedWrites || c.server.header == record.Header(c.server.name))
}

// waitForReplicas fails, until the shards are sealed, if a replica that the mover has seen is gone.
func (m *mover) waitForReplicas(step Step) bool {
	isStrict := !m.isRescuing && !step.Record.Phase.Decided() && step.Record.Phase != placement.Sealed && m.disabled != ruleReplicaIdentity
	return m.each(step.Shards, func(c *conn) bool { return m.wait(c) && (!isStrict || !c.server.hasLostReplica) })
}

func (m *mover) confirmPrimary(c *conn) bool { return m.reach(c) && m.servers[c.url] == c.server }

func (m *mover) wait(c *conn) bool {
	if !m.reach(c) {
		return false
	}
	if m.disabled != ruleReplicaWait {
		c.server.unreplicated = nil
	}
	return true
}

func (m *mover) fence(c *conn, record *placement.Record) bool {
	if !m.reach(c) {
		return false
	}
	stale := slices.DeleteFunc(slices.Clone(c.server.conns), func(other *conn) bool {
		return m.disabled == ruleFence || !record.Header(c.server.name).Fences(other.name)
	})
	if !m.guarded(c, record) {
		return false
	}
	for _, other := range stale {
		other.closed = true
	}
	return true
}

func (m *mover) clean(c *conn, record *placement.Record) bool {
	for key := range keyCount {
		if name := c.server.name; owner(*record.Other, key) == name && owner(record.Current, key) != name && !m.put(c, record, key, 0) {
			return false
		}
	}
	return true
}

func (m *mover) put(c *conn, record *placement.Record, key, value int) bool {
	if !m.guarded(c, record) {
		return false
	}
	c.server.change(func(c *contents) { c.values[key] = value })
	return true
}

func (m *mover) copy(source *conn, record *placement.Record, keys []int) bool {
	for _, key := range keys {
		to := owner(*record.Other, key)
		if owner(record.Current, key) != source.server.name || to == source.server.name {
			continue
		}
		if !m.reach(source) || !m.put(m.conns[to], record, key, source.server.values[key]) {
			return false
		}
	}
	return true
}
