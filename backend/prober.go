package backend

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strconv"
	"strings"
	"time"
)

// minResolveInterval bounds the connections that probes open, since every failed request asks for a probe.
const minResolveInterval = 250 * time.Millisecond

// prober keeps one connection for a shard's probes.
type prober struct {
	shard      *Shard
	conn       *Conn
	generation uint64
	learned    bool
	release    func() bool
	resolvedAt time.Time
}

func (p *prober) hangUp() {
	if p.conn != nil {
		p.release()
		p.conn.Close()
		p.conn = nil
	}
}

func (p *prober) probe(ctx context.Context) error {
	if p.conn != nil && p.generation == p.shard.Generation() {
		// A connection that was merely closed, as servers do to idle ones, is no failure.
		err := p.ping()
		if err == nil && !p.learned {
			err = p.learn(ctx)
		}
		if err == nil {
			p.resolveAddress(ctx)
		}
		if err == nil || IsReply(err) {
			return err
		} else if errors.Is(err, os.ErrDeadlineExceeded) {
			p.hangUp()
			if p.shard.lacksRunID.Load() {
				p.shard.endTerm() // the next probe may reach another server, and could not tell
			}
			return err
		} else if errors.Is(err, errReplica) {
			p.shard.rediscover()
		}
	}
	p.hangUp()
	p.generation = p.shard.Generation()
	p.resolvedAt = time.Now()
	conn, err := p.shard.Dial(ctx, DialOptions{})
	if err != nil {
		return err
	}
	p.conn, p.release = conn, context.AfterFunc(ctx, func() { conn.Close() })
	if err = p.ping(); err == nil {
		err = p.learn(ctx)
	}
	if err != nil {
		p.hangUp()
	}
	return err
}

// resolveAddress dials the shard again. A name or a virtual address can move to a promoted replica while the former
// primary stays writable, and only a new connection shows that. A failed dial says nothing against the existing ones.
func (p *prober) resolveAddress(ctx context.Context) {
	s := p.shard
	isDiscovered := s.sentinel != nil || s.primary != nil || s.fleet.cluster != nil
	if isDiscovered || s.endpoint.Network != "tcp" || time.Since(p.resolvedAt) < minResolveInterval {
		return
	}
	p.resolvedAt = time.Now()
	fresh, err := s.Dial(ctx, DialOptions{}) // compares the run_id
	if err != nil {
		return
	}
	defer fresh.Close()
	if s.lacksRunID.Load() && p.isOnAnotherServer(fresh) {
		s.endTerm()
	}
}

// isOnAnotherServer reports whether the probe's server does not know the client ID of conn. It needs only commands
// that are allowed to a user who is denied @dangerous, and so INFO and CLIENT LIST.
func (p *prober) isOnAnotherServer(conn *Conn) bool {
	clientID, err := conn.Do("CLIENT", "ID")
	if err != nil {
		return false
	}
	p.conn.Send("CLIENT", "TRACKING", "ON", "REDIRECT", strconv.FormatInt(clientID.Int, 10))
	p.conn.Send("CLIENT", "TRACKING", "OFF")
	replies, err := p.conn.ReceiveAll(2)
	if err != nil {
		p.hangUp()
		return false
	}
	return strings.Contains(replies[0].Text(), "does not exist")
}

func (p *prober) ping() error {
	s := p.shard
	p.conn.Send("PING")
	askRole := s.engine == nil && !s.roleRefused.Load()
	if askRole {
		p.conn.Send("ROLE")
	}
	reply, err := p.conn.Receive()
	if err != nil && !IsReply(err) {
		return err
	}
	if askRole {
		if err := s.checkRole(p.conn.Receive()); err != nil {
			return err
		}
	}
	if code, _, _ := strings.Cut(reply.Text(), " "); code == "LOADING" || code == "MASTERDOWN" || code == "NOAUTH" || code == "DENIED" {
		return err
	}
	return nil
}

func (p *prober) learn(ctx context.Context) error {
	questions := [][]string{
		{"INFO", "server"}, {"CONFIG", "GET", "databases"}, {"MULTI"}, {"EXEC"}, {"HELLO", "2"},
		{"CLIENT", "SETNAME", "ringside:probe"},
	}
	for _, args := range questions {
		p.conn.Send(args...)
	}
	answers, err := p.conn.ReceiveAll(len(questions))
	if err != nil {
		return err
	}
	info, multi, hello := ParseInfo(answers[0].Text()), answers[2].Text(), answers[4]
	if p.learned = !strings.HasPrefix(answers[0].Text(), "BUSY"); !p.learned && p.shard.Facts() != nil {
		return nil
	}
	databases, _ := strconv.Atoi(answers[1].Field("databases").Text())
	facts := Facts{
		Version:        cmp.Or(info["redis_version"], hello.Field("version").Text()),
		Server:         cmp.Or(p.shard.Address(), p.shard.Name),
		RESP3:          len(hello.Items) > 0,
		NoTransactions: strings.HasPrefix(multi, "NOPERM") || strings.Contains(multi, "unknown command"),
		Databases:      cmp.Or(databases, defaultDatabases),
	}
	if runID := info["run_id"]; runID != "" && p.shard.engine == nil {
		facts.Server, err = p.shard.fleet.servers.identifyServer(ctx, p.shard, runID)
		p.learned = err == nil
	}
	if facts.Version == "" && strings.Contains(hello.Text(), "unknown command") {
		facts.Version = "5.0.0" // the last without HELLO
	}
	if old := p.shard.facts.Swap(&facts); old == nil || *old != facts {
		p.shard.fleet.changed()
	}
	return nil
}
