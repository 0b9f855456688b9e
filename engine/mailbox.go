package engine

import (
	"sync"
	"sync/atomic"
	"time"
)

// mailbox holds output that arises while a session is not running a command. It has a lock of its own so that
// collecting it never waits for the engine.
type mailbox struct {
	mu       sync.Mutex
	data     []byte
	answered bool // data has the reply that the session is blocked for
	notify   func()
	changed  chan struct{} // made by awaitRoom

	full, blocked, closed atomic.Bool
	streaming             atomic.Bool // the replication stream follows data
}

// post adds to the mailbox, and returns how much it held before.
func (m *mailbox) post(data []byte, answer bool) (held int) {
	m.mu.Lock()
	held = len(m.data)
	m.data = append(m.data, data...)
	m.answered = m.answered || answer
	wasFull := m.full.Swap(true)
	m.mu.Unlock()
	if !wasFull {
		m.signal()
	}
	return held
}

// signal tells the session's owner to look at it.
func (m *mailbox) signal() {
	m.mu.Lock()
	notify := m.notify
	wake(m.changed)
	m.mu.Unlock()
	if notify != nil {
		notify()
	}
}

func (m *mailbox) collect(out []byte) []byte {
	m.mu.Lock()
	defer m.mu.Unlock()
	out = append(out, m.data...)
	m.data = reuse(m.data)
	m.full.Store(false)
	if m.answered {
		m.answered = false
		m.blocked.Store(false)
	}
	wake(m.changed)
	return out
}

func (m *mailbox) size() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.data)
}

// awaitRoom waits until the mailbox holds less than limit. It reports false if the session ends or patience does.
func (m *mailbox) awaitRoom(limit int, patience time.Duration) bool {
	m.mu.Lock()
	if m.changed == nil {
		m.changed = make(chan struct{}, 1)
	}
	m.mu.Unlock()
	for timeout := time.After(patience); !m.closed.Load(); {
		if m.size() < limit {
			return true
		}
		select {
		case <-m.changed:
		case <-timeout:
			return false
		}
	}
	return false
}

// wake signals on a channel of capacity one, or nil, without waiting.
func wake(signals chan<- struct{}) {
	if signals != nil {
		select {
		case signals <- struct{}{}:
		default:
		}
	}
}
