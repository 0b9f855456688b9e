package reshard

import (
	"context"
	"slices"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/internal/inventory"
)

// source copies one shard's moving keys. One goroutine at a time uses it, so a
// key's copies arrive in the order in which they were read. A server that gives
// no keys has one too, which notices flushes.
type source struct {
	*mover
	from   *link
	gives  bool
	feed   *feed         // nil if nothing can change
	reader *backend.Conn // for the keys that have changed
	typed  map[*link]*bool
	echoes echoes

	// databases has each one seen to hold keys: a change does not say which it was in.
	databases map[int]bool
	changed   names
	// streams must be copied again at the end, since their consumer groups change
	// without notice.
	streams names
	// largest is the largest value of the latest catchUp.
	largest value
}

func (s *source) close() {
	if s.feed != nil {
		s.feed.close()
	}
	s.closeReader()
}

func (s *source) closeReader() {
	if s.reader != nil {
		s.reader.Close()
		s.reader = nil
	}
}

func (s *source) poll() error {
	if s.feed == nil {
		return nil
	}
	err := s.feed.poll(s.from.shard.Name, &s.changed)
	if err == nil && s.changed.bytes+s.streams.bytes > maxNameBytes {
		return errOutpaced
	}
	return err
}

// drain takes the name of every key that changed before it was called.
func (s *source) drain() error {
	if err := s.poll(); err != nil {
		return err
	}
	return s.poll()
}

// keepUp bounds the changes that wait, on the server and here.
func (s *source) keepUp(ctx context.Context) error {
	if err := s.poll(); err != nil || s.changed.bytes < flushNameBytes {
		return err
	}
	defer s.closeReader() // its next use may be later than the server keeps an idle client
	return s.copyChanged(ctx)
}

// copyAll makes one pass over the shard.
func (s *source) copyAll(ctx context.Context) error {
	if !s.gives {
		return nil
	}
	return inventory.Walk(ctx, s.from.shard, s.allDatabases, 0, func(batch inventory.Batch) error {
		s.databases[batch.DB] = true
		copied, err := s.copyKeys(ctx, batch.Conn, batch.DB, batch.Keys, true)
		if err == nil {
			err = s.throttle(ctx, batch.Conn, copied)
		}
		if err != nil {
			return err
		}
		return s.keepUp(ctx)
	})
}

// catchUp copies every change made before it was called, and every stream.
func (s *source) catchUp(ctx context.Context) error {
	if err := s.drain(); err != nil {
		return err
	}
	s.changed.absorb(&s.streams)
	s.largest = value{}
	return s.copyChanged(ctx)
}

func (s *source) copyChanged(ctx context.Context) (err error) {
	if len(s.changed.keys) == 0 {
		return nil
	}
	keys := make([][]byte, 0, len(s.changed.keys))
	for key := range s.changed.keys {
		keys = append(keys, []byte(key))
	}
	s.changed = names{}
	if s.reader == nil {
		if s.reader, err = inventory.Dial(ctx, s.from.shard, backend.DialOptions{}); err != nil {
			return err
		}
	}
	// Asked after the names were taken, so that it covers their databases.
	databases, err := inventory.Databases(s.reader, s.allDatabases)
	if err != nil {
		return err
	}
	for _, database := range databases {
		s.databases[database.Number] = true
	}
	for db := range s.databases {
		if s.allDatabases {
			if err := inventory.Select(s.reader, s.from.shard, db); err != nil {
				return err
			}
		}
		for batch := range slices.Chunk(keys, 2*batchKeys) {
			if _, err := s.copyKeys(ctx, s.reader, db, batch, false); err != nil {
				return err
			}
		}
	}
	return nil
}

// copyKeys copies those of the keys that move, and says how many they were.
func (s *source) copyKeys(ctx context.Context, conn *backend.Conn, db int, keys [][]byte, firstPass bool) (int, error) {
	var moving [][]byte
	var destinations []*link
	for _, key := range keys {
		if from, to := s.move(db, key); to != nil && from == s.from.shard.Name {
			moving, destinations = append(moving, key), append(destinations, to)
		}
	}
	values, err := measure(conn, moving)
	if err != nil {
		return 0, err
	}
	groups, small := map[*link][]value{}, int64(0)
	for i, v := range values {
		groups[destinations[i]] = append(groups[destinations[i]], v)
		if v.kind == "stream" && s.feed != nil {
			s.streams.add(string(v.key))
		}
		if v.size > s.largest.size {
			s.largest = v
		}
		if !v.big() {
			small += v.size
		}
	}
	for to, group := range groups {
		if s.typed[to] == nil {
			s.typed[to] = new(bool)
		}
		r := route{source: conn, from: s.from.traits, to: to, db: db, typed: s.typed[to], onPage: func(bytes int64) error {
			return s.afterPage(ctx, conn, bytes, firstPass)
		}}
		if err := s.send(r, group); err != nil {
			return 0, err
		}
	}
	if firstPass {
		s.meter.add(int64(len(values)), small)
	}
	return len(values), context.Cause(ctx)
}

func (s *source) send(r route, values []value) error {
	if s.feed == nil || r.to.server != s.from.server {
		return r.carry(values)
	}
	for _, v := range values {
		if v.big() {
			if err := s.carryWatched(r, v); err != nil {
				return err
			}
		}
	}
	r.echoes = s.echoes
	return r.carry(slices.DeleteFunc(values, value.big))
}

func (s *source) afterPage(ctx context.Context, conn *backend.Conn, bytes int64, firstPass bool) error {
	const bytesPerKey = 1024 // what the throttle takes a key for
	if firstPass {
		s.meter.add(0, bytes)
		if err := s.throttle(ctx, conn, int(bytes/bytesPerKey)); err != nil {
			return err
		}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return s.poll()
}
