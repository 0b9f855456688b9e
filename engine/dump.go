package engine

import (
	"errors"

	"github.com/ringside-proxy/ringside/engine/internal/keyspace"
	"github.com/ringside-proxy/ringside/engine/rdb"
)

var dumpCommands = map[string]handlerFunc{"dump": dumpCommand, "restore": restoreCommand, "restore-asking": restoreCommand}

func dumpCommand(s *Session, args [][]byte) error {
	found := s.find(args[1])
	if !found.Exists() {
		s.null()
		return nil
	}
	value := s.db.Value(found)
	payload := rdb.AppendKind(make([]byte, 0, s.db.Usage(found)), kindOf(value))
	if value == nil {
		payload = rdb.AppendString(payload, s.db.Bytes(found))
	} else {
		payload = appendValue(payload, value, rdb.AppendString)
	}
	s.bulk(rdb.SealPayload(payload, 0))
	return nil
}

// readPayload returns the string in a DUMP payload, or its value if that is not nil.
func readPayload(payload []byte, c *config) (text []byte, value keyspace.Value, err error) {
	reader, kind, err := rdb.OpenPayload(payload)
	if err == nil && kind == rdb.KindString {
		text, err = reader.ReadString()
	} else if err == nil {
		value, err = readValue(reader, kind, c)
	}
	switch {
	case errors.Is(err, rdb.ErrPayload):
		return nil, nil, errPayload
	case errors.Is(err, rdb.ErrUnsupported):
		return nil, nil, failuref("ERR Bad data format: %v", errors.Unwrap(err))
	case err != nil || value == nil && kind != rdb.KindString:
		return nil, nil, failure("ERR Bad data format")
	}
	return text, value, nil
}

const errPayload = failure("ERR DUMP payload version or checksum are wrong")

func restoreCommand(s *Session, args [][]byte) error {
	e, key := s.engine, args[1]
	form, replace, idle, frequency := inMilliseconds, false, int64(-1), -1
	p := parser{rest: args[4:]}
	for p.more() {
		switch word := string(p.word()); {
		case word == "replace":
			replace = true
		case word == "absttl":
			form = atMillisecond
		case word == "idletime" && frequency < 0:
			idle = p.int64()
			p.require(idle >= 0, "ERR Invalid IDLETIME value, must be >= 0")
		case word == "freq" && idle < 0:
			frequency = p.int()
			p.require(frequency >= 0 && frequency <= counterMask, "ERR Invalid FREQ value, must be >= 0 and <= 255")
		default:
			p.fail(errSyntax)
		}
	}
	old := s.findToWrite(key)
	p.require(replace || !old.Exists(), "BUSYKEY Target key name already exists.")
	p.rest = args[2:]
	expireAt := p.int64()
	if p.require(expireAt >= 0, "ERR Invalid TTL value, must be >= 0"); expireAt > 0 {
		var fits bool
		expireAt, fits = form.resolve(e, expireAt)
		p.require(fits, "ERR invalid expire time in 'restore' command")
	}
	if p.err != nil {
		return p.err
	}
	text, value, err := readPayload(args[3], &e.config)
	if err != nil {
		return err
	}
	if s.ok(); expireAt != 0 && s.isPast(expireAt) {
		if old.Exists() {
			s.remove(key, old)
			s.replicate("DEL", key)
		}
		return nil
	}
	var stored entry
	if value == nil {
		stored = s.putString(old, key, text, expireAt)
	} else {
		stored = s.putValue(old, key, value, expireAt)
	}
	e.restoreUse(stored, idle, frequency)
	s.modified(key, eventGeneric, "restore")
	s.replicate("RESTORE", key, decimal(expireAt), args[3], []byte("REPLACE"), []byte("ABSTTL"))
	return nil
}
