package proxy

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/glob"
	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/stats"
)

// This file applies the cache rules, except for keeping the local copies.

var (
	getSpec    = command.Named("get")
	delSpec    = command.Named("del")
	unlinkSpec = command.Named("unlink")
)

// ruleFor combines the rules that match a key. Where several set one thing, the first wins.
func (r *routing) ruleFor(key []byte) (rule config.CacheRule) {
	for i := len(r.Cache) - 1; i >= 0; i-- {
		if !glob.Match(r.cachePatterns[i], key) {
			continue
		}
		match := &r.Cache[i]
		rule.Unlink = rule.Unlink || match.Unlink
		if match.TTLJitter > 0 {
			rule.TTLJitter = match.TTLJitter
		}
		if match.Local > 0 {
			rule.Local = match.Local
		}
		if match.StampedeWait > 0 {
			rule.StampedeWait = match.StampedeWait
		}
	}
	return rule
}

func (c *client) dispatchByRules(spec *command.Spec, frame []byte, args [][]byte) bool {
	w := c.worker
	r := w.routing
	switch {
	case spec == getSpec && !c.special && len(c.watches) == 0:
		return c.getByRule(r.ruleFor(args[1]), frame, args)
	case spec == delSpec && slices.ContainsFunc(args[1:], func(key []byte) bool { return r.ruleFor(key).Unlink }):
		spec, args = unlinkSpec, slices.Concat([][]byte{[]byte("UNLINK")}, args[1:])
		frame = commandFrame(args...)
	case spec.OneKey && spec.Flags.Has(command.Write):
		if jittered := withJitter(spec, args, r.ruleFor(args[1]).TTLJitter); jittered != nil {
			spec, args, frame = command.Lookup(jittered), jittered, commandFrame(jittered...)
		}
	}
	var changed written
	if spec == execSpec && c.transaction != nil {
		for _, s := range c.transaction.steps() {
			changed.add(c, s.spec, s.args)
		}
	} else if c.transaction == nil {
		changed.add(c, spec, args)
	}
	if changed.stripes == nil {
		return c.route(spec, frame, args)
	}
	return c.routeWrite(changed, spec, frame, args)
}

// written is the keys under a rule that a command may change.
type written struct {
	stripes []int
	guarded []trackedKey
}

func (changed *written) add(c *client, spec *command.Spec, args [][]byte) {
	if !mayWrite(spec) {
		return
	}
	if spansKeyspace(spec) {
		for stripe := range stripeCount {
			changed.stripes = append(changed.stripes, stripe)
		}
	}
	spec.EachKey(args, func(position int, _ command.KeyFlags) {
		rule := c.worker.routing.ruleFor(args[position])
		if rule.Local > 0 || rule.StampedeWait > 0 {
			changed.stripes = append(changed.stripes, stripeOf(args[position]))
		}
		if rule.StampedeWait > 0 {
			changed.guarded = append(changed.guarded, trackedKey{c.db, string(args[position])})
		}
	})
}

// routeWrite keeps local copies out of use until a write is answered, and then ends the refills of its keys.
// The stripes end first, so that a GET which missed before the write, and then finds no claim, asks again.
func (c *client) routeWrite(changed written, spec *command.Spec, frame []byte, args [][]byte) (consumed bool) {
	p := c.worker.proxy
	p.writes.begin(changed.stripes)
	defer c.afterReplies(func() {
		p.writes.end(changed.stripes)
		for i := 0; consumed && i < len(changed.guarded); i++ {
			p.refills.release(changed.guarded[i])
		}
	})
	return c.route(spec, frame, args)
}

// withJitter returns the command with its time to live shortened by up to a fraction, or nil if it sets none.
// It is never lengthened, so that nothing is served for longer than the application asked.
func withJitter(spec *command.Spec, args [][]byte, fraction float64) [][]byte {
	if fraction == 0 {
		return nil
	}
	word, value := 0, 0 // the positions of the argument that names the unit, and of the time
	switch spec.Name {
	case "setex", "psetex":
		value = 2
	case "expire", "pexpire":
		// The reply to GT and LT depends on the exact time.
		if !slices.ContainsFunc(args[3:], func(option []byte) bool { return command.Is(option, "gt") || command.Is(option, "lt") }) {
			value = 2
		}
	case "set", "getex":
		for i := 2 + oneIf(spec.Name == "set"); i+1 < len(args); i++ {
			if command.Is(args[i], "ex") || command.Is(args[i], "px") {
				if value != 0 { // changing one of two units would change whether the command is valid
					return nil
				}
				word, value = i, i+1
			}
		}
	}
	life, ok := resp.ParseInt(args[value])
	if value == 0 || !ok || life <= 0 || life > math.MaxInt32*1000 {
		return nil
	}
	args = slices.Clone(args)
	if args[word][0]|0x20 != 'p' {
		life *= 1000
		args[word] = append([]byte("P"), args[word][oneIf(word > 0):]...) // EX becomes PX, and SETEX becomes PSETEX
	}
	args[value] = strconv.AppendInt(nil, max(life-int64(float64(life)*fraction*rand.Float64()), 1), 10)
	return args
}

func (c *client) getByRule(rule config.CacheRule, frame []byte, args [][]byte) bool {
	w, key := c.worker, args[1]
	at := c.locate(c.db, key)
	if c.sawHeld {
		return c.route(getSpec, frame, args)
	}
	if rule.Local > 0 {
		// A remembered miss must still reach the guard.
		if reply := w.cache.get(w, c.db, key); reply != nil && (rule.StampedeWait == 0 || !resp.IsNull(reply)) {
			if w.count(stats.CacheHit); w.meter.due() {
				w.sample(key, w.routing.names[at.position])
			}
			if resp.IsNull(reply) {
				reply = c.protocol.AppendNull(w.spare[:0])
			}
			c.reply(reply)
			return true
		} else if reply == nil {
			w.count(stats.CacheMiss)
			w.cache.fill(w, c.db, key, at, rule.Local)
		}
	}
	// Nobody can refill a shard that is failing.
	if rule.StampedeWait == 0 || !w.routing.answers(at) {
		return c.route(getSpec, frame, args)
	}
	return c.getGuarded(at, rule.StampedeWait, frame, key)
}

func (r *routing) answers(at target) bool {
	return at.position >= 0 && r.shards[at.position] != nil && r.shards[at.position].Reason() == ""
}

// getGuarded gives a miss to one client, and has the others wait for it to set the key.
func (c *client) getGuarded(at target, patience time.Duration, frame, key []byte) bool {
	w := c.worker
	p := plan{parts: []part{c.partFor(at, slices.Clone(frame))}}
	if !c.connect(getSpec, &p) {
		return false
	} else if p.refusal != "" {
		return c.replyError(p.refusal)
	}
	slot, stripe := c.expectReply(getSpec), stripeOf(key)
	name, before := trackedKey{c.db, string(key)}, w.proxy.writes[stripe].Load()
	var sampledKey []byte
	shard := w.routing.names[at.position]
	if w.meter.due() {
		sampledKey = w.sample(key, shard)
	}
	c.gather(getSpec, p, nil, func(replies [][]byte) {
		if sampledKey != nil {
			w.meter.noteReply(sampledKey, shard, len(replies[0]))
		}
		switch {
		case !resp.IsNull(replies[0]):
			w.proxy.refills.release(name)
		case w.proxy.refills.claim(name, c.id, patience) && before == w.proxy.writes[stripe].Load():
		case c.tail == slot: // asking again behind later commands of the same client would break their order
			c.continueAsTask(slot, func(t *task) []byte { return t.awaitRefill(name, patience) })
			return
		}
		c.complete(slot, replies[0])
	})
	return true
}

// awaitRefill waits for the client that got the miss to set the key.
func (t *task) awaitRefill(name trackedKey, patience time.Duration) []byte {
	key, refills := []byte(name.key), &t.worker.proxy.refills
	t.worker.count(stats.StampedeWait)
	if refills.claim(name, t.id, patience) { // the key was written while the first GET was on its way
		patience = 0
	}
	reply := t.poll([][]byte{key}, t.worker.loop.Now()+patience, true, func() []byte { return t.onKey(name.db, key, keyFrame("GET", key))[0] })
	if resp.IsNull(reply) {
		return t.protocol.AppendNull(nil)
	}
	refills.release(name)
	return reply
}

// refills records which client has been given the miss for a key, and until when the others wait for it.
type refills struct {
	mutex  sync.Mutex
	claims map[trackedKey]refill
	purged time.Time
}

type refill struct {
	client int64
	until  time.Time
}

// maxRefills bounds the keys guarded at once. Past it, every client gets its miss.
const maxRefills = 1 << 16

// claim reports whether this client is the one to refill the key.
func (r *refills) claim(name trackedKey, client int64, patience time.Duration) bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	now := time.Now()
	if old, claimed := r.claims[name]; claimed && now.Before(old.until) {
		return old.client == client
	}
	if now.Sub(r.purged) > time.Second {
		live := map[trackedKey]refill{}
		for name, claim := range r.claims {
			if now.Before(claim.until) {
				live[name] = claim
			}
		}
		r.claims, r.purged = live, now
	}
	if len(r.claims) < maxRefills && len(name.key) <= stats.MaxKey*4 {
		r.claims[name] = refill{client: client, until: now.Add(patience)}
	}
	return true
}

func (r *refills) release(name trackedKey) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	delete(r.claims, name)
}
