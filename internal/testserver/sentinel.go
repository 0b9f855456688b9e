package testserver

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
)

// SentinelName is the name under which the Sentinels of this package monitor
// their primary.
const SentinelName = "mymaster"

// SentinelOptions describes a primary, its replicas and their Sentinels.
type SentinelOptions struct {
	Replicas  int     // default 1
	Sentinels int     // default 1; a majority is the quorum
	Server    Options // for the primary and its replicas
	Sentinel  Options // for the Sentinels
}

// SentinelSet is a primary with replicas, watched by Sentinels.
type SentinelSet struct {
	// Servers starts with the first primary.
	Servers   []*Redis
	Sentinels []*Redis

	t testing.TB
}

// StartSentinelSet returns once every Sentinel knows every replica.
func StartSentinelSet(t testing.TB, options SentinelOptions) *SentinelSet {
	t.Helper()
	primary := StartRedisWith(t, options.Server)
	set := &SentinelSet{t: t, Servers: []*Redis{primary}}
	for range max(options.Replicas, 1) {
		set.Servers = append(set.Servers, primary.StartReplica())
	}
	if password := options.Server.Password; password != "" {
		options.Sentinel.Config = append(options.Sentinel.Config,
			fmt.Sprintf("sentinel auth-pass %s %q", SentinelName, password))
	}
	count := max(options.Sentinels, 1)
	for range count {
		set.Sentinels = append(set.Sentinels, StartSentinel(t, primary.Addr, count/2+1, options.Sentinel))
	}
	for _, sentinel := range set.Sentinels {
		Eventually(t, "a Sentinel knows its replicas and peers", func() bool {
			replicas, state := sentinel.Text("SENTINEL", "REPLICAS", SentinelName), sentinel.Text("SENTINEL", "MASTER", SentinelName)
			return strings.Count(replicas, "master-link-status ok") == len(set.Servers)-1 &&
				strings.Contains(state, "num-other-sentinels "+strconv.Itoa(count-1))
		})
	}
	return set
}

// StartSentinel starts one Sentinel that monitors the primary at a loopback
// address under SentinelName, and gives it up after a second of silence.
func StartSentinel(t testing.TB, primaryAddr string, quorum int, options Options) *Redis {
	t.Helper()
	return startServer(t, options, []string{
		fmt.Sprintf("sentinel monitor %s 127.0.0.1 %s %d", SentinelName, Port(primaryAddr), quorum),
		"sentinel down-after-milliseconds " + SentinelName + " 1000",
		"sentinel failover-timeout " + SentinelName + " 3000",
	}, "--sentinel")
}

// URL returns the set's address, without credentials, as a config names it.
func (s *SentinelSet) URL() string {
	addrs := make([]string, len(s.Sentinels))
	for i, sentinel := range s.Sentinels {
		addrs[i] = sentinel.Addr
	}
	return "redis+sentinel://" + strings.Join(addrs, ",") + "/" + SentinelName
}

// Primary returns the server that the first Sentinel names.
func (s *SentinelSet) Primary() *Redis {
	s.t.Helper()
	answer := s.Sentinels[0].Text("SENTINEL", "GET-MASTER-ADDR-BY-NAME", SentinelName)
	for _, server := range s.Servers {
		if answer == "[127.0.0.1 "+Port(server.Addr)+"]" {
			return server
		}
	}
	s.t.Fatalf("the Sentinel names an unknown primary: %s", answer)
	return nil
}

// Failover forces a failover, and returns the new primary once the first
// Sentinel names it.
func (s *SentinelSet) Failover() *Redis {
	s.t.Helper()
	old := s.Primary()
	Eventually(s.t, "the Sentinel starts a failover", func() bool {
		return s.Sentinels[0].Text("SENTINEL", "FAILOVER", SentinelName) == "OK"
	})
	Eventually(s.t, "the Sentinel names another primary", func() bool { return s.Primary() != old })
	return s.Primary()
}

// StartIdleSentinel starts a Sentinel that monitors nothing until it gets SENTINEL MONITOR.
func StartIdleSentinel(t testing.TB) *Redis {
	t.Helper()
	return startServer(t, Options{}, nil, "--sentinel")
}
