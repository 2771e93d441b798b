package rules

import (
	"cmp"
	"fmt"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
)

// Input is all that a host says of one application. It converts to store.Application.
type Input struct {
	Name     string
	Spec     *state.Spec
	Scale    int
	Exposure *state.Exposure
}

// ToInput returns what the host last wrote. It shares the row's memory.
func (app *Application) ToInput() Input {
	return Input{app.Name, app.Desired().Spec, app.Desired().Scale, app.DesiredExposure()}
}

// AnnotateError adds the kind and the name of a record to err, which may be nil.
func AnnotateError(kind, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %.80q: %w", kind, name, err)
}

// Create adds an application with uid, or cancels the pending removal of the one of its name.
// It returns the application's UID.
func (a *Applications) Create(uid state.UID, input Input) (state.UID, error) {
	if app := a.FindProvisioned(input.Name); app != nil && app.RemovalPending {
		if err := a.model.Engine.RequireAlive(); err != nil {
			return "", err
		}
		if input.Spec == nil {
			input.Spec = app.Desired().Spec
		}
		return app.UID, a.Update(app, input)
	}
	app := &Application{
		UID: uid, Name: input.Name, Generation: 1, Revision: 1, Spec: input.Spec, Scale: input.Scale,
		ExposureGeneration: 1, Exposure: input.Exposure,
	}
	if app.isJob() {
		app.Run = app.Generation
	}
	if err := a.model.Storage.checkCapacity(app, app.Current()); err != nil {
		return "", AnnotateError("application", app.Name, err)
	}
	a.renewDependants(app.Name)
	a.rerunJobs(app.Name)
	return uid, a.Add(app)
}

// Update records input. If the new revision may have to wait, it stays pending until
// [Applications.FinishEdits], which the write must call after its last edit.
func (a *Applications) Update(app *Application, input Input) error {
	next := Revision{input.Spec, input.Scale}
	sameRevision := app.Desired().Equal(next)
	if sameRevision && app.DesiredExposure().Equal(input.Exposure) && !app.RemovalPending {
		return nil
	}
	if err := a.checkUpdate(app, input, sameRevision); err != nil {
		return AnnotateError("application", app.Name, err)
	}
	app = new(*app)
	app.RemovalPending = false
	switch {
	case sameRevision:
	case app.Current().Equal(next):
		app.Pending = nil
	case len(ListNeeds(next.Spec)) == 0 && app.Paused == nil && !app.Stopping && hasSamePorts(app.Spec, next.Spec):
		app.Pending = nil
		app.setExposure(input.Exposure)
		a.applyRevision(app, next)
		return nil
	default:
		app.Pending = &next
	}
	app.setExposure(input.Exposure)
	a.Save(app)
	return nil
}

func (a *Applications) checkUpdate(app *Application, input Input, sameRevision bool) error {
	if input.Spec == nil {
		if app.Desired().Spec != nil {
			return invalid.Errorf("spec must not be taken away; scale to 0 instead")
		}
		return nil
	}
	if err := input.Spec.ValidateWith(input.Scale, input.Exposure != nil); err != nil || sameRevision {
		return err
	}
	return cmp.Or(a.model.Storage.checkRevision(app, Revision{input.Spec, input.Scale}), a.model.Resources.checkVariables(app.UID, input.Spec))
}

// SetAll makes inputs the model's applications. It continues after a refused input if
// onRefusal returns nil.
func (a *Applications) SetAll(inputs []Input, onRefusal func(name string, refusal error) error) error {
	names, specs := make([]string, len(inputs)), make(map[string]*state.Spec, len(inputs))
	for i, input := range inputs {
		names[i], specs[input.Name] = input.Name, input.Spec
	}
	findSpec := func(name string) (*state.Spec, bool) {
		spec, listed := specs[name]
		return spec, listed
	}
	for _, app := range a.All() {
		if _, listed := specs[app.Name]; !listed {
			a.Remove(app)
		}
	}
	if root := *a.model.Roots.GetRoot(); len(inputs) == 0 && !root.Emptied && root.Life == state.Alive {
		root.Emptied = true
		a.model.Roots.Save(&root)
	}
	for _, input := range inputs {
		err := a.CheckReferences(input, findSpec)
		if app := a.FindAlive(input.Name); err == nil && app != nil {
			err = a.Update(app, input)
		} else if err == nil {
			_, err = a.Create(state.NewUID(), input)
		}
		if err != nil {
			if err := onRefusal(input.Name, err); err != nil {
				return err
			}
		}
	}
	return a.finishEdits(names, onRefusal)
}

// FinishEdits ends a write that has created, updated or removed the applications of names.
func (a *Applications) FinishEdits(names ...string) error {
	return a.finishEdits(names, func(_ string, refusal error) error { return refusal })
}

func (a *Applications) finishEdits(names []string, onRefusal func(name string, refusal error) error) error {
	if err := a.checkCycles(names, onRefusal); err != nil {
		return err
	}
	a.PromoteRevisions(names...)
	a.model.Engine.AdvanceRemovals()
	err := a.resolveImports(onRefusal)
	a.model.Engine.AdvanceRemovals()
	return err
}

// checkCycles rejects a cycle through resources. One among applications alone is refused earlier.
func (a *Applications) checkCycles(names []string, onRefusal func(name string, refusal error) error) error {
	if len(a.model.Engine.NeededBy) == 0 {
		return nil
	}
	var changed []state.UID
	var lastName string
	previous := a.GetPrevious()
	for _, name := range names {
		// A new cycle has a new need, of an application that another record leads to.
		if app := a.FindAlive(name); app != nil && !previous.Get(app.UID).DesiresAllNeedsOf(app.Desired().Spec) &&
			(a.Dependants[name] != nil || a.model.Engine.NeededBy[app.UID] != nil || a.model.Resources.ByOwner[app.UID] != nil) {
			changed, lastName = append(changed, app.UID), name
		}
	}
	if err := a.model.Engine.CheckCycles(changed...); err != nil {
		return onRefusal(lastName, err)
	}
	return nil
}

// Pause makes the provisioners leave app as it is.
func (a *Applications) Pause(app *Application) error {
	if app.Paused == nil {
		app = new(*app)
		app.Paused, app.Deferred = &ExposureEdit{app.DesiredExposure()}, nil
		a.Save(app)
	}
	return nil
}

// Resume undoes Pause. It starts new generations, so that waits include a check for drift.
func (a *Applications) Resume(app *Application) error {
	if app.Paused != nil {
		app = new(*app)
		app.Generation++
		if app.Exposure != nil && app.Exposure.Equal(app.Paused.Exposure) { // A change starts its own.
			app.ExposureGeneration++
		}
		app.Deferred, app.Paused = app.Paused, nil
		a.Save(app)
	}
	return a.FinishEdits(app.Name)
}

// Restart replaces the units of app, or runs its job again.
func (a *Applications) Restart(app *Application) error {
	if app.Paused != nil {
		return invalid.Errorf("application %q: is paused; resume it first", app.Name)
	}
	if app.Spec != nil {
		app = new(*app)
		a.startRevision(app)
		app.Restarts++
		if app.Spec.Job {
			app.Run = app.Generation
		}
		a.Save(app)
	}
	return nil
}
