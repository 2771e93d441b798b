package reconcile_test

import (
	"context"
	"flag"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/reconcile"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // The command line is parsed later, and wins.
	goleak.VerifyTestMain(m)
}

const errBoom = errors.ConstError("boom")

var exact = backoff.Policy{Min: time.Second, Max: time.Minute, Jitter: backoff.NoJitter}

type (
	config = reconcile.Config[string]
	sink   = reconcile.Sink[string]
	result = reconcile.Result
)

// journal is a list of lines that any goroutine may add to.
type journal struct {
	mu    sync.Mutex
	lines []string
}

func (j *journal) add(line string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, line)
}

func (j *journal) Write(line []byte) (int, error) {
	j.add(string(line))
	return len(line), nil
}

// take waits for the bubble to be idle, and returns what was added since the last take.
func (j *journal) take() []string {
	synctest.Wait()
	j.mu.Lock()
	defer j.mu.Unlock()
	lines := j.lines
	j.lines = nil
	return lines
}

// harness is a loop in a bubble, with a record of its calls and its log.
type harness struct {
	*reconcile.Loop[string]
	calls, log journal
}

// start runs a loop with exact backoff. If step is nil, every call succeeds.
func start(t *testing.T, c config, step func(context.Context, string) error, watches ...*feed) *harness {
	t.Helper()
	h := &harness{}
	inner := c.Reconcile
	c.Reconcile = func(ctx context.Context, key string) (result, error) {
		h.calls.add(key)
		switch {
		case inner != nil:
			return inner(ctx, key)
		case step != nil:
			return result{}, step(ctx, key)
		}
		return result{}, nil
	}
	c.Backoff, c.Logger = exact, slog.New(slog.NewTextHandler(&h.log, nil))
	for _, f := range watches {
		c.Watches = append(c.Watches, f.watch)
	}
	var err error
	h.Loop, err = reconcile.New(c)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, worker.Stop(h)) })
	synctest.Wait()
	return h
}

func (h *harness) work() *worker.WorkReport {
	synctest.Wait()
	return h.Report().Work
}

// after returns the calls that have begun once d has passed.
func (h *harness) after(d time.Duration) []string {
	time.Sleep(d)
	return h.calls.take()
}

// feed is a watch that the test drives.
type feed struct {
	end chan error

	mu     sync.Mutex
	latest sink
}

func newFeed() *feed { return &feed{end: make(chan error)} }

func (f *feed) watch(ctx context.Context, s sink) error {
	f.mu.Lock()
	f.latest = s
	f.mu.Unlock()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case err := <-f.end:
		return err
	}
}

func (f *feed) sink() sink {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.latest
}

func (f *feed) list(keys ...string) {
	for _, key := range keys {
		f.sink().Listed(key)
	}
	f.sink().Synced()
}

// reopen fails the watch, and waits out the backoff.
func (f *feed) reopen(wait time.Duration) {
	f.end <- errBoom
	synctest.Sleep(wait)
}

func always(err error) func(context.Context, string) error {
	return func(context.Context, string) error { return err }
}

func takesASecond(context.Context, string) error {
	time.Sleep(time.Second)
	return nil
}

func count(lines []string, part string) int {
	return len(slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return !strings.Contains(line, part) }))
}

// quietLoop runs a loop that records nothing.
func quietLoop[K comparable](t testing.TB, c reconcile.Config[K]) *reconcile.Loop[K] {
	t.Helper()
	c.Logger = slog.New(slog.DiscardHandler)
	loop, err := reconcile.New(c)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, worker.Stop(loop)) })
	return loop
}
