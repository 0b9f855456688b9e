package script

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strings"

	lua "github.com/yuin/gopher-lua"
)

// stringFunctions replace those of the interpreter that are unbounded, cannot be stopped or differ from Lua's.
func (vm *VM) stringFunctions() functions {
	return functions{
		"rep": vm.repeat, "format": vm.format, "upper": vm.shiftCase('a', 'A'), "lower": vm.shiftCase('A', 'a'),
		"sub": substring, "find": vm.find(true), "match": vm.find(false), "gmatch": vm.gmatch, "gfind": vm.gmatch, "gsub": vm.gsub,
		"byte": byteValues, "char": fromByteValues, "reverse": vm.reverse,
		"len": func(state *lua.LState) int { return results(state, lua.LNumber(len(checkString(state, 1)))) },
	}
}

func (vm *VM) repeat(state *lua.LState) int {
	text := checkString(state, 1)
	checkNumber(state, 2)
	count := max(optionalInt(state, 2, 0), 0)
	size := int(min(int64(len(text))*int64(count), MaxString+1))
	vm.grow(state, size, size)
	return results(state, lua.LString(strings.Repeat(text, count)))
}

func (vm *VM) shiftCase(from, to byte) lua.LGFunction {
	return func(state *lua.LState) int {
		text := []byte(checkString(state, 1))
		vm.grow(state, len(text), len(text))
		for i, c := range text {
			if c-from < 26 {
				text[i] = c - from + to
			}
		}
		return results(state, lua.LString(text))
	}
}

// position reads an index from 1 into text, which counts from the end if negative.
func position(state *lua.LState, argument, absent int, text string) int {
	index := optionalInt(state, argument, absent)
	if index < 0 {
		index += len(text) + 1
	}
	return max(index, 0)
}

// between returns the part of text from one position to another, both included.
func between(text string, first, last int) string {
	end := min(last, len(text))
	return text[min(max(first-1, 0), end):end]
}

func substring(state *lua.LState) int {
	text := checkString(state, 1)
	checkNumber(state, 2)
	return results(state, lua.LString(between(text, position(state, 2, 1, text), position(state, 3, -1, text))))
}

func byteValues(state *lua.LState) int {
	text := checkString(state, 1)
	first := position(state, 2, 1, text)
	text = between(text, first, position(state, 3, first, text))
	for _, c := range []byte(text) {
		state.Push(lua.LNumber(c))
	}
	return len(text)
}

func fromByteValues(state *lua.LState) int {
	text := make([]byte, state.GetTop())
	for i := range text {
		n := toInteger(checkNumber(state, i+1))
		if text[i] = byte(n); int64(text[i]) != n {
			state.ArgError(i+1, "invalid value")
		}
	}
	return results(state, lua.LString(text))
}

func (vm *VM) reverse(state *lua.LState) int {
	text := []byte(checkString(state, 1))
	vm.grow(state, len(text), len(text))
	slices.Reverse(text)
	return results(state, lua.LString(text))
}

func (vm *VM) format(state *lua.LState) int {
	var out []byte
	rest := checkString(state, 1)
	for argument := 1; ; {
		plain, directive, found := strings.Cut(rest, "%")
		if out = append(out, plain...); !found {
			return results(state, lua.LString(out))
		}
		if strings.HasPrefix(directive, "%") {
			out, rest = append(out, '%'), directive[1:]
			continue
		}
		afterFlags := strings.TrimLeft(directive, "-+ #0")
		rest = strings.TrimLeft(afterFlags, "0123456789.")
		width, precision, _ := strings.Cut(afterFlags[:len(afterFlags)-len(rest)], ".")
		if rest == "" || len(width) > 2 || len(precision) > 2 || strings.Contains(precision, ".") || len(directive)-len(afterFlags) > 5 {
			state.RaiseError("invalid format (width or precision too long)")
		}
		argument++
		before := len(out)
		out = appendDirective(state, out, "%"+directive[:len(directive)-len(rest)], rest[0], argument)
		vm.grow(state, len(out), len(out)-before)
		rest = rest[1:]
	}
}

// appendDirective formats one argument. Modifiers is the directive without its verb.
func appendDirective(state *lua.LState, out []byte, modifiers string, verb byte, argument int) []byte {
	switch verb {
	case 'd', 'i':
		return fmt.Appendf(out, modifiers+"d", toInteger(checkNumber(state, argument)))
	case 'u', 'o', 'x', 'X':
		return fmt.Appendf(out, modifiers+strings.Replace(string(verb), "u", "d", 1), toUnsigned(checkNumber(state, argument)))
	case 'c':
		start := len(out)
		out = fmt.Appendf(out, modifiers+"c", 'x')
		out[start+bytes.IndexByte(out[start:], 'x')] = byte(toInteger(checkNumber(state, argument)))
		return out
	case 'e', 'E', 'f', 'g', 'G':
		n := checkNumber(state, argument)
		if math.IsInf(n, 0) || math.IsNaN(n) {
			return appendNumber(out, n, luaDigits)
		}
		if !strings.Contains(modifiers, ".") {
			modifiers += ".6"
		}
		return fmt.Appendf(out, modifiers+string(verb), n)
	case 's':
		// Go pads and cuts by runes, so it is given one stand-in for each byte.
		const longest = 100
		text := checkString(state, argument)
		if len(text) >= longest && !strings.Contains(modifiers, ".") {
			return append(out, text...)
		}
		layout := fmt.Sprintf(strings.Replace(modifiers, "%0", "%", 1)+"s", strings.Repeat("x", min(len(text), longest)))
		kept := strings.Count(layout, "x")
		return append(out, strings.Replace(layout, strings.Repeat("x", kept), text[:kept], 1)...)
	case 'q':
		return append(append(append(out, '"'), quoter.Replace(checkString(state, argument))...), '"')
	}
	state.RaiseError("invalid option '%%%c' to 'format'", verb)
	return nil
}

var quoter = strings.NewReplacer(`"`, `\"`, `\`, `\\`, "\n", "\\\n", "\r", `\r`, "\x00", `\000`)

// toInteger converts as C does on x86, where a number out of range becomes the least integer.
func toInteger(n float64) int64 {
	if n >= -(1<<63) && n < 1<<63 {
		return int64(n)
	}
	return math.MinInt64
}

func toUnsigned(n float64) uint64 {
	if n >= 1<<63 && n < 1<<64 {
		return uint64(n)
	}
	return uint64(toInteger(n))
}

func (vm *VM) find(wantPositions bool) lua.LGFunction {
	return func(state *lua.LState) int {
		m := vm.newMatcher(state)
		from := min(max(position(state, 3, 1, m.text)-1, 0), len(m.text))
		if wantPositions && (state.ToBool(4) || !strings.ContainsAny(m.pattern, "^$*+?.([%-")) {
			vm.spend(state, len(m.text)/bytesPerStep)
			if at := strings.Index(m.text[from:], m.pattern); at >= 0 {
				return results(state, lua.LNumber(from+at+1), lua.LNumber(from+at+len(m.pattern)))
			}
			return results(state, lua.LNil)
		}
		m.pattern, m.anchored = strings.CutPrefix(m.pattern, "^")
		start, end := m.search(from)
		switch {
		case end < 0:
			return results(state, lua.LNil)
		case !wantPositions:
			return m.pushCaptures(start, end)
		}
		if results(state, lua.LNumber(start+1), lua.LNumber(end)); len(m.captures) == 0 {
			return 2
		}
		return 2 + m.pushCaptures(start, end)
	}
}

func (vm *VM) gmatch(state *lua.LState) int {
	m, from := vm.newMatcher(state), 0
	return results(state, state.NewFunction(func(state *lua.LState) int {
		m.state = state
		start, end := m.search(from)
		if end < 0 {
			return 0
		}
		from = max(end, start+1)
		return m.pushCaptures(start, end)
	}))
}

func (vm *VM) gsub(state *lua.LState) int {
	m, replacement := vm.newMatcher(state), state.Get(3)
	if kind := replacement.Type(); kind != lua.LTFunction && kind != lua.LTTable && !lua.LVCanConvToString(replacement) {
		state.ArgError(3, "string/function/table expected")
	}
	m.pattern, m.anchored = strings.CutPrefix(m.pattern, "^")
	var out []byte
	copied, count := 0, 0
	for from, limit := 0, optionalInt(state, 4, math.MaxInt32); count < limit && (count == 0 || !m.anchored); count++ {
		start, end := m.search(from)
		if end < 0 {
			break
		}
		out = m.appendReplacement(append(out, m.text[copied:start]...), replacement, start, end)
		copied, from = end, max(end, start+1)
	}
	vm.grow(state, len(out)+len(m.text)-copied, len(m.text))
	return results(state, lua.LString(append(out, m.text[copied:]...)), lua.LNumber(count))
}

func (m *matcher) appendReplacement(out []byte, replacement lua.LValue, start, end int) []byte {
	add := func(text string) {
		m.vm.grow(m.state, len(out)+len(text), len(text))
		out = append(out, text...)
	}
	var value lua.LValue
	switch replacement.Type() {
	case lua.LTFunction:
		m.state.Push(replacement)
		m.state.Call(m.pushCaptures(start, end), 1)
		value = m.state.Get(-1)
		m.state.Pop(1)
	case lua.LTTable:
		value = m.state.GetTable(replacement, m.capture(0, start, end))
	default:
		for template := toString(replacement); template != ""; template = template[min(1, len(template)):] {
			var plain string
			plain, template, _ = strings.Cut(template, "%")
			switch add(plain); {
			case template == "":
			case template[0] == '0':
				add(m.text[start:end])
			case template[0]-'1' < 9:
				add(toString(m.capture(int(template[0]-'1'), start, end)))
			default:
				add(template[:1])
			}
		}
		return out
	}
	if lua.LVIsFalse(value) {
		value = lua.LString(m.text[start:end])
	} else if !lua.LVCanConvToString(value) {
		m.state.RaiseError("invalid replacement value (a %s)", value.Type())
	}
	add(toString(value))
	return out
}
