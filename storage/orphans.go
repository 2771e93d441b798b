package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/chandler-go/chandler/internal/safe"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// These are the loop's defaults, which the search for orphans follows.
const (
	defaultResync  = 10 * time.Minute
	defaultTimeout = time.Minute
)

// Exists reports whether the last search found an orphan.
func (d *driver) Exists(_ context.Context, ref state.Ref) (bool, error) {
	return d.findings[d.name].isOrphan(ref), nil
}

// createOrImport asks State itself whether an owner has a record, since the last
// search may be old. A UID is never used again, so the answer stays true.
func (t *task) createOrImport(ctx context.Context) (state.StorageInfo, error) {
	item := t.item
	info, err := t.source.create(ctx, item)
	// State finds a record by its name too, so it would deny one whose name is lost.
	if owned, ok := errors.AsType[*OwnedError](err); ok && owned.Owner.Name != "" {
		switch _, found, readErr := t.config.State.Storage(ctx, owned.Owner); {
		case readErr != nil:
			return info, fmt.Errorf("looking for the owner %s: %w", owned.Owner, readErr)
		case !found:
			item.Orphan = owned.Owner
			info, err = t.source.create(ctx, item)
		}
	}
	if err == nil && item.Request.Import != "" {
		t.findings.imported(t.name, item.Request.Import)
	}
	return info, err
}

// describers returns, by kind, the sources that can be searched.
func (d *driver) describers() map[state.StorageKind]Describer {
	all := map[state.StorageKind]Describer{}
	for kind, s := range map[state.StorageKind]*source{state.Filesystem: d.filesystems, state.Volume: d.volumes} {
		if s != nil && s.describer != nil {
			all[kind] = s.describer
		}
	}
	return all
}

// ownersOnly describes a lister's items, with no IDs.
type ownersOnly struct{ Lister }

func (o ownersOnly) Describe(ctx context.Context) (all []Stored, _ error) {
	refs, err := o.List(ctx)
	for _, ref := range refs {
		all = append(all, Stored{Owner: ref})
	}
	return all, err
}

// watchOrphans names the provider's orphans. Only new storage depends on the search, so
// the watch counts as synced from the start, and a failure is logged and retried.
func (d *driver) watchOrphans(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	sink.Synced()
	for failures := 0; ; {
		var again <-chan time.Time
		err := safe.Call(func() error { return d.searchOrphans(ctx, sink) })
		switch {
		case ctx.Err() != nil:
		case err != nil:
			if failures++; failures == 1 {
				d.logger().WarnContext(ctx, "cannot look for orphaned storage", "error", err)
			}
			again = time.After(max(slowBackoff(d.config.Backoff).Delay(failures), backoff.RetryAfter(err)))
		case d.config.Resync >= 0:
			failures, again = 0, time.After(cmp.Or(d.config.Resync, defaultResync))
		}
		for ref := range d.findings[d.name].searchEnded(err) {
			sink.Changed(ref)
		}
		if err := d.findings[d.name].waitForNextSearch(ctx, again); err != nil {
			return err
		}
	}
}

// waitForNextSearch returns when timer fires, after an import, or conflictInterval after
// a record began to wait because of an orphan.
func (f *findings) waitForNextSearch(ctx context.Context, timer <-chan time.Time) error {
	var conflictTimer <-chan time.Time
	for conflict := f.conflict; ; {
		select {
		case <-conflict:
			conflict, conflictTimer = nil, time.After(conflictInterval)
			continue
		case <-conflictTimer:
		case <-timer:
		case <-f.outdated:
		case <-ctx.Done():
		}
		return ctx.Err()
	}
}

func (d *driver) searchOrphans(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	if d.config.Timeout >= 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, cmp.Or(d.config.Timeout, defaultTimeout))
		defer cancel()
	}
	var all []Stored
	describers := d.describers()
	for _, kind := range slices.Sorted(maps.Keys(describers)) {
		items, err := d.unrecorded(ctx, describers[kind])
		if err != nil {
			return err
		}
		for _, item := range items {
			item.Provider, item.Kind = d.name, kind
			all = append(all, item)
		}
	}

	before, orphans := d.findings[d.name].replace(all)
	for ref := range before {
		if _, still := orphans[ref]; !still {
			sink.Removed(ref)
		}
	}
	for ref := range orphans {
		if _, known := before[ref]; !known {
			sink.Changed(ref)
		}
	}
	return nil
}

// unrecorded returns the released items, and those that are there both before and
// after State says that it has no record, so that one which was just removed is
// not among them.
func (d *driver) unrecorded(ctx context.Context, source Describer) ([]Stored, error) {
	listed, err := source.Describe(ctx)
	if err != nil {
		return nil, err
	}
	suspects := map[state.Ref]bool{}
	for _, item := range listed {
		if item.released() {
			continue
		}
		_, found, err := d.config.State.Storage(ctx, item.Owner)
		if err != nil {
			return nil, err
		}
		if !found {
			suspects[item.Owner] = true
		}
	}
	if len(suspects) > 0 {
		listed, err = source.Describe(ctx)
	}
	return slices.DeleteFunc(slices.Clone(listed), func(item Stored) bool { return !item.released() && !suspects[item.Owner] }), err
}
