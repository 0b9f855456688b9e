package engine

import (
	"github.com/ringside-proxy/ringside/engine/internal/keyspace"
	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// Limits of one batch, which bound how long it holds the lock and how much it reads ahead in vain.
const (
	batchCommands  = keyspace.WarmBatch
	batchArguments = 1024
	batchOutput    = 256 << 10
)

// batch is the working memory of ExecuteRequests.
type batch struct {
	requests [batchCommands]request
	args     [batchArguments][]byte
	keys     [batchCommands][]byte
}

type request struct {
	spec *command.Spec
	args [][]byte
	size int
}

// ExecuteRequests is Execute for the first few requests of a pipeline, given as RESP arrays, and returns how many
// bytes they took. It is faster than one call for each, mainly because it fetches their keys from memory together.
// It stops before anything else, such as an unfinished request, and when the session blocks or ends.
func (s *Session) ExecuteRequests(out, input []byte) (_ []byte, consumed int) {
	e := s.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	if s.Closed() || s.Blocked() || !s.Authenticated() {
		return out, 0
	}
	if e.batch == nil {
		e.batch = new(batch)
	}
	requests, keys, used := e.batch.parse(input)
	s.db.Warm(keys)
	s.out = out
	for i := range requests {
		r := &requests[i]
		s.step(r.spec, r.args)
		if consumed += r.size; s.wait != nil || s.Closed() || !s.Authenticated() || len(s.out)-len(out) > batchOutput {
			break
		}
	}
	clear(used) // they would keep the caller's buffer alive
	clear(keys)
	out, s.out = s.out, nil
	return out, consumed
}

func (b *batch) parse(input []byte) (requests []request, keys, used [][]byte) {
	parser, count := resp.RequestParser{Limits: resp.DefaultLimits}, 0
	parser.Limits.Arguments = batchArguments
	requests, keys = b.requests[:0], b.keys[:0]
	for len(requests) < batchCommands && len(input) > 0 && input[0] == byte(resp.Array) {
		args, size, err := parser.Parse(input, b.args[count:count])
		if err != nil || len(args) == 0 || len(args) > batchArguments-count {
			break
		}
		spec := command.Lookup(args)
		if spec != nil && spec.FirstKey == 1 && len(args) > 1 {
			keys = append(keys, args[1])
		} else if spec != nil && spec.Route == command.Script && len(args) > 3 {
			keys = append(keys, args[3])
		}
		requests, input, count = append(requests, request{spec, args[:len(args):len(args)], size}), input[size:], count+len(args)
	}
	return requests, keys, b.args[:count]
}
