package script

import (
	"errors"
	"slices"
	"strings"

	lua "github.com/yuin/gopher-lua"
)

// Flags are what a script or function declares about itself.
type Flags uint8

// The flags, in the order of flagNames.
const (
	NoWrites Flags = 1 << iota
	AllowOOM
	AllowStale
)

// flagNames ends with two that only matter in a Cluster.
var flagNames = []string{"no-writes", "allow-oom", "allow-stale", "no-cluster", "allow-cross-slot-keys"}

// ParseFlag returns the flag with this name, or 0.
func ParseFlag(name string) Flags {
	if i := slices.Index(flagNames, name); i >= 0 {
		return 1 << i
	}
	return 0
}

// Names lists the flags.
func (f Flags) Names() []string {
	return slices.DeleteFunc(slices.Clone(flagNames), func(name string) bool { return f&ParseFlag(name) == 0 })
}

// Registration is a function that a library offers.
type Registration struct {
	*Function
	Name        string
	Description *string
	Flags       Flags
}

// ErrName is the reply to a library or function name that ValidName refuses.
var ErrName = errors.New("Library names can only contain letters, numbers, or underscores(_) and must be at least one character long") //nolint:staticcheck // Redis's words

// ValidName reports whether a library or function may have this name.
func ValidName(name string) bool {
	return name != "" && !strings.ContainsFunc(name, func(c rune) bool { return c > 'z' || c != '_' && !inNamedClass(byte(c), 'w') })
}

// openLibraryEnvironment makes the globals of libraries. While one loads they are few; later they are those of scripts.
func (vm *VM) openLibraryEnvironment() {
	redis := vm.strictTable(functions{"register_function": vm.register})
	vm.addCommonMembers(redis)
	vm.loadGlobals = vm.strictTable(nil)
	vm.loadGlobals.RawSetString("redis", vm.view(redis))
	vm.libraryEnvironment = vm.view(vm.globals)
	vm.libraryMeta = vm.libraryEnvironment.Metatable.(*lua.LTable)
}

// LoadLibrary runs a library's code and returns the functions that it registers.
func (vm *VM) LoadLibrary(source []byte) (registered []*Registration, _ error) {
	chunk, err := vm.compile(vm.state, "user_function", source, vm.libraryEnvironment)
	if err != nil {
		return nil, errors.New("Error compiling function: " + err.Error())
	}
	vm.registered = &registered
	vm.libraryMeta.RawSetString("__index", vm.loadGlobals)
	vm.state.Push(chunk)
	raised, ok := protectedCall(vm.state, 0, 0, nil)
	vm.libraryMeta.RawSetString("__index", vm.globals)
	if vm.registered = nil; !ok {
		return nil, errors.New("Error registering functions: " + vm.describeError(raised))
	}
	return registered, nil
}

func (vm *VM) register(state *lua.LState) int {
	if vm.registered == nil {
		raise(state, "redis.register_function can only be called on FUNCTION LOAD command")
	}
	r := &Registration{Function: &Function{library: true}}
	switch state.GetTop() {
	case 1:
		r.readNamed(state)
	case 2:
		if !lua.LVCanConvToString(state.Get(1)) {
			raise(state, "first argument to redis.register_function must be a string")
		}
		if r.Name, r.function = toString(state.Get(1)), state.ToFunction(2); r.function == nil {
			raise(state, "second argument to redis.register_function must be a function")
		}
	default:
		raise(state, "wrong number of arguments to redis.register_function")
	}
	if r.name = r.Name; !ValidName(r.Name) {
		raise(state, ErrName.Error())
	}
	if slices.ContainsFunc(*vm.registered, func(other *Registration) bool { return strings.EqualFold(other.Name, r.Name) }) {
		raise(state, "Function already exists in the library")
	}
	*vm.registered = append(*vm.registered, r)
	return 0
}

func (r *Registration) readNamed(state *lua.LState) {
	table, named := state.ToTable(1), false
	if table == nil {
		raise(state, "calling redis.register_function with a single argument is only applicable to Lua table (representing named arguments).")
	}
	eachPair(table, func(key, value lua.LValue) {
		name, text := strings.ToLower(toString(key)), toString(value)
		if (name == "function_name" || name == "description") && !lua.LVCanConvToString(value) {
			raise(state, name+" argument given to redis.register_function must be a string")
		}
		switch name {
		case "function_name":
			r.Name, named = text, true
		case "description":
			r.Description = &text
		case "callback":
			if r.function, _ = value.(*lua.LFunction); r.function == nil {
				raise(state, "callback argument given to redis.register_function must be a function")
			}
		case "flags":
			flags, ok := value.(*lua.LTable)
			if !ok {
				raise(state, "flags argument to redis.register_function must be a table representing function flags")
			}
			for i := 1; i <= flags.Len(); i++ {
				flag := ParseFlag(strings.ToLower(toString(flags.RawGetInt(i))))
				if r.Flags |= flag; flag == 0 {
					raise(state, "unknown flag given")
				}
			}
		default:
			raise(state, "unknown argument given to redis.register_function")
		}
	})
	if !named {
		raise(state, "redis.register_function must get a function name argument")
	} else if r.function == nil {
		raise(state, "redis.register_function must get a callback argument")
	}
}
