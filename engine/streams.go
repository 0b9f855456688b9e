package engine

import (
	"bytes"
	"iter"
	"math"

	"github.com/ringside-proxy/ringside/engine/stream"
	"github.com/ringside-proxy/ringside/internal/resp"
)

var streamCommands = map[string]handlerFunc{
	"xadd":       xaddCommand,
	"xtrim":      xtrimCommand,
	"xdel":       xdelCommand,
	"xsetid":     xsetidCommand,
	"xlen":       lengthCommand(noStream),
	"xrange":     xrangeCommand(false),
	"xrevrange":  xrangeCommand(true),
	"xread":      xreadCommand(false),
	"xreadgroup": xreadCommand(true),
}

const errStreamID = failure("ERR Invalid stream ID specified as stream command argument")

// streamID reads an ID whose sequence number defaults to 0.
func (p *parser) streamID() stream.ID {
	id, ok := stream.ParseID(p.next(), 0)
	p.require(ok, errStreamID)
	return id
}

// streamIDs reads all remaining arguments as IDs.
func (p *parser) streamIDs() []stream.ID {
	ids := make([]stream.ID, 0, len(p.rest))
	for p.more() {
		ids = append(ids, p.streamID())
	}
	return ids
}

// streamPosition is streamID that also takes - and +.
func (p *parser) streamPosition() stream.ID {
	if p.accept("+") {
		return stream.MaxID
	} else if p.accept("-") {
		return stream.ID{}
	}
	return p.streamID()
}

// streamBound reads one end of a range, and returns the ID nearest to it that is inside.
func (p *parser) streamBound(isEnd bool) stream.ID {
	if len(p.rest) > 0 && (string(p.rest[0]) == "-" || string(p.rest[0]) == "+") {
		return p.streamPosition()
	}
	text, exclusive := bytes.CutPrefix(p.next(), []byte("("))
	id, ok := stream.ParseID(text, math.MaxUint64*uint64(countTrue(isEnd)))
	p.require(ok, errStreamID)
	if exclusive && isEnd {
		id, ok = id.Previous()
		p.require(ok, "ERR invalid end ID for the interval")
	} else if exclusive {
		id, ok = id.Next()
		p.require(ok, "ERR invalid start ID for the interval")
	}
	return id
}

func idText(id stream.ID) []byte { return id.Append(make([]byte, 0, stream.MaxIDLength)) }

func (s *Session) replyID(id stream.ID) { s.bulk(idText(id)) }

func (s *Session) replyEntry(entry stream.Entry) {
	s.array(2)
	s.replyID(entry.ID)
	s.array(entry.Len())
	for text := range entry.Fields() {
		s.bulk(text)
	}
}

// replyEntries replies with up to limit entries, or with all if that is 0.
func (s *Session) replyEntries(entries iter.Seq[stream.Entry], limit int) {
	at, count := s.beginLength(), 0
	for entry := range entries {
		s.replyEntry(entry)
		if count++; count == limit {
			break
		}
	}
	s.endArray(at, count)
}

// trimOptions are the options that XADD and XTRIM share.
type trimOptions struct {
	stream.Trimming
	trims, limited, mustExist bool
}

// parse reads options up to the first word that is none.
func (o *trimOptions) parse(p *parser, isAdd bool) {
	for p.more() {
		rest := p.rest
		switch word := p.word(); {
		case (string(word) == "maxlen" || string(word) == "minid") && p.more():
			p.require(!o.trims, "ERR syntax error, MAXLEN and MINID options at the same time are not compatible")
			o.trims, o.ByID = true, string(word) == "minid"
			if len(p.rest) > 1 && !p.accept("=") {
				o.Approximate = p.accept("~")
			}
			if o.ByID {
				o.MinID = p.streamID()
			} else {
				o.MaxLen = p.int64()
				p.require(o.MaxLen >= 0, "ERR The MAXLEN argument must be >= 0.")
			}
		case string(word) == "limit" && p.more():
			o.limited, o.Limit = true, p.int64()
			p.require(o.Limit >= 0, "ERR The LIMIT argument must be >= 0.")
		case string(word) == "nomkstream" && isAdd:
			o.mustExist = true
		default:
			p.rest = rest
			return
		}
	}
}

func (o *trimOptions) validate(p *parser, s *Session, isAdd bool) {
	p.require(o.Limit == 0 || o.trims, "ERR syntax error, LIMIT cannot be used without specifying a trimming strategy")
	p.require(o.trims || isAdd, "ERR syntax error, XTRIM must be called with a trimming strategy")
	switch {
	case s.origin.replays(): // Redis makes an approximate trim exact for its replicas, but leaves the limit in
		o.Limit = 0
	case o.limited:
		p.require(o.Approximate, "ERR syntax error, LIMIT cannot be used without the special ~ option")
	case o.Approximate:
		if o.Limit = 100 * int64(min(s.engine.config.stream.Entries, 10_000)); o.Limit == 0 {
			o.Limit = 10_000
		}
	}
}

// nextID returns the ID for a new entry. Of "ms-seq", the sequence number or both parts may be left to the engine.
func (s *Session) nextID(last, id stream.ID, autoMs, autoSeq bool) (stream.ID, error) {
	following, ok := last.Next()
	if !ok {
		return id, failure("ERR The stream has exhausted the last possible ID, unable to add more items")
	}
	if autoMs {
		id.Ms = uint64(s.engine.now())
	}
	if autoMs && id.Ms <= last.Ms || autoSeq && id.Ms == last.Ms && following.Ms == last.Ms {
		return following, nil
	}
	if !last.Less(id) {
		return id, failure("ERR The ID specified in XADD is equal or smaller than the target stream top item")
	}
	return id, nil
}

func xaddCommand(s *Session, args [][]byte) error {
	var o trimOptions
	key, p := args[1], parser{rest: args[2:]}
	o.parse(&p, true)
	var id stream.ID
	var autoSeq bool
	autoMs := p.accept("*")
	if !autoMs && p.more() {
		var text []byte
		var ok bool
		text, autoSeq = bytes.CutSuffix(p.next(), []byte("-*"))
		id, ok = stream.ParseID(text, 0)
		p.require(ok && (!autoSeq || bytes.IndexByte(text, '-') < 0), errStreamID)
	}
	o.validate(&p, s, true)
	fields := p.rest
	if len(fields) == 0 || len(fields)%2 != 0 {
		p.fail(arityError(args))
	}
	if p.require(autoMs || autoSeq || !id.IsZero(), "ERR The ID specified in XADD must be greater than 0-0"); p.err != nil {
		return p.err
	}
	log, found, err := change(s, key, noStream)
	if err != nil {
		return err
	} else if !found.Exists() && o.mustExist {
		s.null()
		return nil
	}
	if id, err = s.nextID(log.LastID, id, autoMs, autoSeq); err != nil {
		return err
	}
	if !found.Exists() {
		log, found = create(s, key, noStream)
	}
	log.Add(id, fields, s.engine.config.stream)
	trimmed := o.trims && log.Trim(o.Trimming) > 0
	s.updated(key, found, eventStream, "xadd")
	start := len(s.out)
	if s.replyID(id); s.engine.recording() {
		effect := append(make([][]byte, 0, 16), key)
		if trimmed {
			effect = append(effect, []byte("MAXLEN"), decimal(int64(log.Len())))
		}
		s.replicate("XADD", append(append(effect, resp.Payload(s.out[start:])), fields...)...)
	}
	if trimmed {
		s.notify(eventStream, "xtrim", key)
	}
	return nil
}

func xtrimCommand(s *Session, args [][]byte) error {
	var o trimOptions
	key, p := args[1], parser{rest: args[2:]}
	o.parse(&p, false)
	p.require(!p.more(), errSyntax)
	if o.validate(&p, s, false); p.err != nil {
		return p.err
	}
	log, found, err := change(s, key, noStream)
	if err != nil {
		return err
	}
	removed := log.Trim(o.Trimming)
	if removed > 0 {
		s.updated(key, found, eventStream, "xtrim")
		s.replicate("XTRIM", key, []byte("MAXLEN"), decimal(int64(log.Len())))
	}
	s.int(removed)
	return nil
}

func xdelCommand(s *Session, args [][]byte) error {
	log, found, err := change(s, args[1], noStream)
	p := parser{rest: args[2:], err: err}
	ids := p.streamIDs()
	if p.err != nil && found.Exists() {
		return p.err
	}
	deleted := 0
	for _, id := range ids {
		deleted += countTrue(log.Delete(id))
	}
	if deleted > 0 {
		s.updated(args[1], found, eventStream, "xdel")
	}
	s.int(deleted)
	return nil
}

func xsetidCommand(s *Session, args [][]byte) error {
	p := parser{rest: args[2:]}
	id, added, maxDeleted := p.streamID(), int64(-1), stream.ID{}
	for p.more() {
		if p.either("entriesadded", "maxdeletedid") {
			maxDeleted = p.streamID()
			p.require(!id.Less(maxDeleted), "ERR The ID specified in XSETID is smaller than the provided max_deleted_entry_id")
		} else {
			added = p.int64()
			p.require(added >= 0, "ERR entries_added must be positive")
		}
	}
	if p.err != nil {
		return p.err
	}
	log, found, err := change(s, args[1], noStream)
	p.fail(err)
	p.require(found.Exists(), errNoSuchKey)
	p.require(!id.Less(log.MaxDeletedID), "ERR The ID specified in XSETID is smaller than current max_deleted_entry_id")
	last, _ := log.Last()
	p.require(!id.Less(last.ID), "ERR The ID specified in XSETID is smaller than the target stream top item")
	p.require(added < 0 || added >= int64(log.Len()), "ERR The entries_added specified in XSETID is smaller than the target stream length")
	if p.err != nil {
		return p.err
	}
	if log.LastID = id; added >= 0 {
		log.EntriesAdded = uint64(added)
	}
	if !maxDeleted.IsZero() {
		log.MaxDeletedID = maxDeleted
	}
	s.adjusted(args[1], found, "xsetid")
	s.ok()
	return nil
}

// adjusted is updated for a change to a stream that leaves its entries alone. As in Redis, that disturbs no WATCH
// and no cache.
func (s *Session) adjusted(key []byte, found entry, event string) {
	s.db.Recount(found)
	s.engine.changes++
	if event != "" {
		s.notify(eventStream, event, key)
	}
}

func xrangeCommand(reverse bool) handlerFunc {
	return func(s *Session, args [][]byte) error {
		low, high, entries := args[2], args[3], streamValue.Range
		if reverse {
			low, high, entries = high, low, streamValue.ReverseRange
		}
		p := parser{rest: [][]byte{low, high}}
		start, end, count := p.streamBound(false), p.streamBound(true), -1
		for p.rest = args[4:]; len(p.rest) > 1 && p.accept("count"); {
			count = max(p.int(), 0)
		}
		if err := p.finish(); err != nil {
			return err
		}
		log, err := read(s, args[1], noStream)
		if err != nil {
			return err
		}
		if count == 0 && log != noStream {
			s.nullArray()
		} else {
			s.replyEntries(entries(log, start, end), count)
		}
		return nil
	}
}
