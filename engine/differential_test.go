package engine

import (
	"flag"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/internal/difftest"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

var seeds = flag.Int("seeds", 4, "how many seeds the differential test runs")

func TestSameRepliesAsRedis(t *testing.T) {
	redis := testserver.StartRedis(t, "hz 500") // so that the shortest timeouts are short
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			difftest.Run(t, connect(t, open(t, Options{})), redis.Client(),
				difftest.Options{Seed: seed, Steps: 5000, RESP3: seed%2 == 1, Transactions: true})
		})
	}
}

// The random commands above work on small values, and these have other paths for large ones.
func TestLargeValuesGiveTheSameRepliesAsRedis(t *testing.T) {
	c, redis := connect(t, open(t, Options{}, "stream-node-max-entries 250")), testserver.StartRedis(t).Client()
	const fill = `for i = 1, 600 do
local n = i * 7919 % 601
redis.call('rpush', 'l', n) redis.call('zadd', 'z', i, n) redis.call('set', 'w' .. n, i * 31 % 607)
redis.call('geoadd', 'g', 13 + n / 1000, 38 + i / 1000, i) redis.call('xadd', 'x', i .. '-0', 'f', n)
redis.call('pfadd', 'sparse', i) redis.call('sadd', 's' .. i % 2, 'm' .. n % 90)
for j = 1, 20 do redis.call('pfadd', 'dense' .. j % 2, i .. ':' .. j) end
end
redis.call('set', 'ones', string.char(255):rep(5000) .. string.char(247)) redis.call('set', 'mixed', ('abcdefg'):rep(700))`
	for line := range strings.Lines("EVAL " + strconv.Quote(fill) + ` 0
SORT l LIMIT 3 10
SORT l BY w* DESC LIMIT 0 20 GET w* GET #
SORT z ALPHA DESC LIMIT 5 1
SORT l BY nosort DESC LIMIT 2 5
SORT z BY nosort DESC LIMIT 595 10
GEOSEARCH g FROMLONLAT 13.3 38.3 BYRADIUS 20 km DESC COUNT 7
SINTERCARD 2 s0 s1
SDIFFSTORE d s0 s1
XDEL x 600-0 250-0
XREVRANGE x + - COUNT 3
XREVRANGE x 252 248
PFMERGE merged sparse dense0 dense1
PFCOUNT sparse dense0
GETRANGE merged 16 -1
SETBIT zeros 39000 1
BITPOS zeros 1 3
BITPOS zeros 1 5 38999 BIT
BITPOS ones 0
BITCOUNT mixed 3 39001 BIT
BITOP AND r ones mixed
GET r
BITOP OR r mixed zeros
GET r
BITOP NOT r r
GET r`) {
		var args []string
		for _, word := range words(line) {
			args = append(args, string(word))
		}
		if got, want := testserver.Format(c.Do(args...)), redis.Text(args...); got != want {
			t.Errorf("%.60s: got %.200q, want %.200q", line, got, want)
		}
	}
	redis.Expect("OK", "RESTORE", "copy", "0", c.Do("DUMP", "x").Text())
	redis.Expect(c.do("XRANGE x - +"), "XRANGE", "copy", "-", "+")
}
