package proxy

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ringside-proxy/ringside/internal/stats"
)

// meter is a worker's measurements.
type meter struct {
	commands     uint64
	untilSample  int // keys to go before the next sample
	sampleEvery  int // follows the load
	samples      int
	roundStarted time.Duration

	agedCommands uint64
	events       [stats.Events]uint64
	traffic      map[string]*stats.Traffic
	hot          stats.HotKeys
	big          []stats.Key
	slow         []stats.SlowCommand
	slowAt       time.Duration
}

const (
	samplesPerRound = 32
	// One key in sampledShare is sampled, within these rates a second.
	sampledShare               = 16
	fewestSamples, mostSamples = 100, 2000
)

func newMeter() meter { return meter{sampleEvery: 1, traffic: map[string]*stats.Traffic{}} }

func (m *meter) trafficOf(shard string) *stats.Traffic {
	if m.traffic[shard] == nil {
		m.traffic[shard] = new(stats.Traffic)
	}
	return m.traffic[shard]
}

// due reports whether the key in hand is to be sampled.
func (m *meter) due() bool {
	m.untilSample--
	return m.untilSample <= 0
}

// sample counts key as hot, and returns a copy of it to go with its request.
func (w *worker) sample(key []byte, shard string) []byte {
	m := &w.meter
	m.hot.Add(key, shard, m.sampleEvery)
	if m.samples++; m.samples == samplesPerRound {
		rate := float64(samplesPerRound*m.sampleEvery) / max(w.loop.Now()-m.roundStarted, time.Microsecond).Seconds()
		wanted := int(rate / min(max(rate/sampledShare, fewestSamples), mostSamples))
		m.sampleEvery = min(max(wanted, m.sampleEvery/2, 1), 2*m.sampleEvery)
		m.samples, m.roundStarted = 0, w.loop.Now()
	}
	m.untilSample = 1 + rand.IntN(2*m.sampleEvery-1) // a fixed step could keep missing one key of a cycle
	return append([]byte{}, key[:min(len(key), stats.MaxKey)]...)
}

func (m *meter) noteReply(key []byte, shard string, size int) {
	if size >= stats.BigReply {
		if m.big = append(m.big, stats.Key{Name: string(key), Shard: shard, Value: float64(size)}); len(m.big) >= 4*stats.Shown {
			m.big = stats.Top(m.big, stats.Larger)
		}
	}
}

// noteSlow keeps the first slow request of a turn: those behind it were only made to wait.
func (w *worker) noteSlow(r *request, shard string, latency time.Duration) {
	m := &w.meter
	if r.class == stats.Blocking || r.spec == nil || r.client == nil || w.loop.Now()-m.slowAt < stats.SlowLatency {
		return
	}
	m.slowAt = w.loop.Now()
	if len(m.slow) == stats.Shown {
		m.slow = slices.Delete(m.slow, 0, 1)
	}
	m.slow = append(m.slow, stats.SlowCommand{
		At: w.loop.Time(), Latency: latency, Command: r.spec.Name, Key: string(r.sampledKey), Shard: shard, Client: r.client.address(),
	})
}

// age starts a new period, and reports whether the last one was idle.
func (m *meter) age(elapsed time.Duration, clients map[int64]*client) (idle bool) {
	m.hot.Age(elapsed)
	commands := m.commands - m.agedCommands
	m.agedCommands = m.commands
	if commands/samplesPerRound < uint64(m.sampleEvery) {
		m.sampleEvery, m.untilSample = 1, 0
	}
	for _, c := range clients {
		c.rate = float32(float64(c.commands-c.agedCommands) / elapsed.Seconds())
		if c.commands != c.agedCommands {
			c.agedCommands, c.activeAt = c.commands, c.worker.loop.Now()
		}
	}
	return commands == 0
}

// snapshot shares the worker's counters, so it must be used on the loop.
func (w *worker) snapshot() *stats.Snapshot {
	m := &w.meter
	s := &stats.Snapshot{
		Commands: m.commands, Events: m.events, Traffic: m.traffic, Clients: len(w.clients), CachedBytes: w.cache.bytes,
		HotKeys: m.hot.Keys(), BigReplies: m.big, Slow: m.slow,
	}
	for _, c := range w.clients {
		buffered := c.buffered()
		s.BufferedBytes += buffered
		s.Blocked += oneIf(c.blocked)
		s.Subscribed += oneIf(c.subscriber != nil)
		s.Tracking += oneIf(c.tracker != nil)
		if c.rate > 0 || buffered > 0 {
			s.TopClients = append(s.TopClients, stats.Client{ID: c.id, Name: c.name, User: c.userName(), Rate: float64(c.rate), BufferedBytes: buffered})
		}
	}
	s.TopClients = stats.RankClients(s.TopClients)
	for i := range s.TopClients {
		s.TopClients[i].Address = w.clients[s.TopClients[i].ID].address()
	}
	return s
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
