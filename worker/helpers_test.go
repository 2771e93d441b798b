package worker_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errBoom = errors.New("boom")

var quiet = slog.New(slog.DiscardHandler)

// exact waits 1s, 2s, 4s and so on.
var exact = backoff.Policy{Min: time.Second, Max: time.Hour, Jitter: backoff.NoJitter}

// bubble runs a subtest under synctest.
func bubble(t *testing.T, name string, test func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// pass lets time go by, and everything that is due happen.
func pass(d time.Duration) {
	synctest.Sleep(d)
}

func idle(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func returning(err error) func(context.Context) error {
	return func(context.Context) error { return err }
}

// stoppingWith returns a function that gives err once it is killed.
func stoppingWith(err error) func(context.Context) error {
	return func(ctx context.Context) error {
		<-ctx.Done()
		return err
	}
}

// stubborn returns a function that ignores Kill until the test ends.
func stubborn(t *testing.T) func(context.Context) error {
	return func(context.Context) error {
		<-t.Context().Done()
		return nil
	}
}

func starting(w worker.Worker) func(context.Context) (worker.Worker, error) {
	return func(context.Context) (worker.Worker, error) { return w, nil }
}

// supervise starts a quiet supervisor with exact delays, which is stopped when
// the test ends.
func supervise(t *testing.T, config worker.SupervisorConfig, children ...worker.Child) *worker.Supervisor {
	t.Helper()
	if config.Backoff == (backoff.Policy{}) {
		config.Backoff = exact
	}
	if config.Logger == nil {
		config.Logger = quiet
	}
	s, err := worker.NewSupervisor(config)
	require.NoError(t, err)
	t.Cleanup(func() { _ = worker.Stop(s) })
	for _, c := range children {
		require.NoError(t, s.Add(c))
	}
	synctest.Wait()
	return s
}

// entry returns the report at a path, once nothing more is due.
func entry(t *testing.T, root worker.Reporter, path ...string) worker.Report {
	t.Helper()
	synctest.Wait()
	r := root.Report()
	for _, name := range path {
		i := slices.IndexFunc(r.Children, func(c worker.Report) bool { return c.Name == name })
		require.GreaterOrEqual(t, i, 0, "no child %q in %+v", name, r)
		r = r.Children[i]
	}
	return r
}

// journal collects values from any goroutine.
type journal[T any] struct {
	mu    sync.Mutex
	items []T
}

func (j *journal[T]) add(item T) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.items = append(j.items, item)
}

// take empties the journal, once nothing more is due.
func (j *journal[T]) take() []T {
	synctest.Wait()
	j.mu.Lock()
	defer j.mu.Unlock()
	items := j.items
	j.items = nil
	return items
}

// foreign is another library's worker.
type foreign struct {
	kill func()
	wait func() error
}

func (f foreign) Kill()       { f.kill() }
func (f foreign) Wait() error { return f.wait() }

// reporting is an idle worker with a report of its own.
type reporting struct {
	worker.Worker
	report func() worker.Report
}

func (r reporting) Report() worker.Report { return r.report() }

func withWork(known int) worker.Worker {
	return reporting{worker.Go(idle), func() worker.Report {
		return worker.Report{State: worker.Running, Work: &worker.WorkReport{Known: known}}
	}}
}

// untilTold returns a function that ends with what it is sent, or when it is killed.
func untilTold(ends <-chan error) func(context.Context) error {
	return func(ctx context.Context) error {
		select {
		case err := <-ends:
			return err
		case <-ctx.Done():
			return nil
		}
	}
}

// nest returns a child that starts a supervisor of children.
func nest(name string, children ...worker.Child) worker.Child {
	return worker.Child{Name: name, Start: func(ctx context.Context) (worker.Worker, error) {
		s, err := worker.NewSupervisor(worker.SupervisorConfig{Backoff: exact, Logger: quiet})
		if err != nil {
			return nil, err
		}
		s.SetOwner(ctx)
		for _, c := range children {
			if err := s.Add(c); err != nil {
				return nil, errors.Join(err, worker.Stop(s))
			}
		}
		return s, nil
	}}
}

// logLines collects what a logger writes, without the times.
type logLines struct{ journal[string] }

func (l *logLines) Write(line []byte) (int, error) {
	_, text, _ := strings.Cut(strings.TrimSpace(string(line)), " level=")
	l.add(text)
	return len(line), nil
}

func (l *logLines) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }
