package provision_test

import (
	"context"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
)

type contextKey struct{}

// contextChecker is a Planner that expects the interceptor's context.
type contextChecker struct{ *rig }

func (d contextChecker) Plan(ctx context.Context, p *pass) (provision.Action, error) {
	assert.Equal(d.T, provision.OperationPlan, ctx.Value(contextKey{}))
	if p.Life != state.Alive {
		return provision.Delete, nil
	}
	return provision.Ensure, nil
}

func TestInterceptWrapsEachPassAndDriverCall(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.config.Driver = contextChecker{r}
		r.config.Intercept = func(ctx context.Context, call provision.Call, next func(context.Context) error) error {
			r.note(fmt.Sprint(call.Provisioner, " ", call.Ref.Name, " ", call.Generation, " ", call.Operation, " in ", ctx.Value(contextKey{})))
			return next(context.WithValue(ctx, contextKey{}, call.Operation))
		}
		r.start()
		web := r.put("web", "v1")
		r.called("things web 1 Pass in <nil>", "things web 1 Plan in Pass", "things web 1 Ensure in Pass", "ensure web")
		r.remove(web)
		r.called("things web 1 Pass in <nil>", "things web 1 Plan in Pass", "things web 1 Delete in Pass", "delete web")
		r.gone(web)
	})
}

func TestInterceptorCannotFakeOrRepeatACall(t *testing.T) {
	type next = func(context.Context) error
	for name, c := range map[string]struct {
		intercept     func(context.Context, next) error
		expectedText  string
		expectedCalls []string
	}{
		"refuses":    {func(context.Context, next) error { return errors.New("rate limit") }, "rate limit", nil},
		"skips":      {func(context.Context, next) error { return nil }, "without calling Ensure", nil},
		"panics":     {func(context.Context, next) error { panic("nil map") }, "nil map", nil},
		"suppresses": {func(ctx context.Context, call next) error { _ = call(ctx); return nil }, "EOF", []string{"ensure web"}},
		"retries":    {func(ctx context.Context, call next) error { _ = call(ctx); return call(ctx) }, "Ensure twice", []string{"ensure web"}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(_ *testing.T, r *rig) {
				r.ensure = func(*pass) error { return io.EOF }
				r.config.Intercept = func(ctx context.Context, call provision.Call, next next) error {
					if call.Operation == provision.OperationEnsure {
						return c.intercept(ctx, next)
					}
					return next(ctx)
				}
				r.start()
				r.shows(r.put("web", "v1"), state.StatusError, c.expectedText, "")
				r.called(c.expectedCalls...)
			})
		})
	}
}

func TestInterceptKeepsTheKindOfAnErrorAndTheOptionalInterfaces(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.ensure = func(*pass) error { return errors.NotValidf("name") }
		r.config.Intercept = func(ctx context.Context, _ provision.Call, next func(context.Context) error) error { return next(ctx) }
		r.config.RemoveOrphans = true
		r.cloudHas(state.Ref{UID: state.NewUID(), Name: "orphan"})
		r.start()
		r.put("web", "v1")
		r.Pass(time.Hour)
		r.called("delete orphan", "ensure web")
	})
}
