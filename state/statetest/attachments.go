package statetest

import (
	"strconv"
	"sync"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/sample"
	"github.com/chandler-go/chandler/state"
)

// attachmentChecks are the promises about the attachments of storage.
var attachmentChecks = []check[storageSubject]{
	{"EachAttachmentHasItsOwnHoldsAndInfo", checkAttachmentWrites},
	{"HeldAttachmentGoesWithItsLastHold", checkAttachmentRemoval},
	{"AttachmentMadeAgainInheritsNothing", checkAttachmentSuccessor},
	{"HeldAttachmentKeepsStorageThatHasNoHold", checkAttachmentKeepsStorage},
	{"AttachmentHoldThatRacesDetachIsKeptOrRefused", checkAttachmentHoldRace},
	{"ConcurrentWritesToAttachmentsAreAllKept", checkConcurrentAttachments},
	{"AttachmentIsStaleInANewProcessUntilItIsRecorded", checkStaleAttachments},
}

func checkAttachmentWrites(t *testing.T, s storageSubject) {
	ctx, data := t.Context(), s.create("data")
	first, second := s.attach(data, "1", "second", "first", "second"), s.attach(data, "2")
	require.NotEqual(t, first, second)
	assert.ElementsMatch(t, []state.Hold{"first", "second"}, s.attachment(data, "1").Holds)

	for _, want := range []state.AttachmentInfo{sample.AttachmentInfo(), {}} {
		require.NoError(t, s.State.RecordAttachment(ctx, data, first, want))
		assert.Equal(t, &want, s.attachment(data, "1").Info, "Info must be replaced whole, and an empty one is not none")
	}
	require.NoError(t, s.State.LiftAttachmentHold(ctx, data, second, "first"))
	require.NoError(t, s.lift(ctx, data, "first"))
	for _, hold := range []state.Hold{"second", "second", "never"} {
		require.NoError(t, s.State.LiftAttachmentHold(ctx, data, first, hold))
		assert.Equal(t, []state.Hold{"first"}, s.attachment(data, "1").Holds)
	}
	assert.Equal(t, state.Attachment{UID: second, Life: state.Alive, Host: state.Host{Machine: "2"}}, s.attachment(data, "2"))
	assert.Empty(t, s.storage(data).Holds, "an attachment's holds are not its storage's")
}

func checkAttachmentRemoval(t *testing.T, s storageSubject) {
	ctx, data := t.Context(), s.create("data")
	require.NoError(t, s.State.RecordStorage(ctx, data, sample.StorageInfo()))
	attachment := s.attach(data, "1", "first", "second")
	w := s.openWatch()
	require.NoError(t, s.Detach(ctx, data, "1"))
	w.awaitNamed(data, "after an attachment's life changed")
	assertRefused(t, s.State.HoldAttachment(ctx, data, attachment, "first"))
	assertRefused(t, s.State.HoldAttachment(ctx, data, attachment, "third"))

	require.NoError(t, s.State.LiftAttachmentHold(ctx, data, attachment, "first"))
	w.reset()
	got := s.attachment(data, "1")
	assert.Equal(t, state.Dying, got.Life)
	assert.Equal(t, []state.Hold{"second"}, got.Holds)

	require.NoError(t, s.State.LiftAttachmentHold(ctx, data, attachment, "second"))
	s.awaitDetached(data, "1")
	w.awaitNamed(data, "after an attachment had gone")
	assert.Equal(t, state.Alive, s.storage(data).Life, "detaching must keep the storage")
	assert.Equal(t, new(sample.StorageInfo()), s.storage(data).Info)
}

func checkAttachmentSuccessor(t *testing.T, s storageSubject) {
	ctx, data := t.Context(), s.create("data")
	old := s.attach(data, "1", "first")
	require.NoError(t, s.State.RecordAttachment(ctx, data, old, sample.AttachmentInfo()))
	require.NoError(t, s.Detach(ctx, data, "1"))
	require.NoError(t, s.State.LiftAttachmentHold(ctx, data, old, "first"))
	s.awaitDetached(data, "1")

	fresh := s.attach(data, "1", "first")
	require.NotEqual(t, old, fresh, "a UID must never be used twice")
	assertRefused(t, s.State.HoldAttachment(ctx, data, old, "stray"))
	assert.ErrorIs(t, s.State.RecordAttachment(ctx, data, old, sample.AttachmentInfo()), errors.NotFound)
	assert.NoError(t, s.State.LiftAttachmentHold(ctx, data, old, "first"))
	assert.Equal(t, []state.Attachment{
		{UID: fresh, Life: state.Alive, Host: state.Host{Machine: "1"}, Holds: []state.Hold{"first"}},
	}, s.storage(data).Attachments)
}

func checkAttachmentKeepsStorage(t *testing.T, s storageSubject) {
	ctx, data := t.Context(), s.create("data")
	attachment := s.attach(data, "1", "first")
	require.NoError(t, s.remove(ctx, data))
	w := s.openWatch()
	assert.Equal(t, state.Dying, s.storage(data).Life)
	require.NoError(t, s.State.LiftAttachmentHold(ctx, data, attachment, "first"))
	s.awaitGone(data)
	w.awaitRemoved(data)
}

func checkAttachmentHoldRace(t *testing.T, s storageSubject) {
	ctx, data := t.Context(), s.create("data")
	for i := range 20 {
		machine := strconv.Itoa(i)
		attachment := s.attach(data, machine)
		refusal := race(t, i,
			func() error { return s.State.HoldAttachment(ctx, data, attachment, "first") },
			func() error { return s.Detach(ctx, data, machine) })
		if refusal != nil {
			assertRefused(t, refusal)
			s.awaitDetached(data, machine)
			continue
		}
		got := s.attachment(data, machine)
		assert.Equal(t, []state.Hold{"first"}, got.Holds)
		assert.Equal(t, state.Dying, got.Life)
	}
}

func checkConcurrentAttachments(t *testing.T, s storageSubject) {
	ctx, data := t.Context(), s.create("data")
	uids := map[string]state.UID{}
	for i := range 8 {
		uids[strconv.Itoa(i)] = s.attach(data, strconv.Itoa(i))
	}
	var all sync.WaitGroup
	for machine, uid := range uids {
		all.Go(func() { assert.NoError(t, s.State.HoldAttachment(ctx, data, uid, "first")) })
		all.Go(func() {
			assert.NoError(t, s.State.RecordAttachment(ctx, data, uid, state.AttachmentInfo{Path: "/" + machine}))
		})
	}
	all.Go(func() { assert.NoError(t, s.State.RecordStorage(ctx, data, sample.StorageInfo())) })
	all.Wait()
	for machine := range uids {
		got := s.attachment(data, machine)
		assert.Equal(t, []state.Hold{"first"}, got.Holds)
		assert.Equal(t, &state.AttachmentInfo{Path: "/" + machine}, got.Info)
	}
	assert.Equal(t, new(sample.StorageInfo()), s.storage(data).Info)
}
