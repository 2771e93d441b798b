package statetest

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/sample"
	"github.com/chandler-go/chandler/internal/unwrap"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
)

// RecordsHarness is a host's State for a provisioner of its own, with no records, and
// the host's edits. Each edit has taken effect when it returns.
type RecordsHarness[S, O any] struct {
	// State's holds are checked if it is a [provision.Holder].
	State provision.State[S, O]

	// Spec and Observed return a new value for each n from 0, which differs from that
	// of n-1. Set every field, secrets too, so that one which is lost shows.
	Spec     func(n int) S
	Observed func(n int) O

	Add     func(ctx context.Context, name string, spec S) (state.Ref, error)
	SetSpec func(context.Context, state.Ref, S) error
	// Remove deletes a record or starts to, and does not wait for its holds.
	Remove func(context.Context, state.Ref) error

	// Reopen returns the State as a new process has it, with the same records. Without it,
	// staleness is not checked. The suite makes no edit after it.
	Reopen func(context.Context) (provision.State[S, O], error)

	// Patience bounds each wait for a watch or a removal. Default 10 seconds.
	Patience time.Duration
}

// TestRecords checks that a State keeps the promises of [provision.State], and those
// of [provision.Holder] if it is one.
func TestRecords[S, O any](t *testing.T, newHarness func(*testing.T) RecordsHarness[S, O]) {
	prepare := func(t *testing.T) recordsSubject[S, O] { return newHarness(t).subject(t) }
	runChecksWithOptionalHolds(t, "provision.Holder", func(t *testing.T) *subject { return prepare(t).subject })
	runChecks(t, []check[recordsSubject[S, O]]{
		{"SpecIsKeptWholeAndEachEditIsAChange", checkRecordSpec[S, O]},
		{"ReportIsKeptAndReplacedWhole", checkRecordReport[S, O]},
	}, prepare)
}

type recordsSubject[S, O any] struct {
	*subject
	RecordsHarness[S, O]
}

func (h RecordsHarness[S, O]) subject(t *testing.T) recordsSubject[S, O] {
	if h.State == nil || h.Spec == nil || h.Observed == nil || h.Add == nil || h.SetSpec == nil || h.Remove == nil {
		t.Fatal("RecordsHarness: State, Spec, Observed, Add, SetSpec and Remove must be set")
	}
	s := &subject{
		t: t, timeout: h.Patience, remove: h.Remove, watch: h.State.Watch,
		add:    func(ctx context.Context, name string) (state.Ref, error) { return h.Add(ctx, name, h.Spec(0)) },
		edit:   func(ctx context.Context, ref state.Ref, n int) error { return h.SetSpec(ctx, ref, h.Spec(n)) },
		reopen: newReopen(t, &h.State, h.Reopen, func() *subject { return h.subject(t).subject }),
		read: func(ctx context.Context, ref state.Ref) (common, bool, error) {
			r, found, err := h.State.Get(ctx, ref)
			return common{r.Life, r.Generation, r.Holds, r.Report.Status, r.Report.Stale}, found, err
		},
		write: func(ctx context.Context, ref state.Ref, r commonReport) error {
			return h.State.Report(ctx, ref, state.Report[O]{Generation: r.generation, Status: r.status, Stale: r.stale})
		},
	}
	if holder, ok := unwrap.As[provision.Holder](h.State); ok {
		s.hold, s.lift = holder.Hold, holder.LiftHold
	}
	return recordsSubject[S, O]{s, h}
}

func checkRecordSpec[S, O any](t *testing.T, s recordsSubject[S, O]) {
	ref, w := s.create("web"), s.openWatch()
	for n := 1; n <= 3; n++ {
		before := must(t, s.State.Get, ref)
		assert.Equal(t, ref, before.Ref)
		assert.Equal(t, s.Spec(n-1), before.Spec)
		w.expectChange(ref, "a change of spec", func() error { return s.edit(t.Context(), ref, n) })
		assert.Equal(t, s.Spec(n-1), before.Spec, "a read must return a copy")
	}
}

func checkRecordReport[S, O any](t *testing.T, s recordsSubject[S, O]) {
	ref := s.create("web")
	assert.Zero(t, must(t, s.State.Get, ref).Report)
	require.NoError(t, s.edit(t.Context(), ref, 1))
	// It lags the record, so its generation cannot be the record's own.
	status := sample.Status(state.StatusActive)
	for _, want := range []state.Report[O]{{Generation: 1, Status: status, Observed: s.Observed(0)}, {Generation: 1, Status: status, Observed: s.Observed(1)}, {Generation: 1}} {
		require.NoError(t, s.State.Report(t.Context(), ref, want))
		got := must(t, s.State.Get, ref).Report
		got.Status = inUTC(got.Status.Clone())
		assert.Equal(t, want, got)
	}
}
