package proxy

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"

	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/transfer"
)

// address is a key in a database.
type address struct {
	db  int
	key []byte
}

// copiesInPlace reports whether a command of the route Copy stays in the client's database.
func copiesInPlace(spec *command.Spec, args [][]byte) bool {
	return spec.Name == "copy" && !slices.ContainsFunc(args[3:], func(arg []byte) bool { return command.Is(arg, "db") })
}

// planCopy plans COPY and MOVE, whose destination can be in another database, which a pin can put on another shard.
func (c *client) planCopy(spec *command.Spec, args [][]byte) plan {
	from, to, replace := address{c.db, args[1]}, address{c.db, args[2]}, false
	options := args[3:]
	if spec.Name == "move" {
		to.key, options = from.key, [][]byte{[]byte("db"), args[2]}
	}
	for i := 0; i < len(options); i++ {
		var failure string
		if command.Is(options[i], "replace") {
			replace = true
		} else if i++; i == len(options) || !command.Is(options[i-1], "db") {
			return refuse(syntaxError)
		} else if to.db, failure = c.parseDatabase(options[i]); failure != "" {
			return refuse(failure)
		}
	}
	at := c.locate(from.db, from.key)
	switch {
	case from.db == to.db && bytes.Equal(from.key, to.key):
		return refuse("ERR source and destination objects are the same")
	case at == c.locate(to.db, to.key):
		if from.db == to.db { // whose number on the shard may be another
			args = append(args[:3:3], slices.Repeat([][]byte{[]byte("REPLACE")}, oneIf(replace))...)
		}
		return plan{parts: []part{{target: at, db: c.db, frames: commandFrame(args...), several: true}}}
	case spec.Name == "copy":
		return plan{movesData: true, stages: copyStages(from, to, replace), run: func(t *task) []byte { return t.copyKey(from, to, replace).count() }}
	case !c.relaxed():
		return refuse(c.crossShard(fmt.Sprintf("key %.100q in databases %d and %d is", from.key, from.db, to.db), true))
	}
	return plan{movesData: true, run: func(t *task) []byte { return t.moveKey(from, to, false).count() }}
}

// outcome is how a copy or a move ended.
type outcome struct {
	missing, occupied bool // the source; the destination
	failure           []byte
}

func (o outcome) count() []byte {
	if o.failure != nil {
		return o.failure
	}
	return resp.AppendInt(nil, int64(oneIf(!o.missing && !o.occupied)))
}

func firstError(replies ...[]byte) []byte {
	if i := slices.IndexFunc(replies, resp.IsError); i >= 0 {
		return replies[i]
	}
	return nil
}

// expiryCommands read and set a key's expiry, and option has RESTORE take what read tells.
type expiryCommands struct{ read, write, option string }

// expiry prefers a deadline, which is copied exactly. A time to live, all that old servers tell, grows by the time that the copy takes.
func (r *routing) expiry() expiryCommands {
	if versionNumbers(r.version)[0] >= 7 {
		return expiryCommands{"PEXPIRETIME", "PEXPIREAT", "ABSTTL"}
	}
	return expiryCommands{"PTTL", "PEXPIRE", ""}
}

func (c *client) planDump(from address, expiry expiryCommands) plan {
	return c.planOnKey(from.db, from.key, keyFrame("DUMP", from.key), keyFrame(expiry.read, from.key))
}

// restoring returns the command that writes to key what planDump found, or nil if it found nothing.
func (expiry expiryCommands) restoring(dumped [][]byte, key []byte, replace bool) [][]byte {
	life := integerOf(dumped[1])
	if resp.IsNull(dumped[0]) || life == -2 || life == 0 {
		return nil
	}
	restore := [][]byte{[]byte("RESTORE"), key, strconv.AppendInt(nil, max(life, 0), 10), resp.Payload(dumped[0])}
	if replace {
		restore = append(restore, []byte("REPLACE"))
	}
	if life > 0 && expiry.option != "" {
		restore = append(restore, []byte(expiry.option))
	}
	return restore
}

func restored(reply []byte) outcome {
	if hasCode(reply, "BUSYKEY") {
		return outcome{occupied: true}
	}
	return outcome{failure: firstError(reply)}
}

func (t *task) copyKey(from, to address, replace bool) outcome {
	expiry := t.worker.routing.expiry()
	dumped := t.send(t.prepare(func() plan { return t.planDump(from, expiry) }))
	if failure := firstError(dumped...); failure != nil {
		return outcome{failure: failure}
	}
	restore := expiry.restoring(dumped, to.key, replace)
	if restore == nil {
		return outcome{missing: true}
	}
	reply := t.onKey(to.db, to.key, commandFrame(restore...))[0]
	if !hasCode(reply, "ERR DUMP payload") && !hasCode(reply, "ERR Bad data format") {
		return restored(reply)
	}
	var expire []byte
	if integerOf(dumped[1]) > 0 {
		expire = keyFrame(expiry.write, to.key, string(restore[2]))
	}
	return t.copyByType(from, to, replace, expire)
}

// copyStages is COPY for a transaction, which cannot try another way once it runs. So the destination's server is
// first asked to restore the value under a temporary name.
func copyStages(from, to address, replace bool) *stages {
	var expiry expiryCommands
	return &stages{
		read: func(c *client) plan {
			expiry = c.worker.routing.expiry()
			return c.planDump(from, expiry)
		},
		decide: func(t *task, dumped [][]byte) func() plan {
			if firstError(dumped...) != nil {
				return nil
			}
			restore := expiry.restoring(dumped, to.key, replace)
			if restore == nil {
				return answering(outcome{missing: true}.count())
			}
			var trial batch
			temporary := temporaryPrefix(to.key, t.locate(to.db, to.key))
			trial.add(expiry.restoring(dumped, temporary, true))
			if trial.addFrame(keyFrame("DEL", temporary)); failureOf(t.transact(to.db, to.key, trial)) != nil {
				return nil
			}
			return func() plan {
				p := t.planOnKey(to.db, to.key, commandFrame(restore...))
				p.tolerant, p.merge = true, func(out []byte, replies [][]byte) []byte { return append(out, restored(replies[0]).count()...) }
				return p
			}
		},
	}
}

// copyByType copies a key between servers that do not read each other's DUMP format.
func (t *task) copyByType(from, to address, replace bool, expire []byte) outcome {
	kind := t.onKey(from.db, from.key, keyFrame("TYPE", from.key))[0]
	read := transfer.ReadCommand(string(resp.Payload(kind)), from.key)
	if resp.IsError(kind) || string(resp.Payload(kind)) == "none" {
		return outcome{missing: true, failure: firstError(kind)}
	} else if read == nil {
		return outcome{failure: errorReply(fmt.Sprintf("ERR a key of type %q cannot be copied between servers of these versions", resp.Payload(kind)))}
	}
	contents := t.onKey(from.db, from.key, commandFrame(read...))[0]
	if resp.IsError(contents) {
		return outcome{failure: contents}
	}
	var writes batch
	writes.addFrame(keyFrame("DEL", to.key))
	t.compute(len(contents), func() {
		value, _ := resp.Decode(contents)
		for _, args := range transfer.WriteCommands(string(resp.Payload(kind)), to.key, value) {
			writes.add(args)
		}
	})
	if expire != nil {
		writes.addFrame(expire)
	}
	if replace {
		return outcome{failure: failureOf(t.transact(to.db, to.key, writes))}
	}
	var result outcome
	reply := t.whileUnchanged(to, func() (batch, bool) {
		exists := t.onKey(to.db, to.key, keyFrame("EXISTS", to.key))[0]
		result = outcome{occupied: integerOf(exists) > 0, failure: firstError(exists)}
		return writes, !result.occupied && result.failure == nil
	})
	if reply != nil {
		result.failure = failureOf(reply)
	}
	return result
}

// failureOf returns the first error in the reply to EXEC, or nil.
func failureOf(execReply []byte) []byte {
	return firstError(append(elementsOf(execReply), execReply)...)
}
