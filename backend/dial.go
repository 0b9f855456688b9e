package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/ringside-proxy/ringside/internal/netloop"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// DialOptions describes a connection. The zero value is RESP2 on database 0.
type DialOptions struct {
	Protocol resp.Protocol
	DB       int // as clients see it
}

// server is one Redis server or Sentinel, and the way in.
type server struct {
	network, address string
	user, password   string
	tls              bool
}

// Dial returns a connection that has logged in, selected its database and found the server in the expected role.
// It is closed when that server stops being the shard's primary.
func (s *Shard) Dial(ctx context.Context, options DialOptions) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, s.fleet.config().Timeout)
	defer cancel()
	conn, err := s.dialOnce(ctx, options)
	if errors.Is(err, ErrPrimaryChanged) {
		return s.dialOnce(ctx, options)
	}
	return conn, err
}

func (s *Shard) dialOnce(ctx context.Context, options DialOptions) (*Conn, error) {
	// The term is read before the address, so that a dial to a former address never counts for the current term.
	dialTerm := s.tracker.getTerm()
	conn, err := s.open(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.prepare(conn, options); err != nil {
		conn.Close()
		return nil, err
	}
	if s.engine != nil {
		return conn, nil
	}
	connTerm, hasChanged := s.tracker.observeServer(dialTerm, conn.runID)
	if connTerm == nil {
		conn.Close()
		return nil, ErrPrimaryChanged
	}
	if hasChanged {
		s.fleet.logger.Info("shard's address leads to another server", "shard", s.Name)
		s.notifyTermEnded()
	}
	conn.bindToTerm(connTerm)
	return conn, nil
}

// Interrupt sends SCRIPT KILL or FUNCTION KILL, and nothing that a busy server would turn down first.
// The error is fit for a reply.
func (s *Shard) Interrupt(ctx context.Context, family string) error {
	ctx, cancel := context.WithTimeout(ctx, s.fleet.config().Timeout)
	defer cancel()
	conn, err := s.open(ctx)
	if err == nil {
		defer conn.Close()
		_, err = conn.Do(family, "KILL")
	}
	if _, isReply := err.(resp.ReplyError); err != nil && !isReply { //nolint:errorlint // only a bare reply starts with its code
		return fmt.Errorf("ERR shard %q is unavailable: %w", s.Name, err)
	}
	return err
}

func (s *Shard) open(ctx context.Context) (*Conn, error) {
	if s.engine != nil {
		return newConn(newEngineStream(s.engine), s.fleet.config().Timeout), nil
	}
	address, err := s.locate(ctx)
	if err != nil {
		return nil, err
	}
	return s.connectTo(ctx, address)
}

func (s *Shard) connectTo(ctx context.Context, address string) (*Conn, error) {
	e := s.endpoint
	return s.fleet.connect(ctx, server{cmp.Or(e.Network, "tcp"), address, e.User, e.Password, e.TLS})
}

func (s *Shard) prepare(conn *Conn, options DialOptions) error {
	var setup [][]string
	if options.Protocol == resp.RESP3 {
		setup = append(setup, []string{"HELLO", "3"})
	}
	if db := s.endpoint.Database + options.DB; db != 0 {
		setup = append(setup, []string{"SELECT", strconv.Itoa(db)})
	}
	if s.primary != nil && s.fleet.cluster != nil {
		setup = append(setup, []string{"READONLY"})
	}
	for _, args := range setup {
		conn.Send(args...)
	}
	askRole := s.engine == nil && !s.roleRefused.Load()
	if askRole {
		conn.Send("ROLE")
	}
	askRunID := s.engine == nil && !s.lacksRunID.Load()
	if askRunID {
		conn.Send("INFO", "server")
	}
	for _, args := range setup {
		if _, err := conn.Receive(); err != nil {
			return fmt.Errorf("%s: %w", strings.Join(args, " "), err)
		}
	}
	if askRole {
		if err := s.checkRole(conn.Receive()); err != nil {
			return err
		}
	}
	if askRunID {
		return s.receiveRunID(conn)
	}
	return nil
}

func (s *Shard) receiveRunID(conn *Conn) error {
	reply, err := conn.Receive()
	if err != nil && !IsReply(err) {
		return err
	}
	info := ParseInfo(reply.Text())
	conn.runID = info["run_id"]
	conn.isClusterNode = cmp.Or(info["redis_mode"], info["server_mode"]) == "cluster"
	if conn.runID == "" && (err == nil || IsRefusal(err)) {
		s.lacksRunID.Store(true)
	}
	return nil
}

// checkRole judges the reply to ROLE. A server that will not tell is trusted, until it answers READONLY.
func (s *Shard) checkRole(reply resp.Value, err error) error {
	if err != nil && !IsReply(err) {
		return err
	}
	if strings.HasPrefix(reply.Text(), "NOAUTH") {
		return errors.New("the server wants a password: put it in the shard's URL")
	}
	if len(reply.Items) > 0 && reply.Items[0].Text() == "sentinel" {
		return errors.New("the server is a Sentinel; write its URL as redis+sentinel://host:port/name")
	}
	if len(reply.Items) < 3 {
		if text := reply.Text(); strings.Contains(text, "max number of clients") || strings.HasPrefix(text, "DENIED") {
			return err // not an answer to ROLE: the server has turned the connection away
		} else if !strings.HasPrefix(text, "BUSY") && !strings.HasPrefix(text, "LOADING") {
			s.roleRefused.Store(true)
		}
		return nil
	}
	isReplica := reply.Items[0].Text() == "slave"
	switch {
	case s.primary != nil && (!isReplica || len(reply.Items) < 4 || reply.Items[3].Text() != "connected"):
		return errors.New("the server is not a replica in step with its primary")
	case s.primary == nil && isReplica:
		return errReplica
	case s.replica != nil:
		s.replica.chooseAmong(reply.Items[2].Items)
	}
	return nil
}

var errReplica = errors.New("the server is a replica, not a primary")

// connect resolves the name afresh each time, so that it follows DNS.
func (f *Fleet) connect(ctx context.Context, to server) (*Conn, error) {
	cfg := f.config()
	socket, err := new(net.Dialer).DialContext(ctx, to.network, to.address)
	if err == nil && to.tls {
		host, _, _ := net.SplitHostPort(to.address)
		settings := f.certificates.Client(cmp.Or(cfg.ShardTLS.ServerName, host))
		settings.InsecureSkipVerify = cfg.ShardTLS.InsecureSkipVerify
		socket, err = netloop.ClientTLS(ctx, socket, settings)
	}
	if err != nil {
		return nil, err
	}
	conn := newConn(socket, cfg.Timeout)
	switch {
	case to.user != "" && to.user != "default":
		_, err = conn.Do("AUTH", to.user, to.password)
	case to.password != "":
		_, err = conn.Do("AUTH", to.password)
	}
	if err != nil {
		conn.Close()
		if IsReply(err) && to.password != "" && strings.Contains(err.Error(), "unknown command") {
			err = errors.New("the server has no such command") // its own text repeats the arguments
		}
		return nil, fmt.Errorf("AUTH: %w", err)
	}
	return conn, nil
}
