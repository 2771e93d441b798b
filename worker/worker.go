package worker

import (
	"context"
	stderrors "errors"
	"fmt"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/safe"
	"github.com/chandler-go/chandler/internal/workerpath"
)

// Worker is something that runs until it fails, finishes or is killed. Both
// methods are safe to call from any goroutine, any number of times.
type Worker interface {
	// Kill asks the worker to stop. It never blocks.
	Kill()
	// Wait blocks until the worker has stopped, and says why. It returns nil
	// after a clean Kill.
	Wait() error
}

// Stop kills w and waits for it.
func Stop(w Worker) error {
	ended, end := context.WithCancel(context.Background())
	end()
	return Run(ended, w)
}

// Run waits for w, and kills it when ctx ends. It returns w's error, which is
// nil after a clean stop, and never that of ctx.
//
// If w is a [Reporter] and ctx comes from [Go], a [Group] or a [Supervisor], then w
// shows in their report for as long as it runs: its report is merged into that of the
// function which was given ctx. Several that run under one context show as children
// named "1", "2" and so on. If it is [Owned], it gets the [Path] of ctx.
func Run(ctx context.Context, w Worker) error {
	if w == nil {
		return errors.NewNotValid(nil, "worker must not be nil")
	}
	adopt(workerpath.FromContext(ctx), w)
	nested, ok := ctx.Value(nestedKey{}).(*nestedReporters)
	if !ok {
		return await(ctx, w)
	}
	entry := nested.add(w)
	err := await(ctx, w)
	// What is stuck is still running, and its owners must be able to name it.
	if _, stuck := stderrors.AsType[*StuckError](err); !stuck {
		nested.remove(entry)
	}
	return err
}

// await is Run without the report. A worker whose Kill panics is given up on,
// since nothing says that its Wait will ever return.
func await(ctx context.Context, w Worker) error {
	returned := false
	waited := spawn(func() error {
		err := w.Wait()
		returned = true
		return err
	})
	select {
	case err := <-waited:
		if returned && ctx.Err() == nil {
			return outcome(err, false)
		}
		// Either Wait panicked, and w may be alive, or ctx has ended too, and
		// the result must not depend on which was noticed first.
		waited <- err
	case <-ctx.Done():
	}
	if err := <-spawn(func() error { w.Kill(); return nil }); err != nil {
		return &killError{err}
	}
	return outcome(<-waited, true)
}

// spawn calls f on a goroutine of its own, which is the only way to outlive a
// runtime.Goexit in it.
func spawn(f func() error) chan error {
	result := make(chan error, 1)
	go guard(f, func(err error) { result <- err })
	return result
}

// guard calls f and then done, however f ends.
func guard(f func() error, done func(error)) {
	var err error
	returned := false
	defer func() {
		if !returned {
			err = crashed(recover())
		}
		done(err)
	}()
	err = f()
	returned = true
}

// crashed is [safe.Recovered] with the stack in the error's text.
func crashed(value any) error {
	err := safe.Recovered(value)
	if p, ok := stderrors.AsType[*safe.PanicError](err); ok {
		return fmt.Errorf("%w\n\n%s", err, p.Stack)
	}
	return err
}
