package statetest

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/sample"
	"github.com/chandler-go/chandler/state"
)

// staleReportChecks are for a State whose reports have a Stale field, which storage's do not.
var staleReportChecks = []check[*subject]{{"StaleReportConfirmsNothing", checkStaleReport}}

// newReopen returns a subject's reopen, which replaces *current with the result of open.
func newReopen[S any](t *testing.T, current *S, open func(context.Context) (S, error), newSubject func() *subject) func() *subject {
	return func() *subject {
		*current = reopenState(t, open)
		return newSubject()
	}
}

// reopenState returns the State of a new process, or skips the test.
func reopenState[S any](t *testing.T, open func(context.Context) (S, error)) S {
	if open == nil {
		t.Skip("the harness has no Reopen")
	}
	next, err := open(t.Context())
	require.NoError(t, err, "Reopen")
	return next
}

func checkStaleness(t *testing.T, s *subject) {
	web := s.create("web")
	s.say(web, "unchanged")
	expected := s.get(web)
	require.False(t, expected.stale, "a report of this process must not be Stale")

	s = s.reopen()
	actual := s.get(web)
	require.True(t, actual.stale, "a report of an earlier process must be Stale")
	assert.Equal(t, "unchanged", actual.status.Message, "a stale report must keep its content")
	assert.Equal(t, expected.generation, actual.generation)
	if s.hold != nil {
		require.NoError(t, s.hold(t.Context(), web, "first"))
	}
	assert.True(t, s.get(web).stale, "a read or a hold must not confirm a report")

	s.say(web, "unchanged")
	assert.False(t, s.get(web).stale, "an equal report must clear Stale")
}

func checkConfirmationIsolation(t *testing.T, s *subject) {
	web, db := s.create("web"), s.create("db")
	s.say(web, "unchanged")
	s.say(db, "unchanged")
	s = s.reopen()
	s.say(web, "changed")
	assert.False(t, s.get(web).stale)
	assert.True(t, s.get(db).stale, "a report must not confirm another record's")
}

func checkStaleReport(t *testing.T, s *subject) {
	web := s.create("web")
	s.say(web, "first")
	s = s.reopen()
	require.NoError(t, s.write(t.Context(), web, commonReport{generation: s.get(web).generation, status: saying("second"), stale: true}))
	actual := s.get(web)
	assert.Equal(t, "second", actual.status.Message)
	assert.True(t, actual.stale, "a report that is written with Stale must confirm nothing")
}

func checkStaleAttachments(t *testing.T, s storageSubject) {
	ctx, data := t.Context(), s.create("data")
	first := s.attach(data, "1", "first")
	for _, uid := range []state.UID{first, s.attach(data, "2", "first")} {
		require.NoError(t, s.State.RecordAttachment(ctx, data, uid, sample.AttachmentInfo()))
	}
	s.State = reopenState(t, s.Reopen)
	require.NoError(t, s.State.ReportStorage(ctx, data, saying("attached")))
	require.True(t, s.attachment(data, "1").Stale, "an earlier process's attachment must be Stale until it is recorded again")
	assert.Equal(t, new(sample.AttachmentInfo()), s.attachment(data, "1").Info, "a stale attachment must keep its Info")

	require.NoError(t, s.State.RecordAttachment(ctx, data, first, sample.AttachmentInfo()))
	assert.False(t, s.attachment(data, "1").Stale, "recording an equal Info must clear Stale")
	assert.True(t, s.attachment(data, "2").Stale, "recording an attachment must not confirm another")
}

func checkStaleMounts(t *testing.T, s unitsSubject) {
	if s.Attach == nil {
		t.Skip("the harness has no Attach")
	}
	ctx, web := t.Context(), s.create("web")
	require.NoError(t, s.SetSpec(ctx, web, state.Spec{Image: "web", Storage: map[string]state.StorageSpec{"data": {Provider: "rootfs", Size: state.MiB}}}))
	require.NoError(t, s.Scale(ctx, web, 1))
	require.Empty(t, s.workload(web).Mounts)
	require.NoError(t, s.Attach(ctx, web, state.Mount{
		Storage: "data", Filesystem: state.StorageInfo{ProviderID: "data0", Size: state.MiB}, Attachment: state.AttachmentInfo{Path: "/mnt/data0"},
	}))
	require.Len(t, s.workload(web).Mounts, 1)
	s.State = reopenState(t, s.Reopen)
	assert.Empty(t, s.workload(web).Mounts, "an earlier process's path may lead to other data")
}
