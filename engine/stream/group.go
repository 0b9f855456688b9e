package stream

import (
	"iter"

	"github.com/tidwall/btree"
)

// UnknownEntriesRead is Group.EntriesRead when deletions or XGROUP SETID have made it unknowable.
const UnknownEntriesRead = -1

// Estimates of memory use in bytes.
const (
	groupOverhead    = 256
	consumerOverhead = 160
	pendingOverhead  = 80
)

// Group is a consumer group: a position in the stream and the entries delivered but not acknowledged.
type Group struct {
	Name        string // read-only
	LastID      ID     // the last entry delivered
	EntriesRead int64  // how many entries were ever added up to LastID, or UnknownEntriesRead
	PendingList

	stream    *Stream
	consumers btree.Map[string, *Consumer]
}

// Consumer is a member of a Group. Times are Unix milliseconds.
type Consumer struct {
	Name       string // read-only
	SeenTime   int64  // the last attempt to read or claim
	ActiveTime int64  // the last successful one, or -1
	PendingList
}

// Pending is an entry that was delivered and not yet acknowledged.
type Pending struct {
	ID            ID        // read-only
	Consumer      *Consumer // read-only; change it with Group.Assign
	DeliveryTime  int64     // Unix milliseconds
	DeliveryCount int64
}

// PendingList is the pending entries of a group or of one consumer, in ID order.
type PendingList struct{ tree *btree.BTreeG[*Pending] }

func newPendingList() PendingList {
	less := func(a, b *Pending) bool { return a.ID.Less(b.ID) }
	return PendingList{btree.NewBTreeGOptions(less, btree.Options{NoLocks: true})}
}

// PendingLen returns the number of pending entries.
func (l PendingList) PendingLen() int { return l.tree.Len() }

// FindPending returns the pending entry with the given ID, or nil.
func (l PendingList) FindPending(id ID) *Pending {
	pending, _ := l.tree.Get(&Pending{ID: id})
	return pending
}

// PendingFrom yields the pending entries at or after start. The list must not change meanwhile.
func (l PendingList) PendingFrom(start ID) iter.Seq[*Pending] {
	return func(yield func(*Pending) bool) { l.tree.Ascend(&Pending{ID: start}, yield) }
}

// PendingBounds returns the least and greatest IDs of a list that is not empty.
func (l PendingList) PendingBounds() (least, greatest ID) {
	first, _ := l.tree.Min()
	last, _ := l.tree.Max()
	return first.ID, last.ID
}

func values[V any](m *btree.Map[string, V]) iter.Seq[V] {
	return func(yield func(V) bool) {
		m.Scan(func(_ string, value V) bool { return yield(value) })
	}
}

// GroupCount returns the number of consumer groups.
func (s *Stream) GroupCount() int { return s.groups.Len() }

// Groups yields the consumer groups in order of name.
func (s *Stream) Groups() iter.Seq[*Group] { return values(&s.groups) }

// Group returns the named group, or nil.
func (s *Stream) Group(name string) *Group {
	group, _ := s.groups.Get(name)
	return group
}

// CreateGroup adds a group, or returns nil if the name is taken.
func (s *Stream) CreateGroup(name string, lastID ID, entriesRead int64) *Group {
	if s.Group(name) != nil {
		return nil
	}
	group := &Group{Name: name, LastID: lastID, EntriesRead: entriesRead, PendingList: newPendingList(), stream: s}
	s.groups.Set(name, group)
	s.bytes += groupOverhead + len(name)
	return group
}

// DeleteGroup removes one of the stream's groups.
func (s *Stream) DeleteGroup(group *Group) {
	s.groups.Delete(group.Name)
	s.bytes -= groupOverhead + len(group.Name) + pendingOverhead*group.PendingLen()
	for consumer := range group.Consumers() {
		s.bytes -= consumerOverhead + len(consumer.Name)
	}
}

// ConsumerCount returns the number of consumers.
func (g *Group) ConsumerCount() int { return g.consumers.Len() }

// Consumers yields the consumers in order of name.
func (g *Group) Consumers() iter.Seq[*Consumer] { return values(&g.consumers) }

// Consumer returns the named consumer, or nil.
func (g *Group) Consumer(name string) *Consumer {
	consumer, _ := g.consumers.Get(name)
	return consumer
}

// CreateConsumer adds a consumer that has never been active, or returns nil if the name is taken.
func (g *Group) CreateConsumer(name string, seenTime int64) *Consumer {
	if g.Consumer(name) != nil {
		return nil
	}
	consumer := &Consumer{Name: name, SeenTime: seenTime, ActiveTime: -1, PendingList: newPendingList()}
	g.consumers.Set(name, consumer)
	g.stream.bytes += consumerOverhead + len(name)
	return consumer
}

// DeleteConsumer removes one of the group's consumers and forgets its pending entries.
func (g *Group) DeleteConsumer(consumer *Consumer) {
	for pending := range consumer.PendingFrom(ID{}) {
		g.tree.Delete(pending)
	}
	g.consumers.Delete(consumer.Name)
	g.stream.bytes -= consumerOverhead + len(consumer.Name) + pendingOverhead*consumer.PendingLen()
}

// Assign makes id pending for consumer, taking it from any other. The caller sets the
// delivery time and count, which are zero if the entry was not pending before.
func (g *Group) Assign(id ID, consumer *Consumer) *Pending {
	pending := g.FindPending(id)
	switch {
	case pending == nil:
		pending = &Pending{ID: id}
		g.tree.Set(pending)
		g.stream.bytes += pendingOverhead
	case pending.Consumer == consumer:
		return pending
	default:
		pending.Consumer.tree.Delete(pending)
	}
	pending.Consumer = consumer
	consumer.tree.Set(pending)
	return pending
}

// Acknowledge forgets a pending entry and reports whether there was one.
func (g *Group) Acknowledge(id ID) bool {
	pending, found := g.tree.Delete(&Pending{ID: id})
	if found {
		pending.Consumer.tree.Delete(pending)
		g.stream.bytes -= pendingOverhead
	}
	return found
}

// Advance moves the group past the next entry of the stream, whose ID is id.
func (g *Group) Advance(id ID) {
	if g.canCountFrom(g.LastID) {
		g.EntriesRead++
	} else {
		g.EntriesRead = g.stream.entriesUpTo(id)
	}
	g.LastID = id
}

// Lag returns how many entries the group has yet to read, and false if that cannot be known.
func (g *Group) Lag() (int64, bool) {
	s := g.stream
	if s.length == 0 {
		return 0, true
	}
	if first := s.FirstID(); g.LastID.Less(first) && s.MaxDeletedID.Less(first) {
		return int64(s.length), true
	}
	read := g.EntriesRead
	if !g.canCountFrom(g.LastID) {
		read = s.entriesUpTo(g.LastID)
	}
	return int64(s.EntriesAdded) - read, read != UnknownEntriesRead
}

// canCountFrom reports whether EntriesRead is known and no entry from id on was trimmed or deleted.
func (g *Group) canCountFrom(id ID) bool {
	deleted := g.stream.MaxDeletedID
	return g.EntriesRead != UnknownEntriesRead && !id.Less(g.stream.FirstID()) && (deleted.IsZero() || deleted.Less(id))
}

// entriesUpTo returns how many entries were ever added up to and including id. That is
// known at the end of the stream, and at its start unless there are holes after it.
func (s *Stream) entriesUpTo(id ID) int64 {
	added, first := int64(s.EntriesAdded), s.FirstID()
	switch {
	case id == s.LastID:
		return added
	case !s.MaxDeletedID.Less(first) || first.Less(id):
		return UnknownEntriesRead
	case id == first:
		return added - int64(s.length) + 1
	default:
		return added - int64(s.length)
	}
}

// copyTo goes in the order of IDs, so that each entry is appended to its two lists without a search.
func (g *Group) copyTo(clone *Group) {
	owners := make(map[*Consumer]*Consumer, g.ConsumerCount())
	for consumer := range g.Consumers() {
		owners[consumer] = clone.CreateConsumer(consumer.Name, consumer.SeenTime)
		owners[consumer].ActiveTime = consumer.ActiveTime
	}
	for pending := range g.PendingFrom(ID{}) {
		twin := *pending
		twin.Consumer = owners[pending.Consumer]
		clone.tree.Load(&twin)
		twin.Consumer.tree.Load(&twin)
	}
	clone.stream.bytes += pendingOverhead * g.PendingLen()
}
