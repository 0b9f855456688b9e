package admin

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/stats"
)

func TestLoadIsTheDifferenceOfTwoSamples(t *testing.T) {
	sampleOf := func(second int64, traffic map[string]*stats.Traffic) sample {
		return sample{&stats.Snapshot{Traffic: traffic}, time.Unix(second, 0)}
	}
	type buckets = [stats.Buckets]uint64
	before := sampleOf(10, map[string]*stats.Traffic{"a": {stats.Read: {Latency: buckets{9: 500}, Errors: 7}}})
	now := sampleOf(12, map[string]*stats.Traffic{
		"a":   {stats.Read: {Latency: buckets{2: 98, 9: 500}, Errors: 11}, stats.Blocking: {Latency: buckets{18: 100}}},
		"new": {stats.Write: {Latency: buckets{5: 2}, Failures: 6}},
	})
	load := loadOf(before, now, "a", "new", "unused")
	if load.Requests != 103 || load.Errors != 2 || load.Failures != 3 ||
		load.P50 < stats.Bound(1).Seconds() || load.P50 > stats.Bound(2).Seconds() || math.Abs(load.P99-0.75*stats.Bound(5).Seconds()) > 1e-9 {
		t.Errorf("%+v", load)
	}
	if idle := loadOf(now, sampleOf(13, now.Traffic), "a"); idle != (Load{}) {
		t.Errorf("idle: %+v", idle)
	}
}

func TestFindingsNameTheTrouble(t *testing.T) {
	shard := func(s Shard) Status { s.Name = "a"; return Status{Shards: []Shard{s}} }
	hot := Status{Commands: 9000, HotKeys: []HotKey{{"config:1", "a", 5000}, {"item:2", "b", 3000}}, Events: map[string]float64{"cache_hit": 5000}}
	for _, test := range []struct {
		status Status
		given  conditions
		want   string // in the only finding; empty for none
	}{
		{shard(Shard{State: StateUp, Load: Load{Requests: 5, Errors: 5, P99: 1}}), conditions{}, ""},
		{shard(Shard{State: StateUp, Load: Load{Requests: 100, Errors: 50}}), conditions{}, "Shard a answers 50% of requests with an error"},
		{shard(Shard{State: StateUp, Load: Load{Requests: 100, P99: 0.2}}), conditions{}, "p99 is 200 ms"},
		{shard(Shard{State: StateRefused, Reason: "ERR placement"}), conditions{}, "Shard a is refused: ERR placement"},
		{shard(Shard{State: StateUp, Usage: &Usage{Memory: 95, MaxMemory: 100}}), conditions{}, "95% of its maxmemory"},
		{shard(Shard{State: StateUp, Usage: &Usage{Memory: 95, MaxMemory: 100, Evicts: true}}), conditions{}, ""},
		{hot, conditions{rules: []config.CacheRule{{Pattern: "config:*", Local: time.Second}}}, "item:2 is hot"},
		{Status{BigReplies: []BigReply{{"k", "a", 2 << 20}}}, conditions{}, "2.0 MB"},
		{Status{TopClients: []Client{{Name: "batch", Rate: 9000}, {Rate: 10}, {Rate: 10}}}, conditions{}, "Client batch"},
		{Status{TopClients: []Client{{Name: "alone", Rate: 9000}}}, conditions{}, ""},
		{Status{Events: map[string]float64{"rate_rejected": 40}}, conditions{}, "rate limit: 40 a second"},
		{Status{}, conditions{unready: "key \x1b"}, `Not ready: key \x1b`},
	} {
		found := diagnose(&test.status, test.given)
		if len(found) != min(len(test.want), 1) || len(found) == 1 && !strings.Contains(found[0].Problem, test.want) {
			t.Errorf("want %q, got %v", test.want, found)
		}
	}
}

func FuzzSlowlogEntry(f *testing.F) {
	f.Add([]byte("*4\r\n:1\r\n:1700000000\r\n:20000\r\n*4\r\n$4\r\nEVAL\r\n$1\r\nx\r\n$2\r\n99\r\n$1\r\nk\r\n"))
	f.Add([]byte("*4\r\n:1\r\n:1\r\n:20000\r\n*3\r\n$3\r\nSET\r\n$14\r\n__ringside__:x\r\n$1\r\nv\r\n"))
	f.Fuzz(func(t *testing.T, frame []byte) {
		entry, _ := resp.Decode(frame)
		if slow, ok := slowCommandOf(entry); ok && (slow.Latency < stats.SlowLatency || strings.HasPrefix(slow.Key, "__ringside__:")) {
			t.Errorf("%+v should not be shown", slow)
		}
	})
}
