// Package adapters tests the adapters between Chandler and suture. It is in the module of the
// benchmarks because that has suture as a dependency.
package adapters

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/thejerf/suture/v4"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

// asService lets suture supervise the workers that a function starts.
type asService func(context.Context) (worker.Worker, error)

func (start asService) Serve(ctx context.Context) error {
	w, err := start(ctx)
	if err == nil {
		err = worker.Run(ctx, w)
	}
	if backoff.IsPermanent(err) {
		return errors.Join(err, suture.ErrDoNotRestart)
	}
	return err
}

// asChild lets Chandler supervise a service, or a whole suture.Supervisor.
func asChild(name string, service suture.Service) worker.Child {
	return worker.Child{Name: name, Restart: worker.RestartAlways, Run: func(ctx context.Context) error {
		err := service.Serve(ctx)
		if errors.Is(err, suture.ErrDoNotRestart) || errors.Is(err, suture.ErrTerminateSupervisorTree) {
			return backoff.Permanent(err)
		}
		return err
	}}
}

// script ends with each of its results in turn, and then runs until it is stopped.
type script struct {
	results       []error
	runs, running atomic.Int32
}

func (s *script) Serve(ctx context.Context) error {
	s.running.Add(1)
	defer s.running.Add(-1)
	if run := int(s.runs.Add(1)); run <= len(s.results) {
		return s.results[run-1]
	}
	<-ctx.Done()
	return ctx.Err()
}

func (s *script) want(t *testing.T, runs, running int32) {
	t.Helper()
	time.Sleep(time.Hour)
	if s.runs.Load() != runs || s.running.Load() != running {
		t.Errorf("%d runs and %d running, want %d and %d", s.runs.Load(), s.running.Load(), runs, running)
	}
}

var errCrash = errors.New("crash")

func quietSuture() *suture.Supervisor {
	return suture.New("test", suture.Spec{EventHook: func(suture.Event) {}})
}

func TestSutureSupervisesAWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		flaky, hopeless := &script{results: []error{errCrash}}, &script{results: []error{backoff.Permanent(errCrash)}}
		s := quietSuture()
		for _, run := range []*script{flaky, hopeless} {
			s.Add(asService(func(context.Context) (worker.Worker, error) { return worker.Go(run.Serve), nil }))
		}
		ctx, cancel := context.WithCancel(t.Context())
		stopped := s.ServeBackground(ctx)
		flaky.want(t, 2, 1)
		hopeless.want(t, 1, 0)
		cancel()
		if err := <-stopped; !errors.Is(err, context.Canceled) {
			t.Errorf("the supervisor stopped with %v, expected context.Canceled", err)
		}
		flaky.want(t, 2, 0)
	})
}

func TestChandlerSupervisesAServiceAndATree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		flaky, done, leaf := &script{results: []error{errCrash, nil}}, &script{results: []error{suture.ErrDoNotRestart}}, &script{}
		tree := quietSuture()
		tree.Add(leaf)
		s, err := worker.NewSupervisor(worker.SupervisorConfig{Logger: slog.New(slog.DiscardHandler)})
		if err != nil {
			t.Fatal(err)
		}
		if err := errors.Join(s.Add(asChild("flaky", flaky)), s.Add(asChild("done", done)), s.Add(asChild("tree", tree))); err != nil {
			t.Fatal(err)
		}
		flaky.want(t, 3, 1)
		done.want(t, 1, 0)
		leaf.want(t, 1, 1)
		if err := worker.Stop(s); err != nil {
			t.Error(err)
		}
		leaf.want(t, 1, 0)
	})
}
