package proxy

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// tracker is a client's CLIENT TRACKING. The client gets lanes of its own, on which the shards do the tracking.
// Whenever one of them could have missed a change, the client is told to forget everything.
type tracker struct {
	trackingOptions
	client  *client
	lanes   map[laneKey]*lane
	caching []byte // the CLIENT CACHING that applies to the next command
}

type trackingOptions struct {
	redirect                         int64
	broadcast, optIn, optOut, noLoop bool
	prefixes                         []string
}

var cachingSpec = command.Named("client|caching")

func (o *trackingOptions) modes() (words []string) {
	for i, on := range []bool{o.broadcast, o.optIn, o.optOut, o.noLoop} {
		if on {
			words = append(words, []string{"bcast", "optin", "optout", "noloop"}[i])
		}
	}
	return words
}

func (tr *tracker) lane(key laneKey) *lane {
	if tr.lanes[key] == nil {
		tr.lanes[key] = tr.client.worker.newLane(key, tr.equip)
	}
	return tr.lanes[key]
}

func (tr *tracker) equip(l *link) {
	request := append([]string{"CLIENT", "TRACKING", "ON"}, tr.modes()...)
	for _, prefix := range tr.prefixes {
		request = append(request, "PREFIX", prefix)
	}
	ctx := tr.client.worker.proxy.ctx
	l.private, l.eager = true, tr.broadcast
	l.setup = func(conn *backend.Conn, result *dialed) (err error) {
		request := request
		if l.key.protocol != resp.RESP3 {
			if result.companion, err = l.shard.Dial(ctx, backend.DialOptions{Protocol: resp.RESP3}); err != nil {
				return err
			}
			id, err := result.companion.Do("CLIENT", "ID")
			if err != nil {
				return err
			}
			request = append(slices.Clip(request), "REDIRECT", strconv.FormatInt(id.Int, 10))
		}
		_, err = conn.Do(request...)
		return err
	}
	l.onPush = func(frame []byte) {
		if keys, ok := invalidatedKeys(frame); ok && !mentionsReserved(keys) {
			tr.invalidate(keys)
		} else if shown := slices.DeleteFunc(elementsOf(keys), mentionsReserved); len(shown) > 0 {
			tr.invalidate(appendFrames(nil, shown))
		}
	}
	l.onStale = tr.invalidateAll
	l.onLost = func() {
		tr.invalidateAll()
		if tr.broadcast {
			l.onReady = tr.invalidateAll
		}
	}
}

func (tr *tracker) follow() {
	for _, lane := range tr.lanes {
		before := slices.Clone(lane.links)
		lane.arrange()
		if slices.ContainsFunc(before, func(l *link) bool { return l != nil && l.retired }) {
			tr.invalidateAll()
		}
	}
}

func (tr *tracker) invalidateAll() { tr.invalidate(resp.RESP3.AppendNull(nil)) }

// invalidate passes on an array of keys, or a null for all.
func (tr *tracker) invalidate(keys []byte) {
	c := tr.client
	if tr.redirect == 0 {
		c.pushInvalidation(keys, false)
		return
	}
	keys, id := bytes.Clone(keys), tr.redirect
	c.worker.findClient(id, func(receiver *client) {
		if receiver != nil {
			receiver.pushInvalidation(keys, true)
			return
		}
		c.worker.loop.Post(func() {
			if c.protocol == resp.RESP3 {
				c.push(resp.AppendInt(appendWords(c.protocol.AppendPush(nil, 2), "tracking-redir-broken"), id))
			}
		})
	})
}

func (c *client) pushInvalidation(keys []byte, redirected bool) {
	if resp.IsNull(keys) {
		keys = c.protocol.AppendNull(nil)
	}
	if c.protocol == resp.RESP3 {
		c.push(append(appendWords(c.protocol.AppendPush(nil, 2), "invalidate"), keys...))
	} else if redirected && c.subscriber != nil {
		c.push(append(appendWords(resp.AppendArray(nil, 3), "message", "__redis__:invalidate"), keys...))
	}
}

func (tr *tracker) beforeCommand(l *link) {
	if tr.caching != nil {
		l.ask(tr.caching, nil)
	}
}

// commandDone ends the effect of CLIENT CACHING, which covers a whole transaction. tr may be nil.
func (tr *tracker) commandDone() {
	if tr != nil && tr.client.lastSpec != cachingSpec && tr.client.transaction == nil && tr.client.task == nil {
		tr.caching = nil
	}
}

func (c *client) stopTracking() {
	if c.tracker == nil {
		return
	}
	for _, lane := range c.tracker.lanes {
		for _, l := range lane.byShard {
			l.retire()
		}
	}
	c.tracker = nil
	c.refresh()
}

func parseTracking(args [][]byte) (o trackingOptions, failure string) {
	flags := map[string]*bool{"bcast": &o.broadcast, "optin": &o.optIn, "optout": &o.optOut, "noloop": &o.noLoop}
	for i := 0; i < len(args); i++ {
		switch word := strings.ToLower(string(args[i])); {
		case flags[word] != nil:
			*flags[word] = true
		case word == "prefix" && i+1 < len(args):
			i++
			o.prefixes = append(o.prefixes, string(args[i]))
		case word == "redirect" && i+1 < len(args):
			i++
			var ok bool
			if o.redirect, ok = resp.ParseInt(args[i]); !ok {
				return o, "ERR value is not an integer or out of range"
			}
		default:
			return o, syntaxError
		}
	}
	switch {
	case len(o.prefixes) > 0 && !o.broadcast:
		failure = "ERR PREFIX option requires BCAST mode to be enabled"
	case o.broadcast && (o.optIn || o.optOut):
		failure = "ERR OPTIN and OPTOUT are not compatible with BCAST"
	case o.optIn && o.optOut:
		failure = "ERR You can't use both OPTIN and OPTOUT"
	}
	return o, failure
}

// extend returns the options that result from turning tracking on a second time.
func (o trackingOptions) extend(old trackingOptions) (_ trackingOptions, failure string) {
	switch {
	case o.broadcast != old.broadcast:
		return o, "ERR You can't switch BCAST mode on/off before disabling tracking for this client, and then re-enabling it with a different mode."
	case o.optIn && old.optOut || o.optOut && old.optIn:
		return o, "ERR You can't switch OPTIN/OPTOUT mode before disabling tracking for this client, and then re-enabling it with a different mode."
	}
	o.prefixes = slices.Compact(slices.Sorted(slices.Values(append(o.prefixes, old.prefixes...))))
	return o, ""
}

func (t *task) tracking(args [][]byte) []byte {
	if command.Is(args[2], "off") {
		t.stopTracking()
		return resp.AppendOK(nil)
	}
	t.awaitFacts()
	o, failure := parseTracking(args[3:])
	old := t.tracker
	if failure == "" && old != nil {
		o, failure = o.extend(old.trackingOptions)
	}
	sorted := slices.Sorted(slices.Values(o.prefixes))
	for i := 1; i < len(sorted); i++ {
		if strings.HasPrefix(sorted[i], sorted[i-1]) {
			failure = fmt.Sprintf("ERR Prefix '%.100s' overlaps with an existing prefix '%.100s'. Prefixes for a single client must not overlap.", sorted[i], sorted[i-1])
		}
	}
	if o.redirect != 0 && failure == "" {
		name := t.userName()
		t.withClient(o.redirect, func(c *client) {
			if c == nil || c.userName() != name && !t.user.Unrestricted() {
				failure = "ERR The client ID you want redirect to does not exist"
			}
		})
	}
	switch {
	case !command.Is(args[2], "on"):
		return errorReply(syntaxError)
	case failure != "":
		return errorReply(failure)
	case !t.worker.routing.resp3:
		return errorReply("ERR CLIENT TRACKING needs Redis 6 or later on every shard")
	case old != nil && slices.Equal(old.modes(), o.modes()) && slices.Equal(slices.Sorted(slices.Values(old.prefixes)), sorted):
		old.redirect = o.redirect
		return resp.AppendOK(nil)
	}
	t.stopTracking()
	t.tracker = &tracker{trackingOptions: o, client: t.client, lanes: map[laneKey]*lane{}}
	if t.refresh(); o.broadcast {
		if failure := t.connectLane(); failure != "" {
			t.stopTracking()
			return errorReply(failure)
		}
	}
	if old != nil {
		t.tracker.invalidateAll()
	}
	return resp.AppendOK(nil)
}

// connectLane waits until every shard that is up is connected. The others report everything as changed when they return.
func (t *task) connectLane() (failure string) {
	p := t.prepare(func() plan { return plan{parts: t.onHolders(nil), tolerant: true} })
	for _, part := range p.parts {
		if part.failure != "" && part.link != nil {
			if part.link.shard.Reason() == "" {
				return part.failure
			}
			part.link.onReady = t.tracker.invalidateAll
		}
	}
	return p.refusal
}

func (c *client) caching(out []byte, args [][]byte) []byte {
	switch tr := c.tracker; {
	case tr == nil || !tr.optIn && !tr.optOut:
		return resp.AppendError(out, "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled")
	case command.Is(args[2], "yes") && !tr.optIn:
		return resp.AppendError(out, "ERR CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode.")
	case command.Is(args[2], "no") && !tr.optOut:
		return resp.AppendError(out, "ERR CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode.")
	case !command.Is(args[2], "yes") && !command.Is(args[2], "no"):
		return resp.AppendError(out, syntaxError)
	}
	c.tracker.caching = commandFrame(args...)
	return resp.AppendOK(out)
}

// redirection is -1 if tr is nil.
func (tr *tracker) redirection() int64 {
	if tr == nil {
		return -1
	}
	return tr.redirect
}

func (c *client) redirection(out []byte, _ [][]byte) []byte {
	return resp.AppendInt(out, c.tracker.redirection())
}

func (c *client) trackingInfo(out []byte, _ [][]byte) []byte {
	flags, prefixes := []string{"off"}, []string(nil)
	if tr := c.tracker; tr != nil {
		flags, prefixes = append([]string{"on"}, tr.modes()...), tr.prefixes
		if tr.caching != nil {
			flags = append(flags, []string{"caching-no", "caching-yes"}[oneIf(tr.optIn)])
		}
		if tr.broadcast && prefixes == nil {
			prefixes = []string{""}
		}
	}
	out = appendWords(c.protocol.AppendSet(appendWords(c.protocol.AppendMap(out, 3), "flags"), len(flags)), flags...)
	out = resp.AppendInt(appendWords(out, "redirect"), c.tracker.redirection())
	return resp.AppendStrings(appendWords(out, "prefixes"), prefixes...)
}
