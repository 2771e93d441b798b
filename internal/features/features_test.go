package features_test

import (
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/internal/features"
	"github.com/chandler-go/chandler/state"
)

type needsOnlyBroker struct{}

func (needsOnlyBroker) Supports(feature broker.Feature) bool { return feature == broker.FeatureNeeds }

func TestNumberedPortOfANeedIsAFeatureOfItsOwn(t *testing.T) {
	spec := state.Spec{Needs: []string{"queue"}, Command: []string{"$(QUEUE_PORT)", "$(OTHER_PORT_80)"}}
	require.NoError(t, features.Check(needsOnlyBroker{}, spec))

	spec.Command = append(spec.Command, "$(QUEUE_PORT_15672)")
	err := features.Check(needsOnlyBroker{}, spec)
	require.ErrorIs(t, err, errors.NotSupported)
	require.ErrorContains(t, err, string(broker.FeatureNeedPorts))
}
