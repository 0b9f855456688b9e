package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ringside-proxy/ringside/internal/testserver"
)

const (
	proxyCount       = 3
	logTailLineCount = 30
	probeInterval    = 250 * time.Millisecond
	// failoverDetectionBound is how long a running proxy may keep using a former primary that is still reachable.
	failoverDetectionBound = probeInterval + 750*time.Millisecond
)

var proxyFaults = []faultType{
	{name: "kill proxy", inject: killProxy},
	{name: "freeze proxy", inject: freezeProxy},
	{name: "SIGTERM proxy", inject: func(c faultContext) { shutDownProxy(c, syscall.SIGTERM) }},
	{name: "SIGINT proxy", inject: func(c faultContext) { shutDownProxy(c, syscall.SIGINT) }},
	{name: "reload proxy", inject: reloadProxy},
}

// proxyInstance is one process of a proxy. A restart replaces it while no process is listening.
type proxyInstance struct {
	isShuttingDown atomic.Bool
}

type faultProxy struct {
	t          *testing.T
	index      int
	addr       string
	adminAddr  string
	configFile string
	getConfig  func() string
	instance   atomic.Pointer[proxyInstance]
	// faultMutex is locked for the length of a fault, and read-locked to keep the proxy running.
	faultMutex sync.RWMutex

	// processMutex guards the config file and the fields below.
	processMutex sync.Mutex
	process      *testserver.Process
	previousLog  string
	// panicLog is the output of an earlier process from its first panic on, which previousLog may have cut off.
	panicLog    string
	reloadCount int
}

type proxySet []*faultProxy

func startProxySet(t *testing.T, program string, getConfig func() string) proxySet {
	proxies := make(proxySet, proxyCount)
	for index := range proxies {
		proxy := &faultProxy{
			t: t, index: index, getConfig: getConfig,
			addr: testserver.FreeAddr(t), adminAddr: testserver.FreeAddr(t),
			configFile: filepath.Join(t.TempDir(), "ringside.yaml"),
		}
		proxy.writeConfig()
		proxy.instance.Store(&proxyInstance{})
		proxy.process = testserver.StartListener(t, proxy.addr, program, "serve", "-c", proxy.configFile)
		proxies[index] = proxy
	}
	return proxies
}

func (p *faultProxy) writeConfig() {
	// limits.clients varies so that every reload has a change to apply.
	testserver.WriteFile(p.t, p.configFile, fmt.Sprintf(
		"listen: %s\nadmin: %s\nworkers: 2\ntimeout: 1s\nshutdown_grace: 200ms\nbreaker: {probe_interval: %s}\nlimits: {clients: %d}\n%s",
		p.addr, p.adminAddr, probeInterval, 1000+p.reloadCount%2, p.getConfig()))
}

func (p *faultProxy) reloadConfig() {
	p.processMutex.Lock()
	defer p.processMutex.Unlock()
	p.reloadCount++
	p.writeConfig()
	if p.process.Running() {
		p.process.Signal(syscall.SIGHUP)
	}
}

func (p *faultProxy) lockProcess(action func()) {
	p.processMutex.Lock()
	defer p.processMutex.Unlock()
	action()
}

// restartProxy calls stop, and starts the proxy again after the fault's duration.
func restartProxy(c faultContext, stop func()) {
	proxy := c.getProxy()
	proxy.faultMutex.Lock()
	defer proxy.faultMutex.Unlock()
	proxy.lockProcess(func() {
		if !proxy.process.Running() {
			c.run.t.Fatalf("proxy %d exited by itself", proxy.index)
		}
		stop()
	})
	time.Sleep(c.duration)
	proxy.lockProcess(func() {
		if index := strings.Index(proxy.process.Output(), "panic"); index >= 0 {
			proxy.panicLog = proxy.process.Output()[index:]
		}
		proxy.previousLog = getLastLines(proxy.previousLog+proxy.process.Output(), logTailLineCount) + "\n(restart)\n"
		proxy.instance.Store(&proxyInstance{})
		proxy.process.Start()
	})
}

func killProxy(c faultContext) { restartProxy(c, c.getProxy().process.Kill) }

func shutDownProxy(c faultContext, signal syscall.Signal) {
	proxy := c.getProxy()
	restartProxy(c, func() {
		proxy.instance.Load().isShuttingDown.Store(true)
		proxy.process.Signal(signal)
		exitCode := proxy.process.WaitForExit()
		if exitCode != 0 {
			c.run.report.addViolation(fmt.Errorf("%s: proxy %d exited with %d, expected 0", c.name, proxy.index, exitCode))
		}
	})
}

func freezeProxy(c faultContext) {
	proxy := c.getProxy()
	proxy.faultMutex.Lock()
	defer proxy.faultMutex.Unlock()
	c.freezeProcess(proxy.process)
}

func reloadProxy(c faultContext) {
	const reloadCount = 4
	for range reloadCount {
		c.getProxy().reloadConfig()
		time.Sleep(c.duration / reloadCount)
	}
}

func (proxies proxySet) reloadConfigs() {
	// A proxy that is shutting down must not delay the others.
	var reloads sync.WaitGroup
	for _, proxy := range proxies {
		reloads.Go(proxy.reloadConfig)
	}
	reloads.Wait()
}

// waitForFailoverDetection returns once every proxy has run for failoverDetectionBound: a frozen one detects nothing.
func (proxies proxySet) waitForFailoverDetection() {
	var waits sync.WaitGroup
	for _, proxy := range proxies {
		waits.Go(func() {
			proxy.faultMutex.RLock()
			defer proxy.faultMutex.RUnlock()
			time.Sleep(failoverDetectionBound)
		})
	}
	waits.Wait()
}

func (proxies proxySet) formatLogTails() string {
	var tails []string
	for _, proxy := range proxies {
		proxy.lockProcess(func() {
			tails = append(tails, fmt.Sprintf("== log of proxy %d\n%s", proxy.index, getLastLines(proxy.previousLog+proxy.process.Output(), logTailLineCount)))
		})
	}
	return strings.Join(tails, "\n")
}

// verifyNoPanic returns an error if a proxy has recovered from a panic, which clients see only as a closed connection.
func (proxies proxySet) verifyNoPanic() (err error) {
	for _, proxy := range proxies {
		proxy.lockProcess(func() {
			_, stack, found := strings.Cut(proxy.panicLog+proxy.process.Output(), "panic")
			if found {
				err = fmt.Errorf("proxy %d logged a panic%.3000s", proxy.index, stack)
			}
		})
	}
	return err
}
