package e2e

import "sync"

// workloadGate makes a failover lossless for the oracle. Replication is asynchronous, so Redis may lose what an old
// primary acknowledges after its replica's last synchronization. While the gate is closed no write is sent, and the
// acknowledgement of a request that was in flight when it closed counts as an unknown outcome. Reshards ignore it.
type workloadGate struct {
	mutex       sync.Mutex
	holderCount int
	generation  gateGeneration
}

// gateGeneration changes each time the gate is closed.
type gateGeneration uint64

// closeGate closes the gate until every caller has called its reopen, which is idempotent.
func (g *workloadGate) closeGate() (reopen func()) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.holderCount++
	g.generation++
	return sync.OnceFunc(func() {
		g.mutex.Lock()
		defer g.mutex.Unlock()
		g.holderCount--
	})
}

func (g *workloadGate) getState() (generation gateGeneration, isOpen bool) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	return g.generation, g.holderCount == 0
}

// discardAcknowledgements applies the gate to the results of requests that were sent in sentGeneration.
func (g *workloadGate) discardAcknowledgements(sentGeneration gateGeneration, results []requestResult) {
	generation, _ := g.getState()
	for i := range results {
		if generation != sentGeneration && results[i].outcome == outcomeAcknowledged {
			results[i].outcome = outcomeUnknown
			results[i].text += " (concurrent with a failover)"
		}
	}
}
