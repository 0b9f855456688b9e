package placement

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ringside-proxy/ringside/ring"
)

// AssignSlots gives shards to hash slots that have none, as CLUSTER ADDSLOTS
// does, and returns once the view shows them. Each shard is filled up to its
// share by weight before the next. Its errors read as Redis's do after "ERR ".
func (k *Keeper) AssignSlots(ctx context.Context, slots []int) error {
	v := k.View()
	spec, err := withSlots(v.Ring, slots)
	switch {
	case err != nil:
		return err
	case !v.Recorded:
		return errors.New("slots can be assigned only where there is a placement record; list them in the config")
	case v.Resharding:
		return errors.New("a reshard is running; assign the slots when it has ended")
	case slices.Contains(v.Shards, nil):
		return Blame(v.Names[slices.Index(v.Shards, nil)], errNotConfigured)
	}
	old := v.Record()
	record := Record{Deployment: old.Deployment, Epoch: old.Epoch + 1, Phase: Stable, Layout: old.Layout + 1, Current: spec, Identities: old.Identities}.Stamped()
	sites := Visit(ctx, v.Shards, old)
	defer sites.Close()
	for _, site := range sites {
		if site.Err != nil {
			return Blame(site.Shard.Name, site.Err)
		} else if site.Header != old.Header(site.Shard.Name) {
			return Blame(site.Shard.Name, ErrChanged)
		}
	}
	// No key changes its owner, so no connection needs fencing.
	if err := sites.ReplaceRecord(v.Names, record); err != nil {
		return err
	}
	for _, reader := range v.readers {
		reader.needsRead.Store(true)
	}
	for k.Refresh(); k.View().Epoch < record.Epoch; time.Sleep(time.Millisecond) {
		if err := cmp.Or(ctx.Err(), k.ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

func withSlots(current *ring.Ring, slots []int) (ring.Spec, error) {
	wanted := map[int]bool{}
	for _, slot := range slots {
		switch {
		case slot < 0 || slot >= ring.SlotCount || !current.SlotMode():
			return ring.Spec{}, errors.New("Invalid or out of range slot") //nolint:staticcheck // Redis's own words
		case current.SlotOwner(slot) != ring.Unassigned:
			return ring.Spec{}, fmt.Errorf("Slot %d is already busy", slot) //nolint:staticcheck // Redis's own words
		case wanted[slot]:
			return ring.Spec{}, fmt.Errorf("Slot %d specified multiple times", slot) //nolint:staticcheck // Redis's own words
		}
		wanted[slot] = true
	}
	if len(wanted) == 0 {
		return ring.Spec{}, errors.New("no slot was given")
	}
	byWeight := ring.Spec{Scheme: ring.SlotScheme}
	for _, shard := range current.Spec().Shards {
		byWeight.Shards = append(byWeight.Shards, ring.Shard{Name: shard.Name, Weight: shard.Weight})
	}
	ideal, err := ring.New(byWeight)
	if err != nil {
		return ring.Spec{}, err
	}
	room, held := ideal.Shares(), current.Shares()
	position := 0
	return current.FillSlots(func(slot int) int {
		if !wanted[slot] {
			return ring.Unassigned
		}
		// Shares are whole numbers of slots over a power of two, so they add exactly.
		for held[position] >= room[position] {
			position++
		}
		held[position] += 1.0 / ring.SlotCount
		return position
	}), nil
}
