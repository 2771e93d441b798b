package brokertest

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// TestUnits checks a units.Broker. It calls newHarness in each subtest, which
// may call t.Parallel, and deletes its workloads before the harness's clean-ups
// run.
func TestUnits(t *testing.T, newHarness func(*testing.T) UnitsHarness) {
	runCases(t, func(t *testing.T) (*unitsSuite, *suite) {
		s := newUnitsSuite(t, newHarness(t))
		return s, s.suite
	}, slices.Concat(unitsCases, stackCases, operateCases, revisionCases))
}

type unitsSuite struct {
	*suite
	h UnitsHarness
}

func newUnitsSuite(t *testing.T, h UnitsHarness) *unitsSuite {
	require.NotNil(t, h.Broker, "the harness must have a broker for units")
	require.NoError(t, h.Spec.Validate(), "the harness's Spec")
	require.Len(t, h.Spec.Ports, 1, "the harness's Spec must have one port")
	s := &unitsSuite{suite: newSuite(t, h.Hooks), h: h}
	s.subject = s
	s.events = s.record(s.watch)
	return s
}

func (s *unitsSuite) watch(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return s.h.Broker.WatchWorkloads(ctx, sink)
}

func (s *unitsSuite) found(ctx context.Context, app state.Ref) (bool, error) {
	_, found, err := s.h.Broker.Workload(ctx, app)
	return found, err
}

func (s *unitsSuite) remove(ctx context.Context, app state.Ref) (bool, error) {
	return s.h.Broker.DeleteWorkload(ctx, app)
}

func (*unitsSuite) prepare(state.Ref) {}

func (s *unitsSuite) ensure(ctx context.Context, app state.Ref) error {
	return s.h.Broker.EnsureWorkload(ctx, s.workload(app, 1))
}

func (s *unitsSuite) establish(app state.Ref) []state.Endpoint {
	s.t.Helper()
	return endpointsOf(s.run(s.workload(app, 1)).Units...)
}

func (s *unitsSuite) alter(app state.Ref) {
	s.t.Helper()
	s.run(withNewSpec(s.workload(app, 1)))
}

func (s *unitsSuite) restart() {
	s.need(s.h.Restart != nil, "Restart")
	s.h.Broker = s.h.Restart()
}

func (s *unitsSuite) neighbour() subject {
	s.need(s.h.Neighbour != nil, "Neighbour")
	other := *s
	other.h.Broker = s.h.Neighbour()
	return &other
}

// workload returns the first generation of the harness's spec.
func (s *unitsSuite) workload(app state.Ref, scale int) broker.Workload {
	return broker.Workload{Application: app, Generation: 1, Spec: *s.h.Spec.Clone(), Scale: scale}
}

// next returns a copy of w under the next generation.
func next(w broker.Workload) broker.Workload {
	w.Generation++
	w.Spec = *w.Spec.Clone()
	return w
}

func withScale(w broker.Workload, scale int) broker.Workload {
	w = next(w)
	w.Scale = scale
	return w
}

func withNewSpec(w broker.Workload) broker.Workload {
	w = next(w)
	if w.Spec.Env == nil {
		w.Spec.Env = map[string]string{}
	}
	w.Spec.Env["CONTRACT_GENERATION"] = fmt.Sprint(w.Generation)
	return w
}

// until ensures w and reads the status, until that lacks nothing.
func (s *unitsSuite) until(w broker.Workload, what string, lacking func(broker.WorkloadStatus) string) broker.WorkloadStatus {
	s.t.Helper()
	var status broker.WorkloadStatus
	s.follow(w.Application, what, func(ctx context.Context) (_ string, err error) {
		if err := s.h.Broker.EnsureWorkload(ctx, w); err != nil {
			return "", err
		}
		var found bool
		if status, found, err = s.h.Broker.Workload(ctx, w.Application); err != nil || !found {
			return "the workload is not found", err
		}
		s.checkWellFormed(w, status)
		if lack := lacking(status); lack != "" {
			return fmt.Sprintf("%s, in %+v", lack, status), nil
		}
		return "", nil
	})
	return status
}

// run waits until the wanted units, and no others, run w.
func (s *unitsSuite) run(w broker.Workload) broker.WorkloadStatus {
	s.t.Helper()
	return s.until(w, "the units to run", func(status broker.WorkloadStatus) string { return notRunning(w, status) })
}

func notRunning(w broker.Workload, status broker.WorkloadStatus) string {
	switch {
	case status.Generation != w.Generation:
		return fmt.Sprintf("want generation %d", w.Generation)
	case len(status.Units) != w.Scale:
		return fmt.Sprintf("want %d units", w.Scale)
	}
	return lacks(!slices.ContainsFunc(status.Units, func(u state.Unit) bool { return !u.Current || !isRunning(u) }),
		"want each unit current and running")
}

// checkWellFormed checks what must hold for every read.
func (s *unitsSuite) checkWellFormed(w broker.Workload, status broker.WorkloadStatus) {
	s.t.Helper()
	require.LessOrEqual(s.t, status.Generation, w.Generation, "a generation that was never asked for")
	require.Contains(s.t, []state.StatusValue{"", state.StatusBlocked, state.StatusError}, status.Problem.Value, "Problem")
	seen := map[identity]bool{}
	for _, u := range status.Units {
		require.NotEmpty(s.t, u.ID, "a unit's ID")
		require.False(s.t, seen[identityOf(u)], "unit %s is listed twice", u.ID)
		seen[identityOf(u)] = true
		require.GreaterOrEqual(s.t, u.Ordinal, state.NoOrdinal, "the ordinal of %s", u.ID)
		require.Contains(s.t, []state.StatusValue{
			state.StatusAllocating, state.StatusMaintenance, state.StatusRunning,
			state.StatusTerminated, state.StatusBlocked, state.StatusError,
		}, u.Status.Value, "the status of %s", u.ID)
		if isRunning(u) && !w.Spec.Job && len(w.Spec.Ports) > 0 {
			require.NotEmpty(s.t, u.Address, "the address of running unit %s", u.ID)
			require.NotEmpty(s.t, u.Ports, "the ports of running unit %s", u.ID)
		}
	}
}

// keeps returns a check that ensuring w leaves these units running.
func (s *unitsSuite) keeps(w broker.Workload, units []state.Unit) func(context.Context) error {
	return func(ctx context.Context) error {
		if err := s.h.Broker.EnsureWorkload(ctx, w); err != nil {
			return err
		}
		return s.stillRun(ctx, w.Application, units)
	}
}

// stillRun checks that these units run, and no others.
func (s *unitsSuite) stillRun(ctx context.Context, app state.Ref, units []state.Unit) error {
	status, _, err := s.h.Broker.Workload(ctx, app)
	if err != nil {
		return err
	}
	now := running(status.Units)
	return expect(len(now) == len(units) && len(missing(units, now)) == 0, "want %+v, have %+v", units, status.Units)
}

// identity tells a unit from all others, past and present.
type identity struct {
	id  string
	uid state.UID
}

func identityOf(u state.Unit) identity { return identity{u.ID, u.UID} }

func isRunning(u state.Unit) bool { return u.Status.Value == state.StatusRunning }

func running(units []state.Unit) []state.Unit {
	return slices.DeleteFunc(slices.Clone(units), func(u state.Unit) bool { return !isRunning(u) })
}

// missing returns the units that are not among others.
func missing(units, others []state.Unit) []state.Unit {
	return slices.DeleteFunc(slices.Clone(units), func(u state.Unit) bool {
		return slices.ContainsFunc(others, func(other state.Unit) bool { return identityOf(u) == identityOf(other) })
	})
}

func endpointsOf(units ...state.Unit) []state.Endpoint {
	var endpoints []state.Endpoint
	for _, u := range units {
		endpoints = append(endpoints, state.Endpoint{Address: u.Address, Port: u.Ports[0]})
	}
	return endpoints
}
