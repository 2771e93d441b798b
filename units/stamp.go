package units

import (
	"time"

	"github.com/chandler-go/chandler/state"
)

// stamp gives each status in a report the time at which it began.
func stamp(report *observed, before observed, now time.Time) {
	report.Operator = report.Operator.Following(before.Operator, now)

	earlier := make(map[state.Ref]int, len(before.Units))
	for i, unit := range before.Units {
		earlier[state.Ref{UID: unit.UID, Name: unit.ID}] = i
	}
	for i := range report.Units {
		unit := &report.Units[i]
		var was state.Unit
		if j, ok := earlier[state.Ref{UID: unit.UID, Name: unit.ID}]; ok {
			was = before.Units[j]
		}
		stampUnit(unit, was, now)
	}
}

func stampUnit(unit *state.Unit, before state.Unit, now time.Time) {
	unit.Status = unit.Status.Following(before.Status, now)
	for i := range unit.Filesystems {
		filesystem := &unit.Filesystems[i]
		var was state.UnitFilesystem
		for _, earlier := range before.Filesystems {
			if earlier.Storage == filesystem.Storage {
				was = earlier
			}
		}
		filesystem.Status = filesystem.Status.Following(was.Status, now)
		filesystem.Volume.Status = filesystem.Volume.Status.Following(was.Volume.Status, now)
	}
}
