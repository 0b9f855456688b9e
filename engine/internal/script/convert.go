package script

import (
	"bytes"
	"errors"
	"strconv"
	"strings"

	lua "github.com/yuin/gopher-lua"

	"github.com/ringside-proxy/ringside/internal/resp"
)

// readReply turns one of the engine's own replies, which are well formed, into Lua.
func readReply(state *lua.LState, frame []byte) lua.LValue {
	value, _ := readFrame(state, frame)
	return value
}

func readFrame(state *lua.LState, frames []byte) (value lua.LValue, rest []byte) {
	end := bytes.IndexByte(frames, '\r')
	kind, line, rest := resp.Kind(frames[0]), frames[1:end], frames[end+2:]
	n, _ := resp.ParseInt(line)
	switch kind {
	case resp.Integer:
		return lua.LNumber(n), rest
	case resp.Simple:
		return tableWith(state, "ok", lua.LString(line)), rest
	case resp.Error:
		return errorTable(state, string(line)), rest
	case resp.Null:
		return lua.LNil, rest
	case resp.Boolean:
		return lua.LBool(line[0] == 't'), rest
	case resp.Double:
		number, _ := strconv.ParseFloat(string(line), 64)
		return tableWith(state, "double", lua.LNumber(number)), rest
	case resp.Verbatim:
		text := tableWith(state, "format", lua.LString(rest[:3]))
		text.RawSetString("string", lua.LString(rest[4:n]))
		return tableWith(state, "verbatim_string", text), rest[n+2:]
	case resp.Map, resp.Set:
		table := state.CreateTable(0, int(n))
		for range n {
			var key lua.LValue
			key, rest = readFrame(state, rest)
			if value = lua.LTrue; kind == resp.Map {
				value, rest = readFrame(state, rest)
			}
			table.RawSet(key, value)
		}
		if kind == resp.Map {
			return tableWith(state, "map", table), rest
		}
		return tableWith(state, "set", table), rest
	}
	if n < 0 {
		return lua.LFalse, rest
	} else if kind == resp.Bulk {
		return lua.LString(rest[:n]), rest[n+2:]
	}
	table := state.CreateTable(int(n), 0)
	for i := range int(n) {
		value, rest = readFrame(state, rest)
		table.RawSetInt(i+1, value)
	}
	return table, rest
}

// replyWriter turns what a script returns into RESP.
type replyWriter struct {
	vm       *VM
	protocol resp.Protocol
	out      []byte
	limit    int
	err      error
}

// maxReplyDepth leaves the reply within what package resp decodes, inside a transaction too.
const maxReplyDepth = resp.MaxDepth - 8

func (w *replyWriter) write(value lua.LValue, depth int) {
	// Tables can share their parts, so a small value can stand for an endless reply.
	if w.vm.watchdog.Done() != nil {
		w.err = w.vm.watchdog.err
	} else if len(w.out) > w.limit {
		w.err = errors.New("ERR the script's reply would be longer than 1 GiB")
	}
	if w.err != nil {
		return
	}
	switch value := value.(type) {
	case lua.LString:
		w.out = resp.AppendBulkString(w.out, string(value))
	case lua.LNumber:
		w.out = resp.AppendInt(w.out, toInteger(float64(value)))
	case lua.LBool:
		if w.vm.protocol == resp.RESP3 {
			w.out = w.protocol.AppendBool(w.out, bool(value))
		} else if value {
			w.out = resp.AppendInt(w.out, 1)
		} else {
			w.out = w.protocol.AppendNull(w.out)
		}
	case *lua.LTable:
		if depth >= maxReplyDepth {
			w.out = resp.AppendError(w.out, "ERR reached lua stack limit")
		} else if !w.writeTagged(value, depth) {
			length := 0
			for value.RawGetInt(length+1) != lua.LNil {
				length++
			}
			w.out = resp.AppendArray(w.out, length)
			for i := 1; i <= length && w.err == nil; i++ {
				w.write(value.RawGetInt(i), depth+1)
			}
		}
	default:
		w.out = w.protocol.AppendNull(w.out)
	}
}

// writeTagged writes a table such as {ok=...} that stands for another type than an array, if it is one.
func (w *replyWriter) writeTagged(table *lua.LTable, depth int) bool {
	verbatim := table.RawGetString("verbatim_string")
	format, hasFormat := stringField(verbatim, "format")
	if text, ok := stringField(table, "err"); ok {
		w.out = resp.AppendError(w.out, strings.TrimPrefix(text, "-"))
	} else if text, ok := stringField(table, "ok"); ok {
		w.out = resp.AppendSimple(w.out, text)
	} else if number, ok := table.RawGetString("double").(lua.LNumber); ok {
		w.out = w.protocol.AppendDouble(w.out, float64(number))
	} else if digits, ok := stringField(table, "big_number"); ok {
		start, line := len(w.out), resp.AppendSimple(nil, digits)
		if w.protocol == resp.RESP3 {
			w.out = append(w.out, line...)
			w.out[start] = byte(resp.BigNumber)
		} else {
			w.out = resp.AppendBulk(w.out, resp.Payload(line))
		}
	} else if text, ok := stringField(verbatim, "string"); ok && hasFormat {
		if w.out = w.protocol.AppendVerbatim(w.out, text); w.protocol == resp.RESP3 {
			copy(w.out[len(w.out)-len("txt:\r\n")-len(text):][:3], format+"   ")
		}
	} else if pairs, ok := table.RawGetString("map").(*lua.LTable); ok {
		w.out = w.protocol.AppendMap(w.out, countPairs(pairs))
		eachPair(pairs, func(key, value lua.LValue) { w.write(key, depth+1); w.write(value, depth+1) })
	} else if members, ok := table.RawGetString("set").(*lua.LTable); ok {
		w.out = w.protocol.AppendSet(w.out, countPairs(members))
		eachPair(members, func(key, _ lua.LValue) { w.write(key, depth+1) })
	} else {
		return false
	}
	return true
}

// eachPair visits a table's pairs in the order of Lua's next, which unlike ForEach is the same each time.
func eachPair(table *lua.LTable, visit func(key, value lua.LValue)) {
	for key, value := table.Next(lua.LNil); key != lua.LNil; key, value = table.Next(key) {
		visit(key, value)
	}
}

func countPairs(table *lua.LTable) (count int) {
	eachPair(table, func(_, _ lua.LValue) { count++ })
	return count
}

// shapeOf returns how many pairs a table has, and its highest key if all are positive integers, or else -1.
func shapeOf(table *lua.LTable) (count, highest int) {
	eachPair(table, func(key, _ lua.LValue) {
		if n, _ := key.(lua.LNumber); highest >= 0 && n >= 1 && n == lua.LNumber(int32(n)) {
			highest = max(highest, int(n))
		} else {
			highest = -1
		}
		count++
	})
	return count, highest
}
