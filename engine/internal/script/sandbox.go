package script

import (
	"math"
	"strings"

	lua "github.com/yuin/gopher-lua"
)

type functions = map[string]lua.LGFunction

// openLibraries builds the globals from a list of what is allowed. The interpreter's own global table, which has
// more, is left unreachable.
func (vm *VM) openLibraries() {
	state := vm.state
	for _, open := range []lua.LGFunction{lua.OpenBase, lua.OpenTable, lua.OpenString, lua.OpenMath, lua.OpenCoroutine} {
		state.Push(state.NewFunction(open))
		state.Call(0, 0)
	}
	vm.sealed = state.NewTable()
	vm.seal(vm.sealed, state.NewTable())
	stock := func(name string) *lua.LTable { return state.GetGlobal(name).(*lua.LTable) }
	original := func(library, name string) lua.LGFunction {
		return stock(library).RawGetString(name).(*lua.LFunction).GFunction
	}

	vm.globals = vm.strictTable(functions{
		"pcall": pcall, "xpcall": xpcall, "tostring": tostring, "tonumber": tonumber, "loadstring": vm.loadstring,
		"next": next, "pairs": vm.pairs(), "unpack": vm.unpackTable, "select": takingNumbers(1, original("_G", "select")), "error": raiseValue,
		"rawset": vm.guarded(rawset), "setmetatable": vm.guarded(original("_G", "setmetatable")),
	})
	for name := range strings.FieldsSeq("assert getmetatable ipairs rawequal rawget type _VERSION") {
		vm.globals.RawSetString(name, state.GetGlobal(name))
	}
	eachPair(stock("math"), func(_, member lua.LValue) {
		if function, ok := member.(*lua.LFunction); ok {
			function.GFunction = takingNumbers(maxStack, function.GFunction)
		}
	})
	stock("math").RawSetString("mod", stock("math").RawGetString("fmod"))
	stock("math").RawSetString("huge", lua.LNumber(math.Inf(1)))
	for name, library := range map[string]*lua.LTable{
		"string": state.SetFuncs(stock("string"), vm.stringFunctions()),
		"math":   state.SetFuncs(stock("math"), functions{"random": vm.random.random, "randomseed": vm.random.seed}),
		"table":  state.SetFuncs(stock("table"), vm.tableFunctions()),
		"coroutine": state.SetFuncs(stock("coroutine"), functions{
			"create": vm.watched(original("coroutine", "create")), "wrap": vm.watched(original("coroutine", "wrap")),
		}),
		"redis": vm.redisLibrary(), "cjson": vm.jsonLibrary(), "cmsgpack": vm.messagePackLibrary(),
		"struct": vm.structLibrary(), "bit": state.SetFuncs(state.NewTable(), bitFunctions),
	} {
		vm.globals.RawSetString(name, vm.view(library))
	}
	// The interpreter makes the string library its own metatable, which would hand scripts the real table.
	stringMeta := tableWith(state, "__index", stock("string"))
	stringMeta.RawSetString("__metatable", vm.sealed)
	for event := range calculations {
		stringMeta.RawSetString(event, state.NewFunction(arithmetic(event)))
	}
	state.SetMetatable(lua.LString(""), stringMeta)
	stock("string").RawSetString("__index", lua.LNil)
	stock("string").RawSetString("dump", lua.LNil)
	vm.environment = vm.view(vm.globals)
	vm.globals.RawSetString("_G", vm.environment)
	vm.openLibraryEnvironment()
}

// strictTable returns a table in which reading a missing name is an error.
func (vm *VM) strictTable(members functions) *lua.LTable {
	table := vm.state.SetFuncs(vm.state.NewTable(), members)
	table.Metatable = tableWith(vm.state, "__index", vm.state.NewFunction(func(state *lua.LState) int {
		state.RaiseError("Script attempted to access nonexistent global variable '%s'", toString(state.Get(2)))
		return 0
	}))
	return table
}

// view returns a table through which contents can be read and not changed.
func (vm *VM) view(contents *lua.LTable) *lua.LTable {
	view := vm.state.CreateTable(0, 0)
	vm.seal(view, contents)
	return view
}

func (vm *VM) seal(view, contents *lua.LTable) {
	meta := tableWith(vm.state, "__index", contents)
	meta.RawSetString("__newindex", vm.state.NewFunction(refuseChange))
	meta.RawSetString("__metatable", vm.sealed)
	view.Metatable, vm.readOnly[view] = meta, true
}

func refuseChange(state *lua.LState) int {
	state.RaiseError("Attempt to modify a readonly table")
	return 0
}

// guarded keeps a function that changes its first argument without asking its metatable from read-only tables.
func (vm *VM) guarded(function lua.LGFunction) lua.LGFunction {
	return func(state *lua.LState) int {
		if vm.readOnly[state.CheckTable(1)] {
			return refuseChange(state)
		}
		return function(state)
	}
}

func rawset(state *lua.LState) int {
	state.RawSet(state.CheckTable(1), state.CheckAny(2), state.CheckAny(3))
	return results(state, state.Get(1))
}

// watched makes the coroutine that a function creates answer to the watchdog.
func (vm *VM) watched(create lua.LGFunction) lua.LGFunction {
	return func(state *lua.LState) int {
		state.CheckFunction(1)
		state.RemoveContext() // or the coroutine would get a context of its own, derived from this one
		defer state.SetContext(&vm.watchdog)
		count := create(state)
		thread := state.Get(-1)
		if wrapper, ok := thread.(*lua.LFunction); ok {
			thread = wrapper.Upvalues[0].Value()
		}
		thread.(*lua.LState).SetContext(&vm.watchdog)
		return count
	}
}

func (vm *VM) loadstring(state *lua.LState) int {
	source := state.CheckString(1)
	vm.spend(state, len(source))
	function, err := vm.compile(state, state.OptString(2, "string"), []byte(source), vm.environment)
	if err != nil {
		return results(state, lua.LNil, lua.LString(err.Error()))
	}
	return results(state, function)
}
