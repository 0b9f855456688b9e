package server

import (
	"time"

	"github.com/ringside-proxy/ringside/internal/netloop"
)

// pacer decides when the loop sleeps briefly instead of waiting to be woken. Waking costs more than most commands, so
// under load it pays to let a few connections become ready together. That is done only while there are enough busy
// clients for the others to keep working meanwhile, and for a small part of the time between one client's requests.
type pacer struct {
	netloop.Cadence
	pause time.Duration
}

const (
	longestPause  = 80 * time.Microsecond
	leastClients  = 32
	leastGathered = 2  // reads that a pause must be expected to gather
	fullBatch     = 16 // reads after which a pause would gain little
)

func (p *pacer) linger(now time.Duration, reads int) time.Duration {
	if clients, between, ok := p.Measure(now); ok {
		if p.pause = min(between*time.Duration(clients)/8, longestPause); clients < leastClients || p.pause < leastGathered*between {
			p.pause = 0
		}
	}
	if reads >= fullBatch {
		return 0
	}
	return p.pause
}
