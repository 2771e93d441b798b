package statetest

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/sample"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
)

// StorageHarness is a host's State for the storage provisioner, with no records,
// and the host's edits. Each edit has taken effect when it returns.
type StorageHarness struct {
	State storage.State

	// Add records storage in the model's scope, with no attachment.
	Add func(ctx context.Context, name string, request state.StorageRequest) (state.Ref, error)
	// Attach adds an attachment to a machine, such as "1". Detach starts to remove
	// it, and does not wait for its holds.
	Attach func(ctx context.Context, storage state.Ref, machine string) error
	Detach func(ctx context.Context, storage state.Ref, machine string) error
	// Remove sets OnRemove and starts to remove storage and its attachments. It
	// does not wait for their holds.
	Remove func(context.Context, state.Ref, state.Removal) error

	// Reopen returns the State as a new process has it, with the same records. Without it,
	// staleness is not checked. The suite makes no edit after it.
	Reopen func(context.Context) (storage.State, error)

	// Patience bounds each wait for a watch or a removal. Default 10 seconds.
	Patience time.Duration
}

// TestStorage checks that a State keeps the promises of [storage.State].
func TestStorage(t *testing.T, newHarness func(*testing.T) StorageHarness) {
	prepare := func(t *testing.T) storageSubject { return newHarness(t).subject(t) }
	shared := func(t *testing.T) *subject { return prepare(t).subject }
	runChecks(t, recordChecks, shared)
	runChecks(t, holdChecks, shared)
	runChecks(t, []check[storageSubject]{
		{"RequestIsKeptWhole", checkRequest},
		{"InfoIsKeptWholeAndFormattedStaysSet", checkStorageInfo},
		{"StatusIsKeptAndReplacedWhole", checkStorageStatus},
		{"CallersShareNoMemoryWithTheState", checkStorageCopies},
		{"ProvisionersWritesAreNoChange", checkStorageWritesAreNoChange},
		{"StorageIsDeadOnlyOnceItsAttachmentsHaveGone", checkStorageLife},
		{"WritesWorkInAnyLifeAndNeverMakeARecord", checkLateStorageWrites},
	}, prepare)
	runChecks(t, attachmentChecks, prepare)
}

type storageSubject struct {
	*subject
	StorageHarness
}

func (h StorageHarness) subject(t *testing.T) storageSubject {
	if h.State == nil || h.Add == nil || h.Attach == nil || h.Detach == nil || h.Remove == nil {
		t.Fatal("StorageHarness: State, Add, Attach, Detach and Remove must be set")
	}
	return storageSubject{StorageHarness: h, subject: &subject{
		t: t, timeout: h.Patience, watch: h.State.WatchStorage, hold: h.State.HoldStorage, lift: h.State.LiftStorageHold,
		add: func(ctx context.Context, name string) (state.Ref, error) {
			return h.Add(ctx, name, state.StorageRequest{Kind: state.Filesystem, Provider: "rootfs", Size: state.MiB})
		},
		remove: func(ctx context.Context, ref state.Ref) error { return h.Remove(ctx, ref, state.Keep) },
		// Storage has no generation. Each edit adds an attachment, so their count
		// stands for one.
		edit:   func(ctx context.Context, ref state.Ref, n int) error { return h.Attach(ctx, ref, strconv.Itoa(n)) },
		reopen: newReopen(t, &h.State, h.Reopen, func() *subject { return h.subject(t).subject }),
		read: func(ctx context.Context, ref state.Ref) (common, bool, error) {
			item, found, err := h.State.Storage(ctx, ref)
			return common{item.Life, state.Generation(1 + len(item.Attachments)), item.Holds, item.Status, item.Stale}, found, err
		},
		write: func(ctx context.Context, ref state.Ref, r commonReport) error {
			return h.State.ReportStorage(ctx, ref, r.status)
		},
	}}
}

func (s storageSubject) storage(ref state.Ref) state.Storage {
	s.t.Helper()
	return inUTC(must(s.t, s.State.Storage, ref).Clone())
}

// attachment returns a machine's attachment, or with an empty UID none.
func (s storageSubject) attachment(ref state.Ref, machine string) state.Attachment {
	s.t.Helper()
	all := s.storage(ref).Attachments
	if i := slices.IndexFunc(all, func(a state.Attachment) bool { return a.Host == state.Host{Machine: machine} }); i >= 0 {
		return all[i]
	}
	return state.Attachment{}
}

// attach adds an attachment, with the given holds on it.
func (s storageSubject) attach(ref state.Ref, machine string, holds ...state.Hold) state.UID {
	s.t.Helper()
	require.NoError(s.t, s.Attach(s.t.Context(), ref, machine))
	uid := s.attachment(ref, machine).UID
	require.NoError(s.t, uid.Validate(), "%s must have an attachment to machine %q", ref, machine)
	for _, hold := range holds {
		require.NoError(s.t, s.State.HoldAttachment(s.t.Context(), ref, uid, hold))
	}
	return uid
}

func (s storageSubject) awaitDetached(ref state.Ref, machine string) {
	s.t.Helper()
	s.eventually("the attachment to machine "+machine+" to go", func() bool { return s.attachment(ref, machine).UID == "" })
}

func (s storageSubject) awaitDead(ref state.Ref) {
	s.t.Helper()
	s.eventually(ref.String()+" to be dead", func() bool { return s.storage(ref).Life == state.Dead })
}

func checkRequest(t *testing.T, s storageSubject) {
	for name, request := range map[string]func() state.StorageRequest{
		"full": sample.StorageRequest,
		"plain": func() state.StorageRequest {
			return state.StorageRequest{Kind: state.Volume, Provider: "loop", Size: 1}
		},
	} {
		ref, err := s.Add(t.Context(), name, request())
		require.NoError(t, err)
		got := s.storage(ref)
		assert.Equal(t, ref, got.Ref)
		assert.Equal(t, request(), got.Request)
		assert.Zero(t, got.Scope)
		assert.Zero(t, got.Slot)
		assert.Nil(t, got.Info, "Info must be nil until it is recorded")
		assert.NotEqual(t, state.Destroy, got.OnRemove, "data must be kept unless the host says otherwise")
	}
}

func checkStorageInfo(t *testing.T, s storageSubject) {
	data, static := s.create("data"), s.create("static")
	set := func(ref state.Ref, info state.StorageInfo) *state.StorageInfo {
		require.NoError(t, s.State.RecordStorage(t.Context(), ref, info))
		return s.storage(ref).Info
	}
	plain := state.StorageInfo{ProviderID: sample.StorageInfo().ProviderID}
	assert.Equal(t, &plain, set(data, plain))
	assert.Equal(t, new(sample.StorageInfo()), set(data, sample.StorageInfo()))
	assert.Equal(t, &state.StorageInfo{ProviderID: plain.ProviderID, Formatted: true}, set(data, plain), "Formatted must stay set")
	assert.Equal(t, &state.StorageInfo{}, set(static, state.StorageInfo{}), "an empty Info is not the same as none")
}

func checkStorageStatus(t *testing.T, s storageSubject) {
	data := s.create("data")
	for _, want := range []state.Status{sample.Status(state.StatusDetaching), {Value: state.StatusDetached}} {
		require.NoError(t, s.State.ReportStorage(t.Context(), data, want.Clone()))
		assert.Equal(t, want, s.storage(data).Status)
	}
}

func checkStorageCopies(t *testing.T, s storageSubject) {
	ctx, status := t.Context(), sample.Status(state.StatusAttached)
	data, err := s.Add(ctx, "data", sample.StorageRequest())
	require.NoError(t, err)
	require.NoError(t, s.hold(ctx, data, "first"))
	require.NoError(t, s.State.RecordStorage(ctx, data, sample.StorageInfo()))
	require.NoError(t, s.State.RecordAttachment(ctx, data, s.attach(data, "1", "first"), sample.AttachmentInfo()))
	require.NoError(t, s.State.ReportStorage(ctx, data, status))
	sample.Scribble(&status)
	require.Equal(t, sample.Status(state.StatusAttached), s.storage(data).Status, "the State must copy a status")

	before, read := s.storage(data), must(t, s.State.Storage, data)
	sample.Scribble(&read)
	assert.Equal(t, before, s.storage(data), "a read must return a copy")
}

func checkStorageWritesAreNoChange(t *testing.T, s storageSubject) {
	ctx, data := t.Context(), s.create("data")
	attachment := s.attach(data, "1")
	w := s.openWatch()
	quiet := func(call string, err error) {
		require.NoError(t, err, call)
		assert.False(t, w.woke(data), "%s must not wake the watch", call)
		w.reset()
	}
	quiet("HoldStorage", s.hold(ctx, data, "first"))
	quiet("RecordStorage", s.State.RecordStorage(ctx, data, sample.StorageInfo()))
	quiet("HoldAttachment", s.State.HoldAttachment(ctx, data, attachment, "first"))
	quiet("RecordAttachment", s.State.RecordAttachment(ctx, data, attachment, sample.AttachmentInfo()))
	quiet("LiftAttachmentHold", s.State.LiftAttachmentHold(ctx, data, attachment, "first"))
	quiet("LiftStorageHold", s.lift(ctx, data, "first"))
}

func checkStorageLife(t *testing.T, s storageSubject) {
	for _, how := range []state.Removal{state.Keep, state.Destroy} {
		ctx, data := t.Context(), s.create(string(how))
		require.NoError(t, s.hold(ctx, data, "first"))
		first, second := s.attach(data, "1", "first"), s.attach(data, "2", "first")
		s.attach(data, "3")
		w := s.openWatch()
		require.NoError(t, s.Remove(ctx, data, how))
		w.awaitNamed(data, "after its life changed")
		s.awaitDetached(data, "3")

		require.NoError(t, s.State.LiftAttachmentHold(ctx, data, first, "first"))
		s.awaitDetached(data, "1")
		w.reset()
		require.Equal(t, state.Dying, s.storage(data).Life, "storage must not be dead while it has an attachment")
		require.Equal(t, state.Dying, s.attachment(data, "2").Life)

		require.NoError(t, s.State.LiftAttachmentHold(ctx, data, second, "first"))
		s.awaitDead(data)
		w.awaitNamed(data, "once it was dead")
		assert.Empty(t, s.storage(data).Attachments)
		assert.Equal(t, how == state.Destroy, s.storage(data).OnRemove == state.Destroy, "OnRemove must be as the host said")

		require.NoError(t, s.lift(ctx, data, "first"))
		s.awaitGone(data)
	}
}

// A call that was under way when removal was asked for must still be recorded.
func checkLateStorageWrites(t *testing.T, s storageSubject) {
	ctx, data := t.Context(), s.create("data")
	require.NoError(t, s.hold(ctx, data, "first"))
	attachment := s.attach(data, "1", "first")
	require.NoError(t, s.remove(ctx, data))

	info := sample.StorageInfo()
	require.NoError(t, s.State.RecordStorage(ctx, data, info))
	require.NoError(t, s.State.RecordAttachment(ctx, data, attachment, sample.AttachmentInfo()))
	assert.Equal(t, &info, s.storage(data).Info)
	assert.Equal(t, new(sample.AttachmentInfo()), s.attachment(data, "1").Info)

	require.NoError(t, s.State.LiftAttachmentHold(ctx, data, attachment, "first"))
	s.awaitDead(data)
	info.Size++
	require.NoError(t, s.State.RecordStorage(ctx, data, info))
	assert.Equal(t, &info, s.storage(data).Info)
	assert.Equal(t, state.Dead, s.storage(data).Life)

	require.NoError(t, s.lift(ctx, data, "first"))
	s.awaitGone(data)
	assert.ErrorIs(t, s.State.RecordStorage(ctx, data, info), errors.NotFound)
	assert.ErrorIs(t, s.State.RecordAttachment(ctx, data, attachment, sample.AttachmentInfo()), errors.NotFound)
	assertRefused(t, s.State.HoldAttachment(ctx, data, attachment, "first"))
	assert.NoError(t, s.State.LiftAttachmentHold(ctx, data, attachment, "first"), "lifting must succeed once the record has gone")
	assert.False(t, s.exists(data), "a write must not bring a record back")
}
