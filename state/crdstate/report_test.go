package crdstate_test

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"path"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/crdstate"
	"github.com/chandler-go/chandler/worker"
)

var active = state.Status{Value: state.StatusActive, Since: time.Date(2026, time.March, 4, 5, 6, 7, 0, time.UTC)}

func TestReportAndHoldLeaveOtherControllersFieldsAlone(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	s, web := f.newState(f.getConfig()), f.createObject("web", "{size: 1}")
	f.getRecord(s, web) // The other controller's writes make this snapshot outdated.
	f.patchObject("web", "metadata: {finalizers: [other.test/widget]}")
	f.patchObject("web", "status: {other: {count: 9007199254740993}, conditions: [{type: Other, status: 'False'}]}", "status")

	require.NoError(t, s.Hold(t.Context(), web, "widget"))
	assert.Equal(t, []string{"other.test/widget", "shared.crdstate.test/widget"}, f.getObject("web").GetFinalizers())
	require.NoError(t, s.Report(t.Context(), web, widgetReport{Generation: 1, Status: active, Observed: widgetStatus{Address: "a"}}))
	assert.JSONEq(t, `{
		"address": "a", "observedGeneration": 1, "other": {"count": 9007199254740993},
		"conditions": [
			{"type": "Other", "status": "False"},
			{"type": "Ready", "status": "True", "reason": "Active", "message": "", "observedGeneration": 1, "lastTransitionTime": "2026-03-04T05:06:07Z"}
		]}`, f.getStatusJSON("web"))
	assert.Equal(t, []state.Hold{"widget"}, f.getRecord(s, web).Holds)

	require.NoError(t, s.Report(t.Context(), web, widgetReport{}))
	require.NoError(t, s.LiftHold(t.Context(), web, "widget"))
	assert.Equal(t, `{"conditions":[{"status":"False","type":"Other"}],"other":{"count":9007199254740993}}`, f.getStatusJSON("web"))
	assert.Equal(t, []string{"other.test/widget"}, f.getObject("web").GetFinalizers())
}

func TestReportsLoseNoConcurrentCondition(t *testing.T) {
	t.Parallel()
	const writeCount = 15
	f := newFixture(t)
	s, web := f.newState(f.getConfig()), f.createObject("web", "{}")
	require.NoError(t, s.Report(t.Context(), web, widgetReport{Generation: 1, Status: active}))
	var writers sync.WaitGroup
	for i := range writeCount {
		writers.Go(func() {
			patch := fmt.Appendf(nil, `[{"op": "add", "path": "/status/conditions/-", "value": {"type": "Other%d"}}]`, i)
			_, err := f.objects.Patch(t.Context(), "web", types.JSONPatchType, patch, metav1.PatchOptions{}, "status")
			assert.NoError(t, err)
		})
		assert.NoError(t, s.Report(t.Context(), web, widgetReport{Generation: 1, Status: state.Waiting(fmt.Sprint("step ", i))}))
	}
	writers.Wait()
	assert.Equal(t, writeCount, strings.Count(f.getStatusJSON("web"), `"Other`))
}

func TestEachChangeOfStatusIsOneEvent(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	s, web := f.newState(f.getConfig()), f.createObject("web", "{}")
	failed := state.Status{Value: state.StatusError, Message: "quota exceeded"}
	for i, status := range []state.Status{state.Waiting("creating"), active, active, failed, active} {
		require.NoError(t, s.Report(t.Context(), web, widgetReport{Generation: 1, Status: status, Observed: widgetStatus{Address: fmt.Sprint(i)}}))
	}
	assert.ElementsMatch(t, []string{"Normal Waiting creating", "Normal Active active", "Warning Error quota exceeded", "Normal Active active"}, f.listEvents(web))
}

func TestObservedThatIsNoStructIsOneField(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	s, err := crdstate.New[struct{}, netip.Addr](f.getConfig())
	require.NoError(t, err)
	web := f.createObject("web", "{}")
	require.NoError(t, s.Report(t.Context(), web, state.Report[netip.Addr]{Generation: 1, Observed: netip.IPv6Loopback()}))
	assert.JSONEq(t, `{"observed": "::1", "observedGeneration": 1}`, f.getStatusJSON("web"))
	record, _, err := s.Get(t.Context(), web)
	require.NoError(t, err)
	assert.Equal(t, netip.IPv6Loopback(), record.Report.Observed)
}

func TestReportIsStaleUntilThisStateConfirmsIt(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	first, second, web := f.newState(f.getConfig()), f.newState(f.getConfig()), f.createObject("web", "{}")
	report := widgetReport{Generation: 1, Status: active}
	require.NoError(t, first.Report(t.Context(), web, report))
	assert.False(t, f.getRecord(first, web).Report.Stale)
	require.NoError(t, second.Report(t.Context(), web, f.getRecord(second, web).Report))
	assert.True(t, f.getRecord(second, web).Report.Stale, "a stale report confirms nothing")

	report.Observed.Address = "moved"
	require.NoError(t, second.Report(t.Context(), web, report))
	assert.False(t, f.getRecord(second, web).Report.Stale)
	assert.True(t, f.getRecord(first, web).Report.Stale, "another leader has reported since")
}

func TestNewObjectCostsThreeRequestsAndConvergedObjectNoWrite(t *testing.T) {
	t.Parallel()
	f, cloud := newFixture(t), newFakeCloud()
	var (
		mu       sync.Mutex
		requests []string
	)
	newCountedState := func() *widgetState {
		return f.newInterceptedState(func(request *http.Request) error {
			mu.Lock()
			defer mu.Unlock()
			if last := path.Base(request.URL.Path); last != "widgets" && last != "secrets" || request.Method != http.MethodGet {
				requests = append(requests, request.Method+" "+last)
			}
			return nil
		})
	}
	// runUntilConfirmed returns the requests of one run of a provisioner, other than lists and watches.
	runUntilConfirmed := func(ref state.Ref) []string {
		s := &reportSignal{widgetState: newCountedState(), reported: make(chan struct{}, 1)}
		provisioner := f.startProvisioner(widgetConfig{State: s, Driver: cloud})
		f.Eventually(func(c *assert.CollectT) { assert.NotEmpty(c, s.reported, "no report on %s", ref) })
		require.NoError(t, worker.Stop(provisioner))
		mu.Lock()
		defer mu.Unlock()
		defer func() { requests = nil }()
		return requests
	}

	web := f.createObject("web", "{size: 1}")
	assert.Equal(t, []string{"PATCH web", "PATCH status", "POST events"}, runUntilConfirmed(web))
	assert.Equal(t, []string{"GET web", "GET web"}, runUntilConfirmed(web))

	cloud.password = state.NewSecret("password")
	assert.Contains(t, runUntilConfirmed(web), "POST secrets")
	for _, request := range runUntilConfirmed(web) {
		assert.Contains(t, request, "GET ")
	}
}

// reportSignal is a State that signals the end of a report.
type reportSignal struct {
	*widgetState
	reported chan struct{}
}

func (s *reportSignal) Report(ctx context.Context, ref state.Ref, report widgetReport) error {
	err := s.widgetState.Report(ctx, ref, report)
	select {
	case s.reported <- struct{}{}:
	default:
	}
	return err
}
