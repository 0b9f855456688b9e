package netloop

import (
	"slices"
	"time"
)

const (
	// corkLife is how long output may wait for the rest of it. The loop looks this often, so the wait can be twice that.
	corkLife = time.Millisecond
	corkSize = 32 << 10 // a longer output pays for a write of its own
)

// cork is a connection's output being held back, so that one write does for several.
type cork struct {
	length int           // of the output when more was last expected, in this turn
	since  time.Duration // when the output was first held back, or 0
	listed bool          // in the loop's corked
}

// Cork says whether more output is about to follow. If so, the output up to here is not written by itself for a moment.
func (c *Conn) Cork(more bool) {
	if c.cork.length = 0; more {
		c.cork.length = len(c.output)
	}
}

// holdsBack reports whether the output is to stay unwritten in this turn.
func (c *Conn) holdsBack() bool {
	l, length := c.loop, c.cork.length
	if c.cork.length = 0; length == 0 || length != c.Backlog() || length > corkSize || c.closing || c.wakeWhenDrained || c.corkExpired() {
		c.cork.since = 0
		return false
	}
	if c.dirty = false; c.cork.since == 0 {
		c.cork.since = l.now
	}
	if !c.cork.listed {
		if c.cork.listed, l.corked = true, append(l.corked, c); len(l.corked) == 1 {
			l.After(corkLife, l.uncork)
		}
	}
	return true
}

func (c *Conn) corkExpired() bool { return c.cork.since != 0 && c.loop.now-c.cork.since >= corkLife }

func (l *Loop) uncork() {
	l.corked = slices.DeleteFunc(l.corked, func(c *Conn) bool {
		expired := c.corkExpired()
		if expired {
			c.markDirty()
		}
		c.cork.listed = c.cork.since != 0 && !expired
		return !c.cork.listed
	})
	if len(l.corked) > 0 {
		l.After(corkLife, l.uncork)
	}
}
