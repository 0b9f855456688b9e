package e2e

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

// requestOutcome is what a client can conclude about a request.
type requestOutcome string

const (
	outcomeAcknowledged requestOutcome = "acknowledged"
	outcomeNotExecuted  requestOutcome = "not executed"
	// outcomeUnknown means that the request runs at most once, at any time after it was sent.
	outcomeUnknown requestOutcome = "unknown"
)

// refusalPatterns match the errors that promise that the command did not run.
var refusalPatterns = []string{
	`ERR shard "..." is unavailable: ...`, "ERR placement: ...", "TRYAGAIN the key is being moved...",
	"LOADING ...", "CLUSTERDOWN ...", "READONLY ...", "EXECABORT ...",
}

// dataErrorCodes start the errors that depend on the data or the command, and not on a fault. The oracle checks them as replies.
var dataErrorCodes = []string{"BUSYGROUP", "NOGROUP", "WRONGTYPE", "CROSSSLOT"}

// faultRequest is one command, or a transaction whose result is the reply to its last command.
type faultRequest [][]string

type requestResult struct {
	outcome requestOutcome
	reply   resp.Value
	// text is the formatted reply, or the connection's error.
	text       string
	proxyIndex int
	startTime  time.Time
	endTime    time.Time
}

func (r requestResult) String() string {
	return fmt.Sprintf("%s-%s proxy %d, %s: %.300s", r.startTime.Format(timestampLayout), r.endTime.Format(timestampLayout), r.proxyIndex, r.outcome, r.text)
}

func classifyReply(reply resp.Value) requestOutcome {
	code, _, _ := strings.Cut(reply.Text(), " ")
	switch {
	case reply.Err() == nil || slices.Contains(dataErrorCodes, code):
		return outcomeAcknowledged
	case slices.ContainsFunc(refusalPatterns, func(pattern string) bool { return testserver.Matches(reply.Text(), pattern) }):
		return outcomeNotExecuted
	default:
		return outcomeUnknown
	}
}

// dialClient is testserver.Dial for peers that may be down. It registers no cleanup, which a long run would accumulate.
func dialClient(addr string, setup ...string) (*testserver.Client, error) {
	conn, err := net.DialTimeout("tcp", addr, testserver.Patience)
	if err != nil {
		return nil, err
	}
	client := &testserver.Client{Conn: conn, Reader: resp.NewReader(conn)}
	reply, err := client.Try(setup...)
	err = errors.Join(err, reply.Err())
	if err != nil {
		client.Close()
		return nil, err
	}
	return client, nil
}

// proxyClient is a reconnecting connection to one database of one proxy, for one goroutine. It never resends a request.
type proxyClient struct {
	report   *faultReport
	proxy    *faultProxy
	database int

	client   *testserver.Client
	instance *proxyInstance
}

// newClients returns a client for each of the topology's databases, indexed by database.
func (r *faultRun) newClients(proxy *faultProxy) proxyClients {
	clients := make(proxyClients, r.topology.getDatabaseCount())
	for database := range clients {
		clients[database] = &proxyClient{report: r.report, proxy: proxy, database: database}
	}
	return clients
}

// verifyThroughEveryProxy calls verify with a new client for each proxy and database, until it returns an error.
func (r *faultRun) verifyThroughEveryProxy(verify func(*proxyClient) error) error {
	for _, proxy := range r.proxies {
		for _, client := range r.newClients(proxy) {
			err := verify(client)
			client.disconnect()
			if err != nil {
				return err
			}
		}
	}
	return nil
}

type proxyClients []*proxyClient

func (clients proxyClients) disconnectAll() {
	for _, client := range clients {
		client.disconnect()
	}
}

func (c *proxyClient) ensureConnected() error {
	if c.client != nil {
		return nil
	}
	c.instance = c.proxy.instance.Load()
	client, err := dialClient(c.proxy.addr, "SELECT", strconv.Itoa(c.database))
	if err != nil {
		return err
	}
	if c.instance != c.proxy.instance.Load() {
		client.Close()
		return errors.New("the proxy restarted during the connection attempt")
	}
	c.client = client
	return nil
}

func (c *proxyClient) disconnect() {
	if c.client != nil {
		c.client.Close()
		c.client = nil
	}
}

// sendRequests pipelines requests, and returns one result for each.
func (c *proxyClient) sendRequests(requests ...faultRequest) []requestResult {
	startTime := time.Now()
	err := c.ensureConnected()
	isSent := err == nil
	if isSent {
		var frames []byte
		for _, args := range slices.Concat(requests...) {
			frames = resp.AppendStrings(frames, args...)
		}
		_ = c.client.Conn.SetDeadline(startTime.Add(testserver.Patience))
		_, _ = c.client.Conn.Write(frames) // replies can still arrive, and the read reports a failure
	}
	results := make([]requestResult, len(requests))
	for i, request := range requests {
		result := requestResult{proxyIndex: c.proxy.index, startTime: startTime}
		for n := 0; n < len(request) && err == nil; n++ {
			result.reply, err = c.client.Reader.Read()
		}
		result.endTime = time.Now()
		switch {
		case err == nil:
			result.outcome = classifyReply(result.reply)
			result.text = testserver.Format(result.reply)
		case !isSent:
			result.outcome = outcomeNotExecuted
			result.text = err.Error()
		case c.instance.isShuttingDown.Load():
			result.outcome = outcomeNotExecuted
			result.text = "unanswered in a graceful shutdown: " + err.Error()
		default:
			result.outcome = outcomeUnknown
			result.text = err.Error()
		}
		results[i] = result
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		c.report.addViolation(fmt.Errorf("liveness: proxy %d did not reply within %s to %.300q", c.proxy.index, testserver.Patience, fmt.Sprint(requests)))
	}
	if err != nil {
		c.disconnect()
	}
	return results
}

func (c *proxyClient) sendCommand(args ...string) requestResult {
	return c.sendRequests(faultRequest{args})[0]
}

// requireAcknowledged returns an error for the first result that is not an acknowledgement.
func requireAcknowledged(results ...requestResult) error {
	for _, result := range results {
		if result.outcome != outcomeAcknowledged {
			return errors.New(result.String())
		}
	}
	return nil
}
