package proxy

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/internal/difftest"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

// transact runs commands, separated by semicolons, in MULTI, and returns the reply to EXEC.
func transact(do func(args ...string) string, commands string) string {
	do("MULTI")
	for line := range strings.SplitSeq(commands, ";") {
		do(strings.Fields(line)...)
	}
	return do("EXEC")
}

func TestTransactionsThatCarryDataAnswerAsOneRedis(t *testing.T) {
	lines := []string{
		"ZADD z# # m#", "ZINCRBY z# 1 m#", "ZPOPMIN z#", "ZRANGE z# 0 -1 WITHSCORES", "ZUNIONSTORE z# 2 z# z# AGGREGATE MAX", "ZDIFFSTORE z# 2 z# z#",
		"ZRANGESTORE z# z# 0 1", "ZINTER 2 z# z#", "COPY z# z# REPLACE", "COPY l# l#", "DEL z# l# s#", "RENAME z# z#", "ZMPOP 2 z# z# MAX",
		"RPUSH l# #", "BLPOP l# 0", "LMOVE l# l# LEFT RIGHT", "SORT l# DESC STORE l#", "LRANGE l# 0 -1", "ZUNIONSTORE z# 2 l# z#",
		"MSETNX s# # s# #", "APPEND s# #", "BITOP XOR s# s# s#", "LCS s# s#", "MGET s# s#", "PING", "DBSIZE", "EXPIRE z# 1000",
		"EVAL return(redis.call('zadd',KEYS[1],9,'script')) 1 z#", "SELECT 0", "SELECT 1", "MOVE z# 1",
	}
	overEach(t, relaxed, func(t *testing.T, r *rig) {
		subject, oracle, random := r.client(), testserver.StartRedis(t).Client(), rand.New(rand.NewPCG(1, 2))
		lines := lines[:len(lines)-3*oneIf(r.cluster != nil)]
		for range 400 {
			var commands []string
			for range 2 + random.IntN(9) {
				commands = append(commands, lines[random.IntN(len(lines))])
			}
			text := strings.Map(func(r rune) rune {
				if r == '#' {
					return '0' + random.Int32N(5)
				}
				return r
			}, strings.Join(commands, ";"))
			if got, want := transact(subject.Text, text), transact(oracle.Text, text); got != want {
				t.Fatalf("%s\n got %s\nwant %s", text, got, want)
			}
		}
		difftest.Compare(t, difftest.Contents(subject), difftest.Contents(oracle))
	})
}

func TestTransactionsCanShareTemporaryKeys(t *testing.T) {
	overEach(t, relaxed, func(t *testing.T, r *rig) {
		a, b, c := r.apart("temporary")
		r.inParallel(4, func(id int, do func(...string) string) {
			own := strconv.Itoa(id)
			commands := fmt.Sprintf("SADD %[1]s %[4]s;SUNIONSTORE %[2]s %[1]s;COPY %[2]s %[3]s;SORT %[3]s STORE %[1]s;LPOP %[1]s;SPOP %[3]s;DEL %[2]s", a, b, c, own)
			for range 50 {
				if got, want := transact(do, commands), "[1 1 1 1 "+own+" "+own+" 1]"; got != want {
					t.Errorf("got %s, want %s", got, want)
					return
				}
			}
		})
	})
}

func TestMoveLeavesOtherShardsWhole(t *testing.T) {
	overEach(t, relaxed, func(t *testing.T, r *rig) {
		from, to, counter := r.apart("k")
		r.inParallel(4, func(_ int, do func(...string) string) {
			for range 50 {
				commands := fmt.Sprintf("INCR %[3]s;RPUSH %[1]s x;RPOPLPUSH %[1]s %[2]s;DECR %[3]s", from, to, counter)
				if got := transact(do, commands); !testserver.Matches(got, "[1 ... x 0]") {
					t.Errorf("got %s", got)
					return
				}
			}
		})
	})
}

func TestWatchGuardsAStore(t *testing.T) {
	overEach(t, relaxed, func(t *testing.T, r *rig) {
		total, one, _ := r.apart("k")
		r.client().Expect("1", "ZADD", one, "1", "n")
		r.client().Expect("1", "ZADD", total, "0", "n")
		r.inParallel(4, func(_ int, do func(...string) string) {
			for done := 0; done < 25 && !t.Failed(); {
				do("WATCH", total)
				before := do("ZSCORE", total, "n")
				reply := transact(do, fmt.Sprintf("ZUNIONSTORE %[1]s 2 %[1]s %[2]s;ZSCORE %[1]s n", total, one))
				if n, _ := strconv.Atoi(before); reply != "nil" && reply != fmt.Sprintf("[1 %d]", n+1) {
					t.Errorf("the score was %s under WATCH, and then EXEC gave %s", before, reply)
				}
				done += oneIf(reply != "nil")
			}
		})
	})
}
