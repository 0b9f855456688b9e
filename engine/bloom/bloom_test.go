package bloom

import (
	"errors"
	"strconv"
	"testing"
)

func item(n int) []byte { return strconv.AppendInt(nil, int64(n), 10) }

func TestErrorRateHoldsWhileGrowing(t *testing.T) {
	const count = 50_000
	original, _ := New(DefaultOptions)
	for n := range count {
		if _, err := original.Add(item(n)); err != nil {
			t.Fatal(err)
		}
	}
	f, err := FromLayers(original.Clone().Layers(), 2)
	if err != nil || f.Info() != original.Info() || f.Size() != original.Size() {
		t.Fatalf("the filter did not survive being rebuilt: %v", err)
	}
	falsePositives := 0
	for n := range count {
		if !f.Contains(item(n)) {
			t.Fatalf("item %d is missing", n)
		}
		if f.Contains(item(count + n)) {
			falsePositives++
		}
	}
	if rate := float64(falsePositives) / count; rate > DefaultOptions.ErrorRate {
		t.Errorf("false positive rate is %v", rate)
	}
}

func TestLimits(t *testing.T) {
	f, _ := New(Options{ErrorRate: 0.0001, Capacity: 1})
	if added, err := f.Add(item(1)); !added || err != nil {
		t.Errorf("first item: %v, %v", added, err)
	}
	if _, err := f.Add(item(2)); !errors.Is(err, ErrFull) {
		t.Errorf("second item: %v", err)
	}
	for _, options := range []Options{{ErrorRate: 1e-9, Capacity: MaxCapacity}, {ErrorRate: 5e-324, Capacity: 1, Expansion: 1}} {
		if _, err := New(options); !errors.Is(err, ErrTooLarge) {
			t.Errorf("%+v: %v", options, err)
		}
	}
}
