package store_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

func TestStorageWakesEachWatchOnlyForWhatItActsOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ctx := newFixture(t), t.Context()
		web := f.runWeb(data(), 0)
		watches := map[string]func() []string{
			"host": events(t, f.WatchApplications), "units": events(t, f.Units().WatchWorkloads),
			"storage": events(t, f.Storage().WatchStorage), "firewall": events(t, f.Firewall().WatchFirewalls),
		}
		woke := func(err error, want ...string) {
			t.Helper()
			require.NoError(t, err)
			var got []string
			for name, take := range watches {
				if len(take()) > 0 {
					got = append(got, name)
				}
			}
			require.ElementsMatch(t, want, got)
		}
		step := func() error { return f.step(f.item("web/data/0")) }
		woke(nil, "host", "units", "firewall") // the listings

		woke(f.Scale(ctx, web, 1), "host", "units", "storage")
		woke(step(), "host")          // hold
		woke(step(), "host")          // record
		woke(step(), "host")          // hold the attachment
		woke(step(), "host", "units") // record the attachment
		woke(step(), "host")          // report

		item, revision := f.item("web/data/0"), f.disk.revision
		attachment := item.Attachments[0]
		woke(step())
		woke(f.Storage().HoldStorage(ctx, item.Ref, "storage"))
		woke(f.Storage().RecordStorage(ctx, item.Ref, *item.Info))
		woke(f.Storage().LiftStorageHold(ctx, item.Ref, "other"))
		woke(f.Storage().HoldAttachment(ctx, item.Ref, attachment.UID, "storage"))
		woke(f.Storage().RecordAttachment(ctx, item.Ref, attachment.UID, *attachment.Info))
		woke(f.Storage().LiftAttachmentHold(ctx, item.Ref, attachment.UID, "other"))
		assert.Equal(t, revision, f.disk.revision)

		woke(f.Storage().RecordAttachment(ctx, item.Ref, attachment.UID, state.AttachmentInfo{Path: "/moved"}), "host", "units")
		woke(f.SetSpec(ctx, web, data(destroyed)), "host", "units")
		woke(f.Scale(ctx, web, 0), "host", "units")
		f.applied(web)
		woke(nil, "host", "storage")    // a report never wakes its writer
		woke(step(), "host", "storage") // detach
		woke(f.RemoveApplication(ctx, web), "host", "units", "storage", "firewall")
		f.must(step())
		assert.Equal(t, []string{"removed web/data/0"}, watches["storage"]())
		woke(nil, "host")
	})
}

func TestStorageIsLiveOnceAttachedWhereWantedAndNowhereElse(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	web := f.runWeb(data(), 0)
	liveAfter := func(writes int) {
		t.Helper()
		for range writes {
			require.False(t, f.get(web).Live(store.Storage))
			require.False(t, f.get(web).Live())
			f.must(f.step(f.item("web/data/0")))
		}
		require.True(t, f.get(web).Live(store.Storage))
	}
	liveAfter(0)
	f.must(f.Scale(ctx, web, 1))
	f.applied(web, unit(0))
	assert.True(t, f.get(web).Live(store.Units, store.Firewall))
	liveAfter(5)

	f.must(f.Scale(ctx, web, 0))
	assert.False(t, f.get(web).Live(store.Storage), "it is still attached")
	f.applied(web)
	liveAfter(2)
	f.must(f.SetSpec(ctx, web, *spec("v1")))
	liveAfter(1)
}

func TestSummaryGivesStoragesTroubleUnlessTheUnitsHaveWorse(t *testing.T) {
	f := newFixture(t)
	web := f.runWeb(data(), 2)
	report := func(name string, value state.StatusValue, message string) {
		f.must(f.Storage().ReportStorage(t.Context(), f.item(name).Ref, state.Status{Value: value, Message: message}))
	}
	expect := func(want string) {
		t.Helper()
		assert.Equal(t, want, f.get(web).Summary.String())
	}
	expect("active")
	f.reportUnits(web, state.StatusWaiting, 0)
	report("web/data/0", state.StatusAttaching, "")
	expect("waiting: units")
	report("web/data/0", state.StatusAttaching, "busy")
	expect("waiting: storage web/data/0: busy")
	f.reportUnits(web, state.StatusBlocked, 0)
	expect("blocked: units")
	report("web/data/1", state.StatusError, "lost")
	expect("error: storage web/data/1: lost")
	f.provision()
	expect("blocked: units")

	f.must(f.RemoveApplication(t.Context(), web))
	expect("waiting: removing")
	report("web/data/1", state.StatusError, "cannot destroy")
	expect("error: storage web/data/1: cannot destroy")
}

func TestStoragesWarningShowsInASummaryThatStaysActive(t *testing.T) {
	f := newFixture(t)
	web := f.runWeb(data(), 1)
	f.must(f.Storage().ReportStorage(t.Context(), f.get(web).Storage[0].Ref, state.Status{Value: state.StatusAttached, Message: "too full"}))
	require.Equal(t, "active: storage web/data/0: too full", f.get(web).Summary.String())
	require.True(t, f.get(web).Live())
}

func TestWaitsFollowStandaloneStorageThroughItsLife(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ctx := newFixture(t), t.Context()
		disk := f.addVolume("disk")
		wait := func() error { return f.WaitStorage(ctx, disk) }
		f.must(f.Storage().ReportStorage(ctx, disk, state.Status{Value: state.StatusError, Message: "no room"}))
		short, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		err := f.WaitStorage(short, disk)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, `storage "disk" (error: no room)`)

		attach := func() error { return f.AttachStorage(ctx, disk, store.AttachmentParams{Machine: "0"}) }
		for _, change := range []func() error{
			func() error { return nil }, attach, func() error { return f.DetachStorage(ctx, disk, "0") },
		} {
			f.must(change())
			done := begin(wait)
			require.Empty(t, done)
			f.provision()
			assert.NoError(t, <-done)
		}

		f.must(attach())
		done, removed := begin(wait), begin(func() error { return f.WaitRemoved(ctx, disk) })
		f.must(f.RemoveStorage(ctx, disk, state.Destroy))
		assert.ErrorIs(t, <-done, state.ErrNotAlive)
		synctest.Wait()
		require.Empty(t, removed)
		f.provision()
		assert.NoError(t, <-removed)
		assert.ErrorIs(t, wait(), errors.NotFound)
	})
}

func TestWaitsForAUnitsStorageTakeInTheLatestScale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ctx := newFixture(t), t.Context()
		web := f.runWeb(data(), 1)
		ref := f.item("web/data/0").Ref
		for _, end := range []func(){
			func() { f.must(f.Scale(ctx, web, 1)) },
			func() { f.applied(web); f.provision() },
		} {
			f.must(f.Scale(ctx, web, 0))
			item := begin(func() error { return f.WaitStorage(ctx, ref) })
			app := begin(func() error { return f.WaitLive(ctx, web, store.Storage) })
			require.Empty(t, item, "it is attached to a unit that is not wanted")
			require.Empty(t, app)
			end()
			assert.NoError(t, <-item)
			assert.NoError(t, <-app)
		}
	})
}
