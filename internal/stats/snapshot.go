package stats

import (
	"cmp"
	"slices"
	"time"
)

// Snapshot is the proxy's figures at one moment. Counts run from its start.
type Snapshot struct {
	Started  time.Time
	Commands uint64
	Events   [Events]uint64
	Traffic  map[string]*Traffic // by shard name

	Clients, Blocked, Subscribed, Tracking int
	PrivateConnections                     int
	BufferedBytes, CachedBytes             int

	HotKeys    []Key
	BigReplies []Key
	Slow       []SlowCommand // newest first
	TopClients []Client      // by rate
}

// SlowCommand is a request that a shard took SlowLatency or more to answer.
type SlowCommand struct {
	At      time.Time
	Latency time.Duration
	Command string
	Key     string // empty unless the request was sampled
	Shard   string
	Client  string
}

// SlowLatency is the least latency that makes a SlowCommand.
const SlowLatency = 10 * time.Millisecond

// BigReply is the least size of a reply that is reported as big.
const BigReply = 10 << 10

// Client is one connection.
type Client struct {
	ID                  int64
	Address, Name, User string
	Rate                float64 // commands a second, of late
	BufferedBytes       int
}

// Add adds one worker's figures to s.
func (s *Snapshot) Add(other *Snapshot) {
	s.Commands += other.Commands
	for event, count := range other.Events {
		s.Events[event] += count
	}
	for name, traffic := range other.Traffic {
		if s.Traffic[name] == nil {
			s.Traffic[name] = new(Traffic)
		}
		for class := range traffic {
			s.Traffic[name][class].Add(&traffic[class])
		}
	}
	s.Clients += other.Clients
	s.Blocked += other.Blocked
	s.Subscribed += other.Subscribed
	s.Tracking += other.Tracking
	s.BufferedBytes += other.BufferedBytes
	s.CachedBytes += other.CachedBytes
	s.HotKeys = append(s.HotKeys, other.HotKeys...)
	s.BigReplies = append(s.BigReplies, other.BigReplies...)
	s.Slow = append(s.Slow, other.Slow...)
	s.TopClients = append(s.TopClients, other.TopClients...)
}

// Rank orders the lists and cuts them to Shown, once every worker has been added.
func (s *Snapshot) Rank() {
	s.HotKeys = Top(s.HotKeys, func(a, b float64) float64 { return a + b })
	s.BigReplies = Top(s.BigReplies, Larger)
	slices.SortFunc(s.Slow, func(a, b SlowCommand) int { return b.At.Compare(a.At) })
	s.Slow = s.Slow[:min(len(s.Slow), Shown)]
	s.TopClients = RankClients(s.TopClients)
}

// Larger combines two sizes of one key, for Top.
func Larger(a, b float64) float64 { return max(a, b) }

// RankClients sorts clients by rate and returns the first of them.
func RankClients(clients []Client) []Client {
	slices.SortFunc(clients, func(a, b Client) int {
		return cmp.Or(cmp.Compare(b.Rate, a.Rate), cmp.Compare(b.BufferedBytes, a.BufferedBytes), cmp.Compare(a.ID, b.ID))
	})
	return clients[:min(len(clients), Shown)]
}
