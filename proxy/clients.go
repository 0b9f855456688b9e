package proxy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// This file has the commands that list and end the proxy's own clients.

// eachClient calls visit on every client, each on its own loop.
func (t *task) eachClient(visit func(*client)) {
	p := t.worker.proxy
	t.offLoop(func() {
		p.eachWorker(func(w *worker) {
			for _, c := range w.clients {
				visit(c)
			}
		})
	})
}

func (c *client) describe() string {
	var subscriptions [subscriptionKinds]int
	flags, queued, last := "", -1, "NULL"
	if c.subscriber != nil {
		flags = "P"
		for kind, names := range c.subscriber.names {
			subscriptions[kind] = len(names)
		}
	}
	if c.transaction != nil {
		flags, queued = flags+"x", c.transaction.count
	}
	flags += strings.Repeat("O", oneIf(c.monitor != nil)) + strings.Repeat("b", oneIf(c.blocked)) + strings.Repeat("t", oneIf(c.tracker != nil)) +
		strings.Repeat("T", oneIf(c.noTouch))
	if c.lastSpec != nil {
		last = c.lastSpec.Name
	}
	now := c.worker.loop.Now()
	idle := (now - c.activeAt) * time.Duration(oneIf(c.commands == c.agedCommands))
	local, _ := c.conn.Addresses()
	return fmt.Sprintf("id=%d addr=%s laddr=%s fd=-1 name=%s age=%d idle=%d flags=%s db=%d sub=%d psub=%d ssub=%d multi=%d "+
		"qbuf=%d qbuf-free=0 argv-mem=0 multi-mem=0 rbs=0 rbp=0 obl=0 oll=%d omem=%d tot-mem=%d events=r cmd=%s user=%s redir=%d resp=%d lib-name=%s lib-ver=%s\n",
		c.id, c.address(), local, c.name, (now-c.connectedAt)/time.Second, idle/time.Second, cmp.Or(flags, "N"), c.db,
		subscriptions[channelKind], subscriptions[patternKind], subscriptions[shardKind], queued,
		c.conn.Unconsumed(), c.inFlight, c.conn.Backlog(), c.buffered(), last, c.userName(), c.tracker.redirection(), c.protocol, c.libName, c.libVersion)
}

func (c *client) clientInfo(out []byte, args [][]byte) []byte {
	c.lastSpec = command.Lookup(args)
	return c.protocol.AppendVerbatim(out, c.describe())
}

// clientFilter is the conditions of CLIENT LIST or CLIENT KILL.
type clientFilter []func(*client) bool

func (f clientFilter) matches(c *client) bool {
	return !slices.ContainsFunc(f, func(condition func(*client) bool) bool { return !condition(c) })
}

// parseFilter reads pairs of a name and a value. ID takes every number that follows.
func (t *task) parseFilter(args [][]byte, skipMe bool) (filter clientFilter, failure string) {
	for ; len(args) >= 2; args = args[2:] {
		value := string(args[1])
		number, isNumber := resp.ParseInt(args[1])
		switch name := strings.ToLower(string(args[0])); {
		case name == "id":
			if !isNumber || number <= 0 {
				return nil, "ERR client-id should be greater than 0"
			}
			ids := []int64{number}
			for ; len(args) > 2; args = args[1:] {
				if number, isNumber = resp.ParseInt(args[2]); !isNumber {
					break
				}
				ids = append(ids, number)
			}
			filter = append(filter, func(c *client) bool { return slices.Contains(ids, c.id) })
		case name == "type":
			kind := strings.ToLower(value)
			if !slices.Contains([]string{"normal", "pubsub", "master", "replica", "slave"}, kind) {
				return nil, fmt.Sprintf("ERR Unknown client type '%.100s'", value)
			}
			filter = append(filter, func(c *client) bool { return kind == []string{"normal", "pubsub"}[oneIf(c.subscriber != nil)] })
		case name == "addr":
			filter = append(filter, func(c *client) bool { return c.address() == value })
		case name == "laddr":
			filter = append(filter, func(c *client) bool { local, _ := c.conn.Addresses(); return local == value })
		case name == "user":
			if t.worker.routing.users.Named(value) == nil {
				return nil, fmt.Sprintf("ERR No such user '%.100s'", value)
			}
			filter = append(filter, func(c *client) bool { return c.userName() == value })
		case name == "maxage" && isNumber:
			filter = append(filter, func(c *client) bool { return int64((c.worker.loop.Now()-c.connectedAt)/time.Second) >= number })
		case name == "skipme" && (command.Is(args[1], "yes") || command.Is(args[1], "no")):
			skipMe = command.Is(args[1], "yes")
		default:
			return nil, syntaxError
		}
	}
	if len(args) > 0 {
		return nil, syntaxError
	}
	return append(filter, func(c *client) bool { return !skipMe || c != t.client }), ""
}

func (t *task) listClients(args [][]byte) []byte {
	filter, failure := t.parseFilter(args[2:], false)
	if failure != "" {
		return errorReply(failure)
	}
	type line struct {
		id   int64
		text string
	}
	var lines []line
	t.eachClient(func(c *client) {
		if filter.matches(c) {
			lines = append(lines, line{c.id, c.describe()})
		}
	})
	slices.SortFunc(lines, func(a, b line) int { return cmp.Compare(a.id, b.id) })
	var text strings.Builder
	for _, line := range lines {
		text.WriteString(line.text)
	}
	return t.protocol.AppendVerbatim(nil, text.String())
}

func (t *task) killClients(args [][]byte) []byte {
	conditions, byAddress := args[2:], len(args) == 3
	if byAddress {
		conditions = [][]byte{[]byte("addr"), args[2]}
	}
	filter, failure := t.parseFilter(conditions, !byAddress)
	if failure != "" {
		return errorReply(failure)
	}
	var killed int64
	t.eachClient(func(c *client) {
		if !filter.matches(c) {
			return
		}
		if killed++; c == t.client {
			c.session.Quit(nil)
		} else {
			c.conn.Close()
		}
	})
	switch {
	case !byAddress:
		return resp.AppendInt(nil, killed)
	case killed == 0:
		return errorReply("ERR No such client")
	}
	return resp.AppendOK(nil)
}

// withClient waits for visit to be called with the client that has this id, or nil.
func (t *task) withClient(id int64, visit func(*client)) {
	done, loop := false, t.worker.loop
	t.worker.findClient(id, func(c *client) {
		visit(c)
		loop.Post(func() { done = true; t.resume() })
	})
	t.waitUntil(forever, func() bool { return done })
}

func (t *task) unblockClient(args [][]byte) []byte {
	id, ok := resp.ParseInt(args[2])
	withError := len(args) == 4 && command.Is(args[3], "error")
	switch {
	case len(args) > 4:
		return errorReply(syntaxError)
	case len(args) == 4 && !withError && !command.Is(args[3], "timeout"):
		return errorReply("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR")
	case !ok:
		return errorReply("ERR value is not an integer or out of range")
	}
	unblocked := false
	t.withClient(id, func(c *client) {
		if unblocked = c != nil && c.blocked && c.unblocked == nil; unblocked {
			if c.unblocked = c.protocol.AppendNullArray(nil); withError {
				c.unblocked = errorReply("UNBLOCKED client unblocked via CLIENT UNBLOCK")
			}
			c.worker.loop.Post(c.wake)
		}
	})
	return resp.AppendInt(nil, int64(oneIf(unblocked)))
}
