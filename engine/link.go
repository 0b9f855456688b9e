package engine

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ringside-proxy/ringside/engine/aof"
	"github.com/ringside-proxy/ringside/engine/backlog"
	"github.com/ringside-proxy/ringside/engine/rdb"
	"github.com/ringside-proxy/ringside/internal/command"
	"github.com/ringside-proxy/ringside/internal/resp"
)

// link keeps a replica connected to its primary. Its state belongs to the engine's lock.
type link struct {
	engine  *Engine
	address string
	context context.Context
	cancel  context.CancelFunc

	state linkState
	heard uint32    // Engine.clock
	lost  time.Time // when it was last up
}

type linkState uint8

const (
	linkDown linkState = iota
	linkLoading
	linkUp
)

var linkStates = []choice[linkState]{{"connect", linkDown}, {"sync", linkLoading}, {"connected", linkUp}}

func (l *link) endpoint() (host string, port int) {
	host, digits, _ := net.SplitHostPort(l.address)
	port, _ = strconv.Atoi(digits)
	return host, port
}

func (e *Engine) startLink(address string) *link {
	l := &link{engine: e, address: address}
	l.context, l.cancel = context.WithCancel(context.Background())
	e.background.Go(l.run)
	return l
}

// errDiverged marks data from the primary that the engine cannot hold. Trying again soon would only burden the primary.
var errDiverged = errors.New("cannot follow the primary's data")

func (l *link) run() {
	const firstDelay, usualDelay, longDelay = 50 * time.Millisecond, time.Second, 30 * time.Second
	var reported string
	for delay := firstDelay; ; delay = min(2*delay, usualDelay) {
		err := l.connect()
		stopped := l.unit(func() error {
			if l.state == linkUp {
				l.lost, delay, reported = time.Now(), firstDelay, ""
			}
			l.state = linkDown
			return nil
		})
		if stopped != nil {
			return
		}
		if err.Error() != reported {
			reported = err.Error()
			l.engine.logger.Warn("no link to the primary; trying again", "primary", l.address, "error", err)
		}
		if errors.Is(err, errDiverged) {
			delay = longDelay
		}
		select {
		case <-time.After(delay):
		case <-l.context.Done():
		}
	}
}

// unit runs a task as a unit of the engine, unless the link has been ended.
func (l *link) unit(task func() error) error {
	l.engine.lockBetweenUnits()
	defer l.engine.mu.Unlock()
	if err := l.context.Err(); err != nil {
		return err
	}
	defer l.engine.finishUnit()
	return task()
}

// upstream is one connection to the primary.
type upstream struct {
	*link
	conn    net.Conn
	reader  *bufio.Reader
	timeout time.Duration
}

func (u *upstream) Read(buffer []byte) (int, error) {
	_ = u.conn.SetReadDeadline(time.Now().Add(u.timeout)) // fails only on a closed connection, as Read will
	return u.conn.Read(buffer)
}

func (u *upstream) write(data []byte) error {
	_ = u.conn.SetWriteDeadline(time.Now().Add(u.timeout))
	_, err := u.conn.Write(data)
	return err
}

// line returns the next line that is not empty. Empty ones are signs of life.
func (u *upstream) line() (string, error) {
	for {
		line, err := u.reader.ReadSlice('\n')
		if line = bytes.TrimSpace(line); err != nil || len(line) > 0 {
			return string(line), err
		}
	}
}

// ask returns the words of the primary's status reply.
func (u *upstream) ask(args ...string) ([]string, error) {
	if err := u.write(resp.AppendStrings(nil, args...)); err != nil {
		return nil, err
	}
	line, err := u.line()
	if args[0] == "AUTH" && err == nil && line[0] != '+' { // an error may quote the arguments
		return nil, errors.New("the primary has refused masteruser and masterauth")
	} else if err == nil && line[0] != '+' {
		err = fmt.Errorf("the primary has answered %s with %.200q", args[0], line)
	}
	return strings.Fields(line), err
}

// connect follows the primary over one connection, and returns why that ended.
func (l *link) connect() error {
	var c config
	id, next := "?", int64(-1)
	err := l.unit(func() error {
		history := &l.engine.replication
		if c = l.engine.config; history.backlog != nil {
			id, next = history.id, history.offset()+1
		}
		return nil
	})
	if err != nil {
		return err
	}
	u := &upstream{link: l, timeout: time.Duration(c.replicationTimeout) * time.Second}
	if u.conn, err = (&net.Dialer{Timeout: u.timeout}).DialContext(l.context, "tcp", l.address); err != nil {
		return err
	}
	u.reader = bufio.NewReader(u)
	defer u.conn.Close()
	defer context.AfterFunc(l.context, func() { u.conn.Close() })()
	if err := u.introduce(&c); err != nil {
		return err
	}
	reply, err := u.ask("PSYNC", id, strconv.FormatInt(next, 10))
	if err != nil {
		return err
	}

	asked, ended := make(chan struct{}, 1), make(chan struct{})
	var reporter sync.WaitGroup
	reporter.Go(func() { u.report(asked, ended) })
	defer func() { close(ended); u.conn.Close(); reporter.Wait() }()
	var stream io.Reader = u.reader
	switch {
	case reply[0] == "+FULLRESYNC" && len(reply) == 3:
		stream, err = u.load(reply[1], reply[2])
	case reply[0] != "+CONTINUE" || id == "?":
		err = fmt.Errorf("the primary has answered PSYNC with %.200q", reply)
	case len(reply) > 1 && reply[1] != id:
		err = l.unit(func() error { l.engine.replication.branch(reply[1]); return nil })
	}
	if err != nil {
		return err
	}
	return u.apply(stream, asked)
}

func (u *upstream) introduce(c *config) error {
	var requests [][]string
	if c.primaryUser != "" {
		requests = append(requests, []string{"AUTH", c.primaryUser, c.primaryPassword})
	} else if c.primaryPassword != "" {
		requests = append(requests, []string{"AUTH", c.primaryPassword})
	}
	requests = append(requests, []string{"REPLCONF", "listening-port", strconv.Itoa(cmp.Or(c.announcePort, c.port))})
	if c.announceIP != "" {
		requests = append(requests, []string{"REPLCONF", "ip-address", c.announceIP})
	}
	for _, request := range requests {
		if _, err := u.ask(request...); err != nil {
			return err
		}
	}
	_, _ = u.ask("REPLCONF", "capa", "eof", "capa", "psync2") // Redis 2.8 knows neither; PSYNC will show any other fault
	return nil
}

// load reads the primary's snapshot beside the old data, which is served until the new is whole.
// It returns the stream that follows.
func (u *upstream) load(id, offsetText string) (io.Reader, error) {
	e := u.engine
	var data *dataset
	offset, err := strconv.ParseInt(offsetText, 10, 64)
	if err != nil || offset < 0 || !isPlainName(id) {
		return nil, errors.New("the primary has answered PSYNC with a malformed position")
	}
	if err := u.unit(func() error { u.state, data = linkLoading, e.newDataset(); return nil }); err != nil {
		return nil, err
	}
	header, err := u.line()
	if err != nil {
		return nil, err
	}
	snapshot := rdb.NewReader(u.reader)
	if err := data.read(snapshot); errors.Is(err, rdb.ErrUnsupported) {
		return nil, fmt.Errorf("%w: %w", errDiverged, err)
	} else if err != nil {
		return nil, fmt.Errorf("the primary's snapshot: %w", err)
	}
	stream := io.MultiReader(bytes.NewReader(snapshot.Buffered()), u.reader)
	ending := "$" + strconv.FormatInt(snapshot.Offset(), 10)
	if mark, marked := strings.CutPrefix(header, "$EOF:"); marked {
		last := make([]byte, len(mark))
		_, err = io.ReadFull(stream, last)
		ending = "$EOF:" + string(last)
	}
	if err == nil && ending != header {
		err = errors.New("the primary's snapshot does not end where it was said to")
	}
	if err == nil {
		err = u.unit(func() error {
			if err := e.install(data); err != nil {
				return fmt.Errorf("%w: %w", errDiverged, err)
			}
			e.startHistory(id, offset, data.streamDatabase)
			data = new(dataset)
			return nil
		})
	}
	data.release()
	return stream, err
}

func (e *Engine) startHistory(id string, offset int64, streamDatabase int) {
	history := &e.replication
	history.disconnectReplicas()
	history.id, history.previousID, history.backlog, history.streamDatabase = id, "", backlog.New(offset), streamDatabase
	e.restartLog()
}

// apply runs the primary's commands, and passes their bytes on to the engine's own replicas.
func (u *upstream) apply(stream io.Reader, asked chan<- struct{}) error {
	e := u.engine
	var s *Session
	err := u.unit(func() error {
		s = e.register(e.newSession(fromPrimary), u.conn.LocalAddr().String(), u.address)
		s.db, u.state, u.heard = e.database(e.replication.streamDatabase), linkUp, e.clock
		s.SetNotify(func() { u.conn.Close() })
		return nil
	})
	if err != nil {
		return err
	}
	defer s.Close()
	e.logger.Info("following the primary", "primary", u.address)
	units, wantsReport := aof.NewReader(stream, 0), true
	replay := func(args [][]byte) error {
		wantsReport = wantsReport || command.Is(args[0], "replconf")
		return s.replay(args)
	}
	step := func() error {
		if err := units.Each(replay); err != nil {
			e.startHistory(randomID(), 0, 0) // so that only a full sync can follow
			return fmt.Errorf("%w: %w", errDiverged, err)
		}
		e.feedReplicas(units.Raw())
		e.replication.streamDatabase, u.heard = s.db.index, e.clock
		return nil
	}
	for err == nil {
		if wantsReport {
			wantsReport = false
			wake(asked)
		}
		if err = units.Next(); err == nil {
			err = u.unit(step)
		}
	}
	return err
}

// report tells the primary how far the engine has got, each second and when asked.
func (u *upstream) report(asked, ended <-chan struct{}) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-asked:
		case <-ended:
			return
		}
		message := []byte("\n")
		u.engine.locked(func() {
			if u.state == linkUp {
				message = resp.AppendStrings(nil, "REPLCONF", "ACK", strconv.FormatInt(u.engine.replication.offset(), 10))
			}
		})
		_ = u.engine.persistence.flush() // an acknowledgement promises memory, as in Redis; the log is a bonus
		if u.write(message) != nil {
			u.conn.Close()
		}
	}
}
