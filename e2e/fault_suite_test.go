package e2e

import (
	"cmp"
	"flag"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/ringside-proxy/ringside/internal/testserver"
)

var (
	faultDuration = flag.Duration("fault-duration", 0, "how long TestFaultCombinations runs; 0 stops once every fault type has been injected")
	faultSeed     = flag.Uint64("fault-seed", 1, "the seed of TestFaultCombinations")
	faultBinary   = flag.String("fault-binary", "", "the absolute path of the program that TestFaultCombinations tests; default: a build of this checkout")
)

var faultTopologies = map[string]func(*testing.T) topology{
	"plain":    startPlainTopology,
	"sentinel": startSentinelTopology,
	"cluster":  startClusterTopology,
}

// TestFaultCombinations is described in docs/testing.md.
func TestFaultCombinations(t *testing.T) {
	if testing.Short() || runtime.GOOS == "windows" {
		t.Skip("takes half a minute, and needs Unix signals")
	}
	deadline, hasDeadline := t.Deadline()
	if hasDeadline && time.Until(deadline) < *faultDuration+time.Minute && *faultDuration > 0 {
		t.Fatalf("-timeout must exceed -fault-duration %s by at least a minute", *faultDuration)
	}
	program := cmp.Or(*faultBinary, testserver.Binary(t))
	// t.Parallel would run only GOMAXPROCS topologies at a time.
	var subtests sync.WaitGroup
	for name, startTopology := range faultTopologies {
		subtests.Go(func() {
			t.Run(name, func(t *testing.T) {
				newFaultRun(t, program, startTopology(t)).runRounds(*faultSeed, *faultDuration)
			})
		})
	}
	subtests.Wait()
}
