package geo

import (
	"math"
	"slices"
)

const (
	earthRadius = 6372797.560856 // metres; the figure that Redis's distances rest on
	// mercatorExtent is half the width of the Web Mercator map in metres.
	mercatorExtent   = 20037726.37
	radiansPerDegree = math.Pi / 180
)

func radians(degrees float64) float64 { return float64(degrees * radiansPerDegree) }

func latitudeDistance(from, to float64) float64 {
	return earthRadius * math.Abs(radians(to)-radians(from))
}

// Distance returns the great-circle distance in metres, by the haversine formula.
func Distance(from, to Point) float64 {
	across := math.Sin((radians(to.Longitude) - radians(from.Longitude)) / 2)
	if across == 0 {
		return latitudeDistance(from.Latitude, to.Latitude)
	}
	fromLatitude, toLatitude := radians(from.Latitude), radians(to.Latitude)
	along := math.Sin((toLatitude - fromLatitude) / 2)
	haversine := float64(along*along) + float64(math.Cos(fromLatitude)*math.Cos(toLatitude)*across*across)
	return 2 * earthRadius * math.Asin(math.Sqrt(min(haversine, 1)))
}

// A Shape is an area to search: a circle, or a box if Box is set. Lengths are metres.
type Shape struct {
	Center        Point
	Radius        float64
	Width, Height float64
	Box           bool
}

// Contains reports whether p is in the shape and, if so, how far from its centre.
func (s *Shape) Contains(p Point) (distance float64, inside bool) {
	if !s.Box {
		const rounding = 1.001
		if latitudeDistance(p.Latitude, s.Center.Latitude) > s.Radius*rounding { // which takes no trigonometry
			return 0, false
		}
		distance = Distance(s.Center, p)
		return distance, distance <= s.Radius
	}
	if latitudeDistance(p.Latitude, s.Center.Latitude) > s.Height/2 ||
		Distance(p, Point{Longitude: s.Center.Longitude, Latitude: p.Latitude}) > s.Width/2 {
		return 0, false
	}
	return Distance(s.Center, p), true
}

// bounds returns the south-west and north-east corners of a box around the shape.
func (s *Shape) bounds() (low, high Point) {
	across, along := s.Radius, s.Radius
	if s.Box {
		across, along = s.Width/2, s.Height/2
	}
	latitudes := along / earthRadius / radiansPerDegree
	// A degree of longitude is shortest on the edge nearer the pole.
	longitudes := across / earthRadius / math.Cos(radians(math.Abs(s.Center.Latitude)+latitudes)) / radiansPerDegree
	return Point{s.Center.Longitude - longitudes, s.Center.Latitude - latitudes},
		Point{s.Center.Longitude + longitudes, s.Center.Latitude + latitudes}
}

// step estimates the finest grid in which a cell and its neighbours cover the shape.
func (s *Shape) step() int {
	reach := s.Radius
	if s.Box {
		reach = math.Hypot(s.Width/2, s.Height/2)
	}
	if reach == 0 {
		return scoreStep
	}
	step := -1
	for ; reach < mercatorExtent; reach *= 2 {
		step++
	}
	for _, narrowFrom := range [...]float64{66, 80} {
		if math.Abs(s.Center.Latitude) > narrowFrom {
			step--
		}
	}
	return min(max(step, 1), scoreStep)
}

// A ScoreRange is the scores from Low up to but not including High.
type ScoreRange struct{ Low, High float64 }

// Ranges appends at most nine distinct ranges that hold the scores of the points in
// the shape. Their order is Redis's, and shows in the replies to unsorted searches.
func (s *Shape) Ranges(ranges []ScoreRange) []ScoreRange {
	low, high := s.bounds()
	step := s.step()
	if high.Latitude >= 90 || low.Latitude <= -90 {
		step = 1 // a shape over a pole spans every longitude
	}
	center := cellOf(s.Center, step, maxLatitude)
	if center.step > 1 && !center.neighboursCover(low, high) {
		center = cellOf(s.Center, center.step-1, maxLatitude)
	}
	cellLow, cellHigh := center.corners()
	for _, move := range [...]struct{ east, north int }{
		{0, 0}, {0, 1}, {0, -1}, {1, 0}, {-1, 0}, {1, 1}, {-1, 1}, {1, -1}, {-1, -1},
	} {
		beyond := move.north < 0 && cellLow.Latitude < low.Latitude || move.north > 0 && cellHigh.Latitude > high.Latitude ||
			move.east < 0 && cellLow.Longitude < low.Longitude || move.east > 0 && cellHigh.Longitude > high.Longitude
		if beyond && center.step > 1 {
			continue
		}
		bits, shift := center.bits(), 2*(scoreStep-center.step)
		if move.east != 0 || move.north != 0 {
			bits = center.moved(move.east, move.north).bits()
		}
		if next := (ScoreRange{float64(bits << shift), float64((bits + 1) << shift)}); !slices.Contains(ranges, next) {
			ranges = append(ranges, next)
		}
	}
	return ranges
}

// neighboursCover reports whether the cells around c reach the box's four edges.
func (c cell) neighboursCover(low, high Point) bool {
	southWest, _ := c.moved(-1, -1).corners()
	_, northEast := c.moved(1, 1).corners()
	return northEast.Latitude >= high.Latitude && southWest.Latitude <= low.Latitude &&
		northEast.Longitude >= high.Longitude && southWest.Longitude <= low.Longitude
}
