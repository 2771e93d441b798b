package host

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/examples/internal/host/datadir"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/statuspage"
	"github.com/chandler-go/chandler/state/store"
)

func TestResourceShowsWithItsOwner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, _ := startHost(t, datadir.Directory{Store: newStore(t), Source: newModelFile(t, webModel).watch()}, brokertest.NewFake())
		synctest.Sleep(applyDelay)
		web, _, err := h.Store.FindApplication(t.Context(), "web")
		require.NoError(t, err)
		names, err := store.Resources[string, string](h.Store, "dns")
		require.NoError(t, err)
		ref, err := names.Put(t.Context(), store.Resource[string]{Name: "<web>.test", Owner: web})
		require.NoError(t, err)
		require.NoError(t, names.Report(t.Context(), ref, state.Report[string]{Generation: 1, Status: state.Status{Value: state.StatusError, Message: "down"}}))

		status := requireStatus(t, h)
		assert.False(t, status.Converged)
		assert.Equal(t, []statuspage.Resource{{Kind: "dns", Name: "<web>.test", Condition: Condition{Status: state.StatusError, Message: "down"}}}, status.Applications["web"].Resources)
		assert.Regexp(t, `(?s)Resources.*dns.*&lt;web&gt;\.test.*error.*down`, requestRoute(h, "/").Body.String())
	})
}
