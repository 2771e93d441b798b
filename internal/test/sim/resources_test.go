package sim

import (
	"context"
	"fmt"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// This file has a provisioner of the host's own, whose resources are owned by applications.

// entry is an application's name in a zone.
type entry struct {
	Owner    state.Ref
	Hostname string
}

func (w *world) entries() *store.Table[entry, string] { return entriesOf(w.store) }

func entriesOf(s *store.Store) *store.Table[entry, string] {
	table, err := store.Resources[entry, string](s, "dns")
	if err != nil {
		panic(err) // The store is open, and the kind has no other types.
	}
	return table
}

type dns struct{ *world }

func (d dns) Ensure(ctx context.Context, p *provision.Pass[entry, string]) (err error) {
	ref, want := p.Ref, p.Spec
	p.Observed, err = call(ctx, d.world, "Upsert", ref.Name, func(ctx context.Context) (string, error) {
		record, _, err := d.entries().Get(ctx, ref)
		d.checkHeld("entry", ref, record.Holds)
		d.zone[ref.UID] = want
		return want.Hostname, err
	})
	return err
}

func (d dns) Delete(ctx context.Context, p *provision.Pass[entry, string]) (gone bool, _ error) {
	ref := p.Ref
	return call(ctx, d.world, "DeleteEntry", ref.Name, func(ctx context.Context) (bool, error) {
		record, _, err := d.entries().Get(ctx, ref)
		d.expect(record.Life != state.Alive, "the entry of %s is deleted, and it was not removed", ref.Name)
		delete(d.zone, ref.UID)
		return true, err
	})
}

// putEntry gives a living application a hostname, or with an empty one takes it away.
func (w *world) putEntry(name, hostname string) {
	w.act(fmt.Sprintf("names %s %q", name, hostname), func() {
		owner := w.want[name].ref
		if hostname != "" {
			w.wantEntries[owner.UID] = entry{owner, hostname}
			_, err := w.entries().Put(w.ctx, store.Resource[entry]{Name: name, Owner: owner, Spec: w.wantEntries[owner.UID]})
			require.NoError(w.t, err)
			return
		}
		delete(w.wantEntries, owner.UID)
		ref, found, err := w.entries().Find(w.ctx, name)
		if require.NoError(w.t, err); found {
			require.NoError(w.t, w.entries().Remove(w.ctx, ref))
		}
	})
}

// checkEntriesOwned fails if an application has gone before its entry.
func (w *world) checkEntriesOwned() {
	for _, e := range w.zone {
		w.expect(w.application(e.Owner).Ref == e.Owner, "%s has outlived %s", e.Hostname, e.Owner)
	}
}

// checkEntries is for quiescence.
func (w *world) checkEntries() string {
	records, err := w.entries().List(w.ctx)
	require.NoError(w.t, err)
	w.expect(len(records) == len(w.wantEntries), "the entries are recorded as %+v", records)
	if !w.subset.has(withEntries) {
		return ""
	}
	w.expect(len(w.zone) == len(w.wantEntries), "the zone has %v", w.zone)
	var end []string
	for _, status := range records {
		record, _, err := w.entries().Get(w.ctx, status.Ref)
		require.NoError(w.t, err)
		have := w.zone[status.Ref.UID]
		w.expect(status.Live() && have == w.wantEntries[have.Owner.UID] && have == record.Spec && record.Report.Observed == have.Hostname,
			"the entry of %s is %+v, and reported as %+v", status.Ref.Name, have, record.Report)
		end = append(end, have.Hostname)
	}
	slices.Sort(end)
	return fmt.Sprint("the zone has ", end)
}
