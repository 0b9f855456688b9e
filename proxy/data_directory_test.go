package proxy

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/internal/testserver"
)

// startBeside starts and closes a proxy with other settings on r's data_dir.
func (r *rig) startBeside(settings string) error {
	r.t.Helper()
	cfg := r.parse(settings, r.Config().DataDir)
	cfg.Listen = []string{testserver.FreeAddr(r.t)}
	p, err := Start(cfg, r.logger)
	if err != nil {
		return err
	}
	return p.Close()
}

func expectRefusal(t *testing.T, err error, expectedTexts ...string) {
	t.Helper()
	for _, expected := range expectedTexts {
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("expected an error with %q, got %v", expected, err)
		}
	}
}

func TestUnlistedEmbeddedKeysAreRefused(t *testing.T) {
	t.Parallel()
	remote := testserver.StartRedis(t).URL()
	const kept = "single_proxy: true\nshards:\n  - {name: a, url: embedded}\n"
	r := startReady(t, kept+"  - {name: Shard.B, url: embedded}")
	c, key := r.client(), r.keyOn(1, "key")
	c.Expect("OK", "SELECT", "3")
	c.Expect("OK", "SET", key, "value")
	cases := []struct{ settings, cause string }{
		{kept, "does not list it"},
		{kept + "  - {name: renamed, url: embedded}", "does not list it"},
		{kept + fmt.Sprintf("  - {name: Shard.B, url: %q}", remote), "remote server"},
		{fmt.Sprintf("cluster: [%q]", remote), "Redis Cluster"},
	}
	for _, test := range cases {
		expectRefusal(t, r.Reload(r.parse(test.settings, r.Config().DataDir)), `"Shard.B" has keys`, test.cause, "ringside reshard")
	}
	c.Expect("value", "GET", key)
	c.Close()
	r.startClose()()
	for _, test := range cases {
		err := r.startBeside(test.settings)
		expectRefusal(t, err, `"Shard.B" has keys`, test.cause, "ringside reshard")
		if strings.Contains(fmt.Sprint(err), `"a"`) {
			t.Errorf("the error names a shard without keys: %v", err)
		}
	}
	c = r.restart()
	c.Expect("OK", "SELECT", "3")
	c.Expect("value", "GET", key)
}

func TestUnlistedDirectoryWithoutKeysIsAccepted(t *testing.T) {
	t.Parallel()
	r := overEmbedded(t, "")
	c := r.client()
	r.play(c, `
		MSET $a 1 $b 2 $c 3 => OK
		DEL $a $b => 2
		PEXPIRE $c 1 => 1`)
	c.Close()
	r.startClose()()
	dataDirectory := r.Config().DataDir
	if err := os.Mkdir(filepath.Join(dataDirectory, "backup"), 0o700); err != nil {
		t.Fatal(err)
	}
	testserver.WriteFile(t, filepath.Join(dataDirectory, "backup", "dump.rdb"), "unrelated")
	testserver.WriteFile(t, filepath.Join(dataDirectory, "notes"), "unrelated")
	remote := shardList(testserver.StartRedis(t).URL())
	testserver.Eventually(t, "the last key has expired and the proxy starts", func() bool { return r.startBeside(remote) == nil })
}

func TestDirectoryOfRunningProxyIsAccepted(t *testing.T) {
	t.Parallel()
	r := overEmbedded(t, "")
	c := r.client()
	c.Expect("OK", "SET", "key", "value")
	if err := r.startBeside(shardList(testserver.StartRedis(t).URL())); err != nil {
		t.Error(err)
	}
	c.Expect("value", "GET", "key")
}

func TestDamagedUnlistedDirectoryIsRefused(t *testing.T) {
	t.Parallel()
	r := overEmbedded(t, "")
	r.startClose()()
	testserver.WriteFile(t, filepath.Join(r.Config().DataDir, "s2", "appendonlydir", "appendonly.aof.manifest"), "damaged")
	expectRefusal(t, r.startBeside(shardList("embedded", "embedded")), `"s2" may have keys`)
}

func TestDirectoryServedByItsRedisIsAccepted(t *testing.T) {
	t.Parallel()
	r := startReady(t, shardList("embedded"))
	c := r.client()
	c.Expect("OK", "SET", "key", "value")
	c.Close()
	r.startClose()()
	server := testserver.StartRedisWith(t, testserver.Options{Dir: filepath.Join(r.Config().DataDir, "s0"), Config: []string{"appendonly yes"}})
	server.WaitLoaded()
	server.Client().Expect("value", "GET", "key")
	if err := r.startBeside(shardList(server.URL())); err != nil {
		t.Fatal(err)
	}
	server.Kill()
	if err := r.startBeside(shardList(server.URL())); err != nil {
		t.Errorf("a later start, while the server is down: %v", err)
	}
}
