// Package geo implements the geometry of Redis's geospatial commands.
//
// A point is stored as a sorted set's score: its latitude and longitude, each cut
// to 26 bits, interleaved with the longitude's bit above the latitude's. Points in
// one grid cell thus have consecutive scores. Latitudes end where the Web Mercator
// projection does, so scores differ from standard geohashes.
//
// Products are wrapped in float64() wherever a compiler could otherwise fuse them
// with a sum, so that results are the same on every processor.
package geo

const (
	maxLongitude = 180
	maxLatitude  = 85.05112878
	// scoreStep is the number of bits per coordinate in a score.
	scoreStep = 26
)

// A Point is a position in degrees.
type Point struct{ Longitude, Latitude float64 }

// Valid reports whether the point can be stored.
func (p Point) Valid() bool {
	return p.Longitude >= -maxLongitude && p.Longitude <= maxLongitude &&
		p.Latitude >= -maxLatitude && p.Latitude <= maxLatitude
}

// Score returns the score that stores a valid point.
func (p Point) Score() float64 { return float64(cellOf(p, scoreStep, maxLatitude).bits()) }

// FromScore returns the centre of the cell that a score stands for.
func FromScore(score float64) Point {
	var bits uint64
	switch { // Go leaves other conversions to the processor
	case score >= 0 && score < 1<<64:
		bits = uint64(score)
	case score < 0 && score >= -1<<63:
		bits = uint64(int64(score))
	}
	low, high := cell{column: gather(bits >> 1), row: gather(bits), step: scoreStep}.corners()
	return Point{
		Longitude: min((low.Longitude+high.Longitude)/2, maxLongitude),
		Latitude:  min((low.Latitude+high.Latitude)/2, maxLatitude),
	}
}

// Geohash returns the standard 11-character geohash. Only 52 bits are known, so
// the last character is always "0".
func (p Point) Geohash() [11]byte {
	const alphabet = "0123456789bcdefghjkmnpqrstuvwxyz"
	bits := cellOf(p, scoreStep, 90).bits()
	text := [11]byte{10: '0'}
	for i := range 10 {
		text[i] = alphabet[bits>>(2*scoreStep-5*(i+1))&31]
	}
	return text
}

// A cell is one square of a grid with 2^step columns and rows.
type cell struct {
	column, row uint32
	step        int
}

func cellOf(p Point, step int, latitudeLimit float64) cell {
	cells := float64(uint64(1) << step)
	return cell{
		column: uint32((p.Longitude + maxLongitude) / (2 * maxLongitude) * cells),
		row:    uint32((p.Latitude + latitudeLimit) / (2 * latitudeLimit) * cells),
		step:   step,
	}
}

func (c cell) bits() uint64 { return spread(c.column)<<1 | spread(c.row) }

// corners returns the south-west and north-east corners.
func (c cell) corners() (low, high Point) {
	cells := float64(uint64(1) << c.step)
	corner := func(column, row float64) Point {
		return Point{
			Longitude: float64(column/cells*(2*maxLongitude)) - maxLongitude,
			Latitude:  float64(row/cells*(2*maxLatitude)) - maxLatitude,
		}
	}
	return corner(float64(c.column), float64(c.row)), corner(float64(c.column)+1, float64(c.row)+1)
}

// moved returns the cell so many columns east and rows north, wrapping around.
func (c cell) moved(east, north int) cell {
	mask := uint32(1)<<c.step - 1
	return cell{column: (c.column + uint32(east)) & mask, row: (c.row + uint32(north)) & mask, step: c.step}
}

// laneMasks[i] keeps alternate runs of 2^i bits.
var laneMasks = [...]uint64{
	0x5555555555555555, 0x3333333333333333, 0x0f0f0f0f0f0f0f0f,
	0x00ff00ff00ff00ff, 0x0000ffff0000ffff, 0x00000000ffffffff,
}

// spread moves bit i of value to bit 2i.
func spread(value uint32) uint64 {
	bits := uint64(value)
	for i := 4; i >= 0; i-- {
		bits = (bits | bits<<(1<<i)) & laneMasks[i]
	}
	return bits
}

// gather undoes spread, ignoring the odd bits.
func gather(bits uint64) uint32 {
	bits &= laneMasks[0]
	for i := range 5 {
		bits = (bits | bits>>(1<<i)) & laneMasks[i+1]
	}
	return uint32(bits)
}
