package reshard

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/internal/inventory"
	"github.com/ringside-proxy/ringside/internal/parallel"
	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/internal/resp"
)

const (
	// A mover that is silent for its lease is taken for dead. The lease is
	// shorter while requests wait for it.
	lease        = 4 * time.Second
	holdingLease = 1200 * time.Millisecond
	// renewals is the number of times that a lease is renewed within its length.
	renewals = 8
	// keepAlive is the time between pings of a connection that waits: a server can
	// be set to close idle clients after as little as a second.
	keepAlive = 500 * time.Millisecond
	// linkPatience is the least time allowed for a reply, whatever clients get.
	linkPatience = 2 * time.Second
)

// link is the one connection on which a mover writes to a shard. It is never
// renewed: after a failover the new primary may lack earlier writes.
type link struct {
	shard *backend.Shard
	// server is the same for the databases of one server, or 0 if that is not known.
	server int
	traits

	mutex  sync.Mutex
	conn   *backend.Conn
	header placement.Header  // that of the record which guards the writes
	record *placement.Record // the last that the link has written
	leased time.Time         // when the lease was last started or renewed
	broken error
	// replicas has the addresses of the replicas that have been seen online.
	replicas []string
	// evictions is the server's count of evicted keys when it was last asked.
	evictions string
}

// traits is what a server can do.
type traits struct {
	unlink         bool // UNLINK, and RESTORE with REPLACE
	streamCounters bool
	fieldExpiry    bool
	idempotence    bool // of a stream's producers
}

func learnTraits(conn *backend.Conn) (traits, error) {
	probes := [][]string{
		{"UNLINK", probeKey},
		{"PEXPIRETIME", probeKey}, // it came with a stream's counters, in 7.0
		{"HPTTL", probeKey, "FIELDS", "1", "field"},
		{"XCFGSET", probeKey, "IDMP-MAXSIZE", "1"},
	}
	replies, err := pipeline(conn, len(probes), func(i int) [][]byte { return words(probes[i]...) })
	if err != nil {
		return traits{}, err
	}
	for _, reply := range replies {
		if err := reply.Err(); err != nil && !backend.IsRefusal(err) {
			return traits{}, err
		}
	}
	// A command that the user is denied must fail the copy, and not lose what it would carry.
	has := func(i int) bool { return !inventory.Unknown(replies[i].Err()) }
	return traits{unlink: replies[0].Err() == nil, streamCounters: has(1), fieldExpiry: has(2), idempotence: has(3)}, nil
}

// newLink takes over the connection of a site that has answered.
func newLink(site placement.Site) (*link, error) {
	site.Conn.Timeout = max(site.Conn.Timeout, linkPatience)
	l := &link{shard: site.Shard, conn: site.Conn, header: site.Header}
	return l, l.use(func(conn *backend.Conn) (err error) {
		if _, err = conn.Do("CLIENT", "SETNAME", "ringside:mover"); err == nil || backend.IsRefusal(err) {
			l.traits, err = learnTraits(conn)
		}
		return err
	})
}

// use lends out the connection, and names the shard in any error.
func (l *link) use(work func(conn *backend.Conn) error) error {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.broken != nil {
		return l.broken
	}
	err := placement.Blame(l.shard.Name, work(l.conn))
	if err != nil && !backend.IsReply(err) {
		l.broken = err // a late reply would be taken for the next command's
	}
	return err
}

// keepOpen pings links until stop is called.
func keepOpen(links []*link) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var pinging sync.WaitGroup
	pinging.Go(func() {
		for sleep(ctx, keepAlive) == nil {
			_ = parallel.Each(links, func(_ int, l *link) error { // a failure shows at the next use
				return l.use(func(conn *backend.Conn) error {
					_, err := conn.Do("PING")
					return err
				})
			})
		}
	})
	return func() {
		cancel()
		pinging.Wait()
	}
}

func leaseOf(phase placement.Phase) time.Duration {
	switch {
	case phase == placement.Stable:
		return 0
	case phase.Holds():
		return holdingLease
	}
	return lease
}

func (l *link) write(expect placement.Header, record *placement.Record) error {
	return l.use(func(conn *backend.Conn) error {
		previous := l.record
		l.header, l.record, l.leased = record.Header(l.shard.Name), record, time.Now()
		return placement.Advance(conn, l.shard.Name, expect, previous, record, leaseOf(record.Phase))
	})
}

// applyScript runs commands, each given as a count and that many words, on the
// database ARGV[2]. It returns a table with the last reply.
var applyScript = placement.GuardScript + `
redis.call('SELECT', ARGV[2])
local at, reply = 3, 0
while at <= #ARGV do
  local last = at + tonumber(ARGV[at])
  reply = redis.call(unpack(ARGV, at + 1, last))
  at = last + 1
end
return {reply}`

// apply runs commands on a database, provided that the shard's record is still
// the link's, and returns the last reply.
func (l *link) apply(db int, commands [][][]byte) (last resp.Value, err error) {
	if len(commands) == 0 {
		return last, nil
	}
	err = l.use(func(conn *backend.Conn) error {
		last, err = l.applyOn(conn, db, commands)
		return err
	})
	return last, err
}

func (l *link) applyOn(conn *backend.Conn, db int, commands [][][]byte) (resp.Value, error) {
	args := words("EVAL", applyScript, "1", placement.RecordKey, l.header.String(), strconv.Itoa(l.shard.Endpoint().Database+db))
	for _, command := range commands {
		args = append(append(args, strconv.AppendInt(nil, int64(len(command)), 10)), command...)
	}
	conn.SendBytes(args)
	reply, err := conn.Receive()
	switch {
	case err != nil:
		return reply, err
	case len(reply.Items) != 1:
		return reply, placement.ErrChanged
	}
	return reply.Items[0], nil
}

func words(texts ...string) [][]byte {
	command := make([][]byte, len(texts))
	for i, text := range texts {
		command[i] = []byte(text)
	}
	return command
}

// removal returns the command that deletes keys without stalling the server.
func (t traits) removal(keys ...[]byte) [][]byte {
	if t.unlink {
		return append(words("UNLINK"), keys...)
	}
	return append(words("DEL"), keys...)
}

// beat keeps the lease until ctx ends or the link fails.
func (l *link) beat(ctx context.Context) error {
	for {
		if err := sleep(ctx, holdingLease/renewals); err != nil {
			return err
		}
		l.mutex.Lock()
		due := time.Since(l.leased) >= leaseOf(l.header.Phase)/renewals
		l.mutex.Unlock()
		if due {
			if err := l.renew(); err != nil {
				return err
			}
		}
	}
}

// renew extends the lease, and fails if the record is no longer the mover's.
func (l *link) renew() error {
	return l.use(func(conn *backend.Conn) error {
		duration := leaseOf(l.header.Phase)
		if duration == 0 || l.header.Missing() {
			return nil
		}
		l.leased = time.Now()
		_, err := l.applyOn(conn, 0, [][][]byte{words("PSETEX", placement.LeaseKey, strconv.FormatInt(duration.Milliseconds(), 10), "")})
		if err != nil && strings.Contains(err.Error(), "OOM") {
			// The clean-up that would free the memory needs the lease.
			_, err = l.applyOn(conn, 0, [][][]byte{words("PEXPIRE", placement.LeaseKey, strconv.FormatInt(duration.Milliseconds(), 10))})
		}
		return err
	})
}
