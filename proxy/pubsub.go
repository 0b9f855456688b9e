package proxy

import (
	"bytes"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// Scripts, transactions and keyspace events publish on whichever shard they run on, so a subscriber listens on every
// server. Each server then has the true count of subscribers, and a plain PUBLISH needs only one.

type subscriptionKind int

const (
	channelKind subscriptionKind = iota
	patternKind
	shardKind
	subscriptionKinds
)

var (
	subscribeCommands   = [subscriptionKinds]string{"subscribe", "psubscribe", "ssubscribe"}
	unsubscribeCommands = [subscriptionKinds]string{"unsubscribe", "punsubscribe", "sunsubscribe"}
	messageNames        = [subscriptionKinds]string{"message", "pmessage", "smessage"}
)

func kindAmong(names [subscriptionKinds]string, name []byte) subscriptionKind {
	return subscriptionKind(slices.IndexFunc(names[:], func(known string) bool { return command.Is(name, known) }))
}

func allowedWhileSubscribed(spec *command.Spec) bool {
	return strings.HasSuffix(spec.Name, "subscribe") || spec.Name == "ping" || spec.Name == "quit" || spec.Name == "reset"
}

// subscriber is a client's subscriptions.
type subscriber struct {
	listener
	names [subscriptionKinds]map[string]bool
	// broadcastSource is the Cluster node whose messages go to the client, or nil until one has a message.
	broadcastSource *ear
}

func newSubscriber(c *client) *subscriber {
	s := &subscriber{names: [subscriptionKinds]map[string]bool{{}, {}, {}}}
	s.listener = listener{client: c, hear: s.hear, onLost: s.disconnectOnSourceLoss, request: func(e *ear) (frames []byte) {
		for kind, names := range s.names {
			for name := range names {
				frames = e.appendRequest(frames, subscribeCommands[kind], name)
			}
		}
		return frames
	}}
	s.listener.follow()
	return s
}

// follow also subscribes again when a Cluster's slots move, since a node drops the shard channels that it gives away.
func (s *subscriber) follow(old *routing) {
	s.listener.follow()
	if old.topology != s.client.worker.routing.topology {
		s.tell("ssubscribe", slices.Collect(maps.Keys(s.names[shardKind])))
	}
}

func (s *subscriber) tell(verb string, names []string) {
	for _, e := range s.ears {
		for _, name := range names {
			if e.link.state == linkReady {
				e.link.conn.Write(e.appendRequest(nil, verb, name))
			}
		}
	}
}

// count is the number that a confirmation reports.
func (s *subscriber) count(kind subscriptionKind) int {
	if s == nil {
		return 0
	} else if kind == shardKind {
		return len(s.names[shardKind])
	}
	return len(s.names[channelKind]) + len(s.names[patternKind])
}

func (c *client) appendConfirmation(out []byte, verb string, kind subscriptionKind, name []byte) []byte {
	if out = resp.AppendBulkString(c.protocol.AppendPush(out, 3), verb); name == nil {
		out = c.protocol.AppendNull(out)
	} else {
		out = resp.AppendBulk(out, name)
	}
	return resp.AppendInt(out, int64(c.subscriber.count(kind)))
}

func (t *task) subscribe(args [][]byte) (reply []byte) {
	t.unmute()
	if t.awaitFacts(); t.subscriber == nil {
		t.subscriber = newSubscriber(t.client)
	}
	s, kind := t.subscriber, kindAmong(subscribeCommands, args[0])
	var added []string
	for _, name := range args[1:] {
		if !s.names[kind][string(name)] {
			s.names[kind][string(name)], added = true, append(added, string(name))
		}
		reply = t.appendConfirmation(reply, subscribeCommands[kind], kind, name)
	}
	s.tell(subscribeCommands[kind], added)
	t.refreshModes()
	if failure := t.confirm(&s.listener); failure != nil {
		for _, name := range added {
			t.forget(kind, name)
		}
		return failure
	}
	return reply
}

// unmute lets confirmations through, since they are pushes, which CLIENT REPLY does not suppress.
func (t *task) unmute() {
	if t.transaction == nil {
		t.silent, t.slot.muted = false, false
	}
}

// forget ends one subscription, and with the last, the connections.
func (c *client) forget(kind subscriptionKind, name string) {
	s := c.subscriber
	if s == nil || !s.names[kind][name] {
		return
	}
	delete(s.names[kind], name)
	if s.tell(unsubscribeCommands[kind], []string{name}); s.count(channelKind)+s.count(shardKind) == 0 {
		s.close()
		c.subscriber = nil
		c.refreshModes()
	}
}

// unsubscribe answers once the servers have heard, so that the counts are true by then.
func (t *task) unsubscribe(args [][]byte) (reply []byte) {
	t.unmute()
	kind, names := kindAmong(unsubscribeCommands, args[0]), args[1:]
	verb, s := unsubscribeCommands[kind], t.subscriber
	if len(names) == 0 && s != nil {
		for _, name := range slices.Sorted(maps.Keys(s.names[kind])) {
			names = append(names, []byte(name))
		}
	}
	if len(names) == 0 {
		return t.appendConfirmation(nil, verb, kind, nil)
	}
	if s != nil {
		for _, name := range names {
			if s.names[kind][string(name)] {
				s.tell(verb, []string{string(name)})
			}
		}
		// Messages that are already on their way go out before the confirmation.
		t.complete(t.slot, nil)
		t.confirm(&s.listener)
		t.takeSlot()
	}
	for _, name := range names {
		t.forget(kind, string(name))
		reply = t.appendConfirmation(reply, verb, kind, name)
	}
	return reply
}

const keyspacePrefixLength = len("__keyspace@")

// keyspaceDatabase returns the number in the name of a keyspace or keyevent channel, and what follows it.
func keyspaceDatabase(name []byte) (db int, rest []byte, ok bool) {
	if !bytes.HasPrefix(name, []byte("__keyspace@")) && !bytes.HasPrefix(name, []byte("__keyevent@")) {
		return 0, nil, false
	}
	end := bytes.Index(name[keyspacePrefixLength:], []byte("__"))
	if end < 0 {
		return 0, nil, false
	}
	db, err := strconv.Atoi(string(name[keyspacePrefixLength:][:end]))
	return db, name[keyspacePrefixLength+end:], err == nil
}

// appendRequest asks for a channel or pattern. Clients' database 0 is whichever databases the server's shards are.
func (e *ear) appendRequest(frames []byte, verb, name string) []byte {
	db, rest, ok := keyspaceDatabase([]byte(name))
	if !ok || db != 0 {
		return resp.AppendStrings(frames, verb, name)
	}
	for _, db := range e.databases {
		frames = resp.AppendStrings(frames, verb, name[:keyspacePrefixLength]+strconv.Itoa(db)+string(rest))
	}
	return frames
}

// asClientsSee undoes that. It returns nil for another database's events.
func (e *ear) asClientsSee(name []byte) []byte {
	db, rest, ok := keyspaceDatabase(name)
	if !ok {
		return name
	} else if !slices.Contains(e.databases, db) {
		return nil
	}
	return slices.Concat(name[:keyspacePrefixLength], []byte("0"), rest)
}

func (s *subscriber) hear(e *ear, frame []byte) {
	c := s.client
	r := c.worker.routing
	n, rest := resp.Elements(frame)
	name, rest := resp.Cut(rest)
	kind := kindAmong(messageNames, resp.Payload(name))
	if kind < 0 || n != 3+oneIf(kind == patternKind) {
		return
	}
	subscription, rest := resp.Cut(rest)
	channel := subscription
	if kind == patternKind {
		channel, rest = resp.Cut(rest)
	}
	subscription, channel = resp.Payload(subscription), resp.Payload(channel)
	_, _, isEvent := keyspaceDatabase(channel)
	switch {
	case mentionsReserved(channel) || isEvent && mentionsReserved(rest):
		return
	case r.topology != nil && !isEvent && kind != shardKind && !s.acceptBroadcast(e):
		return
	case isEvent && !r.allDatabases:
		if subscription, channel = e.asClientsSee(subscription), e.asClientsSee(channel); channel == nil {
			return
		}
		frame = append(resp.AppendArray(nil, n), name...)
		if kind == patternKind {
			frame = resp.AppendBulk(frame, subscription)
		}
		frame = append(resp.AppendBulk(frame, channel), rest...)
	}
	if !s.names[kind][string(subscription)] {
		return
	}
	if c.protocol == resp.RESP3 {
		c.write([]byte{byte(resp.Push)})
		frame = frame[1:]
	}
	c.push(frame)
}

func (c *client) publish(args [][]byte, _ bool) plan {
	if reserved(args[1]) {
		return refuse("ERR channels that start with " + string(reservedPrefix) + " belong to the proxy")
	}
	p := c.planAnywhere(args)
	if r := c.worker.routing; r.topology != nil && command.Is(args[0], "spublish") {
		p.parts[0].target = r.locate(0, args[1])
	}
	p.publishes = true
	return p
}

// planCounting asks one server, or all for the shard channels of a Cluster.
func (c *client) planCounting(args [][]byte) plan {
	if c.worker.routing.topology != nil && len(args[1]) > len("shard") && command.Is(args[1][:len("shard")], "shard") {
		return plan{parts: c.onEveryServer(commandFrame(args...))}
	}
	return c.planAnywhere(args)
}

func (c *client) patternCount(args [][]byte, _ bool) plan { return c.planCounting(args) }

func (c *client) channels(args [][]byte, _ bool) plan {
	p, user := c.planCounting(args), c.user
	p.merge = func(out []byte, replies [][]byte) []byte {
		return appendFrames(out, slices.DeleteFunc(allElements(replies), func(name []byte) bool {
			return mentionsReserved(name) || !user.Hears(resp.Payload(name))
		}))
	}
	return p
}

func (c *client) subscribers(args [][]byte, _ bool) plan {
	p := c.planCounting(args)
	p.merge = func(out []byte, replies [][]byte) []byte {
		merged := elementsOf(replies[0])
		for _, reply := range replies[1:] {
			for i, count := range elementsOf(reply) {
				if i%2 == 1 && i < len(merged) && integerOf(count) > 0 {
					merged[i] = count
				}
			}
		}
		_, rest := resp.Elements(replies[0])
		return append(append(out, replies[0][:len(replies[0])-len(rest)]...), bytes.Join(merged, nil)...)
	}
	return p
}
