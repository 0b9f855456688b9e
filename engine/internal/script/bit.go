package script

import (
	"fmt"
	"math"
	"math/bits"

	lua "github.com/yuin/gopher-lua"
)

// bitFunctions are Lua BitOp: operations on 32 bits whose results are signed.
var bitFunctions = functions{
	"tobit":   unary(func(a uint32) uint32 { return a }),
	"bnot":    unary(func(a uint32) uint32 { return ^a }),
	"bswap":   unary(bits.ReverseBytes32),
	"band":    folding(1, func(a, b uint32) uint32 { return a & b }),
	"bor":     folding(1, func(a, b uint32) uint32 { return a | b }),
	"bxor":    folding(1, func(a, b uint32) uint32 { return a ^ b }),
	"lshift":  folding(2, func(a, b uint32) uint32 { return a << (b & 31) }),
	"rshift":  folding(2, func(a, b uint32) uint32 { return a >> (b & 31) }),
	"arshift": folding(2, func(a, b uint32) uint32 { return uint32(int32(a) >> (b & 31)) }),
	"rol":     folding(2, func(a, b uint32) uint32 { return bits.RotateLeft32(a, int(b&31)) }),
	"ror":     folding(2, func(a, b uint32) uint32 { return bits.RotateLeft32(a, -int(b&31)) }),
	"tohex":   tohex,
}

// checkBits rounds a number and wraps it to 32 bits: adding 2^52+2^51 leaves those at the end of the mantissa.
func checkBits(state *lua.LState, position int) uint32 {
	return uint32(math.Float64bits(checkNumber(state, position) + (1<<52 + 1<<51)))
}

func unary(operation func(uint32) uint32) lua.LGFunction {
	return func(state *lua.LState) int { return results(state, lua.LNumber(int32(operation(checkBits(state, 1))))) }
}

// folding applies an operation from left to right, to at least this many operands.
func folding(least int, operation func(a, b uint32) uint32) lua.LGFunction {
	return func(state *lua.LState) int {
		result := checkBits(state, 1)
		for i := 2; i <= max(state.GetTop(), least); i++ {
			result = operation(result, checkBits(state, i))
		}
		return results(state, lua.LNumber(int32(result)))
	}
}

func tohex(state *lua.LState) int {
	format, digits := "%08x", optionalInt(state, 2, 8)
	if digits < 0 {
		format, digits = "%08X", -digits
	}
	return results(state, lua.LString(fmt.Sprintf(format, checkBits(state, 1))[8-min(digits, 8):]))
}
