//go:build linux || darwin

package proxy

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func shortTimeout(c *Config) { c.HalfClosedTimeout = 300 * time.Millisecond }

func awaitSessions(t *testing.T, l *Listener, want int) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		l.mu.Lock()
		defer l.mu.Unlock()
		assert.Equal(c, want, len(l.sessions))
	}, 30*time.Second, time.Millisecond)
}

func TestSilentHalfClosedConnectionIsFreedAndAnOpenOneIsNot(t *testing.T) {
	for name, leave := range map[string]func(t *testing.T, client, server *net.TCPConn){
		"client closes": func(_ *testing.T, client, _ *net.TCPConn) { _ = client.Close() },
		"server closes": func(_ *testing.T, _, server *net.TCPConn) { _ = server.Close() },
		"client is reset while the server does not read": func(t *testing.T, client, _ *net.TCPConn) {
			fill(t, client)
			reset(client)
		},
		"server is reset while the client does not read": func(t *testing.T, _, server *net.TCPConn) {
			fill(t, server)
			reset(server)
		},
		"client closes its half and does not read": func(t *testing.T, client, server *net.TCPConn) {
			fill(t, server)
			_ = client.CloseWrite()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, accept := manual(t)
			l, _ := listenWith(t, shortTimeout, b)
			idle, idleServer := dial(t, l), accept()
			leave(t, dial(t, l), accept())
			awaitSessions(t, l, 1)
			pass(t, idle, idleServer, "still here")
		})
	}
}

func TestClientThatDoesNotReadIsFreedOnceItsBackendHasGone(t *testing.T) {
	for name, end := range map[string]func(*Backend){"Cut": (*Backend).Cut, "Close": (*Backend).Close} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, accept := manual(t)
			l, _ := listenWith(t, shortTimeout, b)
			dial(t, l)
			fill(t, accept())
			end(b)
			awaitSessions(t, l, 0)
		})
	}
}

func TestClientThatClosesWhileItWaitsForABackendIsFreed(t *testing.T) {
	l, _ := listenWith(t, shortTimeout)
	client := dial(t, l)
	awaitSessions(t, l, 1)
	require.NoError(t, client.Close())
	awaitSessions(t, l, 0)
}

func TestHalfClosedConnectionLivesWhileBytesFlow(t *testing.T) {
	for _, closer := range []string{"client", "server"} {
		t.Run(closer, func(t *testing.T) {
			t.Parallel()
			b, accept := manual(t)
			l, _ := listenWith(t, func(c *Config) { c.HalfClosedTimeout = time.Second }, b)
			reader, writer := dial(t, l), accept()
			pass(t, reader, writer, "hello")
			if closer == "server" {
				reader, writer = writer, reader
			}
			require.NoError(t, reader.CloseWrite())
			assert.Empty(t, readAll(t, writer))

			// Two silent connections expire in turn, so the timeout passes twice.
			for range 2 {
				silent := dial(t, l)
				pass(t, silent, accept(), "hello")
				require.NoError(t, silent.Close())
				require.Eventually(t, func() bool {
					_, _ = io.WriteString(writer, "x")
					l.mu.Lock()
					defer l.mu.Unlock()
					return len(l.sessions) < 2
				}, 30*time.Second, 5*time.Millisecond)
			}
			says("end")(writer)
			require.NoError(t, writer.Close())
			assert.Regexp(t, "^x+end$", readAll(t, reader))
		})
	}
}
