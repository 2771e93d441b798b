package provision

import (
	"cmp"
	"context"
	"fmt"

	"github.com/chandler-go/chandler/internal/safe"
	"github.com/chandler-go/chandler/state"
)

// Interceptor wraps a pass or a call of the driver, to trace, measure or limit it. It calls
// next once, before it returns, with ctx or a context derived from it. To refuse the call, it
// returns an error instead. The error of next is redacted, and a panic is returned as an
// error. An interceptor may wrap or replace that error, and cannot suppress it.
//
// Calls for different records come at once. Package tracing has an interceptor.
type Interceptor func(ctx context.Context, call Call, next func(context.Context) error) error

// Call describes what an [Interceptor] wraps.
type Call struct {
	// Provisioner is Config.Name.
	Provisioner string
	Operation   Operation
	Ref         state.Ref
	// Generation is zero for Exists, and for an orphan.
	Generation state.Generation
	// TraceParent is the record's, while its edit or removal is incomplete. It is empty
	// once the record is active, since no edit causes a resync.
	TraceParent string
}

// Operation is a pass, or the name of a driver's method.
type Operation string

// The operations. A pass begins once its record has been read and has matched the filter.
// It contains the hold, the driver's calls and the report of their success. If the record
// waits long for a slot after its hold, the driver's calls are in a second pass.
const (
	OperationPass    Operation = "Pass"
	OperationPlan    Operation = "Plan"
	OperationEnsure  Operation = "Ensure"
	OperationDelete  Operation = "Delete"
	OperationRelease Operation = "Release"
	OperationExists  Operation = "Exists"
	OperationDryRun  Operation = "DryRun"
)

// intercept calls operate through Config.Intercept, which must be set.
func (p *Pass[S, O]) intercept(ctx context.Context, operation Operation, operate func(context.Context) error) error {
	call := Call{Provisioner: p.engine.Name, Operation: operation, Ref: p.Ref, Generation: p.Generation}
	if p.Life != state.Alive || !p.hasCurrentReport() || p.Report.Status.Value != state.StatusActive {
		call.TraceParent = p.TraceParent
	}
	var called bool
	result := fmt.Errorf("the interceptor returned nil without calling %s", operation)
	err := p.engine.Intercept(ctx, call, func(ctx context.Context) error {
		if called {
			// A retry here would bypass the guard against a second create.
			return fmt.Errorf("the interceptor called %s twice", operation)
		}
		called = true
		result = p.redactError(safe.Call(func() error { return operate(ctx) }))
		return result
	})
	return cmp.Or(err, result)
}

// interceptDriver routes the engine's calls of the driver through Config.Intercept.
func (e *engine[S, O]) interceptDriver() {
	d := &interceptedDriver[S, O]{e, e.Driver, e.planner, e.finder, e.releaser}
	e.Driver = d
	if e.planner != nil {
		e.planner = d
	}
	if e.finder != nil {
		e.finder = d
	}
	if e.releaser != nil {
		e.releaser = d
	}
}

type interceptedDriver[S, O any] struct {
	engine   *engine[S, O]
	driver   Driver[S, O]
	planner  Planner[S, O]
	finder   Finder
	releaser Releaser[S, O]
}

func (d *interceptedDriver[S, O]) Ensure(ctx context.Context, p *Pass[S, O]) error {
	return p.intercept(ctx, OperationEnsure, func(ctx context.Context) error { return d.driver.Ensure(ctx, p) })
}

func (d *interceptedDriver[S, O]) Release(ctx context.Context, p *Pass[S, O]) error {
	return p.intercept(ctx, OperationRelease, func(ctx context.Context) error { return d.releaser.Release(ctx, p) })
}

func (d *interceptedDriver[S, O]) Delete(ctx context.Context, p *Pass[S, O]) (bool, error) {
	return p.interceptResult(ctx, OperationDelete, func(ctx context.Context) (bool, error) { return d.driver.Delete(ctx, p) })
}

func (d *interceptedDriver[S, O]) Plan(ctx context.Context, p *Pass[S, O]) (Action, error) {
	return p.interceptResult(ctx, OperationPlan, func(ctx context.Context) (Action, error) { return d.planner.Plan(ctx, p) })
}

func (d *interceptedDriver[S, O]) Exists(ctx context.Context, ref state.Ref) (bool, error) {
	return d.engine.newPass(ref).interceptResult(ctx, OperationExists, func(ctx context.Context) (bool, error) { return d.finder.Exists(ctx, ref) })
}

// interceptResult is intercept for an operation that has a result.
func (p *Pass[S, O]) interceptResult[R any](ctx context.Context, operation Operation, operate func(context.Context) (R, error)) (result R, err error) {
	err = p.intercept(ctx, operation, func(ctx context.Context) (err error) {
		result, err = operate(ctx)
		return err
	})
	return result, err
}
