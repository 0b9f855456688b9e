package engine

import (
	"iter"

	"github.com/ringside-proxy/ringside/engine/zset"
)

var sortedAlgebraCommands = map[string]handlerFunc{
	"zunion":      algebra{"zunion", union, asReply}.run,
	"zinter":      algebra{"zinter", intersection, asReply}.run,
	"zdiff":       algebra{"zdiff", difference, asReply}.run,
	"zunionstore": algebra{"zunionstore", union, asKey}.run,
	"zinterstore": algebra{"zinterstore", intersection, asKey}.run,
	"zdiffstore":  algebra{"zdiffstore", difference, asKey}.run,
	"zintercard":  algebra{"zintercard", intersection, asCount}.run,
}

// algebra is a command that combines sorted sets.
type algebra struct {
	name      string
	operation operation
	result    resultForm
}

type operation uint8

const (
	union operation = iota
	intersection
	difference
)

type resultForm uint8

const (
	asReply resultForm = iota
	asKey
	asCount
)

// unitScores lets a plain set be an operand, in which each member scores 1.
type unitScores struct{ setValue }

func (u unitScores) Score(member []byte) (float64, bool) { return 1, u.Contains(member) }

func (u unitScores) All() iter.Seq2[[]byte, float64] {
	return func(yield func([]byte, float64) bool) {
		u.setValue.All()(func(member []byte) bool { return yield(member, 1) })
	}
}

func (s *Session) readOperand(key []byte) (zset.Operand, error) {
	found := s.find(key)
	if z, err := valueIn(s.db, found, noSortedSet); err == nil {
		return zset.Operand{Source: z.Set, Weight: 1}, nil
	}
	members, err := valueIn(s.db, found, noSet)
	return zset.Operand{Source: unitScores{members}, Weight: 1}, err
}

func (a algebra) run(s *Session, args [][]byte) error {
	p := parser{rest: args[1+countTrue(a.result == asKey):]}
	keyCount := p.int()
	if p.err == nil && keyCount < 1 {
		return failuref("ERR at least 1 input key is needed for '%s' command", a.name)
	}
	var operands []zset.Operand
	for _, key := range p.take(keyCount) {
		operand, err := s.readOperand(key)
		if err != nil {
			return err
		}
		operands = append(operands, operand)
	}
	aggregate, withScores, limit := zset.Sum, false, 0
	for weighs := a.operation != difference && a.result != asCount; p.more(); {
		switch word := p.word(); {
		case string(word) == "weights" && weighs && len(p.rest) >= keyCount:
			for i := range operands {
				operands[i].Weight = p.floatOr("ERR weight value is not a float")
			}
		case string(word) == "aggregate" && weighs:
			var known bool
			aggregate, known = map[string]zset.Aggregate{"sum": zset.Sum, "min": zset.Min, "max": zset.Max}[string(p.word())]
			p.require(known, errSyntax)
		case string(word) == "withscores" && a.result == asReply:
			withScores = true
		case string(word) == "limit" && a.result == asCount:
			limit = p.atLeast(0, errNegativeLimit)
		default:
			p.fail(errSyntax)
		}
	}
	if p.err != nil {
		return p.err
	}

	if a.result == asCount {
		count := 0
		for range zset.Intersection(operands, aggregate) {
			if count++; count == limit {
				break
			}
		}
		s.int(count)
		return nil
	}
	var result *zset.Set
	switch limits := s.engine.config.sortedSet; a.operation {
	case union:
		result = zset.Union(operands, aggregate, limits)
	case intersection:
		result = zset.Collect(zset.Intersection(operands, aggregate), limits)
	case difference:
		result = zset.Collect(zset.Difference(operands), limits)
	}
	if a.result == asKey {
		s.storeResult(args[1], sortedSetValue{result}, result.Len(), eventSortedSet, a.name)
	} else {
		s.replySpan(result, zset.Span{End: result.Len()}, false, withScores)
	}
	return nil
}
