package placement

import (
	"time"

	"github.com/ringside-proxy/ringside/internal/parallel"
)

const (
	// PollInterval is the longest that a healthy proxy takes to see a new record
	// when no hint reaches it.
	PollInterval = 2 * time.Second
	movingPoll   = 200 * time.Millisecond
	holdingPoll  = 20 * time.Millisecond
	// pollWidth is the number of shards read at each poll, in rotation.
	pollWidth = 4
	// minReadWidth is the number of shards whose records are enough to start on, and the least limit on reads in flight.
	minReadWidth = 16
	// readStallTimeout lets more reads start when those in flight are stuck on frozen shards.
	readStallTimeout = 50 * time.Millisecond
	// keptConnections is the largest fleet to which connections stay open.
	keptConnections = 16
)

// readState is the state of the read of one shard.
type readState uint8

const (
	readIdle     readState = iota
	readCurrent            // in flight
	readOutdated           // in flight since before the record changed or a job ended
)

func (s *shardState) markReadOutdated() {
	if s.read == readCurrent {
		s.read = readOutdated
	}
}

// readSchedule is the part of a Reconciler that spreads its reads over time.
type readSchedule struct {
	isSubscribed bool
	// finishedCount counts reads up to parallel.Width.
	finishedCount int
	rotation      int
	nextPollAt    time.Time
	// The latest read began at lastReadAt, and the latest of a shard never read before at lastFirstReadAt.
	lastReadAt, lastFirstReadAt time.Time
}

// SetSubscribed says whether announcements of new records can arrive.
func (r *Reconciler) SetSubscribed(isSubscribed bool) { r.schedule.isSubscribed = isSubscribed }

// RequestRead says that a shard's record may have changed.
func (r *Reconciler) RequestRead(name string) {
	if shard := r.byName[name]; shard != nil {
		shard.needsRead = true
	}
}

// FinishRead takes the result of a read that Step has asked for.
func (r *Reconciler) FinishRead(name string, reading Reading, now time.Time) {
	shard := r.byName[name]
	isOutdated := shard.read == readOutdated
	shard.read = readIdle
	shard.wasRead = true
	r.schedule.finishedCount = min(r.schedule.finishedCount+1, parallel.Width)
	// A later record of the followed deployment is news whenever it was read.
	isNews := r.record != nil && reading.Header.Deployment == r.record.Deployment && !reading.isOlderThan(r.record)
	if isOutdated && reading.Err == nil && !isNews {
		shard.needsRead = true
		return
	}
	shard.reading = reading
	if reading.Record != nil {
		if r.record == nil || reading.Mismatch(r.record, name) == nil {
			shard.lastServer = reading.Server
		}
		shard.isExempt = false
		shard.refusal = nil
	} else if reading.Forbidden() {
		shard.isExempt = true
	}
	if isNews {
		r.confirmedAt = now
	}
}

func (r *Reconciler) getPollInterval() time.Duration {
	switch {
	case r.stage == Discovering:
		return holdingPoll
	case r.record == nil && r.stage != Unrecorded:
		return movingPoll
	case r.record == nil || r.record.Phase == Stable:
		return PollInterval
	case r.record.Phase.Holds() || r.record.Phase == Copy && !r.schedule.isSubscribed:
		return holdingPoll
	}
	return movingPoll
}

func (r *Reconciler) getDelay(now time.Time) time.Duration {
	if !r.mode.Record {
		return refusalRetryDelay
	}
	delay := r.schedule.nextPollAt.Sub(now)
	for _, due := range []time.Time{r.nextJobAt, r.nextRegistration} {
		if due.After(now) {
			delay = min(delay, due.Sub(now))
		}
	}
	for _, shard := range r.shards {
		if shard.needsRead && shard.read == readIdle {
			return min(delay, readStallTimeout)
		}
	}
	return delay
}

// requestPoll asks for the next shards in rotation, and for all those that keep keys from being served.
func (r *Reconciler) requestPoll() {
	if r.job == CreateJob || r.job == RecreateJob {
		return // every reading is discarded when it ends
	}
	width := pollWidth
	if len(r.shards) > keptConnections && r.schedule.isSubscribed {
		width = 1 // each read costs a connection, and hints do the urgent work
	}
	for i := range min(width, len(r.shards)) {
		shard := r.shards[(r.schedule.rotation+i)%len(r.shards)]
		shard.needsRead = shard.needsRead || shard.read == readIdle
	}
	r.schedule.rotation += width
	for _, shard := range r.shards {
		blocksStart := r.record == nil && (!shard.reading.Answered() || shard.reading.Leased)
		if shard.read == readIdle && (blocksStart || r.GetRefusal(shard.name) != nil) {
			shard.needsRead = true
		}
	}
}

func (r *Reconciler) scheduleReads(now time.Time) (names []string) {
	schedule := &r.schedule
	if latest := now.Add(r.getPollInterval()); schedule.nextPollAt.After(latest) {
		schedule.nextPollAt = latest
	} else if !now.Before(schedule.nextPollAt) {
		schedule.nextPollAt = latest
		r.requestPoll()
	}
	inFlightCount := 0
	for _, shard := range r.shards {
		if shard.read != readIdle {
			inFlightCount++
		}
	}
	// The limit starts low so that the first records come quickly, and grows because each Step visits every shard.
	maxInFlight := max(minReadWidth, schedule.finishedCount)
	for _, shard := range r.shards {
		if inFlightCount >= maxInFlight && now.Sub(schedule.lastReadAt) < readStallTimeout {
			break
		}
		if shard.read != readIdle || !shard.needsRead {
			continue
		}
		shard.read = readCurrent
		shard.needsRead = false
		inFlightCount++
		schedule.lastReadAt = now
		if !shard.wasRead {
			schedule.lastFirstReadAt = now
		}
		names = append(names, shard.name)
	}
	return names
}
