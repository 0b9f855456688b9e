package engine

import (
	"slices"
	"time"

	"github.com/ringside-proxy/ringside/engine/stream"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// streamRead is a call of XREAD or XREADGROUP.
type streamRead struct {
	keys, ids       [][]byte
	count           int // 0 for no limit
	blocks          bool
	timeout         time.Duration
	grouped, noAck  bool
	group, consumer []byte
}

// streamSource is one of the streams that are read.
type streamSource struct {
	key   []byte
	log   streamValue
	found entry
	group *stream.Group
	after stream.ID
	fresh bool // the ID was ">": what the group has not delivered yet
}

func (s *Session) parseStreamRead(args [][]byte, wantsGroup bool) (r streamRead, _ error) {
	p := parser{rest: args[1:]}
	for p.more() && r.keys == nil {
		switch word := string(p.word()); {
		case word == "block":
			if s.origin == fromScript {
				return r, failuref("ERR %s command is not allowed with BLOCK option from scripts", args[0])
			}
			r.blocks, r.timeout = true, p.timeoutMillis(s.engine)
		case word == "count":
			r.count = max(p.int(), 0)
		case word == "streams" && p.more():
			if len(p.rest)%2 != 0 && wantsGroup {
				return r, failure("ERR Unbalanced 'xreadgroup' list of streams: for each stream key an ID or '>' must be specified.")
			}
			p.require(len(p.rest)%2 == 0, "ERR Unbalanced 'xread' list of streams: for each stream key an ID or '$' must be specified.")
			r.keys, r.ids = p.rest[:len(p.rest)/2], p.rest[len(p.rest)/2:]
		case word == "group" && len(p.rest) >= 2:
			p.require(wantsGroup, "ERR The GROUP option is only supported by XREADGROUP. You called XREAD instead.")
			r.grouped, r.group, r.consumer = true, p.next(), p.next()
		case word == "noack":
			p.require(wantsGroup, "ERR The NOACK option is only supported by XREADGROUP. You called XREAD instead.")
			r.noAck = true
		default:
			p.fail(errSyntax)
		}
	}
	p.require(r.keys != nil, errSyntax)
	p.require(r.grouped == wantsGroup, "ERR Missing GROUP option for XREADGROUP")
	return r, p.err
}

func (s *Session) openSource(r *streamRead, key, id []byte) (source streamSource, err error) {
	source.key = key
	if r.grouped {
		source.log, source.found, err = change(s, key, noStream)
		if source.group = source.log.Group(string(r.group)); source.group == nil && err == nil {
			err = failuref("NOGROUP No such key '%s' or consumer group '%s' in XREADGROUP with GROUP option", key, r.group)
		}
	} else {
		source.log, err = read(s, key, noStream)
	}
	p := parser{rest: [][]byte{id}, err: err}
	switch {
	case p.accept("$"):
		p.require(!r.grouped, "ERR The $ ID is meaningless in the context of XREADGROUP: you want to read the history of this "+
			"consumer by specifying a proper ID, or use the > ID to get new messages. The $ ID would just return an empty result set.")
		source.after = source.log.LastID
	case !r.grouped && p.accept("+"):
		source.after = source.log.LastID
		if last, exists := source.log.Last(); exists {
			source.after, _ = last.ID.Previous()
		}
	case p.accept(">"):
		p.require(r.grouped, "ERR The > ID can be specified only when calling XREADGROUP using the GROUP <group> <consumer> option.")
		source.fresh = true
	default:
		source.after = p.streamID()
	}
	return source, p.err
}

// entriesAfter returns the first ID that could follow id, and whether the stream has an entry from there on.
func (v streamValue) entriesAfter(id stream.ID) (start stream.ID, exist bool) {
	if start, _ = id.Next(); id.Less(v.LastID) {
		for range v.Range(start, stream.MaxID) {
			return start, true
		}
	}
	return start, false
}

func xreadCommand(wantsGroup bool) handlerFunc {
	return func(s *Session, args [][]byte) error {
		r, err := s.parseStreamRead(args, wantsGroup)
		if err != nil {
			return err
		}
		sources := make([]streamSource, len(r.keys))
		for i := range sources {
			if sources[i], err = s.openSource(&r, r.keys[i], r.ids[i]); err != nil {
				return err
			}
		}
		at, served := s.beginLength(), 0
		for i := range sources {
			served += countTrue(s.readSource(&r, &sources[i]))
		}
		switch {
		case served > 0 && s.protocol == resp.RESP3:
			s.endMap(at, served)
		case served > 0:
			s.endArray(at, served)
		case r.blocks:
			if !r.grouped { // "$" must keep the meaning that it has now
				args = slices.Clone(args)
				for i, source := range sources {
					args[len(args)-len(sources)+i] = idText(source.after)
				}
			}
			s.blockOnKeys(args, r.keys, "stream", r.timeout)
		default:
			s.nullArray()
		}
		return nil
	}
}

// readSource appends a stream's part of the reply, if it has one.
func (s *Session) readSource(r *streamRead, source *streamSource) (served bool) {
	var member groupMember
	if r.grouped {
		member = s.joinGroup(source.key, source.found, source.group, r.consumer)
	}
	if source.fresh {
		source.after = source.group.LastID
	}
	history := r.grouped && !source.fresh
	start, exist := source.log.entriesAfter(source.after)
	if !exist && !history {
		return false
	}
	if s.protocol == resp.RESP2 {
		s.array(2)
	}
	s.bulk(source.key)
	switch {
	case history:
		s.redeliver(&member, source, start, r.count)
	case r.grouped:
		s.deliver(&member, source, start, r)
	default:
		s.replyEntries(source.log.Range(start, stream.MaxID), r.count)
	}
	return true
}

// deliver replies with entries that are new to the group.
func (s *Session) deliver(m *groupMember, source *streamSource, start stream.ID, r *streamRead) {
	s.replyEntries(func(yield func(stream.Entry) bool) {
		for entry := range source.log.Range(start, stream.MaxID) {
			if m.group.Advance(entry.ID); !r.noAck {
				s.assign(m, entry.ID, s.engine.now(), 1)
			}
			if !yield(entry) {
				return
			}
		}
	}, r.count)
	s.replicatePosition(m)
	s.adjusted(m.key, source.found, "")
}

// redeliver replies with the consumer's own pending entries.
func (s *Session) redeliver(m *groupMember, source *streamSource, start stream.ID, limit int) {
	at, count := s.beginLength(), 0
	for pending := range m.consumer.PendingFrom(start) {
		if source.after == stream.MaxID {
			break
		}
		if entry, exists := source.log.Get(pending.ID); exists {
			s.replyEntry(entry)
			pending.DeliveryTime = s.engine.now()
			pending.DeliveryCount++
			s.replicateClaim(m, pending)
			s.adjusted(m.key, source.found, "")
		} else {
			s.array(2)
			s.replyID(pending.ID)
			s.nullArray()
		}
		if count++; count == limit {
			break
		}
	}
	s.endArray(at, count)
}
