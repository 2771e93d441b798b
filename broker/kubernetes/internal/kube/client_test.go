package kube

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/features"
	featuretesting "k8s.io/client-go/features/testing"
	"k8s.io/client-go/rest"
)

// newSecretKind returns a Kind that sends its requests to handler, with the settings of config.
func newSecretKind(t *testing.T, config rest.Config, handler http.HandlerFunc) *Kind[*corev1.Secret] {
	server := httptest.NewTestServer(t, handler)
	config.Transport, config.Host = server.Client().Transport, "http://cluster.test"
	cluster, err := NewCluster(Config{Rest: &config, Namespace: "shop", Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() {
		cluster.Kill()
		assert.NoError(t, cluster.Wait())
	})
	return NewKind[*corev1.Secret](cluster, Resource{Kind: corev1.SchemeGroupVersion.WithKind("Secret"), Plural: "secrets"})
}

func TestInformerIsReadyOnlyAfterAListRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		secrets := newSecretKind(t, rest.Config{}, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			if !r.URL.Query().Has("watch") {
				_, _ = io.WriteString(w, `{"metadata": {"resourceVersion": "7"}, "items": [{"metadata": {"name": "listed"}}]}`)
				return
			}
			assert.False(t, r.URL.Query().Has("sendInitialEvents"))
			assert.Equal(t, "7", r.URL.Query().Get("resourceVersion"))
			// Otherwise net/http drains a watch's body when it is closed. That waits for a mutex of the blocked
			// read, which stops the bubble's clock, so the drain never times out.
			w.Header().Set("Connection", "close")
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		})
		require.NoError(t, secrets.Ready(t.Context()))
		_, found := secrets.Cached("listed")
		require.True(t, found)
	})
}

func TestManagedFieldsAreReadEvenIfTheHostDropsThem(t *testing.T) {
	featuretesting.SetFeatureDuringTest(t, features.ManagedFieldsOptOutClient, true)
	config := rest.Config{ContentConfig: rest.ContentConfig{DropManagedFields: true}}
	secrets := newSecretKind(t, config, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"apiVersion": "v1", "kind": "Secret", "metadata": {"managedFields": [{"manager": "other"}]}}`)
	})
	secret, _, err := secrets.Get(t.Context(), "web")
	require.NoError(t, err)
	require.Len(t, secret.ManagedFields, 1)
}
