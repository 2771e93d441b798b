package units_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/units"
)

func TestFieldThatTheBrokerDoesNotDeclareIsRefused(t *testing.T) {
	for _, stop := range []state.Stop{{Signal: state.SignalInt}, {Grace: time.Minute}} {
		run(t, func(t *testing.T, r *rig) {
			r.config.Broker = struct{ units.Broker }{r.Cloud} // It has only the required methods.
			app := r.add("web", 2)
			r.start()
			r.converged(app)

			r.editSpec(app, func(s *state.Spec) { s.Stop = stop })
			r.shows(app, state.StatusError, "stop: the broker does not declare this feature")
			require.Zero(t, r.Cloud.Inspect("web").Workload.Spec.Stop)
			require.Len(t, r.report(app).Units, 2, "the running units are still reported")

			r.editSpec(app, func(s *state.Spec) { s.Stop = state.Stop{} })
			r.converged(app)
		})
	}
}

func TestOperatorsSecretsGoOnlyToABrokerThatDeclaresThem(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.config.Broker = struct{ units.Broker }{r.Cloud}
		app := r.add("web", 1)
		r.editSpec(app, func(s *state.Spec) { s.Operator = &state.OperatorSpec{Image: "operator"} })
		r.start()
		r.converged(app)

		r.editSpec(app, func(s *state.Spec) { s.Operator.SecretEnv = map[string]state.Secret{"TOKEN": state.NewSecret("one")} })
		r.shows(app, state.StatusError, "operator secret env: the broker does not declare this feature")
		require.Empty(t, r.Cloud.Inspect("web").Workload.Spec.Operator.SecretEnv)
	})
}
