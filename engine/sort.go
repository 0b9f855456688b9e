package engine

import (
	"bytes"
	"cmp"
	"iter"
	"slices"

	"github.com/ringside-proxy/ringside/engine/list"
	"github.com/ringside-proxy/ringside/engine/zset"
)

var sortCommands = map[string]handlerFunc{"sort": sortCommand(true), "sort_ro": sortCommand(false)}

type sortOptions struct {
	descending, alphabetic, unsorted bool
	offset, count                    int
	by                               []byte // nil: by the elements themselves
	gets                             [][]byte
	store                            bool
	target                           []byte
}

func parseSortOptions(args [][]byte, mayStore bool) (sortOptions, error) {
	o, p := sortOptions{count: -1}, parser{rest: args}
	for p.more() {
		switch word := string(p.word()); {
		case word == "asc" || word == "desc":
			o.descending = word == "desc"
		case word == "alpha":
			o.alphabetic = true
		case word == "limit" && len(p.rest) >= 2:
			o.offset, o.count = p.int(), p.int()
		case word == "by":
			o.by = p.next()
			o.unsorted = o.unsorted || !bytes.ContainsRune(o.by, '*')
		case word == "get":
			o.gets = append(o.gets, p.next())
		case word == "store" && mayStore:
			o.store, o.target = true, p.next()
		default:
			p.fail(errSyntax)
		}
	}
	if o.unsorted {
		o.by = nil
	}
	if o.gets == nil {
		o.gets = [][]byte{[]byte("#")}
	}
	return o, p.err
}

// lookUpPattern returns the string or hash field that a pattern such as "user:*->age" names for an element.
func (s *Session) lookUpPattern(pattern, element []byte) ([]byte, bool) {
	if string(pattern) == "#" {
		return element, true
	}
	prefix, suffix, hasStar := bytes.Cut(pattern, []byte("*"))
	if !hasStar {
		return nil, false
	}
	keySuffix, field, _ := bytes.Cut(suffix, []byte("->"))
	if len(field) == 0 {
		keySuffix = suffix
	}
	found := s.find(append(append(append(make([]byte, 0, 128), prefix...), element...), keySuffix...))
	if len(field) > 0 {
		h, _ := valueIn(s.db, found, noHash)
		return h.Get(field)
	}
	value, err := s.stringIn(found)
	return value, found.Exists() && err == nil
}

// window returns the positions that LIMIT leaves of this many.
func (o *sortOptions) window(length int) (start, end int) {
	if start, end = min(max(o.offset, 0), length), length; o.count >= 0 {
		end = start + min(o.count, length-start)
	}
	return start, end
}

// sortedElements returns the elements of a key that the options choose, in their order.
func (s *Session) sortedElements(key []byte, o *sortOptions) ([][]byte, error) {
	found := s.find(key)
	if !found.Exists() {
		return nil, nil
	}
	value, ok := s.db.Value(found).(collection)
	members, isSet := value.(setValue)
	if !ok || !isSet && value.Type() != "list" && value.Type() != "zset" {
		return nil, errWrongType
	}
	if o.unsorted && isSet && (o.store || s.origin == fromScript) {
		o.unsorted, o.alphabetic = false, true
	}
	start, end := o.window(value.Len())
	if o.unsorted && !isSet {
		return slices.Collect(inOwnOrder(value, start, end, o.descending)), nil
	}
	elements := make([][]byte, 0, value.Len())
	if isSet {
		for member := range members.All() {
			elements = append(elements, bytes.Clone(member))
		}
	} else {
		elements = slices.AppendSeq(elements, inOwnOrder(value, 0, value.Len(), false))
	}
	if o.unsorted {
		return elements[start:end], nil
	}
	return s.sort(elements, o, start, end)
}

// inOwnOrder iterates over some positions of a list or sorted set, which count from its end if reverse.
func inOwnOrder(value collection, start, end int, reverse bool) iter.Seq[[]byte] {
	span, first := zset.Span{Start: start, End: end}, start
	if reverse {
		span, first = zset.Span{Start: value.Len() - end, End: value.Len() - start}, value.Len()-1-start
	}
	if l, isList := value.(listValue); isList {
		return l.Range(first, span.Len(), reverse)
	}
	return func(yield func([]byte) bool) {
		value.(sortedSetValue).Range(span, reverse)(func(member []byte, _ float64) bool { return yield(member) })
	}
}

// sortItem stands for an element while it is sorted. With ALPHA, its score only tells whether it has a weight.
type sortItem struct {
	score float64
	index int
}

// sort returns the elements that come from start to end in the order that the options ask for.
func (s *Session) sort(elements [][]byte, o *sortOptions, start, end int) ([][]byte, error) {
	items, weights := make([]sortItem, len(elements)), elements
	if o.by != nil {
		weights = make([][]byte, len(elements))
	}
	for i, element := range elements {
		ok := true
		if o.by != nil {
			weights[i], ok = s.lookUpPattern(o.by, element)
		}
		if items[i] = (sortItem{float64(countTrue(ok)), i}); !o.alphabetic {
			if items[i].score, ok = parseLooseFloat(weights[i]); !ok {
				return nil, failure("ERR One or more scores can't be converted into double")
			}
		}
	}
	// Ties go by the elements, so that a stored result is the same wherever the command is replayed.
	items = least(items, end, func(a, b sortItem) int {
		if o.descending {
			a, b = b, a
		}
		order := cmp.Compare(a.score, b.score)
		if order == 0 && o.alphabetic {
			order = bytes.Compare(weights[a.index], weights[b.index])
		}
		if order == 0 {
			order = bytes.Compare(elements[a.index], elements[b.index])
		}
		return order
	})
	chosen := make([][]byte, end-start)
	for i, item := range items[start:] {
		chosen[i] = elements[item.index]
	}
	return chosen, nil
}

// least returns the count least items in order, or all if there are fewer. It overwrites items.
func least[T any](items []T, count int, compare func(a, b T) int) []T {
	if count == 0 {
		return nil
	}
	if count < len(items)/4 {
		// Candidates gather behind the best so far, and the two are sorted together when they are as many.
		best := least(items[:count], count, compare)
		for _, item := range items[count:] {
			if compare(item, best[count-1]) < 0 {
				if best = append(best, item); len(best) == 2*count {
					best = least(best, count, compare)
				}
			}
		}
		items = best
	}
	slices.SortFunc(items, compare)
	return items[:min(count, len(items))]
}

func sortCommand(mayStore bool) handlerFunc {
	return func(s *Session, args [][]byte) error {
		o, err := parseSortOptions(args[2:], mayStore)
		if err != nil {
			return err
		}
		elements, err := s.sortedElements(args[1], &o)
		if err != nil {
			return err
		}
		result := new(list.List)
		if !o.store {
			s.array(len(elements) * len(o.gets))
		}
		for _, element := range elements {
			for _, pattern := range o.gets {
				if value, found := s.lookUpPattern(pattern, element); !o.store {
					s.bulkOrNull(value, found)
				} else if result.PushBack(value, s.engine.config.list); result.Size() > maxReply {
					return failure("ERR the stored result would be larger than 1 GiB")
				}
			}
		}
		if o.store {
			s.storeResult(o.target, listValue{result}, result.Len(), eventList, "sortstore")
		}
		return nil
	}
}
