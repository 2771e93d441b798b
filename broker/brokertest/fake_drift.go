package brokertest

import (
	"github.com/juju/errors"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
)

// The methods here change the cloud behind the provisioners' backs. The watches
// hear of it, and Writes does not count it.

// SetUnitStatus gives a unit a status until it is replaced. It fails with
// NotFound if there is no such unit, or it is stopping. For a job, impose a condition.
func (f *Fake) SetUnitStatus(application string, ordinal int, status state.Status) error {
	return f.withUnit(application, ordinal, func(u *unit) { u.set(status.Clone()) })
}

// ReplaceUnit stops a unit. One with the same ID and a new UID takes its place.
// It fails with NotFound if there is no such unit, or it is stopping.
func (f *Fake) ReplaceUnit(application string, ordinal int) error {
	return f.withUnit(application, ordinal, (*unit).stop)
}

// SetOperatorStatus gives the operator a status; the zero status says that it has
// gone. It fails with NotFound if the workload asks for no operator.
func (f *Fake) SetOperatorStatus(application string, status state.Status) error {
	return f.withWorkload(application, func(w *workload) error {
		if w.want.Spec.Operator == nil {
			return errors.NotFoundf("operator of %q", application)
		}
		w.operator, w.starting = status.Clone(), false
		f.announce(w)
		return nil
	})
}

// EditWorkload changes a workload's spec or scale, and its units follow. It fails
// with NotFound if there is none. The edit must not call the fake.
func (f *Fake) EditWorkload(application string, edit func(*broker.Workload)) error {
	return f.withWorkload(application, func(w *workload) error {
		want := cloneWorkload(w.want)
		edit(&want)
		want.Application = w.owner()
		if err := state.ValidateScale(want.Scale); err != nil {
			return err
		}
		f.putWorkload(cloneWorkload(want), false)
		return nil
	})
}

// LoseWorkload deletes a workload, or fails with NotFound.
func (f *Fake) LoseWorkload(application string) error {
	return f.withWorkload(application, func(w *workload) error {
		f.putWorkload(w.want, true)
		return nil
	})
}

// EditExposure changes an exposure, or fails with NotFound. The edit must not
// call the fake.
func (f *Fake) EditExposure(application string, edit func(*state.Exposure)) error {
	return f.withExposure(application, func(e *exposure) {
		want := cloneExposure(e.want)
		edit(&want.Exposure)
		open, _ := f.resolve(want) // Ports that match no service lead nowhere.
		f.putExposure(cloneExposure(want), open)
	})
}

// LoseExposure deletes an exposure, or fails with NotFound.
func (f *Fake) LoseExposure(application string) error {
	return f.withExposure(application, f.dropExposure)
}

// AnnotateExposure adds an annotation of someone else's, which lasts as long as
// the exposure does. It fails with NotFound if there is none.
func (f *Fake) AnnotateExposure(application, key, value string) error {
	return f.withExposure(application, func(e *exposure) {
		if e.foreign == nil {
			e.foreign = map[string]string{}
		}
		e.foreign[key] = value
		f.exposureWatch.Changed(e.owner())
	})
}

func (f *Fake) withWorkload(name string, change func(*workload) error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	w := f.workloads.byName[name]
	if w == nil || w.deleted {
		return errors.NotFoundf("workload %q", name)
	}
	f.remember(name)
	return change(w)
}

func (f *Fake) withUnit(name string, ordinal int, change func(*unit)) error {
	return f.withWorkload(name, func(w *workload) error {
		if ordinal < 0 || ordinal >= len(w.units) || w.units[ordinal].ID == "" || w.units[ordinal].stopping {
			return errors.NotFoundf("unit %d of %q", ordinal, name)
		}
		change(&w.units[ordinal])
		f.advance(w)
		f.announce(w)
		return nil
	})
}

func (f *Fake) withExposure(name string, change func(*exposure)) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	e := f.exposures.byName[name]
	if e == nil || e.deleted {
		return errors.NotFoundf("exposure %q", name)
	}
	change(e)
	return nil
}
