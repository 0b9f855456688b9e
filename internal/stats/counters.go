// Package stats holds what the proxy measures. Each worker owns one of everything, written without locks,
// and a Snapshot adds them up.
package stats

import (
	"math/bits"
	"time"

	"github.com/ringside-proxy/ringside/internal/command"
)

// Class is a kind of command.
type Class uint8

// The classes.
const (
	Read Class = iota
	Write
	Script
	Transaction
	Blocking
	Other
	Classes // their number
)

func (c Class) String() string {
	return [...]string{"read", "write", "script", "transaction", "blocking", "other"}[c]
}

// ClassOf returns the class of a command. spec may be nil.
func ClassOf(spec *command.Spec) Class {
	switch {
	case spec == nil:
		return Other
	case spec.Route == command.Script:
		return Script
	case spec.Flags.Has(command.Blocking):
		return Blocking
	case spec.Flags.Has(command.Write):
		return Write
	case spec.Flags.Has(command.ReadOnly):
		return Read
	case spec.Categories.Has(command.CategoryTransaction):
		return Transaction
	}
	return Other
}

// Buckets is the number of latency buckets. The last has no upper bound.
const Buckets = 19

const firstBoundBits = 15

// Bound returns the latency that a bucket's requests stay under: 33 µs, doubling to 4.3 s.
func Bound(bucket int) time.Duration { return 1 << (firstBoundBits + bucket) }

// Counters describes the requests of one class to one shard.
type Counters struct {
	Latency  [Buckets]uint64 // requests answered, by bucket
	Elapsed  time.Duration   // their total latency
	Errors   uint64          // those answered with an error reply
	Failures uint64          // requests that the shard did not answer
}

// Observe counts an answered request.
func (c *Counters) Observe(latency time.Duration) {
	c.Latency[min(bits.Len64(uint64(latency)>>firstBoundBits), Buckets-1)]++
	c.Elapsed += latency
}

// Answered returns the number of requests answered.
func (c *Counters) Answered() (total uint64) {
	for _, count := range c.Latency {
		total += count
	}
	return total
}

// Add adds other to c.
func (c *Counters) Add(other *Counters) {
	for i, count := range other.Latency {
		c.Latency[i] += count
	}
	c.Elapsed += other.Elapsed
	c.Errors += other.Errors
	c.Failures += other.Failures
}

// Traffic is one shard's counters, by class.
type Traffic [Classes]Counters

// Event is something that is counted apart from shards.
type Event uint8

// The events.
const (
	Connected    Event = iota // a client connected
	TurnedAway                // a connection was refused at the client limit
	Dropped                   // a client was disconnected at a buffer limit
	AuthFailed                // a wrong password
	Denied                    // a command that its user may not run
	RateRejected              // a command rejected by a rate limit
	RateDelayed               // a command delayed by one
	CrossShard                // a CROSSSLOT refusal
	FailedAsMiss              // a read of a failed shard answered as a miss
	Redirected                // a Cluster redirection followed
	CacheHit                  // a GET answered from the local cache
	CacheMiss                 // one that the local cache covers and could not answer
	StampedeWait              // a GET that waited for another client's refill
	Events                    // their number
)

func (e Event) String() string {
	return [...]string{
		"connected", "turned_away", "dropped", "auth_failed", "denied", "rate_rejected", "rate_delayed",
		"cross_shard_refused", "failed_as_miss", "redirected", "cache_hit", "cache_miss", "stampede_wait",
	}[e]
}
