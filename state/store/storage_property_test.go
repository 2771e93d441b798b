package store_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// world is a store with a host, both provisioners and a cloud, which take turns
// at random.
type world struct {
	fixture
	rt *rapid.T
	// The cloud has one workload. It acts on what it was asked in its own time.
	app     state.Ref
	asked   state.Workload
	applied state.Generation
	units   []state.Unit
}

func pick[T any](w *world, label string, from ...T) T {
	return rapid.SampledFrom(from).Draw(w.rt, label)
}

func (w *world) someSpec() *state.Spec {
	s := spec("v1")
	s.Storage = entries{}
	for _, name := range pick(w, "entries", []string{"data"}, []string{"data", "logs"}, []string{"logs"}, nil) {
		s.Storage[name] = state.StorageSpec{
			Provider: "rootfs", Size: pick(w, "size", state.MiB, state.MiB, state.MiB, state.GiB), Attributes: map[string]string{"a": "b"},
			ReadOnly: pick(w, "readOnly", false, false, false, true), OnRemove: pick(w, "onRemove", state.Keep, state.Destroy),
			Import: pick(w, "import", nil, nil, []state.ProviderID{state.ProviderID(name)}),
		}
	}
	return s
}

func (w *world) setWeb() error {
	return w.SetApplications(w.t.Context(), []store.Application{{Name: "web", Spec: w.someSpec(), Scale: pick(w, "scale", 2, 1, 0)}})
}

func (w *world) scaleWeb() error {
	web, found, err := w.FindApplication(w.t.Context(), "web")
	if !found {
		return err
	}
	return w.Scale(w.t.Context(), web, pick(w, "scale", 0, 1, 2))
}

// onItem makes a turn of a call about some record.
func (w *world) onItem(call func(state.Storage) error) func() error {
	return func() error {
		all := w.storage()
		if len(all) == 0 {
			return nil
		}
		return call(all[rapid.IntRange(0, len(all)-1).Draw(w.rt, "item")])
	}
}

// ask is the units provisioner's hold, read and call to the cloud.
func (w *world) ask() error {
	refs := w.refs()
	if len(refs) == 0 {
		return nil
	}
	if w.app != refs[0] {
		w.app, w.asked, w.applied = refs[0], state.Workload{}, 0
	}
	if w.get(w.app).Life == state.Alive {
		if err := w.Units().HoldWorkload(w.t.Context(), w.app, "units"); err != nil {
			return err
		}
	}
	if w.asked = w.get(w.app).Workload; w.asked.Life != state.Alive {
		w.asked.Scale = 0
	}
	return nil
}

// act has the cloud start each unit that can start, and begin to stop others.
func (w *world) act() error {
	if w.asked.Spec == nil {
		return nil
	}
	w.applied = w.asked.Generation
	names := slices.Sorted(maps.Keys(w.asked.Spec.Storage))
	for i := range w.units {
		u := &w.units[i]
		if u.Current = reflect.DeepEqual(u.Filesystems, unit(u.Ordinal, names...).Filesystems); !u.Current || u.Ordinal >= w.asked.Scale {
			u.Status.Value = state.StatusTerminated
		}
	}
	for ordinal := range w.asked.Scale {
		ready := 0
		for _, mount := range w.asked.Mounts {
			if mount.Ordinal == ordinal {
				ready++
			}
		}
		if ready == len(names) && !slices.ContainsFunc(w.units, func(u state.Unit) bool { return u.Ordinal == ordinal }) {
			w.units = append(w.units, unit(ordinal, names...))
		}
	}
	return nil
}

func (w *world) finishStopping() error {
	w.units = slices.DeleteFunc(w.units, func(u state.Unit) bool { return u.Status.Value == state.StatusTerminated })
	return nil
}

// report also lets go of an application whose workload is proved gone.
func (w *world) report() error {
	if w.asked.Spec == nil || !slices.Contains(w.refs(), w.app) {
		return nil
	}
	err := w.Units().ReportWorkload(w.t.Context(), w.app, state.WorkloadReport{Generation: w.asked.Generation, Applied: w.applied, Units: w.units})
	if err != nil || w.asked.Life == state.Alive || len(w.units) > 0 {
		return err
	}
	return w.Units().LiftWorkloadHold(w.t.Context(), w.app, "units")
}

func (w *world) runUnits() error {
	for _, turn := range []func() error{w.ask, w.act, w.report} {
		if err := turn(); err != nil {
			return err
		}
	}
	return nil
}

func (w *world) runStorage() error {
	w.disk.before = nil
	w.provision()
	return nil
}

func (w *world) turns() []func() error {
	ctx := w.t.Context()
	machine := func() string { return pick(w, "machine", "0", "1") }
	return []func() error{
		w.runStorage, w.runUnits, w.scaleWeb, w.setWeb, w.ask, w.act, w.report, w.finishStopping,
		w.onItem(w.step), w.onItem(w.step), w.runStorage, w.runUnits,
		func() error { return w.SetApplications(ctx, nil) },
		func() error {
			_, err := w.AddStorage(ctx, store.StorageParams{Name: "spare", Request: data(importing("data")).Storage["data"].Request(0)})
			return err
		},
		w.onItem(func(s state.Storage) error {
			return w.AttachStorage(ctx, s.Ref, store.AttachmentParams{Machine: machine()})
		}),
		w.onItem(func(s state.Storage) error { return w.DetachStorage(ctx, s.Ref, machine()) }),
		w.onItem(func(s state.Storage) error { return w.RemoveStorage(ctx, s.Ref, pick(w, "how", "", state.Destroy)) }),
		w.onItem(func(s state.Storage) error { return w.ForceHoldOff(ctx, s.Ref, "storage") }),
	}
}

// checkUnitsHaveTheirStorage takes in the units that run and those that are reported.
func (w *world) checkUnitsHaveTheirStorage() {
	units, items := slices.Clone(w.units), w.storage()
	for _, app := range w.all() {
		units = append(units, app.Workload.Report.Units...)
	}
	for _, u := range units {
		for _, filesystem := range u.Filesystems {
			name := fmt.Sprintf("web/%s/%d", filesystem.Storage, u.Ordinal)
			require.True(w.rt, slices.ContainsFunc(items, func(s state.Storage) bool {
				return s.Ref.Name == name && len(s.Attachments) == 1 && s.Attachments[0].Life == state.Alive && s.Attachments[0].Info != nil
			}), "%s is in use, and not attached", name)
		}
	}
}

// checkAllComesToRest lets everyone finish, and then removes everything.
func (w *world) checkAllComesToRest() {
	finish := func() {
		for range 4 {
			for _, turn := range []func() error{w.runStorage, w.finishStopping, w.runUnits} {
				require.NoError(w.rt, turn())
			}
		}
	}
	finish()
	for _, app := range w.all() {
		require.True(w.rt, app.Live(store.Storage), "%+v", app)
	}
	require.NoError(w.rt, w.SetApplications(w.t.Context(), nil))
	finish()
	require.Empty(w.rt, w.all())
	for _, item := range w.storage() {
		require.Equal(w.rt, "spare", item.Ref.Name)
	}
}

func TestStorageRulesHoldAfterAnyEditsWritesAndFailures(test *testing.T) {
	expected := []error{errDiskFull, errors.NotValid, errors.NotSupported, errors.NotFound, errors.AlreadyExists, state.ErrNotAlive}
	rapid.Check(test, func(t *rapid.T) {
		w := &world{fixture: newFixture(test), rt: t}
		require.NoError(t, w.setWeb())
		turns := w.turns()
		for range 25 {
			w.disk.before = nil
			if rapid.IntRange(0, 9).Draw(t, "luck") == 9 {
				w.disk.before = func([]backend.Record) error { return errDiskFull }
			}
			rows := w.ListRows()
			if err := turns[rapid.IntRange(0, len(turns)-1).Draw(t, "turn")](); err != nil {
				require.True(t, slices.ContainsFunc(expected, func(kind error) bool { return errors.Is(err, kind) }), err)
			}
			for row, was := range rows {
				now, err := json.Marshal(row)
				require.NoError(t, err)
				require.Equal(t, was, string(now), "a row was changed in place")
			}
			reopened := w.reopen()
			require.Equal(t, reopened.ListIndexes(), w.ListIndexes())
			require.Equal(t, reopened.storage(), w.storage())
			require.Equal(t, reopened.released(), w.released())
			w.checkUnitsHaveTheirStorage()
		}
		w.checkAllComesToRest()
	})
}
