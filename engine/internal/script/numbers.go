package script

import (
	"math"
	"strconv"
	"strings"

	lua "github.com/yuin/gopher-lua"

	"github.com/ringside-proxy/ringside/internal/resp"
)

// appendNumber spells a number as C's "%.{digits}g" does.
func appendNumber(out []byte, n float64, digits int) []byte {
	switch {
	case n == math.Trunc(n) && math.Abs(n) < 1e14 && (n != 0 || !math.Signbit(n)) && digits >= 14:
		return strconv.AppendInt(out, int64(n), 10)
	case math.IsNaN(n):
		return append(out, "nan"...)
	case math.IsInf(n, 1):
		return append(out, "inf"...)
	case math.IsInf(n, -1):
		return append(out, "-inf"...)
	}
	return strconv.AppendFloat(out, n, 'g', digits, 64)
}

// luaDigits is the precision with which Lua turns a number into a string.
const luaDigits = 14

func toString(value lua.LValue) string {
	switch value := value.(type) {
	case lua.LString:
		return string(value)
	case lua.LNumber:
		return string(appendNumber(make([]byte, 0, 32), float64(value), luaDigits))
	}
	return value.String()
}

func checkString(state *lua.LState, position int) string {
	if !lua.LVCanConvToString(state.Get(position)) {
		state.TypeError(position, lua.LTString)
	}
	return toString(state.Get(position))
}

// toNumber returns a number, or what a string spells.
func toNumber(value lua.LValue) (float64, bool) {
	switch value := value.(type) {
	case lua.LNumber:
		return float64(value), true
	case lua.LString:
		return parseNumber(string(value))
	}
	return 0, false
}

func checkNumber(state *lua.LState, position int) float64 {
	n, ok := toNumber(state.Get(position))
	if !ok {
		state.TypeError(position, lua.LTNumber)
	}
	return n
}

// takingNumbers turns a function's first few arguments into numbers where they spell one. The interpreter's own
// functions refuse such strings, or read them differently.
func takingNumbers(count int, function lua.LGFunction) lua.LGFunction {
	return func(state *lua.LState) int {
		for i := 1; i <= min(count, state.GetTop()); i++ {
			if text, isString := state.Get(i).(lua.LString); isString {
				if n, ok := parseNumber(string(text)); ok {
					state.Replace(i, lua.LNumber(n))
				}
			}
		}
		return function(state)
	}
}

// optionalInt reads an integer that may be given as a string, as arguments of scripts are.
func optionalInt(state *lua.LState, position, absent int) int {
	if state.Get(position) == lua.LNil {
		return absent
	}
	return int(max(min(checkNumber(state, position), math.MaxInt32), math.MinInt32))
}

func tostring(state *lua.LState) int {
	if value := state.CheckAny(1); value.Type() == lua.LTNumber {
		return results(state, lua.LString(toString(value)))
	}
	return results(state, state.ToStringMeta(state.Get(1)))
}

func parseNumber(text string) (float64, bool) {
	if n, ok := resp.ParseInt([]byte(text)); ok {
		return float64(n), true
	}
	text = strings.Trim(text, " \t\n\v\f\r")
	if strings.ContainsAny(text, "xX") && !strings.ContainsAny(text, "pP") {
		text += "p0"
	}
	n, err := strconv.ParseFloat(text, 64)
	return n, (err == nil || math.IsInf(n, 0)) && !strings.Contains(text, "_")
}

func tonumber(state *lua.LState) int {
	value := state.CheckAny(1)
	if base := optionalInt(state, 2, 10); base != 10 {
		if base < 2 || base > 36 {
			state.ArgError(2, "base out of range")
		}
		text := strings.ToLower(strings.TrimSpace(checkString(state, 1)))
		if base == 16 {
			text = strings.TrimPrefix(text, "0x")
		}
		if n, err := strconv.ParseUint(text, base, 64); err == nil {
			return results(state, lua.LNumber(n))
		}
	} else if n, ok := toNumber(value); ok {
		return results(state, lua.LNumber(n))
	}
	return results(state, lua.LNil)
}

// rand48 is the generator of POSIX, so that a seed gives the numbers that it does in Redis.
type rand48 struct{ state uint64 }

func (r *rand48) seed(state *lua.LState) int {
	r.state = uint64(uint32(int64(checkNumber(state, 1))))<<16 | 0x330e
	return 0
}

func (r *rand48) random(state *lua.LState) int {
	r.state = (r.state*0x5deece66d + 0xb) & (1<<48 - 1)
	fraction := float64(r.state>>17%math.MaxInt32) / math.MaxInt32
	if state.GetTop() == 0 {
		return results(state, lua.LNumber(fraction))
	}
	low, high := 1, optionalInt(state, state.GetTop(), 0)
	if state.GetTop() > 1 {
		low = optionalInt(state, 1, 0)
	}
	if low > high {
		state.ArgError(state.GetTop(), "interval is empty")
	}
	return results(state, lua.LNumber(math.Floor(fraction*float64(high-low+1))+float64(low)))
}
