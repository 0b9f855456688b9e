package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

// deleteRecords stops the proxies and removes every record, as eviction would.
func (d *deployment) deleteRecords() {
	for _, proxy := range d.proxies {
		proxy.Kill()
	}
	d.proxies = nil
	d.admins = nil
	for _, server := range d.servers {
		server.Text("DEL", placement.RecordKey)
	}
}

// expectStartRefused starts a proxy with config, and expects a refusal with reason and no record.
func (d *deployment) expectStartRefused(config, reason string) {
	d.t.Helper()
	refused := &deployment{t: d.t}
	expectRefusal(d.t, refused.start(1, config), reason, "GET", "k")
	refused.proxies[0].Kill()
	for name := range d.servers {
		if d.phase(name) != "" {
			d.t.Fatalf("shard %q has a record", name)
		}
	}
}

func TestTakeoverWithMissingShardIsRefused(t *testing.T) {
	t.Parallel()
	const missing = "a shard is missing from the list"
	for scheme, names := range map[string][2]string{
		"jedis": {"abcd", "abc"}, "go-redis": {"abcd", "bcd"}, "twemproxy-ketama": {"abcd", "abd"},
		"murmur3": {"ab", "a"}, "phpredis": {"ab", "b"}, "twemproxy-modula": {"ab", "a"},
	} {
		t.Run(scheme, func(t *testing.T) {
			d := newDeployment(t, names[0])
			prefix := "placement: {scheme: " + scheme + "}\n"
			d.unrecorded(prefix+d.shards(names[0]), 4000)
			d.config = prefix + d.shards(names[1])
			d.expectStartRefused(d.config, missing)
			for _, command := range []string{"check", "check --full", "check --repair", "detect"} {
				d.run(command, 1, missing)
			}
			d.config = prefix + d.shards(names[0])
			d.run("check --full", 0)
			d.run("detect", 0, "scheme: "+scheme)
			expectNumbered(t, d.start(1, d.config), 4000)
		})
	}
}

func TestTakeoverWithEmptyShardIsAccepted(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "abc")
	d.config = "placement: {scheme: jedis}\n" + d.shards("abc")
	d.unrecorded(d.config, 4000)
	d.servers["b"].Text("FLUSHALL")
	d.run("check --full", 0)
	d.start(1, d.config).Expect("OK", "SET", "k", "v")
}

func TestGapsAreAcceptedWithARecord(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "abc")
	writeNumbered(t, d.start(1, patient+d.shards("abc")), 4000)
	d.reshard(patient+d.shards("abC"), "--discard")
	d.start(1, d.shards("ab")).Expect("OK", "SET", "k", "v")
}

func TestPendingPinWithoutRecordIsRefused(t *testing.T) {
	t.Parallel()
	const keyCount = 30000
	d := newDeployment(t, "abc")
	unpinned := d.shards("abc")
	c := d.start(1, unpinned)
	writeNumbered(t, c, keyCount)
	queue := keyOn(t, `q[*\é:`, unpinned, "b")
	runAll(t, c, [][]string{{"RPUSH", queue, "job"}, {"SELECT", "3"}, {"SET", keyOn(t, "k", unpinned, "c"), "v"}})
	d.deleteRecords()

	d.expectStartRefused(`placement: {pins: [{prefix: 'q[*\é:', shard: a}, {prefix: '^other-]', shard: c}]}`+"\n"+unpinned, `shard "b": it has the key "q[...a pin assigns to shard "a"`)
	d.expectStartRefused("placement: {pins: [{db: 3, shard: a}]}\n"+unpinned, `shard "c": ...in database 3`)

	c = d.start(1, `placement: {pins: [{prefix: 'q[*\é:', shard: b}, {db: 3, shard: c}]}`+"\n"+unpinned)
	c.Expect("job", "LPOP", queue)
	d.run("check --full", 0, "from the record")
}

func TestDeletedPositionalLineDoesNotRemapKeys(t *testing.T) {
	t.Parallel()
	const keyCount = 2000
	d := newDeployment(t, "abcd")
	formatConfig := func(names string) string {
		return patient + "placement: {scheme: jedis}\n" + strings.ReplaceAll(d.shards(names), "}", ", positional: true}")
	}
	c := d.start(1, formatConfig("abcd"))
	writeNumbered(t, c, keyCount)
	d.reshard(formatConfig("aBcd"))
	shifted := formatConfig("acd")
	corrected := strings.Replace(shifted, "name: c,", "name: c, position: 2,", 1)

	d.edit(shifted)
	d.run("reshard --yes", 1, `shard "c" is hashed by its position`, "`position: 2`")
	d.run("check", 1, "`position: 2`")
	expectNumbered(t, c, keyCount)
	d.edit(corrected)
	d.run("reshard --yes", 0, "nothing to move")

	d.deleteRecords()
	d.expectStartRefused(shifted, "set `position: 2` on \"c\"")
	expectNumbered(t, d.start(1, corrected), keyCount)
}

func TestOneRemappedShardAmongManyIsRefused(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "a")
	server := testserver.StartRedis(t, "databases 41")
	complete := "placement: {scheme: jedis}\n" + strings.ReplaceAll(databases(server, 40), "}", ", positional: true}")
	d.unrecorded(complete, 4000)
	omitted := fmt.Sprintf("- {name: s39, url: '%s/39', positional: true}\n", server.URL())
	d.expectStartRefused(strings.Replace(complete, omitted, "", 1), `a line is missing before shard "s40"`)
}

func TestCheckAcceptsAHealthyCluster(t *testing.T) {
	t.Parallel()
	cluster := testserver.StartCluster(t, testserver.ClusterOptions{})
	d := &deployment{t: t, config: "cluster: ['" + cluster.URL() + "']"}
	d.run("check --full", 0, "No problem found", cluster.Primaries[1].Addr)
	cluster.Primaries[1].Kill()
	d.run("check", 1, "problem: shard")
}
