package host

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/examples/internal/host/console"
	"github.com/chandler-go/chandler/examples/internal/host/datadir"
	"github.com/chandler-go/chandler/state"
)

func requestRoute(h *host, route string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	newHandler, err := h.newHandler()
	if err != nil {
		panic(err)
	}
	newHandler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, route, nil))
	return response
}

func TestReportsOfADeadProcessAreNotTrusted(t *testing.T) {
	for _, loginCall := range []brokertest.Call{brokertest.WatchWorkloads, brokertest.EnsureWorkload, brokertest.WatchExposures, brokertest.EnsureExposure} {
		t.Run(string(loginCall), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				file, dir := newModelFile(t, webModel), t.TempDir()
				s := openFile(t, dir)
				h, stop := startHost(t, datadir.Directory{Store: s, Source: file.watch()}, brokertest.NewFake())
				synctest.Sleep(applyDelay)
				require.True(t, requireStatus(t, h).Converged)
				stop()
				require.NoError(t, s.Close())
				s = openFile(t, dir)

				cloud := brokertest.NewFake()
				cloud.RequireFaultsFire(t)
				release := cloud.Inject(brokertest.Fault{Call: loginCall, Mode: brokertest.Hang})
				h, _ = startHost(t, datadir.Directory{Store: s, Source: file.watch()}, cloud)
				for range 10 {
					status := requireStatus(t, h)
					assert.False(t, status.Converged)
					if loginCall == brokertest.EnsureWorkload || loginCall == brokertest.EnsureExposure {
						assert.Equal(t, state.StatusWaiting, status.Applications["web"].Status)
						assert.Empty(t, status.Applications["web"].Units)
					}
					assert.Equal(t, http.StatusServiceUnavailable, requestRoute(h, "/readyz").Code)
					assert.Equal(t, http.StatusOK, requestRoute(h, "/healthz").Code)
					synctest.Sleep(time.Second / 2)
				}

				release()
				synctest.Sleep(2 * time.Minute)
				assert.True(t, requireStatus(t, h).Converged)
				assert.Equal(t, http.StatusOK, requestRoute(h, "/readyz").Code)
			})
		})
	}
}

func TestOfTwoWithOneNameTheLivingOneIsShown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file, cloud := newModelFile(t, webModel), brokertest.NewFake()
		h, _ := startHost(t, datadir.Directory{Store: newStore(t), Source: file.watch()}, cloud)
		synctest.Sleep(applyDelay)

		cloud.RequireFaultsFire(t)
		release := cloud.Inject(brokertest.Fault{Call: brokertest.DeleteWorkload, Mode: brokertest.FailBefore})
		file.write(t, "applications: {}")
		synctest.Sleep(applyDelay)
		status := requireStatus(t, h)
		assert.False(t, status.Converged, "the removal is not finished")
		assert.Equal(t, state.StatusError, status.Applications["web"].Status)

		file.write(t, strings.Replace(webModel, "scale: 2", "scale: 5", 1))
		synctest.Sleep(applyDelay)
		status = requireStatus(t, h)
		assert.False(t, status.Converged)
		assert.Equal(t, 5, status.Applications["web"].Scale)
		assert.Contains(t, status.Applications["web"].Message, "earlier application")

		release()
		synctest.Sleep(time.Minute)
		assert.True(t, requireStatus(t, h).Converged)
	})
}

func TestDemoChoosesAgainWhenItsPortIsTaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud, port := brokertest.NewFake(), 8079
		cloud.TakePort(state.Port{Number: 8080, Protocol: state.TCP})
		d, err := datadir.Config{Path: t.TempDir(), Demo: func() ([]byte, error) {
			port++
			return fmt.Appendf(nil, "model: demo\napplications: {web: {image: web, ports: [80], expose: {port: %d}}}", port), nil
		}}.Open(t.Context(), console.New(io.Discard))
		require.NoError(t, err)
		closeOwnerListener(t, &d)
		t.Cleanup(func() { assert.NoError(t, d.Store.Close()) })
		h, _ := startHost(t, d, cloud)
		synctest.Sleep(time.Minute)

		status := requireStatus(t, h)
		require.True(t, status.Converged)
		assert.Regexp(t, `:8081$`, status.Applications["web"].Endpoints[0])
	})
}

func TestEachChangeIsOneLine(t *testing.T) {
	active, running := Condition{Status: state.StatusActive}, Condition{Status: state.StatusRunning}
	first := Unit{ID: "web-0", Condition: running, Address: "127.0.0.1:1", Data: map[string]string{"pid": "7"}}
	up := Status{Converged: true, Applications: map[string]Application{"web": {
		Condition: active, Endpoints: []string{"127.0.0.1:80"}, Units: []Unit{first, {ID: "web-1", Condition: running}},
	}}}
	only := func(app Application) Status { return Status{Applications: map[string]Application{"web": app}} }

	assert.Equal(t, []string{"web-0: running at 127.0.0.1:1, pid 7", "web-1: running", "web: exposed at 127.0.0.1:80", "web: active", "converged"},
		diffStatus(Status{}, up))
	assert.Empty(t, diffStatus(up, up))
	assert.Equal(t, []string{"web-1: gone", "web: closed"}, diffStatus(up, only(Application{Condition: active, Units: []Unit{first}})))
	assert.Equal(t, []string{"web: waiting: no cloud"},
		diffStatus(up, only(Application{Condition: Condition{Status: state.StatusWaiting, Message: "no cloud"}, Stale: true})))
	assert.Equal(t, []string{"web: removed"}, diffStatus(up, Status{}))
}
