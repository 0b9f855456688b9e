package command

import (
	"strings"

	"github.com/ringside-proxy/ringside/internal/glob"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// Reply appends the answer to a call of COMMAND that has passed Check.
func Reply(out []byte, p resp.Protocol, args [][]byte) []byte {
	if len(args) == 1 {
		return appendEveryInfo(out, p)
	}
	rest := args[2:]
	switch subcommand := strings.ToLower(string(args[1])); subcommand {
	case "count":
		return resp.AppendInt(out, int64(len(redisCommands)+len(bloomCommands)))
	case "info":
		if len(rest) == 0 {
			return appendEveryInfo(out, p)
		}
		out = resp.AppendArray(out, len(rest))
		for _, name := range rest {
			if spec := Named(string(name)); spec != nil {
				out = spec.appendInfo(out, p)
			} else {
				out = p.AppendNull(out)
			}
		}
		return out
	case "list":
		return appendList(out, rest)
	case "getkeys", "getkeysandflags":
		return appendKeys(out, p, rest, subcommand == "getkeysandflags")
	case "docs":
		// The table holds no prose. On an error, redis-cli falls back to its own help.
		return resp.AppendError(out, "ERR COMMAND DOCS is not available; see https://redis.io/commands")
	}
	help := []string{"COMMAND [COUNT | INFO name... | LIST [FILTERBY kind value] | GETKEYS call... | GETKEYSANDFLAGS call...]"}
	return appendNames(out, resp.RESP2, help)
}

func appendEveryInfo(out []byte, p resp.Protocol) []byte {
	out = resp.AppendArray(out, len(redisCommands)+len(bloomCommands))
	for _, spec := range all {
		if spec.Parent == nil {
			out = spec.appendInfo(out, p)
		}
	}
	return out
}

func appendList(out []byte, filter [][]byte) []byte {
	keep := func(*Spec) bool { return true }
	switch {
	case len(filter) == 0:
	case len(filter) != 3 || !Is(filter[0], "filterby"):
		return resp.AppendError(out, "ERR syntax error")
	case Is(filter[1], "module"):
		keep = func(*Spec) bool { return false }
	case Is(filter[1], "aclcat"):
		category, _ := ParseCategory(string(filter[2]))
		keep = func(s *Spec) bool { return s.Categories.Has(category) }
	case Is(filter[1], "pattern"):
		pattern := []byte(strings.ToLower(string(filter[2])))
		keep = func(s *Spec) bool { return glob.Match(pattern, []byte(s.Name)) }
	default:
		return resp.AppendError(out, "ERR syntax error")
	}
	return resp.AppendStrings(out, Names(keep)...)
}

// Names lists the commands and subcommands that keep accepts.
func Names(keep func(*Spec) bool) []string {
	var names []string
	for _, spec := range all {
		if keep(spec) {
			names = append(names, spec.Name)
		}
	}
	return names
}

func appendKeys(out []byte, p resp.Protocol, call [][]byte, withFlags bool) []byte {
	spec := Lookup(call)
	switch {
	case spec == nil:
		return resp.AppendError(out, "ERR Invalid command specified")
	case len(spec.KeySpecs) == 0 || spec.KeySpecs[0].Flags.Has(KeyNotKey):
		return resp.AppendError(out, "ERR The command has no key arguments")
	case !spec.Accepts(len(call)):
		return resp.AppendError(out, "ERR Invalid number of arguments specified for command")
	}
	var keys []byte
	count := 0
	spec.EachKey(call, func(position int, flags KeyFlags) {
		count++
		if withFlags {
			keys = appendNames(resp.AppendBulk(resp.AppendArray(keys, 2), call[position]), p, (flags &^ KeyVariableFlags).Names())
		} else {
			keys = resp.AppendBulk(keys, call[position])
		}
	})
	if count == 0 && !spec.Flags.Has(NoMandatoryKeys) {
		return resp.AppendError(out, "ERR Invalid arguments specified for command")
	}
	return append(resp.AppendArray(out, count), keys...)
}
