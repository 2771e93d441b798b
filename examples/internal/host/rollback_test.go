package host

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/examples/internal/host/datadir"
)

func TestRollbackStopsTheReplicasUntilOneAcceptsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := startTwoReplicas(t)
		rollBack := a.db.Save()
		a.edit(modelWithScale(2))
		rollBack()
		synctest.Sleep(failoverDelay)
		for _, r := range []*testReplica{a, b} {
			status := requireStatus(t, r.host)
			require.False(t, status.Leader)
			require.Regexp(t, "^the database was rolled back: .* with the accept-rollback command$", status.NotReady)
		}

		for _, expected := range []string{"accepted the rollback", "no pending rollback"} {
			response := httptest.NewRecorder()
			b.NewOwnerHandler().ServeHTTP(response, httptest.NewRequest(http.MethodPost, "/"+datadir.AcceptRollbackCommand, nil))
			require.Equal(t, http.StatusOK, response.Code)
			require.Contains(t, response.Body.String(), expected)
		}
		synctest.Sleep(failoverDelay)
		require.Empty(t, requireStatus(t, a.host).NotReady)
		require.NotEmpty(t, requireStatus(t, b.host).LeaderName)
	})
}
