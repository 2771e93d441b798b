package sim

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
)

// ledger is what the host has asked for, kept apart from the store so that the
// store is checked too.
type ledger struct {
	// want has the living applications, by name, and asked all there have been.
	want  map[string]*asked
	asked map[state.UID]*asked
	// data is what was written to each filesystem, until it is destroyed.
	data map[state.ProviderID]string
	// slots remembers the filesystem of each ordinal that has had one.
	slots map[slot]state.ProviderID

	info         *state.OperatorInfo
	modelRemoved bool
	// configLost is set once the agent's configuration has been lost. An agent that
	// starts before the new one is registered is then refused until it is.
	configLost    bool
	acceptedStart int
	parsed        broker.AgentConfig
	password      state.Secret

	// lateLift is set once the lifting of a firewall's hold has landed late.
	lateLift bool

	foreignData state.ProviderID
	// orphan is a volume with data, whose record was lost. It is empty in most worlds.
	orphan state.ProviderID
	// importer names the provisioner that imported it.
	importer string

	// wantStorage has the living storage of no application, by name, and askedStorage
	// all there has been.
	wantStorage  map[string]*askedStorage
	askedStorage map[state.UID]*askedStorage
	// wantEntries has the living resources, by their owners' UIDs.
	wantEntries map[state.UID]entry
}

type slot struct {
	// owner is the application, or the storage itself if it has none.
	owner state.UID
	state.Slot
}

type asked struct {
	store.Application
	ref       state.Ref
	removed   bool
	exposures []state.Exposure
	// destroyed has the storage names that were taken away while they said destroy.
	destroyed map[string]bool
}

func newLedger() ledger {
	return ledger{
		want: map[string]*asked{}, asked: map[state.UID]*asked{}, data: map[state.ProviderID]string{}, slots: map[slot]state.ProviderID{},
		wantStorage: map[string]*askedStorage{}, askedStorage: map[state.UID]*askedStorage{}, wantEntries: map[state.UID]entry{},
	}
}

// foreign owns a workload and a filesystem that this State knows nothing of.
var foreign = state.Ref{UID: "foreign", Name: "foreign"}

func (w *world) plantForeignObjects() {
	require.NoError(w.t, w.cloud.EnsureWorkload(w.ctx, broker.Workload{Application: foreign, Generation: 1, Spec: *spec("theirs"), Scale: 1}))
	info, err := w.disks.Provider().Filesystems.Create(w.ctx, storage.Item{
		Ref: foreign, Request: state.StorageRequest{Kind: state.Filesystem, Provider: "fake", Size: state.MiB},
	})
	require.NoError(w.t, err)
	w.foreignData = info.ProviderID
}

func spec(image string) *state.Spec {
	return &state.Spec{Image: image, Ports: []state.Port{{Number: 8080}}}
}

// withDisks gives a spec a plain filesystem and one on a volume.
func withDisks(s *state.Spec, onRemove state.Removal) *state.Spec {
	s.Storage = map[string]state.StorageSpec{
		"files": {Provider: "fake", Size: state.MiB, OnRemove: onRemove},
		"disk":  {Provider: "fake", Size: state.MiB, OnRemove: onRemove, VolumeBacked: true},
	}
	return s
}

// clients are where the invariants try to connect from.
var clients = []netip.Addr{netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("192.0.2.1")}

func openTo(port uint16, sources ...netip.Addr) *state.Exposure {
	e := &state.Exposure{Ports: []state.ExposedPort{{Number: port}}}
	for _, source := range sources {
		e.Sources = append(e.Sources, netip.PrefixFrom(source, source.BitLen()))
	}
	return e
}

// act is one step by the host, or by someone else who edits the cloud.
func (w *world) act(about string, do func()) {
	w.Logf("HOST %s", about)
	w.Step(do)
}

// set adds or changes applications, in one write. The store may refuse a change to storage.
func (w *world) set(apps ...store.Application) {
	var about []string
	for _, app := range apps {
		about = append(about, fmt.Sprintf("%s: %+v, scale %d, exposure %+v", app.Name, *app.Spec, app.Scale, app.Exposure))
	}
	w.act("sets "+strings.Join(about, "; "), func() {
		all := slices.Clone(apps)
		for name, other := range w.want {
			if !slices.ContainsFunc(apps, func(app store.Application) bool { return app.Name == name }) {
				all = append(all, other.Application)
			}
		}
		err := w.store.SetApplications(w.ctx, all)
		if errors.Is(err, errors.NotSupported) || errors.Is(err, state.ErrNotAlive) {
			w.Logf("HOST is refused: %v", err)
			return
		}
		require.NoError(w.t, err)
		for _, app := range apps {
			w.note(app)
		}
	})
}

func (w *world) note(app store.Application) {
	a := w.want[app.Name]
	if a == nil {
		ref, _, err := w.store.FindApplication(w.ctx, app.Name)
		require.NoError(w.t, err)
		// A removal that is cancelled keeps the UID.
		a = cmp.Or(w.asked[ref.UID], &asked{ref: ref, destroyed: map[string]bool{}})
		a.removed = false
		w.want[app.Name], w.asked[ref.UID] = a, a
	} else {
		w.takeAway(a, app.Spec.Storage)
	}
	if a.Application = app; app.Exposure != nil {
		a.exposures = append(a.exposures, *app.Exposure)
	}
}

// takeAway notes the end of each storage entry that is not among those kept.
func (w *world) takeAway(a *asked, kept map[string]state.StorageSpec) {
	for name, entry := range a.Spec.Storage {
		if _, stays := kept[name]; !stays {
			a.destroyed[name] = a.destroyed[name] || entry.OnRemove == state.Destroy
		}
	}
}

// change edits a copy of a living application, if there is one of that name.
func (w *world) change(name string, edit func(*store.Application)) {
	if a := w.want[name]; a != nil {
		app := a.Application
		app.Spec = new(*app.Spec)
		app.Spec.Storage = maps.Clone(app.Spec.Storage)
		edit(&app)
		w.set(app)
	}
}

func (w *world) remove(name string) {
	if a := w.want[name]; a != nil {
		w.act("removes "+name, func() {
			require.NoError(w.t, w.store.RemoveApplication(w.ctx, a.ref))
			w.forget(a)
		})
	}
}

func (w *world) forget(a *asked) {
	w.takeAway(a, nil)
	a.removed = true
	delete(w.want, a.Name)
	delete(w.wantEntries, a.ref.UID)
}

func (w *world) setOperator(address string) {
	w.act("gives the agent "+address, func() {
		w.info = &state.OperatorInfo{APIAddresses: []string{address}, Image: "agent", Version: "1.0.0"}
		require.NoError(w.t, w.store.SetOperatorInfo(w.ctx, *w.info))
	})
}

func (w *world) rotate() {
	w.act("rotates the password", func() { require.NoError(w.t, w.store.RotateOperatorPassword(w.ctx)) })
}

func (w *world) removeModel() {
	w.act("removes the model", func() {
		require.NoError(w.t, w.store.RemoveModel(w.ctx))
		w.modelRemoved, w.info = true, nil
		for _, a := range slices.Collect(maps.Values(w.want)) {
			w.forget(a)
		}
		for _, s := range slices.Collect(maps.Values(w.wantStorage)) {
			w.forgetStorage(s, s.OnRemove)
		}
	})
}
