package script

import (
	"sort"
	"strings"

	lua "github.com/yuin/gopher-lua"
)

// tableFunctions replace those of the interpreter that are missing, unbounded or differ from Lua's.
func (vm *VM) tableFunctions() functions {
	return functions{
		"concat": vm.tableConcat, "sort": vm.tableSort, "insert": vm.guarded(tableInsert), "remove": tableRemove,
		"maxn": highestIndex, "foreach": forEach(nextPair), "foreachi": forEach(nextElement),
	}
}

func tableInsert(state *lua.LState) int {
	switch table := state.CheckTable(1); state.GetTop() {
	case 2:
		table.Append(state.Get(2))
	case 3:
		table.Insert(int(checkNumber(state, 2)), state.Get(3))
	default:
		state.RaiseError("wrong number of arguments to 'insert'")
	}
	return 0
}

func tableRemove(state *lua.LState) int {
	table := state.CheckTable(1)
	length := table.Len()
	if index := optionalInt(state, 2, length); index >= 1 && index <= length {
		return results(state, table.Remove(index))
	}
	return 0
}

func highestIndex(state *lua.LState) int {
	var highest lua.LNumber
	eachPair(state.CheckTable(1), func(key, _ lua.LValue) {
		n, _ := key.(lua.LNumber)
		highest = max(highest, n)
	})
	return results(state, highest)
}

func (vm *VM) unpackTable(state *lua.LState) int {
	table := state.CheckTable(1)
	first, last := optionalInt(state, 2, 1), optionalInt(state, 3, table.Len())
	for i := first; i <= last; i++ {
		state.Push(table.RawGet(lua.LNumber(i)))
	}
	vm.spend(state, max(last-first, 0))
	return max(last-first+1, 0)
}

// nextPair is Lua's next. The interpreter's skips a pair if table.remove has cut the array short of the key.
func nextPair(table *lua.LTable, key lua.LValue) (_, value lua.LValue) {
	if n, ok := key.(lua.LNumber); ok && n >= 1 && n < MaxSequence && n == lua.LNumber(int(n)) && table.RawGetInt(int(n)) == lua.LNil {
		if length := table.Len(); length == 0 {
			key = lua.LNil
		} else if length < int(n) {
			key = lua.LNumber(length)
		}
	}
	return table.Next(key)
}

func nextElement(table *lua.LTable, key lua.LValue) (_, value lua.LValue) {
	if n, _ := key.(lua.LNumber); int(n) < table.Len() {
		return n + 1, table.RawGetInt(int(n) + 1)
	}
	return lua.LNil, lua.LNil
}

func next(state *lua.LState) int {
	key, value := nextPair(state.CheckTable(1), state.Get(2))
	if key == lua.LNil {
		return results(state, key)
	}
	return results(state, key, value)
}

func (vm *VM) pairs() lua.LGFunction {
	step := vm.state.NewFunction(next)
	return func(state *lua.LState) int { return results(state, step, state.CheckTable(1), lua.LNil) }
}

// forEach calls a function for each pair that step finds, until that returns something.
func forEach(step func(table *lua.LTable, key lua.LValue) (_, value lua.LValue)) lua.LGFunction {
	return func(state *lua.LState) int {
		table, visit := state.CheckTable(1), state.CheckFunction(2)
		for key, value := step(table, lua.LNil); key != lua.LNil; key, value = step(table, key) {
			results(state, visit, key, value)
			if state.Call(2, 1); state.Get(-1) != lua.LNil {
				return 1
			}
			state.Pop(1)
		}
		return 0
	}
}

func (vm *VM) tableConcat(state *lua.LState) int {
	table, separator := state.CheckTable(1), ""
	if state.Get(2) != lua.LNil {
		separator = checkString(state, 2)
	}
	var joined strings.Builder
	for i, last := optionalInt(state, 3, 1), optionalInt(state, 4, table.Len()); i <= last; i++ {
		element := table.RawGetInt(i)
		if !lua.LVCanConvToString(element) {
			state.RaiseError("invalid value (%s) at index %d in table for 'concat'", element.Type(), i)
		}
		text := toString(element)
		vm.grow(state, joined.Len()+len(text)+len(separator), len(text)+len(separator))
		if joined.WriteString(text); i < last {
			joined.WriteString(separator)
		}
	}
	return results(state, lua.LString(joined.String()))
}

func (vm *VM) tableSort(state *lua.LState) int {
	table, less := state.CheckTable(1), state.OptFunction(2, nil)
	elements := make([]lua.LValue, table.Len())
	for i := range elements {
		elements[i] = table.RawGetInt(i + 1)
	}
	sort.Slice(elements, func(i, j int) bool {
		if vm.spend(state, 1); less == nil {
			return state.LessThan(elements[i], elements[j])
		}
		results(state, less, elements[i], elements[j])
		state.Call(2, 1)
		defer state.Pop(1)
		return state.ToBool(-1)
	})
	for i, element := range elements {
		table.RawSetInt(i+1, element)
	}
	return 0
}
