// Package testserver gives tests the things that they talk to: real Redis
// servers, Sentinels, Clusters and twemproxy, scripted peers, a relay that
// misbehaves on demand, certificates, and the ringside binary itself.
//
// Everything listens on loopback or a Unix socket and is stopped when the test
// ends. A test that needs a program which is not installed is skipped, unless
// CI=true, when it fails. REDIS_SERVER names the server to use in place of the
// redis-server on PATH.
package testserver

import (
	"os"
	"os/exec"
	"testing"
	"time"
)

// Patience bounds every wait in this package. It is long so that only a real
// fault, not a busy machine, exhausts it.
const Patience = 30 * time.Second

// Eventually polls until the condition holds, and fails the test with the
// description if it does not within Patience.
func Eventually(t testing.TB, description string, condition func() bool) {
	t.Helper()
	if !poll(condition) {
		t.Fatalf("gave up waiting until %s", description)
	}
}

func poll(condition func() bool) bool {
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; !condition(); pause = min(2*pause, 20*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// Program returns the path of an installed program.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err == nil {
		return path
	}
	if os.Getenv("CI") == "true" {
		t.Fatalf("%s is required when CI=true: %v", name, err)
	}
	t.Skipf("%s is not installed", name)
	return ""
}

// ShortDir is t.TempDir with a path short enough for a Unix socket.
func ShortDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "rs") //nolint:usetesting // t.TempDir includes the test's name
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// WriteFile replaces a file in one step, so that no reader sees half of it,
// and returns its path.
func WriteFile(t testing.TB, path, content string) string {
	t.Helper()
	must(t, os.WriteFile(path+".new", []byte(content), 0o600))
	must(t, os.Rename(path+".new", path))
	return path
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
