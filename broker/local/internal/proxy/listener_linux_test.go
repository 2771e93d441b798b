package proxy

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestClosedPortIsFreeWhileAForkedChildHasItsSocket(t *testing.T) {
	l, _ := listen(t)
	inherited, err := l.socket.File()
	require.NoError(t, err)
	defer func() { require.NoError(t, inherited.Close()) }()
	config := l.config
	config.Address = l.Addr()
	l.Close(t.Context())

	successor, err := Listen(config)
	require.NoError(t, err)
	successor.Close(t.Context())
}
