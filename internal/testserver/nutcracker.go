package testserver

import (
	"path/filepath"
	"testing"
)

// StartNutcracker runs twemproxy on the text of a nutcracker.yml whose pools
// listen on addresses from FreeAddr, and waits for the given one.
func StartNutcracker(t testing.TB, config, addr string) *Process {
	t.Helper()
	program, dir := Program(t, "nutcracker"), ShortDir(t)
	file := WriteFile(t, filepath.Join(dir, "nutcracker.yml"), config)
	process := &Process{
		t: t, program: program, dir: dir,
		args:  []string{"--conf-file", file, "--stats-addr", "127.0.0.1", "--stats-port", Port(FreeAddr(t))},
		ready: func() bool { return accepts(addr) },
	}
	process.launch()
	return process
}
