package hll

import (
	"math"
	"strconv"
	"testing"
)

func TestEncodingsAgreeAndEstimateWell(t *testing.T) {
	compact := New()
	wide, _ := New().ToDense()
	for n, checkAt := 1, 1; n <= 200_000; n++ {
		element := strconv.AppendInt(nil, int64(n), 10)
		var compactChanged, wideChanged bool
		compact, compactChanged, _ = compact.Add(element, DefaultSparseLimit)
		wide, wideChanged, _ = wide.Add(element, DefaultSparseLimit)
		if compactChanged != wideChanged || !compact.Dense() && len(compact) > DefaultSparseLimit {
			t.Fatalf("element %d: changed %v and %v, %d bytes", n, compactChanged, wideChanged, len(compact))
		}
		if n == checkAt {
			checkAt *= 2
			got, err := compact.Refresh()
			want, _ := wide.Refresh()
			if err != nil || got != want || math.Abs(float64(got)-float64(n)) > 0.04*float64(n) {
				t.Fatalf("%d elements count as %d and %d (%v)", n, got, want, err)
			}
		}
	}
}

func FuzzCounter(f *testing.F) {
	seed, _, _ := New().Add([]byte("a"), DefaultSparseLimit)
	f.Add([]byte(seed[headerSize:]), []byte("b"))
	f.Add([]byte{0x7f}, []byte("b"))
	f.Fuzz(func(t *testing.T, runs, element []byte) {
		c := append(New()[:headerSize], runs...)
		_, before := c.Refresh()
		c, _, err := c.Add(element, 100)
		if _, after := c.Refresh(); before == nil && (err != nil || after != nil || !c.Valid()) {
			t.Errorf("adding to a sound counter broke it: %v, %v", err, after)
		}
	})
}
