package coverage

import (
	"math"

	"github.com/ringside-proxy/ringside/ring"
)

// analyzeRendezvous tests the winning scores. That of n shards is the maximum of
// n uniform values, whichever shard wins. A stored key has also beaten every
// missing shard, so its score is the maximum of more than n.
func analyzeRendezvous(r *ring.Ring, hashes []uint64) finding {
	if len(hashes) == 0 {
		return finding{}
	}
	shardCount := 0.0
	for _, shard := range r.Spec().Shards {
		shardCount += float64(shard.Weight)
	}
	scores := make([]uint64, len(hashes))
	logScoreSum := 0.0
	for i, hash := range hashes {
		scores[i] = r.GetHighestScore(hash)
		logScoreSum += math.Log(float64(scores[i]) / hashSpace)
	}
	testCandidate := func(candidate *ring.Ring) float64 {
		result := binomial{trialCount: len(hashes), probability: 1 / (shardCount + 1)}
		for i, hash := range hashes {
			if candidate.GetHighestScore(hash) > scores[i] {
				result.hitCount++
			}
		}
		return result.computeEvidence()
	}
	if result := identifyMissingShard(r.Spec(), evidenceThreshold, testCandidate); result.significant {
		return result
	}
	// The log likelihood ratio of shardCount+1 shards to shardCount. More missing shards increase it.
	evidence := float64(len(hashes))*math.Log1p(1/shardCount) + logScoreSum
	return finding{significant: evidence > evidenceThreshold}
}
