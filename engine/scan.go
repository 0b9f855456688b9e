package engine

import (
	"bytes"
	"strconv"

	"github.com/ringside-proxy/ringside/internal/glob"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// scan is one call of a command of the SCAN family.
type scan struct {
	cursor   uint64
	count    int
	pattern  []byte
	filtered bool
	noValues bool
	kind     []byte // nil unless TYPE is given
	start    int    // of the elements in the output
	elements int
}

func parseCursor(text []byte) (uint64, error) {
	if len(text) == 0 {
		return 0, nil
	}
	if n, ok := resp.ParseInt(text); ok {
		return uint64(n), nil
	}
	cursor, err := strconv.ParseUint(string(text), 10, 64)
	if err != nil {
		return 0, failure("ERR invalid cursor")
	}
	return cursor, nil
}

// beginScan reads the options of a scan over a value of this type, or over the keys if that is "".
func (s *Session) beginScan(cursor uint64, options [][]byte, over string) (scan, error) {
	c := scan{cursor: cursor, count: 10, start: s.beginLength()}
	p := parser{rest: options}
	for p.more() {
		switch word := p.word(); {
		case string(word) == "count":
			c.count = p.int()
			p.require(c.count > 0, errSyntax)
		case string(word) == "match":
			c.pattern = p.next()
			c.filtered = string(c.pattern) != "*"
		case string(word) == "novalues" && over == "hash":
			c.noValues = true
		case string(word) == "type" && over == "":
			c.kind = append([]byte{}, p.next()...)
		default:
			p.fail(errSyntax)
		}
	}
	return c, p.err
}

func (c *scan) matches(text []byte) bool { return !c.filtered || glob.Match(c.pattern, text) }

// endScan puts the next cursor and the headers before the elements.
func (s *Session) endScan(c *scan) {
	header := resp.AppendBulkInt(resp.AppendArray(make([]byte, 0, 64), 2), int64(c.cursor))
	s.insertHeader(c.start, resp.AppendArray(header, c.elements))
}

// scanCollection serves HSCAN, SSCAN and ZSCAN. Step visits some elements, and sets the next cursor.
func scanCollection[V collection](s *Session, args [][]byte, absent V, step func(V, *scan)) error {
	cursor, err := parseCursor(args[2])
	if err != nil {
		return err
	}
	value, err := read(s, args[1], absent)
	if err != nil {
		return err
	}
	c := scan{start: s.beginLength()}
	if value.Len() > 0 {
		if c, err = s.beginScan(cursor, args[3:], absent.Type()); err != nil {
			return err
		}
		step(value, &c)
	}
	s.endScan(&c)
	return nil
}

func scanCommand(s *Session, args [][]byte) error {
	cursor, err := parseCursor(args[1])
	if err != nil {
		return err
	}
	c, err := s.beginScan(cursor, args[2:], "")
	if err != nil {
		return err
	}
	var expired [][]byte
	seen := 0
	visit := func(found entry) {
		seen++
		switch key := s.db.Key(found); {
		case !c.matches(key):
		case s.expired(found):
			expired = append(expired, bytes.Clone(key))
		case c.kind == nil || bytes.EqualFold(c.kind, []byte(s.db.typeOf(found))):
			s.bulk(key)
			c.elements++
		}
	}
	for steps := 0; seen < c.count && steps/10 < c.count; steps++ {
		if c.cursor = s.db.Scan(c.cursor, visit); c.cursor == 0 {
			break
		}
	}
	for _, key := range expired {
		s.peek(key)
	}
	s.endScan(&c)
	return nil
}
