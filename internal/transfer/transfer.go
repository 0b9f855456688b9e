// Package transfer copies a value between servers with ordinary commands. DUMP
// and RESTORE are faster, but a server refuses the dumps of a newer one, and
// either command stalls its server for as long as the whole value takes.
//
// A kind is a reply of TYPE. Nothing here sets a key's time to live, or deletes
// what the destination held.
package transfer

import (
	"slices"

	"github.com/ringside-proxy/ringside/internal/resp"
)

// piece is the most arguments that carry elements in one command. It is even,
// and well under the 8,000 that a Lua script can pass to one call.
const piece = 2000

// Supported reports whether values of a kind can be copied: all but a module's.
func Supported(kind string) bool { return ReadCommand(kind, nil) != nil }

// ReadCommand returns the one command that reads a whole value, or nil if the
// kind is not Supported. The times to live of a hash's fields are not read.
func ReadCommand(kind string, key []byte) [][]byte {
	switch kind {
	case "string":
		return command("GET", key)
	case "list":
		return command("LRANGE", key, "0", "-1")
	case "set":
		return command("SMEMBERS", key)
	case "zset":
		return command("ZRANGE", key, "0", "-1", "WITHSCORES")
	case "hash":
		return command("HGETALL", key)
	case "stream":
		return streamCommand("XINFO", "STREAM", key, "FULL", "COUNT", "0")
	}
	return nil
}

// WriteCommands returns the commands that build, at a key that does not exist,
// the value in the reply to ReadCommand. The reply may be RESP2 or RESP3.
func WriteCommands(kind string, key []byte, reply resp.Value) [][][]byte {
	switch {
	case reply.IsNull() || reply.Err() != nil:
		return nil
	case kind == "string":
		return [][][]byte{{[]byte("SET"), key, reply.Bytes}}
	case kind == "stream":
		w := newStreamWriter(key, fullStream(reply), true)
		return slices.Concat(w.begin(), w.entries(reply.Field("entries").Items), w.end())
	}
	return addElements(kind, key, flatten(nil, reply))
}

var addCommands = map[string]string{"list": "RPUSH", "set": "SADD", "zset": "ZADD", "hash": "HMSET"}

func addElements(kind string, key []byte, elements [][]byte) (commands [][][]byte) {
	if kind == "zset" {
		for pair := range slices.Chunk(elements, 2) {
			slices.Reverse(pair) // replies put the member first, and ZADD the score
		}
	}
	for part := range slices.Chunk(elements, piece) {
		commands = append(commands, append(command(addCommands[kind], key), part...))
	}
	return commands
}

func flatten(elements [][]byte, reply resp.Value) [][]byte {
	for _, item := range reply.Items {
		if item.Kind == resp.Array {
			elements = flatten(elements, item)
		} else {
			elements = append(elements, item.Bytes)
		}
	}
	return elements
}

func command(name string, key []byte, args ...string) [][]byte {
	words := append(make([][]byte, 0, 2+len(args)), []byte(name), key)
	for _, arg := range args {
		words = append(words, []byte(arg))
	}
	return words
}

func streamCommand(name, subcommand string, key []byte, args ...string) [][]byte {
	return append([][]byte{[]byte(name)}, command(subcommand, key, args...)...)
}
