package store_test

import (
	"context"
	"encoding/json"
	"math"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

type names = store.Table[string, int]

func table[S, O any](f fixture, kind string) *store.Table[S, O] {
	f.t.Helper()
	t, err := store.Resources[S, O](f.Store, kind)
	f.must(err)
	return t
}

// putHeld adds a resource that the hold "dns" keeps from going.
func (f fixture) putHeld(t *names, name string, owner state.Ref) state.Ref {
	f.t.Helper()
	ref, err := t.Put(f.t.Context(), store.Resource[string]{Name: name, Owner: owner, Spec: "a"})
	f.must(err)
	f.must(t.Hold(f.t.Context(), ref, "dns"))
	return ref
}

func (f fixture) reportResource(t *names, ref state.Ref, value state.StatusValue, message string) {
	f.t.Helper()
	r, _, err := t.Get(f.t.Context(), ref)
	f.must(err)
	f.must(t.Report(f.t.Context(), ref, state.Report[int]{Generation: r.Generation, Status: state.Status{Value: value, Message: message}, Observed: 7}))
}

func TestRequiredResourceOfADyingOwnerWakesNoUnitsProvisioner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ctx := newFixture(t), t.Context()
		dns, web := table[string, int](f, "dns"), f.add("web")
		var refs []state.Ref
		for _, name := range []string{"first", "second"} {
			ref, err := dns.Put(ctx, store.Resource[string]{Name: name, Owner: web, Required: true})
			f.must(err)
			f.must(dns.Hold(ctx, ref, "dns"))
			refs = append(refs, ref)
		}
		f.must(f.RemoveApplication(ctx, web))
		takeEvents := events(t, f.Units().WatchWorkloads)
		takeEvents()
		f.must(dns.LiftHold(ctx, refs[0], "dns"))
		assert.Empty(t, takeEvents())
		assert.Len(t, f.get(web).Resources, 1)
	})
}

func TestResourceCountsInItsOwnersStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ctx := newFixture(t), t.Context()
		dns, web := table[string, int](f, "dns"), f.add("web")
		f.reportUnits(web, state.StatusActive, 1)
		ref := f.putHeld(dns, "web.example", web)
		live := begin(func() error { return f.WaitLive(ctx, web, store.Units) })
		assert.Equal(t, "waiting: dns web.example: waiting for the dns provisioner", f.get(web).Summary.String())

		changes := events(t, f.WatchApplications)
		changes()
		f.reportResource(dns, ref, state.StatusError, "zone is down")
		assert.Equal(t, "error: dns web.example: zone is down", f.get(web).Summary.String())
		assert.Equal(t, []string{"changed web"}, changes())
		assert.Empty(t, live)

		f.reportResource(dns, ref, state.StatusActive, "")
		assert.NoError(t, <-live)
		assert.NoError(t, dns.WaitLive(ctx, ref))

		f = f.restart()
		f.reportUnits(web, state.StatusActive, 1)
		assert.False(t, f.get(web).Live(), "an earlier run's report")
		revision := f.disk.revision
		f.reportResource(table[string, int](f, "dns"), ref, state.StatusActive, "")
		assert.True(t, f.get(web).Live())
		assert.Equal(t, revision, f.disk.revision)
	})
}

func TestResourceOutlivesSetApplicationsAndGoesWithItsOwner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ctx := newFixture(t), t.Context()
		dns, web := table[string, int](f, "dns"), f.add("web")
		owned, free := f.putHeld(dns, "web.example", web), f.putHeld(dns, "example", state.Ref{})
		lives := func() (all []state.Life) {
			list, err := dns.List(ctx)
			f.must(err)
			for _, r := range list {
				all = append(all, r.Life)
			}
			require.Equal(t, f.reopen().ListIndexes(), f.ListIndexes())
			return all
		}
		f.must(f.SetApplications(ctx, []store.Application{{Name: "web", Spec: spec("v2")}}))
		assert.Equal(t, []state.Life{state.Alive, state.Alive}, lives())

		f.must(f.SetApplications(ctx, nil))
		removed := begin(func() error { return f.WaitRemoved(ctx, web) })
		assert.Equal(t, []state.Life{state.Alive, state.Dying}, lives())
		assert.Empty(t, removed)
		f.must(dns.LiftHold(ctx, owned, "dns"))
		assert.NoError(t, <-removed)

		f.must(f.RemoveModel(ctx))
		removed = begin(func() error { return errors.Annotate(f.WaitRemoved(ctx, f.Model().Ref()), "model") })
		assert.Equal(t, []state.Life{state.Dying}, lives())
		assert.Empty(t, removed)
		f.must(f.ForceHoldOff(ctx, free, "dns"))
		assert.NoError(t, <-removed)
		assert.NoError(t, f.WaitRemoved(ctx, free))
	})
}

func TestResourceWaitsForItsPredecessorAndWakesOnlyItsOwnWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ctx := newFixture(t), t.Context()
		dns, web := table[string, int](f, "dns"), f.add("web")
		own, others, units := events(t, dns.Watch), events(t, table[string, int](f, "certificates").Watch), events(t, f.Units().WatchWorkloads)
		units()
		old := f.putHeld(dns, "a", web)
		assert.Equal(t, []string{"changed a"}, own())

		revision := f.disk.revision
		assert.Equal(t, old, f.putHeld(dns, "a", web))
		assert.Equal(t, revision, f.disk.revision)
		f.reportResource(dns, old, state.StatusActive, "")
		assert.Empty(t, units())
		f.must(f.Scale(ctx, web, 2))
		assert.Empty(t, own())

		f.must(dns.Remove(ctx, old))
		next, err := dns.Put(ctx, store.Resource[string]{Name: "a", Spec: "b"})
		f.must(err)
		assert.NotEqual(t, old, next)
		assert.Equal(t, []string{"changed a"}, own())
		_, visible, err := dns.Get(ctx, next)
		assert.False(t, visible, err)
		patience, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		assert.ErrorContains(t, dns.WaitLive(patience, next), "an earlier one of this name")

		f.must(dns.LiftHold(ctx, old, "dns"))
		assert.Equal(t, []string{"changed a", "removed a"}, own())
		found, _, err := dns.Find(ctx, "a")
		assert.Equal(t, next, found, err)
		assert.Empty(t, others())
	})
}

type login struct {
	Password state.Secret `json:"password,omitzero"`
}

type account struct {
	login
	Note    string
	Keys    map[string]state.Secret
	Backups []*login
	Address netip.Addr
	Since   time.Time
	cache   int `json:"-"` //nolint:unused // The tag is the point.
}

func TestResourceKeepsItsSecretsThroughAHostThatLacksItsType(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	fresh := func(password string) account {
		return account{
			login: login{state.NewSecret(password)}, Note: "[redacted]", Keys: map[string]state.Secret{"a": state.NewSecret("\xff[redacted]"), "b": {}},
			Backups: []*login{nil, {state.NewSecret("[redacted]")}}, Address: netip.MustParseAddr("10.0.0.1"), Since: time.Unix(1, 0).UTC(),
		}
	}
	accounts, want := table[account, login](f, "accounts"), fresh("first")
	ref, err := accounts.Put(ctx, store.Resource[account]{Name: "robot", Spec: want})
	f.must(err)
	assert.Equal(t, fresh("first"), want, "the caller's value is untouched")
	_, err = accounts.Put(ctx, store.Resource[account]{Name: "robot", Spec: fresh("second")})
	f.must(err)
	f.must(accounts.Report(ctx, ref, state.Report[login]{Generation: 2, Observed: login{state.NewSecret("token")}}))

	f = f.reopen()
	f.add("web")
	got, _, err := table[account, login](f.reopen(), "accounts").Get(ctx, ref)
	f.must(err)
	assert.Equal(t, fresh("second"), got.Spec)
	assert.Equal(t, "token", got.Report.Observed.Password.Reveal())

	_, _, err = table[int, int](f.reopen(), "accounts").Get(ctx, ref)
	assert.ErrorContains(t, err, "the stored spec does not decode")
}

func TestBadResourceIsRefusedAndNothingIsWritten(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	dying, anything := f.addDying("web"), table[any, int](f, "things")
	revision := f.disk.revision
	open := func(kind string) error { _, err := store.Resources[string, int](f.Store, kind); return err }
	put := func(r store.Resource[any]) error { _, err := anything.Put(ctx, r); return err }
	spec := func(spec any) error { return put(store.Resource[any]{Name: "a", Spec: spec}) }
	cycle := map[string]any{}
	cycle["self"] = cycle
	for cause, err := range map[string]error{
		"lower-case":         open("DNS"),
		"reserved":           open("application"),
		"already open":       open("things"),
		"name must":          put(store.Resource[any]{Name: "a\nb"}),
		"UID must be set":    put(store.Resource[any]{Name: "a", Owner: state.Ref{Name: "web"}}),
		"unsupported type":   spec(make(chan int)),
		"NaN":                spec(math.NaN()),
		"cycle":              spec(cycle),
		"invalid UTF-8":      spec("\xff"),
		"holds struct":       spec(struct{ hidden int }{1}),
		"holds state.Secret": spec(state.NewSecret("a")),
		"the limit is":       spec(strings.Repeat("a", store.MaxValue)),
	} {
		assert.ErrorIs(t, err, errors.NotValid, cause)
		assert.ErrorContains(t, err, cause)
	}
	assert.ErrorIs(t, put(store.Resource[any]{Name: "a", Owner: dying}), state.ErrNotAlive)
	assert.ErrorIs(t, put(store.Resource[any]{Name: "a", Owner: state.Ref{UID: "gone", Name: "db"}}), errors.NotFound)
	assert.Equal(t, revision, f.disk.revision)
}

func TestInvalidUTF8IsRefusedInAnyPartOfAValue(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	type document struct {
		Text   string
		Labels map[string]string
		Raw    json.RawMessage
	}
	texts, documents := table[string, string](f, "texts"), table[document, int](f, "documents")
	_, err := texts.Put(ctx, store.Resource[string]{Name: "a", Spec: "caf\xe9"})
	assert.ErrorIs(t, err, errors.NotValid)
	for _, spec := range []document{{Text: "caf\xe9"}, {Labels: map[string]string{"caf\xe9": ""}}, {Raw: []byte("\"caf\xe9\"")}} {
		_, err := documents.Put(ctx, store.Resource[document]{Name: "a", Spec: spec})
		assert.ErrorIs(t, err, errors.NotValid, "%+v", spec)
	}

	// The replacement character itself is valid text.
	ref, err := texts.Put(ctx, store.Resource[string]{Name: "a", Spec: "caf\ufffd"})
	require.NoError(t, err)
	assert.ErrorIs(t, texts.Report(ctx, ref, state.Report[string]{Generation: 1, Observed: "caf\xe9"}), errors.NotValid)
	stored, _, err := table[string, string](f.reopen(), "texts").Get(ctx, ref)
	require.NoError(t, err)
	assert.Equal(t, "caf\ufffd", stored.Spec)
}

func TestDecodingErrorOmitsTheStoredValue(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	ref, err := table[string, int](f, "tokens").Put(ctx, store.Resource[string]{Name: "a", Spec: "hunter2"})
	require.NoError(t, err)
	_, _, err = table[netip.Addr, int](f.reopen(), "tokens").Get(ctx, ref)
	require.ErrorIs(t, err, errors.NotValid)
	assert.NotContains(t, err.Error(), "hunter2")

	f.disk.records[[2]string{"spec", "a"}] = []byte(`{"pullPassword": "\hunter2"}`)
	_, err = store.OpenBackend(f.disk, store.Config{})
	assert.EqualError(t, err, `corrupt spec record "a": invalid JSON at byte 18`)
}

func TestWaitingOwnerThatIsRemovedGivesUpItsPlace(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	first := f.add("web")
	f.must(f.Units().HoldWorkload(ctx, first, "units"))
	f.must(f.RemoveApplication(ctx, first))
	second := f.add("web")
	entry := f.putHeld(table[string, int](f, "dns"), "web.example", second)
	f.must(f.RemoveApplication(ctx, second))
	third := f.add("web")

	f = f.restart()
	f.must(f.Units().LiftWorkloadHold(ctx, first, "units"))
	f.must(table[string, int](f, "dns").LiftHold(ctx, entry, "dns"))
	require.Equal(t, []state.Ref{third}, f.refs())
	living, _, err := f.FindApplication(ctx, "web")
	require.NoError(t, err)
	require.Equal(t, third, living)
	_, started, err := f.Units().Workload(ctx, third)
	require.NoError(t, err)
	require.True(t, started)
}
