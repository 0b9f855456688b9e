package coverage

import (
	"fmt"
	"math"
	"regexp"
	"strconv"

	"github.com/ringside-proxy/ringside/ring"
)

const (
	// maxSequenceSparsity is the highest ratio of a sequence's ID range to its number of sampled IDs.
	maxSequenceSparsity = 8
	// minCaptureProbability excludes absent hashes that adjoin a sampled key: those keys exist, and were not sampled.
	minCaptureProbability = 0.005
)

var lastNumberPattern = regexp.MustCompile(`(?s)^(.*?)(\d{1,18})(\D*)$`)

// sequence is the tags that differ only in their last number.
type sequence struct {
	ids          map[int64]bool
	minID, maxID int64
	// width is the number of digits of a zero-padded ID, or 0.
	width int
}

// hashAbsentIDs returns the hashes of the tags that would complete the numeric sequences among the keys.
//
// FNV maps 100 consecutive IDs to one cluster, so a few thousand keys occupy too
// few arcs to prove a gap. The absent IDs show where the other clusters are.
func hashAbsentIDs(r *ring.Ring, keysByShard [][][]byte) (hashes []uint64) {
	sequences := map[template]*sequence{}
	for _, keys := range keysByShard {
		for _, key := range keys {
			match := lastNumberPattern.FindSubmatch(r.Tag(key))
			if match == nil {
				continue
			}
			id, _ := strconv.ParseInt(string(match[2]), 10, 64) // 18 digits cannot overflow
			t := template{string(match[1]), string(match[3])}
			if sequences[t] == nil {
				sequences[t] = &sequence{ids: map[int64]bool{}, minID: id}
			}
			s := sequences[t]
			s.ids[id] = true
			s.minID = min(s.minID, id)
			s.maxID = max(s.maxID, id)
			if match[2][0] == '0' {
				s.width = max(s.width, len(match[2]))
			}
		}
	}
	for t, s := range sequences {
		if s.maxID-s.minID > maxSequenceSparsity*int64(len(s.ids)) {
			continue
		}
		for id := s.minID; id < s.maxID; id++ {
			if !s.ids[id] {
				hashes = append(hashes, r.HashKey(fmt.Appendf(nil, "%s%0*d%s", t.prefix, s.width, id, t.suffix)))
			}
		}
	}
	return hashes
}

// measureAbsentSpans returns, for each arc whose leadingGap has some of absentHashes,
// the distance from the first of them to the arc's end.
func (s circleSample) measureAbsentSpans(absentHashes []uint64) map[*arc]float64 {
	spans := map[*arc]float64{}
	for _, hash := range absentHashes {
		a := s.findArc(hash)
		// A shard without sampled keys explains the absence itself.
		if toEnd := measureDistance(hash, a.end); toEnd > a.getOccupiedLength() && s.densities[a.position] > 0 {
			spans[a] = max(spans[a], toEnd)
		}
	}
	return spans
}

// computeAbsenceEvidence tests whether the candidate's points capture the absent
// IDs more often than random points would. IDs that are absent for another reason
// are independent of the points, so they add no evidence.
func (s circleSample) computeAbsenceEvidence(points []ring.Point, absentSpans map[*arc]float64) float64 {
	captured := map[*arc]bool{}
	for _, point := range points {
		a := s.findArc(point.Hash)
		if toEnd := measureDistance(point.Hash, a.end); toEnd > a.getOccupiedLength() && toEnd <= absentSpans[a] {
			captured[a] = true
		}
	}
	// The hypotheses are the fraction of absences that the candidate causes.
	fractions := []float64{0, 0.5, 0.98}
	evidence := make([]float64, len(fractions))
	for a, span := range absentSpans {
		probability := -math.Expm1(-float64(len(points)) * (span - a.getOccupiedLength()))
		if probability < minCaptureProbability {
			continue
		}
		for i, fraction := range fractions {
			ratio := 1 - fraction
			if captured[a] {
				ratio += fraction / probability
			}
			evidence[i] += math.Log(ratio)
		}
	}
	return averageEvidence(evidence)
}
