package protocol

import (
	"fmt"
	"slices"

	"github.com/ringside-proxy/ringside/internal/placement"
)

// rescueLead puts a rescuer's epochs past the second hold, sealed, switch and stable
// that the mover before it could still write.
const rescueLead = 4

// Rescue returns the steps that end the reshard of the newest record, as far as
// the shards that answer allow. It is safe even if that reshard's mover lives.
// With nothing to do it returns no steps, and an error if that is for want of a shard.
func Rescue(newest *placement.Record, readings placement.Readings, lost []string, mover string) ([]Step, error) {
	if newest.Phase == placement.Stable {
		return deleteResidualKeys(newest, readings, mover), nil
	}
	record := *newest
	record.Copied = false
	record.Mover, record.Lost = mover, slices.Compact(slices.Sorted(slices.Values(slices.Concat(newest.Lost, lost))))
	t := tallyVotes(newest, readings, record.Members())
	shards := t.shards
	if len(shards) == 0 || t.absence != nil && newest.Phase.Decided() {
		return nil, t.absence // proxies spread a decided record themselves
	}
	record.Epoch += rescueLead
	first := 0
	switch {
	case t.decided != nil:
		record.Current, record.Other, record.Layout = t.decided.Current, t.decided.Other, t.decided.Layout
		return newScript(record, shards, readings).conclude(t.decided.Phase), nil
	case t.witness >= 0:
		// Taking over the witness first proves that the vote can no longer succeed.
		first = t.witness
	case t.absence != nil:
		return nil, fmt.Errorf("the outcome depends on a shard that does not answer: %w", t.absence)
	case t.restored >= 0:
		// Its copies are gone, and so is whatever it may have served by an outcome.
		first = t.restored
	case t.unsealed >= 0:
		first = t.unsealed
		record.Copied = true // in case a mover on a deposed primary wins the other shards
	case len(record.Lost) == len(newest.Lost):
		s := newScript(record, shards, readings)
		s.enter(placement.Sealed)
		s.switchOver()
		return s.conclude(placement.Switch), nil
	}
	// A shard given up just now may have been the only one to hold the copies.
	shards[0], shards[first] = shards[first], shards[0]
	s := newScript(record, shards, readings)
	s.enter(placement.Hold)
	s.record.Copied = false
	return s.conclude(placement.Rollback), nil
}

// tally is what the members' records say about the outcome of a reshard. Its indexes are into shards, or -1.
type tally struct {
	// shards are the members that can take part, and absence says why another cannot.
	shards  []string
	absence error
	decided *placement.Record
	// witness lacks the Copied record, and so proves that no shard has been sealed.
	witness int
	// unsealed has that record and no vote. This proves nothing, since a failover can lose the vote.
	unsealed int
	// restored has lost its data, or has that of a backup.
	restored int
}

func tallyVotes(newest *placement.Record, readings placement.Readings, members []string) tally {
	t := tally{witness: -1, unsealed: -1, restored: -1}
	isPastCopy := newest.Phase == placement.Sealed || newest.Copied
	for _, name := range members {
		if err := Unusable(newest, readings, name); err != nil {
			t.absence = placement.Blame(name, err)
			continue
		}
		index := len(t.shards)
		t.shards = append(t.shards, name)
		seen := readings[name].Record
		isOfReshard := seen != nil && seen.Began == newest.Began
		switch {
		case readings[name].HasRestartedWithoutRecord(newest, name):
			t.restored = index
		case seen == nil:
		case isOfReshard && seen.Phase.Decided():
			t.decided = seen
		case isOfReshard && seen.Phase == placement.Sealed:
		case isOfReshard && seen.Copied:
			t.unsealed = pickFirst(t.unsealed, index)
		case isPastCopy && (!isOfReshard || seen.Phase == placement.Copy):
			t.restored = index
		default:
			t.witness = pickFirst(t.witness, index)
		}
	}
	return t
}

func pickFirst(earlier, index int) int {
	if earlier >= 0 {
		return earlier
	}
	return index
}

// deleteResidualKeys returns the steps that bring shards which have missed the end of a reshard up to the stable record,
// or nil if there are none. Shards that store different records need one call each.
func deleteResidualKeys(stable *placement.Record, readings placement.Readings, mover string) []Step {
	shards := readings.GetShardsWithResidualKeys(stable)
	if len(shards) == 0 {
		return nil
	}
	first := readings[shards[0]]
	shards = slices.DeleteFunc(shards, func(name string) bool { return readings[name].Header.Stamp != first.Header.Stamp })
	s := newScript(*first.Record, shards, readings)
	if first.Record.Layout == stable.Layout {
		s.steps = []Step{{Action: Clean, Record: first.Record, Shards: shards}}
	} else {
		s.record.Mover = mover
		s.record.Copied = false
		s.switchOver()
		s.enter(placement.Switch, Clean)
	}
	return append(s.steps, Step{Write, stable, shards, s.headers}, Step{Action: Settle, Record: stable, Shards: shards})
}
