package proxy

import (
	"bytes"
	"fmt"
	"io"
	"time"

	"github.com/ringside-proxy/ringside/internal/netloop"
	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/stats"
)

// exchange pairs a link's replies with its requests.
type exchange struct {
	queue      []entry // queue[head:] await replies, in order
	head       int
	scanner    resp.ReplyScanner
	scanned    int // bytes of an unfinished reply that are held in the connection's input
	passed     int // bytes of it that have been passed on or dropped
	heard      time.Duration
	patientTil time.Duration // a blocking command's own wait, which the timeout does not count
	timer      *netloop.Timer
	expire     func()
}

// entry is one reply to come.
type entry struct {
	request  *request // nil if nobody wants the reply
	sent     time.Duration
	preamble bool // not the request's last reply
}

const (
	// pieceSize is how much of a longer reply is gathered before it is passed on. It is written from where it was read.
	pieceSize = 1 << 20
	// slowestUpload in bytes a second gives a long request time to reach the shard.
	slowestUpload = 10 << 20
)

func (l *link) pending() int { return len(l.queue) - l.head }

// send writes frames, a run of r.preamble+1 commands. r gets the last one's reply. The link must be connected.
func (l *link) send(r *request, frames []byte) {
	for range r.preamble {
		l.expect(entry{r, l.worker.loop.Now(), true})
	}
	l.expect(entry{request: r, sent: l.worker.loop.Now()})
	if len(frames) < netloop.LongFrame {
		l.conn.Write(frames)
		return
	}
	l.patientTil = max(l.patientTil, l.worker.loop.Now()+time.Duration(l.conn.Backlog()+len(frames))*time.Second/slowestUpload)
	l.conn.WritePiece(l.worker.loop.Hold(frames))
}

func (l *link) expect(e entry) {
	if len(l.queue) == cap(l.queue) && l.head > len(l.queue)/2 {
		l.queue, l.head = l.queue[:copy(l.queue, l.queue[l.head:])], 0
	}
	l.queue = append(l.queue, e)
	if l.timer == nil {
		l.timer = l.worker.loop.After(l.worker.routing.Timeout, l.expire)
	}
}

// ask sends one command of the proxy's own. then, which may be nil, gets the reply or an error, and must not keep it.
func (l *link) ask(frame []byte, then func(reply []byte)) {
	if then == nil {
		l.expect(entry{sent: l.worker.loop.Now()})
		l.conn.Write(frame)
		return
	}
	r := l.worker.newRequest(nil, nil)
	r.then, r.special = then, true
	l.send(r, frame)
}

// Received implements netloop.Handler.
func (l *link) Received(input []byte) (consumed int) {
	conn, w := l.conn, l.worker
	now := w.loop.Now()
	if len(input) > l.scanned {
		l.heard = now
		w.received(len(input) - l.scanned)
	}
	for consumed < len(input) && l.conn == conn {
		rest := input[consumed:]
		n, done, err := l.scanner.Scan(rest[l.scanned:])
		if err != nil {
			l.breakOff(err)
			break
		}
		n += l.scanned
		if !done || l.passed > 0 {
			if consumed += l.receivePiece(rest[:n], done); !done {
				break
			}
			continue
		}
		l.scanned = 0
		consumed += n
		reply := rest[:n]
		if l.listening && !isPong(reply) || reply[0] == byte(resp.Push) {
			if l.onPush != nil {
				l.onPush(reply)
			}
			continue
		}
		if l.head == len(l.queue) {
			l.breakOff(fmt.Errorf("it sent %.80q unasked", reply))
			break
		}
		e := l.queue[l.head]
		l.head++
		if r := e.request; r != nil && !r.special && reply[0] != byte(resp.Error) && now-e.sent < stats.SlowLatency {
			l.traffic[r.class].Observe(now - e.sent)
			r.client.complete(r, reply)
		} else if r != nil {
			l.deliver(e, reply)
		}
	}
	if l.conn != conn {
		return len(input)
	}
	if l.head == len(l.queue) {
		l.queue, l.head = l.queue[:0], 0
	}
	if conn.Ended() || l.retired && l.pending() == 0 {
		if l.pending() > 0 && !l.private {
			l.shard.Report(io.ErrUnexpectedEOF)
		}
		conn.Close()
	}
	return consumed
}

func isPong(frame []byte) bool {
	return bytes.HasPrefix(frame, []byte("*2\r\n$4\r\npong\r\n")) || string(frame) == "+PONG\r\n"
}

// breakOff closes a link whose server cannot be understood.
func (l *link) breakOff(cause error) {
	l.shard.Report(cause)
	l.hangUp()
}

// receivePiece handles a reply that is not here whole, and returns how much of piece it has used.
func (l *link) receivePiece(piece []byte, last bool) (consumed int) {
	var r *request
	if l.scanned = len(piece); !last {
		l.conn.Expect(len(piece) + min(l.scanner.Need(), pieceSize))
		if len(piece) < pieceSize {
			return 0
		}
	}
	if l.passed == 0 {
		l.conn.Expect(len(piece) + l.scanner.Need())
		if l.listening || piece[0] == byte(resp.Push) || l.pending() == 0 {
			return 0
		}
		e := &l.queue[l.head]
		if r = e.request; r != nil && r.limit > 0 && len(piece) > r.limit && !e.preamble {
			e.request = nil
			l.worker.answer(r, errorReply(operandsError(r.limit)))
			if l.conn == nil {
				return 0
			}
		} else if r != nil && (e.preamble || !r.mayStream()) {
			return 0
		}
	}
	l.scanned, l.passed = 0, l.passed+len(piece)
	e := l.queue[l.head]
	if r = e.request; r != nil {
		r.special, r.streaming = true, true
		if len(piece) < netloop.LongFrame {
			r.client.conn.Write(piece)
		} else {
			r.client.conn.WritePiece(l.worker.loop.Hold(piece))
		}
	}
	if last {
		size := l.passed
		l.head, l.passed = l.head+1, 0
		if r != nil {
			l.measure(e, size)
			r.client.shrinkWindow(size)
			r.client.complete(r, nil)
		}
	}
	return len(piece)
}

func (l *link) measure(e entry, size int) {
	r, latency := e.request, l.worker.loop.Now()-e.sent
	if r.spec != nil {
		l.traffic[r.class].Observe(latency)
	}
	if r.sampledKey != nil {
		l.worker.meter.noteReply(r.sampledKey, l.shard.Name, size)
	}
	if latency >= stats.SlowLatency {
		l.worker.noteSlow(r, l.shard.Name, latency)
	}
}

// deliver is the general way for a reply to reach its request.
func (l *link) deliver(e entry, reply []byte) {
	r, failed := e.request, resp.IsError(reply)
	if e.preamble {
		if failed && r.firstError == nil {
			r.firstError = bytes.Clone(resp.Payload(reply))
		}
		return
	}
	if !failed {
		l.measure(e, len(reply))
		l.worker.answer(r, reply)
		return
	}
	cause := resp.Payload(reply)
	if r.firstError != nil && hasCode(reply, "EXECABORT") {
		cause = r.firstError
		reply = errorReply("EXECABORT Transaction discarded because of: " + string(cause))
	}
	if l.redirect(e, cause) || scriptMissing(reply) && l.retryScript(r) {
		return
	}
	l.measure(e, len(reply))
	l.traffic[r.class].Errors++
	switch code, _, _ := bytes.Cut(cause, []byte(" ")); string(code) {
	case "READONLY":
		// A script may say this too, so the probe judges: it asks for the server's role.
		l.shard.Suspect()
	case "LOADING", "MASTERDOWN":
		l.shard.Probe() // which judges, since a script can say this too
		if r.missable {
			l.worker.failRequest(r, string(cause))
			return
		}
	}
	l.worker.answer(r, reply)
}

func hasCode(reply []byte, code string) bool {
	return len(reply) > len(code) && reply[0] == byte(resp.Error) && string(reply[1:1+len(code)]) == code
}

func errorReply(text string) []byte { return resp.AppendError(nil, text) }

// expireRequests fails the requests that have waited too long. Their places stay in the queue, so that late
// replies reach nobody, and the link stays open unless it is silent for as long again.
func (l *link) expireRequests() {
	l.timer = nil
	now, timeout := l.worker.loop.Now(), l.worker.routing.Timeout
	if l.pending() == 0 {
		return
	}
	started := func(e entry) time.Duration {
		if l.scanner.Midway() { // a long reply is on its way
			return max(e.sent, l.patientTil, l.heard)
		}
		return max(e.sent, l.patientTil)
	}
	silent := now-max(started(l.queue[l.head]), l.heard) >= 2*timeout
	var expired []entry
	next := timeout
	for i := l.head; i < len(l.queue); i++ {
		e := &l.queue[i]
		if left := started(*e) + timeout - now; left > 0 {
			next = min(left, next)
			break
		} else if e.request != nil {
			expired = append(expired, *e)
			e.request = nil
		}
	}
	l.timer = l.worker.loop.After(next, l.expire)
	if len(expired) > 0 {
		l.shard.Report(fmt.Errorf("no reply within %v", timeout))
	}
	if l.state == linkGreeting && len(expired) > 0 {
		l.hanging = true
		silent = true
	}
	if silent || l.private && len(expired) > 0 || l.retired {
		l.hangUp()
	}
	l.abandon(expired, fmt.Sprintf("ERR shard %q did not answer within %v; the command may or may not have run", l.shard.Name, timeout))
}

// takeQueue empties the exchange, and returns the entries that were awaiting replies.
func (l *link) takeQueue() []entry {
	l.timer.Stop()
	waiting := l.queue[l.head:]
	l.exchange = exchange{expire: l.expire}
	return waiting
}

func (l *link) abandon(entries []entry, failure string) {
	for _, e := range entries {
		if e.request != nil && !e.preamble {
			l.traffic[e.request.class].Failures++
			l.worker.failRequest(e.request, failure)
		}
	}
}
