package host

import (
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/examples/internal/host/datadir"
	"github.com/chandler-go/chandler/worker/introspect"
)

func readRows(t *testing.T, h *host) map[string][]introspect.Row {
	t.Helper()
	buildTables, err := h.buildTables(t.Context())
	require.NoError(t, err)
	rows := map[string][]introspect.Row{}
	for _, table := range buildTables {
		rows[table.Title] = table.Rows
		for _, row := range table.Rows {
			require.Len(t, row.Cells, len(table.Columns), table.Title)
		}
	}
	return rows
}

func TestPageShowsTheModelAndWhatDelaysARemoval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file, cloud := newModelFile(t, "applications: {web: {command: [x], scale: 2, ports: [80], expose: {port: 80}, storage: {data: {size: 1MiB}}}}"), brokertest.NewFake()
		h, _ := startHost(t, datadir.Directory{Store: newStore(t), Source: file.watch()}, cloud)
		synctest.Sleep(applyDelay)
		rows := readRows(t, h)
		assert.Equal(t, []introspect.Row{{Cells: []string{"web", "active", "2 of 2", "0", "web.public.invalid:80", ""}}}, rows["Applications"])
		assert.Len(t, rows["Units"], 2)
		assert.Len(t, rows["Storage"], 2)
		assert.Equal(t, []string{"alive", "firewall, storage, units"}, rows["Holds"][0].Cells[1:])
		assert.Contains(t, requestRoute(h, "/").Body.String(), "All is well")

		cloud.RequireFaultsFire(t)
		cloud.Inject(brokertest.Fault{Call: brokertest.DeleteExposure})
		file.write(t, "applications: {}")
		synctest.Sleep(applyDelay)
		assert.Equal(t, []string{"dying", "firewall"}, readRows(t, h)["Holds"][0].Cells[1:])
		page := requestRoute(h, "/").Body.String()
		assert.Contains(t, page, "Needs attention")
		assert.Regexp(t, `(?s)Failing keys.*/firewall.*web \(.*DeleteExposure`, page)

		response := requestRoute(h, "/metrics")
		require.Equal(t, http.StatusOK, response.Code)
		assert.Contains(t, response.Body.String(), `chandler_keys_failing{worker="/firewall"} 1`)
		problems, err := promlint.New(response.Body).Lint()
		require.NoError(t, err)
		assert.Empty(t, problems)
	})
}
