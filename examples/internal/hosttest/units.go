//go:build linux || darwin

package hosttest

import (
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// UnitProcess is a process that a unit is, or has forked.
type UnitProcess struct {
	PID int
	// Unit is as in "web/0".
	Unit string
}

// UnitProcesses lists the live processes of all units that the host has ever run,
// in order of unit. It asks the kernel and not the host, so it also finds what the
// host has lost. It needs /proc, and elsewhere skips the rest of the test.
func (h *Host) UnitProcesses() []UnitProcess {
	h.t.Helper()
	return slices.DeleteFunc(h.Processes(), func(p UnitProcess) bool { return p.Unit == "" })
}

// Processes lists every live process that the host has ever started, and the
// host's own. It too needs /proc.
func (h *Host) Processes() []UnitProcess {
	h.t.Helper()
	if runtime.GOOS != "linux" {
		h.t.Skip("listing a host's processes needs Linux")
	}
	return processesIn(h.Dir)
}

// Units returns the unit of each of UnitProcesses.
func (h *Host) Units() (units []string) {
	h.t.Helper()
	for _, p := range h.UnitProcesses() {
		units = append(units, p.Unit)
	}
	return units
}

// processesIn lists the processes whose working directory is dir, which tells a
// test's own from all others. A zombie has none.
func processesIn(dir string) (found []UnitProcess) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if cwd, _ := os.Readlink("/proc/" + entry.Name() + "/cwd"); cwd != dir {
			continue
		}
		process := UnitProcess{PID: pid}
		environment, _ := os.ReadFile("/proc/" + entry.Name() + "/environ")
		for variable := range strings.SplitSeq(string(environment), "\x00") {
			if unit, ok := strings.CutPrefix(variable, "CHANDLER_UNIT="); ok {
				process.Unit = unit
			}
		}
		found = append(found, process)
	}
	slices.SortStableFunc(found, func(a, b UnitProcess) int { return strings.Compare(a.Unit, b.Unit) })
	return found
}
