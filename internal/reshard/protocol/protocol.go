// Package protocol decides the steps of a reshard. It does no I/O: records go
// in and steps come out, for a real mover or a simulated one.
//
//	stable -> copy -> hold -> sealed -> switch -> stable
//	            \       |       /
//	             +--> hold <---+  -> rollback -> stable
//
// It is a two-phase commit in which every shard is a witness. Each write is a
// compare-and-set on one shard's record. Sealed is a shard's vote: the new
// placement takes force only after every member has stored it, and the old one
// returns only after a member that had not has been taken over. Neither outcome
// serves a key until its grounds are on every shard that answers, so one lost
// record cannot reverse it.
//
// A failover cannot lose the copies. The last Hold record, marked Copied, follows
// them in each shard's replication stream, and no shard is sealed until that record
// is on every replica that the mover has seen and on the server that each shard's
// address leads to now.
//
// A mover takes its steps in order, on connections that it never renews, and
// stops at the first failure. Rescue then gives the steps that end the reshard,
// to that mover or any other.
package protocol

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/ring"
)

// Action is a kind of step. Every action that writes keys does so only while the
// shard's record is the step's.
type Action string

// The actions.
const (
	// Write replaces each shard's record if its header is the expected one: on
	// the first shard alone, and then on the rest. Unless the phase is decided, it
	// waits for their replicas.
	Write Action = "write"
	// Announce tells the proxies to read the record.
	Announce Action = "announce"
	// Fence waits a little, then closes the connections that follow another record.
	Fence Action = "fence"
	// Clean deletes from each shard the keys that Other gives it and Current does not.
	Clean Action = "clean"
	// Copy starts to track changes, and copies the moving keys until few changes are left.
	Copy Action = "copy"
	// Finish copies the last changes.
	Finish Action = "finish"
	// Settle checks each shard's record, and waits for its replicas.
	Settle Action = "settle"
	// Confirm resolves each shard's address again, and checks that it leads to the mover's server.
	Confirm Action = "confirm"
)

// Step is an action on some shards, under a record.
type Step struct {
	Action Action
	Record *placement.Record
	Shards []string
	// Expect has the headers that a Write replaces.
	Expect map[string]placement.Header
}

// script collects a mover's steps.
type script struct {
	steps   []Step
	shards  []string
	record  placement.Record
	headers map[string]placement.Header
}

func newScript(record placement.Record, shards []string, readings placement.Readings) *script {
	s := &script{shards: shards, record: record, headers: map[string]placement.Header{}}
	for _, name := range shards {
		s.headers[name] = readings[name].Header
		if readings[name].Header.Deployment == record.Deployment {
			s.record.Epoch = max(s.record.Epoch, readings[name].Header.Epoch)
		}
	}
	return s
}

// enter writes the next record, and then takes the actions under it.
func (s *script) enter(phase placement.Phase, actions ...Action) {
	s.record.Epoch++
	s.record.Phase = phase
	record := s.record.Stamped()
	s.steps = append(s.steps, Step{Write, record, s.shards, s.headers})
	s.headers = map[string]placement.Header{}
	for _, name := range s.shards {
		s.headers[name] = record.Header(name)
	}
	for _, action := range actions {
		s.steps = append(s.steps, Step{Action: action, Record: record, Shards: s.shards})
	}
}

// switchOver puts Other in force.
func (s *script) switchOver() {
	s.record.Current, s.record.Other = *s.record.Other, new(s.record.Current)
	s.record.Layout++
}

// conclude enters a decided phase and, if every member takes part, leaves it.
func (s *script) conclude(phase placement.Phase) []Step {
	s.enter(phase, Announce, Clean, Settle)
	if len(s.shards) < len(s.record.Members()) {
		return s.steps
	}
	s.record.Other, s.record.Began, s.record.Lost = nil, 0, nil
	staying, headers := s.record.Members(), s.headers
	leaving := slices.DeleteFunc(slices.Clone(s.shards), func(name string) bool { return slices.Contains(staying, name) })
	s.shards = slices.DeleteFunc(staying, func(name string) bool { return !slices.Contains(s.shards, name) })
	s.enter(placement.Stable, Announce, Settle)
	// Proxies stop reading the shards that leave, so those learn the outcome last.
	return append(s.steps, Step{Write, s.steps[len(s.steps)-1].Record, leaving, headers})
}

// Begin returns the steps from a stable record to a new placement. The readings
// must cover the shards of both, except the lost ones, whose keys are given up.
func Begin(stable *placement.Record, readings placement.Readings, target ring.Spec, lost []string, mover string) ([]Step, error) {
	if stable.Phase != placement.Stable {
		return nil, errors.New("another reshard has not ended")
	}
	record := *stable
	record.Other = &target
	record.Lost = lost
	record.Mover = mover
	for _, name := range lost {
		if target.Position(name) >= 0 {
			return nil, fmt.Errorf("shard %q cannot be given up while the config gives it keys; remove it, or set its weight to 0", name)
		}
	}
	members := record.Members()
	for _, name := range members {
		if err := Unusable(stable, readings, name); err != nil {
			return nil, placement.Blame(name, err)
		}
		if stable.Current.Position(name) >= 0 && readings[name].Header != stable.Header(name) {
			return nil, placement.Blame(name, errors.New("its placement record is missing or behind; a running proxy repairs that within seconds"))
		}
	}
	s := newScript(record, members, readings)
	s.record.Began = s.record.Epoch + 1
	s.record.Identities = stable.UpdateIdentities(readings, members, s.record.Began)
	// The first fence makes every proxy hide the copies, and disposes of frozen
	// proxies while no request waits.
	s.enter(placement.Copy, Announce, Fence, Clean, Copy, Settle)
	s.enter(placement.Hold, Announce, Fence, Finish)
	s.record.Copied = true
	s.enter(placement.Hold, Confirm)
	s.record.Copied = false
	s.enter(placement.Sealed)
	s.switchOver()
	return s.conclude(placement.Switch), nil
}

// Unusable says why a shard cannot take part under a record, or returns nil.
func Unusable(record *placement.Record, readings placement.Readings, name string) error {
	reading, read := readings[name]
	switch {
	case !read:
		return errors.New("the config lacks it")
	case reading.Err != nil:
		return reading.Err
	}
	return reading.Mismatch(record, name)
}
