package placement

import (
	"slices"
	"time"
)

// JobKind is a kind of Job.
type JobKind uint8

// The kinds of Job. Each reads the shards again, and decides by those readings.
const (
	NoJob JobKind = iota
	// CreateJob checks the stored keys, and writes a first record.
	CreateJob
	// RecreateJob writes Job.Record to its members, which have all lost it.
	RecreateJob
	// RepairJob copies Job.Record to Job.Shards, which are behind.
	RepairJob
	// RegisterJob adds this proxy's URLs to Job.Record.
	RegisterJob
	// InspectJob checks the stored keys for a proxy that keeps no record.
	InspectJob
)

// Job is work of several round trips. At most one runs at a time.
type Job struct {
	Kind   JobKind
	Record *Record
	Shards []string
	// LastServers has, for each shard, the Reading.Server on which this proxy last saw a valid record.
	LastServers map[string]string
}

// JobResult is the outcome of a Job.
type JobResult struct {
	// Record has been written to every member that accepts one.
	Record *Record
	// IsUnrecorded lets the config's placement serve without a record.
	IsUnrecorded bool
	// IsObsolete says that the stored keys do not confirm the record of a RecreateJob.
	IsObsolete bool
	// HasNoWitness says that a RepairJob could not confirm its record, so that other readings are out of date.
	HasNoWitness bool
	// Refusal stops every shard from serving, and ShardRefusals some.
	Refusal       error
	ShardRefusals map[string]error
	// Exempt names the shards that will not store a record for this user.
	Exempt   []string
	Warnings []string
}

// FinishJob takes the result of the running job. jitter, in [0, 1), separates the retries of rival proxies.
func (r *Reconciler) FinishJob(result JobResult, now time.Time, jitter float64) {
	kind := r.job
	r.job = NoJob
	r.nextJobAt = now.Add(time.Duration((1 + jitter) * float64(jobRetryDelay)))
	if kind == RegisterJob && result.Record == nil {
		r.registrationDelay = min(max(2*r.registrationDelay, minRegistrationDelay), maxRegistrationDelay)
		r.nextRegistration = now.Add(r.registrationDelay)
	}
	switch {
	case result.Refusal != nil:
		r.enterRefusing(result.Refusal)
		r.nextJobAt = now.Add(refusalRetryDelay)
	case result.IsObsolete:
		r.dropRecord()
	case result.IsUnrecorded:
		r.enterUnrecorded()
	case result.Record != nil && kind != RegisterJob:
		r.enterFollowing(result.Record, now)
	}
	for _, shard := range r.shards {
		if slices.Contains(result.Exempt, shard.name) {
			shard.isExempt = true
			shard.nextRepair = now.Add(refusalRetryDelay)
		}
		if refusal := result.ShardRefusals[shard.name]; refusal != nil {
			shard.refusal = refusal
			shard.nextRepair = now.Add(refusalRetryDelay)
		}
		shard.needsRead = shard.needsRead || result.HasNoWitness
		r.refreshAfterJob(shard, kind)
	}
}

// refreshAfterJob has a shard read again if the job may have written to it.
func (r *Reconciler) refreshAfterJob(shard *shardState, kind JobKind) {
	switch kind {
	case CreateJob, RecreateJob:
		// What was read meanwhile may have been withdrawn.
		shard.markReadOutdated()
		shard.discardReading()
		shard.needsRead = true
	case RepairJob:
		if r.record != nil && shard.reading.Err == nil && r.isBehind(shard.reading) {
			shard.needsRead = true
		}
	case RegisterJob:
		shard.needsRead = true
	case NoJob, InspectJob:
	}
}
