package backend

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
)

// ErrPrimaryChanged is the error of every call on a connection whose server is no longer its shard's primary.
var ErrPrimaryChanged = errors.New("its primary has changed")

// term is the period in which one server is a shard's primary. Every connection belongs to the term in which it was
// dialed, and is closed when that ends.
type term struct {
	// ctx is canceled when the term ends.
	ctx    context.Context
	cancel context.CancelFunc
	// runID is empty until a connection has read it. primaryTracker.mutex guards it.
	runID string
}

// primaryTracker holds a shard's current term. A reload that keeps the shard's address passes it on to the new Shard.
type primaryTracker struct {
	// endedTermCount is part of Shard.Generation, by which event loops close the connections that they have adopted.
	endedTermCount atomic.Uint64

	mutex   sync.Mutex
	current *term
}

func newPrimaryTracker() *primaryTracker { return &primaryTracker{current: newTerm("")} }

func newTerm(runID string) *term {
	ctx, cancel := context.WithCancel(context.Background())
	return &term{ctx: ctx, cancel: cancel, runID: runID}
}

func (p *primaryTracker) getTerm() *term {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.current
}

// endTerm closes every connection. The next one to be dialed identifies the new primary.
func (p *primaryTracker) endTerm() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.startTermLocked("")
}

func (p *primaryTracker) startTermLocked(runID string) {
	if p.current.ctx.Err() != nil {
		return // retired
	}
	p.current.cancel()
	p.current = newTerm(runID)
	p.endedTermCount.Add(1)
}

// retire closes every connection, and makes every later dial fail.
func (p *primaryTracker) retire() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.current.cancel()
}

// observeServer returns the term of a connection that was dialed in dialTerm and reached the server runID, which is
// empty if the server did not report one. The result is nil if the dial was overtaken by a change of primary.
// It starts a new term if the shard's address now leads to another server.
func (p *primaryTracker) observeServer(dialTerm *term, runID string) (connTerm *term, hasChanged bool) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	switch {
	case p.current.ctx.Err() != nil:
		return nil, false
	case runID != "" && runID == p.current.runID:
		return p.current, false
	case dialTerm != p.current:
		return nil, false
	case runID == "":
		return p.current, false
	case p.current.runID == "":
		p.current.runID = runID
		return p.current, false
	}
	p.startTermLocked(runID)
	return p.current, true
}

// ConfirmPrimary resolves the shard's address again and returns a new connection, provided that it reaches the server
// that conn is connected to. With Sentinels it also fails while they report a failover in progress.
func (s *Shard) ConfirmPrimary(ctx context.Context, conn *Conn) (*Conn, error) {
	if s.sentinel != nil {
		if err := s.sentinel.resolve(ctx); err != nil {
			return nil, err
		}
		if s.sentinel.isFailingOver() {
			return nil, errors.New("its Sentinels report a failover in progress")
		}
	}
	fresh, err := s.Dial(ctx, DialOptions{})
	if err != nil {
		return nil, err
	}
	if fresh.term != conn.term {
		fresh.Close()
		return nil, ErrPrimaryChanged
	}
	return fresh, nil
}
