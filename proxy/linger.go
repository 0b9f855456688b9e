package proxy

import (
	"time"

	"github.com/ringside-proxy/ringside/internal/netloop"
)

// pacer spaces a worker's turns under load, so that each wake-up and each write to a shard serves several requests.
//
// A client's cycle, from one request to its next, passes through the worker twice. While turns come at about a third of
// that cycle, the shards and the other clients have work throughout, and throughput holds. A few clients cannot fill
// each other's gaps, so the first four do not count. Nor do connections that keep nothing in flight, until the worker
// is so busy that it gathers a good batch in any case.
type pacer struct {
	netloop.Cadence
	busyClients int // have a request in flight
	busyTotal   int // its sum over the turns since the last measurement
	turns       int
	period      time.Duration
}

const (
	turnsPerCycle  = 2.8
	longestPeriod  = 400 * time.Microsecond
	shortestPeriod = 50 * time.Microsecond // a shorter one gathers too little
	shortestPause  = 10 * time.Microsecond // a shorter sleep costs more than it saves
	// spinTime is for a load too light to linger under, where every other request would have to wake the worker.
	spinTime    = 4 * time.Microsecond
	fewClients  = 4
	manyClients = 16
	// clientsPerBusy is how many active clients one in flight stands for: the others are handling a reply.
	clientsPerBusy = 2.5
	// From highRate bursts a second, each further ratePerClient lets one more connection count.
	highRate, ratePerClient = 27_000, 500
)

// adjust sets the period from the clients that were active, and the time from one burst of requests to the next.
func (p *pacer) adjust(active int, between time.Duration) (clients float64) {
	busy, rate := float64(p.busyTotal)/float64(p.turns), 1/between.Seconds()
	p.busyTotal, p.turns = 0, 0
	if clients = min(float64(active), clientsPerBusy*busy+max(rate-highRate, 0)/ratePerClient); clients <= fewClients {
		p.period = 0
	} else {
		p.period += (min(time.Duration((clients-fewClients)*float64(between)/turnsPerCycle), longestPeriod) - p.period) / 2
	}
	return clients
}

func (w *worker) linger(int) time.Duration {
	if w.dozing {
		w.stir()
	}
	p := &w.pacer
	p.busyTotal += p.busyClients
	p.turns++
	if active, between, ok := p.Measure(w.loop.Now()); ok {
		clients := p.adjust(active, between)
		if w.loop.Regather, w.loop.Spin = clients >= manyClients, 0; clients > fewClients && p.period <= shortestPeriod {
			w.loop.Spin = spinTime
		}
	}
	if p.period > shortestPeriod {
		// A worker that has work for the whole period does not sleep.
		if pause := p.period - time.Since(w.loop.Time()); pause > shortestPause {
			return pause
		}
	}
	return 0
}
