//go:build linux || darwin

package proxy

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	keepAliveRequest = "GET / HTTP/1.1\r\n\r\n"
	okResponse       = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"
)

// manual returns a backend whose side of each connection the test plays.
func manual(t *testing.T) (_ *Backend, accept func() *net.TCPConn) {
	socket, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	require.NoError(t, socket.SetDeadline(time.Now().Add(30*time.Second)))
	t.Cleanup(func() { _ = socket.Close() })
	return backendAt(socket.Addr()), func() *net.TCPConn {
		conn, err := socket.AcceptTCP()
		require.NoError(t, err)
		require.NoError(t, conn.SetDeadline(time.Now().Add(30*time.Second)))
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
}

// pass writes text at one end of a connection, and requires it at the other.
func pass(t *testing.T, from, to net.Conn, text string) {
	t.Helper()
	_, err := io.WriteString(from, text)
	require.NoError(t, err)
	got := make([]byte, len(text))
	_, err = io.ReadFull(to, got)
	require.NoError(t, err)
	require.Equal(t, text, string(got))
}

// fill writes until nothing more is taken, so that the proxy is blocked in a write.
func fill(t *testing.T, conn net.Conn) {
	t.Helper()
	for data := make([]byte, 1<<20); ; {
		require.NoError(t, conn.SetWriteDeadline(time.Now().Add(100*time.Millisecond)))
		n, err := conn.Write(data)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			require.NoError(t, err)
		} else if n == 0 {
			require.NoError(t, conn.SetWriteDeadline(time.Now().Add(30*time.Second)))
			return
		}
	}
}

func isDrained(b *Backend) bool {
	select {
	case <-b.Drain():
		return true
	default:
		return false
	}
}

var cuts = map[string]func(*Backend){"Cut": (*Backend).Cut, "CutAllButRequests": (*Backend).CutAllButRequests}

func TestCutClosesAnIdleClientAndMovesAKeptConnection(t *testing.T) {
	for name, cut := range cuts {
		t.Run(name, func(t *testing.T) {
			old, accept := manual(t)
			l, pool := listen(t, old)
			database, databaseServer := dial(t, l), accept()
			pass(t, database, databaseServer, "\x00\x01")
			web, webServer := dial(t, l), accept()
			pass(t, web, webServer, keepAliveRequest)
			pass(t, webServer, web, okResponse)

			cut(old)
			assert.True(t, isDrained(old))
			assert.Empty(t, readAll(t, databaseServer)+readAll(t, database)+readAll(t, webServer))
			old.Cut()
			old.CutAllButRequests()

			next, accept := manual(t)
			pool.Set([]*Backend{next}, true)
			pass(t, web, accept(), keepAliveRequest)
		})
	}
}

func TestCutDoesNotWaitForASlowClientWhichStillGetsWhatWasRead(t *testing.T) {
	for name, cut := range cuts {
		t.Run(name, func(t *testing.T) {
			b, accept := manual(t)
			l, _ := listen(t, b)
			client, server := dial(t, l), accept()
			fill(t, server)
			cut(b)
			assert.True(t, isDrained(b))
			assertCut(t, server)
			assert.NotEmpty(t, readAll(t, client))
		})
	}
}

func TestRequestIsSparedUntilItIsAnsweredOrCut(t *testing.T) {
	for name, request := range map[string]string{
		"keep-alive": keepAliveRequest,
		"close":      "GET / HTTP/1.1\r\nConnection: close\r\n\r\n",
		"HTTP 1.0":   "GET / HTTP/1.0\r\n\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			b, accept := manual(t)
			l, _ := listen(t, b)
			quick, quickServer := dial(t, l), accept()
			pass(t, quick, quickServer, request)
			slow, slowServer := dial(t, l), accept()
			pass(t, slow, slowServer, request)

			b.CutAllButRequests()
			b.CutAllButRequests()
			pass(t, quickServer, quick, okResponse)
			assert.Empty(t, readAll(t, quickServer))
			assert.False(t, isDrained(b))

			b.Cut()
			assert.True(t, isDrained(b))
			assert.Empty(t, readAll(t, slowServer)+readAll(t, slow))
		})
	}
}
