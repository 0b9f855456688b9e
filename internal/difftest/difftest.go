// Package difftest sends the same random commands to a server under test and to real Redis, and compares the replies
// and, in the end, the data.
package difftest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

// Conn is a connection to a server, such as a *testserver.Client.
type Conn interface {
	Do(args ...string) resp.Value
}

// Options describe a run.
type Options struct {
	Seed  uint64
	Steps int
	// KeyPrefix starts every key. A hash tag keeps them all on one shard.
	KeyPrefix string
	// RESP3 switches both connections to that protocol.
	RESP3 bool
	// Transactions puts some of the commands in MULTI.
	Transactions bool
	// Refused, if set, says which replies of the subject rightly decline a command without running it, as CROSSSLOT
	// does. The oracle is not sent such a command.
	Refused func(args []string, reply resp.Value) bool
	// Skip, if set, leaves commands out.
	Skip func(args []string) bool
}

// Run empties both servers, and fails the test at the first difference between them.
// If the oracle is Redis 7.2, errors must have the same text, and otherwise the same code.
func Run(t testing.TB, subject, oracle Conn, options Options) {
	t.Helper()
	info := oracle.Do("INFO", "server").Text()
	version := cmp.Or(testserver.InfoField(info, "valkey_version"), testserver.InfoField(info, "redis_version"))
	r := &run{t: t, subject: subject, oracle: oracle, Options: options, exact: strings.HasPrefix(version, "7.2.")}
	r.generator = NewGenerator(options.Seed, options.KeyPrefix, version >= "7.2")
	for _, conn := range []Conn{subject, oracle} {
		conn.Do("FLUSHALL")
		if options.RESP3 {
			conn.Do("HELLO", "3")
		}
	}
	for r.step = range options.Steps {
		if options.Transactions && r.generator.random.IntN(30) == 0 {
			r.transaction()
		} else {
			r.command(r.next())
		}
	}
	Compare(t, Contents(subject), Contents(oracle))
}

type run struct {
	Options
	t               testing.TB
	subject, oracle Conn
	generator       *Generator
	exact           bool
	step            int
	history         [][]string
}

func (r *run) next() []string {
	for {
		if args := r.generator.Next(); (r.Skip == nil || !r.Skip(args)) && (r.exact || !dependsOnVersion(args)) {
			r.history = append(r.history, args)
			return args
		}
	}
}

// dependsOnVersion reports the commands whose outcome Redis has changed between 7.0 and 8.
func dependsOnVersion(args []string) bool {
	name, last := strings.ToLower(args[0]), args[len(args)-1]
	malformed := last == "junk" || last == "-" || last == ""
	// 8.0 checks their arguments before it looks for the key.
	return malformed && among(name, "bitcount bitpos hscan sscan zscan zrank zrevrank")
}

func (r *run) command(args []string) {
	r.t.Helper()
	got := r.subject.Do(args...)
	if r.Refused != nil && r.Refused(args, got) {
		return
	}
	if !strings.EqualFold(args[0], "spop") || got.Err() != nil {
		r.compare(args, got, r.oracle.Do(args...))
		return
	}
	// The oracle must have been able to pop as many, and must lose the same members.
	popped, sample := got.Strings(), r.oracle.Do(slices.Concat([]string{"SRANDMEMBER"}, args[1:])...)
	if got.Kind == resp.Bulk {
		popped = []string{got.Text()}
	} else if sample.Kind == resp.Array {
		sample.Kind = got.Kind
	}
	r.compare(args, got, sample)
	if removal := slices.Concat([]string{"SREM", args[1]}, popped); len(popped) > 0 && r.oracle.Do(removal...).Int != int64(len(popped)) {
		r.t.Fatalf("seed %d, step %d: %q popped %q, which are not distinct members", r.Seed, r.step, args, popped)
	}
}

func (r *run) transaction() {
	r.t.Helper()
	var queue [][]string
	for size := 1 + r.generator.random.IntN(4); len(queue) < size; {
		if args := r.next(); !strings.EqualFold(args[0], "spop") {
			queue = append(queue, args)
		}
	}
	execute := func(conn Conn) (reply resp.Value, refused bool) {
		for _, args := range slices.Concat([][]string{{"MULTI"}}, queue, [][]string{{"EXEC"}}) {
			reply = conn.Do(args...)
			refused = refused || r.Refused != nil && r.Refused(args, reply)
		}
		return reply, refused
	}
	got, refused := execute(r.subject)
	if refused {
		return
	}
	want, _ := execute(r.oracle)
	if len(got.Items) != len(queue) || len(want.Items) != len(queue) {
		r.compare([]string{"EXEC"}, got, want)
		return
	}
	for i, args := range queue {
		r.compare(args, got.Items[i], want.Items[i])
	}
}

func (r *run) compare(args []string, gotReply, wantReply resp.Value) {
	r.t.Helper()
	got, want := Normalize(args, gotReply, r.exact), Normalize(args, wantReply, r.exact)
	if got == want {
		return
	}
	const shown = 6
	var related []string
	for _, earlier := range slices.Backward(r.history[:len(r.history)-1]) {
		isShared := func(arg string) bool {
			return strings.HasPrefix(arg, r.KeyPrefix) && len(arg) > 3 && slices.Contains(args[1:], arg)
		}
		if len(related) < shown && slices.ContainsFunc(earlier[1:min(3, len(earlier))], isShared) {
			related = slices.Insert(related, 0, fmt.Sprintf("%.200s", fmt.Sprintf("%.30q", earlier)))
		}
	}
	got, want = fromDifference(got, want)
	r.t.Fatalf("seed %d, step %d: %.300q\n got %.400s\nwant %.400s\nafter\n%s", r.Seed, r.step, args[:min(len(args), 20)], got, want, strings.Join(related, "\n"))
}

// fromDifference drops most of what two texts start with alike.
func fromDifference(a, b string) (_, _ string) {
	const context = 100
	same := 0
	for same < min(len(a), len(b)) && a[same] == b[same] {
		same++
	}
	return a[max(same-context, 0):], b[max(same-context, 0):]
}

// Contents describes each key of the connection's database: its type, its value and its expiry.
func Contents(conn Conn) map[string]string {
	contents := map[string]string{}
	for cursor := "0"; ; {
		page := conn.Do("SCAN", cursor, "COUNT", "1000")
		for _, key := range page.Items[1].Strings() {
			contents[key] = describe(conn, key)
		}
		if cursor = page.Items[0].Text(); cursor == "0" {
			return contents
		}
	}
}

func describe(conn Conn, key string) string {
	kind := conn.Do("TYPE", key).Text()
	reads := map[string][][]string{
		"string": {{"GET", key}}, "list": {{"LRANGE", key, "0", "-1"}}, "set": {{"SMEMBERS", key}}, "hash": {{"HGETALL", key}},
		"zset": {{"ZRANGE", key, "0", "-1", "WITHSCORES"}}, "stream": {{"XRANGE", key, "-", "+"}}, "MBbloom--": {{"DUMP", key}},
	}[kind]
	var description strings.Builder
	description.WriteString(kind)
	if kind == "stream" {
		info := conn.Do("XINFO", "STREAM", key)
		description.WriteString(" " + info.Field("last-generated-id").Text() + " " + info.Field("entries-added").Text())
		for _, group := range conn.Do("XINFO", "GROUPS", key).Items {
			description.WriteString(" " + group.Field("name").Text() + " " + group.Field("last-delivered-id").Text())
			reads = append(reads, []string{"XPENDING", key, group.Field("name").Text(), "-", "+", "100000"})
		}
	} else if kind == "string" && conn.Do("GETRANGE", key, "0", "3").Text() == "HYLL" {
		reads = [][]string{{"PFCOUNT", key, key}} // whether the count is cached depends on who has asked
	}
	for _, args := range append(reads, []string{"PEXPIRETIME", key}) {
		description.WriteString(" " + Normalize(args, conn.Do(args...), true))
	}
	return description.String()
}

// Compare fails the test unless two results of Contents are the same.
func Compare(t testing.TB, got, want map[string]string) {
	t.Helper()
	for _, key := range slices.Sorted(maps.Keys(want)) {
		if a, b := fromDifference(got[key], want[key]); a != b {
			t.Fatalf("key %q:\n got %.400s\nwant %.400s", key, a, b)
		}
	}
	for key := range got {
		if _, wanted := want[key]; !wanted {
			t.Fatalf("key %q should not exist", key)
		}
	}
}
