package engine

import (
	"iter"
	"math/rand/v2"

	"github.com/ringside-proxy/ringside/engine/set"
)

var setCommands = map[string]handlerFunc{
	"sadd":        saddCommand,
	"srem":        removeCommand(noSet, setValue.Remove, eventSet, "srem"),
	"smove":       smoveCommand,
	"spop":        spopCommand,
	"scard":       lengthCommand(noSet),
	"sismember":   membershipCommand(false),
	"smismember":  membershipCommand(true),
	"smembers":    smembersCommand,
	"srandmember": srandmemberCommand,
	"sscan":       sscanCommand,
	"sinter":      combineSetsCommand(set.Intersection),
	"sunion":      combineSetsCommand(setUnion),
	"sdiff":       combineSetsCommand(set.Difference),
	"sinterstore": storeSetsCommand(setOperation(set.Intersection).collected, "sinterstore"),
	"sunionstore": storeSetsCommand(set.Union, "sunionstore"),
	"sdiffstore":  storeSetsCommand(setOperation(set.Difference).collected, "sdiffstore"),
	"sintercard":  sintercardCommand,
}

func saddCommand(s *Session, args [][]byte) error {
	members, found, err := obtain(s, args[1], noSet)
	if err != nil {
		return err
	}
	added := 0
	for _, member := range args[2:] {
		added += countTrue(members.Add(member, s.engine.config.set))
	}
	if added > 0 {
		s.updated(args[1], found, eventSet, "sadd")
	}
	s.int(added)
	return nil
}

func smoveCommand(s *Session, args [][]byte) error {
	sourceKey, targetKey, member := args[1], args[2], args[3]
	source, sourceFound, err := change(s, sourceKey, noSet)
	if err != nil {
		return err
	}
	target, targetFound, err := change(s, targetKey, noSet)
	if err != nil && sourceFound.Exists() {
		return err
	}
	present := source.Contains(member)
	if present && source != target {
		source.Remove(member)
		s.shrunk(sourceKey, sourceFound, source.Len(), eventSet, "srem")
		if !targetFound.Exists() {
			target, targetFound = create(s, targetKey, noSet)
		}
		if target.Add(member, s.engine.config.set) {
			s.updated(targetKey, targetFound, eventSet, "sadd")
		}
	}
	s.flag(present)
	return nil
}

func spopCommand(s *Session, args [][]byte) error {
	const membersPerEffect = 1024
	key, count, counted := args[1], 1, len(args) == 3
	p := parser{rest: args[2:]}
	if counted {
		count = p.atLeast(0, errNotPositive)
	}
	if err := p.finish(); err != nil {
		return err
	}
	members, found, err := change(s, key, noSet)
	switch count = min(count, members.Len()); {
	case err != nil:
		return err
	case counted && count > 0 && count == members.Len():
		s.replyMembers(members)
		s.shrunk(key, found, 0, eventSet, "spop")
		s.replicate("DEL", key)
		return nil
	case counted:
		s.setOf(count)
	case count == 0:
		s.null()
	}
	effect, popped := append(make([][]byte, 0, 2), key), make([]byte, 0, 128)
	for left := count; left > 0; left-- {
		position, start := rand.IntN(members.Len()), len(popped)
		popped = members.AppendAt(popped, position)
		members.RemoveAt(position)
		s.bulk(popped[start:])
		if effect = append(effect, popped[start:]); left == 1 || len(effect) > membersPerEffect {
			s.replicate("SREM", effect...)
			effect, popped = effect[:1], popped[:0]
		}
	}
	if count > 0 {
		s.shrunk(key, found, members.Len(), eventSet, "spop")
	}
	return nil
}

func membershipCommand(several bool) handlerFunc {
	return func(s *Session, args [][]byte) error {
		members, err := read(s, args[1], noSet)
		if err != nil {
			return err
		}
		if several {
			s.array(len(args) - 2)
		}
		for _, member := range args[2:] {
			s.flag(members.Contains(member))
		}
		return nil
	}
}

func (s *Session) replyMembers(members setValue) {
	s.setOf(members.Len())
	for member := range members.All() {
		s.bulk(member)
	}
}

func smembersCommand(s *Session, args [][]byte) error {
	members, err := read(s, args[1], noSet)
	if err == nil {
		s.replyMembers(members)
	}
	return err
}

func srandmemberCommand(s *Session, args [][]byte) error {
	want, err := parseSample(args[2:], "")
	if err != nil {
		return err
	}
	members, err := read(s, args[1], noSet)
	if err != nil {
		return err
	}
	for member := range members.Pick(s.beginSample(want, members.Len())) {
		s.bulk(member)
	}
	return nil
}

func sscanCommand(s *Session, args [][]byte) error {
	return scanCollection(s, args, noSet, func(members setValue, c *scan) {
		c.cursor = members.Scan(c.cursor, c.count, func(member []byte) {
			if c.matches(member) {
				s.bulk(member)
				c.elements++
			}
		})
	})
}

// setOperation iterates over the intersection, union or difference of sets.
type setOperation func([]*set.Set) iter.Seq[[]byte]

// setUnion gathers integers in order, as Redis does, and anything else in a table, where no lookup is a search.
func setUnion(sets []*set.Set) iter.Seq[[]byte] {
	return set.Union(sets, set.Limits{Integers: set.DefaultLimits.Integers, Entries: 16, Value: set.DefaultLimits.Value}).All()
}

func (s *Session) readSets(keys [][]byte) ([]*set.Set, error) {
	sets := make([]*set.Set, len(keys))
	for i, key := range keys {
		members, err := read(s, key, noSet)
		if err != nil {
			return nil, err
		}
		sets[i] = members.Set
	}
	return sets, nil
}

func combineSetsCommand(operation setOperation) handlerFunc {
	return func(s *Session, args [][]byte) error {
		sets, err := s.readSets(args[1:])
		if err != nil {
			return err
		}
		at, count := s.beginLength(), 0
		for member := range operation(sets) {
			s.bulk(member)
			count++
		}
		s.endSet(at, count)
		return nil
	}
}

// collected returns the operation's result as a set.
func (operation setOperation) collected(sets []*set.Set, limits set.Limits) *set.Set {
	return set.Collect(operation(sets), limits)
}

func storeSetsCommand(operation func([]*set.Set, set.Limits) *set.Set, event string) handlerFunc {
	return func(s *Session, args [][]byte) error {
		sets, err := s.readSets(args[2:])
		if err == nil {
			result := operation(sets, s.engine.config.set)
			s.storeResult(args[1], setValue{result}, result.Len(), eventSet, event)
		}
		return err
	}
}

const errNegativeLimit = failure("ERR LIMIT can't be negative")

func sintercardCommand(s *Session, args [][]byte) error {
	p := parser{rest: args[1:]}
	keyCount := p.atLeast(1, errKeyCount)
	p.require(keyCount <= len(p.rest), "ERR Number of keys can't be greater than number of args")
	keys, limit := p.take(keyCount), 0
	for len(p.rest) > 1 && p.accept("limit") {
		limit = p.atLeast(0, errNegativeLimit)
	}
	if err := p.finish(); err != nil {
		return err
	}
	sets, err := s.readSets(keys)
	if err != nil {
		return err
	}
	count := 0
	for range set.Intersection(sets) {
		if count++; count == limit {
			break
		}
	}
	s.int(count)
	return nil
}
