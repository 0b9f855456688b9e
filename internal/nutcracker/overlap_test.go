package nutcracker

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/config"
)

func resolveTestHost(host string) []netip.Addr {
	if host == "alias.test" {
		return []netip.Addr{netip.MustParseAddr("10.0.0.1")}
	}
	return nil
}

// formatPool returns a pool with comma-separated settings.
func formatPool(name, settings string, servers ...string) string {
	return fmt.Sprintf("%s: {listen: '127.0.0.1:1', redis: true, servers: ['%s'], %s}\n", name, strings.Join(servers, "', '"), settings)
}

func TestOverlapBetweenPools(t *testing.T) {
	const a, b = "10.0.0.1:6379:1 a", "10.0.0.2:6379:1 b"
	for name, c := range map[string]struct {
		own, other string
		expected   overlap
	}{
		"other servers":             {formatPool("own", "", a), formatPool("other", "", b), disjoint},
		"other port":                {formatPool("own", "", a), formatPool("other", "", "10.0.0.1:6380:1 a"), disjoint},
		"memcached":                 {formatPool("own", "", a), "other: {servers: ['" + a + "']}", disjoint},
		"other database":            {formatPool("own", "", a, b), formatPool("other", "redis_db: 2", a, b), sharedServer},
		"same placement":            {formatPool("own", "", a, b), formatPool("other", "timeout: 5, hash: fnv1a_64", b, a), identicalPlacement},
		"same placement, alias":     {formatPool("own", "", a, b), formatPool("other", "", "alias.test:6379:1 a", b), identicalPlacement},
		"swapped names":             {formatPool("own", "", a, b), formatPool("other", "", "10.0.0.1:6379:1 b", "10.0.0.2:6379:1 a"), sharedDatabase},
		"other hash":                {formatPool("own", "", a, b), formatPool("other", "hash: md5", a, b), sharedDatabase},
		"subset":                    {formatPool("own", "", a, b), formatPool("other", "", b), sharedDatabase},
		"superset":                  {formatPool("own", "", b), formatPool("other", "", a, b), sharedDatabase},
		"pool that does not import": {formatPool("own", "", a), formatPool("other", "fork_setting: 1, distribution: random", a, b), sharedDatabase},
		"loopback spellings":        {formatPool("own", "", "LocalHost:6379:1"), formatPool("other", "", "127.0.0.1:06379:1"), sharedDatabase},
		"host name spellings":       {formatPool("own", "", "Cache.test.:6379:1"), formatPool("other", "", "cache.test:6379:1"), sharedDatabase},
		"redis_db with redis_auth":  {formatPool("own", "redis_auth: x", a), formatPool("other", "redis_auth: x, redis_db: 2", a, b), sharedDatabase},
		"redis_db on a socket":      {formatPool("own", "", "/run/r.sock:1"), formatPool("other", "redis_db: 2", "/run//r.sock:1"), sharedDatabase},
	} {
		text, err := convert(c.own+c.other, "own")
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		cfg, err := config.Parse([]byte(text))
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		isShared := c.expected == sharedDatabase
		if slices.Contains(cfg.Placement.SharedWith, "other") != isShared || cfg.Placement.Record == isShared ||
			cfg.SingleDatabase != (c.expected == sharedServer) || strings.Contains(text, `"other"`) != (c.expected != disjoint) {
			t.Errorf("%s: expected overlap %d, got:\n%s", name, c.expected, text)
		}
	}
}
