package stream

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

type modelEntry struct {
	id     ID
	fields [][]byte
}

func sameEntry(got Entry, want modelEntry) bool {
	return got.ID == want.id && got.Len() == len(want.fields) &&
		slices.EqualFunc(slices.Collect(got.Fields()), want.fields, bytes.Equal)
}

func TestStreamMatchesASlice(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	s := new(Stream)
	var model []modelEntry
	someID := func() ID { return ID{s.LastID.Ms - random.Uint64N(min(s.LastID.Ms, 60)+1), random.Uint64N(3)} }
	for step := range 20_000 {
		switch choice := random.IntN(100); {
		case choice < 60:
			id, _ := s.LastID.Next()
			if random.IntN(2) == 0 {
				id = ID{Ms: id.Ms + 1}
			}
			var fields [][]byte
			for range 1 + random.IntN(2) {
				fields = append(fields, bytes.Repeat([]byte("f"), random.IntN(2)), bytes.Repeat([]byte("v"), random.IntN(200)))
			}
			s.Add(id, fields, NodeLimits{Entries: 7, Bytes: 900})
			model = append(model, modelEntry{id, fields})
		case choice < 95:
			id, before := someID(), len(model)
			model = slices.DeleteFunc(model, func(e modelEntry) bool { return e.id == id })
			if got, want := s.Delete(id), len(model) < before; got != want {
				t.Fatalf("step %d: Delete(%v) = %v", step, id, got)
			}
		case choice < 97:
			keep := min(random.IntN(80), len(model))
			s.Trim(Trimming{MaxLen: int64(keep)})
			model = model[len(model)-keep:]
		case choice < 99:
			id := someID()
			s.Trim(Trimming{ByID: true, MinID: id})
			model = slices.DeleteFunc(model, func(e modelEntry) bool { return e.id.Less(id) })
		default:
			s = s.Clone()
		}
		start, end := someID(), someID()
		want := slices.DeleteFunc(slices.Clone(model), func(e modelEntry) bool { return e.id.Less(start) || end.Less(e.id) })
		backward := slices.Collect(s.ReverseRange(start, end))
		slices.Reverse(backward)
		if s.Len() != len(model) || !slices.EqualFunc(slices.Collect(s.Range(start, end)), want, sameEntry) ||
			!slices.EqualFunc(backward, want, sameEntry) {
			t.Fatalf("step %d: range %v to %v differs from the model", step, start, end)
		}
	}
	if s.Trim(Trimming{}); s.Size() != new(Stream).Size() {
		t.Errorf("an emptied stream has size %d", s.Size())
	}
}

func filled(count int) *Stream {
	s := new(Stream)
	for i := range count {
		s.Add(ID{Ms: uint64(i + 1)}, [][]byte{[]byte("f"), []byte("v")}, DefaultNodeLimits)
	}
	return s
}

func TestApproximateTrimRemovesWholeNodes(t *testing.T) {
	s := filled(1000)
	if got := s.Trim(Trimming{MaxLen: 10, Approximate: true, Limit: 250}); got != 200 {
		t.Errorf("with a limit of 250, removed %d", got)
	}
	if s.Trim(Trimming{MaxLen: 555, Approximate: true}); s.Len() != 600 {
		t.Errorf("kept %d", s.Len())
	}
}

func TestPendingEntriesFollowTheirConsumer(t *testing.T) {
	s := filled(5)
	bare := s.Size()
	group := s.CreateGroup("g", ID{}, UnknownEntriesRead)
	alice, bob := group.CreateConsumer("alice", 1), group.CreateConsumer("bob", 2)
	for entry := range s.Range(ID{}, ID{Ms: 4}) {
		group.Advance(entry.ID)
		group.Assign(entry.ID, alice).DeliveryCount = 7
	}
	group.Assign(ID{Ms: 2}, bob)
	group.Acknowledge(ID{Ms: 1})
	clone := s.Clone().Group("g")
	group.DeleteConsumer(alice)
	lag, _ := clone.Lag()
	got := fmt.Sprint(group.PendingLen(), clone.PendingLen(), clone.Consumer("alice").PendingLen(), clone.FindPending(ID{Ms: 2}).DeliveryCount, lag)
	if got != "1 3 2 7 1" {
		t.Errorf("got %s", got)
	}
	if s.DeleteGroup(group); s.Size() != bare {
		t.Errorf("size is %d after deleting the group, was %d", s.Size(), bare)
	}
}

func FuzzParseID(f *testing.F) {
	for _, seed := range []string{"1-1", "5", "18446744073709551615-18446744073709551615", "1-", "-1", "+1-02"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		if id, ok := ParseID(text, 0); ok {
			if again, ok := ParseID(id.Append(nil), 1); !ok || again != id {
				t.Errorf("%q is %v, which reads back as %v", text, id, again)
			}
		}
	})
}
