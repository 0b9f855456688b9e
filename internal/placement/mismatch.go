package placement

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strconv"

	"github.com/ringside-proxy/ringside/ring"
)

// AdoptableError is a mismatch that the operator can accept with `ringside adopt`.
type AdoptableError struct {
	Shard string
	// Cause says what was found, and Remedy how to get the shard's keys back.
	Cause, Remedy string
}

func (e AdoptableError) Error() string {
	return fmt.Sprintf("%s; %s, or accept the shard as it is with `%s`", e.Cause, e.Remedy, formatAdoptCommand(e.Shard))
}

var plainArgument = regexp.MustCompile(`^\w[\w.:/-]*$`)

func formatAdoptCommand(shard string) string {
	if !plainArgument.MatchString(shard) {
		shard = "-- " + strconv.Quote(shard)
	}
	return "ringside adopt " + shard
}

// Mismatch explains why the named shard's URL does not lead to the data that the record gives that shard, or returns
// nil. The reading must have started after the record was read, or it may merely be out of date.
func (r Reading) Mismatch(record *Record, shard string) error {
	switch {
	case errors.Is(r.Err, ErrUnreadable):
		return r.Err
	case r.Err != nil:
		return nil
	case r.Record == nil:
		return r.checkMissingRecord(record, shard)
	case r.Header.Deployment != record.Deployment:
		return errors.New("its URL leads to a shard of another deployment; correct the URL, or if that deployment is gone, run `ringside forget --shard URL`")
	case !r.Header.Of(record.Deployment, shard):
		return r.describeOtherShard()
	case record.isOwner(shard) && r.isOlderThan(record):
		return r.checkOlderRecord(record, shard)
	}
	return nil
}

func (r Reading) isOlderThan(record *Record) bool {
	return r.Header.Compare(Header{Epoch: record.Epoch, Stamp: record.stamp}) < 0
}

// HasRestartedWithoutRecord reports whether the shard has no record, and is another server process than the recorded one.
func (r Reading) HasRestartedWithoutRecord(record *Record, shard string) bool {
	return r.Err == nil && r.Record == nil && record.Identities[shard].IsOtherServer(r)
}

func (r Reading) describeOtherShard() error {
	for _, other := range r.Record.Members() {
		if r.Header.Shard == shardID(other) {
			return fmt.Errorf("its URL leads to the data of shard %q; correct the URL or the name", other)
		}
	}
	return errors.New("its URL leads to a shard that has been removed; correct the URL, or run `ringside forget --shard URL`")
}

// checkMissingRecord accepts a server without a record only where the shard is known to have been. Anywhere else it
// cannot be told from a wrong URL.
func (r Reading) checkMissingRecord(record *Record, shard string) error {
	identity := record.Identities[shard]
	switch {
	case !record.isMember(shard) || identity.hasEndpoint(r):
		return nil
	case !record.isOwner(shard) && (len(identity.Endpoints) == 0 || identity.isSameServer(r)):
		return nil // it serves no key, and a mover with another URL for it may have died before its first write
	case len(identity.Endpoints) == 0:
		return AdoptableError{shard, "its server has no placement record, and that of the other shards does not list the shard's URL yet", "check the URL"}
	}
	return AdoptableError{shard, "its server has no placement record, and the shard was last seen at another URL", "correct the URL"}
}

func (r Reading) checkOlderRecord(record *Record, shard string) error {
	identity := record.Identities[shard]
	switch {
	case r.Record.Layout > record.Layout && !record.Phase.Decided():
		return nil // a rescuer has lost the race with the switch, which the next one must see
	case !r.Record.coversKeysOf(record):
		return AdoptableError{shard, fmt.Sprintf("its data is older than a reshard (epoch %d, current epoch %d), as after a restore from a backup, "+
			"so it lacks the keys that moved to it", r.Header.Epoch, record.Epoch), "restore a newer backup"}
	case r.Record.Identities[shard].SinceEpoch < identity.SinceEpoch && !identity.hasEndpoint(r) && !identity.isSameServer(r):
		return AdoptableError{shard, "its URL leads to a former server, which lacks every write made since another proxy found the shard at a new URL",
			"use the new URL unless that server is lost"}
	}
	return nil
}

// coversKeysOf reports whether a shard that stores r has received every key that a later record gives it.
func (r *Record) coversKeysOf(later *Record) bool {
	switch {
	case r.Layout == later.Layout:
		return r.placement == later.placement
	case r.Layout+1 == later.Layout && r.otherPlacement == later.placement:
		return r.Phase == Sealed || r.Phase == Hold && r.Copied
	}
	return r.Layout < later.Layout && r.placement != later.placement && onlyAssignsSlots(r.Current, later.Current)
}

// onlyAssignsSlots reports whether two placements differ only in slots that have no shard in the first.
func onlyAssignsSlots(before, after ring.Spec) bool {
	if before.Scheme != ring.SlotScheme || after.Scheme != ring.SlotScheme {
		return false
	}
	beforeRing, _ := ring.New(before) // ParseRecord has checked both
	afterRing, _ := ring.New(after)
	for slot := range ring.SlotCount {
		owner := beforeRing.SlotOwner(slot)
		if owner != ring.Unassigned && beforeRing.Name(owner) != afterRing.Name(afterRing.SlotOwner(slot)) {
			return false
		}
	}
	before.Shards = nil
	after.Shards = nil
	return reflect.DeepEqual(before, after)
}

// CheckUnrecordedKeys is Mismatch for a server that is known to have keys. Without a record, it may have loaded them from
// a backup that is older than the first record, and so than a reshard. It has merely lost the record if it is the
// recorded server process, or lastServer, on which the caller has seen a record.
func (r Reading) CheckUnrecordedKeys(record *Record, shard, lastServer string) error {
	if record.Layout == 0 || !r.HasRestartedWithoutRecord(record, shard) || r.Server == lastServer {
		return nil
	}
	return AdoptableError{shard, "it has restarted with keys and no placement record, as from a backup older than a reshard, " +
		"so it may lack the keys that moved to it", "restore a newer backup"}
}

// HasResidualKeys reports whether the shard may still hold keys that the reshard before a stable record has deleted: it
// stores a record of that reshard, and is not the server that the mover cleaned. A replica is left so if it is promoted
// while the reshard ends. Its record is raised only after those keys are deleted.
func (r Reading) HasResidualKeys(record *Record, shard string) bool {
	if record.Phase != Stable || r.Record == nil || r.Record.Phase == Stable || !r.Header.Of(record.Deployment, shard) {
		return false
	}
	if !r.isOlderThan(record) || !r.Record.coversKeysOf(record) || r.Mismatch(record, shard) != nil {
		return false
	}
	if !record.isMember(shard) {
		return !r.Leased // its mover tells it last
	}
	identity := record.Identities[shard]
	return identity.IsOtherServer(r) || identity.Server == "" && len(identity.Endpoints) > 0 && !identity.hasEndpoint(r)
}
