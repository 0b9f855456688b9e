package proxy

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

// startClose runs Close in the background, returns once no worker starts commands, and gives a function that waits for Close.
func (r *rig) startClose() (waitForClose func()) {
	r.t.Helper()
	closed := make(chan error, 1)
	go func() { closed <- r.Close() }()
	testserver.Eventually(r.t, "every worker is shutting down", func() bool {
		servingCount := 0
		r.eachWorker(func(w *worker) { servingCount += oneIf(!w.shuttingDown) })
		return servingCount == 0
	})
	return func() {
		r.t.Helper()
		if err := <-closed; err != nil {
			r.t.Fatal(err)
		}
	}
}

// restart starts another proxy on the shards and data_dir of one that is closed.
func (r *rig) restart() *testserver.Client {
	r.t.Helper()
	next, err := Start(r.Config(), r.logger)
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { _ = next.Close() })
	return r.client()
}

func (r *rig) waitForCommand(name string) {
	r.t.Helper()
	testserver.Eventually(r.t, name+" has started", func() bool {
		started := false
		r.eachWorker(func(w *worker) {
			for _, c := range w.clients {
				started = started || c.lastSpec != nil && c.lastSpec.Name == name
			}
		})
		return started
	})
}

// expectEOF fails on a further reply, and on a reset.
func expectEOF(t *testing.T, c *testserver.Client) {
	t.Helper()
	if reply, err := c.Reader.Read(); !errors.Is(err, io.EOF) {
		t.Fatalf("expected the end of file, got %.100q, %v", testserver.Format(reply), err)
	}
}

func TestCloseAnswersEveryExecutedWrite(t *testing.T) {
	const pipelineLength = 50
	// Each request adds 1 to KEY, and only its last reply is an integer or an array.
	workloads := []string{"INCR KEY\r\n", "MULTI\r\nINCR KEY\r\nEXEC\r\n", "WATCH KEY\r\nMULTI\r\nINCR KEY\r\nEXEC\r\n"}
	authority := testserver.NewAuthority(t)
	pair := authority.Issue("proxy")
	for _, transport := range []string{"tcp", "tls", "unix"} {
		settings := "timeout: 20s\n"
		if transport == "tls" {
			settings += fmt.Sprintf("tls: {cert: %q, key: %q}\n", pair.CertFile, pair.KeyFile)
		}
		t.Run(transport, func(t *testing.T) {
			overEach(t, settings, func(t *testing.T, r *rig) {
				dial := r.client
				switch transport {
				case "tls":
					tlsConfig := authority.ClientConfig("")
					dial = func() *testserver.Client { return testserver.DialTLS(t, r.addr, tlsConfig) }
				case "unix":
					path := filepath.Join(testserver.ShortDir(t), "socket")
					cfg := *r.Config()
					cfg.Listen = []string{r.addr, "unix://" + path}
					if err := r.Reload(&cfg); err != nil {
						t.Fatal(err)
					}
					dial = func() *testserver.Client { return testserver.Dial(t, path) }
				}
				replyCounts := make([]int, len(workloads))
				var started, finished sync.WaitGroup
				for i, workload := range workloads {
					c := dial()
					c.Expect("PONG", "PING")
					pipeline := []byte(strings.Repeat(strings.ReplaceAll(workload, "KEY", fmt.Sprint("counter", i)), pipelineLength))
					// Two pipelines are outstanding, so input is always waiting but one client cannot starve the others.
					credits := make(chan struct{}, 2)
					credits <- struct{}{}
					credits <- struct{}{}
					finished.Go(func() {
						for range credits {
							if _, err := c.Conn.Write(pipeline); err != nil {
								return
							}
						}
					})
					started.Add(1)
					markStarted := sync.OnceFunc(started.Done)
					finished.Go(func() {
						defer c.Close()
						defer markStarted()
						defer close(credits)
						for {
							reply, err := c.Reader.Read()
							if err != nil {
								if !errors.Is(err, io.EOF) {
									t.Errorf("workload %d ended with %v", i, err)
								}
								return
							}
							if reply.Kind != resp.Integer && reply.Kind != resp.Array {
								continue
							}
							replyCounts[i]++
							if replyCounts[i]%pipelineLength == 0 {
								credits <- struct{}{}
								markStarted()
							}
						}
					})
				}
				started.Wait()
				r.startClose()()
				finished.Wait()
				r.restart()
				c := dial()
				for i, count := range replyCounts {
					c.Expect(strconv.Itoa(count), "GET", fmt.Sprint("counter", i))
				}
			})
		})
	}
}

func TestCloseDeliversRepliesToClientThatWritesBeforeReading(t *testing.T) {
	overEach(t, "timeout: 20s", func(t *testing.T, r *rig) {
		c, value := r.client(), strings.Repeat("v", 12<<20)
		c.Expect("OK", "SET", "large", value)
		c.Send("GETDEL", "large")
		r.waitForCommand("getdel")
		waitForClose := r.startClose()
		c.Write(strings.Repeat("INCR late\r\n", 1<<20))
		c.ExpectNext(value)
		expectEOF(t, c)
		c.Close()
		waitForClose()
		r.restart().Expect("[nil nil]", "MGET", "large", "late")
	})
}

func TestCloseCancelsBlockedCommandsWithoutReply(t *testing.T) {
	overEach(t, relaxed+"timeout: 20s", func(t *testing.T, r *rig) {
		a, b, _ := r.apart("list")
		commands := [][]string{
			{"BLPOP", a, "0"}, {"BLPOP", a, b, "0"}, {"BLMOVE", a, b, "LEFT", "LEFT", "0"},
			{"XREAD", "BLOCK", "0", "STREAMS", "stream", "$"},
		}
		var clients []*testserver.Client
		for _, args := range commands {
			c := r.client()
			c.Send(args...)
			c.Send("SET", "late", "1")
			clients = append(clients, c)
		}
		r.awaitBlocked(len(commands))
		r.startClose()()
		for _, c := range clients {
			expectEOF(t, c)
		}
		if strings.Contains(r.log.String(), "timed out") {
			t.Error("Close reached its deadline")
		}
		c := r.restart()
		c.Expect("1", "RPUSH", a, "element")
		c.Expect("[element]", "LRANGE", a, "0", "-1")
		c.Expect("nil", "GET", "late")
	})
}

func TestCloseCancelsWaitForReplicas(t *testing.T) {
	t.Parallel()
	r := overRedis(t, "timeout: 20s")
	c := r.client()
	c.Send("WAIT", "1", "0")
	r.awaitBlocked(1)
	r.startClose()()
	expectEOF(t, c)
}

func TestCloseDeliversElementPoppedBeforeCancellation(t *testing.T) {
	t.Parallel()
	shard := testserver.StartRedis(t)
	relay := testserver.StartRelay(t, shard.Addr)
	r := startReady(t, shardList(relay.URL())+"timeout: 20s")
	c := r.client()
	c.Send("BLPOP", "list", "0")
	testserver.Eventually(t, "the shard blocks the command", func() bool { return shard.Info("blocked_clients") == "1" })
	relay.StallReplies()
	shard.Text("RPUSH", "list", "element")
	waitForClose := r.startClose()
	relay.Heal()
	c.ExpectNext("[list element]")
	expectEOF(t, c)
	waitForClose()
}

func TestCloseFinishesCrossShardMove(t *testing.T) {
	t.Parallel()
	for _, disconnects := range []bool{false, true} {
		t.Run(fmt.Sprint("client disconnects=", disconnects), func(t *testing.T) {
			r := overRedis(t, relaxed+"timeout: 20s")
			source, destination, _ := r.apart("key")
			c := r.client()
			c.Expect("OK", "SET", source, "value")
			r.shards[1].Freeze()
			c.Send("RENAME", source, destination)
			r.waitForCommand("rename")
			if disconnects {
				r.eachWorker(func(w *worker) {
					for _, connected := range w.clients {
						connected.conn.Close()
					}
				})
			}
			waitForClose := r.startClose()
			r.shards[1].Thaw()
			waitForClose()
			if !disconnects {
				c.ExpectNext("OK")
			}
			r.shards[0].Client().Expect("nil", "GET", source)
			r.shards[1].Client().Expect("value", "GET", destination)
		})
	}
}

func TestCloseAnswersRequestToFrozenShardWithError(t *testing.T) {
	t.Parallel()
	r := overRedis(t, "timeout: 2s")
	frozen, healthy, _ := r.apart("key")
	c := r.client()
	c.Expect("[nil nil]", "MGET", frozen, healthy)
	r.shards[0].Freeze()
	c.Write("INCR " + frozen + "\r\nSET " + healthy + " value\r\n")
	r.waitForCommand("set")
	r.startClose()()
	c.ExpectNext(`-ERR shard "s0" ...`, "OK")
	expectEOF(t, c)
}

func TestCloseEndsSubscriberAfterWholeMessages(t *testing.T) {
	t.Parallel()
	r := overRedis(t, "timeout: 20s")
	subscriber, publisher, message := r.client(), r.client(), strings.Repeat("m", 1<<20)
	subscriber.Expect("[subscribe channel 1]", "SUBSCRIBE", "channel")
	const messageCount = 12
	for range messageCount {
		publisher.Expect("1", "PUBLISH", "channel", message)
	}
	waitForClose := r.startClose()
	for range messageCount + 1 {
		reply, err := subscriber.Reader.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil || testserver.Format(reply) != "[message channel "+message+"]" {
			t.Fatalf("got %.100q, %v", testserver.Format(reply), err)
		}
	}
	waitForClose()
	if strings.Contains(r.log.String(), "timed out") {
		t.Error("Close reached its deadline")
	}
}

func TestCloseTimesOutOnClientThatNeverReads(t *testing.T) {
	t.Parallel()
	r := overEmbedded(t, "timeout: 2s")
	c := r.client()
	c.Expect("32000001", "SETRANGE", "large", "32000000", "x")
	c.Send("GET", "large")
	r.waitForCommand("get")
	r.startClose()()
	if !strings.Contains(r.log.String(), "shutdown timed out") {
		t.Error("the log does not report the client")
	}
	if err := r.Reload(r.Config()); err == nil {
		t.Error("a closed proxy accepted a reload")
	}
}
