package proxy

import (
	"time"

	"github.com/ringside-proxy/ringside/engine"
	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/netloop"
	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/stats"
)

// request is a reply that is owed: to a client, as a place in its queue, or to the proxy itself, through then or gathering.
// Requests are reused, so none may be touched once it has been answered.
type request struct {
	client *client
	next   *request
	spec   *command.Spec
	reply  []byte        // kept until the earlier ones have been written
	frames []byte        // kept to be sent again, if retained
	turn   time.Duration // in which the client asked
	class  stats.Class
	done   bool
	// special is set if any field of extras is, so that the common request never looks at them.
	special bool
	extras
}

type extras struct {
	preamble   int // replies that come before the one that counts
	firstError []byte
	then       func(reply []byte)
	gathering  *gathering
	index      int // in gathering
	limit      int // the longest reply wanted, if not 0
	after      func()
	long       netloop.Piece // a long reply, which comes before anything in reply

	muted     bool
	publishes bool
	streaming bool
	missable  bool

	sampledKey []byte
	retained   bool   // frames holds the request
	call       []byte // a script's request, kept to be run again, in one of the loop's buffers
	protocol   resp.Protocol
	firstSent  time.Duration
	hops       int
}

const (
	keptRequests = 8192
	// keptReply is the largest reply buffer that stays with a request. Larger ones come from the loop.
	keptReply = 256
)

var classes = func() (byID []stats.Class) {
	for _, spec := range command.All() {
		byID = append(byID, stats.ClassOf(spec))
	}
	return byID
}()

func classOf(spec *command.Spec) stats.Class {
	if spec != nil && spec.ID >= 0 {
		return classes[spec.ID]
	}
	return stats.ClassOf(spec)
}

func (w *worker) newRequest(c *client, spec *command.Spec) *request {
	r := w.freeRequests
	if r == nil {
		r = new(request)
	} else {
		w.freeRequests, r.next = r.next, nil
		w.freeCount--
	}
	r.client, r.spec, r.class = c, spec, classOf(spec)
	return r
}

func (w *worker) free(r *request) {
	if r.special {
		if cap(r.frames) > keptReply {
			r.frames = nil
		}
		w.loop.Release(r.call)
		r.special, r.extras = false, extras{}
	}
	if cap(r.reply) > keptReply {
		w.loop.Release(r.reply)
		r.reply = nil
	}
	if w.freeCount < keptRequests {
		r.reply, r.done = r.reply[:0], false
		r.next, w.freeRequests = w.freeRequests, r
		w.freeCount++
	}
}

// keep adds to the reply that r holds for later.
func (w *worker) keep(r *request, reply []byte) {
	switch {
	case len(r.reply)+len(reply) <= cap(r.reply):
		r.reply = append(r.reply, reply...)
	case len(r.reply) == 0 && len(reply) <= keptReply:
		r.reply = append(make([]byte, 0, min(max(2*len(reply), 64), keptReply)), reply...)
	default:
		r.reply = w.loop.Append(r.reply, reply)
	}
}

func (r *request) mayStream() bool {
	return r.then == nil && r.gathering == nil && !r.muted && r.client.head == r
}

// answer passes a reply to whoever is waiting for it.
func (w *worker) answer(r *request, reply []byte) {
	switch {
	case r.gathering != nil:
		g, index := r.gathering, r.index
		w.free(r)
		g.receive(index, reply)
	case r.then != nil:
		then, c := r.then, r.client
		w.free(r)
		defer c.contain()
		then(reply)
	default:
		r.client.complete(r, reply)
	}
}

// failRequest answers a request that its shard did not.
func (w *worker) failRequest(r *request, failure string) {
	if r.streaming {
		r.client.drop("a shard failed in the middle of a reply")
	}
	if r.missable && w.routing.misses != nil && w.routing.misses.Allow() {
		if miss := answerAsEmpty(r.protocol, r.frames); !resp.IsError(miss) {
			w.count(stats.FailedAsMiss)
			w.answer(r, miss)
			return
		}
	}
	w.answer(r, errorReply(failure))
}

// retain keeps what is needed to run r elsewhere.
func (r *request) retain(frames []byte, protocol resp.Protocol) {
	r.special, r.retained, r.frames, r.protocol = true, true, append(r.frames[:0], frames...), protocol
}

// answerAsEmpty returns what a server without keys says to a read.
func answerAsEmpty(protocol resp.Protocol, frame []byte) []byte {
	return inScratch(engine.Options{}, protocol, func(s *engine.Session) []byte { return s.Execute(nil, argumentsOf(frame)) })
}

// argumentsOf returns the arguments of the first command in frames, which the proxy has already accepted.
func argumentsOf(frames []byte) [][]byte {
	parser := resp.RequestParser{Limits: resp.Limits{Arguments: len(frames), Bytes: len(frames)}}
	args, _, _ := parser.Parse(frames, nil)
	return args
}
