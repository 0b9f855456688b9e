package placement

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

// discoverRecord is the step of a proxy that has no record.
func (r *Reconciler) discoverRecord(readings Readings, now time.Time) Actions {
	newest, err := readings.Newest()
	if newest != nil {
		err = cmp.Or(readings.ConfirmDeployment(newest), r.checkNotSuperseded(newest))
	} else if err == nil && r.stage != Unrecorded {
		err = readings.CheckAllAnswered()
	}
	isIncomplete := slices.ContainsFunc(r.shards, func(shard *shardState) bool { return !shard.hasReading() })
	switch {
	case isIncomplete && (newest == nil || err != nil || r.awaitsSlowShards(newest, now)):
		// Each read ends within the config's timeout.
	case newest != nil && r.isBeingCreated(newest, readings):
	case err != nil:
		r.enterRefusing(err)
	case newest != nil:
		r.enterFollowing(newest, now)
		return r.followRecord(r.getReadings(), now)
	case r.stage != Unrecorded:
		return Actions{Job: Job{Kind: CreateJob}}
	}
	return Actions{}
}

// checkNotSuperseded returns an error if a silent shard may hold a later record. The config gives that shard keys and
// the record does not, so either a reshard is pending, or it is done and the record comes from backups. A server
// process that the record lists has not been restored, which rules out the second.
func (r *Reconciler) checkNotSuperseded(record *Record) error {
	var err error
	for _, shard := range r.shards {
		reading := shard.reading
		if reading.Header.Deployment == record.Deployment && !record.Identities[shard.name].IsOtherServer(reading) {
			return nil
		}
		if shard.isOwner && !record.isMember(shard.name) && !reading.Answered() {
			err = fmt.Errorf("too few shards answer to tell whether the others have been restored from before a reshard; "+
				"start the shard, or if it is yet to be added, remove it from the config: %w", Blame(shard.name, reading.Err))
		}
	}
	return err
}

// awaitsSlowShards reports whether the shards that have not answered could still show another record to be in force.
func (r *Reconciler) awaitsSlowShards(newest *Record, now time.Time) bool {
	holderCount := 0
	rivalCount := 0
	for _, shard := range r.shards {
		if shard.reading.Header.Deployment == newest.Deployment {
			holderCount++
		} else if shard.reading.Record != nil || !shard.hasReading() {
			rivalCount++
		}
	}
	if holderCount >= minReadWidth {
		return false // connections check the rest
	}
	return rivalCount > holderCount || now.Sub(r.schedule.lastFirstReadAt) < slowShardTimeout
}

// isBeingCreated reports whether a first record's creator holds its lease, and so may still withdraw it.
func (r *Reconciler) isBeingCreated(record *Record, readings Readings) bool {
	isLeased, _ := readings.leases(record)
	return isLeased && record.Phase == Stable
}

// followRecord is the step of a proxy that has a record.
func (r *Reconciler) followRecord(readings Readings, now time.Time) Actions {
	if chosen := r.chooseRecord(readings); chosen != nil && chosen.stamp != r.record.stamp {
		r.enterFollowing(chosen, now)
		readings = r.getReadings()
	}
	record := r.record
	members := record.Members()
	if !slices.ContainsFunc(members, func(name string) bool { return readings[name].Header.Stamp == record.stamp }) {
		r.requestMissingReadings()
	}
	isDue := func(name string) bool { return readings[name].Err == nil && !now.Before(r.byName[name].nextRepair) }
	if readings.AreAllLost(record) && slices.ContainsFunc(members, isDue) {
		if now.Sub(r.confirmedAt) > maxRecreationAge {
			r.dropRecord()
			return Actions{}
		}
		return Actions{Job: Job{Kind: RecreateJob, Record: record, LastServers: r.getLastServers(members)}}
	}
	r.enterFollowing(record, now)
	var actions Actions
	// Readings age, so one expired lease is reason enough for a rescuer to read them all.
	_, hasExpiredLease := readings.leases(record)
	actions.NeedsRescue = record.Phase != Stable && hasExpiredLease || len(readings.GetShardsWithResidualKeys(record)) > 0
	behind := slices.DeleteFunc(readings.Behind(record), func(name string) bool { return !isDue(name) })
	if len(behind) > 0 {
		actions.Job = Job{Kind: RepairJob, Record: record, Shards: behind, LastServers: r.getLastServers(behind)}
	} else if r.needsRegistration() && !now.Before(r.nextRegistration) {
		actions.Job = Job{Kind: RegisterJob, Record: record}
	}
	return actions
}

func (r *Reconciler) getLastServers(names []string) map[string]string {
	servers := make(map[string]string, len(names))
	for _, name := range names {
		servers[name] = r.byName[name].lastServer
	}
	return servers
}

// chooseRecord returns the record to follow in place of the current one, or nil.
func (r *Reconciler) chooseRecord(readings Readings) *Record {
	// A wrong URL of a shard that is yet to be added has no vote, and a tie changes nothing.
	memberReadings := maps.Clone(readings)
	maps.DeleteFunc(memberReadings, func(name string, _ Reading) bool { return !r.record.isMember(name) })
	newest, _ := memberReadings.Newest()
	if newest != nil && newest.Deployment != r.record.Deployment {
		if readings.ConfirmDeployment(newest) == nil && !r.isBeingCreated(newest, readings) {
			return newest
		}
	}
	newest = readings.getNewestOf(r.record.Deployment)
	if newest == nil || newest.Header("").Compare(r.record.Header("")) >= 0 {
		return newest
	}
	if r.mayReturnTo(newest, readings) {
		return newest
	}
	return nil
}

// mayReturnTo reports whether to follow an older record, as no shard is known to hold the current one. A record that
// was on one shard only can be lost with it, and every shard can be restored from a backup. But one restored shard
// must not take the proxy back, even while it alone answers.
func (r *Reconciler) mayReturnTo(older *Record, readings Readings) bool {
	if slices.ContainsFunc(r.shards, func(shard *shardState) bool { return !shard.hasReading() }) {
		return false
	}
	servesSameKeys := older.Phase.Holds() || older.Phase.Decided() && r.record.Phase == Stable
	return !slices.ContainsFunc(r.record.Members(), func(name string) bool {
		reading := readings[name]
		if !older.coversKeysOf(r.record) {
			return reading.Header.Deployment != older.Deployment && !reading.HasRestartedWithoutRecord(r.record, name)
		}
		return !servesSameKeys && (reading.Err != nil || r.byName[name] == nil)
	})
}

func (r *Reconciler) requestMissingReadings() {
	for _, shard := range r.shards {
		if !shard.hasReading() && shard.read != readCurrent {
			shard.needsRead = true
		}
	}
}

// dropRecord returns to discovery. Keys fail meanwhile, as the shards admit no new connection.
func (r *Reconciler) dropRecord() {
	r.record = nil
	r.enterRefusing(errors.New("every shard has lost the placement record; the stored keys are being checked against the config"))
}

// needsRegistration reports whether a shard holds the record at a URL that this does not list. A URL that another
// proxy has replaced is not put back, since two proxies could then replace each other's without end.
func (r *Reconciler) needsRegistration() (isNeeded bool) {
	if r.record.Phase != Stable {
		return false
	}
	for _, shard := range r.shards {
		identity := r.record.Identities[shard.name]
		shard.wasRecorded = shard.wasRecorded || identity.hasEndpoint(shard.reading)
		isHolder := shard.reading.Header.Stamp == r.record.stamp && r.record.isMember(shard.name)
		if isHolder && identity.lacksEndpoint(shard.reading) && shard.reading.Header.Shard == shardID(shard.name) {
			isNeeded = isNeeded || !shard.wasRecorded || !identity.IsOtherServer(shard.reading)
		}
	}
	return isNeeded
}
