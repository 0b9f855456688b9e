package engine

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ringside-proxy/ringside/engine/disk/disktest"
	"github.com/ringside-proxy/ringside/internal/difftest"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

func TestPoliciesKeepTheRightKeys(t *testing.T) {
	// Keys "hot" are used throughout in the way given; the others are written once.
	for policy, use := range map[string]string{
		"allkeys-lru": "GET %s", "volatile-lru": "GET %s", "allkeys-lfu": "GET %s", "volatile-lfu": "GET %s",
		"allkeys-lrm": "SETBIT %s 0 1", "volatile-lrm": "SETBIT %s 0 1", "volatile-ttl": "EXPIRE %s 90000", "volatile-random": "PERSIST %s",
	} {
		synctest.Test(t, func(t *testing.T) {
			c, value := connect(t, open(t, Options{}, "maxmemory 200kb", "maxmemory-policy "+policy)), strings.Repeat("x", 100)
			for i := range 50 {
				c.run(fmt.Sprintf("SET hot%d %s EX 1000", i, value))
			}
			for i := range 6000 {
				c.run(fmt.Sprintf("SET cold%d %s EX 1000\n"+use, i, value, fmt.Sprint("hot", i%50)))
				time.Sleep(5 * time.Millisecond)
			}
			used, _ := strconv.Atoi(c.info("used_memory"))
			if kept := len(c.Do("KEYS", "hot*").Items); kept < 48 || used > 201<<10 || c.info("evicted_keys") == "0" {
				t.Errorf("%s kept %d of 50 hot keys, in %d bytes", policy, kept, used)
			}
		})
	}
}

func TestReadingDoesNotCountAsModifying(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := connect(t, open(t, Options{}, "maxmemory-policy allkeys-lrm"))
		c.run("SET k v")
		time.Sleep(5*time.Second + maintenanceInterval/2)
		c.run("GET k\nOBJECT IDLETIME k => 5\nAPPEND k w\nOBJECT IDLETIME k => 0")
	})
}

func TestFullMemory(t *testing.T) {
	connect(t, open(t, Options{})).run(`
		SETRANGE big 100000 x
		CONFIG SET maxmemory 100000
		SET k v => -OOM ...
		STRLEN big => 100001
		EVAL "return redis.call('set', 'k', 'v')" 0 => -OOM ...
		EVAL "#!lua flags=allow-oom\nreturn redis.call('set', 'k', 'v')" 0 => OK
		CONFIG SET maxmemory-policy volatile-lru
		SET k v => -OOM ...
		CONFIG SET maxmemory-policy allkeys-random
		SET k v => OK
		EXISTS big => 0`)
}

func TestLargeWritesCannotOutrunEviction(t *testing.T) {
	c := connect(t, open(t, Options{}, "maxmemory 4mb", "maxmemory-policy allkeys-lru"))
	for i := range 100_000 {
		c.Do("SET", strconv.Itoa(i), "twenty bytes of text")
	}
	for i := range 3 {
		c.run(fmt.Sprintf("SETRANGE large%d 1000000 x", i))
	}
	if used, _ := strconv.Atoi(c.info("used_memory")); used > 4<<20 {
		t.Fatalf("%d bytes are in use", used)
	}
}

func TestMemoryIsAllAccountedFor(t *testing.T) {
	c := connect(t, open(t, Options{}))
	c.run("SET k v\nDEL k")
	empty := c.info("used_memory")
	difftest.NewGenerator(4, "", true).Scramble(c, 10_000)
	c.Do(append([]string{"DEL"}, c.Do("KEYS", "*").Strings()...)...)
	if used := c.info("used_memory"); used != empty {
		t.Fatalf("%s bytes are counted with no key, and %s were at first", used, empty)
	}
}

func TestExpiredKeysGoWithoutBeingRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := connect(t, open(t, Options{}))
		for i := range 20_000 {
			c.Do("SET", strconv.Itoa(i), "v", "PX", strconv.Itoa([]int{500, 500, 500, 1e7}[i%4]))
		}
		time.Sleep(2 * time.Second)
		c.run("DBSIZE => 5000")
	})
}

func TestIdleEngineStopsItsTimerAndWakesForWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fs := disktest.New()
		c := connect(t, open(t, onDisk(fs)))
		expectDormant := func() {
			t.Helper()
			c.engine.locked(func() {
				if !c.engine.dormancy.active {
					t.Error("the timer is running")
				}
			})
		}
		c.run("SET old v")
		time.Sleep(time.Minute)
		c.run("PING\nOBJECT IDLETIME old => 60")
		expectDormant()
		c.run("SET brief v PX 500\nSET new v")
		time.Sleep(3 * time.Second)
		c.run("DBSIZE => 2")
		expectDormant()
		connect(t, open(t, onDisk(fs.AfterPowerCut(nil)))).run("GET new => v")
	})
}

var zipfRequests = flag.Int("zipf", 0, "compare hit rates with Redis's over this many requests, such as 1500000")

// Redis's LRU clock counts whole seconds, so a fair comparison has to last many.
func TestHitRatesMatchRedis(t *testing.T) {
	if *zipfRequests == 0 {
		t.Skip("takes minutes; give -zipf")
	}
	const kept, batch = 50_000, "local hits = 0 for _, k in ipairs(KEYS) do if redis.call('get', k) then hits = hits + 1 else redis.call('set', k, ARGV[1]) end end return hits"
	value := strings.Repeat("x", 100)
	for _, policy := range []string{"allkeys-lru", "allkeys-lfu"} {
		servers := []difftest.Conn{connect(t, open(t, Options{})), testserver.StartRedis(t).Client()}
		for _, server := range servers {
			for i := range kept {
				server.Do("SET", fmt.Sprintf("key:%08d", 10_000_000+i), value)
			}
			server.Do("CONFIG", "SET", "maxmemory-policy", policy, "maxmemory", testserver.InfoField(server.Do("INFO", "memory").Text(), "used_memory"))
			server.Do("FLUSHALL")
		}
		zipf, hits := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.01, 1, 2_000_000), [2]float64{}
		for sent := 0; sent < *zipfRequests; sent += 10 {
			args := []string{"EVAL", "#!lua flags=allow-oom\n" + batch, "10"}
			for range 10 {
				args = append(args, fmt.Sprintf("key:%08d", zipf.Uint64()))
			}
			for i, server := range servers {
				hits[i] += float64(server.Do(append(args, value)...).Int) * float64(2*sent / *zipfRequests) * 200 / float64(*zipfRequests)
			}
		}
		t.Logf("%s, over the second half: engine %.1f%% with %d keys, Redis %.1f%% with %d",
			policy, hits[0], servers[0].Do("DBSIZE").Int, hits[1], servers[1].Do("DBSIZE").Int)
		if hits[0] < hits[1]-2 {
			t.Error("more than two points behind")
		}
	}
}

func TestShortLivedKeysDoNotHideBehindLongLivedOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := connect(t, open(t, Options{}))
		const each = 20_000
		for _, life := range []string{"10000000", "1"} {
			for i := range each {
				c.Do("SET", life+":"+strconv.Itoa(i), "v", "PX", life)
			}
			time.Sleep(3 * maintenanceInterval)
		}
		if expired, _ := strconv.Atoi(c.info("expired_keys")); expired < each/2 {
			t.Errorf("only %d keys of %d have been removed", expired, each)
		}
	})
}

func TestNoTouchLeavesIdleTimeAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := connect(t, open(t, Options{}))
		c.run("SET k v\nCLIENT NO-TOUCH ON")
		time.Sleep(5*time.Second + maintenanceInterval/2)
		c.run("GET k\nAPPEND k w\nEVAL \"redis.call('get', 'k')\" 0\nOBJECT IDLETIME k => 5\nTOUCH k\nOBJECT IDLETIME k => 0")
	})
}
