package script

import (
	"crypto/sha1"
	"encoding/hex"
	"fmt"
	"strings"

	lua "github.com/yuin/gopher-lua"

	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// The bits of redis.set_repl's argument.
const (
	replicateToLog = 1 << iota
	replicateToReplicas
)

func (vm *VM) redisLibrary() *lua.LTable {
	library := vm.state.SetFuncs(vm.state.NewTable(), functions{
		"call":               func(state *lua.LState) int { return vm.call(state, true) },
		"pcall":              func(state *lua.LState) int { return vm.call(state, false) },
		"error_reply":        errorReply,
		"status_reply":       statusReply,
		"sha1hex":            vm.sha1hex,
		"setresp":            vm.setresp,
		"set_repl":           vm.setRepl,
		"acl_check_cmd":      checkCommand,
		"replicate_commands": func(state *lua.LState) int { return results(state, lua.LTrue) }, // effects always are
	})
	for name, bits := range map[string]int{
		"REPL_NONE": 0, "REPL_AOF": replicateToLog, "REPL_SLAVE": replicateToReplicas,
		"REPL_REPLICA": replicateToReplicas, "REPL_ALL": replicateToLog | replicateToReplicas,
	} {
		library.RawSetString(name, lua.LNumber(bits))
	}
	vm.addCommonMembers(library)
	return library
}

// addCommonMembers adds what the table "redis" has both in scripts and while a library loads.
func (vm *VM) addCommonMembers(library *lua.LTable) {
	library.RawSetString("log", vm.state.NewFunction(vm.log))
	for level, name := range []string{"LOG_DEBUG", "LOG_VERBOSE", "LOG_NOTICE", "LOG_WARNING"} {
		library.RawSetString(name, lua.LNumber(level))
	}
	var major, minor, patch int
	_, _ = fmt.Sscanf(vm.version, "%d.%d.%d", &major, &minor, &patch) // a missing part is 0
	library.RawSetString("REDIS_VERSION", lua.LString(vm.version))
	library.RawSetString("REDIS_VERSION_NUM", lua.LNumber(major<<16|minor<<8|patch))
}

// errorTable returns an error as scripts see it.
func errorTable(state *lua.LState, text string) *lua.LTable {
	return tableWith(state, "err", lua.LString(text))
}

// raise fails with an error reply, which unlike a Lua error gets no position put before it.
func raise(state *lua.LState, message string) { state.Error(errorTable(state, "ERR "+message), 0) }

func (vm *VM) call(state *lua.LState, raises bool) int {
	var reply lua.LValue
	problem := vm.collectArguments(state)
	if problem != "" {
		reply = errorTable(state, "ERR "+problem)
	} else {
		frame := vm.host.Call(vm.args, vm.protocol)
		vm.spend(state, 8+len(frame)/bytesPerStep)
		reply, raises = readReply(state, frame), raises && resp.IsError(frame)
	}
	if cap(vm.argData) > 1<<20 {
		vm.args, vm.argData = nil, nil
	}
	if raises {
		state.Error(reply, 0)
	}
	return results(state, reply)
}

func (vm *VM) collectArguments(state *lua.LState) (problem string) {
	if state.GetTop() == 0 {
		return "Please specify at least one argument for this redis lib call"
	}
	vm.args, vm.argData = vm.args[:0], vm.argData[:0]
	for i := 1; i <= state.GetTop(); i++ {
		start := len(vm.argData)
		switch value := state.Get(i).(type) {
		case lua.LString:
			if start+len(value) > 2*MaxString {
				return "the command is longer than 1 GiB"
			}
			vm.argData = append(vm.argData, value...)
		case lua.LNumber:
			vm.argData = resp.AppendFloat(vm.argData, float64(value))
		default:
			return "Lua redis lib command arguments must be strings or integers"
		}
		vm.args = append(vm.args, vm.argData[start:len(vm.argData):len(vm.argData)])
	}
	return ""
}

func errorReply(state *lua.LState) int {
	text, ok := state.Get(1).(lua.LString)
	if !ok || state.GetTop() != 1 {
		return results(state, errorTable(state, "ERR wrong number or type of arguments"))
	}
	message := strings.TrimRight(strings.TrimPrefix(string(text), "-"), "\r\n")
	if !strings.Contains(message, " ") {
		message = "ERR " + message
	}
	return results(state, errorTable(state, message))
}

func statusReply(state *lua.LState) int {
	if state.GetTop() != 1 || state.Get(1).Type() != lua.LTString {
		return results(state, errorTable(state, "ERR wrong number or type of arguments"))
	}
	return results(state, tableWith(state, "ok", state.Get(1)))
}

// Digest returns the SHA-1 of a script in hexadecimal, by which EVALSHA names it.
func Digest(source []byte) (digest [2 * sha1.Size]byte) {
	sum := sha1.Sum(source)
	hex.Encode(digest[:], sum[:])
	return digest
}

func (vm *VM) sha1hex(state *lua.LState) int {
	if state.GetTop() != 1 {
		raise(state, "wrong number of arguments")
	}
	text := ""
	if lua.LVCanConvToString(state.Get(1)) {
		text = toString(state.Get(1))
	}
	vm.spend(state, len(text)/bytesPerStep)
	digest := Digest([]byte(text))
	return results(state, lua.LString(digest[:]))
}

func (vm *VM) setresp(state *lua.LState) int {
	if state.GetTop() != 1 {
		raise(state, "redis.setresp() requires one argument.")
	}
	version := lua.LVAsNumber(state.Get(1))
	if version != 2 && version != 3 {
		raise(state, "RESP version must be 2 or 3.")
	}
	vm.protocol = resp.Protocol(version)
	return 0
}

func (vm *VM) setRepl(state *lua.LState) int {
	if state.GetTop() != 1 {
		raise(state, "redis.set_repl() requires one argument.")
	}
	bits := int(lua.LVAsNumber(state.Get(1)))
	if bits&^(replicateToLog|replicateToReplicas) != 0 {
		raise(state, "Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.")
	}
	vm.host.Replicate(bits&replicateToLog != 0, bits&replicateToReplicas != 0)
	return 0
}

// checkCommand is redis.acl_check_cmd. The engine's one user may run every command.
func checkCommand(state *lua.LState) int {
	if command.Find([]byte(checkString(state, 1))) == nil {
		raise(state, "Invalid command passed to redis.acl_check_cmd()")
	}
	return results(state, lua.LTrue)
}

func (vm *VM) log(state *lua.LState) int {
	const longest = 1024
	level, isNumber := state.Get(1).(lua.LNumber)
	switch {
	case state.GetTop() < 2:
		raise(state, "redis.log() requires two arguments or more.")
	case !isNumber:
		raise(state, "First argument must be a number (log level).")
	case level < 0 || level > 3:
		raise(state, "Invalid debug level.")
	}
	var words []string
	for i := 2; i <= state.GetTop(); i++ {
		if word := toString(state.Get(i)); lua.LVCanConvToString(state.Get(i)) {
			words = append(words, word[:min(len(word), longest)])
		}
	}
	message := strings.Join(words, " ")
	vm.host.Log(int(level), message[:min(len(message), longest)])
	return 0
}
