//go:build linux

package bench

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

// load drives a contestant. It calls begin when its preparations are over. An error means that the contestant cannot run it.
type load func(a *arena, addr string, begin func()) (outcome, error)

type outcome struct {
	requests int
	seconds  float64
	p99      time.Duration
}

const loadLimit = 60 * time.Second

// setAndGet has redis-benchmark write and then read 10,000 keys.
func setAndGet(connections, pipeline, valueSize, requests int, options ...string) load {
	return func(a *arena, addr string, begin func()) (result outcome, err error) {
		args := strings.Fields(fmt.Sprintf("-c %d -P %d -d %d -n %d -r 10000 -t set,get --csv", connections, pipeline, valueSize, requests))
		if args = append(args, options...); network(addr) == "unix" {
			args = append(args, "-s", addr)
		} else {
			args = append(args, "-p", testserver.Port(addr))
		}
		if a.clientTLS {
			args = append(args, "--tls", "--cacert", a.authority.File)
		}
		ctx, cancel := context.WithTimeout(context.Background(), loadLimit)
		defer cancel()
		begin()
		out, err := exec.CommandContext(ctx, testserver.Program(a.b, "redis-benchmark"), args...).Output()
		rows, _ := csv.NewReader(strings.NewReader(string(out))).ReadAll()
		if err != nil || len(rows) != 3 {
			return result, fmt.Errorf("redis-benchmark: %w: %.100s", err, out)
		}
		for _, row := range rows[1:] {
			rate, _ := strconv.ParseFloat(row[1], 64)
			p99, _ := time.ParseDuration(row[slices.Index(rows[0], "p99_latency_ms")] + "ms")
			result = outcome{result.requests + requests, result.seconds + float64(requests)/rate, max(result.p99, p99)}
		}
		return result, nil
	}
}

// connection is a plain client that only frames replies.
type connection struct {
	net.Conn
	reader *resp.Reader
}

func dial(addr string) (*connection, error) {
	conn, err := net.Dial(network(addr), addr)
	if err != nil {
		return nil, err
	}
	return &connection{conn, resp.NewReader(conn)}, conn.SetDeadline(time.Now().Add(loadLimit))
}

// exchange writes request and returns the last of its replies.
func (c *connection) exchange(request []byte, replies int) (last []byte, err error) {
	if len(request) > 0 {
		_, err = c.Write(request)
	}
	for ; replies > 0 && err == nil; replies-- {
		if last, err = c.reader.ReadFrame(); resp.IsError(last) {
			err = errors.New(string(resp.Payload(last)))
		}
	}
	return last, err
}

// encode turns lines of words into commands. Every # becomes the same random number,
// and N*words is those words N times, with @ as their count and % as a new random number.
func encode(lines []string) (request []byte) {
	number := func() string { return strconv.Itoa(rand.IntN(10000)) }
	shared := number()
	for _, line := range lines {
		head, repeated, _ := strings.Cut(line, "*")
		words := strings.Fields(strings.ReplaceAll(head, "#", shared))
		if repeated != "" {
			times, _ := strconv.Atoi(words[len(words)-1])
			words = words[:len(words)-1]
			for i := range times {
				words = append(words, strings.Fields(strings.NewReplacer("%", number(), "@", strconv.Itoa(i)).Replace(repeated))...)
			}
		}
		request = resp.AppendStrings(request, words...)
	}
	return request
}

// onEach runs work on several connections at once. work reports the latency of each request.
func onEach(addr string, connections int, begin func(), work func(c *connection, took func(time.Duration)) error) (outcome, error) {
	var conns []*connection
	for range connections {
		c, err := dial(addr)
		if err != nil {
			return outcome{}, err
		}
		defer c.Close()
		conns = append(conns, c)
	}
	latencies, failures := make([][]time.Duration, connections), make([]error, connections)
	var running sync.WaitGroup
	begin()
	started := time.Now()
	for i, c := range conns {
		running.Go(func() { failures[i] = work(c, func(d time.Duration) { latencies[i] = append(latencies[i], d) }) })
	}
	running.Wait()
	seconds, all := time.Since(started).Seconds(), slices.Concat(latencies...)
	if failed := slices.IndexFunc(failures, func(err error) bool { return err != nil }); failed >= 0 {
		return outcome{}, failures[failed]
	}
	slices.Sort(all)
	return outcome{len(all), seconds, all[len(all)*99/100]}, nil
}

// rounds has each connection send lines together, and wait for their replies, many times. One round counts as one request.
func rounds(connections, times int, lines ...string) load {
	return func(_ *arena, addr string, begin func()) (outcome, error) {
		var requests [][]byte
		for range min(connections*times, 200) {
			requests = append(requests, encode(lines))
		}
		return onEach(addr, connections, begin, func(c *connection, took func(time.Duration)) error {
			for range times {
				started := time.Now()
				if _, err := c.exchange(requests[rand.IntN(len(requests))], len(lines)); err != nil {
					return err
				}
				took(time.Since(started))
			}
			return nil
		})
	}
}

// after runs lines once before measuring.
func (l load) after(lines ...string) load { return l.beside(1, len(lines), lines...) }

// beside runs l while other connections, which have sent lines and read this many replies, stay open.
func (l load) beside(connections, replies int, lines ...string) load {
	return func(a *arena, addr string, begin func()) (outcome, error) {
		for range connections {
			c, err := dial(addr)
			if err == nil {
				defer c.Close()
				_, err = c.exchange(encode(lines), replies)
			}
			if err != nil {
				return outcome{}, err
			}
		}
		time.Sleep(time.Duration(connections) * time.Millisecond / 2)
		return l(a, addr, begin)
	}
}

// atRate sends GETs on a fixed schedule, whatever the replies do, and times each from when it was sent.
func atRate(connections, perSecond int) load {
	return func(_ *arena, addr string, begin func()) (outcome, error) {
		const seconds = 2
		type sender struct {
			conn *connection
			sent chan time.Time
		}
		times, joined := perSecond*seconds/connections, make(chan sender, connections)
		go func() {
			var senders []sender
			for range connections {
				senders = append(senders, <-joined)
			}
			started := time.Now()
			for n := range times * connections {
				if early := time.Until(started.Add(time.Duration(n) * time.Second / time.Duration(perSecond))); early > 0 {
					_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(early))), nil) // Go's own sleep is good only to a millisecond
				}
				s, request := senders[n%connections], encode([]string{"GET key:#"})
				s.sent <- time.Now()
				_, _ = s.conn.Write(request) // the reader reports a failure
			}
		}()
		return onEach(addr, connections, begin, func(c *connection, took func(time.Duration)) error {
			s := sender{c, make(chan time.Time, times)}
			joined <- s
			for range times {
				if _, err := c.exchange(nil, 1); err != nil {
					return err
				}
				took(time.Since(<-s.sent))
			}
			return nil
		})
	}
}

// fanOut counts each delivery of a message as a request.
func fanOut(subscribers, messages int) load {
	return func(_ *arena, addr string, begin func()) (outcome, error) {
		publisher, err := dial(addr)
		if err != nil {
			return outcome{}, err
		}
		defer publisher.Close()
		var subscribed sync.WaitGroup
		subscribed.Add(subscribers)
		go func() {
			subscribed.Wait()
			begin()
			for range messages {
				_, _ = publisher.exchange(resp.AppendStrings(nil, "PUBLISH", "news", strconv.FormatInt(time.Now().UnixNano(), 10)), 1)
			}
		}()
		return onEach(addr, subscribers, func() {}, func(c *connection, took func(time.Duration)) error {
			_, err := c.exchange(encode([]string{"SUBSCRIBE news"}), 1)
			subscribed.Done()
			for n := 0; n < messages && err == nil; n++ {
				var frame []byte
				if frame, err = c.exchange(nil, 1); err == nil {
					message, _ := resp.Decode(frame)
					sent, _ := resp.ParseInt(message.Items[2].Bytes)
					took(time.Since(time.Unix(0, sent)))
				}
			}
			return err
		})
	}
}

// scanning counts each page as a request.
func scanning(count, passes int) load {
	return func(_ *arena, addr string, begin func()) (outcome, error) {
		return onEach(addr, 4, begin, func(c *connection, took func(time.Duration)) error {
			for cursor, done := "0", 0; done < passes; {
				started := time.Now()
				page, err := c.exchange(resp.AppendStrings(nil, "SCAN", cursor, "COUNT", strconv.Itoa(count)), 1)
				if err != nil {
					return err
				}
				took(time.Since(started))
				_, elements := resp.Elements(page)
				next, _ := resp.Cut(elements)
				if cursor = string(resp.Payload(next)); cursor == "0" {
					done++
				}
			}
			return nil
		})
	}
}
