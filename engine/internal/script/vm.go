// Package script runs Lua 5.1 as Redis does: with its libraries, its conversions to and from RESP, and read-only
// globals. A script reaches no file, process or network, and whatever it does, the host is polled and can stop it.
package script

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	lua "github.com/yuin/gopher-lua"

	"github.com/ringside-proxy/ringside/internal/resp"
)

// Limits of a script.
const (
	MaxSource = 16 << 20
	MaxString = 512 << 20
	// MaxSequence is the length up to which a table works as an array. The interpreter fills an array up to the
	// highest integer key below this, so it also bounds what one assignment can allocate.
	MaxSequence = 1 << 22

	maxCallDepth = 8000
	maxStack     = 1 << 18 // values
	maxNesting   = 1000    // of tables that are converted
	// pollInterval is the work between two polls, in instructions or the like.
	pollInterval = 64
	bytesPerStep = 256
)

// Host is what a running script reaches.
type Host interface {
	// Call runs a command and returns its reply, which need only last until the next call.
	Call(args [][]byte, protocol resp.Protocol) []byte
	// Poll is called many times a millisecond. An error, which must start with a code, ends the script.
	Poll() error
	// Replicate says where the effects of later calls go.
	Replicate(toLog, toReplicas bool)
	// Log takes a message at one of Redis's four levels, from 0 for debugging.
	Log(level int, message string)
}

// VM runs one script at a time.
type VM struct {
	host     Host
	version  string
	state    *lua.LState
	watchdog watchdog
	protocol resp.Protocol // of the replies that the script sees

	globals     *lua.LTable // what the read-only environments show
	environment *lua.LTable
	readOnly    map[*lua.LTable]bool
	sealed      *lua.LTable  // what getmetatable returns for them
	operators   []lua.LValue // in the order of operatorNames
	locate      *lua.LFunction
	where       string // of the error that ended the script

	libraryEnvironment, libraryMeta, loadGlobals *lua.LTable
	registered                                   *[]*Registration // while a library loads

	args    [][]byte
	argData []byte
	random  rand48
}

func init() { lua.MaxArrayIndex = MaxSequence }

// New returns a VM that tells scripts that it is this version of Redis.
func New(host Host, version string) *VM {
	vm := &VM{host: host, version: version, readOnly: map[*lua.LTable]bool{}}
	vm.state = lua.NewState(lua.Options{
		SkipOpenLibs: true, MinimizeStackMemory: true, CallStackSize: maxCallDepth,
		RegistrySize: 512, RegistryGrowStep: 2048, RegistryMaxSize: maxStack,
	})
	vm.random.state = rand.Uint64()
	vm.watchdog = watchdog{Context: context.Background(), host: host}
	vm.operators, vm.locate = vm.newOperators(), vm.state.NewFunction(vm.locateError)
	vm.openLibraries()
	vm.state.SetContext(&vm.watchdog)
	return vm
}

// watchdog is a context only because the interpreter asks for Done before each instruction, which is the one
// way to get control from it.
type watchdog struct {
	context.Context
	host Host
	work int
	err  error // once set, every instruction fails, so pcall cannot keep a script alive
}

var closedChannel = func() chan struct{} {
	closed := make(chan struct{})
	close(closed)
	return closed
}()

func (w *watchdog) Err() error { return w.err }

func (w *watchdog) Done() <-chan struct{} {
	if w.work++; w.work >= pollInterval && w.poll() {
		return closedChannel
	}
	return nil
}

func (w *watchdog) poll() (stopped bool) {
	if w.err == nil {
		if w.err = w.host.Poll(); w.err == nil {
			w.work = 0
		}
	}
	return w.err != nil
}

// spend accounts for work that a library function does, and raises an error if the script has been stopped.
func (vm *VM) spend(state *lua.LState, work int) {
	if vm.watchdog.work += work; vm.watchdog.work >= pollInterval && vm.watchdog.poll() {
		state.RaiseError("%v", vm.watchdog.err)
	}
}

// grow is called before a string of this size in all is made, of which added bytes are new.
func (vm *VM) grow(state *lua.LState, size, added int) {
	if size > MaxString || size < 0 {
		state.RaiseError("resulting string too large: the limit is 512 MiB")
	}
	vm.spend(state, 1+added/bytesPerStep)
}

// Function is a compiled script, or a function of a library.
type Function struct {
	function *lua.LFunction
	name     string
	library  bool // it takes the keys and arguments as parameters, not as globals
}

// Compile compiles the body of an EVAL, whose errors will mention this name.
func (vm *VM) Compile(name string, source []byte) (*Function, error) {
	function, err := vm.compile(vm.state, "user_script", source, vm.environment)
	return &Function{function: function, name: name}, err
}

// Run appends a function's reply, or the error that ends it.
func (vm *VM) Run(out []byte, f *Function, keys, args [][]byte, protocol resp.Protocol) []byte {
	state := vm.state
	vm.protocol, vm.watchdog.work, vm.watchdog.err, vm.where = resp.RESP2, 0, nil, ""
	keyTable, argTable := stringTable(state, keys), stringTable(state, args)
	parameters := 0
	if state.Push(f.function); f.library {
		vm.setArguments(lua.LNil, lua.LNil)
		state.Push(keyTable)
		state.Push(argTable)
		parameters = 2
	} else {
		vm.setArguments(keyTable, argTable)
		// Removing the globals costs a tenth of a short script's time, so it is done only to free much memory.
		if len(keys)+len(args) > 64 || slices.ContainsFunc(args, func(arg []byte) bool { return len(arg) > 16<<10 }) {
			defer vm.setArguments(lua.LNil, lua.LNil)
		}
	}
	result, ok := protectedCall(state, parameters, 1, vm.locate)
	if ok {
		result = state.Get(-1)
		state.Pop(1)
		reply := replyWriter{vm: vm, protocol: protocol, out: out, limit: len(out) + 2*MaxString}
		if reply.write(result, 0); reply.err == nil {
			return reply.out
		}
		return resp.AppendError(out, reply.err.Error())
	}
	return resp.AppendError(out, vm.describeError(result)+" script: "+f.name+vm.where+".")
}

func (vm *VM) setArguments(keys, args lua.LValue) {
	vm.globals.RawSetString("KEYS", keys)
	vm.globals.RawSetString("ARGV", args)
}

func stringTable(state *lua.LState, texts [][]byte) *lua.LTable {
	table := state.CreateTable(len(texts), 0)
	for i, text := range texts {
		table.RawSetInt(i+1, lua.LString(text))
	}
	return table
}

// locateError notes the line that an error comes from, while the stack is still there.
func (vm *VM) locateError(state *lua.LState) int {
	for level := range 4 {
		frame, ok := state.GetStack(level)
		if !ok {
			break
		}
		if _, err := state.GetInfo("Sl", frame, lua.LNil); err == nil && frame.CurrentLine > 0 {
			vm.where = ", on @" + frame.Source + ":" + strconv.Itoa(frame.CurrentLine)
			break
		}
	}
	return 1
}

func (vm *VM) describeError(raised lua.LValue) string {
	if vm.watchdog.err != nil {
		return vm.watchdog.err.Error()
	}
	if text, ok := stringField(raised, "err"); ok {
		return text
	} else if raised.Type() == lua.LTTable {
		return "ERR unknown error"
	}
	return "ERR " + strings.Replace(toString(raised), "call a non-function object", "call a nil value or other non-function", 1)
}

func stringField(value lua.LValue, name string) (string, bool) {
	table, ok := value.(*lua.LTable)
	if !ok {
		return "", false
	}
	text, ok := table.RawGetString(name).(lua.LString)
	return string(text), ok
}

func tableWith(state *lua.LState, name string, value lua.LValue) *lua.LTable {
	table := state.CreateTable(0, 1)
	table.RawSetString(name, value)
	return table
}

// results pushes what a library function returns, and returns how many.
func results(state *lua.LState, values ...lua.LValue) int {
	for _, value := range values {
		state.Push(value)
	}
	return len(values)
}
