package engine

import (
	"cmp"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/ringside-proxy/ringside/engine/backlog"
	"github.com/ringside-proxy/ringside/internal/resp"
)

var replicationCommands = map[string]handlerFunc{
	"replicaof": replicaofCommand,
	"slaveof":   replicaofCommand,
	"replconf":  replconfCommand,
	"psync":     syncCommand,
	"sync":      syncCommand,
	"wait":      waitCommand,
	"role":      roleCommand,
}

// replication is the engine's place in a history of writes. As in Redis, a history has an ID and is a stream of
// commands: the primary writes it, and each replica keeps the same bytes at the same offsets, so that any of them can
// carry on for another.
type replication struct {
	id          string
	previousID  string           // of the history that this one branched from, or ""
	previousEnd int64            // the offset at which it did
	backlog     *backlog.Backlog // nil until the engine has had a replica or a primary

	replicas []*Session
	waiting  []*Session // in WAIT
	pinged   time.Time

	link           *link // nil on a primary
	streamDatabase int   // that the primary's stream has selected
}

func (r *replication) offset() int64 {
	if r.backlog == nil {
		return 0
	}
	return r.backlog.End()
}

// branch carries the history on under a new ID. The replicas learn it by connecting again.
func (r *replication) branch(id string) {
	r.id, r.previousID, r.previousEnd = id, r.id, r.offset()
	r.disconnectReplicas()
}

func (r *replication) disconnectReplicas() {
	for _, s := range r.replicas {
		s.kill()
	}
}

// follow makes the engine a replica of host:port, or if that is "" a primary.
func (e *Engine) follow(address string) {
	r := &e.replication
	e.stopFollowing()
	e.config.replicaOf = address
	e.toReplicas.enabled, e.toReplicas.selected = address == "" && r.backlog != nil, nil
	if address == "" {
		e.logger.Info("now a primary")
		r.branch(randomID())
		return
	}
	e.logger.Info("now a replica", "primary", address)
	for _, s := range e.sessions {
		if s.wait != nil && s.wait.timeout != nil {
			s.interrupt("UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)")
		}
	}
	r.link = e.startLink(address)
}

func (e *Engine) stopFollowing() {
	if r := &e.replication; r.link != nil {
		r.link.cancel()
		r.link = nil
	}
}

// isStale reports whether the engine is a replica that has lost its primary and is set to serve nothing then.
func (e *Engine) isStale() bool {
	link := e.replication.link
	return link != nil && link.state != linkUp && !e.config.serveStale
}

func replicaofCommand(s *Session, args [][]byte) error {
	address, err := parsePrimary(string(args[1]) + " " + string(args[2]))
	switch {
	case err != nil:
		return failure("ERR Invalid master port")
	case address != s.engine.config.replicaOf:
		s.engine.follow(address)
	case address != "":
		s.status("OK Already connected to specified master")
		return nil
	}
	s.ok()
	return nil
}

// countReplicas returns how many of the replicas that follow the stream meet a condition.
func (e *Engine) countReplicas(meets func(*replica) bool) (count int) {
	for _, s := range e.replication.replicas {
		count += countTrue(s.replica.state == online && !s.Closed() && meets(s.replica))
	}
	return count
}

func (e *Engine) lacksReplicas() bool {
	recent := func(r *replica) bool { return int(e.since(r.heard)/time.Second) <= e.config.maxLag }
	return e.replication.link == nil && e.config.maxLag > 0 && e.countReplicas(recent) < e.config.minReplicas
}

func waitCommand(s *Session, args [][]byte) error {
	e, p := s.engine, parser{rest: args[1:]}
	p.require(e.replication.link == nil, "ERR WAIT cannot be used with replica instances. Please also note that since Redis 4.0 "+
		"if a replica is configured to be writable (which is not the default) writes to replicas are just local and are not propagated.")
	wanted, timeout := p.int(), p.timeoutMillis(e)
	if p.err != nil {
		return p.err
	}
	count := func() int { return e.countReplicas(func(r *replica) bool { return r.acknowledged >= s.written }) }
	w := &wait{reason: forAcknowledgements, timeout: func(s *Session) { s.int(count()) }, satisfied: func() bool { return count() >= wanted }}
	if w.satisfied() || s.cannotBlock {
		w.timeout(s)
		return nil
	}
	s.startWaiting(w, timeout)
	if e.replication.waiting = append(e.replication.waiting, s); len(e.replication.replicas) > 0 && e.replication.backlog != nil {
		e.feedReplicas(resp.AppendStrings(nil, "REPLCONF", "GETACK", "*"))
	}
	return nil
}

func roleCommand(s *Session, _ [][]byte) error {
	r := &s.engine.replication
	if link := r.link; link != nil {
		host, port := link.endpoint()
		s.array(5)
		s.text("slave")
		s.text(host)
		s.int(port)
		s.text(nameOf(linkStates, link.state))
		if link.state == linkUp {
			s.int64(r.offset())
		} else {
			s.int(-1)
		}
		return nil
	}
	s.array(3)
	s.text("master")
	s.int64(r.offset())
	at, count := s.beginLength(), 0
	for _, other := range r.replicas {
		if other.replica.state == online {
			s.texts([]string{other.replicaHost(), strconv.Itoa(other.replica.port), strconv.FormatInt(other.replica.acknowledged, 10)})
			count++
		}
	}
	s.endArray(at, count)
	return nil
}

func (s *Session) replicaHost() string {
	host, _, _ := net.SplitHostPort(s.remoteAddress)
	return cmp.Or(s.replica.host, host)
}

func (e *Engine) reportReplication(r *report) {
	state := &e.replication
	if state.link == nil {
		r.add("role:master")
	} else {
		e.reportLink(r)
	}
	r.add("connected_slaves:%d", len(state.replicas))
	for i, s := range state.replicas {
		r.add("slave%d:ip=%s,port=%d,state=%s,offset=%d,lag=%d", i, s.replicaHost(), s.replica.port,
			replicaStates[s.replica.state], s.replica.acknowledged, e.since(s.replica.heard)/time.Second)
	}
	secondOffset, first := int64(-1), int64(0)
	if state.previousID != "" {
		secondOffset = state.previousEnd + 1
	}
	if state.backlog != nil {
		first = state.backlog.Start()
	}
	r.add("master_failover_state:no-failover\nmaster_replid:%s\nmaster_replid2:%s", state.id, cmp.Or(state.previousID, strings.Repeat("0", 40)))
	r.add("master_repl_offset:%d\nsecond_repl_offset:%d", state.offset(), secondOffset)
	r.add("repl_backlog_active:%d\nrepl_backlog_size:%d", countTrue(state.backlog != nil), e.config.backlogSize)
	r.add("repl_backlog_first_byte_offset:%d\nrepl_backlog_histlen:%d", first+int64(countTrue(state.backlog != nil)), state.offset()-first)
}

func (e *Engine) reportLink(r *report) {
	link := e.replication.link
	host, port := link.endpoint()
	r.add("role:slave\nmaster_host:%s\nmaster_port:%d", host, port)
	if link.state == linkUp {
		r.add("master_link_status:up\nmaster_last_io_seconds_ago:%d", e.since(link.heard)/time.Second)
	} else if link.lost.IsZero() {
		r.add("master_link_status:down\nmaster_last_io_seconds_ago:-1\nmaster_link_down_since_seconds:-1")
	} else {
		r.add("master_link_status:down\nmaster_last_io_seconds_ago:-1\nmaster_link_down_since_seconds:%d", time.Since(link.lost)/time.Second)
	}
	r.add("master_sync_in_progress:%d", countTrue(link.state == linkLoading))
	r.add("slave_read_repl_offset:%[1]d\nslave_repl_offset:%[1]d", e.replication.offset())
	r.add("slave_priority:%d\nslave_read_only:%d\nreplica_announced:1", e.config.replicaPriority, countTrue(e.config.replicaReadOnly))
}
