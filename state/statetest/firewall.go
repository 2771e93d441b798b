package statetest

import (
	"context"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/internal/test/sample"
	"github.com/chandler-go/chandler/internal/unwrap"
	"github.com/chandler-go/chandler/state"
)

// FirewallHarness is a host's State for the firewall provisioner, with no
// records, and the host's edits. Each edit has taken effect when it returns.
type FirewallHarness struct {
	// State's holds are checked if it is a [firewall.Holder].
	State firewall.State

	// Add records an application that is not exposed.
	Add      func(ctx context.Context, name string) (state.Ref, error)
	Expose   func(context.Context, state.Ref, state.Exposure) error
	Unexpose func(context.Context, state.Ref) error
	// Remove deletes an application or starts to, and does not wait for its holds.
	Remove func(context.Context, state.Ref) error

	// Reopen returns the State as a new process has it, with the same records. Without it,
	// staleness is not checked. The suite makes no edit after it.
	Reopen func(context.Context) (firewall.State, error)

	// Patience bounds each wait for a watch or a removal. Default 10 seconds.
	Patience time.Duration
}

// TestFirewall checks that a State keeps the promises of [firewall.State], and
// those of [firewall.Holder] if it is one.
func TestFirewall(t *testing.T, newHarness func(*testing.T) FirewallHarness) {
	prepare := func(t *testing.T) firewallSubject { return newHarness(t).subject(t) }
	runChecksWithOptionalHolds(t, "firewall.Holder", func(t *testing.T) *subject { return prepare(t).subject })
	runChecks(t, []check[firewallSubject]{
		{"ExposureIsKeptWholeAndEachEditIsAChange", checkExposure},
		{"ReportIsKeptAndReplacedWhole", checkFirewallReport},
		{"CallersShareNoMemoryWithTheState", checkFirewallCopies},
	}, prepare)
}

type firewallSubject struct {
	*subject
	FirewallHarness
}

func (h FirewallHarness) subject(t *testing.T) firewallSubject {
	if h.State == nil || h.Add == nil || h.Expose == nil || h.Unexpose == nil || h.Remove == nil {
		t.Fatal("FirewallHarness: State, Add, Expose, Unexpose and Remove must be set")
	}
	s := &subject{
		t: t, timeout: h.Patience, add: h.Add, remove: h.Remove, watch: h.State.WatchFirewalls,
		edit: func(ctx context.Context, app state.Ref, n int) error {
			return h.Expose(ctx, app, state.Exposure{Ports: []state.ExposedPort{{Number: uint16(8000 + n)}}})
		},
		reopen: newReopen(t, &h.State, h.Reopen, func() *subject { return h.subject(t).subject }),
		read: func(ctx context.Context, app state.Ref) (common, bool, error) {
			f, found, err := h.State.Firewall(ctx, app)
			return common{f.Life, f.Generation, f.Holds, f.Report.Status, f.Report.Stale}, found, err
		},
		write: func(ctx context.Context, app state.Ref, r commonReport) error {
			return h.State.ReportFirewall(ctx, app, state.FirewallReport{Generation: r.generation, Status: r.status, Stale: r.stale})
		},
	}
	if holder, ok := unwrap.As[firewall.Holder](h.State); ok {
		s.hold, s.lift = holder.HoldFirewall, holder.LiftFirewallHold
	}
	return firewallSubject{subject: s, FirewallHarness: h}
}

func (s firewallSubject) firewall(app state.Ref) state.Firewall {
	s.t.Helper()
	f := must(s.t, s.State.Firewall, app)
	f.Exposure, f.Report = f.Exposure.Clone(), inUTC(f.Report.Clone())
	return f
}

func checkExposure(t *testing.T, s firewallSubject) {
	ctx, web, w := t.Context(), s.create("web"), s.openWatch()
	assert.Nil(t, s.firewall(web).Exposure, "Exposure must be nil until the host gives one")

	narrowed := state.Exposure{Sources: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}}
	for _, want := range append(sample.Exposures(), narrowed) {
		w.expectChange(web, "a change of exposure", func() error { return s.Expose(ctx, web, *want.Clone()) })
		assert.Equal(t, &want, s.firewall(web).Exposure)
	}
	w.expectChange(web, "unexposing", func() error { return s.Unexpose(ctx, web) })
	assert.Nil(t, s.firewall(web).Exposure)
	assert.Contains(t, s.startWatch().awaitSynced(), web, "an application that is not exposed must be listed")

	w.expectChange(web, "exposing again", func() error { return s.Expose(ctx, web, state.Exposure{}) })
	assert.Equal(t, &state.Exposure{}, s.firewall(web).Exposure, "an empty exposure is not the same as none")
}

func checkFirewallReport(t *testing.T, s firewallSubject) {
	web := s.create("web")
	assert.Zero(t, s.firewall(web).Report)
	require.NoError(t, s.edit(t.Context(), web, 1))
	// It lags the record, so its generation cannot be the record's own.
	full := sample.FirewallReport(1)
	fewer := full.Clone()
	fewer.Endpoints = fewer.Endpoints[1:]
	for _, want := range []state.FirewallReport{full, fewer, {Generation: 1}} {
		require.NoError(t, s.State.ReportFirewall(t.Context(), web, want.Clone()))
		assert.Equal(t, want, s.firewall(web).Report)
	}
}

func checkFirewallCopies(t *testing.T, s firewallSubject) {
	ctx, web := t.Context(), s.create("web")
	require.NoError(t, s.Expose(ctx, web, sample.Exposures()[0]))
	report := sample.FirewallReport(1)
	require.NoError(t, s.State.ReportFirewall(ctx, web, report))
	sample.Scribble(&report)
	require.Equal(t, sample.FirewallReport(1), s.firewall(web).Report, "the State must copy a report")

	before, read := s.firewall(web), must(t, s.State.Firewall, web)
	sample.Scribble(&read)
	assert.Equal(t, before, s.firewall(web), "a read must return a copy")
}
