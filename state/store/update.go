package store

import (
	"cmp"
	"context"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/rules"
)

const errConflict = errors.ConstError("the record has changed")

// Update reads an application, lets edit change the copy, and writes that, unless someone
// else has changed the application meanwhile. It then starts again, so edit may be called
// more than once. If edit fails, nothing is written and its error is returned.
//
//	err := s.Update(ctx, web, func(app *store.Application) error {
//		app.Spec.Image = "web:2"
//		return nil
//	})
func (s *Store) Update(ctx context.Context, app state.Ref, edit func(*Application) error) error {
	for {
		var row *rules.Application
		var err error
		if readErr := s.session.Read(ctx, func() { row, err = getApps(s).GetAlive(app) }); readErr != nil || err != nil {
			return cmp.Or(readErr, err)
		}
		edited := Application(cloneInput(row.ToInput()))
		if err := edit(&edited); err != nil {
			return err
		}
		if edited.Name != app.Name {
			return invalid.Errorf("application %q: name cannot change", app.Name)
		}
		input := cloneInput(rules.Input(edited))
		if err := Application(input).Validate(); err != nil {
			return err
		}
		err = s.writeApplication(ctx, app, func(latest *rules.Application) error {
			if !latest.Desired().Equal(row.Desired()) || !latest.DesiredExposure().Equal(row.DesiredExposure()) {
				return errConflict
			}
			return s.applyInput(latest, input)
		})
		if !errors.Is(err, errConflict) {
			return err
		}
	}
}

// editInput edits a living application, unless the new value has a validationErr.
func (s *Store) editInput(ctx context.Context, app state.Ref, validationErr error, edit func(*rules.Input)) error {
	if validationErr != nil {
		return rules.AnnotateError("application", app.Name, validationErr)
	}
	return s.writeApplication(ctx, app, func(row *rules.Application) error {
		input := row.ToInput()
		edit(&input)
		return s.applyInput(row, input)
	})
}

// writeApplication passes the row of a living application to change, in one write.
func (s *Store) writeApplication(ctx context.Context, app state.Ref, change func(*rules.Application) error) error {
	return s.writeTraced(ctx, s.session, func() error {
		row, err := getApps(s).GetAlive(app)
		if err != nil {
			return err
		}
		return change(row)
	})
}

func (s *Store) applyInput(row *rules.Application, input rules.Input) error {
	if input.Spec != row.Desired().Spec {
		if err := s.checkNeeds(input); err != nil {
			return err
		}
	}
	if err := getApps(s).Update(row, input); err != nil {
		return err
	}
	return getApps(s).FinishEdits(input.Name)
}

// RestartVariable counts an application's restarts, in the environment of its units. It is
// what makes any broker replace them, and is not set before the first.
const RestartVariable = rules.RestartVariable

// Restart replaces an application's units, in the same way as for a new spec, but
// keeps the spec that they have. A job runs again. It is NotValid for an application
// that is paused.
func (s *Store) Restart(ctx context.Context, app state.Ref) error {
	return s.writeApplication(ctx, app, getApps(s).Restart)
}

// Pause makes the provisioners leave an application as it is, and only report it.
// Edits are recorded but wait for [Store.Resume], and changes that others make in the
// cloud are not undone. If the units end because the host restarts, they start again
// with the spec that they had.
//
// ref may also be that of a resource, whose driver is then called only to confirm an unchanged
// spec after a restart or a failure. A pause covers all that the record owns. Removal is never
// paused, and nor is Retain, or whatever closes or narrows an exposure.
func (s *Store) Pause(ctx context.Context, ref state.Ref) error {
	return s.writeEither(ctx, ref, getApps(s).Pause, getResources(s).Pause)
}

// Resume undoes [Store.Pause]. The provisioners act at once, and [Store.WaitLive] waits
// until they have looked for drift.
func (s *Store) Resume(ctx context.Context, ref state.Ref) error {
	return s.writeEither(ctx, ref, getApps(s).Resume, getResources(s).Resume)
}

// writeEither passes the row of a living application or resource to one of the functions, in one write.
func (s *Store) writeEither(ctx context.Context, ref state.Ref, changeApp func(*rules.Application) error, changeResource func(*rules.Resource)) error {
	return s.writeTraced(ctx, s.session, func() error {
		if r := getResources(s).Get(ref.UID); r != nil {
			row, err := getResources(s).In(r.Kind).GetAlive(ref)
			if err == nil {
				changeResource(row)
			}
			return err
		}
		row, err := getApps(s).GetAlive(ref)
		if err != nil {
			return err
		}
		return changeApp(row)
	})
}
