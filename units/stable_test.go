package units_test

import (
	"context"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/state"
)

// refusingBroker refuses every spec whose image is "refused".
type refusingBroker struct{ *brokertest.Fake }

func (b refusingBroker) EnsureWorkload(ctx context.Context, w broker.Workload) error {
	if w.Spec.Image == "refused" {
		return errors.NotSupportedf("this image")
	}
	return b.Fake.EnsureWorkload(ctx, w)
}

func TestLostUnitsReturnOnTheStableRevisionWhileTheCurrentOneIsRefused(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.Broker = refusingBroker{r.Cloud}
		r.start()
		web := r.add("web", 2)
		stableImage, writeCount := r.Status(web).Workload.Spec.Image, r.Cloud.Writes()
		r.editSpec(web, func(spec *state.Spec) { spec.Image = "refused" })
		require.Equal(t, writeCount, r.Cloud.Writes(), "a workload that runs is untouched")

		r.Must(r.Cloud.LoseWorkload("web"))
		restored := r.Cloud.Inspect("web")
		require.Len(t, restored.Status.Units, 2)
		assert.Equal(t, stableImage, restored.Workload.Spec.Image)
		r.shows(web, state.StatusError, "this image")

		r.editSpec(web, func(spec *state.Spec) { spec.Image = stableImage })
		r.converged(web)
		assert.Equal(t, restored.Status.Units, r.Cloud.Inspect("web").Status.Units)
	})
}
