package rdb

import (
	"bytes"
	"encoding/binary"
	"slices"
)

// StreamWriter encodes one stream, after the count of its nodes: Add the entries of each node in order and call
// AppendNode, and at the end call Finish.
// The zero value is ready for use.
type StreamWriter struct {
	extent streamExtent

	base       StreamID
	shared     [][]byte // the field names of the open node's first entry
	entries    int      // in the open node
	head, body listpack
	node       []byte // the two, joined
}

// Add appends an entry whose fields and values alternate.
func (w *StreamWriter) Add(id StreamID, fields [][]byte) {
	pairs := len(fields) / 2
	if w.entries == 0 {
		w.base = id
		w.shared = slices.Grow(w.shared[:0], pairs)[:pairs]
		for i := range w.shared {
			w.shared[i] = append(w.shared[i][:0], fields[2*i]...)
		}
	}
	same := pairs == len(w.shared)
	for i := 0; same && i < pairs; i++ {
		same = bytes.Equal(w.shared[i], fields[2*i])
	}
	before := w.body.count
	if same {
		w.body.addNumber(entrySameFields)
	} else {
		w.body.addNumber(0)
	}
	w.body.addNumber(int64(id.Ms - w.base.Ms))
	w.body.addNumber(int64(id.Seq - w.base.Seq))
	if !same {
		w.body.addNumber(int64(pairs))
	}
	for i, text := range fields {
		if !same || i%2 == 1 {
			w.body.addText(text)
		}
	}
	w.body.addNumber(int64(w.body.count - before))
	w.extent.add(id)
	w.entries++
}

// AppendNode appends the entries added since the last call. They go through appendString, which does what AppendString does.
func (w *StreamWriter) AppendNode(out []byte, appendString func(out, s []byte) []byte) []byte {
	w.head.addNumber(int64(w.entries))
	w.head.addNumber(0)
	w.head.addNumber(int64(len(w.shared)))
	for _, name := range w.shared {
		w.head.addText(name)
	}
	w.head.addNumber(0)
	w.node = joinListpacks(w.node[:0], &w.head, &w.body)
	w.entries = 0
	w.head.reset()
	w.body.reset()
	return appendString(appendRawID(AppendLength(out, 16), w.base), w.node)
}

// Finish appends what follows the nodes.
func (w *StreamWriter) Finish(out []byte, info StreamInfo) []byte {
	out = AppendLength(out, w.extent.length)
	out = appendID(appendID(appendID(out, info.LastID), w.extent.first), info.MaxDeletedID)
	out = AppendLength(AppendLength(out, info.EntriesAdded), uint64(len(info.Groups)))
	for _, group := range info.Groups {
		out = appendGroup(out, group)
	}
	return out
}

func appendGroup(out []byte, group Group) []byte {
	out = appendID(AppendString(out, []byte(group.Name)), group.LastID)
	out = AppendLength(AppendLength(out, uint64(group.EntriesRead)), uint64(len(group.Pending)))
	owned := make([][]byte, len(group.Consumers))
	for _, pending := range group.Pending {
		out = AppendLength(appendMillis(appendRawID(out, pending.ID), pending.DeliveredAt), pending.Deliveries)
		owned[pending.Consumer] = appendRawID(owned[pending.Consumer], pending.ID)
	}
	out = AppendLength(out, uint64(len(group.Consumers)))
	for i, consumer := range group.Consumers {
		out = appendMillis(AppendString(out, []byte(consumer.Name)), consumer.SeenAt)
		out = append(AppendLength(out, uint64(len(owned[i])/16)), owned[i]...)
	}
	return out
}

func appendID(out []byte, id StreamID) []byte { return AppendLength(AppendLength(out, id.Ms), id.Seq) }

func appendRawID(out []byte, id StreamID) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(out, id.Ms), id.Seq)
}
