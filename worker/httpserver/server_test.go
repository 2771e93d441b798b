package httpserver_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/httpserver"
	"github.com/chandler-go/chandler/worker/workertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var hello = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })

// fetch returns the body, or "failed".
func fetch(client *http.Client, url string) string {
	defer client.CloseIdleConnections()
	response, err := client.Get(url)
	if err != nil {
		return "failed"
	}
	defer func() { _ = response.Body.Close() }()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

// get starts a request, and returns once that can get no further.
func get(port *workertest.Port) <-chan string {
	body := make(chan string, 1)
	go func() {
		body <- fetch(&http.Client{Transport: &http.Transport{DialContext: port.Dial}}, "http://memory/")
	}()
	synctest.Wait()
	return body
}

func supervise(t *testing.T, log io.Writer, children ...worker.Child) *worker.Supervisor {
	s, err := worker.NewSupervisor(worker.SupervisorConfig{Logger: slog.New(slog.NewTextHandler(log, nil))})
	require.NoError(t, err)
	t.Cleanup(func() { _ = worker.Stop(s) })
	for _, c := range children {
		require.NoError(t, s.Add(c))
	}
	synctest.Wait()
	return s
}

func TestBadConfigNamesTheFieldAndIsNotRetried(t *testing.T) {
	for text, config := range map[string]httpserver.Config{
		"Handler":       {Addr: "127.0.0.1:0"},
		"one of Addr":   {Handler: hello},
		"and Listen":    {Handler: hello, Addr: "127.0.0.1:0", Listen: new(workertest.Port).Listen},
		`not "8080"`:    {Handler: hello, Addr: "8080"},
		`not ":123456"`: {Handler: hello, Addr: ":123456"},
		"Grace":         {Handler: hello, Addr: "127.0.0.1:0", Grace: -1},
	} {
		err := httpserver.Run(t.Context(), config)
		require.ErrorIs(t, err, errors.NotValid)
		require.ErrorContains(t, err, text)
		require.True(t, backoff.IsPermanent(err))
	}
}

func TestAddressIsServedAtOnceAndFreeAfterTheStop(t *testing.T) {
	config := httpserver.Config{Addr: "127.0.0.1:0", Handler: hello}
	for range 2 {
		s, err := httpserver.New(t.Context(), config)
		require.NoError(t, err)
		config.Addr = s.Addr().String()
		require.Equal(t, "hello", fetch(&http.Client{Transport: &http.Transport{}}, "http://"+config.Addr))

		_, err = httpserver.New(t.Context(), config)
		require.ErrorContains(t, err, config.Addr)
		require.False(t, backoff.IsPermanent(err))
		workertest.CleanStop(t, s)
	}
}

func TestTLSConfigMakesItServeHTTPS(t *testing.T) {
	donor := httptest.NewTLSServer(hello)
	defer donor.Close()
	s, err := httpserver.New(t.Context(), httpserver.Config{Addr: "127.0.0.1:0", Handler: hello, Configure: func(s *http.Server) {
		s.TLSConfig = &tls.Config{Certificates: donor.TLS.Certificates}
	}})
	require.NoError(t, err)
	require.Equal(t, "hello", fetch(donor.Client(), "https://"+s.Addr().String()))
	workertest.CleanStop(t, s)
}

func TestChildIsReadyOnlyOnceItListens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := httpserver.Config{Handler: hello, Listen: func(ctx context.Context) (net.Listener, error) {
			time.Sleep(time.Second)
			return new(workertest.Port).Listen(ctx)
		}}
		s := supervise(t, io.Discard, httpserver.Child("start", slow),
			worker.Child{Name: "run", SignalsReady: true, Run: func(ctx context.Context) error { return httpserver.Run(ctx, slow) }})
		for _, want := range []worker.State{worker.Starting, worker.Running} {
			for _, child := range s.Report().Children {
				require.Equal(t, want, child.State, child.Name)
			}
			synctest.Sleep(time.Second)
		}
	})
}

func TestRestartLetsARequestFinishWithTheValueThatItGot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var port workertest.Port
		opened := 0
		db, value := worker.Provide("db",
			func(context.Context) (*string, error) { opened++; return new(fmt.Sprint("handle ", opened)), nil },
			func(handle *string) error { *handle = "closed"; return nil })
		api := httpserver.Child("api", httpserver.Config{Listen: port.Listen, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			handle, err := value.Get(r.Context())
			assert.NoError(t, err)
			time.Sleep(5 * time.Second)
			assert.NoError(t, r.Context().Err())
			fmt.Fprint(w, *handle)
		})})
		api.Needs = []string{"db"}
		s := supervise(t, io.Discard, db, api)

		open := get(&port)
		require.NoError(t, s.Restart(t.Context(), "db"))
		require.Equal(t, "handle 1", <-open)
		synctest.Wait()
		require.Equal(t, "handle 2", <-get(&port))
	})
}

func TestRequestThatOutlastsTheGraceIsEndedAndWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var port workertest.Port
		var log bytes.Buffer
		s := supervise(t, &log, httpserver.Child("api", httpserver.Config{
			Listen: port.Listen, Grace: time.Minute, // more than the supervisor's default StopTimeout
			Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				<-r.Context().Done()
				time.Sleep(time.Second)
			}),
		}))
		open, begun := get(&port), time.Now()
		s.Kill()
		synctest.Wait()
		require.Equal(t, "failed", <-get(&port))
		require.NoError(t, s.Wait())
		require.Equal(t, time.Minute+time.Second, time.Since(begun))
		require.Equal(t, "failed", <-open)
		require.Contains(t, log.String(), `outlasted the grace" worker=api grace=1m0s`)
	})
}

func TestListenerThatFailsIsOpenedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var port workertest.Port
		listeners := make(chan net.Listener, 2)
		s := supervise(t, io.Discard, httpserver.Child("api", httpserver.Config{Handler: hello, Listen: func(ctx context.Context) (net.Listener, error) {
			listener, err := port.Listen(ctx)
			listeners <- listener
			return listener, err
		}}))
		require.NoError(t, (<-listeners).Close())
		time.Sleep(time.Second)
		require.Contains(t, s.Report().Children[0].LastError, "httpserver: serving on memory")
		require.Equal(t, "hello", <-get(&port))
	})
}
