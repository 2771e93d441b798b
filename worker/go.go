package worker

import (
	"context"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/workerpath"
)

// Go starts run on a goroutine and returns it as a Worker, which is also a
// [Reporter]. Kill cancels the context. A panic or runtime.Goexit in run is an
// error whose text holds the stack.
func Go(run func(context.Context) error) Worker {
	r := new(routine)
	r.life.begin()
	ctx := r.life.context(&r.nested, &r.node)
	go guard(func() error {
		if run == nil {
			return errors.NewNotValid(nil, "worker function must not be nil")
		}
		err := run(ctx)
		return outcome(err, !r.life.alive())
	}, func(err error) {
		r.life.endWith(func() error { return err })
	})
	return r
}

type routine struct {
	life   lifetime
	nested nestedReporters
	node   workerpath.Node
}

func (r *routine) Kill()       { r.life.kill() }
func (r *routine) Wait() error { return r.life.tomb.Wait() }

func (r *routine) Report() Report {
	report := r.life.report()
	r.nested.describe(&report)
	return report
}
