package admin

import (
	"sync"
	"time"

	"github.com/ringside-proxy/ringside/internal/stats"
)

const (
	shortestWindow = 500 * time.Millisecond
	longestWindow  = 5 * time.Second
)

// sample is the proxy's figures at a known time.
type sample struct {
	*stats.Snapshot
	at time.Time
}

// window turns counters into rates, by keeping samples from earlier requests.
type window struct {
	mutex        sync.Mutex
	older, newer sample
}

// span returns the present figures and some from a moment ago. If nobody has asked of late, it waits for that moment.
func (w *window) span(snapshot func() *stats.Snapshot) (before, now sample) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if time.Since(w.newer.at) > longestWindow {
		w.newer = sample{snapshot(), time.Now()}
		time.Sleep(shortestWindow)
	}
	if now = (sample{snapshot(), time.Now()}); now.at.Sub(w.newer.at) >= shortestWindow {
		w.older, w.newer = w.newer, now
	}
	return w.older, now
}

// Load describes requests over the last second or so. Latencies leave out blocking commands.
type Load struct {
	Requests float64 `json:"requests_per_second"`
	Errors   float64 `json:"errors_per_second"`
	Failures float64 `json:"failures_per_second"`
	P50      float64 `json:"p50_seconds"`
	P99      float64 `json:"p99_seconds"`
}

// loadOf returns the load of the named shards together.
func loadOf(before, now sample, shards ...string) (load Load) {
	var counts [stats.Buckets]uint64
	seconds := now.at.Sub(before.at).Seconds()
	for _, shard := range shards {
		var old, current stats.Traffic
		if traffic := before.Traffic[shard]; traffic != nil {
			old = *traffic
		}
		if traffic := now.Traffic[shard]; traffic != nil {
			current = *traffic
		}
		for class := range stats.Classes {
			from, to := &old[class], &current[class]
			load.Requests += float64(to.Answered()+to.Failures-from.Answered()-from.Failures) / seconds
			load.Errors += float64(to.Errors-from.Errors) / seconds
			load.Failures += float64(to.Failures-from.Failures) / seconds
			for bucket := 0; bucket < stats.Buckets && class != stats.Blocking; bucket++ {
				counts[bucket] += to.Latency[bucket] - from.Latency[bucket]
			}
		}
	}
	load.P50, load.P99 = quantile(counts, 0.5), quantile(counts, 0.99)
	return load
}

// quantile interpolates within a bucket, as Prometheus does. It returns seconds, or 0 for no requests.
func quantile(counts [stats.Buckets]uint64, fraction float64) float64 {
	var rank, lower float64
	for _, count := range counts {
		rank += float64(count) * fraction
	}
	for bucket, count := range counts[:stats.Buckets-1] {
		upper := stats.Bound(bucket).Seconds()
		if rank <= float64(count) {
			return lower + (upper-lower)*rank/float64(max(count, 1))
		}
		rank, lower = rank-float64(count), upper
	}
	return lower
}
