// Package memlimit makes the Go runtime keep within a container's memory.
package memlimit

import (
	"io/fs"
	"math"
	"os"
	"path"
	"runtime/debug"
	"strconv"
	"strings"
)

// noLimit is where cgroup v1's ways of spelling "none" begin.
const noLimit = 1 << 60

// ResolveLimit returns configured, or if that is 0 the container's limit, or 0 for none.
func ResolveLimit(configured int) int {
	if configured == 0 {
		return ofCgroup(os.DirFS("/"))
	}
	return configured
}

// Apply tells the garbage collector to keep under nine tenths of limit, unless GOMEMLIMIT is set. A limit of 0 is none.
func Apply(limit int) {
	switch {
	case os.Getenv("GOMEMLIMIT") != "":
	case limit == 0:
		debug.SetMemoryLimit(math.MaxInt64)
	default:
		debug.SetMemoryLimit(int64(limit / 10 * 9))
	}
}

// ofCgroup returns the lowest limit of the process's group and those above it, or 0.
// A container sees its own group as the root; a systemd service is further down.
func ofCgroup(root fs.FS) int {
	lowest := int64(noLimit)
	groups, _ := fs.ReadFile(root, "proc/self/cgroup")
	for line := range strings.Lines(string(groups)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) != 3 || fields[1] != "" && fields[1] != "memory" {
			continue
		}
		file := "memory.max"
		if fields[1] == "memory" {
			file = "memory.limit_in_bytes"
		}
		for group := path.Clean("/" + fields[2]); ; group = path.Dir(group) {
			text, _ := fs.ReadFile(root, path.Join("sys/fs/cgroup", fields[1], group, file))
			if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil && limit > 0 {
				lowest = min(lowest, limit)
			}
			if group == "/" {
				break
			}
		}
	}
	if lowest == noLimit {
		return 0
	}
	return int(min(lowest, math.MaxInt))
}
