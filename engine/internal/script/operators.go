package script

import (
	"math"
	"strings"

	lua "github.com/yuin/gopher-lua"
)

// The local variables that hold the operators which rewritten code calls. No script can spell them.
const (
	concatName = "(concat)"
	moduloName = "(modulo)"
	boundName  = "(bound)"
	popName    = "(pop)"
	spreadName = "(spread)"
)

var operatorNames = []string{concatName, moduloName, boundName, popName, spreadName}

func (vm *VM) newOperators() (operators []lua.LValue) {
	for _, operator := range []lua.LGFunction{vm.concatenate, arithmetic("__mod"), loopBound, tableRemove, spread} {
		operators = append(operators, vm.state.NewFunction(operator))
	}
	return operators
}

// concatenate is the operator "..", for any number of operands.
func (vm *VM) concatenate(state *lua.LState) int {
	for top := state.GetTop(); top > 1; top = state.GetTop() {
		first, size := top+1, 0
		for first > 1 && lua.LVCanConvToString(state.Get(first-1)) {
			first--
			text, _ := state.Get(first).(lua.LString)
			size += max(len(text), 8)
		}
		if first < top {
			vm.grow(state, size, size)
			var joined strings.Builder
			joined.Grow(size)
			for i := first; i <= top; i++ {
				joined.WriteString(toString(state.Get(i)))
			}
			state.SetTop(first - 1)
			state.Push(lua.LString(joined.String()))
			continue
		}
		left, right := state.Get(top-1), state.Get(top)
		method := state.GetMetaField(left, "__concat")
		if method == lua.LNil {
			method = state.GetMetaField(right, "__concat")
		}
		if method == lua.LNil {
			if lua.LVCanConvToString(left) {
				left = right
			}
			state.RaiseError("attempt to concatenate a %s value", left.Type())
		}
		state.Insert(method, top-1)
		state.Call(2, 1)
	}
	return 1
}

// calculations are the arithmetic operators, by the names of their metamethods.
var calculations = map[string]func(a, b float64) float64{
	"__add": func(a, b float64) float64 { return a + b },
	"__sub": func(a, b float64) float64 { return a - b },
	"__mul": func(a, b float64) float64 { return a * b },
	"__div": func(a, b float64) float64 { return a / b },
	"__mod": func(a, b float64) float64 { return a - float64(math.Floor(a/b)*b) },
	"__pow": math.Pow,
	"__unm": func(a, _ float64) float64 { return -a },
}

// arithmetic returns an operator that reads strings as Lua does. The interpreter would take "010" for octal.
func arithmetic(event string) lua.LGFunction {
	calculate := calculations[event]
	return func(state *lua.LState) int {
		left, right := state.Get(1), state.Get(-1)
		a, leftIsNumber := toNumber(left)
		b, rightIsNumber := toNumber(right)
		if leftIsNumber && rightIsNumber {
			return results(state, lua.LNumber(calculate(a, b)))
		}
		for _, operand := range []lua.LValue{left, right} {
			if method := state.GetMetaField(operand, event); method != lua.LNil && operand.Type() != lua.LTString {
				state.Insert(method, 1)
				state.Call(state.GetTop()-1, 1)
				return 1
			}
		}
		if leftIsNumber {
			left = right
		}
		state.RaiseError("attempt to perform arithmetic on a %s value", left.Type())
		return 0
	}
}

// loopBound returns the start, limit or step of a for loop as a number.
func loopBound(state *lua.LState) int {
	n, ok := toNumber(state.Get(1))
	if !ok {
		state.RaiseError("'for' initial value, limit and step must be numbers")
	}
	return results(state, lua.LNumber(n))
}

// spread takes a table, an index and values, and returns the table with the values from that index on.
func spread(state *lua.LState) int {
	table, first := state.CheckTable(1), state.CheckInt(2)
	for i := range state.GetTop() - 2 {
		table.RawSetInt(first+i, state.Get(3+i))
	}
	return results(state, table)
}
