package provision_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	pt "github.com/chandler-go/chandler/internal/test/rig"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker/reconcile"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	pass   = provision.Pass[string, string]
	record = state.Record[string, string]
)

// rig is a table, the State over it, and a driver that does as its hooks say.
type rig struct {
	*pt.Rig
	table *store.Table[string, string]
	// config is what start uses. With no resync, a missed event is never made up for.
	config provision.Config[string, string]
	// Without a hook, Ensure observes the spec and Delete says gone.
	ensure func(*pass) error
	delete func(*pass) (bool, error)

	mu    sync.Mutex
	calls []string
}

func run(t *testing.T, test func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Rig: pt.New(t)}
		var err error
		r.table, err = store.Resources[string, string](r.Store, "things")
		require.NoError(t, err)
		r.config = provision.Config[string, string]{Name: "things", State: r, Driver: r, Idempotent: true, Settle: -1, Resync: -1, Backoff: pt.Backoff, Logger: pt.Logger}
		test(t, r)
	})
}

func (r *rig) start() *provision.Provisioner {
	r.T.Helper()
	p, err := provision.New(r.config)
	r.Own(p, err)
	return p
}

func (r *rig) put(name, spec string) state.Ref {
	r.T.Helper()
	ref, err := r.table.Put(r.T.Context(), store.Resource[string]{Name: name, Spec: spec})
	r.Must(err)
	return ref
}

func (r *rig) remove(ref state.Ref) {
	r.T.Helper()
	r.Must(r.table.Remove(r.T.Context(), ref))
}

func (r *rig) record(ref state.Ref) record {
	r.T.Helper()
	got, found, err := r.table.Get(r.T.Context(), ref)
	require.NoError(r.T, err)
	require.True(r.T, found, "%s has no record", ref)
	return got
}

func (r *rig) gone(ref state.Ref) {
	r.T.Helper()
	got, found, err := r.table.Get(r.T.Context(), ref)
	require.NoError(r.T, err)
	require.False(r.T, found, "the record is still there: %+v", got)
}

func (r *rig) shows(ref state.Ref, value state.StatusValue, text, observed string) {
	r.T.Helper()
	report := r.record(ref).Report
	r.RequireStatus(report.Status, value, text)
	require.Equal(r.T, observed, report.Observed)
}

func (r *rig) note(call string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls = append(r.calls, call)
}

// called checks the driver's calls since it was last asked.
func (r *rig) called(want ...string) {
	r.T.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	require.Equal(r.T, want, r.calls)
	r.calls = nil
}

func (r *rig) Ensure(_ context.Context, p *pass) error {
	if r.note("ensure " + p.Ref.Name); r.ensure != nil {
		return r.ensure(p)
	}
	p.Observed = p.Spec
	return nil
}

func (r *rig) Delete(_ context.Context, p *pass) (bool, error) {
	if r.note("delete " + p.Ref.Name); r.delete != nil {
		return r.delete(p)
	}
	return true, nil
}

func (r *rig) Watch(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return r.table.Watch(ctx, sink)
}

func (r *rig) Get(ctx context.Context, ref state.Ref) (record, bool, error) {
	return r.table.Get(ctx, ref)
}

func (r *rig) Report(ctx context.Context, ref state.Ref, report state.Report[string]) error {
	return r.Call(ctx, pt.Report, ref, func() error { return r.table.Report(ctx, ref, report) })
}

func (r *rig) Hold(ctx context.Context, ref state.Ref, hold state.Hold) error {
	return r.Call(ctx, pt.Hold, ref, func() error { return r.table.Hold(ctx, ref, hold) })
}

func (r *rig) LiftHold(ctx context.Context, ref state.Ref, hold state.Hold) error {
	return r.Call(ctx, pt.Lift, ref, func() error { return r.table.LiftHold(ctx, ref, hold) })
}

// withoutHolds hides a State's holds.
type withoutHolds struct {
	provision.State[string, string]
}

type planner struct {
	*rig
	plan func(*pass) (provision.Action, error)
}

func (d planner) Plan(_ context.Context, p *pass) (provision.Action, error) { return d.plan(p) }

type explainer struct {
	*rig
	explain func(*pass, error)
}

func (d explainer) Explain(p *pass, cause error) { d.explain(p, cause) }

// finder is a cloud that has some things from the start, until they are deleted.
type finder struct {
	*rig
	things []state.Ref
}

func (r *rig) cloudHas(things ...state.Ref) {
	d := &finder{r, things}
	var hub reconcile.Hub[state.Ref]
	r.config.Driver = d
	r.config.Watches = append(r.config.Watches, func(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
		return hub.Watch(ctx, sink, d.list)
	})
}

func (d *finder) list() []state.Ref {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.things)
}

func (d *finder) Exists(_ context.Context, ref state.Ref) (bool, error) {
	return slices.Contains(d.list(), ref), nil
}

func (d *finder) Delete(ctx context.Context, p *pass) (bool, error) {
	gone, err := d.rig.Delete(ctx, p)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.things = slices.DeleteFunc(d.things, func(ref state.Ref) bool { return gone && ref == p.Ref })
	return gone, err
}
