package proxy

import (
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/stats"
)

const (
	// promptHops is the number of redirections followed without a pause. More mean that the nodes disagree for now.
	promptHops    = 3
	redirectPause = 5 * time.Millisecond
)

var askingFrame = resp.AppendStrings(nil, "ASKING")

// redirect sends a request that a Cluster node has turned down, and so has not run, to where it belongs.
// Requests for one key are turned down in order and passed on in order.
func (l *link) redirect(e entry, cause []byte) bool {
	w, r := l.worker, e.request
	cluster := w.proxy.fleet.Cluster()
	if cluster == nil || l.lane == nil || !r.retained || !isRedirection(string(cause)) {
		return false
	}
	if r.hops++; r.hops == 1 {
		r.firstSent = e.sent
	}
	if w.loop.Now()-r.firstSent > w.routing.Timeout {
		return false
	}
	words := strings.Fields(string(cause))
	shard, position := l.shard, l.position
	// A script that has run can return any error, so only what the Cluster itself could have said is followed.
	script := r.spec != nil && r.spec.Route == command.Script
	if words[0] == "TRYAGAIN" && script && !strings.Contains(string(cause), "request during rehashing") {
		return false
	} else if words[0] != "TRYAGAIN" {
		colon := strings.LastIndexByte(words[len(words)-1], ':')
		if len(words) != 3 || colon < 0 {
			return false
		}
		host, port := words[2][:colon], words[2][colon+1:]
		if bare, _, err := net.SplitHostPort(words[2]); err == nil {
			host = bare
		}
		if host == backend.UnknownHost {
			slot, _ := strconv.Atoi(words[1])
			shard = cluster.FindNodeByPort(l.shard, slot, port)
			if shard == nil && !script {
				shard = l.shard // it redirects again until the refreshed topology identifies the node
			}
		} else if script && !cluster.HasMember(l.shard, host, port) {
			shard = nil
		} else {
			shard = cluster.Node(l.shard, host, port)
		}
		if shard == nil {
			cluster.Refresh()
			return false
		}
		position = unassigned
	}
	if words[0] == "MOVED" && !l.replica {
		cluster.Refresh()
	}
	w.count(stats.Redirected)
	r.firstError = nil
	resend := func() {
		next := l.lane.linkTo(shard, position)
		next.whenUsable(func(failure string) {
			if failure != "" {
				w.failRequest(r, failure)
				return
			}
			if r.client != nil && r.spec != nil {
				r.client.prepareRedirected(next, r)
			}
			// A node that is importing a slot also wants ASKING when the request is tried again.
			if words[0] != "MOVED" {
				next.ask(askingFrame, nil)
			}
			next.send(r, r.frames)
		})
	}
	if words[0] == "TRYAGAIN" || r.hops > promptHops {
		w.loop.After(redirectPause, resend)
	} else {
		resend()
	}
	return true
}

func isRedirection(errorText string) bool {
	code, _, _ := strings.Cut(strings.TrimPrefix(errorText, "EXECABORT Transaction discarded because of: "), " ")
	return code == "MOVED" || code == "ASK" || code == "TRYAGAIN"
}

// wasRedirected reports whether reply, from a link that follows no redirection, is one.
func wasRedirected(reply []byte) bool {
	return resp.IsError(reply) && isRedirection(string(resp.Payload(reply)))
}

// prepareRedirected repeats on a new link what went before the request on the old one.
func (c *client) prepareRedirected(l *link, r *request) {
	if c.tracker != nil {
		c.tracker.invalidateAll() // the new link may not track the key
	}
	if callsByDigest(r.spec) && r.gathering == nil {
		c.worker.loadScript(l, argumentsOf(r.frames)[1])
	}
}
