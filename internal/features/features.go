// Package features maps each broker.Feature to the fields of a spec that use it.
package features

import (
	"fmt"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
)

// IsKnown reports whether this version defines feature. The bundled brokers support all
// of those.
func IsKnown(feature broker.Feature) bool {
	for _, usage := range listUsage(state.Spec{}) {
		if usage.feature == feature {
			return true
		}
	}
	return false
}

// Check returns a NotSupported error that names the first feature which spec uses and
// supporter lacks. supporter is nil for a broker that is not a broker.Supporter.
func Check(supporter broker.Supporter, spec state.Spec) error {
	for _, usage := range listUsage(spec) {
		if usage.used && (supporter == nil || !supporter.Supports(usage.feature)) {
			err := fmt.Errorf("%s: the broker does not declare this feature (see broker.Supporter), and would ignore it", usage.feature)
			return errors.WithType(err, errors.NotSupported)
		}
	}
	return nil
}

type featureUsage struct {
	feature broker.Feature
	used    bool
}

func listUsage(spec state.Spec) [11]featureUsage {
	return [...]featureUsage{
		{broker.FeatureStop, spec.Stop != (state.Stop{})},
		{broker.FeatureOperatorSecretEnv, spec.Operator != nil && len(spec.Operator.SecretEnv) > 0},
		{broker.FeatureNeeds, len(spec.Needs) > 0},
		{broker.FeatureJob, spec.Job},
		{broker.FeatureInit, len(spec.Init) > 0},
		{broker.FeatureFiles, spec.HasFiles()},
		{broker.FeatureUser, spec.User != nil},
		{broker.FeatureUpdate, spec.Update != ""},
		{broker.FeatureMinReady, spec.MinReady != 0},
		{broker.FeatureArgs, len(spec.Args) > 0 || spec.Operator != nil && len(spec.Operator.Args) > 0},
		{broker.FeatureNeedPorts, len(spec.FindNeedPorts()) > 0},
	}
}
