package engine

import (
	"errors"
	"slices"

	"github.com/ringside-proxy/ringside/engine/hash"
	"github.com/ringside-proxy/ringside/engine/internal/keyspace"
	"github.com/ringside-proxy/ringside/engine/list"
	"github.com/ringside-proxy/ringside/engine/rdb"
	"github.com/ringside-proxy/ringside/engine/set"
	"github.com/ringside-proxy/ringside/engine/stream"
	"github.com/ringside-proxy/ringside/engine/zset"
)

// kindOf returns the RDB kind of a value. Nil stands for a string.
func kindOf(value keyspace.Value) rdb.Kind {
	switch value.(type) {
	case listValue:
		return rdb.KindList
	case setValue:
		return rdb.KindSet
	case sortedSetValue:
		return rdb.KindSortedSet
	case hashValue:
		return rdb.KindHash
	case streamValue:
		return rdb.KindStream
	case bloomValue:
		return rdb.KindBloom
	}
	return rdb.KindString
}

// appendValue appends a value in RDB form. Its strings go through appendString, which does what rdb.AppendString
// does, and may pass on and empty the buffer.
func appendValue(out []byte, value keyspace.Value, appendString func(out, text []byte) []byte) []byte {
	switch v := value.(type) {
	case listValue:
		out = rdb.AppendLength(out, uint64(v.Len()))
		for element := range v.All() {
			out = appendString(out, element)
		}
	case setValue:
		out = rdb.AppendLength(out, uint64(v.Len()))
		for member := range v.All() {
			out = appendString(out, member)
		}
	case sortedSetValue:
		out = rdb.AppendLength(out, uint64(v.Len()))
		for member, score := range v.All() {
			out = rdb.AppendScore(appendString(out, member), score)
		}
	case hashValue:
		out = rdb.AppendLength(out, uint64(v.Len()))
		for field, text := range v.All() {
			out = appendString(appendString(out, field), text)
		}
	case streamValue:
		out = appendStream(out, v, appendString)
	case bloomValue:
		out = rdb.AppendBloom(out, v.Filter, appendString)
	}
	return out
}

func appendStream(out []byte, log streamValue, appendString func(out, text []byte) []byte) []byte {
	var writer rdb.StreamWriter
	var fields [][]byte
	nodes, entries := log.Runs(rdb.NodeEntries)
	out = rdb.AppendLength(out, uint64(nodes))
	for entry, endsNode := range entries {
		fields = slices.AppendSeq(fields[:0], entry.Fields())
		if writer.Add(rdb.StreamID(entry.ID), fields); endsNode {
			out = writer.AppendNode(out, appendString)
		}
	}
	info := rdb.StreamInfo{LastID: rdb.StreamID(log.LastID), MaxDeletedID: rdb.StreamID(log.MaxDeletedID), EntriesAdded: log.EntriesAdded}
	for group := range log.Groups() {
		saved := rdb.Group{Name: group.Name, LastID: rdb.StreamID(group.LastID), EntriesRead: group.EntriesRead}
		positions := map[*stream.Consumer]int{}
		for consumer := range group.Consumers() {
			positions[consumer] = len(saved.Consumers)
			saved.Consumers = append(saved.Consumers, rdb.Consumer{Name: consumer.Name, SeenAt: consumer.SeenTime})
		}
		for pending := range group.PendingFrom(stream.ID{}) {
			saved.Pending = append(saved.Pending, rdb.Pending{
				ID: rdb.StreamID(pending.ID), Consumer: positions[pending.Consumer],
				DeliveredAt: pending.DeliveryTime, Deliveries: uint64(pending.DeliveryCount),
			})
		}
		info.Groups = append(info.Groups, saved)
	}
	return writer.Finish(out, info)
}

var errDuplicate = errors.New("a member or name occurs twice")

func distinct(added bool) error {
	if !added {
		return errDuplicate
	}
	return nil
}

// readValue reads a value other than a string. It returns nil for a collection without elements, which no key can hold.
func readValue(r *rdb.Reader, kind rdb.Kind, c *config) (keyspace.Value, error) {
	var value collection
	var err error
	switch kind {
	case rdb.KindList:
		l := new(list.List)
		value, err = listValue{l}, r.ReadElements(func(e rdb.Element) error { l.PushBack(e.Member, c.list); return nil })
	case rdb.KindSet:
		members := new(set.Set)
		value, err = setValue{members}, r.ReadElements(func(e rdb.Element) error { return distinct(members.Add(e.Member, c.set)) })
	case rdb.KindSortedSet:
		z := new(zset.Set)
		value, err = sortedSetValue{z}, r.ReadElements(func(e rdb.Element) error { return distinct(z.Put(e.Member, e.Score, c.sortedSet)) })
	case rdb.KindHash:
		h := new(hash.Hash)
		value, err = hashValue{h}, r.ReadElements(func(e rdb.Element) error { return distinct(h.Set(e.Member, e.Value, c.hash)) })
	case rdb.KindStream:
		return readStream(r, c.stream)
	default:
		filter, err := r.ReadBloom()
		return bloomValue{filter}, err
	}
	if value.Len() == 0 {
		return nil, err
	}
	return value, err
}

func readStream(r *rdb.Reader, limits stream.NodeLimits) (keyspace.Value, error) {
	log := new(stream.Stream)
	info, err := r.ReadStream(func(id rdb.StreamID, fields [][]byte) { log.Add(stream.ID(id), fields, limits) })
	if err != nil {
		return nil, err
	}
	log.LastID, log.MaxDeletedID, log.EntriesAdded = stream.ID(info.LastID), stream.ID(info.MaxDeletedID), info.EntriesAdded
	for _, saved := range info.Groups {
		group := log.CreateGroup(saved.Name, stream.ID(saved.LastID), saved.EntriesRead)
		if group == nil {
			return nil, r.Fail(errDuplicate)
		}
		consumers := make([]*stream.Consumer, len(saved.Consumers))
		for i, consumer := range saved.Consumers {
			if consumers[i] = group.CreateConsumer(consumer.Name, consumer.SeenAt); consumers[i] == nil {
				return nil, r.Fail(errDuplicate)
			}
			consumers[i].ActiveTime = consumer.ActiveAt
		}
		for _, p := range saved.Pending {
			pending := group.Assign(stream.ID(p.ID), consumers[p.Consumer])
			pending.DeliveryTime, pending.DeliveryCount = p.DeliveredAt, int64(p.Deliveries)
		}
	}
	return streamValue{log}, nil
}
