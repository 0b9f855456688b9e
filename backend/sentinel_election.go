package backend

// sentinelVote is one Sentinel's latest answer about a primary.
type sentinelVote struct {
	// address is empty until the Sentinel has answered.
	address string
	// epoch is the configuration epoch, which every failover raises. It is 0 if SENTINEL MASTER is denied.
	epoch         int64
	replicaCount  int
	isFailingOver bool
	// isReachable is false if a later query has failed.
	isReachable bool
}

// sentinelVotes has one entry for each Sentinel in a shard's URL. Its methods do no I/O.
type sentinelVotes []sentinelVote

func (votes sentinelVotes) isMajority(count int) bool { return 2*count > len(votes) }

func (votes sentinelVotes) countReachable(matches func(sentinelVote) bool) int {
	count := 0
	for _, vote := range votes {
		if vote.isReachable && matches(vote) {
			count++
		}
	}
	return count
}

func (votes sentinelVotes) hasReachableMajority() bool {
	return votes.isMajority(votes.countReachable(func(sentinelVote) bool { return true }))
}

// electPrimary returns the vote with the highest epoch. At equal epochs the address with the most votes wins, and
// then the current one.
//
// The last vote of an unreachable Sentinel still counts, so that one that is behind cannot undo a failover. It is
// dropped only when the current primary is down and a majority is reachable, which is how Sentinels that were set up
// again, and count epochs from 0, take over. An epoch lower than the current one always needs a majority.
func (votes sentinelVotes) electPrimary(current sentinelVote, isCurrentDown bool) sentinelVote {
	dropsUnreachable := isCurrentDown && votes.hasReachableMajority()
	type candidate struct {
		address string
		epoch   int64
	}
	scores := map[candidate]int{{current.address, current.epoch}: 1}
	var winner sentinelVote
	winnerScore := 0
	for _, vote := range votes {
		if vote.address == "" || dropsUnreachable && !vote.isReachable {
			continue
		}
		key := candidate{vote.address, vote.epoch}
		scores[key] += 2
		if winnerScore == 0 || vote.epoch > winner.epoch || vote.epoch == winner.epoch && scores[key] > winnerScore {
			winner = vote
			winnerScore = scores[key]
		}
	}
	supporterCount := votes.countReachable(func(vote sentinelVote) bool { return vote.address == winner.address })
	if winnerScore == 0 || winner.epoch < current.epoch && !votes.isMajority(supporterCount) {
		return current
	}
	return winner
}
