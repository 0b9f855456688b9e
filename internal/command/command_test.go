package command

import (
	"bytes"
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

func ask(t *testing.T, call string) resp.Value {
	reply, err := resp.Decode(Reply(nil, resp.RESP2, bytes.Fields([]byte(call))))
	if err != nil {
		t.Fatal(err)
	}
	return reply
}

func TestKeysAgreeWithRedis(t *testing.T) {
	redis := testserver.StartRedis(t).Client()
	for _, call := range []string{
		"get k", "MSET a 1 b 2", "BLPOP a b 0", "EVAL s 2 a b c", "ZUNIONSTORE d 2 a b WEIGHTS 1 2", "XREADGROUP GROUP streams c STREAMS a b > >",
		"SORT k BY store LIMIT 0 1 STORE d", "GEORADIUS k 0 0 1 m STORE d", "OBJECT ENCODING k", "BLMPOP 0 2 a b LEFT", "BITOP AND d a b",
		"PING x", "GET a b", "NOSUCH k", "ZUNION 9 a",
	} {
		call = "COMMAND GETKEYS " + call
		if got, want := testserver.Format(ask(t, call)), redis.Text(strings.Fields(call)...); got != want {
			t.Errorf("%s: got %s, want %s", call, got, want)
		}
	}
}

func TestEverySpecSurvivesItsOwnDescription(t *testing.T) {
	for _, entry := range ask(t, "COMMAND").Items {
		learned := FromInfo(entry)
		known := Find([]byte(strings.ToUpper(learned.Name)))
		if !bytes.Equal(learned.appendInfo(nil, resp.RESP3), known.appendInfo(nil, resp.RESP3)) || learned.OneKey != known.OneKey {
			t.Errorf("%s changed", known.Name)
		}
	}
}

func FuzzKeys(f *testing.F) {
	f.Add("XREAD COUNT 1 STREAMS a b 0 0")
	f.Add("zunionstore d 9223372036854775807 a")
	f.Add("sort k limit 0 store")
	f.Fuzz(func(t *testing.T, call string) {
		args := bytes.Fields([]byte(call))
		if len(args) == 0 || Check(Lookup(args), args) != "" {
			return
		}
		for _, position := range Lookup(args).Keys(nil, args) {
			if position < 1 || position >= len(args) {
				t.Errorf("a key at %d", position)
			}
		}
	})
}

func TestKeyFlagsFollowTheArguments(t *testing.T) {
	redis := testserver.StartRedis(t).Client()
	for _, call := range []string{"SET k v", "SET k v GET", "BITFIELD k GET u8 0 OVERFLOW SAT", "BITFIELD k GET u8 0 SET u8 0 1", "BITFIELD k GET u8"} {
		call = "COMMAND GETKEYSANDFLAGS " + call
		if got, want := testserver.Format(ask(t, call)), redis.Text(strings.Fields(call)...); got != want {
			t.Errorf("%s: got %s, want %s", call, got, want)
		}
	}
}
