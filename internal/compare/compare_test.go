package compare

import (
	"math"
	"testing"

	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/ring"
)

func TestFigures(t *testing.T) {
	cfg, err := config.Parse([]byte("placement: {scheme: slots}"))
	if err != nil {
		t.Fatal(err)
	}
	report := Run(cfg, GenerateKeys(20000))
	if len(report.Schemes) != len(ring.Schemes()) || report.Schemes[0].Name != "slots" {
		t.Fatalf("got %+v", report)
	}
	// A ring moves one shard's share, ranges half the keys, and a remainder nearly all.
	for _, s := range report.Schemes {
		want, known := map[string][2]float64{"murmur3": {0.2, 0.25}, "slots": {0.5, 1.0 / 3}, "twemproxy-modula": {0.8, 0.75}}[s.Name]
		if known && (math.Abs(s.Adding-want[0]) > 0.03 || math.Abs(s.Removing-want[1]) > 0.03 || s.Fullest < 1 || s.Fullest > 1.15) {
			t.Errorf("got %+v, want %v to move", s, want)
		}
	}
	if hot := Run(cfg, [][]byte{[]byte("{a}1"), []byte("{a}2")}); hot.Schemes[0].Fullest != 4 {
		t.Errorf("keys with one tag make the fullest of four shards %v times its share", hot.Schemes[0].Fullest)
	}
}
