package proxy

import (
	"bytes"
	"slices"
	"strconv"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/internal/acl"
	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// listener is a client's own connection to every server, on which servers speak unasked. It reconnects by itself.
type listener struct {
	client  *client
	ears    []*ear              // in the order of the routing's servers
	request func(e *ear) []byte // the commands that a new connection starts with
	hear    func(e *ear, frame []byte)
	onLost  func(e *ear) // optional: e's connection has closed, or its server has left the routing
}

// ear is one of those connections.
type ear struct {
	server
	link    *link
	refusal []byte // the server's latest error reply
}

var pingFrame = resp.AppendStrings(nil, "PING")

// follow brings the connections in line with the routing.
func (x *listener) follow() {
	w, old := x.client.worker, map[*backend.Shard]*ear{}
	for _, e := range x.ears {
		old[e.shard] = e
	}
	x.ears = nil
	for _, s := range w.routing.servers {
		e := old[s.shard]
		if e == nil || !slices.Equal(e.databases, s.databases) {
			e = x.newEar(s)
		} else {
			delete(old, s.shard)
		}
		x.ears = append(x.ears, e)
	}
	for _, e := range old {
		e.link.retire()
		x.reportLoss(e)
	}
}

func (x *listener) reportLoss(e *ear) {
	if x.onLost != nil {
		x.onLost(e)
	}
}

func (x *listener) newEar(s server) *ear {
	l := x.client.worker.newLink(s.shard, unassigned, laneKey{protocol: resp.RESP2})
	e := &ear{server: s, link: l}
	l.private, l.unfenced, l.eager, l.listening = true, true, true, true
	l.onReady = func() { l.conn.Write(x.request(e)) }
	l.onLost = func() { x.reportLoss(e) }
	l.onPush = func(frame []byte) {
		if !resp.IsError(frame) {
			x.hear(e, frame)
		} else if hasCode(frame, "BUSY") || hasCode(frame, "LOADING") || hasCode(frame, "MASTERDOWN") {
			l.fail(string(resp.Payload(frame))) // and ask again over the next connection
			l.hangUp()
		} else if !wasRedirected(frame) { // only a shard channel's own node takes its subscription
			e.refusal = bytes.Clone(frame)
		}
	}
	return e
}

func (x *listener) close() {
	for _, e := range x.ears {
		e.link.retire()
	}
	x.ears = nil
}

// confirm waits until each server that can be reached has acted on what it was sent. It returns an error reply
// if one refused, or if messages would be missed for want of a connection to a server that is up.
func (t *task) confirm(x *listener) (failure []byte) {
	ears := slices.Clone(x.ears)
	if len(ears) == 0 {
		return errorReply(t.worker.routing.noShard())
	}
	replies := t.send(t.prepare(func() (p plan) {
		for _, e := range ears {
			p.parts = append(p.parts, part{link: e.link, frames: pingFrame})
		}
		p.tolerant = true
		return p
	}))
	for i, e := range ears {
		if e.refusal != nil {
			failure, e.refusal = e.refusal, nil
		} else if resp.IsError(replies[i]) && (e.shard.Reason() == "" && e.link.failure == "" || hasCode(replies[i], "ERR all")) {
			failure = replies[i]
		}
	}
	if !slices.ContainsFunc(replies, isPong) {
		return replies[0]
	}
	return failure
}

// startMonitor passes on what the servers run, apart from the proxy's own housekeeping.
func (t *task) startMonitor([][]byte) []byte {
	if t.awaitFacts(); t.monitor != nil {
		return nil
	}
	c := t.client
	c.monitor = &listener{
		client:  c,
		request: func(*ear) []byte { return resp.AppendStrings(nil, "MONITOR") },
		hear: func(e *ear, line []byte) {
			origin, call, found := bytes.Cut(line, []byte(`] "`))
			name, _, _ := bytes.Cut(call, []byte(`"`))
			spec := command.Find(name)
			_, origin, _ = bytes.Cut(origin, []byte("["))
			number, _, _ := bytes.Cut(origin, []byte(" "))
			db, _ := strconv.Atoi(string(number))
			if !c.worker.routing.allDatabases && !slices.Contains(e.databases, db) {
				return // another application's
			}
			if found && !mentionsReserved(line) && (spec == nil || !spec.Categories.Has(command.CategoryConnection) && !slices.Contains(housekeeping, spec.Name)) {
				c.push(line)
			}
		},
	}
	c.monitor.follow()
	defer c.refreshModes()
	if failure := t.confirm(c.monitor); failure != nil {
		c.monitor.close()
		c.monitor = nil
		return failure
	}
	return resp.AppendOK(nil)
}

var housekeeping = []string{"role", "client", "cluster", "info"}

// mayKeepListening reports whether user could have started everything that the client is listening to.
func (c *client) mayKeepListening(user *acl.User) bool {
	allowed := func(words ...string) bool {
		args := argumentsOf(resp.AppendStrings(nil, words...))
		return user.Check(command.Lookup(args), args) == ""
	}
	if c.monitor != nil && !allowed("monitor") || c.tracker != nil && c.tracker.broadcast && !allowed("client", "tracking", "on", "bcast") {
		return false
	}
	for kind := 0; c.subscriber != nil && kind < int(subscriptionKinds); kind++ {
		for name := range c.subscriber.names[kind] {
			if !allowed(subscribeCommands[kind], name) {
				return false
			}
		}
	}
	return true
}
