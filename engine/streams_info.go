package engine

import (
	"github.com/ringside-proxy/ringside/engine/stream"
)

var streamInfoCommands = map[string]handlerFunc{
	"xpending":        xpendingCommand,
	"xinfo|stream":    xinfoCommand(xinfoStream),
	"xinfo|groups":    xinfoCommand(xinfoGroups),
	"xinfo|consumers": xinfoCommand(xinfoConsumers),
}

func xpendingCommand(s *Session, args [][]byte) error {
	p := parser{rest: args[3:]}
	p.require(len(args) == 3 || len(args) >= 6 && len(args) <= 9, errSyntax)
	var minIdle int64
	var start, end stream.ID
	var limit int
	if p.accept("idle") {
		minIdle = p.int64()
	}
	if bounds := p.rest; len(args) > 3 {
		p.require(len(bounds) >= 3, errSyntax)
		p.take(2)
		limit = p.int()
		rest := p.rest
		p.rest = bounds
		start, end, p.rest = p.streamBound(false), p.streamBound(true), rest
	}
	if p.err != nil {
		return p.err
	}
	log, err := read(s, args[1], noStream)
	if err != nil {
		return err
	}
	group := log.Group(string(args[2]))
	if group == nil {
		return noSuchKeyOrGroup(args[1], args[2])
	} else if len(args) == 3 {
		s.summarisePending(group)
		return nil
	}
	list := group.PendingList
	if p.more() {
		if consumer := group.Consumer(string(p.next())); consumer != nil {
			list = consumer.PendingList
		} else {
			limit = 0
		}
	}
	at, count := s.beginLength(), 0
	for pending := range list.PendingFrom(start) {
		if count >= limit || end.Less(pending.ID) {
			break
		}
		if idle := max(s.engine.now()-pending.DeliveryTime, 0); idle >= minIdle {
			s.array(4)
			s.replyID(pending.ID)
			s.text(pending.Consumer.Name)
			s.int64(idle)
			s.int64(pending.DeliveryCount)
			count++
		}
	}
	s.endArray(at, count)
	return nil
}

func (s *Session) summarisePending(group *stream.Group) {
	s.array(4)
	if s.int(group.PendingLen()); group.PendingLen() == 0 {
		s.null()
		s.null()
		s.nullArray()
		return
	}
	least, greatest := group.PendingBounds()
	s.replyID(least)
	s.replyID(greatest)
	at, count := s.beginLength(), 0
	for consumer := range group.Consumers() {
		if consumer.PendingLen() > 0 {
			s.array(2)
			s.text(consumer.Name)
			s.bulk(decimal(int64(consumer.PendingLen())))
			count++
		}
	}
	s.endArray(at, count)
}

func xinfoCommand(reply func(*Session, streamValue, [][]byte) error) handlerFunc {
	return func(s *Session, args [][]byte) error {
		log, err := read(s, args[2], noStream)
		if err != nil {
			return err
		} else if log == noStream {
			return errNoSuchKey
		}
		return reply(s, log, args)
	}
}

func (s *Session) idField(name string, id stream.ID) { s.text(name); s.replyID(id) }

func (s *Session) optionalIntField(name string, n int64, known bool) {
	if s.text(name); known {
		s.int64(n)
	} else {
		s.null()
	}
}

// replyProgress appends three fields: how far a group has read.
func (s *Session) replyProgress(group *stream.Group) {
	s.idField("last-delivered-id", group.LastID)
	s.optionalIntField("entries-read", group.EntriesRead, group.EntriesRead != stream.UnknownEntriesRead)
	lag, known := group.Lag()
	s.optionalIntField("lag", lag, known)
}

func xinfoGroups(s *Session, log streamValue, _ [][]byte) error {
	s.array(log.GroupCount())
	for group := range log.Groups() {
		s.mapOf(6)
		s.textField("name", group.Name)
		s.intField("consumers", int64(group.ConsumerCount()))
		s.intField("pending", int64(group.PendingLen()))
		s.replyProgress(group)
	}
	return nil
}

func xinfoConsumers(s *Session, log streamValue, args [][]byte) error {
	group := log.Group(string(args[3]))
	if group == nil {
		return noSuchGroup(args[2], args[3])
	}
	s.array(group.ConsumerCount())
	for consumer := range group.Consumers() {
		inactive := int64(-1)
		if consumer.ActiveTime >= 0 {
			inactive = max(s.engine.now()-consumer.ActiveTime, 0)
		}
		s.mapOf(4)
		s.textField("name", consumer.Name)
		s.intField("pending", int64(consumer.PendingLen()))
		s.intField("idle", max(s.engine.now()-consumer.SeenTime, 0))
		s.intField("inactive", inactive)
	}
	return nil
}

func xinfoStream(s *Session, log streamValue, args [][]byte) error {
	const defaultLimit = 10
	p, limit := parser{rest: args[3:]}, defaultLimit
	full := p.accept("full")
	if full && len(p.rest) == 2 && p.accept("count") {
		if limit = p.int(); limit < 0 {
			limit = defaultLimit
		}
	}
	if p.err != nil {
		return p.err
	} else if p.more() {
		return subcommandError(args)
	}
	s.mapOf(10 - countTrue(full))
	s.intField("length", int64(log.Len()))
	s.intField("radix-tree-keys", int64(log.Nodes()))
	s.intField("radix-tree-nodes", int64(log.Nodes()+1))
	s.idField("last-generated-id", log.LastID)
	s.idField("max-deleted-entry-id", log.MaxDeletedID)
	s.intField("entries-added", int64(log.EntriesAdded))
	s.idField("recorded-first-entry-id", log.FirstID())
	if full {
		s.text("entries")
		s.replyEntries(log.Range(stream.ID{}, stream.MaxID), limit)
		s.text("groups")
		s.array(log.GroupCount())
		for group := range log.Groups() {
			s.replyWholeGroup(group, limit)
		}
		return nil
	}
	s.intField("groups", int64(log.GroupCount()))
	first, _ := log.Get(log.FirstID())
	last, _ := log.Last()
	for i, entry := range [...]stream.Entry{first, last} {
		if s.text([...]string{"first-entry", "last-entry"}[i]); log.Len() > 0 {
			s.replyEntry(entry)
		} else {
			s.null()
		}
	}
	return nil
}

func (s *Session) replyWholeGroup(group *stream.Group, limit int) {
	s.mapOf(7)
	s.textField("name", group.Name)
	s.replyProgress(group)
	s.replyPending(group.PendingList, limit, true)
	s.text("consumers")
	s.array(group.ConsumerCount())
	for consumer := range group.Consumers() {
		s.mapOf(5)
		s.textField("name", consumer.Name)
		s.intField("seen-time", consumer.SeenTime)
		s.intField("active-time", consumer.ActiveTime)
		s.replyPending(consumer.PendingList, limit, false)
	}
}

// replyPending appends two fields: the length of a list, and up to limit of its entries (all if that is 0).
func (s *Session) replyPending(list stream.PendingList, limit int, withConsumer bool) {
	s.intField("pel-count", int64(list.PendingLen()))
	s.text("pending")
	at, count := s.beginLength(), 0
	for pending := range list.PendingFrom(stream.ID{}) {
		s.array(3 + countTrue(withConsumer))
		if s.replyID(pending.ID); withConsumer {
			s.text(pending.Consumer.Name)
		}
		s.int64(pending.DeliveryTime)
		s.int64(pending.DeliveryCount)
		if count++; count == limit {
			break
		}
	}
	s.endArray(at, count)
}
