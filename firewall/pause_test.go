package firewall_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker/workertest"
)

func TestPauseDelaysOnlyWhatWidens(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		office, home := netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("192.0.2.0/24")
		r.start()
		web := r.add("web", from(onPorts(80, 81), office))
		r.Must(r.Store.Pause(t.Context(), web))
		r.expose(web, from(onPorts(80, 82), office, home))
		assert.True(t, r.reaches(office.Addr(), web, 80))
		assert.False(t, r.reaches(office.Addr(), web, 81) || r.reaches(office.Addr(), web, 82) || r.reaches(home.Addr(), web, 80))
		assert.False(t, r.Status(web).Live(store.Firewall))

		r.Must(r.Store.Resume(t.Context(), web))
		r.converged(web)
		r.Must(r.Store.Pause(t.Context(), web))
		r.expose(web, nil)
		r.converged(web)
	})
}

func TestPauseLeavesDriftButOpensWhatEndedWithTheHost(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		p := r.start()
		web := r.add("web", onPorts(80))
		r.Must(r.Store.Pause(t.Context(), web))
		writes := r.Cloud.Writes()
		r.Must(r.Cloud.EditExposure("web", func(e *state.Exposure) { e.Ports[0].Number = 81 }))
		workertest.CleanStop(t, p)
		p = r.start()
		r.Must(r.Cloud.LoseExposure("web"))
		r.Pass(time.Hour)
		r.shows(web, state.StatusWaiting, "is not made again")
		assert.Equal(t, writes, r.Cloud.Writes())

		workertest.CleanStop(t, p)
		r.start()
		r.converged(web)
		r.Must(r.Cloud.LoseExposure("web"))
		r.Must(r.Store.Resume(t.Context(), web))
		r.converged(web)
	})
}

func TestWiderCallThatLandsLateIsUndoneDuringAPause(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.Settle = time.Minute
		r.start()
		web := r.add("web", onPorts(80))
		r.Cloud.Inject(brokertest.Fault{Call: brokertest.EnsureExposure, Mode: brokertest.LandLate, Delay: 30 * time.Second, Times: 1})
		r.expose(web, onPorts(80, 81))
		r.Must(r.Store.Pause(t.Context(), web))
		r.expose(web, onPorts(80))
		r.Pass(2 * time.Minute)
		r.converged(web)
	})
}
