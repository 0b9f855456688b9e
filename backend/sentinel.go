package backend

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	// A Sentinel is queried at each of its events, and also at one of these intervals.
	subscribedPollInterval   = time.Second
	unsubscribedPollInterval = 100 * time.Millisecond
	sentinelRetryDelay       = time.Second
	// Once a majority of the Sentinels has answered, the others get majorityTimeout: only the one that leads a failover
	// knows of it at first. Once exactly half have, the others get halfTimeout.
	majorityTimeout = 50 * time.Millisecond
	halfTimeout     = 500 * time.Millisecond
)

// sentinels follows one primary through its Sentinels.
type sentinels struct {
	shard *Shard

	mutex   sync.Mutex
	votes   sentinelVotes
	elected sentinelVote
}

func newSentinels(shard *Shard) *sentinels {
	return &sentinels{shard: shard, votes: make(sentinelVotes, len(shard.endpoint.Addresses))}
}

// connect returns a connection to the Sentinel at an index, which is closed when ctx ends.
func (s *sentinels) connect(ctx context.Context, index int) (*Conn, error) {
	e := s.shard.endpoint
	dialContext, cancel := context.WithTimeout(ctx, s.shard.fleet.config().Timeout)
	defer cancel()
	conn, err := s.shard.fleet.connect(dialContext, server{"tcp", e.Addresses[index], e.SentinelUser, e.SentinelPassword, e.SentinelTLS})
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	return conn, nil
}

func (s *sentinels) queryVote(conn *Conn) (sentinelVote, error) {
	// The epoch is read first, so the address is at least as new as it.
	conn.Send("SENTINEL", "MASTER", s.shard.endpoint.SentinelName)
	conn.Send("SENTINEL", "GET-MASTER-ADDR-BY-NAME", s.shard.endpoint.SentinelName)
	replies, err := conn.ReceiveAll(2)
	if err != nil {
		return sentinelVote{}, err
	}
	state, primary := replies[0], replies[1]
	if err := primary.Err(); err != nil {
		return sentinelVote{}, err
	}
	if len(primary.Items) != 2 {
		return sentinelVote{}, errors.New("the name is unknown to it")
	}
	vote := sentinelVote{
		address:       net.JoinHostPort(primary.Items[0].Text(), primary.Items[1].Text()),
		isFailingOver: strings.Contains(state.Field("flags").Text(), "failover_in_progress"),
		isReachable:   true,
	}
	vote.epoch, _ = strconv.ParseInt(state.Field("config-epoch").Text(), 10, 64)
	vote.replicaCount, _ = strconv.Atoi(state.Field("num-slaves").Text())
	return vote, nil
}

// recordVote stores the result of a query. The first primary is chosen only by resolve, which waits for a quorum.
func (s *sentinels) recordVote(index int, vote sentinelVote, err error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if err != nil {
		s.votes[index].isReachable = false
		return
	}
	s.votes[index] = vote
	if s.elected.address != "" {
		s.applyElectionLocked()
	}
}

func (s *sentinels) applyElectionLocked() {
	s.elected = s.votes.electPrimary(s.elected, s.shard.Down())
	s.shard.moveTo(s.elected.address)
}

func (s *sentinels) isFailingOver() bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.votes.countReachable(func(vote sentinelVote) bool { return vote.isFailingOver }) > 0
}

// resolve queries every Sentinel and sets the shard's address. A failover needs a majority of them, so it fails if
// fewer than half answer, unless the primary itself shows that none of its replicas has been promoted.
func (s *sentinels) resolve(ctx context.Context) error {
	answerCount, err := s.queryAll(ctx)
	if answerCount == 0 {
		return fmt.Errorf("no Sentinel names the primary of %q: %w", s.shard.endpoint.SentinelName, err)
	}
	if 2*answerCount < len(s.votes) && !s.hasAllReplicas(ctx) {
		return fmt.Errorf("only %d of the %d Sentinels of %q answer, and a minority can have missed a failover; "+
			"start the others or remove them from the URL: %w", answerCount, len(s.votes), s.shard.endpoint.SentinelName, err)
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.applyElectionLocked()
	return nil
}

// queryAll returns the number of Sentinels that answer in time, and the last failure. Later answers still count.
func (s *sentinels) queryAll(ctx context.Context) (answerCount int, lastErr error) {
	results := make(chan error, len(s.votes))
	for index := range s.votes {
		go func() { results <- s.queryOnce(index) }()
	}
	// The other half of the timeout is left for dialing the primary.
	deadline := time.Now().Add(s.shard.fleet.config().Timeout / 2)
	for range len(s.votes) {
		timeout := time.Until(deadline)
		if s.votes.isMajority(answerCount) {
			timeout = min(timeout, majorityTimeout)
		} else if 2*answerCount == len(s.votes) {
			timeout = min(timeout, halfTimeout)
		}
		select {
		case err := <-results:
			if err != nil {
				lastErr = err
			} else {
				answerCount++
			}
		case <-time.After(timeout):
			return answerCount, os.ErrDeadlineExceeded
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
	return answerCount, lastErr
}

func (s *sentinels) queryOnce(index int) error {
	ctx, cancel := context.WithCancel(s.shard.fleet.ctx)
	defer cancel()
	var vote sentinelVote
	conn, err := s.connect(ctx, index)
	if err == nil {
		vote, err = s.queryVote(conn)
	}
	s.recordVote(index, vote, err)
	return err
}

// hasAllReplicas reports whether the primary that the votes name still has every replica that its Sentinel knows.
func (s *sentinels) hasAllReplicas(ctx context.Context) bool {
	s.mutex.Lock()
	candidate := s.votes.electPrimary(s.elected, false)
	s.mutex.Unlock()
	if candidate.replicaCount == 0 {
		return false
	}
	conn, err := s.shard.connectTo(ctx, candidate.address)
	if err != nil {
		return false
	}
	defer conn.Close()
	role, _ := conn.Do("ROLE") // a failure has no items
	return len(role.Items) == 3 && role.Items[0].Text() == "master" && len(role.Items[2].Items) >= candidate.replicaCount
}

// watch follows every Sentinel until ctx ends.
func (s *sentinels) watch(ctx context.Context) {
	for index, address := range s.shard.endpoint.Addresses {
		go func() {
			for {
				err := s.pollSentinel(ctx, index)
				s.recordVote(index, sentinelVote{}, err)
				s.shard.fleet.logger.Debug("lost a Sentinel", "shard", s.shard.Name, "address", address, "error", err)
				select {
				case <-ctx.Done():
					return
				case <-time.After(sentinelRetryDelay):
				}
			}
		}()
	}
}

// pollSentinel records one Sentinel's votes until a connection to it fails.
func (s *sentinels) pollSentinel(ctx context.Context, index int) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	queryConn, err := s.connect(ctx, index)
	if err != nil {
		return err
	}
	eventConn, err := s.connect(ctx, index)
	if err != nil {
		return err
	}
	_, err = eventConn.Do("SUBSCRIBE", "+switch-master", "+promoted-slave")
	if err != nil && !IsReply(err) {
		return err
	}
	isSubscribed := err == nil
	if !isSubscribed {
		s.shard.fleet.logger.Debug("polling a Sentinel that denies SUBSCRIBE", "shard", s.shard.Name, "error", err)
		eventConn.Close()
	}
	eventConn.Timeout = subscribedPollInterval
	for {
		vote, err := s.queryVote(queryConn)
		if err != nil {
			return err
		}
		s.recordVote(index, vote, nil)
		if !isSubscribed {
			time.Sleep(unsubscribedPollInterval)
		} else if _, err := eventConn.Receive(); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
	}
}
