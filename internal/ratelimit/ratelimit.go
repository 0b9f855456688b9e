// Package ratelimit spends token buckets that every worker shares.
//
// A worker takes about a millisecond's tokens from a bucket at a time and spends them without a lock,
// so the buckets' cost per command falls as their rate rises.
package ratelimit

import (
	"bytes"
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/command"
)

// longestDelay bounds what a delaying rule books ahead. Clients that time out and reconnect would
// otherwise leave a debt that stalls everyone long after they have gone.
const longestDelay = 10 * time.Second

// Limiter holds the buckets of a set of rules.
type Limiter struct {
	rules   []*rule
	workers int

	mutex   sync.Mutex
	buckets map[bucketKey]*bucket
	sweepAt int // the number of buckets at which those that nobody needs are dropped
}

type rule struct {
	config.RateLimit
	prefix []byte
	class  command.Categories
	batch  int
}

type bucketKey struct {
	rule  *rule
	owner string
}

type bucket struct {
	mutex   sync.Mutex // keeps the times that tokens is given in order
	tokens  *rate.Limiter
	leases  []*lease // by worker
	clients int      // guarded by the Limiter's mutex
}

// lease is tokens that one worker has taken and not yet spent.
type lease struct {
	tokens int
	rule   *rule
	bucket *bucket
}

// New returns a limiter for this many workers.
func New(limits []config.RateLimit, workers int) (*Limiter, error) {
	l := &Limiter{workers: workers, buckets: map[bucketKey]*bucket{}}
	for i, limit := range limits {
		r := &rule{RateLimit: limit, prefix: []byte(limit.Prefix), batch: max(min(int(limit.Rate/1000), limit.Burst/(4*workers), 256), 1)}
		if limit.Class != "" {
			var known bool
			if r.class, known = command.ParseCategory(limit.Class); !known {
				return nil, fmt.Errorf("rate_limits[%d].class: %q is not a command category such as read, write or slow", i, limit.Class)
			}
		}
		l.rules = append(l.rules, r)
	}
	return l, nil
}

// Client is one connection's share of the buckets. It belongs to one worker.
type Client struct {
	limiter *Limiter
	leases  []*lease
}

// Join returns nil if there are no rules.
func (l *Limiter) Join(worker int, user, ip string) *Client {
	if len(l.rules) == 0 {
		return nil
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if len(l.buckets) >= l.sweepAt {
		l.sweep()
	}
	c := &Client{limiter: l}
	for _, r := range l.rules {
		key := bucketKey{rule: r}
		switch r.Per {
		case config.PerUser:
			key.owner = user
		case config.PerIP:
			key.owner = ip
		}
		b := l.buckets[key]
		if b == nil {
			b = &bucket{tokens: rate.NewLimiter(rate.Limit(r.Rate), r.Burst), leases: make([]*lease, l.workers)}
		}
		if r.Per != config.PerClient {
			l.buckets[key] = b
		}
		if b.clients++; b.leases[worker] == nil {
			b.leases[worker] = &lease{rule: r, bucket: b}
		}
		c.leases = append(c.leases, b.leases[worker])
	}
	return c
}

// sweep keeps a bucket that is not full, so that reconnecting earns nothing.
func (l *Limiter) sweep() {
	for key, b := range l.buckets {
		if b.clients == 0 && b.tokens.Tokens() >= float64(key.rule.Burst) {
			delete(l.buckets, key)
		}
	}
	l.sweepAt = 2*len(l.buckets) + 64
}

// Leave is the last call. c may be nil.
func (c *Client) Leave() {
	if c == nil {
		return
	}
	c.limiter.mutex.Lock()
	defer c.limiter.mutex.Unlock()
	for _, lease := range c.leases {
		lease.bucket.clients--
	}
}

// Verdict is what must happen to a command. The zero value lets it run.
type Verdict struct {
	Wait    time.Duration // before it runs, or before a retry can succeed
	Refusal string        // the error reply, if it is rejected
}

// Take charges one command to every rule that covers it. A rejected command is charged to none.
func (c *Client) Take(spec *command.Spec, args [][]byte) (verdict Verdict) {
	for i, lease := range c.leases {
		if !lease.rule.covers(spec, args) {
			continue
		}
		if lease.tokens == 0 {
			verdict.Wait = max(verdict.Wait, lease.renew())
		}
		if lease.tokens == 0 {
			for _, charged := range c.leases[:i] {
				if charged.rule.covers(spec, args) {
					charged.tokens++
				}
			}
			verdict.Refusal = fmt.Sprintf("ERR rate limit of %g commands a second per %s exceeded; retry in %d ms",
				lease.rule.Rate, lease.rule.Per, (verdict.Wait+time.Millisecond-1)/time.Millisecond)
			return verdict
		}
		lease.tokens--
	}
	return verdict
}

func (r *rule) covers(spec *command.Spec, args [][]byte) bool {
	return (r.class == 0 || spec.Categories.Has(r.class)) && (len(r.prefix) == 0 || r.coversKey(spec, args))
}

func (r *rule) coversKey(spec *command.Spec, args [][]byte) (covered bool) {
	spec.EachKey(args, func(position int, _ command.KeyFlags) { covered = covered || bytes.HasPrefix(args[position], r.prefix) })
	return covered
}

// renew takes what it can, up to a batch. If that is nothing it returns the wait for a token, and a delaying rule books it
// unless it is overbooked.
func (l *lease) renew() time.Duration {
	b := l.bucket
	b.mutex.Lock()
	defer b.mutex.Unlock()
	now := time.Now()
	available := b.tokens.TokensAt(now)
	overbooked := -available >= longestDelay.Seconds()*l.rule.Rate
	if available < 1 && (l.rule.Action != config.Delay || overbooked) {
		return time.Duration((1 - available) / l.rule.Rate * float64(time.Second))
	}
	// Timers are good to a millisecond, so a delay books a whole batch.
	if l.tokens = l.rule.batch; available >= 1 {
		l.tokens = min(int(available), l.tokens)
	}
	return b.tokens.ReserveN(now, l.tokens).DelayFrom(now)
}
