package server

import (
	"flag"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ringside-proxy/ringside/internal/testserver"
)

var kills = flag.Int("kills", 6, "how many times the crash test kills the engine")

// Each write raises a counter and lengthens a list, in one script, so a lost, repeated or half-applied write shows.
const crashScript = `local n = redis.call('incr', KEYS[1])
redis.call('set', KEYS[1] .. ':' .. n % 500, ARGV[1])
redis.call('rpush', KEYS[1] .. ':list', n)
return n`

func TestKillLosesNoAcknowledgedWrite(t *testing.T) {
	server := testserver.StartRingside(t, "engine", "--set", "auto-aof-rewrite-min-size=1mb")
	random, acknowledged, padding := rand.New(rand.NewPCG(1, 1)), make([]int64, 4), strings.Repeat("x", 1000)
	duringJobs := 0
	for range *kills {
		var writers sync.WaitGroup
		for i := range acknowledged {
			c, key := server.Client(), "writer"+strconv.Itoa(i)
			n := c.Do("INCRBY", key, "0").Int
			if length := c.Do("LLEN", key+":list").Int; n < acknowledged[i] || n > acknowledged[i]+1 || length != n {
				t.Fatalf("%s: %d writes were acknowledged; the counter is %d and the list has %d", key, acknowledged[i], n, length)
			}
			acknowledged[i] = n
			writers.Go(func() {
				defer c.Close()
				for reply, err := c.Try("EVAL", crashScript, "1", key, padding); err == nil; reply, err = c.Try("EVAL", crashScript, "1", key, padding) {
					acknowledged[i] = reply.Int
				}
			})
		}
		admin, job := server.Client(), []string{"BGREWRITEAOF", "BGSAVE", "PING"}[random.IntN(3)]
		time.Sleep(time.Duration(20+random.IntN(100)) * time.Millisecond)
		admin.Do(job)
		time.Sleep(time.Duration(random.IntN(8000)) * time.Microsecond)
		if strings.Contains(admin.Do("INFO", "persistence").Text(), "_in_progress:1") {
			duringJobs++
		}
		server.Kill()
		writers.Wait()
		admin.Close()
		server.Start()
	}
	t.Logf("%d kills, %d of them during a rewrite or snapshot; writes acknowledged: %v", *kills, duringJobs, acknowledged)
}
