package engine

import (
	"bytes"
	"math"
	"time"
)

var listCommands = map[string]handlerFunc{
	"lpush":      pushCommand(head, true),
	"rpush":      pushCommand(tail, true),
	"lpushx":     pushCommand(head, false),
	"rpushx":     pushCommand(tail, false),
	"lpop":       popCommand(head),
	"rpop":       popCommand(tail),
	"blpop":      blockingPopCommand(head),
	"brpop":      blockingPopCommand(tail),
	"lmpop":      lmpopCommand(false),
	"blmpop":     lmpopCommand(true),
	"lmove":      lmoveCommand(true, false),
	"blmove":     lmoveCommand(true, true),
	"rpoplpush":  lmoveCommand(false, false),
	"brpoplpush": lmoveCommand(false, true),
	"llen":       lengthCommand(noList),
	"lindex":     lindexCommand,
	"lrange":     lrangeCommand,
	"lpos":       lposCommand,
	"lset":       lsetCommand,
	"linsert":    linsertCommand,
	"lrem":       lremCommand,
	"ltrim":      ltrimCommand,
}

// listEnd is the head or the tail, with the words that go with it.
type listEnd struct {
	back                bool
	name                string
	pushEvent, popEvent string
	popCommand          string
}

var (
	head = &listEnd{false, "LEFT", "lpush", "lpop", "LPOP"}
	tail = &listEnd{true, "RIGHT", "rpush", "rpop", "RPOP"}
)

func (p *parser) listEnd() *listEnd {
	if p.either("left", "right") {
		return tail
	}
	return head
}

func (s *Session) pushElement(l listValue, end *listEnd, element []byte) {
	if end.back {
		l.PushBack(element, s.engine.config.list)
	} else {
		l.PushFront(element, s.engine.config.list)
	}
}

func (s *Session) dropElements(l listValue, end *listEnd, count int) {
	if end.back {
		l.DropBack(count, s.engine.config.list)
	} else {
		l.DropFront(count, s.engine.config.list)
	}
}

// index returns the index of the element at this end.
func (end *listEnd) index(l listValue) int {
	if end.back {
		return l.Len() - 1
	}
	return 0
}

func pushCommand(end *listEnd, creates bool) handlerFunc {
	return func(s *Session, args [][]byte) error {
		key := args[1]
		l, found, err := change(s, key, noList)
		if err != nil {
			return err
		}
		if !found.Exists() && creates {
			l, found = create(s, key, noList)
		}
		if found.Exists() {
			for _, element := range args[2:] {
				s.pushElement(l, end, element)
			}
			s.updated(key, found, eventList, end.pushEvent)
		}
		s.int(l.Len())
		return nil
	}
}

// popElements removes elements that exist, and appends each as a string.
func (s *Session) popElements(key []byte, l listValue, found entry, end *listEnd, count int) {
	for element := range l.Range(end.index(l), count, end.back) {
		s.bulk(element)
	}
	s.dropElements(l, end, count)
	s.shrunk(key, found, l.Len(), eventList, end.popEvent)
}

func popCommand(end *listEnd) handlerFunc {
	return func(s *Session, args [][]byte) error {
		count, counted := 1, len(args) == 3
		if len(args) > 3 {
			return arityError(args)
		} else if counted {
			p := parser{rest: args[2:]}
			if count = p.atLeast(0, errNotPositive); p.err != nil {
				return p.err
			}
		}
		l, found, err := change(s, args[1], noList)
		switch count = min(count, l.Len()); {
		case err != nil:
			return err
		case !found.Exists() && counted:
			s.nullArray()
		case !found.Exists():
			s.null()
		case counted:
			s.array(count)
		}
		if count > 0 {
			s.popElements(args[1], l, found, end, count)
		}
		return nil
	}
}

// multiPop is a command that pops from the first of several keys that has something.
type multiPop struct {
	keys     [][]byte
	count    int
	blocking bool
	timeout  time.Duration
}

// parseBlockingPop reads "key... timeout".
func (s *Session) parseBlockingPop(args [][]byte) (multiPop, error) {
	p := parser{rest: args[1:]}
	m := multiPop{keys: p.take(len(args) - 2), count: 1, blocking: true, timeout: p.timeout(s.engine)}
	return m, p.err
}

// parseMultiPop reads "[timeout] numkeys key... first|second [COUNT n]", and reports whether it was the second.
func (s *Session) parseMultiPop(args [][]byte, blocking bool, first, second string) (m multiPop, isSecond bool, _ error) {
	m = multiPop{count: 1, blocking: blocking}
	p := parser{rest: args[1+countTrue(blocking):]}
	m.keys = p.take(p.atLeast(1, errKeyCount))
	isSecond = p.either(first, second)
	if len(p.rest) > 1 && p.accept("count") {
		m.count = p.atLeast(1, "ERR count should be greater than 0")
	}
	if p.finish() == nil && blocking {
		p.rest = args[1:]
		m.timeout = p.timeout(s.engine)
	}
	return m, isSecond, p.err
}

// popFirst calls pop for the first key that exists, or else replies with a null or blocks.
func popFirst[V collection](s *Session, args [][]byte, m multiPop, absent V, pop func(key []byte, value V, found entry, count int)) error {
	for _, key := range m.keys {
		value, found, err := change(s, key, absent)
		if err != nil {
			return err
		} else if found.Exists() {
			pop(key, value, found, min(m.count, value.Len()))
			return nil
		}
	}
	if m.blocking {
		s.blockOnKeys(args, m.keys, absent.Type(), m.timeout)
	} else {
		s.nullArray()
	}
	return nil
}

func blockingPopCommand(end *listEnd) handlerFunc {
	return func(s *Session, args [][]byte) error {
		m, err := s.parseBlockingPop(args)
		if err != nil {
			return err
		}
		return popFirst(s, args, m, noList, func(key []byte, l listValue, found entry, _ int) {
			s.array(2)
			s.bulk(key)
			s.popElements(key, l, found, end, 1)
			s.replicate(end.popCommand, key)
		})
	}
}

func lmpopCommand(blocking bool) handlerFunc {
	return func(s *Session, args [][]byte) error {
		m, back, err := s.parseMultiPop(args, blocking, "left", "right")
		if err != nil {
			return err
		}
		end := head
		if back {
			end = tail
		}
		return popFirst(s, args, m, noList, func(key []byte, l listValue, found entry, count int) {
			s.array(2)
			s.bulk(key)
			s.array(count)
			s.popElements(key, l, found, end, count)
			s.replicate(end.popCommand, key, decimal(int64(count)))
		})
	}
}

func lmoveCommand(namesEnds, blocking bool) handlerFunc {
	return func(s *Session, args [][]byte) error {
		sourceKey, targetKey, from, to := args[1], args[2], tail, head
		var timeout time.Duration
		p := parser{rest: args[3:]}
		if namesEnds {
			from, to = p.listEnd(), p.listEnd()
		}
		if blocking {
			timeout = p.timeout(s.engine)
		}
		if p.err != nil {
			return p.err
		}
		source, sourceFound, err := change(s, sourceKey, noList)
		switch {
		case err != nil:
			return err
		case !sourceFound.Exists() && blocking && !s.cannotBlock:
			s.blockOnKeys(args, args[1:2], "list", timeout)
			return nil
		case !sourceFound.Exists():
			s.null()
			return nil
		}
		target, targetFound, err := obtain(s, targetKey, noList)
		if err != nil {
			return err
		}
		element := append(make([]byte, 0, 128), source.At(from.index(source))...)
		s.dropElements(source, from, 1)
		s.pushElement(target, to, element)
		s.updated(targetKey, targetFound, eventList, to.pushEvent)
		s.shrunk(sourceKey, sourceFound, source.Len(), eventList, from.popEvent)
		if blocking {
			s.replicate("LMOVE", sourceKey, targetKey, []byte(from.name), []byte(to.name))
		}
		s.bulk(element)
		return nil
	}
}

// listIndex reads an index, which counts from the end if negative, and reports whether the list has it.
func (p *parser) listIndex(l listValue) (int, bool) {
	index := p.int()
	if index < 0 {
		index += l.Len()
	}
	return index, index >= 0 && index < l.Len()
}

func lindexCommand(s *Session, args [][]byte) error {
	l, err := read(s, args[1], noList)
	if err != nil {
		return err
	}
	p := parser{rest: args[2:]}
	switch index, exists := p.listIndex(l); {
	case p.err != nil && l.Len() > 0:
		return p.err
	case exists:
		s.bulk(l.At(index))
	default:
		s.null()
	}
	return nil
}

func lsetCommand(s *Session, args [][]byte) error {
	l, found, err := change(s, args[1], noList)
	p := parser{rest: args[2:], err: err}
	p.require(found.Exists(), errNoSuchKey)
	index, exists := p.listIndex(l)
	if p.require(exists, "ERR index out of range"); p.err != nil {
		return p.err
	}
	l.Replace(index, args[3], s.engine.config.list)
	s.updated(args[1], found, eventList, "lset")
	s.ok()
	return nil
}

func lrangeCommand(s *Session, args [][]byte) error {
	p := parser{rest: args[2:]}
	first, last := p.int(), p.int()
	if p.err != nil {
		return p.err
	}
	l, err := read(s, args[1], noList)
	if err != nil {
		return err
	}
	start, end := clampRange(first, last, l.Len())
	if s.array(end - start); end > start {
		for element := range l.Range(start, end-start, false) {
			s.bulk(element)
		}
	}
	return nil
}

func ltrimCommand(s *Session, args [][]byte) error {
	p := parser{rest: args[2:]}
	first, last := p.int(), p.int()
	if p.err != nil {
		return p.err
	}
	l, found, err := change(s, args[1], noList)
	if err != nil {
		return err
	}
	if found.Exists() {
		start, end := clampRange(first, last, l.Len())
		s.dropElements(l, tail, l.Len()-end)
		s.dropElements(l, head, start)
		s.shrunk(args[1], found, l.Len(), eventList, "ltrim")
	}
	s.ok()
	return nil
}

func lposCommand(s *Session, args [][]byte) error {
	rank, count, compared := 1, -1, 0
	p := parser{rest: args[3:]}
	for p.more() {
		switch string(p.word()) {
		case "rank":
			rank = p.between(-math.MaxInt64, math.MaxInt64)
			p.require(rank != 0, "ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... "+
				"or use negative to start from the end of the list")
		case "count":
			count = p.atLeast(0, "ERR COUNT can't be negative")
		case "maxlen":
			compared = p.atLeast(0, "ERR MAXLEN can't be negative")
		default:
			p.fail(errSyntax)
		}
	}
	if p.err != nil {
		return p.err
	}
	l, err := read(s, args[1], noList)
	if err != nil {
		return err
	}
	if compared == 0 || compared > l.Len() {
		compared = l.Len()
	}
	index, step := 0, 1
	if rank < 0 {
		rank, index, step = -rank, l.Len()-1, -1
	}
	at, matches := s.beginLength(), 0
	if compared > 0 {
		for element := range l.Range(index, compared, step < 0) {
			if bytes.Equal(element, args[2]) {
				if rank--; rank <= 0 {
					s.int(index)
					if matches++; count != 0 && matches >= count {
						break
					}
				}
			}
			index += step
		}
	}
	if count >= 0 {
		s.endArray(at, matches)
	} else if matches == 0 {
		s.null()
	}
	return nil
}

func linsertCommand(s *Session, args [][]byte) error {
	p := parser{rest: args[2:]}
	index := countTrue(p.either("before", "after"))
	if p.err != nil {
		return p.err
	}
	l, found, err := change(s, args[1], noList)
	if err != nil {
		return err
	}
	hasPivot := false
	for element := range l.All() {
		if hasPivot = bytes.Equal(element, args[3]); hasPivot {
			break
		}
		index++
	}
	if hasPivot {
		l.Insert(index, args[4], s.engine.config.list)
		s.updated(args[1], found, eventList, "linsert")
	} else if found.Exists() {
		s.int(-1)
		return nil
	}
	s.int(l.Len())
	return nil
}

func lremCommand(s *Session, args [][]byte) error {
	p := parser{rest: args[2:]}
	count := max(p.int(), -math.MaxInt)
	if p.err != nil {
		return p.err
	}
	l, found, err := change(s, args[1], noList)
	if err != nil {
		return err
	}
	removed := 0
	if found.Exists() {
		removed = l.Remove(args[3], count, s.engine.config.list)
	}
	if removed > 0 {
		s.shrunk(args[1], found, l.Len(), eventList, "lrem")
	}
	s.int(removed)
	return nil
}
