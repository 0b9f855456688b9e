package proxy

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ringside-proxy/ringside/internal/acl"
	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/stats"
)

// This file has the commands about the connection itself, which need no shard.

func (c *client) acknowledge(out []byte, _ [][]byte) []byte { return resp.AppendOK(out) }

func (c *client) ping(out []byte, args [][]byte) []byte {
	switch {
	case len(args) > 2:
		return resp.AppendError(out, command.Named("ping").ArityError())
	case c.subscriber != nil && c.protocol != resp.RESP3:
		return resp.AppendBulk(resp.AppendBulkString(resp.AppendArray(out, 2), "pong"), slices.Concat(args[1:]...))
	case len(args) == 2:
		return resp.AppendBulk(out, args[1])
	}
	return append(out, "+PONG\r\n"...)
}

func (c *client) echo(out []byte, args [][]byte) []byte { return resp.AppendBulk(out, args[1]) }

func (c *client) quit(out []byte, _ [][]byte) []byte {
	c.session.Quit(nil)
	return resp.AppendOK(out)
}

func (c *client) time(out []byte, _ [][]byte) []byte {
	now := time.Now()
	return resp.AppendBulkInt(resp.AppendBulkInt(resp.AppendArray(out, 2), now.Unix()), int64(now.Nanosecond()/1000))
}

func (c *client) role(out []byte, _ [][]byte) []byte {
	return resp.AppendArray(resp.AppendInt(resp.AppendBulkString(resp.AppendArray(out, 3), "master"), 0), 0)
}

func (c *client) describeCommands(out []byte, args [][]byte) []byte {
	return command.Reply(out, c.protocol, args)
}

func (c *client) auth(out []byte, args [][]byte) []byte {
	name := acl.DefaultUser
	switch {
	case len(args) > 3:
		return resp.AppendError(out, syntaxError)
	case len(args) == 3:
		name = string(args[1])
	case c.worker.routing.users.Anonymous() != nil:
		return resp.AppendError(out, "ERR AUTH <password> called without any password configured for the default user. Are you sure your configuration is correct?")
	}
	if failure := c.authenticate(name, args[len(args)-1]); failure != "" {
		return resp.AppendError(out, failure)
	}
	return resp.AppendOK(out)
}

func (c *client) authenticate(name string, password []byte) (failure string) {
	user := c.worker.routing.users.Authenticate(name, password)
	if user == nil {
		c.worker.count(stats.AuthFailed)
		return "WRONGPASS invalid username-password pair or user is disabled."
	}
	if user != c.user {
		c.logIn(user)
	}
	return ""
}

func (c *client) hello(out []byte, args [][]byte) []byte {
	r, protocol := c.worker.routing, c.protocol
	if len(args) > 1 {
		version, ok := resp.ParseInt(args[1])
		switch {
		case !ok:
			return resp.AppendError(out, "ERR Protocol version is not an integer or out of range")
		case version != 2 && version != 3:
			return resp.AppendError(out, "NOPROTO unsupported protocol version")
		case version == 3 && !r.resp3: // what clients look for before they fall back to RESP2
			return resp.AppendError(out, "ERR unknown command `HELLO`, with args beginning with: `3`, ")
		}
		protocol = resp.Protocol(version)
	}
	var credentials [][]byte
	name := c.name
	for i := 2; i < len(args); i++ {
		switch {
		case command.Is(args[i], "auth") && i+2 < len(args):
			credentials, i = args[i+1:i+3], i+2
		case command.Is(args[i], "setname") && i+1 < len(args):
			if name, i = string(args[i+1]), i+1; !isPlainWord(name) {
				return resp.AppendError(out, badNameError)
			}
		default: // a misplaced password could be anywhere, so the option is not repeated
			return resp.AppendError(out, "ERR Syntax error in HELLO option")
		}
	}
	if credentials != nil {
		if failure := c.authenticate(string(credentials[0]), credentials[1]); failure != "" {
			return resp.AppendError(out, failure)
		}
	} else if c.user == nil {
		return resp.AppendError(out, "NOAUTH HELLO must be called with the client already authenticated, otherwise the "+
			"HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and select the RESP protocol version at the same time")
	}
	c.protocol, c.name = protocol, name
	c.refresh()
	out = appendWords(protocol.AppendMap(out, 7), "server", "redis", "version", r.version, "proto")
	out = resp.AppendInt(resp.AppendBulkString(resp.AppendInt(out, int64(protocol)), "id"), c.id)
	return resp.AppendArray(appendWords(out, "mode", "standalone", "role", "master", "modules"), 0)
}

func appendWords(out []byte, words ...string) []byte {
	for _, word := range words {
		out = resp.AppendBulkString(out, word)
	}
	return out
}

func (c *client) parseDatabase(arg []byte) (db int, failure string) {
	n, ok := resp.ParseInt(arg)
	switch r := c.worker.routing; {
	case !ok:
		return 0, "ERR value is not an integer or out of range"
	case n > 0 && r.topology != nil:
		return 0, "ERR SELECT is not allowed in cluster mode"
	case n > 0 && !r.allDatabases:
		return 0, "ERR DB index is out of range: a shard's URL names a database or single_database is set, so only 0 can be selected"
	case n < 0 || n >= int64(r.databases):
		return 0, "ERR DB index is out of range"
	}
	return int(n), ""
}

func (c *client) selectDatabase(out []byte, args [][]byte) []byte {
	db, failure := c.parseDatabase(args[1])
	if failure != "" {
		return resp.AppendError(out, failure)
	}
	c.db = db
	c.refresh()
	return resp.AppendOK(out)
}

func (c *client) reset(out []byte, _ [][]byte) []byte {
	c.protocol, c.db, c.name, c.replies, c.muted, c.noTouch = resp.RESP2, 0, "", repliesOn, false, false
	c.leaveModes()
	if user := c.worker.routing.users.Anonymous(); user != c.user {
		c.logIn(user)
	}
	return resp.AppendSimple(out, "RESET")
}

const (
	badNameError = "ERR Client names cannot contain spaces, newlines or special characters."
	maxName      = 4 << 10
)

func isPlainWord(text string) bool {
	return len(text) <= maxName && !strings.ContainsFunc(text, func(r rune) bool { return r < '!' || r > '~' })
}

func (c *client) clientID(out []byte, _ [][]byte) []byte { return resp.AppendInt(out, c.id) }

func (c *client) setName(out []byte, args [][]byte) []byte {
	if !isPlainWord(string(args[2])) {
		return resp.AppendError(out, badNameError)
	}
	c.name = string(args[2])
	return resp.AppendOK(out)
}

func (c *client) getName(out []byte, _ [][]byte) []byte {
	if c.name == "" {
		return c.protocol.AppendNull(out)
	}
	return resp.AppendBulkString(out, c.name)
}

func (c *client) setInfo(out []byte, args [][]byte) []byte {
	field := &c.libName
	if command.Is(args[2], "lib-ver") {
		field = &c.libVersion
	} else if !command.Is(args[2], "lib-name") {
		return resp.AppendError(out, fmt.Sprintf("ERR Unrecognized option '%.100s'", args[2]))
	}
	if !isPlainWord(string(args[3])) {
		return resp.AppendError(out, fmt.Sprintf("ERR %s cannot contain spaces, newlines or special characters.", args[2]))
	}
	*field = string(args[3])
	return resp.AppendOK(out)
}

func isSwitch(arg []byte) bool { return command.Is(arg, "on") || command.Is(arg, "off") }

// noEvict changes nothing: the limits on buffers protect every other client.
func (c *client) noEvict(out []byte, args [][]byte) []byte {
	if !isSwitch(args[2]) {
		return resp.AppendError(out, syntaxError)
	}
	return resp.AppendOK(out)
}

func (c *client) setNoTouch(out []byte, args [][]byte) []byte {
	if !isSwitch(args[2]) {
		return resp.AppendError(out, syntaxError)
	}
	c.noTouch = command.Is(args[2], "on")
	c.refresh()
	return resp.AppendOK(out)
}

func (c *client) setReplyMode(out []byte, args [][]byte) []byte {
	defer c.refreshModes()
	switch {
	case command.Is(args[2], "on"):
		c.replies, c.muted = repliesOn, false
		return resp.AppendOK(out)
	case command.Is(args[2], "off"):
		c.replies = repliesOff
	case !command.Is(args[2], "skip"):
		return resp.AppendError(out, syntaxError)
	case c.replies != repliesOff:
		c.replies = repliesSkip
	}
	if c.transaction != nil { // EXEC's array needs an element
		return resp.AppendOK(out)
	}
	return out
}

func (c *client) whoAmI(out []byte, _ [][]byte) []byte {
	return resp.AppendBulkString(out, c.userName())
}

func (c *client) users(out []byte, _ [][]byte) []byte {
	return resp.AppendStrings(out, c.worker.routing.users.Names()...)
}

func (c *client) categories(out []byte, args [][]byte) []byte {
	if len(args) == 2 {
		return resp.AppendStrings(out, strings.Fields(strings.ReplaceAll(strings.Join(command.AllCategories.Names(), " "), "@", ""))...)
	}
	category, known := command.ParseCategory(string(args[2]))
	if !known {
		return resp.AppendError(out, fmt.Sprintf("ERR Unknown category '%.100s'", args[2]))
	}
	return resp.AppendStrings(out, command.Names(func(s *command.Spec) bool { return s.Categories.Has(category) })...)
}

func (c *client) generatePassword(out []byte, args [][]byte) []byte {
	bits := 256
	if len(args) > 2 {
		bits, _ = strconv.Atoi(string(args[2]))
	}
	if bits <= 0 || bits > 4096 {
		return resp.AppendError(out, "ERR ACL GENPASS argument must be the number of bits for the output password, a positive number up to 4096")
	}
	random := make([]byte, bits/8+1)
	_, _ = rand.Read(random) // never fails
	return resp.AppendBulkString(out, hex.EncodeToString(random)[:(bits+3)/4])
}
