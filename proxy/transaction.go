package proxy

import (
	"fmt"

	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// transaction is the commands queued since MULTI. No shard hears of them before EXEC.
type transaction struct {
	batch
	specs  []*command.Spec
	doomed bool
	// While every command can be forwarded as it is to at, wholeUnder is the routing that says so.
	wholeUnder *routing
	at         target
}

var (
	execSpec   = command.Named("exec")
	selectSpec = command.Named("select")
	queuedText = []byte("+QUEUED\r\n")
)

func controlsTransaction(spec *command.Spec) bool {
	return spec.Route == command.Local && (spec.Categories.Has(command.CategoryTransaction) && spec.Name != "unwatch" || spec.Name == "quit" || spec.Name == "reset")
}

func (c *client) multi(out []byte, _ [][]byte) []byte {
	if c.transaction != nil {
		return resp.AppendError(out, "ERR MULTI calls can not be nested")
	}
	w := c.worker
	if c.transaction, w.spareTransaction = w.spareTransaction, nil; c.transaction == nil {
		c.transaction = new(transaction)
	}
	c.transaction.wholeUnder, c.special = w.routing, true
	return resp.AppendOK(out)
}

func (c *client) discardCommand(out []byte, _ [][]byte) []byte {
	if c.transaction == nil {
		return resp.AppendError(out, "ERR DISCARD without MULTI")
	}
	c.discard()
	return resp.AppendOK(out)
}

func (c *client) discard() {
	if tx := c.transaction; tx != nil && cap(tx.frames) <= keptScratch {
		*tx = transaction{frames: tx.frames[:0], specs: tx.specs[:0]}
		c.worker.spareTransaction = tx
	}
	c.transaction = nil
	c.unwatch()
	c.refreshModes()
}

func (c *client) enqueue(spec *command.Spec, frame []byte, args [][]byte) bool {
	tx := c.transaction
	if limit := 2 * c.worker.routing.Limits.RequestSize; len(tx.frames)+len(frame) > limit {
		return c.reject(spec, fmt.Sprintf("ERR the transaction is longer than %d bytes (twice limits.request_size)", limit))
	} else if spec.Flags.Has(command.NoMulti) || spec.Name == "monitor" {
		return c.reject(spec, "ERR Command not allowed inside a transaction")
	}
	if at, whole := c.goesWhole(spec, args, true); whole && !c.sawHeld && (tx.count == 0 || at == tx.at) {
		tx.at = at
	} else {
		tx.wholeUnder = nil
	}
	if spec.Route == command.Script && c.mustRehearse(spec, args) {
		tx.wholeUnder = nil
	}
	tx.addFrame(frame)
	tx.specs = append(tx.specs, spec)
	c.reply(queuedText)
	return true
}

func (c *client) exec() bool {
	tx := c.transaction
	switch {
	case tx == nil:
		return c.replyError("ERR EXEC without MULTI")
	case tx.doomed:
		c.discard()
		return c.replyError("EXECABORT Transaction discarded because of previous errors.")
	case tx.wholeUnder != c.worker.routing || tx.count == 0 || len(c.watches) > 0:
		return c.startTask(execSpec, (*task).execInSteps)
	}
	p := plan{parts: []part{tx.transaction(tx.at, c.db)}}
	if !c.connect(execSpec, &p) {
		return false
	} else if p.refusal != "" {
		c.replyError(p.refusal)
	} else {
		if c.gate = tx.at.slot != noSlot; c.head == nil && !c.muted {
			c.conn.Cork(true) // the QUEUED replies of a pipelined transaction go out with its result
		}
		c.sendPart(c.expectReply(execSpec), p.parts[0])
	}
	c.discard()
	return true
}
