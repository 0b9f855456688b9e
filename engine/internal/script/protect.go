package script

import (
	"errors"
	"reflect"
	"unsafe"

	lua "github.com/yuin/gopher-lua"
)

// When an error is raised, gopher-lua 1.1.2 closes either every upvalue or, under a message handler, none. After the
// first, a surviving function and its closures no longer share their variables; after the second, a closure that
// outlives the failed call reads another's. It exports no way to close just those of the frames that are unwound, so
// this file reaches in. TestErrorsKeepClosuresIntact shows whether a later version still needs that.

//go:linkname closeUpvalues github.com/yuin/gopher-lua.(*LState).closeUpvalues
func closeUpvalues(state *lua.LState, from int)

var handlerFlagOffset, registryOffset, topOffset = func() (_, _, _ uintptr) {
	flag, hasFlag := reflect.TypeFor[lua.LState]().FieldByName("hasErrorFunc")
	registry, _ := reflect.TypeFor[lua.LState]().FieldByName("reg")
	top, hasTop := registry.Type.Elem().FieldByName("top")
	if !hasFlag || !hasTop || flag.Type.Kind() != reflect.Bool || top.Type.Kind() != reflect.Int {
		panic("script: gopher-lua's state has changed its layout")
	}
	return flag.Offset, registry.Offset, top.Offset
}()

// protectedCall calls the function that lies on the stack under its arguments. If it fails, the result is what
// handler, which may be nil, makes of the error.
func protectedCall(state *lua.LState, arguments, returns int, handler *lua.LFunction) (raised lua.LValue, ok bool) {
	underHandler := (*bool)(unsafe.Add(unsafe.Pointer(state), handlerFlagOffset))
	registry := *(*unsafe.Pointer)(unsafe.Add(unsafe.Pointer(state), registryOffset))
	base, outer := *(*int)(unsafe.Add(registry, topOffset))-arguments-1, *underHandler

	// PCall's own way to run a handler fails on a full stack, so the handler is run from a frame of ours.
	guard := lua.LFunction{IsG: true, Env: state.Env, GFunction: func(state *lua.LState) int {
		defer func() {
			if cause := recover(); cause != nil {
				defer closeUpvalues(state, base)
				if failure, ok := cause.(*lua.ApiError); ok && handler != nil {
					results(state, handler, failure.Object)
					state.Call(1, 1)
					failure.Object = state.Get(-1)
				}
				panic(cause)
			}
		}()
		state.Call(arguments, returns)
		return state.GetTop()
	}}
	*underHandler = true
	state.Insert(&guard, state.GetTop()-arguments)
	err := state.PCall(arguments+1, returns, nil)
	*underHandler = outer
	if err == nil {
		return nil, true
	}
	var failure *lua.ApiError
	errors.As(err, &failure) // PCall returns no other
	return failure.Object, false
}

// pcall is Lua's, except that as in Redis an error reply is caught as its text.
func pcall(state *lua.LState) int {
	state.CheckAny(1)
	raised, ok := protectedCall(state, state.GetTop()-1, lua.MultRet, nil)
	if text, isReply := stringField(raised, "err"); isReply {
		raised = lua.LString(text)
	}
	return protectedResults(state, raised, ok)
}

func xpcall(state *lua.LState) int {
	handler := state.CheckFunction(2)
	state.SetTop(1)
	raised, ok := protectedCall(state, 0, lua.MultRet, handler)
	return protectedResults(state, raised, ok)
}

func protectedResults(state *lua.LState, raised lua.LValue, ok bool) int {
	if !ok {
		return results(state, lua.LFalse, raised)
	}
	state.Insert(lua.LTrue, 1)
	return state.GetTop()
}

// raiseValue is Lua's error, which puts a position before a number as before a string.
func raiseValue(state *lua.LState) int {
	value, level := state.Get(1), optionalInt(state, 2, 1)
	if value.Type() == lua.LTNumber && level > 0 {
		value = lua.LString(toString(value))
	}
	state.Error(value, level)
	return 0
}
