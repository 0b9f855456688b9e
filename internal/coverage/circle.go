package coverage

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/ringside-proxy/ringside/ring"
)

// arc is the hashes between two adjacent points. Lengths are fractions of the circle.
//
// A point of a missing shard inside an arc owns the arc's start, so the signal is
// a long leadingGap.
type arc struct {
	end      uint64
	position int
	length   float64
	keyCount int
	// leadingGap precedes the first key and trailingGap follows the last. Without keys both equal length.
	leadingGap, trailingGap float64
}

// getOccupiedLength returns the distance from the first key to the end, or 0 without keys.
func (a arc) getOccupiedLength() float64 { return a.length - a.leadingGap }

// circleSample is the arcs of a ring in ascending order, with the sampled keys in each.
type circleSample struct {
	arcs []arc
	// densities has, by position, the sampled keys per unit of length.
	densities []float64
	// shardCount omits the shards without arcs.
	shardCount int
}

func analyzeCircle(r *ring.Ring, db int, keysByShard [][][]byte) finding {
	hashesByShard := hashOwnedKeys(r, db, keysByShard)
	if !slices.ContainsFunc(hashesByShard, func(hashes []uint64) bool { return len(hashes) > 0 }) {
		return finding{}
	}
	sample := buildCircleSample(r, hashesByShard)
	if !r.HasUniformPoints() {
		return analyzeCorrelatedCircle(r, sample, buildCircleSample(r, hashOwnedKeys(r, db, placeSiblings(r, db, keysByShard))))
	}
	var absentSpans map[*arc]float64
	if strings.HasPrefix(r.Spec().Hash, "fnv") || r.Spec().Hash == "crc16" {
		absentSpans = sample.measureAbsentSpans(hashAbsentIDs(r, keysByShard))
	}
	testCandidate := func(candidate *ring.Ring) float64 {
		points := candidate.ListPoints()
		evidence := sample.countCapturingPoints(points).computeEvidence()
		if len(absentSpans) > 0 {
			evidence += sample.computeAbsenceEvidence(points, absentSpans)
		}
		return evidence
	}
	if result := identifyMissingShard(r.Spec(), evidenceThreshold, testCandidate); result.significant {
		return result
	}
	if r.HasUniformHash() {
		return finding{significant: sample.computeLikelihoodEvidence() > evidenceThreshold}
	}
	return finding{significant: sample.computeAsymmetryEvidence() > evidenceThreshold}
}

// analyzeCorrelatedCircle is for schemes that hash both keys and labels with CRC32.
// That is linear, so sequential keys and points form lattices that can align, and
// the probability bounds do not hold. The evidence in control, a sample of
// siblings, measures the alignment. The constants are empirical.
func analyzeCorrelatedCircle(r *ring.Ring, sample, control circleSample) finding {
	const candidateThreshold, asymmetryThreshold, controlWeight = 24, 20, 4
	testCandidate := func(candidate *ring.Ring) float64 {
		points := candidate.ListPoints()
		result := sample.countCapturingPoints(points)
		if result.hitCount > 0 {
			return 0
		}
		return result.computeEvidence() - controlWeight*max(0, control.countCapturingPoints(points).computeEvidence())
	}
	if result := identifyMissingShard(r.Spec(), candidateThreshold, testCandidate); result.significant {
		return result
	}
	evidence := min(sample.computeAsymmetryEvidence(), sample.computeLikelihoodEvidence())
	return finding{significant: evidence-controlWeight*max(0, control.computeAsymmetryEvidence()) > asymmetryThreshold}
}

// measureDistance wraps around the circle, as unsigned subtraction does.
func measureDistance(from, to uint64) float64 { return float64(to-from) / hashSpace }

func buildCircleSample(r *ring.Ring, hashesByShard [][]uint64) circleSample {
	points := r.ListPoints()
	s := circleSample{arcs: make([]arc, len(points)), densities: make([]float64, r.Len())}
	lengths := make([]float64, r.Len())
	start := points[len(points)-1].Hash
	for i, point := range points {
		length := measureDistance(start, point.Hash)
		s.arcs[i] = arc{end: point.Hash, position: point.Position, length: length, leadingGap: length, trailingGap: length}
		lengths[point.Position] += length
		start = point.Hash
	}
	for position, hashes := range hashesByShard {
		if lengths[position] == 0 {
			continue
		}
		s.shardCount++
		s.densities[position] = float64(len(hashes)) / lengths[position]
		for _, hash := range hashes {
			a := s.findArc(hash)
			toEnd := measureDistance(hash, a.end)
			a.keyCount++
			a.leadingGap = min(a.leadingGap, a.length-toEnd)
			a.trailingGap = min(a.trailingGap, toEnd)
		}
	}
	return s
}

func (s circleSample) findArc(hash uint64) *arc {
	index, _ := slices.BinarySearchFunc(s.arcs, hash, func(a arc, hash uint64) int { return cmp.Compare(a.end, hash) })
	return &s.arcs[index%len(s.arcs)]
}

// countCapturingPoints counts the candidate's points that would take a sampled key from its shard.
// The randomness is in the points, so the result is valid for any distribution of keys.
func (s circleSample) countCapturingPoints(points []ring.Point) (result binomial) {
	for _, a := range s.arcs {
		result.probability += a.getOccupiedLength()
	}
	for _, point := range points {
		result.trialCount++
		if a := s.findArc(point.Hash); measureDistance(point.Hash, a.end) < a.getOccupiedLength() {
			result.hitCount++
		}
	}
	return result
}

// computeLikelihoodEvidence needs a uniform hash. It compares two Poisson models
// of each shard's keys: they fill its arcs, or only the part of each arc after the
// last of some unlisted random points.
func (s circleSample) computeLikelihoodEvidence() float64 {
	evidence := make([]float64, len(relativeWeights))
	for i, weight := range relativeWeights {
		pointRate := weight * float64(len(s.arcs)) / float64(s.shardCount)
		lengths := make([]float64, len(s.densities))
		retainedLengths := make([]float64, len(s.densities))
		for _, a := range s.arcs {
			lengths[a.position] += a.length
			retainedLengths[a.position] -= math.Expm1(-pointRate*a.length) / pointRate
		}
		for _, a := range s.arcs {
			density := s.densities[a.position]
			if density == 0 {
				continue
			}
			densityRatio := lengths[a.position] / retainedLengths[a.position]
			rate := pointRate + density*densityRatio
			// The integral over the last unlisted point, which is in leadingGap or absent.
			gapTerm := pointRate/rate + (1-pointRate/rate)*math.Exp(-rate*a.leadingGap)
			evidence[i] += float64(a.keyCount)*math.Log(densityRatio) - rate*a.getOccupiedLength() + math.Log(gapTerm) + density*a.length
		}
	}
	return averageEvidence(evidence)
}

// boundary is an interval between two adjacent keys that contains points. Its
// lengths are in units of the mean distance between keys of the arc's shard.
type boundary struct{ trailingGap, leadingGap float64 }

func (b boundary) getDifference() float64 { return math.Abs(b.leadingGap - b.trailingGap) }

func (b boundary) getRatio() float64 {
	return max(b.leadingGap, b.trailingGap) / min(b.leadingGap, b.trailingGap)
}

// computeAsymmetryEvidence is valid for any distribution of keys. The points are
// uniform within a boundary, so either of its gaps is the longer with probability
// 1/2, however the keys cluster. Each ranking is symmetric in the two gaps.
func (s circleSample) computeAsymmetryEvidence() float64 {
	occupied := slices.DeleteFunc(slices.Clone(s.arcs), func(a arc) bool { return a.keyCount == 0 })
	var boundaries []boundary
	for i, before := range occupied {
		after := occupied[(i+1)%len(occupied)]
		boundaries = append(boundaries, boundary{before.trailingGap * s.densities[before.position], after.leadingGap * s.densities[after.position]})
	}
	getProduct := func(b boundary) float64 { return b.getDifference() * b.getDifference() * b.getRatio() }
	var evidence []float64
	for _, getRank := range []func(boundary) float64{boundary.getDifference, boundary.getRatio, getProduct} {
		slices.SortFunc(boundaries, func(a, b boundary) int { return cmp.Compare(getRank(b), getRank(a)) })
		for _, probability := range []float64{0.6, 0.7, 0.85, 0.97} {
			evidence = append(evidence, runSignTest(boundaries, probability))
		}
	}
	return slices.Max(evidence) - math.Log(float64(len(evidence)))
}

// runSignTest returns the highest log likelihood ratio, over all prefixes of
// boundaries, for leadingGap being the longer with the given probability. Ville's
// inequality bounds that maximum.
func runSignTest(boundaries []boundary, probability float64) (highest float64) {
	gain, loss := math.Log(2*probability), math.Log(2*(1-probability))
	sum := 0.0
	for _, b := range boundaries {
		if b.leadingGap > b.trailingGap {
			sum += gain
		} else {
			sum += loss
		}
		highest = max(highest, sum)
	}
	return highest
}
