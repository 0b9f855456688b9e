package engine

import (
	"bytes"
	"crypto/subtle"
	"encoding/binary"
	"math"
	"math/bits"
	"slices"

	"github.com/ringside-proxy/ringside/internal/resp"
)

// Bits are numbered from the most significant of the first byte.
var bitmapCommands = map[string]handlerFunc{
	"setbit":      setbitCommand,
	"getbit":      getbitCommand,
	"bitcount":    bitcountCommand,
	"bitpos":      bitposCommand,
	"bitop":       bitopCommand,
	"bitfield":    bitfieldCommand(true),
	"bitfield_ro": bitfieldCommand(false),
}

// bitOffset reads an offset, which is multiplied by scale.
func (s *Session) bitOffset(p *parser, text []byte, scale int) int {
	offset, ok := resp.ParseInt(text)
	ok = ok && offset >= 0 && offset < 8*maxStringLimit && s.fitsString(offset*int64(scale)>>3, 1)
	p.require(ok, "ERR bit offset is not an integer or out of range")
	return int(offset) * scale
}

func bitAt(data []byte, offset int) int {
	if offset>>3 >= len(data) {
		return 0
	}
	return int(data[offset>>3] >> (7 - offset&7) & 1)
}

func putBit(data []byte, offset, bit int) {
	shift := 7 - offset&7
	data[offset>>3] = data[offset>>3]&^(1<<shift) | byte(bit)<<shift
}

func setbitCommand(s *Session, args [][]byte) error {
	const errBit = failure("ERR bit is not an integer or out of range")
	key, p := args[1], parser{rest: args[3:]}
	offset, bit := s.bitOffset(&p, args[2], 1), p.atLeast(0, errBit)
	if p.require(bit <= 1, errBit); p.err != nil {
		return p.err
	}
	found := s.findToWrite(key)
	data, err := s.stringIn(found)
	if err != nil {
		return err
	}
	old := bitAt(data, offset)
	if old != bit || offset>>3 >= len(data) {
		putBit(s.editString(found, key, offset>>3+1), offset, bit)
		s.modified(key, eventString, "setbit")
	}
	s.int(old)
	return nil
}

func getbitCommand(s *Session, args [][]byte) error {
	var p parser
	offset := s.bitOffset(&p, args[2], 1)
	if p.err != nil {
		return p.err
	}
	data, err := s.stringIn(s.find(args[1]))
	if err == nil {
		s.int(bitAt(data, offset))
	}
	return err
}

// bitRange turns indexes of bytes, or of bits if the next argument is BIT, into a half-open range of bits.
func (p *parser) bitRange(first, last, length int) (start, end int) {
	if p.more() && p.either("byte", "bit") {
		return clampStringRange(first, last, 8*length)
	}
	start, end = clampStringRange(first, last, length)
	return 8 * start, 8 * end
}

func bitcountCommand(s *Session, args [][]byte) error {
	found := s.find(args[1])
	data, err := s.stringIn(found)
	p := parser{rest: args[2:], err: err}
	start, end := 0, 8*len(data)
	if p.require(!found.Exists() || len(args) != 3 && len(args) <= 5, errSyntax); p.more() && found.Exists() {
		first, last := p.int(), p.int()
		if first < 0 && first > last {
			end = 0
		} else {
			start, end = p.bitRange(first, last, len(data))
		}
	}
	if p.err != nil {
		return p.err
	}
	count := 0
	for ; start < end && start&7 != 0; start++ {
		count += bitAt(data, start)
	}
	if start < end {
		count += countBits(data[start>>3 : end>>3])
		start = end &^ 7
	}
	for ; start < end; start++ {
		count += bitAt(data, start)
	}
	s.int(count)
	return nil
}

func countBits(data []byte) (count int) {
	word := func(data []byte) uint64 { return binary.LittleEndian.Uint64(data) }
	for ; len(data) >= 32; data = data[32:] {
		count += bits.OnesCount64(word(data)) + bits.OnesCount64(word(data[8:])) + bits.OnesCount64(word(data[16:])) + bits.OnesCount64(word(data[24:]))
	}
	for _, b := range data {
		count += bits.OnesCount8(b)
	}
	return count
}

// uniformBlocks are what BITPOS skips when it looks for a 0 and for a 1.
var uniformBlocks = [2][]byte{bytes.Repeat([]byte{0xff}, 256), make([]byte, 256)}

func bitposCommand(s *Session, args [][]byte) error {
	p := parser{rest: args[2:]}
	bit := p.int()
	if p.require(bit == 0 || bit == 1, "ERR The bit argument must be 1 or 0."); p.err != nil {
		return p.err
	}
	found := s.find(args[1])
	if !found.Exists() {
		s.int(-bit)
		return nil
	}
	data, err := s.stringIn(found)
	p.fail(err)
	p.require(len(p.rest) <= 3, errSyntax)
	first, last, hasEnd := 0, -1, len(p.rest) > 1
	if p.more() {
		first = p.int()
	}
	if len(args) == 6 { // Redis looks at the unit before the end
		unit := parser{rest: args[5:]}
		unit.either("byte", "bit")
		p.fail(unit.err)
	}
	if hasEnd {
		last = p.int()
	}
	start, end := p.bitRange(first, last, len(data))
	if p.err != nil {
		return p.err
	}
	position, block := start, uniformBlocks[bit]
	for position < end && bitAt(data, position) != bit {
		if position++; position&7 == 0 {
			rest := data[position>>3 : end>>3]
			for bytes.HasPrefix(rest, block) {
				rest = rest[len(block):]
			}
			for len(rest) > 0 && rest[0] == block[0] {
				rest = rest[1:]
			}
			position = 8 * (end>>3 - len(rest))
		}
	}
	// Without an end, the string counts as padded with zeros.
	if start == end || position == end && (bit == 1 || hasEnd) {
		position = -1
	}
	s.int(position)
	return nil
}

// bitOperations combine an operand, which is no longer than the result, into the result.
var bitOperations = map[string]func(result, operand []byte){
	"and": func(result, operand []byte) {
		mergeBits(result, operand, 0)
		clear(result[len(operand):])
	},
	"or":  func(result, operand []byte) { mergeBits(result, operand, math.MaxUint64) },
	"xor": func(result, operand []byte) { subtle.XORBytes(result, result, operand) },
	"not": func(result, _ []byte) {
		for part := range slices.Chunk(result, len(uniformBlocks[0])) {
			subtle.XORBytes(part, part, uniformBlocks[0])
		}
	},
}

func bitopCommand(s *Session, args [][]byte) error {
	key, p := args[2], parser{rest: args[1:]}
	name := p.word()
	combine, inverts := bitOperations[string(name)], string(name) == "not"
	if combine == nil {
		return errSyntax
	} else if inverts && len(args) != 4 {
		return failure("ERR BITOP NOT must be called with a single source key.")
	}
	var operands [][]byte
	longest := 0
	for _, source := range args[3:] {
		data, err := s.stringIn(s.find(source))
		if err != nil {
			return err
		}
		operands, longest = append(operands, data), max(longest, len(data))
	}
	result := append(append(s.engine.scratch, operands[0]...), make([]byte, longest-len(operands[0]))...)
	for _, operand := range operands[countTrue(!inverts):] {
		combine(result, operand)
	}
	if old := s.findToWrite(key); longest > 0 {
		s.putString(old, key, result, 0)
		s.modified(key, eventString, "set")
	} else if old.Exists() {
		s.remove(key, old)
	}
	s.engine.scratch = reuse(result)
	s.int(longest)
	return nil
}

// mergeBits makes result its AND with operand, or with a mask of all ones its OR, as far as operand goes.
func mergeBits(result, operand []byte, or uint64) {
	merge := func(result, operand []byte) {
		a, b := binary.LittleEndian.Uint64(result), binary.LittleEndian.Uint64(operand)
		binary.LittleEndian.PutUint64(result, a&b|(a|b)&or)
	}
	for ; len(operand) >= 32 && len(result) >= 32; result, operand = result[32:], operand[32:] {
		merge(result, operand)
		merge(result[8:], operand[8:])
		merge(result[16:], operand[16:])
		merge(result[24:], operand[24:])
	}
	for i, b := range operand {
		result[i] = result[i]&b | (result[i]|b)&byte(or)
	}
}
