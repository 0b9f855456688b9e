package netloop

import "time"

// Cadence measures how many clients are active and how often they send, for deciding how long a loop lingers.
// The zero value is ready.
type Cadence struct {
	window          int // counts windows
	began           time.Duration
	bursts, clients int // in this window
}

const cadenceWindow = 4 * time.Millisecond

// Note counts a burst of requests from the client that owns seen.
func (c *Cadence) Note(seen *int) {
	if c.bursts++; *seen != c.window {
		*seen = c.window
		c.clients++
	}
}

// Measure reports, once every few milliseconds, the clients that were active and the time from one burst to the next.
func (c *Cadence) Measure(now time.Duration) (clients int, between time.Duration, ok bool) {
	elapsed := now - c.began
	if elapsed < cadenceWindow {
		return 0, 0, false
	}
	clients, between = c.clients, elapsed/time.Duration(max(c.bursts, 1))
	*c = Cadence{window: c.window + 1, began: now}
	return clients, between, true
}
