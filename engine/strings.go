package engine

import (
	"math"
	"slices"

	"github.com/ringside-proxy/ringside/engine/internal/keyspace"
	"github.com/ringside-proxy/ringside/internal/resp"
)

var stringCommands = map[string]handlerFunc{
	"get":         getCommand,
	"getdel":      getdelCommand,
	"getex":       getexCommand,
	"getrange":    getrangeCommand,
	"substr":      getrangeCommand,
	"mget":        mgetCommand,
	"strlen":      strlenCommand,
	"set":         setCommand,
	"setnx":       msetnxCommand,
	"setex":       setexCommand(inSeconds, "setex"),
	"psetex":      setexCommand(inMilliseconds, "psetex"),
	"getset":      func(s *Session, args [][]byte) error { return s.set(args[1], args[2], setOptions{get: true}) },
	"mset":        msetCommand,
	"msetnx":      msetnxCommand,
	"append":      appendCommand,
	"setrange":    setrangeCommand,
	"incr":        func(s *Session, args [][]byte) error { return s.increment(args[1], 1) },
	"decr":        func(s *Session, args [][]byte) error { return s.increment(args[1], -1) },
	"incrby":      incrbyCommand(1),
	"decrby":      incrbyCommand(-1),
	"incrbyfloat": incrbyfloatCommand,
	"lcs":         lcsCommand,
}

const errStringTooLong = failure("ERR string exceeds maximum allowed size (proto-max-bulk-len)")

func (s *Session) replyString(found entry) error {
	value, err := s.stringIn(found)
	if err == nil {
		s.bulkOrNull(value, found.Exists())
	}
	return err
}

func getCommand(s *Session, args [][]byte) error { return s.replyString(s.find(args[1])) }

func getdelCommand(s *Session, args [][]byte) error {
	found := s.find(args[1])
	if err := s.replyString(found); err != nil || !found.Exists() {
		return err
	}
	s.remove(args[1], found)
	s.replicate("DEL", args[1])
	return nil
}

// setOptions are the options of SET and GETEX.
type setOptions struct {
	ifMissing, ifPresent, get bool
	keepExpiry, persist       bool
	form                      timeForm
	time                      []byte // nil unless an expiry is given
	expireAt                  int64
}

func parseSetOptions(args [][]byte, name string) (o setOptions, _ error) {
	p := parser{rest: args}
	isSet, timed := name == "set", false
	expiry := func(form timeForm) {
		p.require(!timed || o.form == form, errSyntax)
		o.form, o.time, timed = form, p.next(), true
	}
	for p.more() {
		switch word := p.word(); {
		case string(word) == "ex":
			expiry(inSeconds)
		case string(word) == "px":
			expiry(inMilliseconds)
		case string(word) == "exat":
			expiry(atSecond)
		case string(word) == "pxat":
			expiry(atMillisecond)
		case string(word) == "nx" && isSet:
			o.ifMissing = true
		case string(word) == "xx" && isSet:
			o.ifPresent = true
		case string(word) == "get" && isSet:
			o.get = true
		case string(word) == "keepttl" && isSet:
			o.keepExpiry = true
		case string(word) == "persist" && !isSet:
			o.persist = true
		default:
			p.fail(errSyntax)
		}
	}
	if o.ifMissing && o.ifPresent || timed && (o.keepExpiry || o.persist) {
		p.fail(errSyntax)
	}
	if timed && o.time == nil {
		o.time = []byte{}
	}
	return o, p.err
}

// resolveExpiry works out expireAt from the time given, which must be positive.
func (o *setOptions) resolveExpiry(e *Engine, name string) error {
	if o.time == nil {
		return nil
	}
	amount, ok := resp.ParseInt(o.time)
	if !ok {
		return errNotInteger
	}
	if o.expireAt, ok = o.form.resolve(e, amount); !ok || amount <= 0 {
		return invalidExpiry(name)
	}
	return nil
}

func getexCommand(s *Session, args [][]byte) error {
	key := args[1]
	o, err := parseSetOptions(args[2:], "getex")
	if err != nil {
		return err
	}
	found := s.find(key)
	if found.Exists() && found.IsString() {
		if err := o.resolveExpiry(s.engine, "getex"); err != nil {
			return err
		}
	}
	if err := s.replyString(found); err != nil || !found.Exists() {
		return err
	}
	if o.time != nil {
		s.setExpiry(key, found, o.expireAt)
	} else if o.persist && s.persist(key, found) {
		s.replicate("PERSIST", key)
	}
	return nil
}

func setCommand(s *Session, args [][]byte) error {
	key, value := args[1], args[2]
	if len(args) == 3 {
		s.putString(s.findToWrite(key), key, value, 0)
		s.modified(key, eventString, "set")
		s.ok()
		return nil
	}
	o, err := parseSetOptions(args[3:], "set")
	if err == nil {
		err = o.resolveExpiry(s.engine, "set")
	}
	if err != nil {
		return err
	}
	return s.set(key, value, o)
}

func setexCommand(form timeForm, name string) handlerFunc {
	return func(s *Session, args [][]byte) error {
		if len(args[2]) == 0 {
			return errNotInteger
		}
		o := setOptions{form: form, time: args[2]}
		if err := o.resolveExpiry(s.engine, name); err != nil {
			return err
		}
		return s.set(args[1], args[3], o)
	}
}

func (s *Session) set(key, value []byte, o setOptions) error {
	old := s.findToWrite(key)
	refused := o.ifMissing && old.Exists() || o.ifPresent && !old.Exists()
	switch {
	case o.get:
		if err := s.replyString(old); err != nil {
			return err
		}
	case refused:
		s.null()
	default:
		s.ok()
	}
	if refused {
		return nil
	}
	if o.keepExpiry && old.Exists() {
		o.expireAt = old.ExpireAt()
	}
	s.putString(old, key, value, o.expireAt)
	s.modified(key, eventString, "set")
	switch {
	case o.time != nil:
		s.notify(eventGeneric, "expire", key)
		s.replicate("SET", key, value, []byte("PXAT"), decimal(o.expireAt))
	case o.keepExpiry:
		s.replicate("SET", key, value, []byte("KEEPTTL"))
	default:
		s.replicate("SET", key, value)
	}
	return nil
}

func mgetCommand(s *Session, args [][]byte) error {
	s.array(len(args) - 1)
	for keys := range slices.Chunk(args[1:], keyspace.WarmBatch) {
		s.db.Warm(keys)
		for _, key := range keys {
			if s.replyString(s.find(key)) != nil {
				s.null()
			}
		}
	}
	return nil
}

func (s *Session) setPairs(pairs [][]byte) {
	for chunk := range slices.Chunk(pairs, 2*keyspace.WarmBatch) {
		keys := make([][]byte, 0, keyspace.WarmBatch)
		for i := 0; i < len(chunk); i += 2 {
			keys = append(keys, chunk[i])
		}
		s.db.Warm(keys)
		for i, key := range keys {
			s.putString(s.findToWrite(key), key, chunk[2*i+1], 0)
			s.modified(key, eventString, "set")
		}
	}
}

func msetCommand(s *Session, args [][]byte) error {
	if len(args)%2 == 0 {
		return arityError(args)
	}
	s.setPairs(args[1:])
	s.ok()
	return nil
}

func msetnxCommand(s *Session, args [][]byte) error {
	if len(args)%2 == 0 {
		return arityError(args)
	}
	for i := 1; i < len(args); i += 2 {
		if s.findToWrite(args[i]).Exists() {
			s.int(0)
			return nil
		}
	}
	s.setPairs(args[1:])
	s.int(1)
	return nil
}

func strlenCommand(s *Session, args [][]byte) error {
	value, err := s.stringIn(s.find(args[1]))
	if err == nil {
		s.int(len(value))
	}
	return err
}

// clampStringRange is clampRange for strings, where a range that ends before the start still has the first byte.
func clampStringRange(first, last, length int) (start, end int) {
	if last < 0 {
		last = max(last+length, 0)
	}
	return clampRange(first, last, length)
}

func getrangeCommand(s *Session, args [][]byte) error {
	p := parser{rest: args[2:]}
	first, last := p.int(), p.int()
	if p.err != nil {
		return p.err
	}
	value, err := s.stringIn(s.find(args[1]))
	if err != nil {
		return err
	}
	start, end := clampStringRange(first, last, len(value))
	if first < 0 && first > last {
		end = start
	}
	s.bulk(value[start:end])
	return nil
}

// fitsString reports whether a string may have extra bytes from offset on.
func (s *Session) fitsString(offset int64, extra int) bool {
	limit := s.engine.config.maxString
	if s.origin.replays() {
		limit = maxStringLimit
	}
	return offset <= limit-int64(extra)
}

func appendCommand(s *Session, args [][]byte) error {
	key, suffix := args[1], args[2]
	found := s.findToWrite(key)
	value, err := s.stringIn(found)
	switch {
	case err != nil:
		return err
	case !s.fitsString(int64(len(value)), len(suffix)):
		return errStringTooLong
	case found.Exists():
		copy(s.editString(found, key, len(value)+len(suffix))[len(value):], suffix)
	default:
		s.putString(found, key, suffix, 0)
	}
	s.modified(key, eventString, "append")
	s.int(len(value) + len(suffix))
	return nil
}

func setrangeCommand(s *Session, args [][]byte) error {
	key, patch := args[1], args[3]
	p := parser{rest: args[2:]}
	offset := p.int()
	if p.require(offset >= 0, "ERR offset is out of range"); p.err != nil {
		return p.err
	}
	found := s.findToWrite(key)
	value, err := s.stringIn(found)
	switch {
	case err != nil:
		return err
	case len(patch) == 0:
	case !s.fitsString(int64(offset), len(patch)):
		return errStringTooLong
	default:
		value = s.editString(found, key, offset+len(patch))
		copy(value[offset:], patch)
		s.modified(key, eventString, "setrange")
	}
	s.int(len(value))
	return nil
}

func incrbyCommand(sign int64) handlerFunc {
	return func(s *Session, args [][]byte) error {
		amount, ok := resp.ParseInt(args[2])
		switch {
		case !ok:
			return errNotInteger
		case sign < 0 && amount == math.MinInt64:
			return failure("ERR decrement would overflow")
		}
		return s.increment(args[1], sign*amount)
	}
}

// addInt64 returns a+b and whether it fits.
func addInt64(a, b int64) (int64, bool) { return a + b, (a+b > a) == (b > 0) }

func (s *Session) increment(key []byte, amount int64) error {
	found := s.findToWrite(key)
	var n, expireAt int64
	if found.Exists() {
		value, err := s.stringIn(found)
		if err != nil {
			return err
		}
		var ok bool
		if n, ok = resp.ParseInt(value); !ok {
			return errNotInteger
		}
		expireAt = found.ExpireAt()
	}
	n, ok := addInt64(n, amount)
	if !ok {
		return errOverflow
	}
	digits := decimal(n)
	s.putString(found, key, digits, expireAt)
	s.modified(key, eventString, "incrby")
	s.out = append(append(append(s.out, ':'), digits...), '\r', '\n')
	return nil
}

func incrbyfloatCommand(s *Session, args [][]byte) error {
	key := args[1]
	found := s.findToWrite(key)
	value, err := s.stringIn(found)
	if err != nil {
		return err
	}
	var expireAt int64
	if found.Exists() {
		expireAt = found.ExpireAt()
	} else {
		value = []byte("0")
	}
	floats := &s.engine.floats
	if parseLongDouble(&floats.current, value) == nil || parseLongDouble(&floats.amount, args[2]) == nil {
		return errNotFloat
	}
	sum, err := floats.add()
	if err != nil {
		return err
	}
	s.putString(found, key, sum, expireAt)
	s.modified(key, eventString, "incrbyfloat")
	s.replicate("SET", key, sum, []byte("KEEPTTL"))
	s.bulk(sum)
	return nil
}
