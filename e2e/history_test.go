package e2e

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

const registerCount = 96

// registerCall is a command on one string, and registerReply its reply, formatted.
type (
	registerCall  struct{ command, key, value string }
	registerReply struct {
		text    string
		unknown bool
	}
)

var registerModel = porcupine.Model{
	Partition: func(history []porcupine.Operation) (parts [][]porcupine.Operation) {
		byKey := map[string][]porcupine.Operation{}
		for _, operation := range history {
			key := operation.Input.(registerCall).key
			byKey[key] = append(byKey[key], operation)
		}
		for _, part := range byKey {
			parts = append(parts, part)
		}
		return parts
	},
	Init: func() any { return "nil" },
	Step: func(state, input, output any) (bool, any) {
		call, reply, value := input.(registerCall), output.(registerReply), state.(string)
		want := value
		switch call.command {
		case "GETSET":
			value = call.value
		case "GETDEL":
			value = "nil"
		case "INCR":
			number, _ := strconv.Atoi(value)
			value = strconv.Itoa(number + 1)
			want = value
		}
		return reply.unknown || reply.text == want, value
	},
}

// history is clients that keep reading and writing a few keys through proxies.
type history struct {
	t       *testing.T
	anyAddr string
	started time.Time
	stop    chan struct{}
	clients sync.WaitGroup

	mutex      sync.Mutex
	operations []porcupine.Operation
	// failures has the errors that the clients of each proxy saw.
	failures map[string][]string
}

func startHistory(t *testing.T, proxies []*testserver.Ringside) *history {
	h := &history{t: t, anyAddr: proxies[0].Addr, started: time.Now(), stop: make(chan struct{}), failures: map[string][]string{}}
	for id := range 2 * len(proxies) {
		addr := proxies[id/2].Addr
		conn := testserver.Dial(t, addr).Conn
		h.clients.Go(func() { h.runClient(id, addr, conn) })
	}
	return h
}

func (h *history) runClient(id int, addr string, conn net.Conn) {
	random, replies := rand.New(rand.NewPCG(uint64(id), 0)), resp.NewReader(conn)
	for n := 1; ; n++ {
		select {
		case <-h.stop:
			return
		case <-h.t.Context().Done():
			return
		case <-time.After(time.Millisecond):
		}
		call := registerCall{[]string{"GET", "GET", "GETSET", "INCR", "GETDEL"}[random.IntN(5)], fmt.Sprint("register", random.IntN(registerCount)), ""}
		args := []string{call.command, call.key}
		if call.command == "GETSET" {
			call.value = strconv.Itoa((n*100 + id) * 1000)
			args = append(args, call.value)
		}
		_ = conn.SetDeadline(time.Now().Add(2 * testserver.Patience))
		began := time.Since(h.started)
		_, _ = conn.Write(resp.AppendStrings(nil, args...)) // the read reports a failure
		reply, err := replies.Read()
		h.note(addr, call, began, reply, err)
		if err != nil {
			return
		}
	}
}

func (h *history) note(addr string, call registerCall, began time.Duration, reply resp.Value, err error) {
	operation := porcupine.Operation{Input: call, Call: int64(began), Return: int64(time.Since(h.started)), Output: registerReply{text: testserver.Format(reply)}}
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if err != nil || reply.Err() != nil {
		// It may take effect at any later time, or never.
		operation.Return, operation.Output = math.MaxInt64, registerReply{unknown: true}
		if h.failures[addr] = append(h.failures[addr], fmt.Sprint(reply.Err(), err)); call.command == "GET" {
			return
		}
	}
	h.operations = append(h.operations, operation)
}

// verify stops the clients, reads every key once more, and checks that each
// key's history is linearizable and that the healthy proxies gave no error.
func (h *history) verify(healthy ...*testserver.Ringside) {
	h.t.Helper()
	time.Sleep(100 * time.Millisecond)
	close(h.stop)
	h.clients.Wait()
	last := testserver.Dial(h.t, h.anyAddr)
	for n := range registerCount {
		call, began := registerCall{"GET", fmt.Sprint("register", n), ""}, time.Since(h.started)
		reply := last.Do(call.command, call.key)
		if h.note(h.anyAddr, call, began, reply, nil); reply.Err() != nil {
			h.t.Errorf("%s is out of service: %v", call.key, reply.Err())
		}
	}
	for _, proxy := range healthy {
		if failures := h.failures[proxy.Addr]; len(failures) > 0 {
			h.t.Errorf("the clients of %s saw %d errors, the first %s", proxy.Addr, len(failures), failures[0])
		}
	}
	if result := porcupine.CheckOperationsTimeout(registerModel, h.operations, testserver.Patience); result != porcupine.Ok {
		h.t.Errorf("the history of %d operations is not linearizable: %s", len(h.operations), result)
	}
}
