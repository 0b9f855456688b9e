package engine

import (
	"maps"
	"slices"
	"strings"

	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
)

var trackingCommands = map[string]handlerFunc{
	"client|tracking":     clientTrackingCommand,
	"client|caching":      clientCachingCommand,
	"client|getredir":     func(s *Session, _ [][]byte) error { s.int64(s.tracker.redirection()); return nil },
	"client|trackinginfo": clientTrackingInfoCommand,
}

var cachingSpec = command.Named("client|caching")

// tracking is the engine's side of client-side caching. As in Redis, it goes by key names, whatever the database.
type tracking struct {
	sessions int
	readers  map[string]map[int64]struct{} // the IDs of the sessions that may have cached each key
	items    int                           // IDs in readers
	prefixes map[string]*broadcast
	unsent   bool // some broadcast has keys
}

// broadcast is a prefix, the sessions that follow it, and its keys that the current unit has changed.
type broadcast struct {
	sessions map[*Session]struct{}
	keys     map[string]*Session // who changed each last
}

// tracker is the state of a session that has tracking on.
type tracker struct {
	redirect                         int64 // the ID of the session that gets the messages, or 0
	prefixes                         []string
	broadcast, optIn, optOut, noLoop bool
	caching                          bool // CLIENT CACHING applies to the next command
	brokenRedirect                   bool
}

func (t *tracker) redirection() int64 {
	if t == nil {
		return -1
	}
	return t.redirect
}

func clientTrackingCommand(s *Session, args [][]byte) error {
	var t tracker
	p := parser{rest: args[3:]}
	for p.more() {
		switch string(p.word()) {
		case "redirect":
			p.require(t.redirect == 0, "ERR A client can only redirect to a single other client")
			t.redirect = p.int64()
			p.require(s.engine.sessions[t.redirect] != nil, "ERR The client ID you want redirect to does not exist")
		case "prefix":
			t.prefixes = append(t.prefixes, string(p.next()))
		case "bcast":
			t.broadcast = true
		case "optin":
			t.optIn = true
		case "optout":
			t.optOut = true
		case "noloop":
			t.noLoop = true
		default:
			p.fail(errSyntax)
		}
	}
	p.rest = args[2:]
	on := p.either("off", "on")
	if on {
		t.validate(&p, s.tracker)
	}
	if p.err != nil {
		return p.err
	}
	if on {
		s.startTracking(&t)
	} else {
		s.stopTracking()
	}
	s.ok()
	return nil
}

// validate checks new options by themselves and against the old ones, which may be nil.
func (t *tracker) validate(p *parser, old *tracker) {
	const reenable = " before disabling tracking for this client, and then re-enabling it with a different mode."
	p.require(t.broadcast || len(t.prefixes) == 0, "ERR PREFIX option requires BCAST mode to be enabled")
	p.require(old == nil || old.broadcast == t.broadcast, "ERR You can't switch BCAST mode on/off"+reenable)
	p.require(!t.broadcast || !t.optIn && !t.optOut, "ERR OPTIN and OPTOUT are not compatible with BCAST")
	p.require(!t.optIn || !t.optOut, "ERR You can't use both OPTIN and OPTOUT")
	if old == nil {
		old = new(tracker)
	}
	p.require((!t.optIn || !old.optOut) && (!t.optOut || !old.optIn), "ERR You can't switch OPTIN/OPTOUT mode"+reenable)
	overlap := func(prefix string, others []string, which string) {
		for _, other := range others {
			if strings.HasPrefix(prefix, other) || strings.HasPrefix(other, prefix) {
				p.fail(failuref("ERR Prefix '%s' overlaps with %s prefix '%s'. Prefixes for a single client must not overlap.", prefix, which, other))
			}
		}
	}
	for i := 0; i < len(t.prefixes) && p.err == nil; i++ {
		overlap(t.prefixes[i], old.prefixes, "an existing")
		overlap(t.prefixes[i], t.prefixes[i+1:], "another provided")
	}
}

func (s *Session) startTracking(t *tracker) {
	all := &s.engine.tracking
	if t.broadcast && len(t.prefixes) == 0 {
		t.prefixes = []string{""}
	}
	for _, prefix := range t.prefixes {
		if all.prefixes[prefix] == nil {
			put(&all.prefixes, prefix, new(broadcast))
		}
		put(&all.prefixes[prefix].sessions, s, struct{}{})
	}
	if s.tracker == nil {
		all.sessions++
	} else {
		t.prefixes = append(t.prefixes, s.tracker.prefixes...)
	}
	slices.Sort(t.prefixes)
	t.prefixes, s.tracker = slices.Compact(t.prefixes), t
}

func (s *Session) stopTracking() {
	if s.tracker == nil {
		return
	}
	all := &s.engine.tracking
	for _, prefix := range s.tracker.prefixes {
		if delete(all.prefixes[prefix].sessions, s); len(all.prefixes[prefix].sessions) == 0 {
			delete(all.prefixes, prefix)
		}
	}
	s.tracker = nil
	if all.sessions--; all.sessions == 0 {
		all.readers, all.items = nil, 0
	}
}

func clientCachingCommand(s *Session, args [][]byte) error {
	t := s.tracker
	if t == nil {
		return failure("ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled")
	}
	p := parser{rest: args[2:]}
	if p.either("no", "yes") {
		p.require(t.optIn, "ERR CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode.")
	} else {
		p.require(t.optOut, "ERR CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode.")
	}
	if p.err == nil {
		t.caching = true
		s.ok()
	}
	return p.err
}

func clientTrackingInfoCommand(s *Session, _ [][]byte) error {
	t := s.tracker
	if t == nil {
		t = new(tracker)
	}
	flags := chosen([]choice[bool]{
		{"off", s.tracker == nil}, {"on", s.tracker != nil}, {"bcast", t.broadcast},
		{"optin", t.optIn}, {"caching-yes", t.optIn && t.caching}, {"optout", t.optOut}, {"caching-no", t.optOut && t.caching},
		{"noloop", t.noLoop}, {"broken_redirect", t.brokenRedirect},
	})
	s.mapOf(3)
	s.text("flags")
	s.setOf(len(flags))
	for _, flag := range flags {
		s.text(flag)
	}
	s.intField("redirect", s.tracker.redirection())
	s.text("prefixes")
	s.texts(t.prefixes)
	return nil
}

// rememberReads notes the keys of a read-only command for the client on whose behalf it ran.
func (e *Engine) rememberReads(spec *command.Spec, args [][]byte) {
	s := e.current
	if s == nil || s.tracker == nil {
		return
	}
	if t := s.tracker; t.broadcast || t.optIn && !t.caching || t.optOut && t.caching {
		return
	}
	for _, position := range spec.Keys(make([]int, 0, 8), args) {
		readers := e.tracking.readers[string(args[position])]
		if readers == nil {
			readers = map[int64]struct{}{}
			put(&e.tracking.readers, string(args[position]), readers)
		}
		e.tracking.items -= len(readers)
		readers[s.id] = struct{}{}
		e.tracking.items += len(readers)
	}
}

// invalidate tells those who may have cached a key that it has changed.
func (e *Engine) invalidate(key []byte) {
	for prefix, b := range e.tracking.prefixes {
		if len(key) >= len(prefix) && string(key[:len(prefix)]) == prefix {
			put(&b.keys, string(key), e.current)
			e.tracking.unsent = true
		}
	}
	if e.tracking.readers[string(key)] != nil {
		e.forgetReaders(string(key), e.current)
	}
}

func (e *Engine) forgetReaders(key string, writer *Session) {
	keys := resp.AppendStrings(nil, key)
	for id := range e.tracking.readers[key] {
		if s := e.sessions[id]; s != nil && s.tracker != nil && !s.tracker.broadcast && (!s.tracker.noLoop || s != writer) {
			s.sendInvalidation(keys)
		}
	}
	e.tracking.items -= len(e.tracking.readers[key])
	delete(e.tracking.readers, key)
}

func (e *Engine) sendBroadcasts() {
	e.tracking.unsent = false
	for _, b := range e.tracking.prefixes {
		if len(b.keys) == 0 {
			continue
		}
		keys := slices.Sorted(maps.Keys(b.keys))
		everything := resp.AppendStrings(nil, keys...)
		for s := range b.sessions {
			if !s.tracker.noLoop {
				s.sendInvalidation(everything)
			} else if others := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return b.keys[key] == s }); len(others) > 0 {
				s.sendInvalidation(resp.AppendStrings(nil, others...))
			}
		}
		b.keys = nil
	}
}

// invalidateAll tells every tracking client to drop its whole cache.
func (e *Engine) invalidateAll() {
	if e.tracking.sessions == 0 {
		return
	}
	for _, s := range e.sessions {
		if s.tracker != nil {
			s.sendInvalidation(nil)
		}
	}
	e.tracking.readers, e.tracking.items = nil, 0
}

// sendInvalidation sends an array of keys, or if that is nil a null, which stands for all.
func (s *Session) sendInvalidation(keys []byte) {
	target := s
	if id := s.tracker.redirect; id != 0 {
		if target = s.engine.sessions[id]; target == nil {
			if s.tracker.brokenRedirect = true; s.protocol == resp.RESP3 {
				s.push(resp.AppendInt(resp.AppendBulkString(s.protocol.AppendPush(nil, 2), "tracking-redir-broken"), id))
			}
			return
		}
	}
	if keys == nil {
		keys = target.protocol.AppendNull(nil)
	}
	if target.protocol == resp.RESP3 {
		target.push(append([]byte(">2\r\n$10\r\ninvalidate\r\n"), keys...))
	} else if s.tracker.redirect != 0 && target.subscribed.count > 0 {
		target.push(append([]byte("*3\r\n$7\r\nmessage\r\n$20\r\n__redis__:invalidate\r\n"), keys...))
	}
}

func (e *Engine) tracksTooMany() bool {
	return e.config.trackedKeys > 0 && len(e.tracking.readers) > e.config.trackedKeys
}

// trimTracking invalidates some keys while more are remembered than tracking-table-max-keys allows.
func (e *Engine) trimTracking() (more bool) {
	const batch = 256
	trimmed := 0
	for key := range e.tracking.readers {
		if trimmed++; trimmed > batch || !e.tracksTooMany() {
			break
		}
		e.forgetReaders(key, nil)
	}
	return e.tracksTooMany()
}
