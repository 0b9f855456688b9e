package engine

import (
	"maps"
	"slices"

	"github.com/ringside-proxy/ringside/internal/glob"
	"github.com/ringside-proxy/ringside/internal/resp"
)

var pubsubCommands = map[string]handlerFunc{
	"subscribe":            subscribeCommand(toChannel),
	"psubscribe":           subscribeCommand(toPattern),
	"ssubscribe":           subscribeCommand(toShardChannel),
	"unsubscribe":          unsubscribeCommand(toChannel),
	"punsubscribe":         unsubscribeCommand(toPattern),
	"sunsubscribe":         unsubscribeCommand(toShardChannel),
	"publish":              publishCommand(toChannel),
	"spublish":             publishCommand(toShardChannel),
	"pubsub|channels":      channelsCommand(toChannel),
	"pubsub|shardchannels": channelsCommand(toShardChannel),
	"pubsub|numsub":        numsubCommand(toChannel),
	"pubsub|shardnumsub":   numsubCommand(toShardChannel),
	"pubsub|numpat":        func(s *Session, _ [][]byte) error { s.int(len(s.engine.pubsub.topics[toPattern])); return nil },
}

// topicKind is what a subscription is to.
type topicKind uint8

const (
	toChannel topicKind = iota
	toPattern
	toShardChannel
	topicKinds
)

// topicPrefixes start the names of each kind's commands and messages.
var topicPrefixes = [topicKinds]string{"", "p", "s"}

type pubsub struct {
	topics  [topicKinds]map[string]*topic
	message []byte // scratch
}

// topic is a channel or pattern that has subscribers.
type topic struct {
	name        []byte
	subscribers map[*Session]struct{}
}

// subscriptions are a session's topics.
type subscriptions struct {
	count  int
	topics [topicKinds]map[string]*topic
}

// confirm appends the message that answers a subscription or its end. Name is nil if there was none to end.
func (s *Session) confirm(kind topicKind, verb string, name []byte) {
	s.out = s.protocol.AppendPush(s.out, 3)
	s.text(topicPrefixes[kind] + verb)
	s.bulkOrNull(name, name != nil)
	if shardChannels := len(s.subscribed.topics[toShardChannel]); kind == toShardChannel {
		s.int(shardChannels)
	} else {
		s.int(s.subscribed.count - shardChannels)
	}
}

// put sets an element of a map that may not have been made yet.
func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

func subscribeCommand(kind topicKind) handlerFunc {
	return func(s *Session, args [][]byte) error {
		if kind == toShardChannel && s.cannotBlock {
			return failure("ERR SSUBSCRIBE isn't allowed for a DENY BLOCKING client")
		}
		start, all := len(s.out), &s.engine.pubsub.topics[kind]
		for _, name := range args[1:] {
			t := (*all)[string(name)]
			if t == nil {
				t = &topic{name: append([]byte{}, name...)}
				put(all, string(name), t)
			}
			if _, subscribed := t.subscribers[s]; !subscribed {
				put(&t.subscribers, s, struct{}{})
				put(&s.subscribed.topics[kind], string(name), t)
				s.subscribed.count++
			}
			s.confirm(kind, "subscribe", t.name)
		}
		s.keepConfirmations(start)
		return nil
	}
}

// keepConfirmations saves them from CLIENT REPLY OFF, which silences replies but not messages.
func (s *Session) keepConfirmations(start int) {
	if s.replies != repliesOn {
		s.push(s.out[start:])
	}
}

func unsubscribeCommand(kind topicKind) handlerFunc {
	return func(s *Session, args [][]byte) error {
		start, names := len(s.out), args[1:]
		if len(names) == 0 {
			names = nil
			for _, name := range slices.Sorted(maps.Keys(s.subscribed.topics[kind])) {
				names = append(names, []byte(name))
			}
		}
		for _, name := range names {
			s.unsubscribe(kind, string(name))
			s.confirm(kind, "unsubscribe", append([]byte{}, name...))
		}
		if len(names) == 0 {
			s.confirm(kind, "unsubscribe", nil)
		}
		s.keepConfirmations(start)
		return nil
	}
}

func (s *Session) unsubscribe(kind topicKind, name string) {
	t := s.subscribed.topics[kind][name]
	if t == nil {
		return
	}
	s.subscribed.count--
	delete(s.subscribed.topics[kind], name)
	if delete(t.subscribers, s); len(t.subscribers) == 0 {
		delete(s.engine.pubsub.topics[kind], name)
	}
}

func (s *Session) unsubscribeAll() {
	for kind, topics := range s.subscribed.topics {
		for name := range topics {
			s.unsubscribe(topicKind(kind), name)
		}
	}
}

func publishCommand(kind topicKind) handlerFunc {
	return func(s *Session, args [][]byte) error {
		s.int(s.engine.pubsub.publish(kind, args[1], args[2]))
		s.engine.toReplicas.add(s.db, "", args)
		return nil
	}
}

// publish returns how many subscriptions received the message.
func (p *pubsub) publish(kind topicKind, channel, payload []byte) (receivers int) {
	if t := p.topics[kind][string(channel)]; t != nil {
		receivers += p.deliver(t, kind, channel, payload)
	}
	if kind == toChannel && len(p.topics[toPattern]) > 0 {
		for _, t := range p.topics[toPattern] {
			if glob.Match(t.name, channel) {
				receivers += p.deliver(t, toPattern, channel, payload)
			}
		}
	}
	return receivers
}

func (p *pubsub) deliver(t *topic, kind topicKind, channel, payload []byte) (receivers int) {
	message := resp.AppendArray(p.message, 3+countTrue(kind == toPattern))
	message = resp.AppendBulkString(message, topicPrefixes[kind]+"message")
	if kind == toPattern {
		message = resp.AppendBulk(message, t.name)
	}
	message = resp.AppendBulk(resp.AppendBulk(message, channel), payload)
	for s := range t.subscribers {
		if message[0] = byte(resp.Array); s.protocol == resp.RESP3 {
			message[0] = byte(resp.Push)
		}
		receivers += countTrue(!s.Closed())
		s.push(message)
	}
	p.message = reuse(message)
	return receivers
}

func channelsCommand(kind topicKind) handlerFunc {
	return func(s *Session, args [][]byte) error {
		if len(args) > 3 {
			return subcommandError(args)
		}
		var names []string
		for name, t := range s.engine.pubsub.topics[kind] {
			if len(args) == 2 || glob.Match(args[2], t.name) {
				names = append(names, name)
			}
		}
		slices.Sort(names)
		s.texts(names)
		return nil
	}
}

func numsubCommand(kind topicKind) handlerFunc {
	return func(s *Session, args [][]byte) error {
		s.array(2 * len(args[2:]))
		for _, name := range args[2:] {
			s.bulk(name)
			if t := s.engine.pubsub.topics[kind][string(name)]; t != nil {
				s.int(len(t.subscribers))
			} else {
				s.int(0)
			}
		}
		return nil
	}
}
