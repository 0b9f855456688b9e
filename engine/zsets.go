package engine

import (
	"math"

	"github.com/ringside-proxy/ringside/engine/zset"
	"github.com/ringside-proxy/ringside/internal/resp"
)

var sortedSetCommands = map[string]handlerFunc{
	"zadd":        zaddCommand(zaddOptions{}),
	"zincrby":     zaddCommand(zaddOptions{increment: true}),
	"zrem":        removeCommand(noSortedSet, sortedSetValue.Remove, eventSortedSet, "zrem"),
	"zcard":       lengthCommand(noSortedSet),
	"zscore":      scoreCommand(false),
	"zmscore":     scoreCommand(true),
	"zrank":       rankCommand(false),
	"zrevrank":    rankCommand(true),
	"zpopmin":     zpopCommand(lowest),
	"zpopmax":     zpopCommand(highest),
	"bzpopmin":    bzpopCommand(lowest),
	"bzpopmax":    bzpopCommand(highest),
	"zmpop":       zmpopCommand(false),
	"bzmpop":      zmpopCommand(true),
	"zrandmember": zrandmemberCommand,
	"zscan":       zscanCommand,
}

type zaddOptions struct {
	ifMissing, ifPresent, ifGreater, ifLess bool
	countChanged, increment                 bool
}

// parse takes the options that the arguments start with.
func (o *zaddOptions) parse(p *parser) {
	for p.more() {
		rest := p.rest
		switch string(p.word()) {
		case "nx":
			o.ifMissing = true
		case "xx":
			o.ifPresent = true
		case "gt":
			o.ifGreater = true
		case "lt":
			o.ifLess = true
		case "ch":
			o.countChanged = true
		case "incr":
			o.increment = true
		default:
			p.rest = rest
			return
		}
	}
}

type scored struct {
	member []byte
	score  float64
}

func zaddCommand(preset zaddOptions) handlerFunc {
	return func(s *Session, args [][]byte) error {
		o, p := preset, parser{rest: args[2:]}
		o.parse(&p)
		p.require(len(p.rest) > 0 && len(p.rest)%2 == 0, errSyntax)
		p.require(!o.ifMissing || !o.ifPresent, "ERR XX and NX options at the same time are not compatible")
		p.require(countTrue(o.ifMissing, o.ifGreater, o.ifLess) <= 1, "ERR GT, LT, and/or NX options at the same time are not compatible")
		p.require(!o.increment || len(p.rest) == 2, "ERR INCR option supports a single increment-element pair")
		elements := make([]scored, 0, 4)
		for p.more() {
			score := p.float()
			elements = append(elements, scored{p.next(), score})
		}
		if p.err != nil {
			return p.err
		}
		return s.addScored(args[1], elements, o)
	}
}

func (s *Session) addScored(key []byte, elements []scored, o zaddOptions) error {
	z, found, err := change(s, key, noSortedSet)
	if err != nil {
		return err
	}
	if !found.Exists() && !o.ifPresent {
		z, found = create(s, key, noSortedSet)
	}
	var added, moved, accepted int
	var score float64
	for _, element := range elements {
		old, exists := z.Score(element.member)
		if exists && o.ifMissing || !exists && o.ifPresent {
			continue
		}
		if score = element.score; exists && o.increment {
			if score += old; math.IsNaN(score) {
				return failure("ERR resulting score is not a number (NaN)")
			}
		}
		switch {
		case !exists:
			z.Insert(element.member, score, s.engine.config.sortedSet)
			added++
		case o.ifGreater && score <= old || o.ifLess && score >= old:
			continue
		case score != old:
			z.Move(element.member, old, score)
			moved++
		}
		accepted++
	}
	event := "zadd"
	switch {
	case o.increment && accepted > 0:
		event = "zincr"
		s.double(score)
	case o.increment:
		s.null()
	case o.countChanged:
		s.int(added + moved)
	default:
		s.int(added)
	}
	if added+moved > 0 {
		s.updated(key, found, eventSortedSet, event)
	}
	return nil
}

func scoreCommand(several bool) handlerFunc {
	return func(s *Session, args [][]byte) error {
		z, err := read(s, args[1], noSortedSet)
		if err != nil {
			return err
		}
		if several {
			s.array(len(args) - 2)
		}
		for _, member := range args[2:] {
			if score, found := z.Score(member); found {
				s.double(score)
			} else {
				s.null()
			}
		}
		return nil
	}
}

func rankCommand(reverse bool) handlerFunc {
	return func(s *Session, args [][]byte) error {
		if len(args) > 4 {
			return arityError(args)
		}
		p := parser{rest: args[3:]}
		withScore := p.accept("withscore")
		if err := p.finish(); err != nil {
			return err
		}
		z, err := read(s, args[1], noSortedSet)
		if err != nil {
			return err
		}
		rank, score, found := z.Rank(args[2])
		if reverse {
			rank = z.Len() - 1 - rank
		}
		switch {
		case found && withScore:
			s.array(2)
			s.int(rank)
			s.double(score)
		case found:
			s.int(rank)
		case withScore:
			s.nullArray()
		default:
			s.null()
		}
		return nil
	}
}

// scoreEnd is the lowest or the highest scores, with the words that go with it.
type scoreEnd struct {
	high           bool
	event, command string
}

var (
	lowest  = &scoreEnd{false, "zpopmin", "ZPOPMIN"}
	highest = &scoreEnd{true, "zpopmax", "ZPOPMAX"}
)

// popScored removes members that exist and appends each with its score, if nested as an array of two.
func (s *Session) popScored(key []byte, z sortedSetValue, found entry, end *scoreEnd, count int, nested bool) {
	span := zset.Span{End: count}
	if end.high {
		span = zset.Span{Start: z.Len() - count, End: z.Len()}
	}
	for member, score := range z.Range(span, end.high) {
		if nested {
			s.array(2)
		}
		s.bulk(member)
		s.double(score)
	}
	z.RemoveSpan(span)
	s.shrunk(key, found, z.Len(), eventSortedSet, end.event)
}

func zpopCommand(end *scoreEnd) handlerFunc {
	return func(s *Session, args [][]byte) error {
		count, counted := 1, len(args) == 3
		p := parser{rest: args[2:]}
		if counted {
			count = p.atLeast(0, errNotPositive)
		}
		if err := p.finish(); err != nil {
			return err
		}
		z, found, err := change(s, args[1], noSortedSet)
		if err != nil {
			return err
		}
		if count = min(count, z.Len()); counted {
			s.pairs(count)
		} else {
			s.array(2 * count)
		}
		if count > 0 {
			s.popScored(args[1], z, found, end, count, counted && s.protocol == resp.RESP3)
		}
		return nil
	}
}

func bzpopCommand(end *scoreEnd) handlerFunc {
	return func(s *Session, args [][]byte) error {
		m, err := s.parseBlockingPop(args)
		if err != nil {
			return err
		}
		return popFirst(s, args, m, noSortedSet, func(key []byte, z sortedSetValue, found entry, _ int) {
			s.array(3)
			s.bulk(key)
			s.popScored(key, z, found, end, 1, false)
			s.replicate(end.command, key)
		})
	}
}

func zmpopCommand(blocking bool) handlerFunc {
	return func(s *Session, args [][]byte) error {
		m, high, err := s.parseMultiPop(args, blocking, "min", "max")
		if err != nil {
			return err
		}
		end := lowest
		if high {
			end = highest
		}
		return popFirst(s, args, m, noSortedSet, func(key []byte, z sortedSetValue, found entry, count int) {
			s.array(2)
			s.bulk(key)
			s.array(count)
			s.popScored(key, z, found, end, count, true)
			s.replicate(end.command, key, decimal(int64(count)))
		})
	}
}

// beginMembers starts a list of n members, for replyMember to fill.
func (s *Session) beginMembers(n int, withScores bool) {
	if withScores {
		s.pairs(n)
	} else {
		s.array(n)
	}
}

func (s *Session) replyMember(member []byte, score float64, withScore bool) {
	if withScore {
		s.pair()
	}
	if s.bulk(member); withScore {
		s.double(score)
	}
}

func zrandmemberCommand(s *Session, args [][]byte) error {
	want, err := parseSample(args[2:], "withscores")
	if err != nil {
		return err
	}
	z, err := read(s, args[1], noSortedSet)
	if err != nil {
		return err
	}
	for rank := range s.beginSample(want, z.Len()) {
		member, score := z.At(rank)
		s.replyMember(member, score, want.withValues)
	}
	return nil
}

func zscanCommand(s *Session, args [][]byte) error {
	return scanCollection(s, args, noSortedSet, func(z sortedSetValue, c *scan) {
		c.cursor = z.Scan(c.cursor, c.count, func(member []byte, score float64) {
			if c.matches(member) {
				s.bulk(member)
				s.out = resp.RESP2.AppendDouble(s.out, score)
				c.elements += 2
			}
		})
	})
}
