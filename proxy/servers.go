package proxy

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/ringside-proxy/ringside/internal/resp"
)

// This file has the commands that administer servers, and so run once on each.

// onEveryServer returns a part for one shard of each server.
func (c *client) onEveryServer(frame []byte) (parts []part) {
	r, seen := c.worker.routing, map[string]bool{}
	for _, position := range c.everyPosition() {
		if position >= 0 && r.shards[position] != nil {
			identity := identityOf(r.shards[position])
			if seen[identity] {
				continue
			}
			seen[identity] = true
		}
		parts = append(parts, c.partFor(target{position, noSlot}, frame))
	}
	return parts
}

func onServers(merge func(out []byte, replies [][]byte) []byte) func(*client, [][]byte, bool) plan {
	return func(c *client, args [][]byte, _ bool) plan {
		return plan{parts: c.onEveryServer(commandFrame(args...)), merge: merge}
	}
}

func (c *client) planEveryServer(args [][]byte, inExec bool) plan {
	return onServers(mergeFirst)(c, args, inExec)
}

func mergeAnySuccess(out []byte, replies [][]byte) []byte {
	return append(out, replies[max(slices.IndexFunc(replies, func(reply []byte) bool { return !resp.IsError(reply) }), 0)]...)
}

func mergeLeast(out []byte, replies [][]byte) []byte {
	return append(out, slices.MinFunc(replies, func(a, b []byte) int { return cmp.Compare(integerOf(a), integerOf(b)) })...)
}

func appendFrames(out []byte, frames [][]byte) []byte {
	return append(resp.AppendArray(out, len(frames)), bytes.Join(frames, nil)...)
}

func allElements(replies [][]byte) (elements [][]byte) {
	for _, reply := range replies {
		elements = append(elements, elementsOf(reply)...)
	}
	return elements
}

func mergeLists(out []byte, replies [][]byte) []byte { return appendFrames(out, allElements(replies)) }

// changeFunctions waits while a reshard makes its last copies, which include the functions.
func (c *client) changeFunctions(args [][]byte, inExec bool) plan {
	c.sawHeld = c.sawHeld || c.worker.routing.holding
	return c.planEveryServer(args, inExec)
}

// deleteLibrary succeeds if any shard had the library, since the others get one only when it is called.
func (c *client) deleteLibrary(args [][]byte, inExec bool) plan {
	return plan{parts: c.changeFunctions(args, inExec).parts, tolerant: true, merge: func(out []byte, replies [][]byte) []byte {
		for _, reply := range replies {
			if resp.IsError(reply) && !hasCode(reply, "ERR Library not found") {
				return append(out, reply...)
			}
		}
		return mergeAnySuccess(out, replies)
	}}
}

func (c *client) slowlog(args [][]byte, _ bool) plan {
	return plan{parts: c.onEveryServer(commandFrame(args...)), merge: func(out []byte, replies [][]byte) []byte {
		entries, wanted := slices.DeleteFunc(allElements(replies), mentionsReserved), int64(10)
		if len(args) > 2 {
			wanted, _ = resp.ParseInt(args[2])
		}
		second := func(entry []byte) int64 { return integerOf(append(elementsOf(entry), nil, nil)[1]) }
		slices.SortStableFunc(entries, func(a, b []byte) int { return cmp.Compare(second(b), second(a)) })
		if wanted >= 0 {
			entries = entries[:min(int64(len(entries)), wanted)]
		}
		return appendFrames(out, entries)
	}}
}

// memoryStats adds up the whole numbers that every server reports.
func (c *client) memoryStats(args [][]byte, _ bool) plan {
	protocol := c.protocol
	return plan{parts: c.onEveryServer(commandFrame(args...)), merge: func(out []byte, replies [][]byte) []byte {
		var names []string
		totals := map[string]int64{}
		for _, reply := range replies {
			fields, _ := resp.Decode(reply)
			for pair := range slices.Chunk(fields.Items, 2) {
				if name := pair[0].Text(); len(pair) == 2 && pair[1].Kind == resp.Integer && !strings.Contains(name, "per-key") {
					if _, known := totals[name]; !known {
						names = append(names, name)
					}
					totals[name] += pair[1].Int
				}
			}
		}
		out = protocol.AppendMap(out, len(names))
		for _, name := range names {
			out = resp.AppendInt(resp.AppendBulkString(out, name), totals[name])
		}
		return out
	}}
}

func isSecretSetting(name string) bool {
	return strings.Contains(name, "pass") || strings.HasSuffix(name, "auth")
}

// configGet reports one shard's settings, without its secrets.
func (c *client) configGet(args [][]byte, _ bool) plan {
	p, protocol, databases := c.planAnywhere(args), c.protocol, c.worker.routing.databases
	p.merge = func(out []byte, replies [][]byte) []byte {
		fields := elementsOf(replies[0])
		out = protocol.AppendMap(out, len(fields)/2)
		for i := 0; i+1 < len(fields); i += 2 {
			switch name := string(resp.Payload(fields[i])); {
			case isSecretSetting(name):
				fields[i+1] = resp.AppendBulk(nil, nil)
			case name == "databases":
				fields[i+1] = resp.AppendBulkString(nil, strconv.Itoa(databases))
			}
			out = append(append(out, fields[i]...), fields[i+1]...)
		}
		return out
	}
	return p
}

// guardedSettings are the starts of the settings that could cut a shard off from the proxy, or have it write files elsewhere.
var guardedSettings = strings.Fields("bind port tls- dir dbfilename appendfilename appenddirname logfile protected-mode enable- " +
	"acl master primary replicaof slaveof cluster- maxclients unixsocket client-output-buffer-limit client-query-buffer-limit proto-max-bulk-len")

func (c *client) configSet(args [][]byte, inExec bool) plan {
	for i := 2; i < len(args); i += 2 {
		name := strings.ToLower(string(args[i]))
		if isSecretSetting(name) || slices.ContainsFunc(guardedSettings, func(start string) bool { return strings.HasPrefix(name, start) }) {
			return refuse("ERR " + strconv.Quote(name) + " cannot be set through the proxy, since it could cut shards off; set it on a shard directly")
		}
	}
	return c.planEveryServer(args, inExec)
}
