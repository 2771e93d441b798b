package programs

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/boltstore"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/introspect"
	"github.com/chandler-go/chandler/worker/reconcile"
)

func TestStateFileOutlivesItsHost(t *testing.T) {
	withRecords(t, func(t *testing.T, h *fakeHost) {
		ctx, path := within(t, time.Hour), filepath.Join(t.TempDir(), "state.db")
		config := store.Config{Model: state.Model{Name: "shop"}}
		h.records = must(boltstore.Open(path, config))
		h.start()
		spec := webSpec()
		spec.SecretEnv = map[string]state.Secret{"TOKEN": state.NewSecret("hunter2")}
		web := h.add("web", spec, 3)
		h.live(web)
		_, err := boltstore.Open(path, config)
		require.ErrorIs(t, err, boltstore.ErrLocked)
		require.NoError(t, worker.Stop(h.supervisor))
		require.NoError(t, h.records.Close())
		require.ErrorIs(t, h.records.Scale(ctx, web, 1), store.ErrClosed)

		_, err = boltstore.Open(path, store.Config{Model: state.Model{Name: "other"}})
		require.ErrorIs(t, err, errors.NotValid)
		h.records, h.cloud = must(boltstore.Open(path, config)), brokertest.NewFake()
		t.Cleanup(func() { require.NoError(t, h.records.Close()) })
		h.start()
		require.NoError(t, introspect.WaitIdle(ctx, h.supervisor))
		h.live(web)
		require.Len(t, h.cloud.Inspect("web").Status.Units, 3)
		token := h.cloud.Inspect("web").Workload.Spec.SecretEnv["TOKEN"]
		require.Equal(t, "hunter2", token.Reveal())
		require.Equal(t, `"[redacted]"`, string(must(json.Marshal(token))))
	})
}

func TestEmptyStateFileIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.db")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	_, err := boltstore.Open(path, store.Config{})
	require.ErrorIs(t, err, errors.NotValid)
}

func TestStoreEditsAndTheirErrors(t *testing.T) {
	withHost(t, func(t *testing.T, h *fakeHost) {
		ctx, st := t.Context(), h.records
		require.Equal(t, "default", st.Model().Name)
		changed := make(chan state.Ref, 1000)
		keep(t, worker.Go(func(ctx context.Context) error {
			return st.WatchApplications(ctx, reconcile.NewSink(reconcile.SinkFuncs[state.Ref]{Changed: func(app state.Ref) { changed <- app }}))
		}))
		pass(time.Second)
		require.NoError(t, st.SetApplications(ctx, []store.Application{{Name: "web", Spec: webSpec(), Scale: 1}}))
		web := found(st.FindApplication(ctx, "web"))
		require.Equal(t, web, <-changed)
		h.live(web)

		_, err := st.AddApplication(ctx, store.Application{Name: "web"})
		require.ErrorIs(t, err, errors.AlreadyExists)
		require.ErrorIs(t, st.SetApplications(ctx, []store.Application{{Name: "web2"}, {Name: "web-2"}}), errors.NotValid)
		require.Len(t, must(st.Applications(ctx)), 1)
		require.ErrorIs(t, st.Scale(ctx, web, 10_001), errors.NotValid)
		require.ErrorIs(t, st.Scale(ctx, state.Ref{Name: "web"}, 1), errors.NotValid)
		require.ErrorIs(t, st.Scale(ctx, state.Ref{Name: "web", UID: state.NewUID()}, 1), errors.NotFound)

		require.NoError(t, worker.Stop(h.supervisor))
		require.NoError(t, st.RemoveApplication(ctx, web))
		require.Equal(t, state.Dying, h.status(web).Life)
		require.ErrorIs(t, st.SetSpec(ctx, web, *webSpec()), state.ErrNotAlive)
		require.NoError(t, st.ForceHoldOff(ctx, web, "units"))
		require.NoError(t, st.WaitRemoved(within(t, time.Second), web))
		require.Equal(t, []string{"web"}, h.cloud.Applications(), "what it made stays")
	})
}
