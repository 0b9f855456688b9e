package testserver

import (
	"bytes"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Process is a child process that is killed when the test ends.
type Process struct {
	t       testing.TB
	program string
	args    []string
	dir     string
	env     []string
	ready   func() bool

	output lockedBuffer
	child  *exec.Cmd
	exited chan struct{}
}

// launch starts the process for the first time.
func (p *Process) launch() {
	p.t.Helper()
	p.t.Cleanup(p.Kill)
	p.Start()
}

// StartListener runs a program, and waits until it accepts connections at addr.
func StartListener(t testing.TB, addr, program string, args ...string) *Process {
	t.Helper()
	process := &Process{t: t, program: program, args: args, ready: func() bool { return accepts(addr) }}
	process.launch()
	return process
}

// StartCommand runs a program that exits by itself, and does not wait for it.
func StartCommand(t testing.TB, program string, args ...string) *Process {
	t.Helper()
	process := &Process{t: t, program: program, args: args}
	t.Cleanup(process.Kill)
	process.spawnChild()
	return process
}

// Start runs a stopped process again, with the same address and directory, and
// waits until it listens.
func (p *Process) Start() {
	p.t.Helper()
	p.spawnChild()
	if !poll(func() bool { return !p.Running() || p.ready() }) || !p.Running() {
		p.t.Fatalf("%s did not start:\n%s", p.program, p.Output())
	}
}

func (p *Process) spawnChild() {
	p.t.Helper()
	p.output.reset()
	child := exec.Command(p.program, p.args...)
	child.Dir, child.Env = p.dir, append(os.Environ(), p.env...)
	child.Stdout, child.Stderr = &p.output, &p.output
	child.SysProcAttr = dieWithParent()
	started, exited := make(chan error), make(chan struct{})
	go func() {
		defer close(exited)
		// The parent whose death kills the child is a thread, so keep this one.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := child.Start()
		started <- err
		if err == nil {
			_ = child.Wait()
		}
	}()
	must(p.t, <-started)
	p.child, p.exited = child, exited
}

// Running reports whether the process is alive.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return p.child != nil
	}
}

// Pid returns the current process id.
func (p *Process) Pid() int { return p.child.Process.Pid }

// Output returns what the process has printed since it last started.
func (p *Process) Output() string { return p.output.String() }

// Signal sends a signal to the process.
func (p *Process) Signal(signal os.Signal) {
	p.t.Helper()
	must(p.t, p.child.Process.Signal(signal))
}

// Stop asks the process to end, waits for it, and returns its exit code.
func (p *Process) Stop() int {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.WaitForExit()
}

// WaitForExit waits until the process has exited, and returns its exit code,
// which is -1 if a signal terminated it.
func (p *Process) WaitForExit() int {
	p.t.Helper()
	Eventually(p.t, p.program+" exits", func() bool { return !p.Running() })
	return p.child.ProcessState.ExitCode()
}

// Kill ends the process as kill -9 does, and waits for it.
func (p *Process) Kill() {
	if p.Running() {
		_ = p.child.Process.Kill()
		<-p.exited
	}
}

// Restart kills the process, if it runs, and starts it again.
func (p *Process) Restart() {
	p.t.Helper()
	p.Kill()
	p.Start()
}

// Freeze suspends the process: its sockets stay open and accept connections,
// but nothing answers.
func (p *Process) Freeze() {
	p.t.Helper()
	p.Signal(freezeSignal(p.t))
}

// Thaw resumes a frozen process.
func (p *Process) Thaw() {
	p.t.Helper()
	p.Signal(thawSignal(p.t))
}

// FreezeFor suspends the process for the duration, and reports whether it was
// running. Unlike Freeze, it tolerates a process that exits concurrently.
func (p *Process) FreezeFor(duration time.Duration) bool {
	if p.child.Process.Signal(freezeSignal(p.t)) != nil {
		return false
	}
	time.Sleep(duration)
	return p.child.Process.Signal(thawSignal(p.t)) == nil
}

// KeepForking starts processes until the test ends. Each holds a copy of every
// descriptor of this process between its fork and its exec.
func KeepForking(t testing.TB) {
	var forkers sync.WaitGroup
	for range 2 {
		forkers.Go(func() {
			for range 2000 {
				if exec.CommandContext(t.Context(), os.Args[0], "-test.list=^$").Run() != nil {
					return
				}
			}
		})
	}
	t.Cleanup(forkers.Wait)
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(data)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}

func (b *lockedBuffer) reset() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.buffer.Reset()
}
