package script

import (
	"encoding/binary"
	"math"

	lua "github.com/yuin/gopher-lua"
)

// The first bytes of MessagePack's formats. Where one comes in several widths, the wider follow in order.
const (
	packFixMap   = 0x80
	packFixArray = 0x90
	packFixStr   = 0xa0
	packNil      = 0xc0
	packFalse    = 0xc2
	packTrue     = 0xc3
	packBin8     = 0xc4
	packFloat32  = 0xca
	packFloat64  = 0xcb
	packUint8    = 0xcc
	packInt8     = 0xd0
	packStr8     = 0xd9
	packArray16  = 0xdc
	packMap16    = 0xde
	packNegative = 0xe0

	// maxPackDepth is the depth at which cmsgpack writes nil for a table, which ends cycles.
	maxPackDepth = 16
)

func (vm *VM) messagePackLibrary() *lua.LTable {
	return vm.state.SetFuncs(vm.state.NewTable(), functions{
		"pack":       vm.pack,
		"unpack":     func(state *lua.LState) int { return vm.unpack(state, math.MaxInt, 0) - 1 },
		"unpack_one": func(state *lua.LState) int { return vm.unpack(state, 1, optionalInt(state, 2, 0)) },
		"unpack_limit": func(state *lua.LState) int {
			return vm.unpack(state, optionalInt(state, 2, -1), optionalInt(state, 3, 0))
		},
	})
}

func (vm *VM) pack(state *lua.LState) int {
	if state.GetTop() == 0 {
		state.ArgError(0, "MessagePack pack needs input.")
	}
	var out []byte
	for i := 1; i <= state.GetTop(); i++ {
		out = vm.appendPacked(state, out, state.Get(i), 0)
	}
	return results(state, lua.LString(out))
}

// appendSized appends the narrowest format that holds bits of n. First is the format that is 1<<least bytes wide.
func appendSized(out []byte, first byte, least int, n uint64, fits func(bits int) bool) []byte {
	width := least
	for width < 3 && !fits(8<<width) {
		width++
	}
	var raw [8]byte
	binary.BigEndian.PutUint64(raw[:], n)
	return append(append(out, first+byte(width-least)), raw[8-1<<width:]...)
}

// appendCount appends a number or length in a fixed format if it is below limit, and else in a sized one.
func appendCount(out []byte, n, limit uint64, fixed, sized byte, least int) []byte {
	if n < limit {
		return append(out, fixed|byte(n))
	}
	return appendSized(out, sized, least, n, func(bits int) bool { return n>>bits == 0 })
}

func (vm *VM) appendPacked(state *lua.LState, out []byte, value lua.LValue, depth int) []byte {
	vm.grow(state, len(out), 0)
	switch value := value.(type) {
	case lua.LString:
		vm.grow(state, len(out)+len(value), len(value))
		return append(appendCount(out, uint64(len(value)), 32, packFixStr, packStr8, 0), value...)
	case lua.LBool:
		if value {
			return append(out, packTrue)
		}
		return append(out, packFalse)
	case lua.LNumber:
		return appendPackedNumber(out, float64(value))
	case *lua.LTable:
		if depth == maxPackDepth {
			break
		}
		count, highest := shapeOf(value)
		if count == highest {
			out = appendCount(out, uint64(count), 16, packFixArray, packArray16, 1)
			for i := range count {
				out = vm.appendPacked(state, out, value.RawGetInt(i+1), depth+1)
			}
			return out
		}
		out = appendCount(out, uint64(count), 16, packFixMap, packMap16, 1)
		eachPair(value, func(key, element lua.LValue) {
			out = vm.appendPacked(state, vm.appendPacked(state, out, key, depth+1), element, depth+1)
		})
		return out
	}
	return append(out, packNil)
}

func appendPackedNumber(out []byte, number float64) []byte {
	switch n := toInteger(number); {
	case float64(n) != number && float64(float32(number)) == number:
		return binary.BigEndian.AppendUint32(append(out, packFloat32), math.Float32bits(float32(number)))
	case float64(n) != number:
		return binary.BigEndian.AppendUint64(append(out, packFloat64), math.Float64bits(number))
	case n >= 0:
		return appendCount(out, uint64(n), 128, 0, packUint8, 0)
	case n >= -32:
		return append(out, byte(n))
	default:
		return appendSized(out, packInt8, 0, uint64(n), func(bits int) bool { return n>>(bits-1) == -1 })
	}
}

// unpack returns the offset to go on from, or -1 at the end, and up to limit values.
func (vm *VM) unpack(state *lua.LState, limit, offset int) int {
	text := checkString(state, 1)
	if offset < 0 || limit < 0 {
		state.RaiseError("Invalid request to unpack with offset of %d and limit of %d.", offset, limit)
	} else if offset > len(text) {
		state.RaiseError("Start offset %d greater than input length %d.", offset, len(text))
	}
	r := packReader{vm, state, text[offset:]}
	state.SetTop(1)
	for ; limit > 0 && r.rest != ""; limit-- {
		state.Push(r.value(0))
	}
	if offset = len(text) - len(r.rest); r.rest == "" {
		offset = -1
	}
	state.Replace(1, lua.LNumber(offset))
	return state.GetTop()
}

type packReader struct {
	vm    *VM
	state *lua.LState
	rest  string
}

func (r *packReader) take(n uint64) (taken string) {
	if n > uint64(len(r.rest)) {
		r.state.RaiseError("Missing bytes in input.")
	}
	taken, r.rest = r.rest[:n], r.rest[n:]
	return taken
}

// unsigned reads a number of 1<<width bytes.
func (r *packReader) unsigned(width byte) (n uint64) {
	for _, b := range []byte(r.take(1 << width)) {
		n = n<<8 | uint64(b)
	}
	return n
}

func (r *packReader) value(depth int) lua.LValue {
	r.vm.spend(r.state, 1)
	switch format := r.take(1)[0]; {
	case format < packFixMap || format >= packNegative:
		return lua.LNumber(int8(format))
	case format < packFixStr:
		return r.table(uint64(format&15), format < packFixArray, depth)
	case format < packNil:
		return lua.LString(r.take(uint64(format - packFixStr)))
	case format == packNil:
		return lua.LNil
	case format == packFalse || format == packTrue:
		return lua.LBool(format == packTrue)
	case format-packBin8 < 3:
		return lua.LString(r.take(r.unsigned(format - packBin8)))
	case format-packStr8 < 3:
		return lua.LString(r.take(r.unsigned(format - packStr8)))
	case format == packFloat32:
		return lua.LNumber(math.Float32frombits(uint32(r.unsigned(2))))
	case format == packFloat64:
		return lua.LNumber(math.Float64frombits(r.unsigned(3)))
	case format-packUint8 < 4:
		return lua.LNumber(r.unsigned(format - packUint8))
	case format-packInt8 < 4:
		unused := 64 - 8<<(format-packInt8)
		return lua.LNumber(int64(r.unsigned(format-packInt8)) << unused >> unused)
	case format >= packArray16:
		return r.table(r.unsigned(1+format&1), format >= packMap16, depth)
	}
	r.state.RaiseError("Bad data format in input.")
	return nil
}

func (r *packReader) table(count uint64, isMap bool, depth int) lua.LValue {
	if depth == maxNesting {
		r.state.RaiseError("Bad data format in input: it is nested too deeply.")
	}
	elements, pairs := int(min(count, 64)), 0 // the count may be false
	if isMap {
		elements, pairs = 0, elements
	}
	table := r.state.CreateTable(elements, pairs)
	for i := range int(count) {
		if isMap {
			r.state.RawSet(table, r.value(depth+1), r.value(depth+1))
		} else {
			table.RawSetInt(i+1, r.value(depth+1))
		}
	}
	return table
}
