package proxy

import (
	"testing"
	"time"
)

func TestLingersOnlyUnderLoad(t *testing.T) {
	for name, load := range map[string]struct {
		active, busy, perSecond int
		lingers                 bool
	}{
		"a lone client":                  {1, 1, 15_000, false},
		"eight closed loops":             {8, 5, 45_000, false},
		"four pipelines":                 {4, 4, 4000, false},
		"many connections at a low rate": {80, 1, 20_000, false},
		"one client while many wait":     {1, 500, 10_000, false},
		"fifty closed loops":             {50, 20, 70_000, true},
		"a crowd that thinks a lot":      {300, 3, 70_000, true},
	} {
		p := pacer{busyTotal: load.busy * 10, turns: 10}
		if p.adjust(load.active, time.Second/time.Duration(load.perSecond)); (p.period > shortestPeriod) != load.lingers || p.period > longestPeriod {
			t.Errorf("%s: the period is %v", name, p.period)
		}
	}
}
