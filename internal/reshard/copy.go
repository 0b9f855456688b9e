package reshard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/internal/inventory"
	"github.com/ringside-proxy/ringside/internal/parallel"
	"github.com/ringside-proxy/ringside/internal/placement"
)

const (
	// Rounds of catching up end when one is this short, or they stop shrinking.
	shortRound = 15 * time.Millisecond
	maxRounds  = 12
	maxFlushes = 5
	idlePoll   = 20 * time.Millisecond
)

// clean deletes from each shard the keys that the other placement gives it and
// the current one does not.
func (m *mover) clean(ctx context.Context, links []*link) error {
	return parallel.Each(links, func(_ int, l *link) error {
		name := l.shard.Name
		if !m.takers[name] {
			return nil
		}
		return blameOnce(name, inventory.Walk(ctx, l.shard, m.allDatabases, 0, func(batch inventory.Batch) error {
			keys := slices.DeleteFunc(batch.Keys, func(key []byte) bool {
				return m.other.Name(m.other.Locate(batch.DB, key)) != name || m.current.Name(m.current.Locate(batch.DB, key)) == name
			})
			if err := l.deleteKeys(batch.DB, keys); err != nil {
				return err
			}
			m.meter.cleaned(int64(len(keys)))
			return m.throttle(ctx, batch.Conn, len(keys))
		}))
	})
}

func (l *link) deleteKeys(db int, keys [][]byte) error {
	for part := range slices.Chunk(keys, 2*batchKeys) {
		if _, err := l.apply(db, [][][]byte{l.removal(part...)}); err != nil {
			return err
		}
	}
	return nil
}

// copy brings the destinations nearly up to date while the old owners serve.
func (m *mover) copy(ctx context.Context, links []*link) error {
	if err := m.checkEvictions(links); err != nil {
		return err
	}
	if m.options.Offline || m.options.Discard {
		return m.copyFunctions(links)
	}
	return m.despiteFlushes(ctx, links, func() error {
		if err := m.firstPass(ctx, links); err != nil {
			return err
		}
		m.meter.enter(StageCatchUp)
		return m.converge(ctx)
	})
}

// finish completes the copy while the moving keys are held.
func (m *mover) finish(ctx context.Context, links []*link) error {
	var err error
	if m.options.Offline {
		err = m.firstPass(ctx, links)
	} else if !m.options.Discard {
		err = m.despiteFlushes(ctx, links, func() error {
			if m.sources == nil {
				if err := m.firstPass(ctx, links); err != nil {
					return err
				}
			}
			return m.eachSource(ctx, (*source).catchUp)
		})
	}
	m.closeSources()
	if err != nil {
		return err
	}
	if err := m.checkEvictions(links); err != nil {
		return err
	}
	return m.copyFunctions(links)
}

// despiteFlushes starts the work afresh after a flush, which names no keys.
func (m *mover) despiteFlushes(ctx context.Context, links []*link, work func() error) error {
	for flushes := 1; ; flushes++ {
		if err := work(); !errors.Is(err, errFlushed) || flushes == maxFlushes {
			return err
		}
		m.logger.Warn("a database was flushed; starting the copy again")
		m.closeSources()
		m.meter.restart()
		if err := m.clean(ctx, links); err != nil {
			return err
		}
	}
}

func (m *mover) closeSources() {
	for _, s := range m.sources {
		s.close()
	}
	m.sources = nil
}

// eachSource runs work on every source at once. The first failure stops the rest.
func (m *mover) eachSource(ctx context.Context, work func(*source, context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	_ = parallel.Each(m.sources, func(_ int, s *source) error {
		if err := work(s, ctx); err != nil {
			cancel(blameOnce(s.from.shard.Name, err))
		}
		return nil
	})
	return context.Cause(ctx)
}

// openSources starts to track changes, unless the moving keys are held.
func (m *mover) openSources(ctx context.Context, links []*link) error {
	servers := byServer(links)
	sources := make([][]*source, len(servers))
	defer func() { m.sources = slices.Concat(sources...) }()
	return parallel.Each(servers, func(i int, server []*link) error {
		givers := slices.DeleteFunc(slices.Clone(server), func(l *link) bool { return !m.givers[l.shard.Name] })
		var shared *feed
		if !m.options.Offline {
			t, err := track(ctx, server[0].shard, len(givers) > 0)
			if err != nil {
				return placement.Blame(server[0].shard.Name, err)
			}
			shared = &feed{tracker: t, mover: m, unread: map[string]*names{}}
			for _, l := range givers {
				shared.unread[l.shard.Name] = new(names)
			}
			go shared.listen()
		}
		if len(givers) == 0 {
			givers = server[:1]
		}
		for _, l := range givers {
			sources[i] = append(sources[i], &source{
				mover: m, from: l, gives: m.givers[l.shard.Name], feed: shared, typed: map[*link]*bool{}, databases: map[int]bool{}, echoes: echoes{},
			})
		}
		return nil
	})
}

func (m *mover) firstPass(ctx context.Context, links []*link) error {
	if err := m.openSources(ctx, links); err != nil {
		return err
	}
	if err := m.copyFunctions(links); err != nil {
		return err
	}
	// A source that has finished must go on taking its changes until the rest have.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var waiting sync.WaitGroup
	finished := make(chan struct{})
	err := m.eachSource(ctx, func(s *source, passCtx context.Context) error {
		err := s.copyAll(passCtx)
		if err == nil {
			waiting.Go(func() {
				if err := s.idle(ctx, finished); err != nil {
					cancel(blameOnce(s.from.shard.Name, err))
				}
			})
		}
		return err
	})
	close(finished)
	waiting.Wait()
	if err != nil {
		return err
	}
	return context.Cause(ctx)
}

func (s *source) idle(ctx context.Context, until <-chan struct{}) error {
	for {
		select {
		case <-until:
			return nil
		case <-time.After(idlePoll):
			if err := s.keepUp(ctx); err != nil {
				return err
			}
		}
	}
}

// converge copies changes in rounds. The last is a rehearsal of the hold.
func (m *mover) converge(ctx context.Context) error {
	var took time.Duration
	for round, stalls := 0, 0; round < maxRounds && stalls < 2; round++ {
		started, previous := time.Now(), took
		if err := m.eachSource(ctx, (*source).catchUp); err != nil {
			return err
		}
		if took = time.Since(started); took < shortRound {
			return nil
		} else if round > 0 && took > previous*4/5 {
			stalls++
		}
	}
	if took <= m.options.MaxPause {
		return nil
	}
	largest := slices.MaxFunc(m.sources, func(a, b *source) int { return int(a.largest.size - b.largest.size) }).largest
	if largest.size == 0 {
		return fmt.Errorf("the moving keys would pause for about %s, the time that the shards take to answer; raise --max-pause and `timeout`, or try at a quieter time", took.Round(time.Millisecond))
	}
	return fmt.Errorf("the moving keys would pause for about %s, the time to copy the streams and the keys that keep changing (the largest is %s, %s); "+
		"raise --max-pause and `timeout`, pin that key where it is, or try at a quieter time", took.Round(time.Millisecond), inventory.Quote(largest.key), Size(largest.size))
}

// checkEvictions fails if a destination has evicted keys since it was last
// called, because they may have been copies.
func (m *mover) checkEvictions(links []*link) error {
	if m.options.Force || m.options.Discard {
		return nil
	}
	return parallel.Each(links, func(_ int, l *link) error {
		if !m.takers[l.shard.Name] {
			return nil
		}
		return l.use(func(conn *backend.Conn) error {
			info, err := inventory.ReadInfo(conn, "stats")
			before := l.evictions
			if l.evictions = info["evicted_keys"]; err == nil && before != "" && before != l.evictions {
				return errors.New("it evicted keys during the copy; give it more memory, or accept that with --force")
			}
			return err
		})
	})
}

// blameOnce names the shard in an error that names none yet.
func blameOnce(shard string, err error) error {
	if err == nil || strings.Contains(err.Error(), `shard "`) || errors.Is(err, errAborted) {
		return err
	}
	return placement.Blame(shard, err)
}
