package firewall_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// warner is a broker with a warning about every exposure.
type warner struct{ firewall.Broker }

func (w warner) EnsureExposure(ctx context.Context, want broker.Exposure) (broker.ExposureStatus, error) {
	status, err := w.Broker.EnsureExposure(ctx, want)
	status.Warning = "mind the gap"
	return status, err
}

func TestWarningShowsWhileWaitingAndOnceLive(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.Broker = warner{r.Cloud}
		r.start()
		app := r.Record(store.Application{Name: "web", Exposure: onPorts(80)})
		synctest.Wait()
		r.shows(app, state.StatusWaiting, "; mind the gap")

		r.serve(app, state.Port{Number: 80})
		synctest.Wait()
		r.converged(app)
		assert.Equal(t, "mind the gap", r.report(app).Status.Message)
	})
}
