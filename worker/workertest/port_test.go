package workertest_test

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker/workertest"
)

func TestPortHasOneListenerAtATime(t *testing.T) {
	var port workertest.Port
	for range 2 {
		_, err := port.Dial(t.Context(), "tcp", "any")
		require.ErrorContains(t, err, "nothing listens")
		listener, err := port.Listen(t.Context())
		require.NoError(t, err)
		_, err = port.Listen(t.Context())
		require.ErrorContains(t, err, "in use")
		require.NoError(t, listener.Close())
		_, err = listener.Accept()
		require.ErrorIs(t, err, net.ErrClosed)
	}
}
