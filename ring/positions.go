package ring

import "fmt"

// GetHashedPosition returns the number that a Jedis scheme hashes for the Positional shard at index.
func (s Spec) GetHashedPosition(index int) int { return index + s.Shards[index].Gap }

// ValidatePositions returns an error if a shard is Positional in both placements
// with different positions, as after the deletion of an earlier line of the list.
// Nearly all of that shard's keys would change their owner.
func ValidatePositions(current, target Spec) error {
	indexes := current.Positions()
	for index, shard := range target.Shards {
		currentIndex, listed := indexes[shard.Name]
		if !listed || !shard.Positional || !current.Shards[currentIndex].Positional {
			continue
		}
		from, to := current.GetHashedPosition(currentIndex), target.GetHashedPosition(index)
		if from != to {
			return fmt.Errorf("shard %q is hashed by its position, which the config changes from %d to %d, so nearly all its keys would change shards; "+
				"keep the order of the list, add shards at its end, and after deleting a line set `position: %d` on this shard", shard.Name, from, to, from)
		}
	}
	return nil
}
