package programs

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/workertest"
)

// waitTimeout bounds each wait in real time.
const waitTimeout = 30 * time.Second

var (
	errInjected = errors.New("boom")
	silent      = slog.New(slog.DiscardHandler)
	everySecond = backoff.Policy{Min: time.Second, Max: time.Second, Jitter: backoff.NoJitter}
)

// must returns the result of a call that the program expects to succeed.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// found is must for a look-up.
func found[T any](value T, ok bool, err error) T {
	if err == nil && !ok {
		err = errors.New("not found")
	}
	return must(value, err)
}

// keep stops w when the test ends, and expects no error.
func keep[W worker.Worker](t *testing.T, w W) W {
	t.Cleanup(func() { workertest.CleanStop(t, w) })
	return w
}

// pass lets simulated time pass, and the workers finish what is then due.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// within returns a context that ends after d.
func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// idle runs until it is stopped.
func idle(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

// waitUntil polls, in real time, until done.
func waitUntil(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(waitTimeout); !done(); time.Sleep(20 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "timed out: %s", what)
	}
}

func freePort(t *testing.T) uint16 {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	require.NoError(t, listener.Close())
	return uint16(listener.Addr().(*net.TCPAddr).Port)
}

// get asks for a URL on a new connection. The code is 0 if nothing answered.
func get(url string) (code int, body string) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: waitTimeout}
	response, err := client.Get(url)
	if err != nil {
		return 0, err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err.Error()
	}
	return response.StatusCode, string(data)
}
