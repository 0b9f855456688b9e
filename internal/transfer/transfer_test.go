package transfer

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

type source struct{ *testserver.Client }

func (s source) Do(args ...string) (resp.Value, error) {
	reply := s.Client.Do(args...)
	return reply, reply.Err()
}

func run(c *testserver.Client, commands ...[][]byte) (reply resp.Value, err error) {
	for _, words := range commands {
		c.Write(string(resp.AppendCommand(nil, words)))
		if reply = c.Receive(); reply.Err() != nil {
			return reply, fmt.Errorf("%s: %w", words[0], reply.Err())
		}
	}
	return reply, nil
}

// Clocks and the layout of the tree may differ between a stream and its copy.
var incidental = regexp.MustCompile(`(radix-tree-\w+|seen-time|active-time) -?\d+|\d{13}`)

func describe(c *testserver.Client, key string) string {
	if c.Text("TYPE", key) == "stream" {
		return incidental.ReplaceAllString(c.Text("XINFO", "STREAM", key, "FULL", "COUNT", "0"), "")
	}
	return c.Text("TYPE", key) + c.Text("DEBUG", "DIGEST-VALUE", key)
}

func TestCopyEqualsOriginal(t *testing.T) {
	server := testserver.StartRedis(t, "enable-debug-command yes")
	c := server.Client()
	c.Expect("nil", "EVAL", `
		for i = 1, 4500 do
			redis.call('RPUSH', 'list', i % 7)
			redis.call('SADD', 'set', 'm' .. i)
			redis.call('ZADD', 'zset', i / 7, 'm' .. i)
			redis.call('HSET', 'hash', 'f' .. i, '\0' .. i)
			redis.call('XADD', 'stream', i .. '-1', 'f', i, 'f', '')
		end`, "0")
	for _, line := range []string{
		"ZADD zset inf top -inf bottom", "SET string " + strings.Repeat("x", 2*pageBytes), "SET empty ",
		"XGROUP CREATE stream g 0", "XREADGROUP GROUP g alice COUNT 1500 STREAMS stream >", "XREADGROUP GROUP g bob COUNT 3 STREAMS stream >",
		"XCLAIM stream g bob 0 7-1", "XACK stream g 2-1", "XDEL stream 1-1 5-1 1503-1 4500-1", "XGROUP CREATECONSUMER stream g idle",
		"XGROUP CREATE stream late $", "XGROUP CREATE bare g $ MKSTREAM",
	} {
		if err := c.Do(strings.Split(line, " ")...).Err(); err != nil {
			t.Fatal(line, err)
		}
	}
	for _, key := range []string{"list", "set", "zset", "hash", "stream", "bare", "string", "empty"} {
		kind, want := c.Text("TYPE", key), describe(c, key)
		check := func(way string, err error) {
			t.Helper()
			if got := describe(c, "copy"); err != nil || got != want {
				t.Errorf("%s %s: error %v\n got %.600s\nwant %.600s", key, way, err, got, want)
			}
			c.Do("DEL", "copy")
		}
		for _, protocol := range []int{2, 3} {
			reader := server.Client()
			reader.Do("HELLO", strconv.Itoa(protocol))
			reply, _ := run(reader, ReadCommand(kind, []byte(key)))
			_, err := run(c, WriteCommands(kind, []byte("copy"), reply)...)
			check(fmt.Sprint("whole in RESP", protocol), err)
		}
		pager := Pager{Source: source{c}, From: []byte(key), To: []byte("copy"), StreamCounters: true, Write: func(commands [][][]byte) error {
			_, err := run(c, commands...)
			return err
		}}
		check("in pages", pager.Copy(kind))
	}
}

// newer answers HPTTL as a server that has the command might.
type newer struct {
	source
	reply string
}

func (n newer) Do(args ...string) (resp.Value, error) {
	if args[0] != "HPTTL" {
		return n.source.Do(args...)
	}
	reply, _ := resp.Decode([]byte(n.reply))
	return reply, reply.Err()
}

func TestFieldsKeepTheirExpiryOrFailTheCopy(t *testing.T) {
	c := testserver.StartRedis(t).Client()
	c.Do("HSET", "hash", "f", "v")
	for reply, want := range map[string]string{
		"*1\r\n:5000\r\n":                  "[[HMSET copy f v] [HPEXPIRE copy 5000 FIELDS 1 f]]<nil>",
		"-ERR unknown command 'HPTTL'\r\n": "[[HMSET copy f v]]<nil>",
		"-NOPERM no\r\n":                   "HPTTL: NOPERM no",
		"-BUSY a script\r\n":               "HPTTL: BUSY a script",
	} {
		written := ""
		pager := Pager{Source: newer{source{c}, reply}, From: []byte("hash"), To: []byte("copy"), Write: func(commands [][][]byte) error {
			written += fmt.Sprintf("%s", commands)
			return nil
		}}
		if err := pager.Copy("hash"); fmt.Sprint(written, err) != want {
			t.Errorf("with %q: wrote %s, error %v", reply, written, err)
		}
	}
}

func TestPagesShrinkForLargeElements(t *testing.T) {
	c := testserver.StartRedis(t).Client()
	for range 60 {
		c.Do("RPUSH", "list", strings.Repeat("x", pageBytes/2))
	}
	var sizes []int
	pager := Pager{Source: source{c}, From: []byte("list"), To: []byte("copy"), Write: func(commands [][][]byte) error {
		sizes = append(sizes, len(commands[0])-2)
		return nil
	}}
	if err := pager.Copy("list"); err != nil || sizes[1] > 2 {
		t.Errorf("pages of %v elements, error %v", sizes, err)
	}
}
