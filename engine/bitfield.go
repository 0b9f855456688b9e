package engine

import (
	"bytes"

	"github.com/ringside-proxy/ringside/internal/resp"
)

// bitfield is an integer inside a string, and what one part of a BITFIELD command does with it.
type bitfield struct {
	offset, width int
	signed        bool
	writes, adds  bool
	operand       int64
	overflow      string // wrap, sat or fail
}

func (f *bitfield) get(data []byte) int64 {
	var n int64
	for i := range f.width {
		n = n<<1 | int64(bitAt(data, f.offset+i))
	}
	return f.wrap(n)
}

func (f *bitfield) put(data []byte, n int64) {
	for i := range f.width {
		putBit(data, f.offset+i, int(n>>(f.width-1-i)&1))
	}
}

// wrap keeps the low bits of n that the field has room for.
func (f *bitfield) wrap(n int64) int64 {
	unused := 64 - f.width
	if f.signed {
		return n << unused >> unused
	}
	return int64(uint64(n) << unused >> unused)
}

// next returns the field's new value, or false if it overflows and must not.
func (f *bitfield) next(old int64) (int64, bool) {
	n, fits := f.operand, true
	if f.adds {
		n, fits = addInt64(old, f.operand)
	}
	if fits && f.wrap(n) == n || f.overflow == "wrap" {
		return f.wrap(n), true
	}
	// SET takes a negative number for an unsigned field as a very large one.
	tooLarge := f.operand > 0 || !f.signed && !f.adds
	switch largest := int64(1)<<(f.width-countTrue(f.signed)) - 1; {
	case tooLarge:
		n = largest
	case f.signed:
		n = -largest - 1
	default:
		n = 0
	}
	return n, f.overflow == "sat"
}

func (s *Session) parseBitfields(args [][]byte) (fields []bitfield, _ error) {
	overflow := "wrap"
	p := parser{rest: args}
	for p.more() {
		f := bitfield{overflow: overflow}
		switch word := string(p.word()); {
		case word == "overflow" && len(p.rest) >= 1:
			overflow = string(p.word())
			p.require(overflow == "wrap" || overflow == "sat" || overflow == "fail", "ERR Invalid OVERFLOW type specified")
			continue
		case word == "get" && len(p.rest) >= 2:
		case (word == "set" || word == "incrby") && len(p.rest) >= 3:
			f.writes, f.adds = true, word == "incrby"
		default:
			return nil, errSyntax
		}
		kind := append(p.word(), ' ')
		width, ok := resp.ParseInt(kind[min(1, len(kind)-1) : len(kind)-1])
		f.signed, f.width = kind[0] == 'i', int(width)
		p.require(ok && width >= 1 && (f.signed && width <= 64 || kind[0] == 'u' && width <= 63),
			"ERR Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported but i64 is.")
		scale := 1
		offset, scaled := bytes.CutPrefix(p.next(), []byte("#"))
		if scaled {
			scale = f.width
		}
		if f.offset = s.bitOffset(&p, offset, scale); f.writes {
			f.operand = p.int64()
		}
		fields = append(fields, f)
	}
	return fields, p.err
}

func bitfieldCommand(mayWrite bool) handlerFunc {
	return func(s *Session, args [][]byte) error {
		fields, err := s.parseBitfields(args[2:])
		if err != nil {
			return err
		}
		key, needed, find := args[1], 0, s.find
		for _, f := range fields {
			if f.writes {
				needed, find = max(needed, (f.offset+f.width+7)/8), s.findToWrite
			}
		}
		if needed > 0 && !mayWrite {
			return failure("ERR BITFIELD_RO only supports the GET subcommand")
		}
		found := find(key)
		data, err := s.stringIn(found)
		if err != nil {
			return err
		}
		changed := needed > len(data)
		if needed > 0 {
			data = s.editString(found, key, needed)
		}
		s.array(len(fields))
		for _, f := range fields {
			reply := f.get(data)
			if f.writes {
				n, ok := f.next(reply)
				if !ok {
					s.null()
					continue
				}
				f.put(data, n)
				if changed = changed || n != reply; f.adds {
					reply = n
				}
			}
			s.int64(reply)
		}
		if changed {
			s.modified(key, eventString, "setbit")
		}
		return nil
	}
}
