package crdstate_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/crdstate"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// A real API server takes minutes to end a watch or to compact its history, so this one is scripted.
func TestWatchPagesResumesAndListsAgainAfterExpiry(t *testing.T) {
	formatObject := func(name, version string) string {
		return fmt.Sprintf(`{"apiVersion": "example.test/v1", "kind": "Widget", "metadata": {"name": %q, "uid": %[1]q, "resourceVersion": %q}}`, name, version)
	}
	formatList := func(metadata, item string) string {
		return fmt.Sprintf(`{"apiVersion": "example.test/v1", "kind": "WidgetList", "metadata": {%s}, "items": [%s]}`, metadata, item)
	}
	formatEvent := func(kind, object string) string { return fmt.Sprintf(`{"type": %q, "object": %s}`, kind, object) }
	script := []struct {
		query, response string
		duration        time.Duration
	}{
		{"limit=250", formatList(`"continue": "page2"`, formatObject("a", "1")), 0},
		{"continue=page2", formatList(`"resourceVersion": "2"`, formatObject("b", "2")), 0},
		{"resourceVersion=2", formatEvent("ADDED", formatObject("c", "3")) + formatEvent("BOOKMARK", formatObject("", "4")), 5 * time.Minute},
		{"resourceVersion=4", "", time.Hour}, // The connection is lost without a reset.
		{"resourceVersion=4", formatEvent("ERROR", `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "Expired", "code": 410}`), 0},
		{"limit=250", formatList(`"resourceVersion": "9"`, formatObject("c", "3")), 0},
		{"resourceVersion=9", "", 0},
	}
	synctest.Test(t, func(t *testing.T) {
		server := httptest.NewTestServer(t, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			step := script[0]
			script = script[1:]
			assert.Contains(t, request.URL.RawQuery, step.query)
			w.Header().Set("Content-Type", "application/json")
			// Otherwise net/http drains a watch's body when it is closed. That waits for a mutex of the blocked
			// read, which stops the bubble's clock, so the drain never times out.
			w.Header().Set("Connection", "close")
			fmt.Fprint(w, step.response)
			assert.NoError(t, http.NewResponseController(w).Flush())
			select {
			case <-time.After(step.duration):
			case <-request.Context().Done():
			}
		}))
		client, err := dynamic.NewForConfigAndClient(&rest.Config{Host: "http://cluster.test", QPS: -1}, server.Client())
		require.NoError(t, err)
		config := makeOfflineConfig()
		config.Client = client
		s, err := crdstate.New[widgetSpec, widgetStatus](config)
		require.NoError(t, err)

		var events []string
		err = s.Watch(t.Context(), reconcile.NewSink(reconcile.SinkFuncs[state.Ref]{
			Listed:  func(ref state.Ref) { events = append(events, "listed "+ref.Name) },
			Changed: func(ref state.Ref) { events = append(events, "changed "+ref.Name) },
			Synced:  func() { events = append(events, "synced") },
		}))
		assert.ErrorContains(t, err, "cannot watch widgets.example.test: unexpected EOF")
		assert.Equal(t, []string{"listed a", "listed b", "synced", "changed c", "listed c", "synced"}, events)
	})
}
