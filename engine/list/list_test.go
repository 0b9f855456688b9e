package list

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func collect(l *List, index, count int, backward bool) (values []string) {
	for value := range l.Range(index, count, backward) {
		values = append(values, string(value))
	}
	if backward {
		slices.Reverse(values)
	}
	return values
}

func check(t *testing.T, l *List, model []string, limit Limit) {
	t.Helper()
	if l.Len() != len(model) || !slices.Equal(collect(l, 0, l.Len(), false), model) ||
		!slices.Equal(collect(l, l.Len()-1, l.Len(), true), model) {
		t.Fatalf("limit %d: %d elements differ from the model's %d", limit, l.Len(), len(model))
	}
	bytes := 0
	for c := l.head; c != nil; c = c.next {
		bytes += chunkOverhead + cap(c.buffer)
		if c.count == 0 || c.count > 1 && !limit.allows(int(c.count), c.used()) {
			t.Fatalf("limit %d: chunk of %d elements and %d bytes", limit, c.count, c.used())
		}
	}
	if bytes != l.chunkBytes || l.head != l.tail && !l.linked {
		t.Fatalf("%s holds %d bytes, accounted %d", l.Encoding(), bytes, l.chunkBytes)
	}
}

func removeFromModel(model []string, value string, count int) []string {
	if count < 0 {
		slices.Reverse(model)
		defer func() { slices.Reverse(model) }()
	}
	removed := 0
	model = slices.DeleteFunc(model, func(other string) bool {
		if other != value || count != 0 && removed == max(count, -count) {
			return false
		}
		removed++
		return true
	})
	return model
}

func TestAgainstModel(t *testing.T) {
	for seed, limit := range []Limit{0, 1, 3, 128, -1, -2, -5} {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		l := new(List)
		var model []string
		for step := range 12000 {
			length := []int{0, 1, 5, 20, 127, 128, 300}[random.IntN(7)]
			if random.IntN(200) == 0 {
				length = 17000
			}
			value := strings.Repeat(string(rune('a'+random.IntN(5))), length)
			index, few := random.IntN(len(model)+1), min(random.IntN(2+step/1000%2*12), len(model))
			switch action := random.IntN(10); {
			case action < 2:
				l.PushFront([]byte(value), limit)
				model = slices.Insert(model, 0, value)
			case action < 4:
				l.PushBack([]byte(value), limit)
				model = append(model, value)
			case action == 4:
				l.Insert(index, []byte(value), limit)
				model = slices.Insert(model, index, value)
			case action == 5:
				l.DropFront(few, limit)
				model = model[few:]
			case action == 6:
				l.DropBack(few, limit)
				model = model[:len(model)-few]
			case action == 7 && step%4 == 0:
				count, before := random.IntN(7)-3, len(model)
				model = removeFromModel(model, value, count)
				if removed := l.Remove([]byte(value), count, limit); removed != before-len(model) {
					t.Fatalf("removed %d, want %d", removed, before-len(model))
				}
			case index < len(model):
				if string(l.At(index)) != model[index] || !slices.Equal(collect(l, index, min(index, 3), true), model[index+1-min(index, 3):index+1]) {
					t.Fatalf("wrong elements at %d", index)
				}
				l.Replace(index, []byte(value), limit)
				model[index] = value
			}
			if step%100 == 0 {
				check(t, l, model, limit)
				check(t, l.Clone(), model, limit)
			}
		}
	}
}

func TestEncodingChangesBackOnlyAtHalfTheLimit(t *testing.T) {
	const limit = 4
	l := new(List)
	var seen []string
	for range 5 {
		l.PushBack([]byte("x"), limit)
		seen = append(seen, l.Encoding()[:1])
	}
	for range 4 {
		l.DropBack(1, limit)
		seen = append(seen, l.Encoding()[:1])
	}
	if got := strings.Join(seen, ""); got != "llllqqqll" {
		t.Errorf("encodings %s", got)
	}
}

func TestShortQueueReusesItsBuffer(t *testing.T) {
	l, value := new(List), []byte("a job of some size")
	for range 100 {
		l.PushFront(value, DefaultLimit)
	}
	if n := testing.AllocsPerRun(3, func() {
		for range 1000 {
			l.PushFront(value, DefaultLimit)
			l.DropBack(1, DefaultLimit)
		}
	}); n > 0 {
		t.Errorf("%v allocations", n)
	}
}
