package table

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
)

func check(t *testing.T, table *Table, model map[string]string) {
	t.Helper()
	listed, scanned, visits := map[string]string{}, map[string]string{}, 0
	for key, value := range table.All() {
		listed[string(key)] = string(value)
	}
	visit := func(key, value []byte) { scanned[string(key)] = string(value); visits++ }
	for cursor := table.Scan(0, 7, visit); cursor != 0; {
		cursor = table.Scan(cursor, 7, visit)
	}
	if table.Len() != len(model) || visits != len(model) || !maps.Equal(listed, model) || !maps.Equal(scanned, model) {
		t.Fatalf("Len %d, listed %d and scanned %d pairs differ from the model's %d", table.Len(), len(listed), visits, len(model))
	}
	bytes := 0
	for _, p := range table.pages {
		bytes += p.size()
	}
	if bytes != table.pageBytes {
		t.Fatalf("pages hold %d bytes, accounted %d", bytes, table.pageBytes)
	}
}

func TestAgainstModel(t *testing.T) {
	for seed, keys := range []int{3, 70, 300, 6000} {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		table, model := new(Table), map[string]string{}
		frozen, frozenModel := table.Clone(), maps.Clone(model)
		for step := range 40000 {
			key := strconv.Itoa(random.IntN(keys))
			value, found := table.Get([]byte(key))
			want, present := model[key]
			if found != present || string(value) != want {
				t.Fatalf("Get(%s) = %q, %v; want %q, %v", key, value, found, want, present)
			}
			switch growing := step/10000%2 == 0; {
			case growing == (random.IntN(10) < 8):
				length := []int{0, 3, 3, random.IntN(40), random.IntN(700), 600}[random.IntN(6)]
				model[key] = strings.Repeat(string(rune('a'+step%26)), length)
				if table.Set([]byte(key), []byte(model[key])) == present {
					t.Fatalf("Set(%s) misreported", key)
				}
			case step%2 == 0 && table.Len() > 0:
				position := random.IntN(table.Len())
				victim, _ := table.At(position)
				delete(model, string(victim))
				table.DeleteAt(position)
			default:
				delete(model, key)
				if table.Delete([]byte(key)) != present {
					t.Fatalf("Delete(%s) misreported", key)
				}
			}
			if step%2500 == 0 {
				check(t, table, model)
				check(t, frozen, frozenModel)
				frozen, frozenModel, table = table, maps.Clone(model), table.Clone()
			}
		}
	}
}

func TestScanVisitsLastingKeysOnceWhileTheTableGrowsAndShrinks(t *testing.T) {
	const lasting, passing = 500, 30000
	table := new(Table)
	for i := range lasting {
		table.Set(fmt.Append(nil, "lasting", i), nil)
	}
	visits := map[string]int{}
	for step, cursor := 0, uint64(0); step == 0 || cursor != 0; step++ {
		cursor = table.Scan(cursor, 20, func(key, _ []byte) { visits[string(key)]++ })
		for i := 0; i < passing && step%100 == 3; i++ {
			table.Set(fmt.Append(nil, i), nil)
		}
		for i := 0; i < passing && step%100 == 97; i++ {
			table.Delete(fmt.Append(nil, i))
		}
	}
	for i := range lasting {
		if n := visits[fmt.Sprint("lasting", i)]; n != 1 {
			t.Fatalf("key %d was visited %d times", i, n)
		}
	}
}

func TestMemoryFollowsTheContents(t *testing.T) {
	if testing.Short() {
		t.Skip("the race detector allocates")
	}
	const count = 100000
	table := new(Table)
	allocations := testing.AllocsPerRun(1, func() {
		*table = Table{}
		var key [20]byte
		for i := range count {
			strconv.AppendInt(key[:0], int64(i), 10)
			table.Set(key[:], nil)
		}
	})
	full := table.Size()
	if allocations > count/20 || full > 50*count {
		t.Errorf("%d keys of 20 bytes took %.0f allocations and %d bytes", count, allocations, full)
	}
	for table.Len() > 10 {
		table.DeleteAt(0)
	}
	if table.Size() > full/50 {
		t.Errorf("%d of %d bytes remain", table.Size(), full)
	}
}
