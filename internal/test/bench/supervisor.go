package main

import (
	"context"
	"errors"
	"math"
	"runtime"
	"sync"
	"time"

	"github.com/thejerf/suture/v4"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

// supervisor is running, and restarts a failed child at once.
type supervisor struct {
	add  func(name string, run service)
	stop func()
}

type service func(context.Context) error

func (s service) Serve(ctx context.Context) error { return s(ctx) }

// String spares suture from formatting a name of its own.
func (service) String() string { return "child" }

func withSupervisors(run func(supervisor) []figure) []side {
	return []side{
		{"chandler", func() []figure {
			s := must(worker.NewSupervisor(worker.SupervisorConfig{Logger: quiet, Backoff: backoff.Policy{Immediate: math.MaxInt32}}))
			return run(supervisor{
				add:  func(name string, run service) { check(s.Add(worker.Child{Name: name, Run: run})) },
				stop: func() { check(worker.Stop(s)) },
			})
		}},
		{"suture", func() []figure {
			s := suture.New("bench", suture.Spec{EventHook: func(suture.Event) {}, FailureThreshold: math.MaxFloat64, Timeout: time.Minute})
			ctx, cancel := context.WithCancel(context.Background())
			stopped := s.ServeBackground(ctx)
			return run(supervisor{
				add:  func(_ string, run service) { s.Add(run) },
				stop: func() { cancel(); _ = <-stopped },
			})
		}},
	}
}

var supervisorWork = []work{
	{"children", withSupervisors(children)},
	{"restart", withSupervisors(restarts)},
}

func children(s supervisor) []figure {
	const count = 100_000
	names := namesOf(count)
	var started, stopped sync.WaitGroup
	started.Add(count)
	stopped.Add(count)
	child := func(ctx context.Context) error {
		started.Done()
		<-ctx.Done()
		stopped.Done()
		return nil
	}

	empty, idle := memory(), runtime.NumGoroutine()
	took := timed(func() {
		for _, name := range names {
			s.add(name, child)
		}
		started.Wait()
	})
	full, goroutines := memory(), runtime.NumGoroutine()
	stopping := timed(func() {
		s.stop()
		stopped.Wait()
	})
	runtime.KeepAlive(names)
	return []figure{{"ms to start and stop", milliseconds(took + stopping)}, {"ms of that to stop", milliseconds(stopping)}, {"B each", (full - empty) / count}, {"goroutines each", float64(goroutines-idle) / count}}
}

func restarts(s supervisor) []figure {
	const count = 500_000
	defer s.stop()
	crash, done, runs := errors.New("crash"), make(chan struct{}), 0
	return perOperation(count, func() {
		s.add("child", func(ctx context.Context) error {
			if runs++; runs <= count {
				return crash
			}
			close(done)
			<-ctx.Done()
			return nil
		})
		<-done
	})
}
