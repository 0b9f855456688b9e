package engine

import (
	"math"

	"github.com/ringside-proxy/ringside/engine/stream"
	"github.com/ringside-proxy/ringside/internal/resp"
)

var groupCommands = map[string]handlerFunc{
	"xgroup|create":         xgroupCreateCommand,
	"xgroup|setid":          xgroupSetidCommand,
	"xgroup|destroy":        xgroupDestroyCommand,
	"xgroup|createconsumer": xgroupCreateConsumerCommand,
	"xgroup|delconsumer":    xgroupDeleteConsumerCommand,
	"xack":                  xackCommand,
	"xclaim":                xclaimCommand,
	"xautoclaim":            xautoclaimCommand,
}

const errGroupNeedsKey = failure("ERR The XGROUP subcommand requires the key to exist. " +
	"Note that for CREATE you may want to use the MKSTREAM option to create an empty stream automatically.")

func noSuchGroup(key, group []byte) error {
	return failuref("NOGROUP No such consumer group '%s' for key name '%s'", group, key)
}

func noSuchKeyOrGroup(key, group []byte) error {
	return failuref("NOGROUP No such key '%s' or consumer group '%s'", key, group)
}

// changeGroup finds the group of an XGROUP subcommand.
func (s *Session) changeGroup(args [][]byte) (streamValue, entry, *stream.Group, error) {
	log, found, err := change(s, args[2], noStream)
	group := log.Group(string(args[3]))
	if !found.Exists() {
		err = errGroupNeedsKey
	} else if err == nil && group == nil {
		err = noSuchGroup(args[2], args[3])
	}
	return log, found, group, err
}

// parseGroupOptions reads what follows the ID in XGROUP CREATE and SETID.
func parseGroupOptions(args [][]byte, mayCreate bool) (entriesRead int64, creates bool, _ error) {
	entriesRead = stream.UnknownEntriesRead
	p := parser{rest: args[5:]}
	for p.more() {
		switch {
		case mayCreate && p.accept("mkstream"):
			creates = true
		case len(p.rest) > 1 && p.accept("entriesread"):
			entriesRead = p.int64()
			p.require(entriesRead >= stream.UnknownEntriesRead, "ERR value for ENTRIESREAD must be positive or -1")
		default:
			p.fail(subcommandError(args))
		}
	}
	return entriesRead, creates, p.err
}

func xgroupCreateCommand(s *Session, args [][]byte) error {
	key := args[2]
	entriesRead, creates, err := parseGroupOptions(args, true)
	if err != nil {
		return err
	}
	log, found, err := change(s, key, noStream)
	p, id := parser{rest: args[4:], err: err}, log.LastID
	if p.require(found.Exists() || creates, errGroupNeedsKey); !p.accept("$") {
		id = p.streamID()
	}
	if p.require(log.Group(string(args[3])) == nil, "BUSYGROUP Consumer Group name already exists"); p.err != nil {
		return p.err
	}
	if !found.Exists() {
		log, found = create(s, key, noStream)
		s.engine.touch(s.db, key)
	}
	log.CreateGroup(string(args[3]), id, entriesRead)
	s.adjusted(key, found, "xgroup-create")
	s.ok()
	return nil
}

func xgroupSetidCommand(s *Session, args [][]byte) error {
	entriesRead, _, err := parseGroupOptions(args, false)
	if err != nil {
		return err
	}
	log, found, group, err := s.changeGroup(args)
	p, id := parser{rest: args[4:], err: err}, log.LastID
	if !p.accept("$") {
		id = p.streamPosition()
	}
	if p.err != nil {
		return p.err
	}
	group.LastID, group.EntriesRead = id, entriesRead
	s.adjusted(args[2], found, "xgroup-setid")
	s.ok()
	return nil
}

func xgroupDestroyCommand(s *Session, args [][]byte) error {
	log, found, group, err := s.changeGroup(args)
	if log == noStream {
		return err
	}
	if group != nil {
		log.DeleteGroup(group)
		s.adjusted(args[2], found, "xgroup-destroy")
		s.engine.markReady(s.db, args[2])
	}
	s.flag(group != nil)
	return nil
}

func xgroupCreateConsumerCommand(s *Session, args [][]byte) error {
	_, found, group, err := s.changeGroup(args)
	if err != nil {
		return err
	}
	created := group.CreateConsumer(string(args[4]), s.engine.now()) != nil
	if created {
		s.adjusted(args[2], found, "xgroup-createconsumer")
	}
	s.flag(created)
	return nil
}

func xgroupDeleteConsumerCommand(s *Session, args [][]byte) error {
	_, found, group, err := s.changeGroup(args)
	if err != nil {
		return err
	}
	pending := 0
	if consumer := group.Consumer(string(args[4])); consumer != nil {
		pending = consumer.PendingLen()
		group.DeleteConsumer(consumer)
		s.adjusted(args[2], found, "xgroup-delconsumer")
	}
	s.int(pending)
	return nil
}

func xackCommand(s *Session, args [][]byte) error {
	log, found, err := change(s, args[1], noStream)
	if err != nil {
		return err
	}
	acknowledged := 0
	if group := log.Group(string(args[2])); group != nil {
		p := parser{rest: args[3:]}
		ids := p.streamIDs()
		if p.err != nil {
			return p.err
		}
		for _, id := range ids {
			acknowledged += countTrue(group.Acknowledge(id))
		}
	}
	if acknowledged > 0 {
		s.adjusted(args[1], found, "")
	}
	s.int(acknowledged)
	return nil
}

// groupMember is a consumer on whose behalf a command runs. Such commands depend on the clock, so they are
// replicated as their results.
type groupMember struct {
	key      []byte
	group    *stream.Group
	consumer *stream.Consumer
}

// joinGroup finds or creates a consumer, and notes that it has been seen.
func (s *Session) joinGroup(key []byte, found entry, group *stream.Group, name []byte) groupMember {
	s.rewritten = true
	consumer := group.Consumer(string(name))
	if consumer == nil {
		consumer = group.CreateConsumer(string(name), 0)
		s.adjusted(key, found, "xgroup-createconsumer")
		s.replicate("XGROUP", []byte("CREATECONSUMER"), key, []byte(group.Name), name)
	}
	consumer.SeenTime = s.engine.now()
	return groupMember{key, group, consumer}
}

// assign makes an entry pending for the consumer.
func (s *Session) assign(m *groupMember, id stream.ID, deliveredAt, deliveries int64) {
	pending := m.group.Assign(id, m.consumer)
	pending.DeliveryTime, pending.DeliveryCount = deliveredAt, deliveries
	m.consumer.ActiveTime = s.engine.now()
	s.replicateClaim(m, pending)
}

func (s *Session) replicateClaim(m *groupMember, pending *stream.Pending) {
	if s.engine.recording() {
		s.replicate("XCLAIM", m.key, []byte(m.group.Name), []byte(m.consumer.Name), []byte("0"), idText(pending.ID),
			[]byte("TIME"), decimal(pending.DeliveryTime), []byte("RETRYCOUNT"), decimal(pending.DeliveryCount),
			[]byte("FORCE"), []byte("JUSTID"))
	}
}

func (s *Session) replicatePosition(m *groupMember) {
	s.replicate("XGROUP", []byte("SETID"), m.key, []byte(m.group.Name), idText(m.group.LastID),
		[]byte("ENTRIESREAD"), decimal(m.group.EntriesRead))
}

// claim is a call of XCLAIM or XAUTOCLAIM.
type claim struct {
	groupMember
	log                     streamValue
	found                   entry
	minIdle                 int64
	deliveredAt, deliveries int64 // the latter -1 to count one more
	justIDs, force          bool
}

type claimOutcome uint8

const (
	leftAlone claimOutcome = iota
	claimed
	entryGone // and so no longer pending
)

// tryClaim claims one entry if it can, and then appends it or its ID.
func (s *Session) tryClaim(c *claim, id stream.ID) claimOutcome {
	pending := c.group.FindPending(id)
	entry, exists := c.log.Get(id)
	deliveries := int64(1)
	switch {
	case pending == nil && (!exists || !c.force):
		return leftAlone
	case !exists:
		c.group.Acknowledge(id)
		s.replicate("XACK", c.key, []byte(c.group.Name), idText(id))
		s.adjusted(c.key, c.found, "")
		return entryGone
	case pending != nil && c.minIdle > 0 && s.engine.now()-pending.DeliveryTime < c.minIdle:
		return leftAlone
	case pending != nil:
		deliveries = pending.DeliveryCount
	}
	if deliveries += int64(countTrue(!c.justIDs)); c.deliveries >= 0 {
		deliveries = c.deliveries
	}
	s.assign(&c.groupMember, id, c.deliveredAt, deliveries)
	if s.adjusted(c.key, c.found, ""); c.justIDs {
		s.replyID(id)
	} else {
		s.replyEntry(entry)
	}
	return claimed
}

func (s *Session) openClaim(c *claim, args [][]byte) (err error) {
	c.deliveredAt, c.deliveries = s.engine.now(), -1
	c.log, c.found, err = change(s, args[1], noStream)
	if c.group = c.log.Group(string(args[2])); c.group == nil && err == nil {
		return noSuchKeyOrGroup(args[1], args[2])
	}
	return err
}

func xclaimCommand(s *Session, args [][]byte) error {
	var c claim
	p := parser{rest: args[4:], err: s.openClaim(&c, args)}
	c.minIdle = p.int64Or("ERR Invalid min-idle-time argument for XCLAIM")
	var ids []stream.ID
	for p.more() {
		id, ok := stream.ParseID(p.rest[0], 0)
		if !ok {
			break
		}
		ids, p.rest = append(ids, id), p.rest[1:]
	}
	var lastID stream.ID
	now := s.engine.now()
	for p.more() {
		switch option, word := p.peek(), string(p.word()); {
		case word == "force":
			c.force = true
		case word == "justid":
			c.justIDs = true
		case word == "idle" && p.more():
			c.deliveredAt = now - p.int64Or("ERR Invalid IDLE option argument for XCLAIM")
		case word == "time" && p.more():
			c.deliveredAt = p.int64Or("ERR Invalid TIME option argument for XCLAIM")
		case word == "retrycount" && p.more():
			c.deliveries = p.int64Or("ERR Invalid RETRYCOUNT option argument for XCLAIM")
		case word == "lastid" && p.more():
			lastID = p.streamID()
		default:
			p.fail(failuref("ERR Unrecognized XCLAIM option '%s'", option))
		}
	}
	if p.err != nil {
		return p.err
	}
	if c.deliveredAt < 0 || c.deliveredAt > now {
		c.deliveredAt = now
	}
	c.groupMember = s.joinGroup(args[1], c.found, c.group, args[3])
	if c.group.LastID.Less(lastID) {
		c.group.LastID = lastID
		s.replicatePosition(&c.groupMember)
		s.adjusted(c.key, c.found, "")
	}
	at, count := s.beginLength(), 0
	for _, id := range ids {
		count += countTrue(s.tryClaim(&c, id) == claimed)
	}
	s.endArray(at, count)
	return nil
}

func xautoclaimCommand(s *Session, args [][]byte) error {
	const attemptsPerClaim, errCount = 10, failure("ERR COUNT must be > 0")
	var c claim
	p := parser{rest: args[4:]}
	c.minIdle = p.int64Or("ERR Invalid min-idle-time argument for XAUTOCLAIM")
	next, left := p.streamBound(false), 100
	for p.more() {
		if p.either("count", "justid") {
			c.justIDs = true
		} else {
			left = p.atLeast(1, errCount)
			p.require(left <= math.MaxInt/16, errCount)
		}
	}
	if p.err != nil {
		return p.err
	} else if err := s.openClaim(&c, args); err != nil {
		return err
	}
	c.groupMember = s.joinGroup(args[1], c.found, c.group, args[3])
	firstPendingFrom := func(id stream.ID) (stream.ID, bool) {
		for pending := range c.group.PendingFrom(id) {
			return pending.ID, true
		}
		return stream.ID{}, false
	}
	var gone []stream.ID
	at, count := s.beginLength(), 0
	next, more := firstPendingFrom(next)
	for attempts := attemptsPerClaim * left; more && attempts > 0 && count+len(gone) < left; attempts-- {
		switch s.tryClaim(&c, next) {
		case claimed:
			count++
		case entryGone:
			gone = append(gone, next)
		}
		if next, more = next.Next(); more {
			next, more = firstPendingFrom(next)
		}
	}
	s.endArray(at, count)
	s.insertHeader(at, resp.AppendBulk(resp.AppendArray(nil, 3), idText(next)))
	s.array(len(gone))
	for _, id := range gone {
		s.replyID(id)
	}
	return nil
}
