//go:build linux || darwin

package local

import (
	"maps"
	"slices"
	"time"
)

// shutdown is an application's place in the order in which a broker that has been
// killed stops them.
type shutdown struct {
	// dependants stop before the application, and needs after it. They form no cycle.
	dependants, needs []*application
	// stopBy is set as it begins to stop. It keeps a supervisor waiting from one
	// application's grace to the next.
	stopBy time.Time
}

// planStop orders the applications by the needs of the units that they have. Old and
// new units together may form a cycle, whose members do not wait for each other.
func (b *Broker) planStop() {
	needs := map[*application][]*application{}
	for _, app := range b.applications {
		found := map[*application]bool{}
		for u := range app.units() {
			for _, name := range u.template.spec.Needs {
				if need := b.applications[name]; need != nil && !u.isPreflight {
					found[need] = true
				}
			}
		}
		needs[app] = slices.Collect(maps.Keys(found))
	}
	for app := range needs {
		for _, need := range needs[app] {
			if !leadsTo(needs, need, app, map[*application]bool{}) {
				app.shutdown.needs = append(app.shutdown.needs, need)
				need.shutdown.dependants = append(need.shutdown.dependants, app)
			}
		}
	}
	b.stopPlanned = true
}

func leadsTo(needs map[*application][]*application, from, to *application, seen map[*application]bool) bool {
	if seen[from] {
		return false
	}
	seen[from] = true
	return from == to || slices.ContainsFunc(needs[from], func(need *application) bool { return leadsTo(needs, need, to, seen) })
}

func (a *application) hasUnits() bool { return len(a.slots)+len(a.leaving) > 0 }

// beginShutdown reports whether the application's turn to stop has come.
func (a *application) beginShutdown() bool {
	if !a.broker.stopPlanned || slices.ContainsFunc(a.shutdown.dependants, (*application).hasUnits) {
		return false
	}
	if a.shutdown.stopBy.IsZero() {
		var longest time.Duration
		for u := range a.units() {
			longest = max(longest, u.grace())
		}
		a.shutdown.stopBy = time.Now().Add(longest)
	}
	return true
}

// releaseNeeds lets the application's needs stop, once its units have gone.
func (a *application) releaseNeeds() {
	if a.hasUnits() {
		return
	}
	needs := a.shutdown.needs
	a.shutdown.needs = nil
	for _, need := range needs {
		need.advance()
	}
}
