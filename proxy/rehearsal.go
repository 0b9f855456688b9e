package proxy

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ringside-proxy/ringside/engine"
	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// A script can touch keys that it does not declare, and a shard would serve them as if it held them all. So a new
// script is first run in an empty scratch engine, to see what it reaches for. That cannot show what only stored data leads it to.

const (
	rehearsalLimit    = 200 * time.Millisecond
	rehearsalCommands = 10_000
	// fullCredit ends a script's rehearsals. One that keeps to its declared keys earns it at once. One whose other keys
	// were on the right shard may have been lucky, and earns 1.
	fullCredit = 16
)

// rehearsal is the outcome of a trial run.
type rehearsal struct {
	objection string
	reply     []byte
	library   []byte // the code of the function called
}

// rehearse runs a call until object, which runs off the loop, returns something for one of its commands.
func (t *task) rehearse(spec *command.Spec, args [][]byte, object func(called *command.Spec, args [][]byte) string) (r rehearsal) {
	if args = t.withBody(spec, args); callsFunction(spec) {
		r.library = t.findLibrary(args[1])
	}
	var objection atomic.Pointer[string]
	commands := 0
	options := engine.Options{
		// The real call may build what a sidecar has no room for.
		Settings: map[string]string{"proto-max-bulk-len": "1mb"},
		OnScriptCommand: func(called *command.Spec, args [][]byte) string {
			if text := object(called, args); text != "" {
				objection.CompareAndSwap(nil, &text)
			} else if commands++; commands <= rehearsalCommands && !called.Categories.Has(command.CategoryBloom) {
				return ""
			}
			return "ERR the rehearsal is over"
		},
	}
	t.offLoop(t.worker.proxy.bounded(func() {
		r.reply = inScratch(options, resp.RESP2, func(s *engine.Session) []byte {
			if r.library != nil {
				s.Execute(nil, [][]byte{[]byte("FUNCTION"), []byte("LOAD"), r.library})
			}
			reply := s.Execute(nil, args)
			for start := time.Now(); s.Blocked() && time.Since(start) < rehearsalLimit; time.Sleep(time.Millisecond) {
				reply = s.Drain(reply)
			}
			return reply
		})
	}))
	if text := objection.Load(); text != nil {
		r.objection = *text
	}
	return r
}

// mustRehearse reports whether a call that has keys must pass vet. It also remembers the script.
func (c *client) mustRehearse(spec *command.Spec, args [][]byte) bool {
	if c.worker.proxy.scripts.called(spec, args).credit.Load() >= fullCredit {
		return false
	}
	_, sole := c.worker.routing.soleShard(c.db)
	return !sole
}

// vet returns the refusal for a call that would leave the shard of its declared keys, or nil.
func (t *task) vet(spec *command.Spec, args [][]byte) (failure []byte) {
	declared := appendKeys(nil, spec, args)
	if len(declared) == 0 || !t.mustRehearse(spec, args) {
		return nil
	} else if p := t.prepare(func() plan { t.locate(t.db, declared[0]); return plan{} }); p.refusal != "" {
		return errorReply(p.refusal)
	}
	s := t.worker.proxy.scripts.called(spec, args)
	if callsByDigest(spec) && s.body == "" {
		return t.vetUnseen(s, args[1], declared[0])
	}
	routing, db, relaxed := t.worker.routing, t.db, t.relaxed()
	at, isDeclared := routing.locate(db, declared[0]), map[string]bool{}
	for _, key := range declared {
		isDeclared[string(key)] = true
	}
	var strayed, relaxable atomic.Bool
	r := t.rehearse(spec, args, func(called *command.Spec, args [][]byte) string {
		if spansKeyspace(called) {
			if strayed.Store(true); !routing.keepsOn(at, db, listedPrefix(called, args)) {
				return "the script calls " + called.Name + ", which would see only one shard, and its keys can be"
			}
		}
		for _, key := range appendKeys(nil, called, args) {
			if isDeclared[string(key)] {
				continue
			}
			// A key that is named after a declared one is found again by the same script, wherever it belongs.
			derived := slices.ContainsFunc(declared, func(declared []byte) bool { return len(declared) > 0 && bytes.Contains(key, declared) })
			if strayed.Store(true); routing.locate(db, key) != at && (!derived || !relaxed) {
				relaxable.Store(derived)
				return fmt.Sprintf("the script's key %.100q and undeclared key %.100q are", declared[0], key)
			}
		}
		return ""
	})
	if r.objection == "" {
		if !scriptMissing(r.reply) {
			s.credit.Add(max(fullCredit*int32(oneIf(!strayed.Load())), 1))
		}
		return nil
	}
	if !callsFunction(spec) {
		load := commandFrame([]byte("SCRIPT"), []byte("LOAD"), refusalMarker(digestOf([]byte(s.body))))
		t.send(t.prepare(func() plan { return plan{parts: t.onEveryServer(load), tolerant: true} }))
	}
	return errorReply(t.crossShard(r.objection, relaxable.Load()))
}

// refusalMarker is an empty script by which one proxy tells the others that it has refused the script with this digest.
// Shards forget it when they forget that script.
func refusalMarker(digest string) []byte {
	return []byte("-- " + placement.Prefix + "refused " + digest)
}

// vetUnseen lets a script run that was loaded by another proxy or straight on the shards, unless it has been refused.
// Then the client is made to send its body, for a rehearsal.
func (t *task) vetUnseen(s *script, digest, key []byte) (failure []byte) {
	marker := digestOf(refusalMarker(strings.ToLower(string(digest))))
	if integerOf(firstElement(t.onKey(t.db, key, resp.AppendStrings(nil, "SCRIPT", "EXISTS", marker))[0])) > 0 {
		return errorReply("NOSCRIPT No matching script. Please use EVAL.")
	}
	s.credit.Store(fullCredit)
	return nil
}

// listedPrefix returns what every key starts with that a call of KEYS or SCAN can list. For other commands it is empty.
func listedPrefix(spec *command.Spec, args [][]byte) (prefix []byte) {
	if spec.Name == "keys" {
		prefix = args[1]
	}
	for i := 2; spec.Name == "scan" && i+1 < len(args); i += 2 {
		if command.Is(args[i], "match") {
			prefix = args[i+1]
		}
	}
	if end := bytes.IndexAny(prefix, `*?[\`); end >= 0 {
		return prefix[:end]
	}
	return prefix
}
