package httpserver_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/httpserver"
	"github.com/chandler-go/chandler/worker/workertest"
)

// newEchoHandler hijacks each connection, sends its type, and echoes until it is closed.
// If detached, that continues after the handler has returned. Otherwise it also stops
// when the request's context ends.
func newEchoHandler(t *testing.T, detached bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, buffer, err := http.NewResponseController(w).Hijack()
		if !assert.NoError(t, err) {
			return
		}
		echo := func() {
			defer func() { _ = conn.Close() }()
			fmt.Fprintf(conn, "%T\n", conn)
			_, _ = io.Copy(conn, buffer)
		}
		if detached {
			go echo()
			return
		}
		defer context.AfterFunc(r.Context(), func() { _ = conn.Close() })()
		echo()
	})
}

// upgrade sends a request, and returns the type of the server's end of the connection.
func upgrade(t *testing.T, conn net.Conn) string {
	t.Cleanup(func() { _ = conn.Close() })
	_, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: test\r\n\r\n")
	require.NoError(t, err)
	line, err := bufio.NewReader(conn).ReadString('\n')
	require.NoError(t, err)
	return line
}

func requireEcho(t *testing.T, conn net.Conn) {
	t.Helper()
	_, err := io.WriteString(conn, "ping\n")
	require.NoError(t, err)
	line, err := bufio.NewReader(conn).ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, "ping\n", line)
}

func TestHijackedConnectionGetsTheGraceAndIsThenClosed(t *testing.T) {
	for _, detached := range []bool{false, true} {
		for _, clientCloses := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				var port workertest.Port
				s, err := httpserver.New(t.Context(), httpserver.Config{Listen: port.Listen, Handler: newEchoHandler(t, detached)})
				require.NoError(t, err)
				conn, err := port.Dial(t.Context(), "tcp", "memory")
				require.NoError(t, err)
				upgrade(t, conn)

				killed, expected := time.Now(), 10*time.Second
				s.Kill()
				time.Sleep(3 * time.Second)
				requireEcho(t, conn)
				if clientCloses {
					require.NoError(t, conn.Close())
					expected = 3 * time.Second
				}
				require.NoError(t, s.Wait())
				require.InDelta(t, expected, time.Since(killed), float64(100*time.Millisecond))
				_, err = conn.Read(make([]byte, 1))
				require.Error(t, err)
			})
		}
	}
}

func TestHijackedSocketKeepsItsTypeAndIsTracked(t *testing.T) {
	donor := httptest.NewTLSServer(hello)
	defer donor.Close()
	for connType, tlsConfig := range map[string]*tls.Config{"*net.TCPConn\n": nil, "*tls.Conn\n": {Certificates: donor.TLS.Certificates}} {
		start := func(grace time.Duration) (*httpserver.Server, net.Conn, <-chan struct{}) {
			stopping := make(chan struct{})
			s, err := httpserver.New(t.Context(), httpserver.Config{
				Addr: "127.0.0.1:0", Handler: newEchoHandler(t, true), Grace: grace,
				Configure: func(s *http.Server) {
					s.TLSConfig = tlsConfig.Clone()
					s.RegisterOnShutdown(func() { close(stopping) })
				},
			})
			require.NoError(t, err)
			conn, err := net.Dial("tcp", s.Addr().String())
			require.NoError(t, err)
			require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
			if tlsConfig != nil {
				conn = tls.Client(conn, &tls.Config{ServerName: "example.com", RootCAs: donor.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs})
			}
			require.Equal(t, connType, upgrade(t, conn))
			return s, conn, stopping
		}

		s, conn, stopping := start(time.Hour)
		s.Kill()
		<-stopping
		requireEcho(t, conn)
		require.Equal(t, worker.Stopping, s.Report().State)
		require.NoError(t, conn.Close())
		workertest.CleanStop(t, s)

		s, conn, _ = start(time.Millisecond)
		workertest.CleanStop(t, s)
		_, err := conn.Read(make([]byte, 1))
		require.ErrorIs(t, err, io.EOF)
	}
}

func TestConnectionHijackedAfterTheGraceIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var port workertest.Port
		hooks := make(chan http.ConnState, 10)
		s, err := httpserver.New(t.Context(), httpserver.Config{
			Listen: port.Listen,
			Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				<-r.Context().Done()
				if conn, _, err := w.(http.Hijacker).Hijack(); err == nil {
					_, _ = conn.Read(make([]byte, 1))
				}
			}),
			Configure: func(s *http.Server) { s.ConnState = func(_ net.Conn, state http.ConnState) { hooks <- state } },
		})
		require.NoError(t, err)
		response := get(&port)
		require.NoError(t, worker.Stop(s))
		require.Equal(t, "failed", <-response)
		require.Equal(t, http.StateNew, <-hooks, "the host's hook is still called")
	})
}
