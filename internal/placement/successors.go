package placement

import (
	"slices"

	"github.com/ringside-proxy/ringside/ring"
)

// These functions plan the records that are written outside a reshard. They do no I/O.

// NewFirstRecord returns the record that starts a deployment, or nil unless every shard has answered and none has a record.
func (readings Readings) NewFirstRecord(deployment string, spec ring.Spec) *Record {
	if newest, err := readings.Newest(); newest != nil || err != nil || readings.CheckAllAnswered() != nil {
		return nil
	}
	record := Record{Deployment: deployment, Epoch: firstEpoch, Phase: Stable, Current: spec.Compact()}
	record.Identities = record.UpdateIdentities(readings, record.Current.Names(), firstEpoch)
	return record.Stamped()
}

// PlanRegistration returns the successor of a stable record that lists the URLs at which its members were read, and
// the members to write it to, in order. It returns nil unless there is a URL to add and most members hold the record.
func (readings Readings) PlanRegistration(record *Record) (next *Record, holders []string) {
	if record.Phase != Stable || !readings.IsLatest(record) {
		return nil, nil
	}
	holders = readings.getHolders(record)
	members := record.Members()
	isEnding := slices.ContainsFunc(members, func(name string) bool { return readings[name].Leased })
	hasNewURL := slices.ContainsFunc(holders, func(name string) bool { return record.Identities[name].lacksEndpoint(readings[name]) })
	if isEnding || !hasNewURL || 2*len(holders) <= len(members) {
		return nil, nil
	}
	successor := *record
	successor.Epoch++
	successor.Identities = record.UpdateIdentities(readings, holders, successor.Epoch)
	return successor.Stamped(), holders
}

// getHolders returns the members that store exactly the record.
func (readings Readings) getHolders(record *Record) []string {
	return slices.DeleteFunc(record.Members(), func(name string) bool { return readings[name].Header != record.Header(name) })
}

// PlanAdoption returns the record that accepts the named shard as it was read, and the other members to write it to
// first. The shard must have an AdoptableError.
func (readings Readings) PlanAdoption(record *Record, shard string) (next *Record, holders []string) {
	identity, reading := record.Identities[shard], readings[shard]
	if !record.Phase.Decided() {
		// The shard may lack copies, so it enters at the reshard's first record, and a rescuer rolls back.
		first := *record
		first.Epoch = record.Began
		first.Phase = Copy
		first.Copied = false
		return first.Stamped(), nil
	}
	if record.Phase != Stable || identity.hasEndpoint(reading) {
		return record, nil // proxies register the URL once the record is stable
	}
	successor := *record
	successor.Epoch++
	holders = readings.getHolders(record)
	successor.Identities = record.UpdateIdentities(readings, append(slices.Clone(holders), shard), successor.Epoch)
	if !identity.isSameServer(reading) {
		successor.Identities[shard] = newIdentity(reading, successor.Epoch)
	}
	return successor.Stamped(), holders
}
