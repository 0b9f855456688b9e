package netloop

import (
	"container/heap"
	"time"
)

// Timer is a call that a loop will make once.
type Timer struct {
	loop  *Loop
	when  time.Duration
	call  func()
	index int // in the heap; -1 once fired or stopped
}

// After calls f on the loop once delay has passed since the start of this turn, to within a millisecond.
func (l *Loop) After(delay time.Duration, f func()) *Timer {
	const longest = 100 * 365 * 24 * time.Hour
	timer := &Timer{loop: l, when: l.now + min(max(delay, 1), longest), call: f}
	heap.Push(&l.timers, timer)
	return timer
}

// Stop cancels the call if it is still to come. t may be nil.
func (t *Timer) Stop() {
	if t.Pending() {
		heap.Remove(&t.loop.timers, t.index)
	}
}

// Pending reports whether the call is still to come. t may be nil.
func (t *Timer) Pending() bool { return t != nil && t.index >= 0 }

func (l *Loop) runTimers() {
	for len(l.timers) > 0 && l.timers[0].when <= l.now {
		timer := l.timers[0]
		timer.Stop()
		l.run(timer.call)
	}
}

type timerHeap []*Timer

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return h[i].when < h[j].when }

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *timerHeap) Push(item any) {
	timer := item.(*Timer)
	timer.index = len(*h)
	*h = append(*h, timer)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	timer := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	timer.index = -1
	return timer
}
