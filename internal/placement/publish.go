package placement

import (
	"errors"
	"slices"

	"github.com/ringside-proxy/ringside/ring"
)

// refusalCode starts the error reply for keys that the placement does not let through.
const refusalCode = "ERR placement: "

var errNotConfigured = errors.New("the placement record gives it keys, but the config lacks it; list it under that name (with weight 0 until `ringside reshard` has emptied it)")

// pendingChange remembers the Difference between two rings.
type pendingChange struct {
	from, to *ring.Ring
	text     string
}

func (p *pendingChange) between(from, to *ring.Ring) string {
	if p.from != from || p.to != to {
		*p = pendingChange{from, to, Difference(from.Spec(), Target(to, from))}
	}
	return p.text
}

// publish makes a new View if anything in it has changed.
func (d *driver) publish() {
	v := &View{Ring: d.applied.ring, Phase: Stable, config: d.applied.digest}
	stage, record, problem := d.reconciler.GetStage()
	d.buildRings(stage, record)
	switch stage {
	case Discovering:
	case Refusing:
		v.Problem = problem.Error()
	case Following:
		v.Ring = d.held.current
		v.held = d.held
		v.Epoch, v.Phase, v.Layout = record.Epoch, record.Phase, record.Layout
		v.Ready = true
		v.Recorded = true
		v.Resharding = record.Phase != Stable
		v.Holding = record.Phase.Holds()
	case Unrecorded:
		v.Ring = d.unrecorded
		v.Ready = true
	}
	v.Settled = stage != Discovering
	old := d.keeper.View()
	v.Pending, v.Names = d.pending.between(v.Ring, d.applied.ring), v.Ring.Spec().Names()
	for _, name := range v.Names {
		d.addShard(v, name)
	}
	if old != nil {
		if v.Fence = old.Fence; v.held != old.held || v.config != old.config || v.Ready != old.Ready {
			v.Fence++
		}
		if v.sameAs(old) {
			return
		}
		d.report(old, v)
	}
	d.keeper.view.Store(v)
	for _, notify := range *d.keeper.listeners.Load() {
		notify()
	}
}

// buildRings brings held and unrecorded in line with the reconciler.
func (d *driver) buildRings(stage Stage, record *Record) {
	if stage != Unrecorded {
		d.unrecorded = nil
	} else if d.unrecorded == nil {
		d.unrecorded = d.applied.ring // a later config's placement is only reported
	}
	switch {
	case record == nil:
		d.held = nil
	case d.held == nil:
		d.held = newHolding(record, d.applied.ring)
	case d.held.record.stamp != record.stamp:
		d.held = newHolding(record, append(d.held.rings(), d.applied.ring)...)
	}
}

func (d *driver) addShard(v *View, name string) {
	reader := d.readers[name]
	if reader == nil {
		reader = new(shardReader)
	}
	refusal := ""
	if v.Problem != "" {
		refusal = refusalCode + v.Problem
	} else if err := d.reconciler.GetRefusal(name); err != nil {
		refusal = refusalCode + Blame(name, err).Error()
	}
	isExempt := d.reconciler.IsExempt(name)
	if isExempt && !reader.wasExempt {
		d.keeper.logger.Warn("the shard does not allow a placement record, so a wrong URL or placement may go unnoticed and resharding is off; allow GET, GETRANGE and SET on "+Prefix+"*, or set `placement.record: false`", "shard", name)
	}
	reader.wasExempt = isExempt
	v.Shards = append(v.Shards, reader.shard)
	v.Refusals = append(v.Refusals, refusal)
	v.readers = append(v.readers, reader)
	v.exempt = append(v.exempt, isExempt)
	v.scripting = append(v.scripting, reader.runsScripts != nil && *reader.runsScripts)
}

func (v *View) sameAs(old *View) bool {
	return v.Fence == old.Fence && v.Ring == old.Ring && v.Settled == old.Settled && v.Pending == old.Pending &&
		slices.Equal(v.Shards, old.Shards) && slices.Equal(v.Refusals, old.Refusals) &&
		slices.Equal(v.exempt, old.exempt) && slices.Equal(v.scripting, old.scripting)
}

func (d *driver) report(old, v *View) {
	if v.Problem != "" && v.Problem != old.Problem {
		d.keeper.logger.Error("serving no keys", "reason", v.Problem)
	}
	for _, refusal := range v.Refusals {
		if refusal != "" && v.Problem == "" && !slices.Contains(old.Refusals, refusal) {
			d.keeper.logger.Error("refusing a shard's keys", "reason", refusal[len(refusalCode):])
		}
	}
	if v.held != old.held && v.Recorded {
		d.keeper.logger.Info("following the placement record", "epoch", v.Epoch, "phase", v.Phase, "shards", len(v.Names))
	}
	if v.Pending != "" && v.Pending != old.Pending {
		fix := "run `ringside reshard` to apply it"
		if !v.Recorded {
			fix = "without a record it applies at the next start, and no key is moved"
		}
		d.keeper.logger.Warn("the config's placement is not in force; "+fix, "change", v.Pending)
	}
}
