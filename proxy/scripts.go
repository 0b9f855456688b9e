package proxy

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// scriptsPerLink is how many scripts a link remembers having loaded.
const scriptsPerLink = 1024

func callsByDigest(spec *command.Spec) bool {
	return spec.Route == command.Script && strings.HasPrefix(spec.Name, "evalsha")
}

func callsFunction(spec *command.Spec) bool {
	return spec.Route == command.Script && strings.HasPrefix(spec.Name, "fcall")
}

func (l *link) markLoaded(name []byte) {
	if len(l.scripts) == 0 || len(l.scripts) >= scriptsPerLink {
		l.scripts = map[string]bool{}
	}
	l.scripts[string(name)] = true
}

// loadScript sends a script ahead of its first call on a link. Waiting for NOSCRIPT would let later commands overtake the call.
func (w *worker) loadScript(l *link, digest []byte) {
	if l.scripts[string(digest)] {
		return
	}
	if s := w.proxy.scripts.named(digest); s != nil {
		l.ask(resp.AppendStrings(nil, "SCRIPT", "LOAD", s.body), nil)
		l.markLoaded(digest)
	}
}

// forwardScript sends a call whose keys are all on l's shard.
func (c *client) forwardScript(l *link, spec *command.Spec, frame []byte, args [][]byte) bool {
	w := c.worker
	byName := callsByDigest(spec) || callsFunction(spec)
	switch {
	case byName && l.scripts[string(args[1])]:
	case callsFunction(spec) || c.mustRehearse(spec, args):
		if c.inFlight > 0 {
			return false
		}
		args = cloneArguments(args)
		return c.startTask(spec, func(t *task) []byte {
			if failure := t.vet(spec, args); failure != nil {
				return failure
			}
			reply := t.callScript(spec, args)
			if callsFunction(spec) && !scriptMissing(reply) && l.state == linkReady && !t.mustRehearse(spec, args) {
				l.markLoaded(args[1])
			}
			return reply
		})
	case byName:
		w.loadScript(l, args[1])
	}
	r := c.expectReply(spec)
	if len(frame) <= smallFrame {
		r.special, r.call = true, w.loop.Append(nil, frame)
	}
	c.gate = w.routing.topology != nil && len(w.positions) > 1
	c.transmit(l, r, frame, "")
	return true
}

func scriptMissing(reply []byte) bool {
	return hasCode(reply, "NOSCRIPT") || hasCode(reply, "ERR Function not found")
}

// retryScript runs a call again after its shard has lost the script, unless a later command has been sent meanwhile.
func (l *link) retryScript(r *request) bool {
	l.scripts = nil
	c := r.client
	if r.call == nil || c == nil || c.tail != r || c.task != nil || c.special {
		return false
	}
	args := cloneArguments(argumentsOf(r.call))
	c.continueAsTask(r, func(t *task) []byte { return t.callScript(t.spec, args) })
	return true
}

// withBody turns EVALSHA into EVAL if the script is known.
func (c *client) withBody(spec *command.Spec, args [][]byte) [][]byte {
	if callsByDigest(spec) {
		if s := c.worker.proxy.scripts.named(args[1]); s != nil {
			return append([][]byte{[]byte(strings.Replace(spec.Name, "sha", "", 1)), []byte(s.body)}, args[2:]...)
		}
	}
	return args
}

func (c *client) planScript(spec *command.Spec, args [][]byte, keys []int) plan {
	c.worker.proxy.scripts.called(spec, args) // so that its digest is known from now on
	position, sole := c.worker.routing.soleShard(c.db)
	at, stray := target{position, noSlot}, 0
	if len(keys) > 0 {
		at, stray = c.together(args, keys)
	} else if !sole {
		return plan{run: func(t *task) []byte { return t.callWithoutKeys(spec, args) }}
	}
	if stray != 0 {
		return refuse(c.crossSlot(args[keys[0]], args[stray], false))
	}
	return plan{parts: []part{{target: at, db: c.db, frames: commandFrame(c.withBody(spec, args)...), several: true}}}
}

// callScript runs a call that has keys, first bringing its function from another shard if need be.
func (t *task) callScript(spec *command.Spec, args [][]byte) []byte {
	keys := spec.Keys(nil, args)
	call := func() plan { return t.planScript(spec, args, keys) }
	reply := t.do(call)
	if !callsFunction(spec) || !scriptMissing(reply) {
		return reply
	}
	library := t.findLibrary(args[1])
	if library == nil {
		return reply
	}
	if loaded := t.onKey(t.db, args[keys[0]], commandFrame([]byte("FUNCTION"), []byte("LOAD"), []byte("REPLACE"), library))[0]; resp.IsError(loaded) {
		return loaded
	}
	return t.do(call)
}

// findLibrary returns the code of the library that has a function, from any shard, or nil.
func (t *task) findLibrary(function []byte) []byte {
	for _, reply := range t.send(t.prepare(func() plan {
		return plan{parts: t.onEveryServer(resp.AppendStrings(nil, "FUNCTION", "LIST", "WITHCODE")), tolerant: true}
	})) {
		libraries, _ := resp.Decode(reply)
		for _, library := range libraries.Items {
			if slices.ContainsFunc(library.Field("functions").Items, func(f resp.Value) bool { return bytes.EqualFold(f.Field("name").Bytes, function) }) {
				return library.Field("library_code").Bytes
			}
		}
	}
	return nil
}

// callWithoutKeys runs a script that declares no key, on any shard. Its first use of a key would be on the wrong
// shard as often as not, so every call is rehearsed, and refused if it touches one.
func (t *task) callWithoutKeys(spec *command.Spec, args [][]byte) []byte {
	args = t.withBody(spec, args)
	r := t.rehearse(spec, args, func(called *command.Spec, args [][]byte) string {
		if keys := called.Keys(nil, args); len(keys) > 0 {
			return fmt.Sprintf("key %.100q", args[keys[0]])
		} else if called.Categories.Has(command.CategoryKeyspace) {
			return "the keyspace with " + called.Name
		}
		return ""
	})
	if r.objection != "" {
		return errorReply(t.crossShard("the script declares no key but touches "+r.objection+", and undeclared keys can be", false) + "; pass its keys in KEYS")
	} else if resp.IsError(r.reply) && bytes.Contains(r.reply, []byte("Unknown Redis command")) {
		return errorReply(t.crossShard("the script declares no key and calls a command that the proxy does not know, whose keys can be", false))
	} else if scriptMissing(r.reply) {
		return r.reply
	}
	reply := t.do(func() plan { return t.planAnywhere(args) })
	if r.library != nil && scriptMissing(reply) {
		t.do(func() plan {
			return t.planAnywhere([][]byte{[]byte("FUNCTION"), []byte("LOAD"), []byte("REPLACE"), r.library})
		})
		reply = t.do(func() plan { return t.planAnywhere(args) })
	}
	return reply
}

func (c *client) scriptLoad(args [][]byte, _ bool) plan {
	// A shard that is down gets the script when it is first called there.
	return plan{parts: c.onEveryServer(commandFrame(args...)), tolerant: true, merge: mergeAnySuccess}.
		after(func() { c.worker.proxy.scripts.remember(args[2]) })
}

// after returns a plan that also calls f if it succeeds. Later commands wait for it.
func (p plan) after(f func()) plan {
	merge := p.merge
	p.gates, p.merge = true, func(out []byte, replies [][]byte) []byte {
		start := len(out)
		if out = merge(out, replies); !resp.IsError(out[start:]) {
			f()
		}
		return out
	}
	return p
}

func (c *client) scriptFlush(args [][]byte, inExec bool) plan {
	return c.planEveryServer(args, inExec).after(c.worker.proxy.scripts.clear)
}

func (c *client) scriptExists(args [][]byte, _ bool) plan {
	return plan{parts: c.onEveryServer(commandFrame(args...)), merge: func(out []byte, replies [][]byte) []byte {
		holders := make([]int, len(args)-2)
		for _, reply := range replies {
			for i, exists := range elementsOf(reply) {
				holders[min(i, len(holders)-1)] += int(integerOf(exists))
			}
		}
		out = resp.AppendArray(out, len(holders))
		for i, count := range holders {
			known := c.worker.proxy.scripts.named(args[2+i]) != nil
			// A script that only the shards know cannot be rehearsed, so the client had better load it.
			_, sole := c.worker.routing.soleShard(c.db)
			out = resp.AppendInt(out, int64(oneIf(known || sole && count == len(replies))))
		}
		return out
	}}
}

// killScript uses connections of its own, since the shared ones are stuck behind the script.
func (t *task) killScript(args [][]byte) []byte {
	servers, ctx := t.worker.routing.servers, t.worker.proxy.ctx
	if len(servers) == 0 {
		return errorReply(t.worker.routing.noShard())
	}
	replies := make([][]byte, len(servers))
	t.offLoop(func() {
		var asking sync.WaitGroup
		for i, s := range servers {
			asking.Go(func() {
				replies[i] = resp.AppendOK(nil)
				if err := s.shard.Interrupt(ctx, string(args[0])); err != nil {
					replies[i] = errorReply(err.Error())
				}
			})
		}
		asking.Wait()
	})
	slices.SortStableFunc(replies, func(a, b []byte) int { return oneIf(hasCode(a, "NOTBUSY")) - oneIf(hasCode(b, "NOTBUSY")) })
	return mergeAnySuccess(nil, replies)
}
