package netloop

import (
	"fmt"
	"io/fs"
	"os"
	"runtime"
)

// Workers returns the number of loops to run: configured, or if that is 0, one for each CPU that the process may use.
// It also leaves the Go scheduler one processor more than that, so that the loops can wait without releasing theirs.
func Workers(configured int) int {
	if configured == 0 {
		configured = min(runtime.GOMAXPROCS(0), cpuQuota(os.DirFS("/sys/fs/cgroup")))
	}
	if runtime.GOMAXPROCS(0) <= configured {
		runtime.GOMAXPROCS(configured + 1)
	}
	return configured
}

// cpuQuota returns the container's limit in whole CPUs. The runtime reads it too, but never goes below two.
func cpuQuota(cgroup fs.FS) int {
	read := func(name string) string {
		text, _ := fs.ReadFile(cgroup, name)
		return string(text)
	}
	for _, limit := range []string{read("cpu.max"), read("cpu/cpu.cfs_quota_us") + read("cpu/cpu.cfs_period_us")} {
		var quota, period int
		if _, err := fmt.Sscan(limit, &quota, &period); err == nil && quota > 0 && period > 0 {
			return max(quota/period, 1)
		}
	}
	return runtime.NumCPU()
}
