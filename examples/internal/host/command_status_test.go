package host

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/examples/internal/host/datadir"
	"github.com/chandler-go/chandler/examples/internal/login"
	"github.com/chandler-go/chandler/state/store"
)

func TestStatusShowsTheTreeOfResourcesButNotTheHostsOwnKinds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, _ := startHost(t, datadir.Directory{Store: newStore(t), Source: newModelFile(t, webModel).watch()}, brokertest.NewFake())
		synctest.Sleep(applyDelay)
		owner, _, err := h.Store.FindApplication(t.Context(), "web")
		require.NoError(t, err)
		for _, kind := range []string{"zone", "record", listHiddenKinds()[0]} {
			table, err := store.Resources[string, string](h.Store, kind)
			require.NoError(t, err)
			owner, err = table.Put(t.Context(), store.Resource[string]{Name: "shop", Owner: owner})
			require.NoError(t, err)
		}
		output, err := runCommand(t, h, login.Status, login.Request{})
		require.NoError(t, err)
		assert.Regexp(t, `\n\nKIND .*\nzone +shop +application web +waiting .*\n  record +shop +zone shop +waiting .*\n\nmodel `, output)
	})
}
