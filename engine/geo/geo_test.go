package geo

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

// The expected values are Redis's replies.
func TestKnownPlaces(t *testing.T) {
	palermo, catania := Point{13.361389, 38.115556}, Point{15.087269, 37.502669}
	if score := palermo.Score(); score != 3479099956230698 {
		t.Errorf("score %f", score)
	}
	palermo, catania = FromScore(palermo.Score()), FromScore(catania.Score())
	got := fmt.Sprintf("%.17f %.17f %s %.4f", palermo.Longitude, palermo.Latitude, palermo.Geohash(), Distance(palermo, catania))
	if want := "13.36138933897018433 38.11555639549629859 sqc8b49rny0 166274.1516"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestRangesHoldEveryPointOfTheShapeOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	within := func(limit float64) float64 { return (2*random.Float64() - 1) * limit }
	inside := 0
	for range 4000 {
		reach := float64(int(1) << random.IntN(25))
		shape := Shape{Center: Point{within(180), within(85)}, Box: random.IntN(2) == 0}
		shape.Radius, shape.Width, shape.Height = reach*random.Float64(), 2*reach*random.Float64(), 2*reach*random.Float64()
		ranges := shape.Ranges(nil)
		for range 50 {
			p := Point{shape.Center.Longitude + within(min(reach/3e4, 180)), shape.Center.Latitude + within(reach/1e5)}
			if p.Longitude > 180 {
				p.Longitude -= 360
			}
			if !p.Valid() {
				continue
			}
			score := p.Score()
			if _, ok := shape.Contains(FromScore(score)); !ok {
				continue
			}
			inside++
			found := 0
			for _, r := range ranges {
				if score >= r.Low && score < r.High {
					found++
				}
			}
			if found != 1 {
				t.Fatalf("%+v is in %d ranges of %+v", p, found, shape)
			}
		}
	}
	if inside < 10000 {
		t.Fatalf("only %d points were inside their shapes", inside)
	}
}
