package rdb

import (
	"cmp"
	"encoding/binary"
	"errors"
	"slices"
	"strconv"
)

// A stream is a count of nodes, the nodes, and then what StreamInfo holds.
// A node is a base ID as a 16-byte string, and a listpack:
//
//	live deleted fieldcount field... 0
//	flags ms-offset seq-offset value... items                    with the node's fields
//	flags ms-offset seq-offset fieldcount (field value)... items  with its own
const (
	entryDeleted    = 1
	entrySameFields = 2

	// NodeEntries is the most entries to write in a node, as by default in Redis.
	NodeEntries = 100
)

// StreamID identifies a stream entry.
type StreamID struct{ Ms, Seq uint64 }

func (id StreamID) compare(other StreamID) int {
	return cmp.Or(cmp.Compare(id.Ms, other.Ms), cmp.Compare(id.Seq, other.Seq))
}

// StreamInfo is everything about a stream but its entries.
type StreamInfo struct {
	LastID       StreamID
	MaxDeletedID StreamID
	EntriesAdded uint64
	Groups       []Group
}

// Group is a consumer group.
type Group struct {
	Name        string
	LastID      StreamID
	EntriesRead int64 // -1 when unknown
	Consumers   []Consumer
	Pending     []Pending // in order of ID
}

// Consumer is a member of a group. Times are Unix milliseconds.
type Consumer struct {
	Name     string
	SeenAt   int64
	ActiveAt int64 // not written: the format of Redis 7.0 lacks it, and reads as SeenAt
}

// Pending is an entry that was delivered and not yet acknowledged.
type Pending struct {
	ID          StreamID
	Consumer    int // index into Group.Consumers
	DeliveredAt int64
	Deliveries  uint64
}

var errStream = errors.New("damaged stream")

// streamExtent sums up the live entries seen so far.
type streamExtent struct {
	length      uint64
	first, last StreamID
}

func (x *streamExtent) add(id StreamID) {
	if x.length == 0 {
		x.first = id
	}
	x.last = id
	x.length++
}

// ReadStream reads a stream, passing add each entry in rising order of ID. The
// fields and values alternate, and are valid only during the call.
func (r *Reader) ReadStream(add func(id StreamID, fields [][]byte)) (StreamInfo, error) {
	var extent streamExtent
	r.repeat(func() { r.readStreamNode(&extent, add) })
	length := r.length()
	info := StreamInfo{LastID: r.streamID(), EntriesAdded: length}
	if r.valueType >= typeStream2 {
		r.streamID() // the first ID, which the entries tell
		info.MaxDeletedID, info.EntriesAdded = r.streamID(), r.length()
	}
	if length != extent.length || info.LastID.compare(extent.last) < 0 {
		r.fail(errStream)
	}
	r.repeat(func() { info.Groups = append(info.Groups, r.readGroup(extent, info.LastID)) })
	if r.valueType >= typeStream4 {
		_, _ = r.length(), r.length() // how long and how many IDs are remembered
		if r.length() != 0 {
			r.fail(unsupported("a stream with idempotent producers (XADD IDMP)"))
		}
		_, _ = r.length(), r.length() // their statistics
	}
	return info, r.err
}

func (r *Reader) streamID() StreamID { return StreamID{r.length(), r.length()} }

func parseRawID(p []byte) StreamID {
	return StreamID{binary.BigEndian.Uint64(p), binary.BigEndian.Uint64(p[8:])}
}

func (r *Reader) readStreamNode(extent *streamExtent, add func(StreamID, [][]byte)) {
	rawBase := r.string()
	if len(rawBase) != 16 {
		r.fail(errStream)
		return
	}
	base := parseRawID(rawBase)
	packed := r.string()
	r.cursor = openListpack(packed)
	// A node states its field names once, but they are stored again for every few entries. By default it has 100.
	budget := 256 * int64(len(packed))
	c := &r.cursor
	var digits []byte
	text := func() []byte {
		it := c.next()
		if it.text != nil {
			return it.text
		}
		start := len(digits)
		digits = strconv.AppendInt(digits, it.number, 10)
		return digits[start:]
	}
	var shared, fields [][]byte
	_, _ = c.number(), c.number() // the counts of live and deleted entries
	for n := c.number(); n > 0 && !c.damaged; n-- {
		shared = append(shared, text())
	}
	c.number()
	for sharedDigits := len(digits); c.more(); {
		flags := c.number()
		id := StreamID{base.Ms + uint64(c.number()), base.Seq + uint64(c.number())}
		digits, fields = digits[:sharedDigits], fields[:0]
		if flags&entrySameFields != 0 {
			for _, name := range shared {
				fields = append(fields, name, text())
			}
		} else {
			for n := c.number(); n > 0 && !c.damaged; n-- {
				fields = append(fields, text(), text())
			}
		}
		c.number()
		if flags&entryDeleted != 0 || c.damaged {
			continue
		}
		if id.compare(extent.last) <= 0 || len(fields) == 0 {
			r.fail(errStream)
			return
		}
		for _, text := range fields {
			budget -= int64(len(text))
		}
		if budget < 0 {
			r.fail(unsupported("a stream node that repeats very long field names for many hundreds of entries"))
			return
		}
		extent.add(id)
		add(id, fields)
	}
	r.fail(c.close())
}

func (r *Reader) readGroup(extent streamExtent, lastID StreamID) Group {
	group := Group{Name: string(r.string()), LastID: r.streamID()}
	if r.valueType >= typeStream2 {
		group.EntriesRead = int64(r.length())
	} else {
		group.EntriesRead = extent.entriesUpTo(group.LastID, lastID)
	}
	r.repeat(func() {
		pending := Pending{ID: parseRawID(r.fixed(16)), Consumer: -1, DeliveredAt: r.millis(), Deliveries: r.length()}
		if n := len(group.Pending); n > 0 && group.Pending[n-1].ID.compare(pending.ID) >= 0 {
			r.fail(errStream)
		}
		group.Pending = append(group.Pending, pending)
	})
	r.repeat(func() { r.readConsumer(&group) })
	if r.valueType >= typeStream5 && r.length() != 0 {
		r.fail(unsupported("a stream with entries released by XNACK"))
	}
	if slices.ContainsFunc(group.Pending, func(p Pending) bool { return p.Consumer < 0 }) {
		r.fail(errStream)
	}
	return group
}

// entriesUpTo works out a group's read counter, which files before Redis 7.0
// lack. It is known only at the stream's two ends.
func (x *streamExtent) entriesUpTo(id, lastID StreamID) int64 {
	switch {
	case x.length == 0 || id == lastID:
		return int64(x.length)
	case id == x.first:
		return 1
	case id.compare(x.first) < 0:
		return 0
	}
	return -1
}

func (r *Reader) readConsumer(group *Group) {
	consumer := Consumer{Name: string(r.string()), SeenAt: r.millis()}
	consumer.ActiveAt = consumer.SeenAt
	if r.valueType >= typeStream3 {
		consumer.ActiveAt = r.millis()
	}
	r.repeat(func() {
		at, found := slices.BinarySearchFunc(group.Pending, parseRawID(r.fixed(16)),
			func(p Pending, id StreamID) int { return p.ID.compare(id) })
		if !found || group.Pending[at].Consumer >= 0 {
			r.fail(errStream)
			return
		}
		group.Pending[at].Consumer = len(group.Consumers)
	})
	group.Consumers = append(group.Consumers, consumer)
}
