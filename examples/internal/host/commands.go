package host

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/examples/internal/login"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// listCommandHandlers returns the host's side of its owner's commands.
func (h *host) listCommandHandlers() map[login.Route]commandHandler {
	return map[login.Route]commandHandler{
		login.Plan: h.onPlan, login.Confirm: h.onConfirm, login.Status: h.onStatus, login.Logs: h.onLogs,
		login.Pause:   h.onApplication(h.pause),
		login.Resume:  h.onApplication(h.resume),
		login.Restart: h.onApplication(h.restart),
		login.Rotate:  h.onRotate, login.Advertise: h.onAdvertise,
	}
}

// onApplication answers with what act says that it has done to the application that is named.
func (h *host) onApplication(act func(context.Context, store.ApplicationStatus) (string, error)) commandHandler {
	return func(ctx context.Context, request login.Request, output io.Writer) error {
		app, err := h.findApplication(ctx, request.Application)
		if err != nil {
			return err
		}
		done, err := act(ctx, app)
		if err == nil {
			_, err = fmt.Fprintf(output, "%s: %s\n", app.Ref.Name, done)
		}
		return err
	}
}

func (h *host) pause(ctx context.Context, app store.ApplicationStatus) (string, error) {
	done := "paused; edits wait until it is resumed"
	if app.Workload.Paused {
		done = "already paused"
	}
	return done, h.Store.Pause(ctx, app.Ref)
}

func (h *host) resume(ctx context.Context, app store.ApplicationStatus) (string, error) {
	done := "resumed"
	if !app.Workload.Paused {
		done = "not paused"
	}
	return done, h.Store.Resume(ctx, app.Ref)
}

func (h *host) restart(ctx context.Context, app store.ApplicationStatus) (string, error) {
	done := "its units will be replaced"
	switch w := app.Workload; {
	case w.Spec == nil || w.Scale == 0:
		done = "it has no units to restart"
	case w.Spec.Job:
		done = "the job will run again"
	}
	if err := h.Store.Restart(ctx, app.Ref); err != nil {
		return "", err
	}
	h.out.Printf("%s: restart requested", app.Ref.Name)
	return done, nil
}

// findApplication returns the living application of a name, or else one that is being removed.
func (h *host) findApplication(ctx context.Context, name string) (store.ApplicationStatus, error) {
	ref, found, err := h.Store.FindApplication(ctx, name)
	if err != nil {
		return store.ApplicationStatus{}, err
	}
	if found {
		if app, found, err := h.Store.Application(ctx, ref); found || err != nil {
			return app, err
		}
	}
	apps, err := h.Store.Applications(ctx)
	if err != nil {
		return store.ApplicationStatus{}, err
	}
	var names []string
	for _, app := range apps {
		if app.Ref.Name == name {
			return app, nil
		} else if app.Life == state.Alive {
			names = append(names, app.Ref.Name)
		}
	}
	return store.ApplicationStatus{}, fmt.Errorf("model %q has no application %q; %s", h.Store.Model().Name, name, describeNearestNames(name, names))
}

// describeNearestNames lists the sorted names or, if they are many, those that sort next to one.
func describeNearestNames(name string, names []string) string {
	const shown = 6
	switch {
	case len(names) == 0:
		return "it has none"
	case len(names) <= shown:
		return "it has " + strings.Join(names, ", ")
	}
	at, _ := slices.BinarySearch(names, name)
	first := max(0, min(at-shown/2, len(names)-shown))
	return "the nearest names are " + strings.Join(names[first:first+shown], ", ")
}

const errNoAgent = errors.ConstError("this host runs no agent")

func (h *host) onRotate(ctx context.Context, _ login.Request, output io.Writer) error {
	if h.operator == nil {
		return errNoAgent
	}
	err := h.Store.RotateOperatorPassword(ctx)
	if err == nil {
		_, err = fmt.Fprintln(output, "the agent will get a new password")
	}
	return err
}

func (h *host) onAdvertise(ctx context.Context, request login.Request, output io.Writer) error {
	if h.operator == nil {
		return errNoAgent
	}
	addresses, err := h.operator.advertise(ctx, request.Addresses)
	if err == nil {
		_, err = fmt.Fprintln(output, "the agent will log in at", strings.Join(addresses, ", "))
	}
	return err
}
