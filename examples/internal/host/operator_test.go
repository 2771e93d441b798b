package host

import (
	"log/slog"
	"net"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/examples/internal/host/datadir"
	"github.com/chandler-go/chandler/examples/internal/host/modelagent"
	"github.com/chandler-go/chandler/examples/internal/login"
	"github.com/chandler-go/chandler/state"
)

func TestLoginCountsOnlyForACurrentAgent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, s := t.Context(), newStore(t)
		op := &operator{records: s}
		advertise := func(address string) {
			require.NoError(t, s.SetOperatorInfo(ctx, state.OperatorInfo{APIAddresses: []string{address}, Version: modelagent.Version}))
		}
		logIn := func(password state.Secret, address string) {
			require.NoError(t, s.ModelOperator().AddPassword(ctx, password))
			_, err := op.onLogin(ctx, loginCall{Request: login.Request{Addresses: []string{address}}, user: s.Model().Tag().String(), password: password})
			require.NoError(t, err)
		}
		authenticated := func() bool {
			status, err := op.getStatus(ctx)
			require.NoError(t, err)
			return status.Authenticated
		}
		old, next := state.NewSecret("the old password"), state.NewSecret("the new password")

		advertise("a:1")
		assert.False(t, authenticated())
		logIn(old, "a:1")
		assert.True(t, authenticated())
		synctest.Sleep(loginValidity)
		assert.False(t, authenticated(), "the agent has stopped logging in")

		logIn(old, "a:1")
		advertise("b:1")
		logIn(old, "a:1")
		assert.False(t, authenticated(), "the agent has the old addresses")

		logIn(old, "b:1")
		require.NoError(t, s.ModelOperator().AddPassword(ctx, next))
		record, _, err := s.ModelOperator().ModelOperator(ctx)
		require.NoError(t, err)
		require.NoError(t, s.ModelOperator().KeepOnlyPassword(ctx, next, record.PasswordRevision))
		assert.False(t, authenticated(), "the agent has the old password")
		logIn(next, "b:1")
		assert.True(t, authenticated())
	})
}

func TestCloudMayRunNoAgent(t *testing.T) {
	h := newHost(datadir.Directory{Store: newStore(t), Path: t.TempDir()}, nil, nil, slog.New(slog.DiscardHandler))
	require.NoError(t, h.openAPIUnlessDiskIsFull(t.Context(), nil))
	require.NoError(t, h.api.listener.Close())
	assert.Nil(t, h.operator)
	assert.Equal(t, loopback, h.api.listener.Addr().(*net.TCPAddr).AddrPort().Addr())
}

func TestAddressWithNoPortGetsTheAPIs(t *testing.T) {
	assert.Equal(t, []string{"host.example:7", "10.0.0.1:7", "[::1]:7", "[::1]:8", "host.example:8"},
		AddDefaultPort([]string{"host.example", "10.0.0.1", "::1", "[::1]:8", "host.example:8"}, 7))
	for _, bad := range []string{"", ":7", "a b", "https://host.example", "host.example:0", "host.example:65536"} {
		assert.ErrorContains(t, ValidateAddresses([]string{"good", bad}), `"`+bad+`": must be`)
	}
}
