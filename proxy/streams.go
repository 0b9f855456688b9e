package proxy

import (
	"bytes"
	"slices"
	"strconv"

	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// planStreams plans XREAD or XREADGROUP without waiting, as one read of each stream.
func (c *client) planStreams(args [][]byte, keys []int) plan {
	if keys[0]+2*len(keys) != len(args) {
		return c.planAnywhere(withoutBlock(args))
	}
	options := withoutBlock(args[:keys[0]])
	var p plan
	for _, position := range keys {
		frame := commandFrame(append(slices.Clip(options), args[position], args[position+len(keys)])...)
		p.parts = append(p.parts, c.partFor(c.locate(c.db, args[position]), frame))
	}
	protocol := c.protocol
	p.merge = func(out []byte, replies [][]byte) []byte {
		var streams [][]byte
		for _, reply := range replies {
			if n, stream := resp.Elements(reply); n > 0 {
				streams = append(streams, stream)
			}
		}
		switch {
		case len(streams) == 0:
			return protocol.AppendNullArray(out)
		case protocol == resp.RESP3:
			out = protocol.AppendMap(out, len(streams))
		default:
			out = resp.AppendArray(out, len(streams))
		}
		return append(out, bytes.Join(streams, nil)...)
	}
	return p
}

// groupStages runs XREADGROUP across shards. It first reads nothing from each stream, so that a missing group or a
// malformed ID is reported before any entry is handed out.
func groupStages(args [][]byte, keys []int) *stages {
	trial := slices.Clone(args)
	for i := keys[len(keys)-1] + 1; i < len(trial); i++ {
		if string(trial[i]) == ">" || isStreamID(trial[i]) {
			trial[i] = []byte("18446744073709551615-18446744073709551614")
		}
	}
	return &stages{
		read: func(c *client) plan { return c.planStreams(trial, keys) },
		decide: func(t *task, replies [][]byte) func() plan {
			if failure := firstError(replies...); failure != nil {
				return answering(failure)
			}
			return func() plan { return t.planStreams(args, keys) }
		},
	}
}

func isStreamID(id []byte) bool {
	for part := range bytes.SplitSeq(id, []byte("-")) {
		if _, err := strconv.ParseUint(string(part), 10, 64); err != nil {
			return false
		}
	}
	return bytes.Count(id, []byte("-")) <= 1
}

// blockOption returns the position of the value of XREAD's BLOCK option, or 0.
func blockOption(args [][]byte) (position int) {
	for i := 1; i+1 < len(args) && !command.Is(args[i], "streams"); i++ {
		switch {
		case command.Is(args[i], "group"):
			i += 2
		case command.Is(args[i], "block"):
			i++
			position = i
		}
	}
	return position
}

func withoutBlock(args [][]byte) [][]byte {
	for position := blockOption(args); position > 0; position = blockOption(args) {
		args = slices.Concat(args[:position-1], args[position+1:])
	}
	return args
}
