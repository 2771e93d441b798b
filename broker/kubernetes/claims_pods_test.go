package kubernetes_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
)

// servedFile reads a file that a pod serves, on a new connection.
func servedFile(ctx context.Context, address, name string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/"+name, nil)
	if err != nil {
		return "", err
	}
	client := clientUntil(ctx)
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s", request.URL, response.Status)
	}
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

// diarist adds an application whose units each add a line of their own to a file
// in their storage when they start, and serve it.
func (r claimRig) diarist(name string, scale int, data state.StorageSpec) state.Ref {
	r.t.Helper()
	r.NodeIP()
	return r.add(store.Application{Name: name, Scale: scale, Spec: &state.Spec{
		Image: r.Image(), Ports: []state.Port{{Number: 8080}}, Storage: map[string]state.StorageSpec{"data": data},
		Command: []string{"sh", "-c", `echo "$CHANDLER_UNIT" >>"$STORAGE_DATA/starts"; exec httpd -f -p "$PORT" -h "$STORAGE_DATA"`},
	}})
}

// starts waits until the units serve these files, by ordinal.
func (r claimRig) starts(app state.Ref, want ...string) {
	r.t.Helper()
	r.Eventually(func(c *assert.CollectT) {
		var got []string
		for _, unit := range r.status(app).Workload.Report.Units {
			require.Equal(c, state.StatusRunning, unit.Status.Value, unit.Status.Message)
			text, err := servedFile(r.t.Context(), net.JoinHostPort(unit.Address, "8080"), "starts")
			require.NoError(c, err)
			got = append(got, text)
		}
		assert.Equal(c, want, got)
	})
}

func TestDataInAClaimOutlivesItsPods(t *testing.T) {
	t.Parallel()
	r := newClaimRig(t, 2)
	r.run(0)
	app := r.diarist("db", 2, r.data(state.Destroy))
	r.starts(app, "db/0\n", "db/1\n")

	require.NoError(t, r.Admin.CoreV1().Pods(r.Namespace).Delete(t.Context(), "db-0", metav1.DeleteOptions{}))
	r.starts(app, "db/0\ndb/0\n", "db/1\n")

	require.NoError(t, r.store.Scale(t.Context(), app, 0))
	r.starts(app)
	r.record(app, 1, state.StatusDetached, "")
	require.NoError(t, r.store.Scale(t.Context(), app, 2))
	r.starts(app, "db/0\ndb/0\ndb/0\n", "db/1\ndb/1\n")

	r.remove(app)
	assert.Empty(t, r.names(t))
}

func TestKeptDataReachesThePodsOfAnotherApplication(t *testing.T) {
	t.Parallel()
	r := newClaimRig(t, 1)
	r.allow("", "persistentvolumes", "get", "patch")
	r.run(0)
	first := r.diarist("first", 1, r.data(state.Keep))
	r.starts(first, "first/0\n")
	r.remove(first)

	kept, err := r.store.ReleasedStorage(t.Context())
	require.NoError(t, err)
	require.Len(t, kept, 1)
	assert.Empty(t, r.claim(kept[0].Info.ProviderID).Labels)

	second := r.diarist("second", 1, r.data(state.Destroy, kept[0].Info.ProviderID))
	r.starts(second, "first/0\nsecond/0\n")
	r.leaves(r.record(second, 0, state.StatusAttached, "").Info.ProviderID)
	kept, err = r.store.ReleasedStorage(t.Context())
	require.NoError(t, err)
	assert.Empty(t, kept)
}

func TestClaimIsDestroyedOnlyOnceItsPodsAreScaledAway(t *testing.T) {
	t.Parallel()
	r := newClaimRig(t, 3)
	r.run(0)
	app := r.diarist("db", 2, r.data(state.Keep))
	r.starts(app, "db/0\n", "db/1\n")
	stays, goes := r.record(app, 0, state.StatusAttached, ""), r.record(app, 1, state.StatusAttached, "")

	gone, err := r.source().Destroy(t.Context(), storage.Item{Ref: goes.Ref, Scope: goes.Scope, Slot: goes.Slot, Request: goes.Request, Info: *goes.Info})
	require.NoError(t, err)
	require.False(t, gone)
	require.Nil(t, r.claim(goes.Info.ProviderID).DeletionTimestamp)

	require.NoError(t, r.store.Scale(t.Context(), app, 1))
	r.record(app, 1, state.StatusDetached, "")
	require.NoError(t, r.store.RemoveStorage(t.Context(), goes.Ref, state.Destroy))
	require.NoError(t, r.store.WaitRemoved(r.patient(), goes.Ref))
	assert.Equal(t, []string{claimNameOf(stays.Info.ProviderID)}, r.names(t))

	require.NoError(t, r.store.Scale(t.Context(), app, 2))
	r.starts(app, "db/0\n", "db/1\n")
}
