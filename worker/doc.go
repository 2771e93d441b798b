// Package worker keeps the long-lived parts of a program running: servers,
// watchers, connections and background loops. It starts them in the order of their
// needs, restarts those that fail, stops them in reverse, and reports on them all.
//
// This runs an API server for as long as its database is up, until ctx ends:
//
//	s, err := worker.NewSupervisor(worker.SupervisorConfig{})
//	if err != nil {
//		return err
//	}
//	err = errors.Join(
//		s.Add(worker.Child{Name: "db", Start: openDatabase}),
//		s.Add(worker.Child{Name: "api", Run: serveAPI, Needs: []string{"db"}}),
//	)
//	if err != nil {
//		return errors.Join(err, worker.Stop(s))
//	}
//	return worker.Run(ctx, s)
//
// Here serveAPI is a func(context.Context) error that works until its context ends,
// and openDatabase returns a [Worker]. If the database fails, the [Supervisor] stops
// the server, waits out a backoff, and starts both again.
//
// [Provide] passes a value, such as a database handle, to the children that need it.
// [Child.Once] is for a task that others wait for. [ErrRestart] and
// [Supervisor.Restart] start a child again without counting a failure. A child that
// waits too long for anything is logged once, with its [Path] and what it waits for.
// Packages reconcile, schedule and httpserver have ready-made workers, and
// docs/workers.md is the guide.
//
// # Workers
//
// A [Worker] has two methods: Kill asks it to stop, and Wait says why it ended. [Go]
// makes one from a function:
//
//	w := worker.Go(func(ctx context.Context) error {
//		<-ctx.Done()
//		return fmt.Errorf("serving: %w", ctx.Err())
//	})
//	fmt.Println(worker.Stop(w))
//
// A [Group] owns workers that live and die together. Groups and supervisors are
// workers too, so they nest.
//
// # Rules
//
// The same rules hold for all of them:
//
//   - After Kill, a cancellation is a clean stop, however it is wrapped. That is
//     context.Canceled, tomb.ErrDying or [ErrStopped]. A real error joined to one is a
//     failure, and so is a cancellation before Kill.
//   - A panic or runtime.Goexit is an error with its stack: in a worker's
//     function, in another library's Kill or Wait, and in an event hook.
//   - When Wait returns, everything that the worker owns has stopped, unless the
//     error is a [StuckError] or says that a Kill panicked.
//   - The result of Wait never changes.
//   - A [Report] covers a worker and everything under it, and never waits for
//     work.
package worker
