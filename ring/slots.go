package ring

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// SlotCount is the number of hash slots in a Redis Cluster.
const SlotCount = 16384

// noSlots is the list of a shard that has none, where slots are listed at all.
const noSlots = "none"

// Slot returns a key's hash slot, as CLUSTER KEYSLOT does.
func Slot(key []byte) int { return int(crc16(firstTag(key, '{', '}')) % SlotCount) }

// SlotMode reports whether keys are placed by hash slot.
func (r *Ring) SlotMode() bool { return r.slots != nil }

// SlotOwner returns the position of a slot's shard. It is Unassigned if the
// slot has none, or outside slot mode.
func (r *Ring) SlotOwner(slot int) int {
	if r.slots == nil {
		return Unassigned
	}
	return int(r.slots[slot])
}

// SlotRange is the slots from First to Last, both included.
type SlotRange struct{ First, Last int }

// ParseSlots reads a list such as "0-5460,6000", or "none".
func ParseSlots(list string) ([]SlotRange, error) {
	var ranges []SlotRange
	if strings.EqualFold(list, noSlots) {
		return nil, nil
	}
	for _, item := range strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' }) {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.Atoi(from)
		last, lastErr := strconv.Atoi(to)
		if firstErr != nil || lastErr != nil || first > last || last >= SlotCount {
			return nil, fmt.Errorf("%q is not a slot or a range of slots; write them like 0-5460,6000, from 0 to %d", item, SlotCount-1)
		}
		ranges = append(ranges, SlotRange{first, last})
	}
	return ranges, nil
}

func buildSlots(r *Ring) { r.slots, _ = slotTable(r.spec.Shards) } // Normalize has checked the lists

func slotTable(shards []Shard) (*[SlotCount]int16, error) {
	table := new([SlotCount]int16)
	if !slices.ContainsFunc(shards, func(shard Shard) bool { return shard.Slots != "" }) {
		list, total := members(shards)
		slot, weight := 0, int64(0)
		for _, m := range list {
			// Rounded to the nearest, which gives redis-cli's ranges.
			weight += int64(m.Weight)
			for end := int((2*weight*SlotCount/int64(total) + 1) / 2); slot < end; slot++ {
				table[slot] = int16(m.position)
			}
		}
		return table, nil
	}
	for slot := range table {
		table[slot] = Unassigned
	}
	for i, shard := range shards {
		ranges, err := ParseSlots(shard.Slots)
		if err != nil {
			return nil, fmt.Errorf("shards[%d].slots: %w", i, err)
		}
		if shard.Weight == 0 && len(ranges) > 0 {
			return nil, fmt.Errorf("shards[%d].slots: a shard of weight 0 holds no slots; list them under another shard", i)
		}
		for _, span := range ranges {
			for slot := span.First; slot <= span.Last; slot++ {
				if table[slot] != Unassigned {
					return nil, fmt.Errorf("shards[%d].slots: slot %d is already listed under shards[%d]; list each slot once", i, slot, table[slot])
				}
				table[slot] = int16(i)
			}
		}
	}
	return table, nil
}

// setSlots spells the table as each shard's list.
func (s *Spec) setSlots(table *[SlotCount]int16) {
	lists := make([][]string, len(s.Shards))
	for first, last := 0, 0; first < SlotCount; first = last + 1 {
		for last = first; last+1 < SlotCount && table[last+1] == table[first]; {
			last++
		}
		item := strconv.Itoa(first)
		if last > first {
			item += "-" + strconv.Itoa(last)
		}
		if owner := table[first]; owner != Unassigned {
			lists[owner] = append(lists[owner], item)
		}
	}
	for i, list := range lists {
		if s.Shards[i].Slots = strings.Join(list, ","); len(list) == 0 {
			s.Shards[i].Slots = noSlots
		}
	}
}

// FillSlots returns the Spec of a ring in slot mode with more of its slots
// assigned. It asks owner for the position to give each unassigned slot, which
// may be Unassigned.
func (r *Ring) FillSlots(owner func(slot int) int) Spec {
	spec, table := r.spec, *r.slots
	for slot := range table {
		if table[slot] == Unassigned {
			table[slot] = int16(owner(slot))
		}
	}
	if table != *r.slots {
		spec.Shards = slices.Clone(spec.Shards)
		spec.setSlots(&table)
	}
	return spec
}
