package placement

import (
	"errors"
	"time"
)

const (
	// slowShardTimeout is how long a start waits for shards that cannot outvote those that have answered.
	slowShardTimeout = 500 * time.Millisecond
	// A job is followed by the next after jobRetryDelay, or refusalRetryDelay if it found wrong keys.
	jobRetryDelay     = 50 * time.Millisecond
	refusalRetryDelay = 5 * time.Second
	// The delay after a registration that failed doubles between these bounds.
	minRegistrationDelay = 100 * time.Millisecond
	maxRegistrationDelay = 30 * time.Second
	// maxRecreationAge is how recently a proxy must have read a record to write it again when every shard has lost it.
	// One that has been frozen or cut off for longer may have missed a reshard.
	maxRecreationAge = 10 * time.Second
)

// Stage says what a proxy routes by.
type Stage uint8

// The stages of a Reconciler. It starts in Discovering, and never returns there.
const (
	Discovering Stage = iota // nothing yet; requests wait
	Following                // a record
	Unrecorded               // the config, since the shards store no record
	Refusing                 // nothing; requests fail with the problem
)

// Actions is the I/O that a Step asks for.
type Actions struct {
	// Reads names the shards whose record to read. Each result goes to FinishRead.
	Reads []string
	// Job is to be started unless its Kind is NoJob. Its result goes to FinishJob.
	Job Job
	// NeedsRescue is true if a reshard may have lost its mover, or has left keys to delete.
	NeedsRescue bool
	// Delay is the time after which Step is due without any event.
	Delay time.Duration
}

// ShardConfig is a shard of the config.
type ShardConfig struct {
	Name string
	// Endpoint is as in Reading.
	Endpoint string
	// IsOwner is true if the config's placement gives it keys.
	IsOwner bool
	// IsNew discards what is known under that name, and any read in flight, whose result must not be delivered.
	IsNew bool
}

// Mode is the config's `placement.record` and `placement.guard`.
type Mode struct{ Record, Guard bool }

// Reconciler decides which record a proxy follows, which shards it refuses, and what it reads and writes. It does no
// I/O and reads no clock: events go in through its methods, and Step returns the actions that they call for.
type Reconciler struct {
	mode   Mode
	shards []*shardState
	byName map[string]*shardState

	stage   Stage
	record  *Record // nil while Discovering or Unrecorded
	problem error   // not nil while Refusing
	// confirmedAt is when a shard last held record.
	confirmedAt time.Time

	job               JobKind
	nextJobAt         time.Time
	nextRegistration  time.Time
	registrationDelay time.Duration

	schedule readSchedule
}

// shardState is what a Reconciler knows about one shard of the config.
type shardState struct {
	name, endpoint string
	isOwner        bool // as in ShardConfig
	// reading has errNotRead before the first read, and while it is out of date.
	reading     Reading
	wasRead     bool
	needsRead   bool
	read        readState
	isExempt    bool
	refusal     error // from a RepairJob
	nextRepair  time.Time
	lastServer  string // as in Job.LastServers
	wasRecorded bool   // a followed record has listed endpoint
}

var errNotRead = errors.New("it has not answered yet")

func (s *shardState) discardReading() { s.reading = Reading{Err: errNotRead, Endpoint: s.endpoint} }

func (s *shardState) hasReading() bool { return !errors.Is(s.reading.Err, errNotRead) }

// Configure sets the shards. It is the first event. Mode.Record must not change afterwards.
func (r *Reconciler) Configure(mode Mode, shards []ShardConfig) {
	previous := r.byName
	r.mode = mode
	r.shards = nil
	r.byName = map[string]*shardState{}
	r.nextJobAt = time.Time{}
	r.nextRegistration = time.Time{}
	for _, config := range shards {
		shard := previous[config.Name]
		if shard == nil || config.IsNew {
			shard = &shardState{name: config.Name, endpoint: config.Endpoint, needsRead: true}
			shard.discardReading()
		}
		shard.nextRepair = time.Time{}
		shard.isOwner = config.IsOwner
		r.shards = append(r.shards, shard)
		r.byName[config.Name] = shard
	}
	if !mode.Record && !mode.Guard {
		r.enterUnrecorded()
	}
}

// GetStage returns the stage, with the record while Following and the problem while Refusing.
func (r *Reconciler) GetStage() (Stage, *Record, error) { return r.stage, r.record, r.problem }

// GetRefusal says why a shard's keys cannot be served, or returns nil.
func (r *Reconciler) GetRefusal(name string) error {
	shard := r.byName[name]
	if shard == nil {
		return errNotConfigured
	}
	if r.record != nil {
		if err := shard.reading.Mismatch(r.record, name); err != nil {
			return err
		}
	}
	return shard.refusal
}

// IsExempt reports whether a shard serves without a record, because its user may not read or write one.
func (r *Reconciler) IsExempt(name string) bool {
	shard := r.byName[name]
	return shard != nil && shard.isExempt
}

func (r *Reconciler) enterUnrecorded() {
	r.stage = Unrecorded
	r.record = nil
	r.problem = nil
}

func (r *Reconciler) enterRefusing(problem error) {
	r.stage = Refusing
	r.problem = problem
}

func (r *Reconciler) enterFollowing(record *Record, now time.Time) {
	r.stage = Following
	r.problem = nil
	if r.record != nil && r.record.stamp == record.stamp {
		return
	}
	isFirst := r.record == nil
	r.record = record
	r.confirmedAt = now
	r.nextRegistration = time.Time{}
	r.registrationDelay = 0
	// An older reading is most likely out of date, and must not be judged by the new record. Connections find the
	// shards that really are behind, which spares every proxy a read of them all.
	for _, shard := range r.shards {
		shard.markReadOutdated()
		if isFirst && shard.reading.Mismatch(record, shard.name) != nil {
			shard.lastServer = ""
		}
		if shard.reading.Err == nil && r.isBehind(shard.reading) {
			shard.needsRead = shard.needsRead || shard.reading.Record == nil || record.Phase == Stable && !record.Identities[shard.name].hasEndpoint(shard.reading)
			shard.discardReading()
		}
	}
}

// isBehind reports whether a shard has no record, or an earlier one than the followed record of its deployment.
func (r *Reconciler) isBehind(reading Reading) bool {
	return reading.Record == nil || reading.Header.Deployment == r.record.Deployment && reading.isOlderThan(r.record)
}

// Step decides by the events so far.
func (r *Reconciler) Step(now time.Time) Actions {
	var actions Actions
	switch {
	case !r.mode.Record && r.stage != Unrecorded:
		actions.Job = Job{Kind: InspectJob}
	case !r.mode.Record:
	case r.job == CreateJob || r.job == RecreateJob: // what it has written so far may be withdrawn
	case r.record == nil:
		actions = r.discoverRecord(r.getReadings(), now)
	default:
		actions = r.followRecord(r.getReadings(), now)
	}
	if r.job != NoJob || now.Before(r.nextJobAt) {
		actions.Job = Job{}
	} else {
		r.job = actions.Job.Kind
	}
	if r.mode.Record {
		actions.Reads = r.scheduleReads(now)
	}
	actions.Delay = r.getDelay(now)
	return actions
}

func (r *Reconciler) getReadings() Readings {
	readings := make(Readings, len(r.shards))
	for _, shard := range r.shards {
		readings[shard.name] = shard.reading
	}
	return readings
}
