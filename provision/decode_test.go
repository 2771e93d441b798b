package provision_test

import (
	"context"
	"log/slog"
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/boltstore"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
)

// The type of the field Size differs between two versions of a host.
type (
	textValue   struct{ Region, Size string }
	numberValue struct {
		Region string
		Size   int
	}
)

// recordingDriver records each pass, and reports a fixed Observed.
type recordingDriver[S, O any] struct {
	observed         O
	ensured, deleted []provision.Pass[S, O]
}

func (d *recordingDriver[S, O]) Ensure(_ context.Context, p *provision.Pass[S, O]) error {
	d.ensured, p.Observed = append(d.ensured, *p), d.observed
	return nil
}

func (d *recordingDriver[S, O]) Delete(_ context.Context, p *provision.Pass[S, O]) (bool, error) {
	d.deleted = append(d.deleted, *p)
	return true, nil
}

// hostVersion is one run of a host on a state file.
type hostVersion[S, O any] struct {
	*store.Table[S, O]
	*recordingDriver[S, O]
	t    *testing.T
	stop func()
}

func startHostVersion[S, O any](t *testing.T, path string, observed O) hostVersion[S, O] {
	st, err := boltstore.Open(path, store.Config{})
	require.NoError(t, err)
	table, err := store.Resources[S, O](st, "disk")
	require.NoError(t, err)
	driver := &recordingDriver[S, O]{observed: observed}
	p, err := provision.New(provision.Config[S, O]{Name: "disks", State: table, Driver: driver, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	synctest.Wait()
	return hostVersion[S, O]{table, driver, t, func() {
		require.NoError(t, worker.Stop(p))
		require.NoError(t, st.Close())
	}}
}

func (h hostVersion[S, O]) put(name string, spec S) state.Ref {
	ref, err := h.Put(h.t.Context(), store.Resource[S]{Name: name, Spec: spec})
	require.NoError(h.t, err)
	synctest.Wait()
	return ref
}

func (h hostVersion[S, O]) getStatus(index int) state.Status {
	statuses, err := h.List(h.t.Context())
	require.NoError(h.t, err)
	return statuses[index].Status
}

var oldValue, newValue = textValue{"north", "1GiB"}, numberValue{"north", 1}

// testUndecodableRecords stores two records with textValue, and reopens them with S and O.
func testUndecodableRecords[S, O any](t *testing.T, spec S, observed O, expectedCause string) (deleted provision.Pass[S, O]) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "state.db")
		first := startHostVersion[textValue](t, path, oldValue)
		kept, removed := first.put("a", oldValue), first.put("b", oldValue)
		first.stop()

		second := startHostVersion[S](t, path, observed)
		require.Equal(t, state.StatusError, second.getStatus(0).Value)
		require.Contains(t, second.getStatus(0).Message, expectedCause)
		require.Contains(t, second.getStatus(0).Message, "Size")
		require.Empty(t, second.ensured)
		require.NoError(t, second.Remove(t.Context(), removed))
		synctest.Sleep(provision.SettleTime(second.recordingDriver))
		_, found, err := second.Get(t.Context(), removed)
		require.NoError(t, err)
		require.False(t, found)
		deleted = second.deleted[0]
		second.stop()

		rolledBack := startHostVersion[textValue](t, path, oldValue)
		synctest.Sleep(provision.SettleTime(rolledBack.recordingDriver))
		require.Equal(t, oldValue, rolledBack.ensured[0].Observed, "the error's report keeps the stored Observed")
		rolledBack.stop()

		third := startHostVersion[S](t, path, observed)
		defer third.stop()
		third.put("a", spec)
		require.Equal(t, state.StatusActive, third.getStatus(0).Value)
		stored, _, err := third.Get(t.Context(), kept)
		require.NoError(t, err)
		require.Equal(t, observed, stored.Report.Observed)
	})
	return deleted
}

func TestUndecodableSpecIsAnErrorUntilItIsPutOrRemoved(t *testing.T) {
	deleted := testUndecodableRecords(t, newValue, oldValue, "the stored spec does not decode")
	require.Equal(t, numberValue{Region: "north"}, deleted.Spec)
	require.Error(t, deleted.DecodeError.Spec)
}

func TestUndecodableObservedIsAnErrorUntilItIsPutOrRemoved(t *testing.T) {
	deleted := testUndecodableRecords(t, oldValue, newValue, "the stored Observed does not decode")
	require.Equal(t, numberValue{Region: "north"}, deleted.Observed)
}

func TestUndecodableSpecAndObservedAreRepairedByOnePut(t *testing.T) {
	testUndecodableRecords(t, newValue, newValue, "the stored spec does not decode")
}
