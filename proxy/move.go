package proxy

import (
	"fmt"
	"hash/maphash"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// A move between shards writes before it deletes, so a failure can leave a duplicate but never a loss.

// keyLocks makes this proxy's moves out of one key take turns, so that they do not all pick the same element.
type keyLocks [256]atomic.Bool

var keySeed = maphash.MakeSeed()

func (t *task) lock(key []byte) (unlock func()) {
	locks := &t.worker.proxy.locks
	lock := &locks[maphash.Bytes(keySeed, key)%uint64(len(locks))]
	for !lock.CompareAndSwap(false, true) {
		t.sleep(time.Millisecond)
	}
	return func() { lock.Store(false) }
}

// whileUnchanged runs the commands that decide returns if the key has not changed since before decide was called,
// and otherwise starts again. It returns the reply to EXEC, or nil if decide declines.
func (t *task) whileUnchanged(watched address, decide func() (batch, bool)) []byte {
	const attempts = 32
	attempt := func() (reply []byte) {
		w, failure := t.newWatch(watched.db, watched.key)
		if failure != "" {
			return errorReply(failure)
		}
		defer t.endWatch(w)
		if reply := t.extendWatch(w, watched.db, [][]byte{watched.key}); reply != nil {
			return reply
		}
		writes, proceed := decide()
		if !proceed {
			return nil
		}
		if watched.db != 0 {
			writes.frames = slices.Concat(multiFrame, selectFrame(watched.db), writes.frames[len(multiFrame):], selectFrame(0))
			writes.count += 2
		}
		return t.execWatched(w, writes.transaction(w.at, 0))
	}
	for range attempts {
		if reply := attempt(); !resp.IsNull(reply) {
			return reply
		}
	}
	return errorReply(fmt.Sprintf("TRYAGAIN key %.100q kept changing while it was being moved between shards, and is still in place", watched.key))
}

// moveKey deletes the source only if it is still what was copied, so no write to it is lost.
func (t *task) moveKey(from, to address, replace bool) (result outcome) {
	defer t.lock(from.key)()
	copied := false
	reply := t.whileUnchanged(from, func() (remove batch, proceed bool) {
		if result = t.copyKey(from, to, replace || copied); result.missing && copied {
			result.missing = false // it was deleted after the move, as it were
			return remove, false
		}
		copied = result.failure == nil && !result.missing && !result.occupied
		remove.addFrame(keyFrame("DEL", from.key))
		return remove, copied
	})
	if reply != nil {
		result.failure = failureOf(reply)
	}
	return result
}

// move runs a command of the route Move across shards, without waiting.
func (t *task) move(spec *command.Spec, args [][]byte) []byte {
	switch spec.Name {
	case "rename", "renamenx":
		result := t.moveKey(address{t.db, args[1]}, address{t.db, args[2]}, spec.Name == "rename")
		if result.failure == nil && result.missing {
			return errorReply("ERR no such key")
		} else if result.failure == nil && spec.Name == "rename" {
			return resp.AppendOK(nil)
		}
		return result.count()
	case "smove":
		return t.moveMember(args[1], args[2], string(args[3]))
	case "rpoplpush", "brpoplpush":
		return t.moveElement(args[1], args[2], false, true)
	}
	isEnd := func(arg []byte) bool { return command.Is(arg, "left") || command.Is(arg, "right") }
	if !isEnd(args[3]) || !isEnd(args[4]) {
		return errorReply(syntaxError)
	}
	return t.moveElement(args[1], args[2], command.Is(args[3], "left"), command.Is(args[4], "left"))
}

func (t *task) moveMember(from, to []byte, member string) []byte {
	defer t.lock(from)()
	source := t.onKey(t.db, from, keyFrame("SISMEMBER", from, member), keyFrame("EXISTS", from))
	if resp.IsError(source[0]) || integerOf(source[1]) == 0 {
		return source[0]
	}
	write := keyFrame("SADD", to, member)
	if integerOf(source[0]) == 0 {
		write = keyFrame("SCARD", to) // only to report a wrong type
	}
	if reply := t.onKey(t.db, to, write)[0]; resp.IsError(reply) {
		return reply
	} else if integerOf(source[0]) == 0 {
		return source[0]
	}
	return t.onKey(t.db, from, keyFrame("SREM", from, member))[0]
}

// moveElement pushes a copy of the element, then claims the original. If another client has taken that, it takes the copy back.
func (t *task) moveElement(from, to []byte, fromLeft, toLeft bool) []byte {
	defer t.lock(from)()
	type end struct{ index, push, count string }
	ends := map[bool]end{true: {"0", "LPUSH", "1"}, false: {"-1", "RPUSH", "-1"}}
	for !t.blocked || !t.gone() {
		element := t.onKey(t.db, from, keyFrame("LINDEX", from, ends[fromLeft].index))[0]
		if resp.IsError(element) || resp.IsNull(element) {
			return element
		}
		text := string(resp.Payload(element))
		if reply := t.onKey(t.db, to, keyFrame(ends[toLeft].push, to, text))[0]; resp.IsError(reply) {
			return reply
		}
		if reply := t.onKey(t.db, from, keyFrame("LREM", from, ends[fromLeft].count, text))[0]; integerOf(reply) > 0 {
			return element
		} else if resp.IsError(reply) {
			return reply
		}
		if reply := t.onKey(t.db, to, keyFrame("LREM", to, ends[toLeft].count, text))[0]; resp.IsError(reply) {
			return reply
		}
	}
	return t.protocol.AppendNull(nil)
}
