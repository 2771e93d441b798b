package store_test

import (
	"bytes"
	"maps"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/sample"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

func TestBadStorageInputIsRefusedWithItsRule(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	add := func(edit func(*store.StorageParams)) error {
		storage := store.StorageParams{Name: "scratch", Request: sample.StorageRequest()}
		edit(&storage)
		_, err := f.AddStorage(ctx, storage)
		return err
	}
	f.must(add(func(n *store.StorageParams) { n.Name, n.Machine = "local", "0" }))
	local, volume := f.item("local").Ref, f.addVolume("disk")
	f.provision()
	revision := f.disk.revision
	for want, err := range map[string]error{
		`storage "web/data/0": name`:   add(func(n *store.StorageParams) { n.Name = "web/data/0" }),
		`storage "scratch": kind ""`:   add(func(n *store.StorageParams) { n.Request.Kind = "" }),
		"volume-backed: is for":        add(func(n *store.StorageParams) { n.Request.Kind = state.Volume }),
		"provider: must name":          add(func(n *store.StorageParams) { n.Request.Provider = "" }),
		`import "\x00"`:                add(func(n *store.StorageParams) { n.Request.Import = "\x00" }),
		`machine "first"`:              add(func(n *store.StorageParams) { n.Machine = "first" }),
		`on-remove "shred"`:            add(func(n *store.StorageParams) { n.OnRemove = "shred" }),
		`storage "disk": machine ""`:   f.AttachStorage(ctx, volume, store.AttachmentParams{}),
		"path: must be UTF-8":          f.AttachStorage(ctx, local, store.AttachmentParams{Machine: "0", Path: "\xff"}),
		"path: is for filesystems":     f.AttachStorage(ctx, volume, store.AttachmentParams{Machine: "0", Path: "here"}),
		`must be "0", which is its`:    f.AttachStorage(ctx, local, store.AttachmentParams{Machine: "1"}),
		`storage "disk": machine "-1"`: f.DetachStorage(ctx, volume, "-1"),
		`on-remove "Destroy"`:          f.RemoveStorage(ctx, volume, "Destroy"),
		"UID":                          f.RemoveStorage(ctx, state.Ref{Name: "disk"}, state.Keep),
		"hold":                         f.Storage().HoldStorage(ctx, volume, ""),
		"ProviderID must not change":   f.Storage().RecordStorage(ctx, volume, state.StorageInfo{ProviderID: "other"}),
	} {
		assert.ErrorIs(t, err, errors.NotValid, want)
		assert.ErrorContains(t, err, want)
	}
	assert.Equal(t, revision, f.disk.revision)
}

func TestStandaloneStorageIsAttachedToEachMachineInOneWay(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	disk, first := f.addVolume("disk"), store.AttachmentParams{Machine: "0"}
	f.must(f.AttachStorage(ctx, disk, first))
	f.must(f.AttachStorage(ctx, disk, store.AttachmentParams{Machine: "0/lxd/1", ReadOnly: true}))
	f.provision()

	revision := f.disk.revision
	f.must(f.AttachStorage(ctx, disk, first))
	f.must(f.DetachStorage(ctx, disk, "7"))
	assert.ErrorIs(t, f.AttachStorage(ctx, disk, store.AttachmentParams{Machine: "0", ReadOnly: true}), errors.AlreadyExists)
	assert.Equal(t, revision, f.disk.revision)

	f.must(f.DetachStorage(ctx, disk, "0"))
	f.must(f.DetachStorage(ctx, disk, "0"))
	assert.Equal(t, revision+1, f.disk.revision)
	f.lives("disk alive +dying +alive")
	assert.ErrorIs(t, f.AttachStorage(ctx, disk, first), errors.AlreadyExists)
	f.provision()
	f.must(f.AttachStorage(ctx, disk, first))
	f.lives("disk alive +alive +alive")
}

func TestRemovalOfStorageCannotChangeItsWayAndKeepsTheName(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	disk := f.addVolume("disk")
	f.must(f.AttachStorage(ctx, disk, store.AttachmentParams{Machine: "0"}))
	f.provision()
	assert.ErrorIs(t, f.RemoveStorage(ctx, state.Ref{UID: disk.UID, Name: "other"}, state.Destroy), errors.NotFound)

	for _, how := range []state.Removal{"", "", state.Keep} {
		f.must(f.RemoveStorage(ctx, disk, how))
		f.lives("disk dying +dying")
	}
	assert.ErrorIs(t, f.RemoveStorage(ctx, disk, state.Destroy), state.ErrNotAlive)
	assert.ErrorIs(t, f.AttachStorage(ctx, disk, store.AttachmentParams{Machine: "1"}), state.ErrNotAlive)
	_, err := f.AddStorage(ctx, store.StorageParams{Name: "disk", Request: sample.StorageRequest()})
	assert.ErrorIs(t, err, errors.AlreadyExists)

	f.provision()
	fresh := f.addVolume("disk")
	f.must(f.RemoveStorage(ctx, disk, state.Destroy))
	assert.ErrorIs(t, f.DetachStorage(ctx, disk, "0"), errors.NotFound)
	f.lives("disk alive")
	assert.NotEqual(t, disk, fresh)
}

func TestOnlyKeptStorageWithAnIDIsNotedOldestFirstUntilItIsForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ctx := newFixture(t), t.Context()
		remove := func(name string, info *state.StorageInfo, how state.Removal) state.Released {
			time.Sleep(time.Second)
			ref := f.addVolume(name)
			f.must(f.Storage().HoldStorage(ctx, ref, "storage"))
			note := state.Released{Ref: ref, Kind: state.Volume, Provider: "loop", Time: time.Now().UTC()}
			if info != nil {
				note.Info = *info
				f.must(f.Storage().RecordStorage(ctx, ref, *info))
			}
			f.must(f.RemoveStorage(ctx, ref, how))
			f.provision()
			return note
		}
		older, newer := remove("older", new(sample.StorageInfo()), state.Keep), remove("newer", &state.StorageInfo{ProviderID: "b"}, "")
		remove("destroyed", &state.StorageInfo{ProviderID: "c"}, state.Destroy)
		remove("static", &state.StorageInfo{}, state.Keep)
		remove("never-made", nil, state.Keep)
		f.lives()
		assert.Equal(t, []state.Released{older, newer}, f.released())

		assert.ErrorIs(t, f.ForgetReleased(ctx, state.Ref{UID: older.Ref.UID, Name: "newer"}), errors.NotFound)
		f.must(f.ForgetReleased(ctx, older.Ref))
		assert.ErrorIs(t, f.ForgetReleased(ctx, older.Ref), errors.NotFound)
		assert.Equal(t, []state.Released{newer}, f.reopen().released())
	})
}

// release leaves a note of formatted storage with the ID "kept", and reopens the store.
func (f fixture) release() fixture {
	f.t.Helper()
	web := f.addWeb(data(importing("kept")), 1)
	f.provision()
	f.must(f.Storage().RecordStorage(f.t.Context(), f.item("web/data/0").Ref, state.StorageInfo{ProviderID: "kept", Formatted: true}))
	f.must(f.RemoveApplication(f.t.Context(), web))
	f.provision()
	require.Len(f.t, f.released(), 1)
	return f.reopen()
}

func TestNoteLastsUntilItsImportIsRecordedAndPassesOnFormatted(t *testing.T) {
	f := newFixture(t).release()
	web := f.addWeb(data(importing("kept")), 1)
	f.must(f.step(f.item("web/data/0")))
	assert.Len(t, f.released(), 1)
	f.provision()
	assert.Empty(t, f.released())
	assert.True(t, f.item("web/data/0").Info.Formatted, "a damaged filesystem that reads as blank must not be formatted")

	imported := f.item("web/data/0").Ref
	f.must(f.RemoveApplication(t.Context(), web))
	f.provision()
	f.lives()
	require.Len(t, f.released(), 1)
	assert.Equal(t, imported, f.released()[0].Ref)
}

func TestNoteGoesOnlyWhenItsOwnProviderGivesItsIDToARecord(t *testing.T) {
	f := newFixture(t).release()
	f.must(f.Storage().RecordStorage(t.Context(), f.addVolume("disk"), state.StorageInfo{ProviderID: "kept"}))
	assert.Len(t, f.released(), 1)
	f.addWeb(data(), 1)
	f.must(f.Storage().RecordStorage(t.Context(), f.item("web/data/0").Ref, state.StorageInfo{ProviderID: "kept"}))
	assert.Empty(t, f.released())
}

func TestEveryFieldOfStorageIsCopiedAndOutlivesAReopen(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	storage := store.StorageParams{Name: "data", Request: sample.StorageRequest(), Machine: "0", OnRemove: state.Destroy}
	ref, err := f.AddStorage(ctx, storage)
	f.must(err)
	sample.Scribble(&storage)
	f.must(f.AttachStorage(ctx, ref, store.AttachmentParams{Machine: "0", Path: sample.Awkward, ReadOnly: true}))
	attachment := f.item("data").Attachments[0].UID
	f.must(f.Storage().HoldStorage(ctx, ref, "first"))
	f.must(f.Storage().RecordStorage(ctx, ref, sample.StorageInfo()))
	f.must(f.Storage().HoldAttachment(ctx, ref, attachment, "second"))
	f.must(f.Storage().RecordAttachment(ctx, ref, attachment, sample.AttachmentInfo()))
	f.must(f.Storage().ReportStorage(ctx, ref, sample.Status(state.StatusAttached)))
	sample.Scribble(new(f.storage()))

	want := []state.Storage{{
		Ref: ref, Life: state.Alive, Scope: state.Scope{Machine: "0"}, Request: sample.StorageRequest(), OnRemove: state.Destroy,
		Holds: []state.Hold{"first"}, Info: new(sample.StorageInfo()), Status: sample.Status(state.StatusAttached),
		Attachments: []state.Attachment{{
			UID: attachment, Life: state.Alive, Host: state.Host{Machine: "0"}, Path: sample.Awkward, ReadOnly: true,
			Holds: []state.Hold{"second"}, Info: new(sample.AttachmentInfo()),
		}},
	}}
	assert.Equal(t, want, f.storage())
	assert.Equal(t, want, f.reopen().storage())
}

func TestStorageRecordsThatBreakTheRulesAreRefused(t *testing.T) {
	f := newFixture(t).release()
	web, note := f.addWeb(data(), 2), f.released()[0].Ref.UID
	type records = map[[2]string][]byte
	for want, damage := range map[string]func(records){
		"its owner is not there": func(r records) {
			delete(r, [2]string{"application", string(web.UID)})
			delete(r, [2]string{"spec", string(web.UID)})
		},
		"corrupt released record": func(r records) { r[[2]string{"released", "copy"}] = r[[2]string{"released", string(note)}] },
		"repeats another": func(r records) {
			key := [2]string{"storage", string(f.item("web/data/1").Ref.UID)}
			r[key] = bytes.Replace(r[key], []byte(`"ordinal":1`), []byte(`"ordinal":0`), 1)
		},
	} {
		d := &disk{records: maps.Clone(f.disk.records), revision: f.disk.revision}
		damage(d.records)
		_, err := store.OpenBackend(d, store.Config{})
		assert.ErrorIs(t, err, errors.NotValid, want)
		assert.ErrorContains(t, err, want)
	}
}
