package worker_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/chandler-go/chandler/worker"
)

func TestNoValueIsClosedInUseOrLeftOpen(t *testing.T) {
	seedRapid(t)
	rapid.Check(t, func(rt *rapid.T) {
		script := rapid.SliceOfN(operations, 40, 80).Draw(rt, "script")
		var faults []error
		synctest.Test(t, func(t *testing.T) { faults = playValues(t, script) })
		require.Empty(rt, faults)
	})
}

// handle is a provided worker, which uses the handles that it needs until it is closed.
type handle struct {
	worker.Worker
	uses   []*handle
	closes atomic.Int32
}

// valueRig makes children that each provide a handle.
type valueRig struct {
	values map[string]worker.Value[*handle]
	ends   map[string]chan error
	opened journal[*handle]
	faults journal[error]
}

func playValues(t *testing.T, script []operation) []error {
	s := supervise(t, worker.SupervisorConfig{})
	r := &valueRig{values: map[string]worker.Value[*handle]{}, ends: map[string]chan error{}}
	var first []worker.Child
	for _, name := range childNames {
		child, value := r.provide(operation{Name: name})
		first, r.values[name], r.ends[name] = append(first, child), value, make(chan error)
	}
	for _, child := range first {
		require.NoError(t, s.Add(child))
	}
	for _, op := range script {
		synctest.Wait()
		// The model's test checks what these calls return.
		switch child, _ := r.provide(op); op.Verb {
		case "add", "replace":
			if s.Add(child) != nil {
				_ = s.Replace(t.Context(), child)
			}
		case "remove":
			_ = s.Remove(t.Context(), op.Name)
		case "restart":
			_ = s.Restart(t.Context(), op.Name)
		case "ready", "tick", "wait":
			pass(time.Second)
		default:
			select {
			case r.ends[op.Name] <- endings[op.Verb]:
			default:
			}
		}
	}
	_ = worker.Stop(s)
	if slices.ContainsFunc(r.opened.take(), func(h *handle) bool { return h.closes.Load() != 1 }) {
		r.faults.add(fmt.Errorf("a value was not closed exactly once"))
	}
	return r.faults.take()
}

func (r *valueRig) provide(op operation) (worker.Child, worker.Value[*handle]) {
	child, value := worker.Provide(op.Name, func(ctx context.Context) (*handle, error) {
		h := new(handle)
		for _, need := range op.Spec.Needs {
			used, err := r.values[need].Get(ctx)
			if err != nil {
				r.faults.add(err)
				return nil, err
			}
			h.uses = append(h.uses, used)
		}
		h.Worker = worker.Go(untilTold(r.ends[op.Name]))
		r.opened.add(h)
		return h, nil
	}, func(h *handle) error {
		if op.Spec.Slow {
			time.Sleep(time.Second)
		}
		if slices.ContainsFunc(h.uses, func(used *handle) bool { return used.closes.Load() > 0 }) {
			r.faults.add(fmt.Errorf("a value that %q uses was closed first", op.Name))
		}
		h.closes.Add(1)
		return nil
	})
	child.Needs, child.Restart = op.Spec.Needs, op.Spec.Restart
	return child, value
}
