package statetest

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/sample"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/units"
)

// UnitsHarness is a host's State for the units provisioner, with no records, and
// the host's edits. Each edit has taken effect when it returns.
type UnitsHarness struct {
	State units.State

	// Add records an application with no spec and a scale of 0.
	Add     func(ctx context.Context, name string) (state.Ref, error)
	SetSpec func(context.Context, state.Ref, state.Spec) error
	Scale   func(context.Context, state.Ref, int) error
	// Remove starts to remove an application, and does not wait for its holds.
	Remove func(context.Context, state.Ref) error

	// Attach makes one unit's filesystem ready, as the storage provisioner would.
	// It is nil for a host without storage.
	Attach func(context.Context, state.Ref, state.Mount) error

	// Reopen returns the State as a new process has it, with the same records. Without it,
	// staleness is not checked. The suite makes no edit after it.
	Reopen func(context.Context) (units.State, error)

	// Patience bounds each wait for a watch or a removal. Default 10 seconds.
	Patience time.Duration
}

// TestUnits checks that a State keeps the promises of [units.State].
func TestUnits(t *testing.T, newHarness func(*testing.T) UnitsHarness) {
	prepare := func(t *testing.T) unitsSubject { return newHarness(t).subject(t) }
	shared := func(t *testing.T) *subject { return prepare(t).subject }
	runChecks(t, recordChecks, shared)
	runChecks(t, holdChecks, shared)
	runChecks(t, staleReportChecks, shared)
	runChecks(t, []check[unitsSubject]{
		{"SpecAndScaleAreChanges", checkWorkloadChanges},
		{"SpecIsKeptWholeWithItsSecrets", checkSpec},
		{"ReportIsKeptAndReplacedWhole", checkWorkloadReport},
		{"CallersShareNoMemoryWithTheState", checkWorkloadCopies},
		{"MountsAreThoseOfWantedUnitsInOrder", checkMounts},
		{"MountsOmitStaleAttachments", checkStaleMounts},
	}, prepare)
}

type unitsSubject struct {
	*subject
	UnitsHarness
}

func (h UnitsHarness) subject(t *testing.T) unitsSubject {
	if h.State == nil || h.Add == nil || h.SetSpec == nil || h.Scale == nil || h.Remove == nil {
		t.Fatal("UnitsHarness: State, Add, SetSpec, Scale and Remove must be set")
	}
	return unitsSubject{UnitsHarness: h, subject: &subject{
		t: t, timeout: h.Patience, add: h.Add, edit: h.Scale, remove: h.Remove,
		watch: h.State.WatchWorkloads, hold: h.State.HoldWorkload, lift: h.State.LiftWorkloadHold,
		reopen: newReopen(t, &h.State, h.Reopen, func() *subject { return h.subject(t).subject }),
		read: func(ctx context.Context, app state.Ref) (common, bool, error) {
			w, found, err := h.State.Workload(ctx, app)
			return common{w.Life, w.Generation, w.Holds, w.Report.Status, w.Report.Stale}, found, err
		},
		write: func(ctx context.Context, app state.Ref, r commonReport) error {
			return h.State.ReportWorkload(ctx, app, state.WorkloadReport{Generation: r.generation, Status: r.status, Stale: r.stale})
		},
	}}
}

func (s unitsSubject) workload(app state.Ref) state.Workload {
	s.t.Helper()
	w := must(s.t, s.State.Workload, app)
	w.Spec, w.Report = w.Spec.Clone(), inUTC(w.Report.Clone())
	return w
}

func checkWorkloadChanges(t *testing.T, s unitsSubject) {
	ctx, web, w := t.Context(), s.create("web"), s.openWatch()
	assert.Nil(t, s.workload(web).Spec, "Spec must be nil until the host gives one")
	assert.Zero(t, s.workload(web).Scale)

	for _, scale := range []int{3, 0, 3} {
		w.expectChange(web, "a change of scale", func() error { return s.Scale(ctx, web, scale) })
		assert.Equal(t, scale, s.workload(web).Scale)
	}
	spec := func(token, password string) state.Spec {
		return state.Spec{
			Image:     "web",
			SecretEnv: map[string]state.Secret{"TOKEN": state.NewSecret(token)},
			Pull:      state.Credentials{Username: "robot", Password: state.NewSecret(password)},
		}
	}
	w.expectChange(web, "the first spec", func() error { return s.SetSpec(ctx, web, spec("a", "a")) })
	// A hash of the spec's JSON would miss these two.
	w.expectChange(web, "a change of only a secret variable", func() error { return s.SetSpec(ctx, web, spec("b", "a")) })
	w.expectChange(web, "a change of only the pull password", func() error { return s.SetSpec(ctx, web, spec("b", "b")) })
	for _, token := range []string{"a", "b"} {
		operated := spec("b", "b")
		operated.Operator = &state.OperatorSpec{Image: "operator", SecretEnv: map[string]state.Secret{"TOKEN": state.NewSecret(token)}}
		w.expectChange(web, "a change of the operator's secret variable", func() error { return s.SetSpec(ctx, web, operated) })
	}
	assert.Equal(t, 3, s.workload(web).Scale)
}

func checkSpec(t *testing.T, s unitsSubject) {
	web := s.create("web")
	for _, want := range []state.Spec{sample.Spec(), {Command: []string{"plain"}}} {
		require.NoError(t, s.SetSpec(t.Context(), web, *want.Clone()))
		got := s.workload(web).Spec
		require.NotNil(t, got)
		assert.Equal(t, want.Pull.Password.Reveal(), got.Pull.Password.Reveal(), "store the result of Reveal")
		for name, secret := range want.SecretEnv {
			assert.Equal(t, secret.Reveal(), got.SecretEnv[name].Reveal(), "store the result of Reveal")
		}
		if want.Operator != nil && got.Operator != nil {
			for name, secret := range want.Operator.SecretEnv {
				assert.Equal(t, secret.Reveal(), got.Operator.SecretEnv[name].Reveal(), "store the result of Reveal for the operator too")
			}
		}
		assert.Equal(t, want, *got)
	}
}

func checkWorkloadReport(t *testing.T, s unitsSubject) {
	web := s.create("web")
	assert.Zero(t, s.workload(web).Report)
	for n := 1; n <= 2; n++ {
		require.NoError(t, s.Scale(t.Context(), web, n))
	}
	// It lags the record, so neither of its generations can be the record's own.
	full := sample.WorkloadReport(s.workload(web).Generation - 1)
	full.Applied--
	fewer := full.Clone()
	fewer.Units = fewer.Units[1:2]
	for _, want := range []state.WorkloadReport{full, fewer, {Generation: full.Generation}} {
		require.NoError(t, s.State.ReportWorkload(t.Context(), web, want.Clone()))
		assert.Equal(t, want, s.workload(web).Report)
	}
}

func checkWorkloadCopies(t *testing.T, s unitsSubject) {
	ctx, web := t.Context(), s.create("web")
	require.NoError(t, s.SetSpec(ctx, web, sample.Spec()))
	report := sample.WorkloadReport(1)
	require.NoError(t, s.State.ReportWorkload(ctx, web, report))
	sample.Scribble(&report)
	require.Equal(t, sample.WorkloadReport(1), s.workload(web).Report, "the State must copy a report")

	before, read := s.workload(web), must(t, s.State.Workload, web)
	sample.Scribble(&read)
	assert.Equal(t, before, s.workload(web), "a read must return a copy")
}

func checkMounts(t *testing.T, s unitsSubject) {
	if s.Attach == nil {
		t.Skip("the harness has no Attach")
	}
	ctx, web, w := t.Context(), s.create("web"), s.openWatch()
	storage := state.StorageSpec{Provider: "rootfs", Size: state.MiB}
	require.NoError(t, s.SetSpec(ctx, web, state.Spec{Image: "web", Storage: map[string]state.StorageSpec{"data": storage, "logs": storage}}))
	require.NoError(t, s.Scale(ctx, web, 11))
	before := s.workload(web)
	assert.Empty(t, before.Mounts, "a filesystem must not be listed before it is ready")

	mount := func(ordinal int, storage string) state.Mount {
		id := storage + strconv.Itoa(ordinal)
		return state.Mount{
			Ordinal: ordinal, Storage: storage,
			Filesystem: state.StorageInfo{ProviderID: state.ProviderID(id), Size: 2 * state.MiB, Persistent: true},
			Attachment: state.AttachmentInfo{Path: "/mnt/" + id, MountPoint: true},
		}
	}
	want := []state.Mount{mount(2, "data"), mount(2, "logs"), mount(10, "data")}
	for _, i := range []int{2, 1, 0} {
		w.reset()
		require.NoError(t, s.Attach(ctx, web, want[i]))
		w.awaitNamed(web, "after its mounts changed")
	}
	read := s.workload(web)
	assert.Equal(t, want, read.Mounts)
	sample.Scribble(&read)

	require.NoError(t, s.Scale(ctx, web, 3))
	assert.Equal(t, want[:2], s.workload(web).Mounts)
}
