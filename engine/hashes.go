package engine

import "github.com/ringside-proxy/ringside/internal/resp"

var hashCommands = map[string]handlerFunc{
	"hset":         hsetCommand((*Session).int),
	"hmset":        hsetCommand(func(s *Session, _ int) { s.ok() }),
	"hsetnx":       hsetnxCommand,
	"hincrby":      hincrbyCommand,
	"hincrbyfloat": hincrbyfloatCommand,
	"hdel":         removeCommand(noHash, hashValue.Delete, eventHash, "hdel"),
	"hlen":         lengthCommand(noHash),
	"hget":         fieldCommand((*Session).bulkOrNull),
	"hexists":      fieldCommand(func(s *Session, _ []byte, found bool) { s.flag(found) }),
	"hstrlen":      fieldCommand(func(s *Session, value []byte, _ bool) { s.int(len(value)) }),
	"hmget":        hmgetCommand,
	"hgetall":      wholeHashCommand(true, true),
	"hkeys":        wholeHashCommand(true, false),
	"hvals":        wholeHashCommand(false, true),
	"hrandfield":   hrandfieldCommand,
	"hscan":        hscanCommand,
}

func hsetCommand(reply func(s *Session, added int)) handlerFunc {
	return func(s *Session, args [][]byte) error {
		if len(args)%2 != 0 {
			return arityError(args)
		}
		h, found, err := obtain(s, args[1], noHash)
		if err != nil {
			return err
		}
		added := 0
		for i := 2; i < len(args); i += 2 {
			added += countTrue(h.Set(args[i], args[i+1], s.engine.config.hash))
		}
		s.updated(args[1], found, eventHash, "hset")
		reply(s, added)
		return nil
	}
}

// setField stores one field in what change returned.
func (s *Session) setField(key []byte, h hashValue, found entry, field, value []byte, event string) {
	if !found.Exists() {
		h, found = create(s, key, noHash)
	}
	h.Set(field, value, s.engine.config.hash)
	s.updated(key, found, eventHash, event)
}

func hsetnxCommand(s *Session, args [][]byte) error {
	h, found, err := change(s, args[1], noHash)
	if err != nil {
		return err
	}
	_, exists := h.Get(args[2])
	if !exists {
		s.setField(args[1], h, found, args[2], args[3], "hset")
	}
	s.flag(!exists)
	return nil
}

func hincrbyCommand(s *Session, args [][]byte) error {
	amount, ok := resp.ParseInt(args[3])
	if !ok {
		return errNotInteger
	}
	h, found, err := change(s, args[1], noHash)
	if err != nil {
		return err
	}
	value, exists := h.Get(args[2])
	n, ok := resp.ParseInt(value)
	if exists && !ok {
		return failure("ERR hash value is not an integer")
	}
	if n, ok = addInt64(n, amount); !ok {
		return errOverflow
	}
	s.setField(args[1], h, found, args[2], decimal(n), "hincrby")
	s.int64(n)
	return nil
}

func hincrbyfloatCommand(s *Session, args [][]byte) error {
	floats := &s.engine.floats
	amount := parseLongDouble(&floats.amount, args[3])
	if amount == nil {
		return errNotFloat
	} else if amount.IsInf() {
		return failure("ERR value is NaN or Infinity")
	}
	h, found, err := change(s, args[1], noHash)
	if err != nil {
		return err
	}
	value, exists := h.Get(args[2])
	if !exists {
		value = []byte("0")
	}
	if parseLongDouble(&floats.current, value) == nil {
		return failure("ERR hash value is not a float")
	}
	sum, err := floats.add()
	if err != nil {
		return err
	}
	s.setField(args[1], h, found, args[2], sum, "hincrbyfloat")
	s.replicate("HSET", args[1], args[2], sum)
	s.bulk(sum)
	return nil
}

func fieldCommand(reply func(s *Session, value []byte, found bool)) handlerFunc {
	return func(s *Session, args [][]byte) error {
		h, err := read(s, args[1], noHash)
		if err == nil {
			value, found := h.Get(args[2])
			reply(s, value, found)
		}
		return err
	}
}

func hmgetCommand(s *Session, args [][]byte) error {
	h, err := read(s, args[1], noHash)
	if err != nil {
		return err
	}
	s.array(len(args) - 2)
	for _, field := range args[2:] {
		s.bulkOrNull(h.Get(field))
	}
	return nil
}

func wholeHashCommand(fields, values bool) handlerFunc {
	return func(s *Session, args [][]byte) error {
		h, err := read(s, args[1], noHash)
		if err != nil {
			return err
		}
		if fields && values {
			s.mapOf(h.Len())
		} else {
			s.array(h.Len())
		}
		for field, value := range h.All() {
			if fields {
				s.bulk(field)
			}
			if values {
				s.bulk(value)
			}
		}
		return nil
	}
}

func hrandfieldCommand(s *Session, args [][]byte) error {
	want, err := parseSample(args[2:], "withvalues")
	if err != nil {
		return err
	}
	h, err := read(s, args[1], noHash)
	if err != nil {
		return err
	}
	for field, value := range h.Pick(s.beginSample(want, h.Len())) {
		if want.withValues {
			s.pair()
			s.bulk(field)
			s.bulk(value)
		} else {
			s.bulk(field)
		}
	}
	return nil
}

func hscanCommand(s *Session, args [][]byte) error {
	return scanCollection(s, args, noHash, func(h hashValue, c *scan) {
		c.cursor = h.Scan(c.cursor, c.count, func(field, value []byte) {
			if c.matches(field) {
				if s.bulk(field); !c.noValues {
					s.bulk(value)
				}
				c.elements += 2 - countTrue(c.noValues)
			}
		})
	})
}
