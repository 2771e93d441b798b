package programs

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/provision/provisiontest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/statetest"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/reconcile"
)

type (
	Name    string
	Address = netip.Addr
	dnsPass = provision.Pass[Name, Address]
)

type zone interface {
	Upsert(context.Context, state.UID, Name) (Address, error)
	Delete(context.Context, state.UID) (gone bool, _ error)
}

type dns struct{ zone zone }

func (d dns) Ensure(ctx context.Context, p *provision.Pass[Name, Address]) (err error) {
	p.Observed, err = d.zone.Upsert(ctx, p.Ref.UID, p.Spec)
	return err
}

func (d dns) Delete(ctx context.Context, p *provision.Pass[Name, Address]) (gone bool, _ error) {
	return d.zone.Delete(ctx, p.Ref.UID)
}

func (dns) SettleTime() time.Duration { return 0 }

type memoryZone struct{ names sync.Map }

func (z *memoryZone) Upsert(_ context.Context, uid state.UID, name Name) (Address, error) {
	switch name {
	case "invalid":
		return Address{}, errors.NotValidf("name %q", name)
	case "unavailable":
		return Address{}, errors.NotYetAvailablef("name %q", name)
	}
	z.names.Store(uid, name)
	return netip.IPv6Loopback(), nil
}

func (z *memoryZone) Delete(_ context.Context, uid state.UID) (bool, error) {
	z.names.Delete(uid)
	return true, nil
}

func (z *memoryZone) contains(ref state.Ref) bool {
	_, ok := z.names.Load(ref.UID)
	return ok
}

func TestResourceIsProvisionedAndRemovedWithItsOwner(t *testing.T) {
	withHost(t, func(t *testing.T, h *fakeHost) {
		ctx, cloud := within(t, time.Hour), new(memoryZone)
		names := must(store.Resources[Name, Address](h.records, "dns"))
		keep(t, must(provision.New(provision.Config[Name, Address]{Name: "dns", State: names, Driver: dns{cloud}})))
		app := h.add("web", webSpec(), 1)

		ref := must(names.Put(ctx, store.Resource[Name]{Name: "web", Owner: app, Spec: "web.test"}))
		require.NoError(t, names.WaitLive(ctx, ref))
		require.Equal(t, ref, found(names.Find(ctx, "web")))
		require.Equal(t, netip.IPv6Loopback(), found(names.Get(ctx, ref)).Report.Observed)

		others := must(names.PutAll(ctx, []store.Resource[Name]{{Name: "a", Owner: app, Spec: "invalid"}, {Name: "b", Spec: "unavailable"}}))
		require.Equal(t, state.StatusError, h.status(app).Summary.Value)
		require.Equal(t, state.StatusError, found(names.Get(ctx, others[0])).Report.Status.Value)
		require.Equal(t, state.StatusWaiting, found(names.Get(ctx, others[1])).Report.Status.Value)
		require.Len(t, must(names.List(ctx)), 3)

		require.NoError(t, names.Remove(ctx, others[1]))
		require.NoError(t, h.records.WaitRemoved(ctx, others[1]))
		h.remove(app)
		require.False(t, cloud.contains(ref))
		require.Empty(t, must(names.List(ctx)))
	})
}

// databases is a driver that gives its owner's units a variable.
type databases struct{ available *atomic.Bool }

func (d databases) Ensure(_ context.Context, p *provision.Pass[string, struct{}]) error {
	if !d.available.Load() {
		p.Status = state.Waiting("creating the database")
		p.RequeueAfter(time.Second)
		return nil
	}
	p.SecretEnv = map[string]state.Secret{"DATABASE_URL": state.NewSecret("postgres://db/" + p.Ref.Name + "?" + p.Spec)}
	return nil
}

func (databases) Delete(context.Context, *provision.Pass[string, struct{}]) (bool, error) {
	return true, nil
}

func TestRequiredResourceGivesUnitsASecretVariable(t *testing.T) {
	withHost(t, func(t *testing.T, h *fakeHost) {
		ctx, driver := t.Context(), databases{new(atomic.Bool)}
		table := must(store.Resources[string, struct{}](h.records, "databases"))
		keep(t, must(provision.New(provision.Config[string, struct{}]{Name: "databases", State: table, Driver: driver})))

		web := must(h.records.AddApplication(ctx, store.Application{Name: "web"}))
		must(table.Put(ctx, store.Resource[string]{Name: "shop", Owner: web, Required: true, Spec: "utf8"}))
		require.NoError(t, h.records.SetApplications(ctx, []store.Application{{Name: "web", Spec: webSpec(), Scale: 3}}))
		require.Equal(t, state.StatusWaiting, h.status(web).Summary.Value)
		require.Empty(t, h.cloud.Inspect("web").Status.Units)

		driver.available.Store(true)
		h.live(web)
		require.Equal(t, "postgres://db/shop?utf8", h.cloud.Inspect("web").Workload.Spec.SecretEnv["DATABASE_URL"].Reveal())
	})
}

// fullDriver implements each optional interface of docs/provisioners.md.
type fullDriver struct{ cloud *memoryZone }

var _ interface {
	provision.Finder
	provision.Planner[Name, Address]
	provision.Explainer[Name, Address]
} = fullDriver{}

func (fullDriver) Plan(_ context.Context, p *dnsPass) (provision.Action, error) {
	if p.Spec == "refused" {
		return 0, errors.NotSupportedf("name %q", p.Spec)
	}
	if p.Life != state.Alive {
		return provision.Delete, nil
	}
	return provision.Ensure, nil
}

func (d fullDriver) Ensure(ctx context.Context, p *dnsPass) error {
	passCount := provision.Remember[int](p)
	*passCount++
	p.Status.Message = fmt.Sprint("repeated: ", *passCount > 1)
	p.Cooldown(time.Second)
	return p.Write(func() error { return dns{d.cloud}.Ensure(ctx, p) })
}

func (d fullDriver) Delete(ctx context.Context, p *dnsPass) (bool, error) {
	return d.cloud.Delete(ctx, p.Ref.UID)
}

func (d fullDriver) Exists(_ context.Context, ref state.Ref) (bool, error) {
	return d.cloud.contains(ref), nil
}

func (fullDriver) Explain(p *dnsPass, cause error) { p.Status.Message = "explained: " + cause.Error() }

func (z *memoryZone) list(context.Context) (map[state.Ref]Name, error) {
	entries := map[state.Ref]Name{}
	for uid, name := range z.names.Range {
		entries[state.Ref{UID: uid.(state.UID), Name: string(name.(Name))}] = name.(Name)
	}
	return entries, nil
}

func TestDriverUsesTheOptionalInterfaces(t *testing.T) {
	withRecords(t, func(t *testing.T, h *fakeHost) {
		ctx, cloud, orphan := within(t, time.Hour), new(memoryZone), newRef("orphan")
		must(cloud.Upsert(ctx, orphan.UID, "orphan"))
		names := must(store.Resources[Name, Address](h.records, "dns"))
		keep(t, must(provision.New(provision.Config[Name, Address]{
			Name: "dns", State: names, Driver: fullDriver{cloud}, Hold: "dns-a", MarksWrites: true, RemoveOrphans: true, Settle: time.Second, Logger: silent,
			Watches: []reconcile.Watch[state.Ref]{reconcile.Poll(reconcile.PollConfig[state.Ref, Name]{List: cloud.list})},
			Filter:  func(_ context.Context, ref state.Ref) (bool, error) { return ref.Name != "filtered", nil },
		})))
		put := func(name Name) state.Ref {
			return must(names.Put(ctx, store.Resource[Name]{Name: string(name), Spec: name}))
		}
		web, refused, filtered := put("web"), put("refused"), put("filtered")
		pass(time.Minute)
		require.False(t, cloud.contains(orphan))
		require.False(t, cloud.contains(filtered))
		require.Equal(t, []state.Hold{"dns-a"}, found(names.Get(ctx, web)).Holds)
		require.Empty(t, found(names.Get(ctx, refused)).Holds)
		require.Contains(t, found(names.Get(ctx, refused)).Report.Status.Message, "explained: ")

		cloud.names.Delete(web.UID)
		pass(time.Minute)
		require.True(t, cloud.contains(web), "the watch triggers a repair before the resync")
		require.Equal(t, "repeated: true", found(names.Get(ctx, web)).Report.Status.Message)
	})
}

type fakeZone struct {
	faults *provisiontest.Faults
	names  map[state.UID]Name
}

func (z fakeZone) Upsert(ctx context.Context, uid state.UID, name Name) (Address, error) {
	return provisiontest.Call(ctx, z.faults, "Upsert", string(name), func() (Address, error) {
		z.names[uid] = name
		return netip.IPv6Loopback(), nil
	})
}

func (z fakeZone) Delete(ctx context.Context, uid state.UID) (bool, error) {
	return provisiontest.Call(ctx, z.faults, "Delete", "", func() (bool, error) {
		delete(z.names, uid)
		return true, nil
	})
}

func TestNoFaultLeaksOrLosesAName(t *testing.T) {
	provisiontest.Sweep(t, func(t *testing.T, faults *provisiontest.Faults) provisiontest.World {
		names := must(store.Resources[Name, Address](must(store.New(store.Config{})), "dns"))
		cloud := fakeZone{faults, map[state.UID]Name{}}
		put := func(name string, spec Name) state.Ref {
			ref := must(names.Put(t.Context(), store.Resource[Name]{Name: name, Spec: spec}))
			time.Sleep(time.Second)
			return ref
		}
		return provisiontest.World{
			Start: func() (worker.Worker, error) {
				return provision.New(provision.Config[Name, Address]{
					Name: "dns", State: provisiontest.WrapState(faults, names), Driver: dns{cloud}, Settle: time.Minute, Logger: silent,
				})
			},
			Edits: func() {
				put("web", "old.test")
				put("web", "web.test")
				require.NoError(t, names.Remove(t.Context(), put("db", "db.test")))
			},
			Invariant: func() error {
				if len(cloud.names) > 2 {
					return fmt.Errorf("the zone has %d names for 2 records", len(cloud.names))
				}
				return nil
			},
			Snapshot: func() string {
				if len(cloud.names) != 1 {
					faults.Errorf("the zone has %v, expected only web.test", cloud.names)
				}
				records, err := names.List(t.Context())
				return fmt.Sprint(slices.Sorted(maps.Values(cloud.names)), len(records), records[0].Status, err)
			},
			Settle: time.Minute, Timeout: time.Minute,
		}
	})
}

type nameRecord = state.Record[Name, Address]

// nameTable is a provision.State and a provision.Holder on a database of one's own.
type nameTable struct{ *table[nameRecord] }

var _ provision.Holder = nameTable{}

func (db nameTable) Watch(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return db.watch(ctx, sink)
}

func (db nameTable) Get(_ context.Context, ref state.Ref) (nameRecord, bool, error) {
	return db.read(ref)
}

func (db nameTable) Report(_ context.Context, ref state.Ref, report state.Report[Address]) error {
	return db.write(ref, func(r *nameRecord) { r.Report = report })
}

func (db nameTable) Hold(_ context.Context, ref state.Ref, hold state.Hold) error {
	return db.transact(ref, func(r *row[nameRecord]) error { return addHold(r.record.Life, &r.record.Holds, hold) })
}

func (db nameTable) LiftHold(_ context.Context, ref state.Ref, hold state.Hold) error {
	return ignoreMissing(db.write(ref, func(r *nameRecord) { dropHold(&r.Holds, hold) }))
}

func TestOwnRecordsStateKeepsTheContract(t *testing.T) {
	t.Parallel()
	statetest.TestRecords(t, func(*testing.T) statetest.RecordsHarness[Name, Address] {
		db := nameTable{newTable(func(r *nameRecord) bool { return r.Life != state.Alive && len(r.Holds) == 0 })}
		return statetest.RecordsHarness[Name, Address]{
			State:    db,
			Spec:     func(n int) Name { return Name(fmt.Sprint("name", n, ".test")) },
			Observed: func(n int) Address { return netip.AddrFrom4([4]byte{192, 0, 2, byte(n)}) },
			Add: func(_ context.Context, name string, spec Name) (state.Ref, error) {
				ref := newRef(name)
				return db.insert(ref, nameRecord{Ref: ref, Life: state.Alive, Generation: 1, Spec: spec}), nil
			},
			SetSpec: func(_ context.Context, ref state.Ref, spec Name) error {
				return db.edit(ref, func(r *nameRecord) { r.Spec = spec; r.Generation++ })
			},
			Remove: func(_ context.Context, ref state.Ref) error {
				return db.edit(ref, func(r *nameRecord) { r.Life = state.Dying })
			},
		}
	})
}
