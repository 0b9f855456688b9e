package engine

import (
	"runtime"
	"time"
)

const (
	maintenanceInterval = 100 * time.Millisecond
	// choreBudget is the most time that one chore takes in one interval.
	choreBudget = 25 * time.Millisecond
)

// maintain does the engine's periodic work. Only one call runs at a time.
func (e *Engine) maintain() {
	var changes int64
	e.locked(func() {
		now := time.Now()
		changes = e.changes
		e.setClock(now)
		e.stats.sample(now, e.usedMemory())
		e.maintainScript(now)
		e.maintainFiles(now)
		e.maintainReplicas(now)
	})
	unfinished := countTrue(
		e.chore(e.expireSome),
		e.chore(func() bool { return e.makeRoom() && e.mayRemoveKeys() && e.overMemory() }),
		e.chore(e.trimTracking),
		e.chore(e.compactSome),
	)
	_ = e.persistence.flush() // a failure makes the engine refuse writes, which is all that can be done here
	e.locked(func() {
		if e.dormancy = (dormancy{active: unfinished == 0 && e.changes == changes && e.hasNoChores()}); !e.dormancy.active {
			e.timer.Reset(maintenanceInterval)
		}
	})
}

// chore repeats a short step while it has more to do, letting commands in between. It reports whether some is left.
func (e *Engine) chore(step func() (more bool)) (more bool) {
	for began := time.Now(); ; runtime.Gosched() { // or this goroutine would take the lock again before a waiter wakes
		more = false
		if e.locked(func() { more = e.scripting.away == nil && step() }); !more || time.Since(began) >= choreBudget {
			return more
		}
	}
}

func (e *Engine) compactSome() (more bool) {
	for db := range e.usedDatabases {
		more = db.Compact() || more
	}
	return more
}

// dormancy is the state of an engine whose timer is stopped because time alone can bring it no work.
type dormancy struct {
	active bool
	reads  int // lately
}

func (e *Engine) hasNoChores() bool {
	for db := range e.usedDatabases {
		if db.Expiring() > 0 {
			return false
		}
	}
	return e.scripting.away == nil && !e.pause.active && e.replication.link == nil && len(e.replication.replicas) == 0 && e.filesAreSettled()
}

// stir is called when a dormant engine is used. Health probes and the like read the clock for themselves and leave the
// timer stopped. Anything else starts it, as do reads that come fast enough for that to be cheaper.
func (e *Engine) stir(onlyReads bool) {
	const readsPerTick = 32
	before := e.clock
	if e.setClock(time.Now()); e.clock != before {
		e.dormancy.reads = 0
	}
	if e.dormancy.reads++; !onlyReads || e.dormancy.reads > readsPerTick {
		e.dormancy.active = false
		e.timer.Reset(maintenanceInterval)
	}
}
