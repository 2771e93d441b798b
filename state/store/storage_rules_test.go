package store_test

import (
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/sample"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

func TestUnitsRecordsAreMadeInTheCommitThatScales(t *testing.T) {
	f := newFixture(t)
	web := f.addWeb(sample.Spec(), 0)
	f.lives()
	revision := f.disk.revision
	f.must(f.Scale(t.Context(), web, 2))
	assert.Equal(t, revision+1, f.disk.revision)
	f.lives("web/cache/0 alive +alive", "web/cache/1 alive +alive", "web/data/0 alive +alive", "web/data/1 alive +alive")

	got := f.item("web/data/1")
	assert.Equal(t, state.Storage{
		Ref: got.Ref, Life: state.Alive, Scope: state.Scope{Application: web}, Slot: state.Slot{Storage: "data", Ordinal: 1},
		Request: sample.Spec().Storage["data"].Request(1), OnRemove: state.Destroy,
		Attachments: []state.Attachment{{UID: got.Attachments[0].UID, Life: state.Alive, Host: state.Host{Unit: "web/1"}, ReadOnly: true}},
	}, got)
	assert.Equal(t, []state.Storage{f.item("web/cache/0"), f.item("web/data/0"), f.item("web/cache/1"), got}, f.get(web).Storage)
}

func TestScalingDownDetachesOnlyOnceTheCloudHasAppliedItAndTheUnitIsGone(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	web := f.runWeb(data(destroyed), 2)
	before := f.item("web/data/1")
	f.must(f.Scale(ctx, web, 1))
	assert.Len(t, f.get(web).Workload.Mounts, 1)

	// The unit is not listed, but the cloud may yet start it.
	f.must(f.Units().ReportWorkload(ctx, web, state.WorkloadReport{Generation: 2, Applied: 1, Units: []state.Unit{unit(0, "data")}}))
	f.lives("web/data/0 alive +alive", "web/data/1 alive +alive")
	f.applied(web, unit(0, "data"), unit(1))
	f.lives("web/data/0 alive +alive", "web/data/1 alive +alive")
	f.applied(web, unit(0, "data"))
	f.lives("web/data/0 alive +alive", "web/data/1 alive +dying")
	f.provision()
	f.lives("web/data/0 alive +alive", "web/data/1 alive")

	f.must(f.Scale(ctx, web, 2))
	f.provision()
	assert.Equal(t, before.Ref, f.item("web/data/1").Ref)
	assert.Equal(t, *before.Info, f.get(web).Workload.Mounts[1].Filesystem)
}

func TestScalingDownDetachesAtOnceWhatNoUnitCanHave(t *testing.T) {
	t.Run("no units provisioner holds the application", func(t *testing.T) {
		f := newFixture(t)
		web := f.addWeb(data(), 1)
		f.provision()
		f.must(f.Scale(t.Context(), web, 0))
		f.lives("web/data/0 alive +dying")
	})
	t.Run("the storage was never ready", func(t *testing.T) {
		f := newFixture(t)
		web := f.runWeb(data(), 0)
		f.must(f.Scale(t.Context(), web, 2))
		begun := f.item("web/data/0")
		f.must(f.Storage().HoldAttachment(t.Context(), begun.Ref, begun.Attachments[0].UID, "storage"))
		f.must(f.Scale(t.Context(), web, 0))
		f.lives("web/data/0 alive +dying", "web/data/1 alive")
	})
}

func TestScalingUpAgainKeepsAnAttachmentOrWaitsForItsDetach(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	web := f.runWeb(data(), 1)
	before := f.item("web/data/0")
	f.must(f.Scale(ctx, web, 0))
	f.must(f.Scale(ctx, web, 1))
	assert.Equal(t, before, f.item("web/data/0"))

	f.must(f.Scale(ctx, web, 0))
	f.applied(web)
	f.must(f.Scale(ctx, web, 1))
	f.lives("web/data/0 alive +dying")
	assert.Empty(t, f.get(web).Workload.Mounts)

	f.must(f.Storage().LiftAttachmentHold(ctx, before.Ref, before.Attachments[0].UID, "storage"))
	f.lives("web/data/0 alive +alive")
	after := f.item("web/data/0")
	assert.Equal(t, before.Info, after.Info)
	assert.NotEqual(t, before.Attachments[0].UID, after.Attachments[0].UID)
	assert.Empty(t, f.get(web).Workload.Mounts)
}

func TestEntryTakenOutOfTheSpecGoesOnceNoUnitHasIt(t *testing.T) {
	f := newFixture(t)
	web := f.runWeb(data(), 1)
	f.must(f.SetSpec(t.Context(), web, *spec("v1")))
	assert.Empty(t, f.get(web).Workload.Mounts)
	f.lives("web/data/0 alive +alive")

	outdated := unit(0)
	outdated.Current = false
	for _, units := range [][]state.Unit{{unit(0, "data")}, {outdated, unit(0)}} {
		f.applied(web, units...)
		f.lives("web/data/0 alive +alive")
	}
	f.applied(web, unit(0))
	f.lives("web/data/0 dying +dying")
	f.provision()
	f.lives()
	assert.Len(t, f.released(), 1)
}

func TestEntryPutBackKeepsItsDataInTimeAndStartsAnewAfter(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	web := f.runWeb(data(destroyed), 1)
	before := f.item("web/data/0")
	f.must(f.SetSpec(ctx, web, *spec("v1")))
	assert.ErrorIs(t, f.SetSpec(ctx, web, data(readOnly)), errors.NotSupported)
	f.must(f.SetSpec(ctx, web, data(destroyed)))
	assert.Equal(t, before, f.item("web/data/0"))

	f.must(f.SetSpec(ctx, web, *spec("v1")))
	f.applied(web, unit(0))
	f.must(f.SetSpec(ctx, web, data(doubled)))
	f.lives("web/data/0 dying +dying")
	assert.Equal(t, state.Destroy, f.item("web/data/0").OnRemove)
	f.provision()
	f.lives("web/data/0 alive +alive")
	assert.NotEqual(t, before.Ref, f.item("web/data/0").Ref)
	assert.Equal(t, 2*state.MiB, f.item("web/data/0").Info.Size)
}

func TestCorrectedRequestGetsANewRecordOnceAnyCreateIsCleanedUp(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	web := f.addWeb(data(destroyed, importing("", "", "wrong")), 3)
	untouched := f.item("web/data/0")
	f.must(f.Storage().HoldStorage(ctx, f.item("web/data/1").Ref, "storage"))
	f.must(f.Storage().HoldStorage(ctx, f.item("web/data/2").Ref, "storage"))

	f.must(f.SetSpec(ctx, web, data(destroyed, doubled)))
	f.lives("web/data/0 alive +alive", "web/data/1 dead", "web/data/2 dead")
	assert.NotEqual(t, untouched.Ref, f.item("web/data/0").Ref)
	assert.Equal(t, state.Destroy, f.item("web/data/1").OnRemove)
	assert.Equal(t, state.Keep, f.item("web/data/2").OnRemove, "what was imported by mistake is handed back")

	f.provision()
	f.lives("web/data/0 alive +alive", "web/data/1 alive +alive", "web/data/2 alive +alive")
	for _, item := range f.storage() {
		assert.Equal(t, data(doubled).Storage["data"].Request(0), item.Request)
	}
}

func TestChangeToStorageThatExistsIsRefusedWhole(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	web := f.runWeb(data(), 1)
	before, revision := f.all(), f.disk.revision
	for want, edit := range map[string]func(*state.StorageSpec){
		"size cannot change from 1MiB to 1KiB":           func(s *state.StorageSpec) { s.Size = state.KiB },
		`provider cannot change from "rootfs" to "loop"`: func(s *state.StorageSpec) { s.Provider = "loop" },
		"attributes and":                               func(s *state.StorageSpec) { s.Attributes = map[string]string{"a": "b"} },
		"volume-backed cannot change":                  func(s *state.StorageSpec) { s.VolumeBacked = true },
		`unit 0 cannot import "other"`:                 importing("other"),
		"read-only cannot change while it is attached": readOnly,
	} {
		for _, err := range []error{
			f.SetSpec(ctx, web, data(edit)),
			f.SetApplications(ctx, []store.Application{{Name: "db", Spec: new(data()), Scale: 1}, {Name: "web", Spec: new(data(edit))}}),
		} {
			assert.ErrorIs(t, err, errors.NotSupported, want)
			assert.ErrorContains(t, err, `application "web": storage "data": `)
			assert.ErrorContains(t, err, want)
		}
	}
	assert.Equal(t, before, f.all())
	assert.Equal(t, revision, f.disk.revision)
}

func TestChangesThatLeaveTheDataAloneAreAllowed(t *testing.T) {
	f := newFixture(t)
	web := f.runWeb(data(), 1)
	before := f.item("web/data/0")
	for _, edit := range []func(*state.StorageSpec){
		func(s *state.StorageSpec) { s.Path = "/elsewhere" }, importing(before.Info.ProviderID), importing("", "for-the-next"),
	} {
		f.must(f.SetSpec(t.Context(), web, data(edit)))
		assert.Equal(t, []state.Storage{before}, f.storage())
	}
}

func TestReadOnlyChangesWithTheNextAttachment(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	web := f.addWeb(data(), 2)
	begun := f.item("web/data/1")
	f.must(f.Storage().HoldAttachment(ctx, begun.Ref, begun.Attachments[0].UID, "storage"))
	f.must(f.SetSpec(ctx, web, data(readOnly)))
	f.lives("web/data/0 alive +alive", "web/data/1 alive +dying")
	mounted := func() []bool {
		f.provision()
		mounts := f.get(web).Workload.Mounts
		require.Len(t, mounts, 2)
		return []bool{mounts[0].Attachment.ReadOnly, mounts[1].Attachment.ReadOnly}
	}
	assert.Equal(t, []bool{true, true}, mounted())

	f.must(f.Scale(ctx, web, 0))
	f.must(f.SetSpec(ctx, web, data()))
	f.must(f.Scale(ctx, web, 2))
	assert.Equal(t, []bool{false, false}, mounted())
}

func TestOnRemoveFollowsTheSpecForUnitsScaledAwayToo(t *testing.T) {
	for kept, specs := range map[int][2]state.Spec{2: {data(destroyed), data()}, 0: {data(), data(destroyed)}} {
		f, ctx := newFixture(t), t.Context()
		web := f.addWeb(specs[0], 2)
		f.provision()
		f.must(f.Scale(ctx, web, 1))
		f.provision()
		f.must(f.SetSpec(ctx, web, specs[1]))
		f.must(f.RemoveApplication(ctx, web))
		f.lives("web/data/0 dying +dying", "web/data/1 dead")
		for _, item := range f.storage() {
			assert.Equal(t, specs[1].Storage["data"].OnRemove, item.OnRemove)
		}
		f.provision()
		assert.Len(t, f.released(), kept)
	}
}

func TestRemovedApplicationLastsUntilItsStorageHasGoneAndItsSuccessorWaits(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	old := f.runWeb(data(), 2)
	f.must(f.RemoveApplication(ctx, old))
	fresh := f.addWeb(data(doubled), 1)
	f.applied(old)
	f.provision()
	f.lives("web/data/0 dying +alive", "web/data/1 dying +alive")
	assert.Equal(t, state.Dying, f.get(old).Life)

	f.must(f.Units().LiftWorkloadHold(ctx, old, "units"))
	f.lives("web/data/0 dying +dying", "web/data/1 dying +dying")
	for _, name := range []string{"web/data/0", "web/data/0", "web/data/1", "web/data/1"} {
		assert.Equal(t, state.Dead, f.get(old).Life)
		assert.Empty(t, f.get(fresh).Storage)
		f = f.reopen()
		f.must(f.step(f.item(name)))
	}
	assert.Equal(t, []state.Ref{fresh}, f.refs())
	f.lives("web/data/0 alive +alive")
	assert.Equal(t, fresh, f.item("web/data/0").Scope.Application)
	assert.Nil(t, f.item("web/data/0").Info)
}

func TestStorageThatWasNeverHeldGoesWithItsApplication(t *testing.T) {
	f := newFixture(t)
	f.must(f.RemoveApplication(t.Context(), f.addWeb(data(), 3)))
	f.lives()
	assert.Empty(t, f.all())
	assert.Empty(t, f.released())
}

func TestUnitsStorageCanBeRemovedOnlyOnceItIsDetached(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	web := f.runWeb(data(), 1)
	old := f.item("web/data/0").Ref
	assert.ErrorIs(t, f.AttachStorage(ctx, old, store.AttachmentParams{Machine: "0"}), errors.NotValid)
	assert.ErrorIs(t, f.DetachStorage(ctx, old, "0"), errors.NotValid)
	f.must(f.Scale(ctx, web, 0))
	assert.ErrorIs(t, f.RemoveStorage(ctx, old, state.Destroy), errors.NotValid)

	f.applied(web)
	f.provision()
	f.must(f.RemoveStorage(ctx, old, state.Destroy))
	f.must(f.Scale(ctx, web, 1))
	f.lives("web/data/0 dead")
	assert.Equal(t, state.Destroy, f.item("web/data/0").OnRemove)
	f.provision()
	f.lives("web/data/0 alive +alive")
	assert.NotEqual(t, old, f.item("web/data/0").Ref)
	assert.Empty(t, f.released())
}

func TestForcedHoldsLetStorageGoWithNoNoteOfARelease(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	web := f.runWeb(data(), 1)
	item := f.item("web/data/0").Ref
	f.must(f.RemoveApplication(ctx, web))
	assert.ErrorIs(t, f.ForceHoldOff(ctx, item, "units"), errors.NotFound)
	assert.ErrorIs(t, f.ForceHoldOff(ctx, web, "storage"), errors.NotFound)

	f.must(f.ForceHoldOff(ctx, web, "units"))
	f.lives("web/data/0 dying +dying")
	f.must(f.ForceHoldOff(ctx, item, "storage"))
	f.lives()
	assert.Empty(t, f.all())
	assert.Empty(t, f.released())
}

func TestHoldForcedOffLivingStorageLeavesItMounted(t *testing.T) {
	f := newFixture(t)
	web := f.runWeb(data(), 1)
	mounts := f.get(web).Workload.Mounts
	f.must(f.ForceHoldOff(t.Context(), f.item("web/data/0").Ref, "storage"))
	assert.Empty(t, f.item("web/data/0").Holds)
	assert.Empty(t, f.item("web/data/0").Attachments[0].Holds)
	assert.Equal(t, mounts, f.get(web).Workload.Mounts)
}
