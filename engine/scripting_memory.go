package engine

import (
	"runtime"
	"runtime/metrics"
)

// scriptMemory is what a script's use of memory is measured from. Go has no finer measure than the whole process's heap.
type scriptMemory struct {
	heap, allocated, data int64 // at the first check
	exact                 bool  // heap counts no garbage
}

// readHeap returns the bytes in the heap, garbage included, and those ever allocated.
func readHeap() (heap, allocated int64) {
	samples := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64()), int64(samples[1].Value.Uint64())
}

// checkScriptMemory ends a script under which the heap has grown past the limit, not counting data that it stored.
func (e *Engine) checkScriptMemory(run *scriptRun) error {
	if run.unlocked {
		e.mu.Lock()
	}
	data, limit := e.usedMemory(), e.config.scriptMemory
	if run.unlocked {
		e.mu.Unlock()
	}
	start := &run.memory
	heap, allocated := readHeap()
	if start.allocated == 0 {
		*start = scriptMemory{heap: heap, allocated: allocated, data: data}
	}
	stored := max(data-start.data, 0)
	// A collection is costly, so it waits until the script is large enough for old garbage to hide it, or may be too large.
	if !start.exact && allocated-start.allocated > limit/4 || heap-stored-start.heap > limit+limit/2 {
		runtime.GC()
		heap, _ = readHeap()
		if start.heap, start.exact = min(start.heap, heap), true; heap-stored-start.heap > limit {
			return failuref("ERR the script has used more than lua-memory-limit (%s)", HumanBytes(limit))
		}
	}
	return nil
}
