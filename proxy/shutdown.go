package proxy

import (
	"time"

	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// shutdownMargin is added to the timeout for the deadline of CloseClients. It exceeds placementPatience plus
// sweepInterval, so that a task which waits for a moving key fails with a reply before the deadline.
const shutdownMargin = 5 * time.Second

// CloseClients stops listening and starting commands, cancels blocking commands, and closes each client once it has
// received the reply to every command that has started. A command that gets no reply has then had no effect.
//
// It returns within the config's timeout plus five seconds. Close disconnects the clients that remain.
func (p *Proxy) CloseClients() {
	p.reloading.Lock()
	defer p.reloading.Unlock()
	if p.shuttingDown {
		return
	}
	p.shuttingDown = true
	for address, listener := range p.listeners {
		listener.Close()
		delete(p.listeners, address)
	}
	// If Start failed, only the first len(p.loops) workers exist.
	workers := p.workers[:len(p.loops)]
	for _, w := range workers {
		w.loop.Post(w.startShutdown)
	}
	timeout := p.Config().Timeout + shutdownMargin
	deadline := time.Now().Add(timeout)
	for _, w := range workers {
		if !w.loop.WaitUntil(deadline, w.isDrained) {
			p.logger.Warn("shutdown timed out; the remaining clients may miss replies", "timeout", timeout, "clients", p.Clients())
			return
		}
	}
}

func (w *worker) startShutdown() {
	w.shuttingDown = true
	for _, c := range w.clients {
		c.session.Shutdown()
		c.wake()
	}
}

// isDrained includes the requests and tasks of clients that have disconnected, since those may be halfway through
// a move between shards, or have a popped element to push back.
func (w *worker) isDrained() bool {
	return len(w.clients) == 0 && w.pacer.busyClients == 0 && w.taskCount == 0
}

// isCancelledByShutdown reports whether the task must stop waiting. Inside a transaction no wait is long, and
// each command needs its real reply.
func (t *task) isCancelledByShutdown() bool { return t.worker.shuttingDown && t.spec != execSpec }

// omitsReply reports whether reply only says that shutdown cancelled a wait. The client would mistake that for a timeout
// or a miss; without it, it sees a closed connection and retries. A task's reply is the last, so no other is displaced.
func (t *task) omitsReply(reply []byte) bool {
	return t.isCancelledByShutdown() && resp.IsNull(reply) && (t.blocked || t.spec.Flags.Has(command.Blocking))
}
