//go:build linux || darwin

package proxy

import (
	"bufio"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var discard = slog.New(slog.DiscardHandler)

func ended(t *testing.T) context.Context {
	ctx, end := context.WithCancel(t.Context())
	end()
	return ctx
}

// otherTarget is the one target that the backends of these tests serve at another address.
const otherTarget = 9

func backendAt(address net.Addr) *Backend {
	return NewBackend(func(route Route) (netip.AddrPort, bool) {
		if route.Target == otherTarget {
			return netip.MustParseAddrPort("127.0.0.1:0"), true
		}
		return address.(*net.TCPAddr).AddrPort(), true
	})
}

// serve returns a backend that handles each connection with handle.
func serve(t *testing.T, handle func(*net.TCPConn)) *Backend {
	socket, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	var running sync.WaitGroup
	running.Go(func() {
		for conn, err := socket.AcceptTCP(); err == nil; conn, err = socket.AcceptTCP() {
			running.Go(func() { handle(conn); _ = conn.Close() })
		}
	})
	t.Cleanup(func() { _ = socket.Close(); running.Wait() })
	return backendAt(socket.Addr())
}

func echo(conn *net.TCPConn) { _, _ = io.Copy(conn, struct{ io.Reader }{conn}) }

func says(text string) func(*net.TCPConn) {
	return func(conn *net.TCPConn) { _, _ = io.WriteString(conn, text) }
}

func listen(t *testing.T, backends ...*Backend) (*Listener, *Pool) {
	return listenWith(t, func(*Config) {}, backends...)
}

func listenWith(t *testing.T, option func(*Config), backends ...*Backend) (*Listener, *Pool) {
	config := Config{
		Address: netip.MustParseAddrPort("127.0.0.1:0"), Hold: time.Minute, HalfClosedTimeout: time.Minute,
		Share: budgetOf(10_000).NewShare("web", discard), Logger: discard,
	}
	option(&config)
	l, err := Listen(config)
	require.NoError(t, err)
	t.Cleanup(func() { l.Close(t.Context()) })
	pool := new(Pool)
	pool.Set(backends, true)
	l.SetRule(Rule{Pool: pool})
	return l, pool
}

func dial(t *testing.T, l *Listener) *net.TCPConn {
	conn, err := tryDial(t, l)
	require.NoError(t, err)
	return conn
}

func tryDial(t *testing.T, l *Listener) (*net.TCPConn, error) {
	conn, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(l.Addr()))
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn, conn.SetDeadline(time.Now().Add(30 * time.Second))
}

func readAll(t *testing.T, conn io.Reader) string {
	data, err := io.ReadAll(conn)
	require.NoError(t, err)
	return string(data)
}

func ping(conn net.Conn) error {
	_, err := io.WriteString(conn, "ping\n")
	if err == nil {
		_, err = io.ReadFull(conn, make([]byte, 5))
	}
	return err
}

func assertCut(t *testing.T, conn net.Conn) {
	t.Helper()
	err := ping(conn)
	require.Error(t, err)
	assert.NotErrorIs(t, err, os.ErrDeadlineExceeded)
}

func TestConnectionsAreSpreadOverBackendsThatAnswer(t *testing.T) {
	// Port 0 can be nobody's, so a dial to it always fails.
	dead := backendAt(&net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	l, _ := listen(t, serve(t, says("a")), dead, serve(t, says("b")))
	var all string
	for range 6 {
		all += readAll(t, dial(t, l))
	}
	assert.Len(t, all, 6)
	assert.True(t, strings.Contains(all, "a") && strings.Contains(all, "b"), all)
}

func TestEitherSideCanCloseItsHalf(t *testing.T) {
	big := strings.Repeat("0123456789", 100_000)
	l, pool := listen(t, serve(t, func(conn *net.TCPConn) {
		data, _ := io.ReadAll(conn)
		_, _ = conn.Write(data)
	}))
	conn := dial(t, l)
	says(big)(conn)
	require.NoError(t, conn.CloseWrite())
	assert.True(t, big == readAll(t, conn))

	heard := make(chan []byte, 1)
	pool.Set([]*Backend{serve(t, func(conn *net.TCPConn) {
		_ = conn.CloseWrite()
		data, _ := io.ReadAll(conn)
		heard <- data
	})}, true)
	conn = dial(t, l)
	assert.Empty(t, readAll(t, conn))
	says("late")(conn)
	require.NoError(t, conn.Close())
	assert.Equal(t, "late", string(<-heard))
}

func TestConnectionWaitsOnlyForABackendThatIsExpected(t *testing.T) {
	late := serve(t, says("late"))
	l, pool := listen(t)
	conn := dial(t, l)
	require.Eventually(t, func() bool {
		pool.mu.Lock()
		defer pool.mu.Unlock()
		return pool.changed != nil
	}, 30*time.Second, time.Millisecond)
	pool.Set([]*Backend{late}, true)
	assert.Equal(t, "late", readAll(t, conn))

	pool.Set(nil, false)
	assert.Empty(t, readAll(t, dial(t, l)))
}

func TestOpenConnectionIsCutOnceItIsNoLongerAllowed(t *testing.T) {
	from := func(source string) []netip.Prefix { return []netip.Prefix{netip.MustParsePrefix(source)} }
	for name, change := range map[string]func(*Listener, *Pool){
		"narrowed":        func(l *Listener, pool *Pool) { l.SetRule(Rule{Pool: pool, Sources: from("192.0.2.0/24")}) },
		"another service": func(l *Listener, _ *Pool) { l.SetRule(Rule{Pool: new(Pool)}) },
		"another target": func(l *Listener, pool *Pool) {
			l.SetRule(Rule{Pool: pool, Route: Route{Target: otherTarget, Asked: otherTarget}})
		},
		"closed": func(l *Listener, _ *Pool) { l.Close(ended(t)) },
	} {
		t.Run(name, func(t *testing.T) {
			l, pool := listen(t, serve(t, echo))
			conn := dial(t, l)
			require.NoError(t, ping(conn))
			l.SetRule(Rule{Pool: pool, Sources: from("127.0.0.0/8")})
			require.NoError(t, ping(conn))
			change(l, pool)
			assertCut(t, conn)
		})
	}
}

func TestOpenConnectionStaysWhenANewTargetLeadsToTheSameAddress(t *testing.T) {
	l, pool := listen(t, serve(t, echo))
	conn := dial(t, l)
	require.NoError(t, ping(conn))
	l.SetRule(Rule{Pool: pool, Route: Route{Target: 9090, Asked: 9090}})
	require.NoError(t, ping(conn))
}

func TestConnectionIsCutIfItsTargetChangesDuringTheDial(t *testing.T) {
	server, isDialing, resumeDial := serve(t, echo), make(chan struct{}), make(chan struct{})
	l, pool := listen(t, NewBackend(func(route Route) (netip.AddrPort, bool) {
		if route.Target != otherTarget {
			close(isDialing)
			<-resumeDial
		}
		return server.address(route)
	}))
	conn := dial(t, l)
	<-isDialing
	l.SetRule(Rule{Pool: pool, Route: Route{Target: otherTarget, Asked: otherTarget}})
	close(resumeDial)
	assertCut(t, conn)
}

func TestExpiredHoldStillAllowsOneDial(t *testing.T) {
	l, _ := listenWith(t, func(c *Config) { c.Hold = time.Nanosecond }, serve(t, echo))
	require.NoError(t, ping(dial(t, l)))
}

func TestDrainWaitsForAConnectionThatCannotMove(t *testing.T) {
	old := serve(t, echo)
	l, _ := listen(t, old, serve(t, says("new")))
	l.turn.Store(1)
	conn := dial(t, l)
	require.NoError(t, ping(conn))

	drained := old.Drain()
	assert.Equal(t, "newnew", readAll(t, dial(t, l))+readAll(t, dial(t, l)))
	require.NoError(t, ping(conn))
	select {
	case <-drained:
		t.Fatal("drained with a connection open")
	default:
	}
	require.NoError(t, conn.Close())
	<-drained
}

func TestKeptConnectionsLoseNoRequestHoweverOftenTheyMove(t *testing.T) {
	newServer := func() (*httptest.Server, *Backend) {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			_, _ = w.Write(body)
		}))
		return server, backendAt(server.Listener.Addr())
	}
	server, backend := newServer()
	defer func() { server.Close() }()
	l, pool := listen(t, backend)

	ctx, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	answered := make(chan struct{})
	for _, size := range []int{0, 10, 100_000} {
		conn, body := dial(t, l), strings.Repeat("x", size)
		clients.Go(func() {
			defer stop()
			for in := bufio.NewReader(conn); ctx.Err() == nil; {
				request, _ := http.NewRequest(http.MethodPost, "http://unit/", strings.NewReader(body))
				assert.NoError(t, request.Write(conn))
				response, err := http.ReadResponse(in, request)
				if !assert.NoError(t, err) {
					return
				}
				got, _ := io.ReadAll(response.Body)
				assert.NoError(t, response.Body.Close())
				assert.True(t, body == string(got), "the body of %d bytes changed", size)
				select {
				case answered <- struct{}{}:
				default:
				}
			}
		})
	}
	for range 200 {
		select {
		case <-answered:
		case <-ctx.Done():
			return
		}
		oldServer, old := server, backend
		server, backend = newServer()
		pool.Set([]*Backend{backend}, true)
		<-old.Drain()
		oldServer.CloseClientConnections()
		oldServer.Close()
		old.Close()
	}
}
