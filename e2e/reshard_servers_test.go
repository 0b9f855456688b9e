package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/internal/testserver"
)

func expectSuccess(t *testing.T, result <-chan testserver.Result) {
	t.Helper()
	if r := <-result; r.ExitCode != 0 {
		t.Fatalf("%+v", r)
	}
}

func TestReshardKeepsLeaseOnSourceThatIsOutOfMemory(t *testing.T) {
	t.Parallel()
	const keyCount = 1000
	d := newDeployment(t, "ac")
	c := d.start(1, patient+d.shards("a"))
	writeNumbered(t, c, keyCount)
	result := d.reshardSlowly(patient+d.shards("Ac"), "300")
	d.servers["a"].Text("CONFIG", "SET", "maxmemory", "1")
	expectSuccess(t, result)
	expectNumbered(t, c, keyCount)
}

func TestReshardDeletesLibraryFromTwoDatabasesOfOneServer(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "ac")
	c := d.start(1, patient+d.shards("a"))
	writeNumbered(t, c, 1000)
	for _, name := range []string{"kept", "deleted"} {
		c.Expect(name, "FUNCTION", "LOAD", fmt.Sprintf("#!lua name=%s\nredis.register_function('%[1]s', function() return 1 end)", name))
	}
	second := fmt.Sprintf("- {name: second, url: '%s/1'}\n", d.servers["c"].URL())
	result := d.reshardSlowly(patient+d.shards("Ac")+second, "300")
	d.servers["a"].Text("FUNCTION", "DELETE", "deleted")
	expectSuccess(t, result)
	if libraries := d.servers["c"].Text("FUNCTION", "LIST"); !strings.Contains(libraries, "kept") || strings.Contains(libraries, "deleted") {
		t.Errorf("the new server has the libraries %s", libraries)
	}
	expectNumbered(t, c, 1000)
}

// A server that denies the command by which a feature is detected still has the feature.
func TestReshardKeepsStreamCountersWhenDetectionIsDenied(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "ac")
	c := d.start(1, patient+d.shards("a"))
	// The stream is too large for DUMP, which would carry the counters by itself.
	c.Expect("nil", "EVAL", "for i = 1, 2000 do redis.call('XADD', KEYS[1], i .. '-1', 'f', string.rep('x', 1000)) end", "1", "stream")
	c.Expect("1", "XDEL", "stream", "7-1")
	d.servers["c"].Text("ACL", "SETUSER", "default", "-pexpiretime")
	d.reshard(patient + d.shards("Ac"))
	c.Expect("...max-deleted-entry-id 7-1 entries-added 2000 ...", "XINFO", "STREAM", "stream")
}

func TestReshardRefusesURLThatHidesOtherDatabases(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, "ab")
	c := d.start(1, patient+d.shards("a"))
	runAll(t, c, [][]string{{"SELECT", "3"}, {"SET", "key", "value"}})
	d.edit(d.config + fmt.Sprintf("- {name: b, url: '%s/1'}\n", d.servers["b"].URL()))
	d.run("reshard --yes", 1, "database 3")
}
