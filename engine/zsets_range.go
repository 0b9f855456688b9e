package engine

import (
	"bytes"

	"github.com/ringside-proxy/ringside/engine/zset"
	"github.com/ringside-proxy/ringside/internal/resp"
)

var sortedRangeCommands = map[string]handlerFunc{
	"zrange":           zrangeCommand(rangeForm{open: true}),
	"zrangestore":      zrangeCommand(rangeForm{open: true, store: true}),
	"zrevrange":        zrangeCommand(rangeForm{reverse: true}),
	"zrangebyscore":    zrangeCommand(rangeForm{by: byScore}),
	"zrevrangebyscore": zrangeCommand(rangeForm{by: byScore, reverse: true}),
	"zrangebylex":      zrangeCommand(rangeForm{by: byMember}),
	"zrevrangebylex":   zrangeCommand(rangeForm{by: byMember, reverse: true}),
	"zcount":           zcountCommand(byScore),
	"zlexcount":        zcountCommand(byMember),
	"zremrangebyrank":  zremrangeCommand(byRank, "zremrangebyrank"),
	"zremrangebyscore": zremrangeCommand(byScore, "zremrangebyscore"),
	"zremrangebylex":   zremrangeCommand(byMember, "zremrangebylex"),
}

// rangeKind is what the two ends of a range are.
type rangeKind uint8

const (
	byRank rangeKind = iota
	byScore
	byMember
)

type rangeForm struct {
	by      rangeKind
	reverse bool
	open    bool // options may choose the two above
	store   bool
}

// bounds are the ends of a range, low then high, in the field for its kind.
type bounds struct {
	by      rangeKind
	ranks   [2]int
	scores  [2]zset.ScoreBound
	members [2]zset.LexBound
}

func (b *bounds) parse(by rangeKind, low, high []byte) error {
	b.by = by
	for i, text := range [...][]byte{low, high} {
		switch {
		case by == byRank:
			rank, ok := resp.ParseInt(text)
			if b.ranks[i] = clampInt(rank); !ok {
				return errNotInteger
			}
		case by == byScore:
			text, exclusive := bytes.CutPrefix(text, []byte("("))
			score, ok := parseLooseFloat(text)
			if b.scores[i] = (zset.ScoreBound{Score: score, Exclusive: exclusive}); !ok {
				return failure("ERR min or max is not a float")
			}
		case string(text) == "-":
			b.members[i].Infinity = -1
		case string(text) == "+":
			b.members[i].Infinity = 1
		case len(text) > 0 && (text[0] == '(' || text[0] == '['):
			b.members[i] = zset.LexBound{Member: text[1:], Exclusive: text[0] == '('}
		default:
			return failure("ERR min or max not valid string range item")
		}
	}
	return nil
}

// span returns the ranks within the bounds. If reverse, ranks given as bounds count from the highest score.
func (b *bounds) span(z sortedSetValue, reverse bool) zset.Span {
	switch b.by {
	case byScore:
		return z.ScoreSpan(b.scores[0], b.scores[1])
	case byMember:
		return z.LexSpan(b.members[0], b.members[1], reverse)
	}
	start, end := clampRange(b.ranks[0], b.ranks[1], z.Len())
	if reverse {
		start, end = z.Len()-end, z.Len()-start
	}
	return zset.Span{Start: start, End: end}
}

// limitSpan applies LIMIT. A negative count is no limit.
func limitSpan(span zset.Span, offset, count int, reverse bool) zset.Span {
	if offset < 0 || offset >= span.Len() {
		return zset.Span{}
	}
	if count < 0 || count > span.Len()-offset {
		count = span.Len() - offset
	}
	if reverse {
		return zset.Span{Start: span.End - offset - count, End: span.End - offset}
	}
	return zset.Span{Start: span.Start + offset, End: span.Start + offset + count}
}

func zrangeCommand(preset rangeForm) handlerFunc {
	return func(s *Session, args [][]byte) error {
		form, p := preset, parser{rest: args[1+countTrue(preset.store):]}
		key, low, high := p.next(), p.next(), p.next()
		offset, count, withScores := 0, -1, false
		for p.more() {
			switch word := p.word(); {
			case string(word) == "withscores" && !form.store:
				withScores = true
			case string(word) == "limit" && len(p.rest) >= 2:
				offset, count = p.int(), p.int()
			case string(word) == "rev" && form.open && !form.reverse:
				form.reverse = true
			case string(word) == "byscore" && form.open && form.by == byRank:
				form.by = byScore
			case string(word) == "bylex" && form.open && form.by == byRank:
				form.by = byMember
			default:
				p.fail(errSyntax)
			}
		}
		p.require(count == -1 || form.by != byRank, "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX")
		p.require(!withScores || form.by != byMember, "ERR syntax error, WITHSCORES not supported in combination with BYLEX")
		if form.reverse && form.by != byRank {
			low, high = high, low
		}
		var b bounds
		if p.fail(b.parse(form.by, low, high)); p.err != nil {
			return p.err
		}
		z, err := read(s, key, noSortedSet)
		if err != nil {
			return err
		}
		span := b.span(z, form.reverse)
		if form.by != byRank {
			span = limitSpan(span, offset, count, form.reverse)
		}
		if form.store {
			result := zset.Collect(z.Range(span, false), s.engine.config.sortedSet)
			s.storeResult(args[1], sortedSetValue{result}, result.Len(), eventSortedSet, "zrangestore")
		} else {
			s.replySpan(z.Set, span, form.reverse, withScores)
		}
		return nil
	}
}

func (s *Session) replySpan(z *zset.Set, span zset.Span, reverse, withScores bool) {
	s.beginMembers(span.Len(), withScores)
	for member, score := range z.Range(span, reverse) {
		s.replyMember(member, score, withScores)
	}
}

func zcountCommand(by rangeKind) handlerFunc {
	return func(s *Session, args [][]byte) error {
		var b bounds
		if err := b.parse(by, args[2], args[3]); err != nil {
			return err
		}
		z, err := read(s, args[1], noSortedSet)
		if err == nil {
			s.int(b.span(z, false).Len())
		}
		return err
	}
}

func zremrangeCommand(by rangeKind, event string) handlerFunc {
	return func(s *Session, args [][]byte) error {
		var b bounds
		if err := b.parse(by, args[2], args[3]); err != nil {
			return err
		}
		z, found, err := change(s, args[1], noSortedSet)
		if err != nil {
			return err
		}
		span := b.span(z, false)
		if span.Len() > 0 {
			z.RemoveSpan(span)
			s.shrunk(args[1], found, z.Len(), eventSortedSet, event)
		}
		s.int(span.Len())
		return nil
	}
}
