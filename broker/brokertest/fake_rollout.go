package brokertest

import (
	"fmt"
	"slices"

	"github.com/chandler-go/chandler/state"
)

// failureCause is the status message of a unit that fails.
const failureCause = "exit status 1"

// FailSpecs makes every unit whose spec matches fail once it has started, also one that is
// already running. The rollout of such a spec replaces one unit and then halts, as
// broker.Workload describes. After repair is called, the units recover and the rollout
// continues. matches must neither call the fake nor modify the spec.
func (f *Fake) FailSpecs(matches func(state.Spec) bool) (repair func()) {
	return count(f, f.failingSpecs, &matches, func() {
		for _, name := range f.names() {
			f.refresh(name)
		}
	})
}

func (f *Fake) isFailing(spec *state.Spec) bool {
	for matches := range f.failingSpecs {
		if (*matches)(*spec) {
			return true
		}
	}
	return false
}

// template is what a unit starts with. It is immutable.
type template struct {
	spec  state.Spec
	needs []state.Need
	run   state.Generation
}

// hasSameUnits reports whether a unit of t also satisfies other.
func (t *template) hasSameUnits(other *template) bool {
	return t == other || t.run == other.run && slices.Equal(t.needs, other.needs) && (t.spec.Equal(&other.spec) || t.spec.SameUnits(&other.spec))
}

// rollout selects the template of each unit of a workload.
type rollout struct {
	// stable is nil if the workload has no stable revision, or is a job.
	current, stable *template
	// canary is the ordinal that runs current first. During a halt it is the one that failed.
	canary int
	// halt is zero unless the rollout is halted. Only its Cause and MinUptime are used.
	halt state.Halt
}

func (r *rollout) isHalted() bool { return r.halt != state.Halt{} }

// updateTemplates derives the templates from w.want. previous is the revision of the workload
// that w.want replaces, or zero if there was none.
func (w *workload) updateTemplates(previous state.Generation) {
	current := &template{spec: w.want.Spec, needs: w.want.Needs, run: w.want.Run}
	if w.current == nil || w.deleted || current.spec.Job || !w.current.hasSameUnits(current) {
		w.halt = state.Halt{}
	}
	if halt := w.want.Halt; !w.deleted && !current.spec.Job && previous != w.want.Revision && halt.Revision == w.want.Revision && halt != (state.Halt{}) {
		w.halt, w.canary = halt, halt.Ordinal
	}
	w.current, w.stable = current, nil
	if stable := w.want.Stable; stable != nil && !current.spec.Job {
		w.stable = &template{spec: stable.Spec, needs: stable.Needs}
	}
	// Many units share a template, and comparing specs is expensive.
	isCurrent := map[*template]bool{}
	for i := range w.units {
		if u := &w.units[i]; u.ID != "" {
			if _, compared := isCurrent[u.template]; !compared {
				isCurrent[u.template] = u.template.hasSameUnits(current)
			}
			u.Current = isCurrent[u.template]
		}
	}
}

// isPaced reports whether units are replaced one at a time, rather than all at once.
func (f *Fake) isPaced(w *workload) bool {
	return !w.current.spec.Job && (w.isHalted() || f.in(w.owner().Name, RollingUpdate) || f.isFailing(&w.current.spec))
}

// updateHalt starts or ends the halt of a paced rollout. A halt persists at scale 0.
func (w *workload) updateHalt(scale int) (changed bool) {
	if scale == 0 {
		return false
	}
	if w.canary < 0 || w.canary >= scale {
		w.canary, changed = 0, w.isHalted()
	}
	units := w.units[:scale]
	incomplete := w.stable != nil || slices.ContainsFunc(units, unit.isOutdated)
	if w.isHalted() {
		if incomplete && !units[w.canary].isRunningCurrent() {
			return changed
		}
		w.halt = state.Halt{}
		return true
	}
	failed := slices.IndexFunc(units, func(u unit) bool { return u.Current && u.Status.Value == state.StatusError })
	if !incomplete || failed < 0 {
		return false
	}
	w.canary, w.halt = failed, state.Halt{Cause: "error"}
	if message := units[failed].Status.Message; message != "" {
		w.halt.Cause = message
	}
	return true
}

// selectTemplate returns the template for a new unit at ordinal in a paced rollout, and
// whether a unit that has another template must be replaced now.
func (w *workload) selectTemplate(ordinal, scale int) (_ *template, replace bool) {
	switch {
	case ordinal == w.canary:
		return w.current, true
	case !w.isHalted() && slices.ContainsFunc(w.units, unit.isRunningCurrent):
		return w.current, !w.isReplacing(scale)
	case w.stable != nil:
		return w.stable, w.isHalted() || w.units[ordinal].crashing && !w.units[ordinal].Current
	}
	return w.current, w.units[ordinal].crashing
}

// isReplacing reports whether a unit below scale is missing, stopping, or new and not yet running.
func (w *workload) isReplacing(scale int) bool {
	for ordinal, u := range w.units[:scale] {
		if !u.isOutdated() && !u.isRunningCurrent() && !slices.Contains(w.want.Suspended, ordinal) {
			return true
		}
	}
	return false
}

func (u unit) isOutdated() bool       { return u.ID != "" && !u.Current && !u.stopping }
func (u unit) isRunningCurrent() bool { return u.Current && u.Status.Value == state.StatusRunning }

// describeHalt returns the Halt and the Problem of a halted workload.
func (w *workload) describeHalt() (state.Halt, state.Status) {
	halt := w.halt
	halt.Revision, halt.Ordinal = w.want.Revision, w.canary
	return halt, state.Status{
		Value:   state.StatusError,
		Message: fmt.Sprintf("rollout halted until the new %s-%d runs, or the spec changes: %s", w.owner().Name, w.canary, halt.Cause),
	}
}
