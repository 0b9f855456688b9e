package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

func TestOverlappingTwemproxyPoolsKeepTheirKeys(t *testing.T) {
	t.Parallel()
	const keyCount = 600
	type pool struct{ settings, servers string }
	for name, c := range map[string]struct {
		pools    [2]pool
		isShared bool
	}{
		"other hash":      {[2]pool{{"hash: murmur", "abc"}, {"hash: md5", "abc"}}, true},
		"partial overlap": {[2]pool{{"hash: murmur", "ab"}, {"hash: murmur", "bc"}}, true},
		"same placement":  {[2]pool{{"hash: murmur", "abc"}, {"hash: murmur", "cba"}}, false},
		"other database":  {[2]pool{{"hash: murmur", "abc"}, {"hash: md5, redis_db: 2", "abc"}}, false},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDeployment(t, "abc")
			addresses := []string{testserver.FreeAddr(t), testserver.FreeAddr(t)}
			var original strings.Builder
			for i, p := range c.pools {
				var servers []string
				for shard := range strings.SplitSeq(p.servers, "") {
					servers = append(servers, fmt.Sprintf("'%s:1 %s'", d.servers[shard].Addr, shard))
				}
				fmt.Fprintf(&original, "pool%d:\n  listen: %s\n  redis: true\n  %s\n  servers:\n  - %s\n",
					i, addresses[i], strings.ReplaceAll(p.settings, ", ", "\n  "), strings.Join(servers, "\n  - "))
			}
			testserver.StartNutcracker(t, original.String(), addresses[1])
			var configs [2]string
			var keys [2][]string
			for i, address := range addresses {
				var commands [][]string
				for n := range keyCount {
					keys[i] = append(keys[i], fmt.Sprintf("pool%d:%d", i, n))
					commands = append(commands, []string{"SET", keys[i][n], "v"})
				}
				runAll(t, testserver.Dial(t, address), commands)
				configs[i] = expectRun(t, []string{"import", d.configFile(original.String()), "--pool", fmt.Sprint("pool", i)}, 0, fmt.Sprintf(`"pool%d"`, 1-i))
			}
			for _, order := range [][2]int{{0, 1}, {1, 0}} {
				for _, i := range order {
					d.start(1, configs[i]).Expect(fmt.Sprint(keyCount), append([]string{"EXISTS"}, keys[i]...)...)
					tools := &deployment{t: t, config: configs[i]}
					tools.run("check --full", 0)
					if c.isShared {
						tools.run("check --repair --delete-shadowed", 1, "nothing was repaired", "shared_with")
						tools.run("reshard --yes --force", 1, fmt.Sprintf(`"pool%d"`, 1-i))
					} else {
						tools.run("check --repair --delete-shadowed", 0)
					}
				}
				for _, server := range d.servers {
					runAll(t, server.Client(), [][]string{{"SELECT", "2"}, {"DEL", placement.RecordKey}})
				}
				d.deleteRecords()
			}
		})
	}
}
