//go:build !race && (linux || darwin)

package worker_test

import (
	"os"
	"os/exec"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker"
)

// The race detector and Windows both make stacks larger.
func TestIdleChildTakesAtMost3300Bytes(t *testing.T) {
	// The runtime reuses goroutines, and sizes new stacks by those it has seen,
	// so only a fresh process gives the true cost.
	const marker = "WORKER_TEST_FRESH_PROCESS"
	if os.Getenv(marker) == "" {
		cmd := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), marker+"=1")
		output, err := cmd.CombinedOutput()
		t.Logf("%s", output)
		require.NoError(t, err)
		return
	}

	names := numberedNames(100_000)
	before := memoryInUse()
	s := startIdle(t, names)
	each := (memoryInUse() - before) / float64(len(names))
	runtime.KeepAlive(names)
	require.NoError(t, worker.Stop(s))
	t.Logf("%.0f bytes for each child", each)
	require.LessOrEqual(t, each, 3300.0)
}

func memoryInUse() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc + stats.StackInuse)
}
