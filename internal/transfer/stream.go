package transfer

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/ringside-proxy/ringside/internal/resp"
)

type streamID struct{ ms, sequence uint64 }

func parseID(v resp.Value) (id streamID) {
	_, _ = fmt.Sscanf(v.Text(), "%d-%d", &id.ms, &id.sequence) // a server wrote it
	return id
}

func (id streamID) String() string { return fmt.Sprintf("%d-%d", id.ms, id.sequence) }

func (id streamID) compare(other streamID) int {
	return cmp.Or(cmp.Compare(id.ms, other.ms), cmp.Compare(id.sequence, other.sequence))
}

// next returns the smallest greater ID, or false if there is none.
func (id streamID) next() (streamID, bool) {
	if id.sequence == math.MaxUint64 {
		return streamID{id.ms + 1, 0}, id.ms < math.MaxUint64
	}
	return streamID{id.ms, id.sequence + 1}, true
}

// stream is all of a stream but its entries. Its values are XINFO's replies.
type stream struct {
	info   resp.Value
	groups []group
}

type group struct {
	info      resp.Value
	consumers []resp.Value
	// Each is an ID, a consumer, a time and a count of deliveries. XCLAIM takes
	// the time with timeOption.
	pending    []resp.Value
	timeOption string
}

func fullStream(reply resp.Value) stream {
	s := stream{info: reply}
	for _, info := range reply.Field("groups").Items {
		s.groups = append(s.groups, group{info, info.Field("consumers").Items, info.Field("pending").Items, "TIME"})
	}
	return s
}

// streamWriter makes the commands that rebuild a stream. XCLAIM can make only
// an existing entry pending, so one that was deleted while pending gets a
// placeholder, which is deleted again at the end.
type streamWriter struct {
	key []byte
	stream
	counters     bool
	unwritten    []streamID // the pending IDs after the last entry written, in order
	placeholders []streamID
}

func newStreamWriter(key []byte, s stream, counters bool) *streamWriter {
	w := &streamWriter{key: key, stream: s, counters: counters}
	for i := range s.groups {
		g := &s.groups[i]
		g.pending = slices.DeleteFunc(slices.Clone(g.pending), func(entry resp.Value) bool { return len(entry.Items) < 4 })
		for _, entry := range g.pending {
			w.unwritten = append(w.unwritten, parseID(entry.Items[0]))
		}
	}
	slices.SortFunc(w.unwritten, streamID.compare)
	w.unwritten = slices.Compact(w.unwritten)
	return w
}

// begin makes the stream exist, even if it has no entry.
func (w *streamWriter) begin() [][][]byte {
	return [][][]byte{streamCommand("XGROUP", "CREATE", w.key, "new", "0", "MKSTREAM"), streamCommand("XGROUP", "DESTROY", w.key, "new")}
}

func (w *streamWriter) entries(entries []resp.Value) (commands [][][]byte) {
	for _, entry := range entries {
		if len(entry.Items) != 2 {
			continue
		}
		if len(w.unwritten) > 0 {
			before, found := slices.BinarySearchFunc(w.unwritten, parseID(entry.Items[0]), streamID.compare)
			if commands = w.addPlaceholders(commands, before); found {
				w.unwritten = w.unwritten[1:]
			}
		}
		commands = append(commands, flatten(command("XADD", w.key, entry.Items[0].Text()), entry.Items[1]))
	}
	return commands
}

func (w *streamWriter) addPlaceholders(commands [][][]byte, count int) [][][]byte {
	for _, id := range w.unwritten[:count] {
		commands = append(commands, command("XADD", w.key, id.String(), "deleted", ""))
	}
	w.placeholders, w.unwritten = append(w.placeholders, w.unwritten[:count]...), w.unwritten[count:]
	return commands
}

func (w *streamWriter) end() [][][]byte {
	commands := w.addPlaceholders(nil, len(w.unwritten))
	for _, g := range w.groups {
		commands = w.addGroup(commands, g)
	}
	for _, id := range w.placeholders {
		commands = append(commands, command("XDEL", w.key, id.String()))
	}
	last := []string{w.info.Field("last-generated-id").Text()}
	if added := w.info.Field("entries-added"); w.counters && !added.IsNull() {
		last = append(last, "ENTRIESADDED", strconv.FormatInt(added.Int, 10), "MAXDELETEDID", w.info.Field("max-deleted-entry-id").Text())
	}
	return append(commands, command("XSETID", w.key, last...))
}

func (w *streamWriter) addGroup(commands [][][]byte, g group) [][][]byte {
	name := g.info.Field("name").Text()
	create := []string{name, g.info.Field("last-delivered-id").Text()}
	if read := g.info.Field("entries-read"); w.counters && !read.IsNull() {
		create = append(create, "ENTRIESREAD", strconv.FormatInt(read.Int, 10))
	}
	commands = append(commands, streamCommand("XGROUP", "CREATE", w.key, create...))
	for i := 0; w.counters && i < len(g.consumers); i++ {
		commands = append(commands, streamCommand("XGROUP", "CREATECONSUMER", w.key, name, g.consumers[i].Field("name").Text()))
	}
	for _, entry := range g.pending {
		id, consumer, when, deliveries := entry.Items[0], entry.Items[1], entry.Items[2], entry.Items[3]
		timeOption := g.timeOption
		if when.Int < 0 { // XNACK has released it, so anyone may claim it at once
			timeOption, when.Int = "TIME", 0
		}
		commands = append(commands, command("XCLAIM", w.key, name, consumer.Text(), "0", id.Text(),
			timeOption, strconv.FormatInt(when.Int, 10), "RETRYCOUNT", strconv.FormatInt(deliveries.Int, 10), "FORCE", "JUSTID"))
	}
	return commands
}

func (p *Pager) copyStream() error {
	s, err := p.readStream()
	if err != nil {
		return err
	}
	w := newStreamWriter(p.To, s, p.StreamCounters)
	if err := p.Write(w.begin()); err != nil {
		return err
	}
	// Entries added since readStream would be past the ID that end sets.
	last := s.info.Field("last-generated-id").Text()
	if err := p.eachRange(func(start, count string) []string {
		return []string{"XRANGE", string(p.From), start, last, "COUNT", count}
	}, func(entries []resp.Value) error { return p.Write(w.entries(entries)) }); err != nil {
		return err
	}
	for commands := range slices.Chunk(w.end(), pageElements) {
		if err := p.Write(commands); err != nil {
			return err
		}
	}
	return nil
}

// readStream reads the groups first, so that none is ahead of the stream.
func (p *Pager) readStream() (s stream, err error) {
	key := string(p.From)
	groups, err := p.Source.Do("XINFO", "GROUPS", key)
	if err != nil {
		return s, err
	}
	for _, info := range groups.Items {
		name := info.Field("name").Text()
		consumers, err := p.Source.Do("XINFO", "CONSUMERS", key, name)
		if err != nil {
			return s, err
		}
		g := group{info: info, consumers: consumers.Items, timeOption: "IDLE"}
		if err := p.eachRange(func(start, count string) []string {
			return []string{"XPENDING", key, name, start, "+", count}
		}, func(entries []resp.Value) error {
			g.pending = append(g.pending, entries...)
			return nil
		}); err != nil {
			return s, err
		}
		s.groups = append(s.groups, g)
	}
	s.info, err = p.Source.Do("XINFO", "STREAM", key)
	return s, err
}

// eachRange pages through a reply whose items each start with an ID.
func (p *Pager) eachRange(request func(start, count string) []string, visit func([]resp.Value) error) error {
	p.count = 16
	for start, more := (streamID{}), true; more; {
		page, err := p.Source.Do(request(start.String(), strconv.Itoa(p.count))...)
		if err != nil || len(page.Items) == 0 {
			return err
		}
		last := page.Items[len(page.Items)-1]
		if err := visit(page.Items); err != nil || len(page.Items) < p.count || len(last.Items) == 0 {
			return err
		}
		start, more = parseID(last.Items[0]).next()
		p.resize(flatten(nil, page))
	}
	return nil
}
