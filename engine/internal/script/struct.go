package script

import (
	"math"
	"strings"

	lua "github.com/yuin/gopher-lua"
)

// structLibrary converts between values and C's layouts, with the sizes of a 64-bit little-endian machine.
func (vm *VM) structLibrary() *lua.LTable {
	return vm.state.SetFuncs(vm.state.NewTable(), functions{"pack": vm.structPack, "unpack": vm.structUnpack, "size": vm.structSize})
}

// layout steps through a format.
type layout struct {
	vm        *VM
	state     *lua.LState
	rest      string
	bigEndian bool
	alignment int

	kind byte // of the current field
	size int
}

func (vm *VM) newLayout(state *lua.LState) *layout {
	return &layout{vm: vm, state: state, rest: checkString(state, 1), alignment: 1}
}

// next moves to the next field, and reports whether there is one.
func (l *layout) next() bool {
	for l.rest != "" {
		l.vm.spend(l.state, 1)
		l.kind, l.rest = l.rest[0], l.rest[1:]
		switch l.kind {
		case ' ':
			continue
		case '<', '>', '=':
			l.bigEndian = l.kind == '>'
			continue
		case '!':
			if l.alignment = l.number(8); l.alignment&(l.alignment-1) != 0 || l.alignment == 0 {
				l.state.RaiseError("alignment %d is not a power of 2", l.alignment)
			}
			continue
		case 'i', 'I':
			if l.size = l.number(4); l.size > 32 {
				l.state.RaiseError("integral size %d is larger than limit of 32", l.size)
			}
		case 'c':
			l.size = l.number(1)
		default:
			i := strings.IndexByte("sbBxhHflLTd", l.kind)
			if i < 0 {
				l.state.ArgError(1, "invalid format option '"+string(l.kind)+"'")
			}
			l.size = int("01112248888"[i] - '0')
		}
		return true
	}
	return false
}

func (l *layout) number(absent int) (n int) {
	digits := l.rest[:len(l.rest)-len(strings.TrimLeft(l.rest, "0123456789"))]
	if l.rest = l.rest[len(digits):]; digits == "" {
		return absent
	}
	for _, digit := range digits {
		if n = 10*n + int(digit-'0'); n > MaxString {
			l.state.RaiseError("integral size overflow")
		}
	}
	return n
}

// padding returns the bytes to skip before the current field, if it would start at offset.
func (l *layout) padding(offset int) int {
	if l.size == 0 || l.kind == 'c' {
		return 0
	}
	return -offset & (min(l.size, l.alignment) - 1)
}

// shift returns the significance in bits of the current field's byte i.
func (l *layout) shift(i int) int {
	if l.bigEndian {
		i = l.size - 1 - i
	}
	return 8 * i
}

func (vm *VM) structPack(state *lua.LState) int {
	var out []byte
	for l, argument := vm.newLayout(state), 2; l.next(); argument++ {
		out = append(out, make([]byte, l.padding(len(out)))...)
		var bits uint64
		switch l.kind {
		case 'c', 's':
			text := checkString(state, argument)
			if len(text) < l.size {
				state.ArgError(argument, "string too short")
			} else if l.size > 0 {
				text = text[:l.size]
			}
			vm.grow(state, len(out)+len(text), len(text))
			if out = append(out, text...); l.kind == 's' {
				out = append(out, 0)
			}
			continue
		case 'x':
			argument--
		case 'f':
			bits = uint64(math.Float32bits(float32(checkNumber(state, argument))))
		case 'd':
			bits = math.Float64bits(checkNumber(state, argument))
		default:
			bits = toUnsigned(checkNumber(state, argument))
		}
		for i := range l.size {
			out = append(out, byte(bits>>l.shift(i)))
		}
	}
	return results(state, lua.LString(out))
}

func (vm *VM) structUnpack(state *lua.LState) int {
	l, data, offset := vm.newLayout(state), checkString(state, 2), optionalInt(state, 3, 1)-1
	if offset < 0 {
		state.ArgError(3, "offset must be 1 or greater")
	}
	for state.SetTop(0); l.next(); offset += l.size {
		if offset += l.padding(offset); l.kind == 'c' && l.size == 0 {
			if state.Get(-1).Type() != lua.LTNumber {
				state.RaiseError("format 'c0' needs a previous size")
			}
			l.size = optionalInt(state, -1, 0)
			state.Pop(1)
		}
		if l.size < 0 || offset+l.size > len(data) {
			state.ArgError(2, "data string too short")
		}
		switch l.kind {
		case 'x':
		case 'c':
			state.Push(lua.LString(data[offset : offset+l.size]))
		case 's':
			text, _, ended := strings.Cut(data[offset:], "\x00")
			if l.size = len(text) + 1; !ended {
				state.RaiseError("unfinished string in data")
			}
			state.Push(lua.LString(text))
		default:
			state.Push(l.readNumber(data[offset:]))
		}
	}
	state.Push(lua.LNumber(offset + 1))
	return state.GetTop()
}

func (l *layout) readNumber(data string) lua.LNumber {
	var bits uint64
	for i := range l.size {
		bits |= uint64(data[i]) << l.shift(i)
	}
	switch unused := max(64-8*l.size, 0); {
	case l.kind == 'f':
		return lua.LNumber(math.Float32frombits(uint32(bits)))
	case l.kind == 'd':
		return lua.LNumber(math.Float64frombits(bits))
	case l.kind >= 'a':
		return lua.LNumber(int64(bits) << unused >> unused)
	}
	return lua.LNumber(bits)
}

func (vm *VM) structSize(state *lua.LState) int {
	size := 0
	for l := vm.newLayout(state); l.next(); size += l.padding(size) + l.size {
		if l.size == 0 && (l.kind == 's' || l.kind == 'c') {
			state.ArgError(1, "options 's' and 'c0' have no fixed size")
		}
	}
	return results(state, lua.LNumber(size))
}
