package script

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	lua "github.com/yuin/gopher-lua"
)

// jsonCodec is the library cjson. Strings are bytes to it, which rules out encoding/json.
type jsonCodec struct {
	vm   *VM
	null lua.LValue

	encodeDepth, decodeDepth, precision int
	sparseRatio, sparseSafe             int
	convertSparse, keepBuffer           int // switches are 0 or 1
	encodeInvalid, decodeInvalid        int // encodeInvalid is 2 to write null
}

func (vm *VM) jsonLibrary() *lua.LTable {
	c := &jsonCodec{
		vm: vm, null: vm.state.NewUserData(), encodeDepth: maxNesting, decodeDepth: maxNesting, precision: luaDigits,
		sparseRatio: 2, sparseSafe: 10, keepBuffer: 1, decodeInvalid: 1,
	}
	library := vm.state.SetFuncs(vm.state.NewTable(), functions{
		"encode": c.encode, "decode": c.decode,
		"encode_max_depth":        func(s *lua.LState) int { return numberOption(s, 1, &c.encodeDepth, 1, 10*maxNesting) },
		"decode_max_depth":        func(s *lua.LState) int { return numberOption(s, 1, &c.decodeDepth, 1, 10*maxNesting) },
		"encode_number_precision": func(s *lua.LState) int { return numberOption(s, 1, &c.precision, 1, luaDigits) },
		"encode_keep_buffer":      func(s *lua.LState) int { return switchOption(s, &c.keepBuffer) },
		"encode_invalid_numbers":  func(s *lua.LState) int { return switchOption(s, &c.encodeInvalid) },
		"decode_invalid_numbers":  func(s *lua.LState) int { return switchOption(s, &c.decodeInvalid) },
		"encode_sparse_array": func(s *lua.LState) int {
			s.SetTop(3)
			return switchOption(s, &c.convertSparse) + numberOption(s, 2, &c.sparseRatio, 0, math.MaxInt32) +
				numberOption(s, 3, &c.sparseSafe, 0, math.MaxInt32)
		},
	})
	library.RawSetString("null", c.null)
	return library
}

// numberOption sets an option from an argument, if that is given, and returns the option.
func numberOption(state *lua.LState, argument int, option *int, low, high int) int {
	value := optionalInt(state, argument, *option)
	if value < low || value > high {
		state.ArgError(argument, fmt.Sprintf("expected integer between %d and %d", low, high))
	}
	*option = value
	return results(state, lua.LNumber(value))
}

func switchOption(state *lua.LState, option *int) int {
	if given := state.Get(1); given != lua.LNil {
		value, known := map[string]int{"off": 0, "false": 0, "on": 1, "true": 1, "null": 2}[given.String()]
		if !known {
			state.ArgError(1, "invalid option")
		}
		*option = value
	}
	return results(state, []lua.LValue{lua.LFalse, lua.LTrue, lua.LString("null")}[*option])
}

func (c *jsonCodec) encode(state *lua.LState) int {
	if state.GetTop() != 1 {
		state.ArgError(1, "expected 1 argument")
	}
	return results(state, lua.LString(c.appendValue(state, make([]byte, 0, 256), state.Get(1), 0)))
}

func (c *jsonCodec) appendValue(state *lua.LState, out []byte, value lua.LValue, depth int) []byte {
	switch value := value.(type) {
	case lua.LString:
		return c.appendString(state, out, string(value))
	case lua.LNumber:
		if n := float64(value); math.IsInf(n, 0) || math.IsNaN(n) {
			switch c.encodeInvalid {
			case 0:
				state.RaiseError("Cannot serialise number: must not be NaN or Inf")
			case 2:
				return append(out, "null"...)
			}
		}
		return appendNumber(out, float64(value), c.precision)
	case lua.LBool:
		return strconv.AppendBool(out, bool(value))
	case *lua.LTable:
		if depth++; depth > c.encodeDepth {
			state.RaiseError("Cannot serialise, excessive nesting (%d)", depth)
		}
		return c.appendTable(state, out, value, depth)
	}
	if value != lua.LNil && value != c.null {
		state.RaiseError("Cannot serialise %s: type not supported", value.Type())
	}
	return append(out, "null"...)
}

func (c *jsonCodec) appendTable(state *lua.LState, out []byte, table *lua.LTable, depth int) []byte {
	count, length := shapeOf(table)
	if c.sparseRatio > 0 && length > count*c.sparseRatio && length > c.sparseSafe {
		if length = 0; c.convertSparse == 0 {
			state.RaiseError("Cannot serialise table: excessively sparse array")
		}
	}
	if length > 0 {
		for i, separator := 1, byte('['); i <= length; i, separator = i+1, ',' {
			c.vm.grow(state, len(out), 0)
			out = c.appendValue(state, append(out, separator), table.RawGetInt(i), depth)
		}
		return append(out, ']')
	}
	out = append(out, '{')
	eachPair(table, func(key, value lua.LValue) {
		if !lua.LVCanConvToString(key) {
			state.RaiseError("Cannot serialise %s: table key must be a number or string", key.Type())
		}
		out = append(c.appendValue(state, append(c.appendString(state, out, toString(key)), ':'), value, depth), ',')
	})
	return append(out[:len(out)-min(count, 1)], '}')
}

const jsonEscaped, jsonEscapes = "\"\\/\b\f\n\r\t", "\"\\/bfnrt"

func (c *jsonCodec) appendString(state *lua.LState, out []byte, text string) []byte {
	c.vm.grow(state, len(out)+len(text), len(text))
	out = append(out, '"')
	for _, b := range []byte(text) {
		if b >= ' ' && b != '"' && b != '\\' && b != '/' && b != 0x7f {
			out = append(out, b)
		} else if i := strings.IndexByte(jsonEscaped, b); i >= 0 {
			out = append(out, '\\', jsonEscapes[i])
		} else {
			c.vm.grow(state, len(out), 0)
			out = fmt.Appendf(out, `\u%04x`, b)
		}
	}
	return append(out, '"')
}

type jsonReader struct {
	*jsonCodec
	state      *lua.LState
	text, rest string
}

func (c *jsonCodec) decode(state *lua.LState) int {
	r := jsonReader{jsonCodec: c, state: state, text: checkString(state, 1)}
	r.rest = r.text
	value := r.value(0)
	if r.skipSpace(); r.rest != "" {
		r.fail("the end")
	}
	return results(state, value)
}

func (r *jsonReader) fail(expected string) {
	found := "invalid token"
	if r.rest == "" {
		found = "T_END"
	}
	r.state.RaiseError("Expected %s but found %s at character %d", expected, found, len(r.text)-len(r.rest)+1)
}

func (r *jsonReader) skipSpace() {
	for r.rest != "" && (r.rest[0] == ' ' || r.rest[0] == '\t' || r.rest[0] == '\n' || r.rest[0] == '\r') {
		r.rest = r.rest[1:]
	}
}

func (r *jsonReader) accept(token string) (found bool) {
	r.skipSpace()
	r.rest, found = strings.CutPrefix(r.rest, token)
	return found
}

func (r *jsonReader) value(depth int) lua.LValue {
	r.vm.spend(r.state, 1)
	switch {
	case r.accept(`"`):
		return r.string()
	case r.accept("{"):
		return r.table(depth+1, "}", "comma or object end")
	case r.accept("["):
		return r.table(depth+1, "]", "comma or array end")
	case r.accept("true"):
		return lua.LTrue
	case r.accept("false"):
		return lua.LFalse
	case r.accept("null"):
		return r.null
	}
	token := r.rest
	if end := strings.IndexAny(token, ",]} \t\r\n"); end >= 0 {
		token = token[:end]
	}
	n, ok := parseNumber(token)
	if !ok || token[0] == '.' || r.decodeInvalid == 0 && (token[0] == '+' || strings.ContainsAny(token, "xXnN")) {
		r.fail("value")
	}
	r.rest = r.rest[len(token):]
	return lua.LNumber(n)
}

func (r *jsonReader) table(depth int, end, expected string) lua.LValue {
	if depth > r.decodeDepth {
		r.state.RaiseError("Found too many nested data structures (%d) at character %d", depth, len(r.text)-len(r.rest))
	}
	const room = 4 // or the first element would make room for 32
	elements, pairs := room, 0
	if end == "}" {
		elements, pairs = 0, room
	}
	table := r.state.CreateTable(elements, pairs)
	for i := 1; !r.accept(end); i++ {
		if i > 1 && !r.accept(",") {
			r.fail(expected)
		}
		if end == "]" {
			table.RawSetInt(i, r.value(depth))
			continue
		}
		if !r.accept(`"`) {
			r.fail("object key string")
		}
		key := r.string()
		if !r.accept(":") {
			r.fail("colon")
		}
		table.RawSet(key, r.value(depth))
	}
	return table
}

// string reads from after the opening quote.
func (r *jsonReader) string() lua.LString {
	var unescaped []byte
	for {
		end := strings.IndexAny(r.rest, `"\`)
		if end < 0 || r.rest[end:] == `\` {
			r.fail("the end of a string")
		}
		plain := r.rest[:end]
		if r.rest = r.rest[end:]; r.rest[0] == '"' {
			if r.rest = r.rest[1:]; unescaped == nil {
				return lua.LString(plain)
			}
			return lua.LString(append(unescaped, plain...))
		}
		unescaped = append(unescaped, plain...)
		if i := strings.IndexByte(jsonEscapes, r.rest[1]); i >= 0 {
			unescaped, r.rest = append(unescaped, jsonEscaped[i]), r.rest[2:]
			continue
		}
		code := r.codeUnit()
		if utf16.IsSurrogate(code) {
			if code = utf16.DecodeRune(code, r.codeUnit()); code == utf8.RuneError {
				r.fail("a pair of surrogates")
			}
		}
		unescaped = utf8.AppendRune(unescaped, code)
	}
}

func (r *jsonReader) codeUnit() rune {
	digits, escaped := strings.CutPrefix(r.rest, `\u`)
	code, err := strconv.ParseUint(digits[:min(4, len(digits))], 16, 16)
	if !escaped || len(digits) < 4 || err != nil {
		r.fail("an escape code")
	}
	r.rest = digits[4:]
	return rune(code)
}
