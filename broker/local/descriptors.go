//go:build linux || darwin

package local

import (
	"math"
	"sync"
	"syscall"

	"github.com/chandler-go/chandler/broker/local/internal/proxy"
)

// descriptorsPerUnit is how many the host holds for as long as a unit runs.
const descriptorsPerUnit = 5

// descriptors is what units and exposures may use. The limit is the process's,
// so all its brokers have one budget.
var descriptors = proxy.NewBudget(func() int {
	limit := descriptorLimit()
	return limit - hostDescriptors(limit)
})

// hostDescriptors is how many are left to the host: for its own files and
// servers, for probes, and for starting processes.
func hostDescriptors(limit int) int { return 32 + limit/8 }

func descriptorLimit() int {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return math.MaxInt32
	}
	return int(min(limit.Cur, math.MaxInt32))
}

// unitGroup runs one goroutine for each unit, and reserves the unit's descriptors
// from before it starts until it ends.
type unitGroup struct{ running sync.WaitGroup }

func (g *unitGroup) Go(run func()) {
	release := descriptors.Reserve(descriptorsPerUnit)
	g.running.Go(func() {
		defer release()
		run()
	})
}

func (g *unitGroup) Wait() { g.running.Wait() }
