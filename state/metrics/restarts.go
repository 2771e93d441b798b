package metrics

import (
	"time"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// absentUnitRetention is how long a unit's count is kept after the unit has left the
// reports, so that its restarts are not counted again if it reappears.
const absentUnitRetention = time.Hour

// restartCounter sums the restarts that it observes, as units come and go.
//
// The first read is only a baseline. Prometheus takes a counter that has fallen to have
// restarted from zero, so it would count any initial value as new restarts.
type restartCounter struct {
	total int
	// present has, by application, the count of each reported unit that has restarted. It is nil
	// before the first read.
	present map[state.UID]map[unitKey]int
	// absent has those that have left the reports, and expiries the same in the order of leaving.
	absent   map[unitKey]absentUnit
	expiries []expiry
}

type unitKey struct {
	application, unit state.UID
	id                string
}

type absentUnit struct {
	count     int
	expiresAt time.Time
}

type expiry struct {
	key unitKey
	at  time.Time
}

// update adds the restarts since the previous read, and returns the total.
func (r *restartCounter) update(changes store.ApplicationChanges) int {
	now, isBaseline := time.Now(), r.present == nil
	if isBaseline {
		r.present, r.absent = map[state.UID]map[unitKey]int{}, map[unitKey]absentUnit{}
	}
	// The units of every application that is read count as absent until they are seen again.
	previous := map[state.UID]map[unitKey]int{}
	if changes.IsComplete {
		previous, r.present = r.present, previous
	}
	for _, uid := range changes.Deleted {
		previous[uid] = r.present[uid]
		delete(r.present, uid)
	}
	for i := range changes.Changed {
		app := &changes.Changed[i]
		if units := r.present[app.Ref.UID]; units != nil && !changes.IsComplete {
			previous[app.Ref.UID] = units
			delete(r.present, app.Ref.UID)
		}
		for _, unit := range app.Workload.Report.Units {
			if added := r.observeUnit(app.Ref.UID, unit, previous[app.Ref.UID]); !isBaseline {
				r.total += added
			}
		}
	}
	for _, units := range previous {
		for key, count := range units {
			r.absent[key] = absentUnit{count, now.Add(absentUnitRetention)}
			r.expiries = append(r.expiries, expiry{key, now.Add(absentUnitRetention)})
		}
	}
	r.deleteExpired(now)
	return r.total
}

// observeUnit moves the unit to present, from previous or absent, and returns its new restarts.
func (r *restartCounter) observeUnit(app state.UID, unit state.Unit, previous map[unitKey]int) (added int) {
	key := unitKey{app, unit.UID, unit.ID}
	previousCount := max(previous[key], r.absent[key].count, r.present[app][key])
	delete(previous, key)
	delete(r.absent, key)
	count := unit.Restarts
	if unit.UID != "" {
		// A lower count is an older report. Without a UID it is a replacement.
		count = max(count, previousCount)
	}
	if count > 0 {
		if r.present[app] == nil {
			r.present[app] = map[unitKey]int{}
		}
		r.present[app][key] = count
	}
	return max(0, unit.Restarts-previousCount)
}

func (r *restartCounter) deleteExpired(now time.Time) {
	for ; len(r.expiries) > 0 && now.After(r.expiries[0].at); r.expiries = r.expiries[1:] {
		if key := r.expiries[0].key; now.After(r.absent[key].expiresAt) {
			delete(r.absent, key)
		}
	}
}
