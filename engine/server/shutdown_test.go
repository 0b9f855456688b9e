package server

import (
	"errors"
	"io"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/ringside-proxy/ringside/engine"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

func TestCloseAnswersEveryExecutedWrite(t *testing.T) {
	options := engine.Options{Dir: t.TempDir()}
	server := start(t, options)
	c := testserver.Dial(t, server.addr)
	c.Expect("PONG", "PING")
	var background sync.WaitGroup
	background.Go(func() {
		pipeline := []byte(strings.Repeat("INCR counter\r\n", 1000))
		for range 100_000 {
			if _, err := c.Conn.Write(pipeline); err != nil {
				return
			}
		}
	})
	// No reply is read before Close starts, so that some are still in the server's buffers.
	testserver.Eventually(t, "a backlog of replies exists", func() bool {
		count, _ := strconv.Atoi(server.Text("GET", "counter"))
		return count > 200_000
	})
	background.Go(server.stop)
	server.ExpectClosed()
	replyCount := 0
	_, err := c.Reader.Read()
	for err == nil {
		replyCount++
		_, err = c.Reader.Read()
	}
	if !errors.Is(err, io.EOF) {
		t.Errorf("the connection ended with %v", err)
	}
	c.Close()
	background.Wait()
	start(t, options).Expect(strconv.Itoa(replyCount), "GET", "counter")
}

func TestCloseCancelsWaitsWithoutReply(t *testing.T) {
	options := engine.Options{Dir: t.TempDir()}
	server := start(t, options)
	blocked, postponed := testserver.Dial(t, server.addr), testserver.Dial(t, server.addr)
	blocked.Write("BLPOP list 0\r\nSET late 1\r\n")
	testserver.Eventually(t, "BLPOP blocks", func() bool { return server.info("blocked_clients") == "1" })
	server.Expect("OK", "CLIENT", "PAUSE", "600000", "WRITE")
	postponed.Write("PING\r\nSET late 1\r\n")
	postponed.ExpectNext("PONG")
	server.stop()
	blocked.ExpectClosed()
	postponed.ExpectClosed()
	start(t, options).Expect("nil", "GET", "late")
}

func TestCloseWaitsForRunningScript(t *testing.T) {
	server := start(t, engine.Options{}, "busy-reply-threshold 1")
	c := testserver.Dial(t, server.addr)
	c.Send("EVAL", `local function now() local t = redis.call('TIME') return t[1] + t[2] / 1e6 end
		local deadline = now() + 1
		redis.call('SET', 'key', 'value')
		while now() < deadline do end
		return 'done'`, "0")
	testserver.Eventually(t, "the script runs", func() bool { return server.Text("GET", "key") != "nil" })
	server.stop()
	c.ExpectNext("done")
}
