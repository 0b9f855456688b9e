package proxy

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/ringside-proxy/ringside/internal/difftest"
	"github.com/ringside-proxy/ringside/internal/resp"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

func TestManyShardsAnswerAsOneRedis(t *testing.T) {
	for _, mode := range []string{"strict", "relaxed"} {
		t.Run(mode, func(t *testing.T) {
			overEach(t, "cross_shard: "+mode, func(t *testing.T, r *rig) {
				oracle, steps := testserver.StartRedis(t, "hz 500"), 4000
				if testing.Short() {
					steps /= 8
				}
				for seed := range uint64(2) {
					difftest.Run(t, r.client(), oracle.Client(), difftest.Options{
						Seed: seed, Steps: steps, KeyPrefix: fmt.Sprint(seed), RESP3: seed == 1, Transactions: true,
						// A Cluster node itself turns down most options of SORT.
						Skip: func(args []string) bool {
							return r.cluster != nil && strings.HasPrefix(strings.ToLower(args[0]), "sort")
						},
						Refused: func(_ []string, reply resp.Value) bool {
							return strings.HasPrefix(reply.Text(), "CROSSSLOT") && (mode == "strict" || strings.Contains(reply.Text(), "does not cover"))
						},
					})
				}
			})
		})
	}
}

// randomPipeline has commands of every route that a pipeline can hold, on keys that only one client uses.
func randomPipeline(random *rand.Rand, client int) (commands [][]string) {
	for range 1 + random.IntN(200) {
		lines := []string{
			"SET s# ?", "GET s#", "APPEND s# ?", "INCR s#", "DEL s# s# l#", "MGET s# s# s#", "MSET s# ? s# ?", "EXISTS s# l#", "PING", "NOSUCH", "GET",
			"RPUSH l# ?", "LPOP l#", "LMPOP 2 l# l# LEFT", "BITOP OR s# s# s#", "COPY s# s# REPLACE", "MULTI;INCR s0;GET s0;EXEC", "MULTI;GET s#;LLEN l#;EXEC",
			"RPUSH l0 x;BLPOP l0 0", "EVAL return(redis.call('strlen',KEYS[1])) 1 s#",
		}
		for line := range strings.SplitSeq(lines[random.IntN(len(lines))], ";") {
			args := strings.Fields(line)
			for i, arg := range args {
				if arg == "?" {
					args[i] = strings.Repeat(strconv.Itoa(random.IntN(10)), 1<<random.IntN(13))
				} else if len(arg) == 2 && i > 0 {
					args[i] = fmt.Sprint(client, ":", strings.Replace(arg, "#", strconv.Itoa(random.IntN(6)), 1))
				}
			}
			commands = append(commands, args)
		}
	}
	return commands
}

func TestConcurrentPipelinesGetTheRepliesOfOneRedis(t *testing.T) {
	overEach(t, "", func(t *testing.T, r *rig) {
		oracle := testserver.StartRedis(t)
		var clients sync.WaitGroup
		for id := range 6 {
			subject, reference := r.client(), oracle.Client()
			clients.Go(func() {
				random := rand.New(rand.NewPCG(uint64(id), 1))
				for range 8 {
					commands := randomPipeline(random, id)
					var request []byte
					for _, args := range commands {
						request = resp.AppendStrings(request, args...)
					}
					_, _ = subject.Conn.Write(request) // the reads report a failure
					_, _ = reference.Conn.Write(request)
					for _, args := range commands {
						got, err := subject.Reader.ReadFrame()
						if want, _ := reference.Reader.ReadFrame(); err != nil || string(got) != string(want) {
							t.Errorf("client %d, %.60q: got %.100q, %v; want %.100q", id, args, got, err, want)
							return
						}
					}
				}
			})
		}
		clients.Wait()
	})
}
