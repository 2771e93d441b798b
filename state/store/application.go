package store

import (
	"cmp"
	"context"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/rules"
)

// Application is all that a host wants of one application.
type Application struct {
	Name string
	// Spec may be nil at first; the application then waits for one.
	Spec  *state.Spec
	Scale int
	// Exposure is nil for an application that is not reachable from outside.
	Exposure *state.Exposure
}

// Validate returns a NotValid error that names the first bad field.
func (a Application) Validate() error {
	if err := state.ValidateApplicationName(a.Name); err != nil {
		return err
	}
	err := state.ValidateScale(a.Scale)
	if err == nil && a.Spec != nil {
		err = cmp.Or(a.Spec.Validate(), a.Spec.ValidateWith(a.Scale, a.Exposure != nil), rules.CheckFilesystemCount(rules.CountFilesystems(a.Spec, a.Scale)))
	}
	if err == nil && a.Exposure != nil {
		err = a.Exposure.Validate()
	}
	return rules.AnnotateError("application", a.Name, err)
}

// ValidateApplications returns a NotValid error if no store could hold them all. It is
// a [NeedError] only if nothing else is wrong.
func ValidateApplications(apps []Application) error {
	names, specs, filesystems := make([]string, len(apps)), make(map[string]*state.Spec, len(apps)), 0
	for i, app := range apps {
		filesystems += rules.CountFilesystems(app.Spec, app.Scale)
		if err := cmp.Or(app.Validate(), rules.AnnotateError("application", app.Name, rules.CheckFilesystemCount(filesystems))); err != nil {
			return err
		}
		if _, listed := specs[app.Name]; listed {
			return invalid.Errorf("application %q: must be listed once", app.Name)
		}
		names[i], specs[app.Name] = app.Name, app.Spec
	}
	return findNeedError(names, func(name string) (spec *state.Spec, found bool) {
		spec, found = specs[name]
		return spec, found
	})
}

func cloneInput(input rules.Input) rules.Input {
	input.Spec, input.Exposure = input.Spec.Clone(), input.Exposure.Clone()
	return input
}

// AddApplication records a new application. It fails with AlreadyExists if one of that
// name is alive. If the removal of one is pending, that is cancelled, and it keeps its UID
// and data. If one is further on, the new one waits for it to go, and inherits nothing.
// The applications that it needs must have been added first.
func (s *Store) AddApplication(ctx context.Context, app Application) (state.Ref, error) {
	if err := app.Validate(); err != nil {
		return state.Ref{}, err
	}
	uid, input := state.NewUID(), cloneInput(rules.Input(app))
	if err := s.session.Write(ctx, func() (err error) {
		if err = s.checkNeeds(input); err == nil {
			uid, err = getApps(s).Create(uid, input)
		}
		if err != nil {
			return err
		}
		return getApps(s).FinishEdits(input.Name)
	}); err != nil {
		return state.Ref{}, err
	}
	return state.Ref{UID: uid, Name: app.Name}, nil
}

// SetSpec changes what an application's units run. To change a part of the spec, and
// keep what others have written meanwhile, use [Store.Update].
//
// Needs that are unknown or make a cycle are a [NeedError]. Once the units provisioner
// holds the application, a new spec is recorded at once but kept from the provisioners
// until each job that it needs has succeeded, each need that it adds is active, and each
// need that is being changed has reached its desired spec. Of the exposure, only what
// narrows it applies sooner. The old units run meanwhile: see [ApplicationStatus.Pending]. Before the hold, a spec
// is kept back only for a job that is to run again.
//
// The write that sets a spec or a scale also makes the records of the units' storage,
// with names like "web/data/0". A change to an entry of Spec.Storage has these
// effects, by whichever call it is made:
//
//   - A larger size grows the storage in place, once any rollout is complete or the unit
//     is failing. If it cannot grow in use, the units are stopped for that, one at a time.
//   - A smaller size, or another provider, attributes or VolumeBacked, is NotSupported
//     once any unit's storage is made, and nothing is written. Before that, each unit
//     gets a new record, after any create that had begun is cleaned up.
//   - Import follows that rule for each unit by itself. Dropping an ID, or naming the
//     one that the unit has, is allowed.
//   - ReadOnly is NotSupported while any unit's storage is attached. Scale to 0 first.
//   - OnRemove applies to every living record, also those of units that were scaled
//     away.
//   - If the entry is taken out, each record is removed as OnRemove says, once the rollout
//     is complete and no unit can be using it. An entry that is put back before then keeps its data.
func (s *Store) SetSpec(ctx context.Context, app state.Ref, spec state.Spec) error {
	own := spec.Clone()
	return s.editInput(ctx, app, own.Validate(), func(input *rules.Input) { input.Spec = own })
}

// Scale changes how many units an application has. Scale 0 keeps its service and its
// storage.
func (s *Store) Scale(ctx context.Context, app state.Ref, scale int) error {
	return s.editInput(ctx, app, state.ValidateScale(scale), func(input *rules.Input) { input.Scale = scale })
}

// Expose replaces an application's exposure.
func (s *Store) Expose(ctx context.Context, app state.Ref, exposure state.Exposure) error {
	own := exposure.Clone()
	return s.editInput(ctx, app, own.Validate(), func(input *rules.Input) { input.Exposure = own })
}

// Unexpose makes an application unreachable from outside.
func (s *Store) Unexpose(ctx context.Context, app state.Ref) error {
	return s.editInput(ctx, app, nil, func(input *rules.Input) { input.Exposure = nil })
}

// RemoveApplication starts to remove an application. It is then dying, and dead once
// its last hold is lifted. Its record goes with the last of its storage; see
// [Store.WaitRemoved]. It succeeds if the application is already going or gone, and is
// NotValid while another's desired spec needs it.
//
// While a resource needs it, or an older revision of another application, the removal is pending:
// its exposure closes, its units keep running, and adding it again cancels the removal.
func (s *Store) RemoveApplication(ctx context.Context, app state.Ref) error {
	if err := app.UID.Validate(); err != nil {
		return rules.AnnotateError("application", app.Name, err)
	}
	return s.writeTraced(ctx, s.session, func() error {
		if err := getApps(s).RemoveRef(app, s.checkUnneeded); err != nil {
			return err
		}
		return getApps(s).FinishEdits()
	})
}

// SetApplications makes apps the model's applications in one write: by name, it
// adds the new ones, changes those that differ and removes all others. If any of
// this is refused, nothing changes.
func (s *Store) SetApplications(ctx context.Context, apps []Application) error {
	inputs, err := toInputs(apps)
	if err != nil {
		return err
	}
	return s.writeTraced(ctx, s.session, func() error {
		return getApps(s).SetAll(inputs, func(_ string, refusal error) error { return refusal })
	})
}

// toInputs validates apps, and returns deep copies.
func toInputs(apps []Application) ([]rules.Input, error) {
	if err := ValidateApplications(apps); err != nil {
		return nil, err
	}
	inputs := make([]rules.Input, len(apps))
	for i, app := range apps {
		inputs[i] = cloneInput(rules.Input(app))
	}
	return inputs, nil
}

// Declared reports whether the model has applications, or [Store.SetApplications] has
// said that it is to have none. A new model has neither.
func (s *Store) Declared(ctx context.Context) (declared bool, err error) {
	err = s.session.Read(ctx, func() { declared = getApps(s).Len() > 0 || getTables(s).Roots.GetRoot().Emptied })
	return declared, err
}
