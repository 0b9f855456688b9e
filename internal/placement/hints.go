package placement

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/ringside-proxy/ringside/backend"
)

// subscription is the one connection on which a proxy hears that the record has
// changed. Its name also shows a mover the config of a proxy that is idle.
type subscription struct {
	reader *shardReader
	name   ClientName
	ctx    context.Context
	cancel context.CancelFunc
}

// listen keeps a subscription on some member of the record. Movers announce on
// all of them, so proxies spread out.
func (d *driver) listen() {
	if d.held == nil {
		return
	}
	name := ClientName{Deployment: d.held.record.Deployment, Config: d.applied.digest}
	var members []*shardReader
	for _, shard := range d.held.record.Current.Shards {
		if m := d.readers[shard.Name]; m != nil && !m.shard.Down() && d.reconciler.GetRefusal(shard.Name) == nil {
			members = append(members, m)
		}
	}
	if s := d.hints; s != nil {
		if s.ctx.Err() == nil && s.name == name && slices.Contains(members, s.reader) {
			return
		}
		s.cancel()
	}
	if d.hints = nil; len(members) == 0 {
		return
	}
	s := &subscription{reader: members[rand.IntN(len(members))], name: name}
	s.ctx, s.cancel = context.WithCancel(d.keeper.ctx)
	d.hints = s
	go func() {
		s.run(d.keeper)
		select {
		case <-time.After(movingPoll):
		case <-s.ctx.Done():
		}
		s.cancel()
		d.keeper.Refresh()
	}()
}

func (s *subscription) run(k *Keeper) {
	conn, err := s.reader.shard.Dial(s.ctx, backend.DialOptions{})
	if err != nil {
		return
	}
	context.AfterFunc(s.ctx, func() { conn.Close() })
	_, _ = conn.Do("CLIENT", "SETNAME", s.name.String()) // a refusal shows in the preflight
	if _, err = conn.Do("SUBSCRIBE", HintChannel); backend.IsRefusal(err) {
		<-s.ctx.Done() // polling is enough, if slower
		return
	}
	k.subscribed.Store(true)
	defer k.subscribed.Store(false)
	defer k.Refresh()
	const quiet = 30 * time.Second
	conn.Timeout = quiet
	for err == nil {
		s.reader.needsRead.Store(true)
		k.Refresh()
		if _, err = conn.Receive(); errors.Is(err, os.ErrDeadlineExceeded) {
			_, err = conn.Do("PING")
		}
	}
	// The shard may have restarted without its record.
	s.reader.needsRead.Store(true)
}

// Announce tells the proxies that listen on a shard to read its record. They
// also poll, so a refusal is no failure.
func Announce(conn *backend.Conn) error {
	if _, err := conn.Do("PUBLISH", HintChannel, ""); !backend.IsRefusal(err) {
		return err
	}
	return nil
}
