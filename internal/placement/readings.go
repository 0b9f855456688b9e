package placement

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// Reading is what one shard said about its record.
type Reading struct {
	// Err is nil if the shard answered. Then Record is nil if Header is Missing.
	Err    error
	Header Header
	Record *Record
	// Leased is true if the record's mover or creator has shown life lately.
	Leased bool
	// Endpoint is the digest of the URL that was dialed, and Server is as in Identity.
	Endpoint, Server string
}

// Readings holds what shards said, by the names that the config gives them. Its
// methods do no I/O.
type Readings map[string]Reading

func (readings Readings) getSortedNames() []string { return slices.Sorted(maps.Keys(readings)) }

// Newest returns the record in force: the latest of the deployment that has the
// most shards. It is nil if no shard has a record.
func (readings Readings) Newest() (*Record, error) {
	shardCounts := map[string]int{}
	for _, reading := range readings {
		if reading.Record != nil {
			shardCounts[reading.Header.Deployment]++
		}
	}
	ids := slices.SortedFunc(maps.Keys(shardCounts), func(a, b string) int { return shardCounts[b] - shardCounts[a] })
	switch {
	case len(ids) == 0:
		return nil, nil
	case len(ids) > 1 && shardCounts[ids[0]] == shardCounts[ids[1]]:
		return nil, readings.describeTie()
	}
	return readings.getNewestOf(ids[0]), nil
}

func (readings Readings) describeTie() error {
	names := slices.DeleteFunc(readings.getSortedNames(), func(name string) bool { return readings[name].Record == nil })
	deployment := readings[names[0]].Header.Deployment
	other := slices.IndexFunc(names, func(name string) bool { return readings[name].Header.Deployment != deployment })
	return fmt.Errorf("shards %q and %q hold the records of different deployments, and none has more shards than the rest; "+
		"correct the URLs, or remove a record that is out of use with `ringside forget --shard URL`", names[0], names[other])
}

// getNewestOf returns the latest record of one deployment, or nil.
func (readings Readings) getNewestOf(deployment string) *Record {
	var newest Reading
	for _, reading := range readings {
		if reading.Record != nil && reading.Header.Deployment == deployment && reading.Header.Compare(newest.Header) > 0 {
			newest = reading
		}
	}
	return newest.Record
}

// ConfirmDeployment returns an error unless most of the evidence says that the config describes the record's
// deployment, and not that a wrong URL leads to it. The readings must cover the config. A shard that does not answer
// counts for the record if that lists its URL, and otherwise against it.
func (readings Readings) ConfirmDeployment(record *Record) error {
	// A silent shard that the record does not name is yet to be added, if the config reaches all that it does name.
	hasAllMembers := !slices.ContainsFunc(record.Members(), func(name string) bool {
		return readings[name].Header.Deployment != record.Deployment && !record.Identities[name].hasEndpoint(readings[name])
	})
	lead := 0
	doubt := errors.New("others hold the records of other deployments")
	for _, name := range readings.getSortedNames() {
		reading := readings[name]
		switch {
		case reading.Header.Deployment == record.Deployment:
			lead++
		case reading.Record != nil:
			lead--
		case reading.Answered():
		case record.isMember(name) && record.Identities[name].hasEndpoint(reading):
			lead++
		case record.isMember(name) || !hasAllMembers:
			lead--
			doubt = Blame(name, reading.Err)
		}
	}
	if lead > 0 {
		return nil
	}
	return fmt.Errorf("too few shards answer to tell whether the URLs lead to this config's deployment; "+
		"start the others or correct their URLs (`ringside check` lists them): %w", doubt)
}

// CheckAllAnswered returns an error unless every shard has answered. A first record needs that, since any shard that
// is silent may hold the record of an existing deployment.
func (readings Readings) CheckAllAnswered() error {
	for _, name := range readings.getSortedNames() {
		reading := readings[name]
		if errors.Is(reading.Err, ErrUnreadable) {
			return Blame(name, reading.Err)
		} else if !reading.Answered() {
			return fmt.Errorf("too few shards answer to tell where keys are: none of them has a placement record, and one is written only when all answer; "+
				"start the shard, correct its URL or remove it from the config (`ringside check` tests them): %w", Blame(name, reading.Err))
		}
	}
	return nil
}

// Behind returns the members to which anyone may copy the record, because they have lost it or hold an older one and
// there is no Mismatch. In an undecided phase there are none: its mover must notice the loss.
func (readings Readings) Behind(record *Record) (behind []string) {
	if !record.Phase.Decided() {
		return nil
	}
	for _, name := range record.Members() {
		reading, isRead := readings[name]
		if isRead && reading.Err == nil && reading.isOlderThan(record) && reading.Mismatch(record, name) == nil && !reading.HasResidualKeys(record, name) {
			behind = append(behind, name)
		}
	}
	return behind
}

// IsLatest reports whether fresh readings show that the record has no successor: none holds a later one, and a member
// holds this one, or else all members have answered and some hold an earlier one. That must be stable: a reshard
// may have reused the epochs of a record that every shard had lost.
func (readings Readings) IsLatest(record *Record) bool {
	hasWitness := false
	hasRecord := false
	answerCount := 0
	members := record.Members()
	for _, name := range members {
		reading, isRead := readings[name]
		if reading.Header.Deployment == record.Deployment && !reading.isOlderThan(record) {
			if reading.Header.Stamp != record.stamp {
				return false
			}
			hasWitness = true
		}
		hasRecord = hasRecord || reading.Record != nil
		if isRead && reading.Answered() && (reading.Record == nil || reading.Header.Deployment == record.Deployment && reading.Header.Phase == Stable) {
			answerCount++
		}
	}
	return hasWitness || hasRecord && answerCount == len(members) && !readings.isRestoredAsAWhole(record)
}

// isRestoredAsAWhole reports whether every member has gone back to before the record's last reshard: it has a record of
// that time, or has restarted with none.
func (readings Readings) isRestoredAsAWhole(record *Record) bool {
	return !slices.ContainsFunc(record.Members(), func(name string) bool {
		reading := readings[name]
		return !reading.HasRestartedWithoutRecord(record, name) && (reading.Record == nil || reading.Record.coversKeysOf(record))
	})
}

// AreAllLost reports whether every member of the record has answered, has no record, and may get this one.
func (readings Readings) AreAllLost(record *Record) bool {
	return !slices.ContainsFunc(record.Members(), func(name string) bool {
		reading, isRead := readings[name]
		return !isRead || reading.Record != nil || !reading.Answered() || reading.Mismatch(record, name) != nil
	})
}

// Spreading reports whether a stable record has yet to reach a shard: a member
// that is behind, or one that has not been told that the reshard is over.
func (readings Readings) Spreading(record *Record) bool {
	if record.Phase != Stable {
		return false
	}
	for name, reading := range readings {
		if reading.Header.Of(record.Deployment, name) && reading.Header.Phase != Stable {
			return true
		}
	}
	return len(readings.Behind(record)) > 0
}

// GetShardsWithResidualKeys returns the shards for which HasResidualKeys is true, in order of name.
func (readings Readings) GetShardsWithResidualKeys(record *Record) (names []string) {
	for name, reading := range readings {
		if reading.HasResidualKeys(record, name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// Abandoned reports whether the lease of a reshard's mover has run out on every
// shard that has the record.
func (readings Readings) Abandoned(record *Record) bool {
	leased, lapsed := readings.leases(record)
	return record.Phase != Stable && lapsed && !leased
}

func (readings Readings) leases(record *Record) (anyLeased, anyLapsed bool) {
	for _, reading := range readings {
		if reading.Err == nil && reading.Header.Stamp == record.stamp {
			anyLeased = anyLeased || reading.Leased
			anyLapsed = anyLapsed || !reading.Leased
		}
	}
	return anyLeased, anyLapsed
}
