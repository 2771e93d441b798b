package host

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/examples/internal/host/datadir"
)

func TestOwnersCommandWaitsForALeaderToMakeTheCA(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, r := t.Context(), newTestReplica(t, "a", modelWithScale(1))
		r.start()
		h := newHost(r.Directory, nil, nil, r.logger)
		require.NoError(t, h.openAPI(ctx, &Agent{Listen: netip.AddrPortFrom(loopback, 0)}))
		require.NoError(t, h.api.listener.Close())

		_, err := datadir.WaitForContact(ctx, r.directory)
		require.ErrorContains(t, err, "once a replica leads")

		ca, err := datadir.EnsureCA(ctx, r.directory, r.Store)
		require.NoError(t, err)
		time.AfterFunc(5*time.Second, func() { assert.NoError(t, h.api.writeContact(ca)) })
		c, err := datadir.WaitForContact(ctx, r.directory)
		require.NoError(t, err)
		assert.Equal(t, ca.Cert(), c.CACert)
	})
}
