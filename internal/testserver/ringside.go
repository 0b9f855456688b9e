package testserver

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// buildBinary builds into the same place every time, inside the ignored
// directory bin/, so that the go command skips the link when nothing changed.
var buildBinary = sync.OnceValues(func() (string, error) {
	root, path, err := getBinaryPath("ringside-under-test")
	if err != nil {
		return "", err
	}
	return path, buildRingside(root, path)
})

// getBinaryPath returns the checkout's root, and the path in its bin/ of a program with this name.
func getBinaryPath(name string) (root, path string, err error) {
	out, err := exec.Command("go", "env", "GOMOD", "GOEXE").Output()
	if err != nil {
		return "", "", fmt.Errorf("go env: %w", err)
	}
	module, suffix, _ := strings.Cut(string(out), "\n")
	root = filepath.Dir(module)
	return root, filepath.Join(root, "bin", name+strings.TrimSpace(suffix)), nil
}

func buildRingside(sourceDirectory, path string) error {
	// Test binaries run side by side, so each builds a link of its own and
	// renames that into place.
	private := fmt.Sprintf("%s.%d", path, os.Getpid())
	_ = os.Link(path, private)
	defer func() { _ = os.Remove(private) }()
	build := exec.Command("go", "build", "-buildvcs=false", "-pgo=off", "-o", private, "./cmd/ringside")
	build.Dir = sourceDirectory
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("go build: %w\n%s", err, out)
	}
	return os.Rename(private, path)
}

// Binary returns the path of the ringside program, built from this checkout.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := buildBinary()
	must(t, err)
	return path
}

// Ringside is the ringside program, running as a server.
type Ringside struct {
	*Process
	// Addr is where it listens.
	Addr string
	// Dir is its working directory.
	Dir string
	// ConfigFile is set by StartProxy.
	ConfigFile string
}

// StartRingside runs ringside with the arguments plus --listen, in a directory
// of its own: StartRingside(t, "engine"). Pass "--admin", "off" or an address
// from FreeAddr to a command that would open the default admin port.
func StartRingside(t testing.TB, args ...string) *Ringside {
	t.Helper()
	return startRingside(t, Binary(t), ShortDir(t), nil, args)
}

// StartProxy runs `ringside serve` on the text of a config file, with extra
// environment variables of the form NAME=value. The admin port is off unless
// the file sets one.
func StartProxy(t testing.TB, config string, env ...string) *Ringside {
	t.Helper()
	return StartProxyBinary(t, Binary(t), config, env...)
}

// StartProxyBinary is StartProxy for a given build, such as ReleasedBinary.
func StartProxyBinary(t testing.TB, program, config string, env ...string) *Ringside {
	t.Helper()
	dir := ShortDir(t)
	file := WriteFile(t, filepath.Join(dir, "ringside.yaml"), config)
	args := []string{"serve", "-c", file}
	if !strings.Contains("\n"+config, "\nadmin:") {
		args = append(args, "--admin", "off")
	}
	proxy := startRingside(t, program, dir, env, args)
	proxy.ConfigFile = file
	return proxy
}

func startRingside(t testing.TB, program, dir string, env, args []string) *Ringside {
	t.Helper()
	addr := FreeAddr(t)
	process := &Process{
		t: t, program: program, dir: dir, env: env,
		args:  append(args[:len(args):len(args)], "--listen", addr),
		ready: func() bool { return accepts(addr) },
	}
	process.launch()
	return &Ringside{Process: process, Addr: addr, Dir: dir}
}

// Client returns a new connection.
func (r *Ringside) Client() *Client {
	r.t.Helper()
	return Dial(r.t, r.Addr)
}

// Result is the outcome of RunRingside.
type Result struct {
	Stdout, Stderr string
	ExitCode       int
}

// RunRingside runs a ringside command to its end, in a directory of its own.
func RunRingside(t testing.TB, stdin string, args ...string) Result {
	t.Helper()
	return RunBinary(t, Binary(t), stdin, args...)
}

// RunBinary is RunRingside for a given build, such as ReleasedBinary.
func RunBinary(t testing.TB, program, stdin string, args ...string) Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*Patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	command := exec.CommandContext(ctx, program, args...)
	command.Dir, command.Stdin, command.Stdout, command.Stderr = ShortDir(t), strings.NewReader(stdin), &stdout, &stderr
	var exit *exec.ExitError
	if err := command.Run(); err != nil && !errors.As(err, &exit) {
		t.Fatal(err)
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), ExitCode: command.ProcessState.ExitCode()}
}
