package crdstate_test

import (
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/crdstate"
)

var _ interface {
	provision.State[widgetSpec, widgetStatus]
	provision.LossyHolder
	provision.Claimer[widgetSpec, widgetStatus]
} = (*widgetState)(nil)

// makeOfflineConfig returns a Config whose client can make no request.
func makeOfflineConfig() crdstate.Config {
	return crdstate.Config{Client: dynamic.New(nil), Resource: schema.GroupVersionResource{Group: "example.test", Version: "v1", Resource: "widgets"}}
}

func TestNewNamesTheInvalidField(t *testing.T) {
	for message, edit := range map[string]func(*crdstate.Config){
		"Client":            func(c *crdstate.Config) { c.Client = (*dynamic.DynamicClient)(nil) },
		"Resource.Group":    func(c *crdstate.Config) { c.Resource.Group = "apps" },
		"Resource.Version":  func(c *crdstate.Config) { c.Resource.Version = "" },
		"Resource.Resource": func(c *crdstate.Config) { c.Resource.Resource = "Widget" },
		": Namespace":       func(c *crdstate.Config) { c.Namespace = "a/b" },
		"SecretNamespace":   func(c *crdstate.Config) { c.SecretNamespace = "A" },
	} {
		config := makeOfflineConfig()
		edit(&config)
		_, err := crdstate.New[widgetSpec, widgetStatus](config)
		assert.ErrorIs(t, err, errors.NotValid)
		assert.ErrorContains(t, err, message)
	}
}

func TestNewRefusesObservedWithAReservedField(t *testing.T) {
	type embedded struct {
		Conditions []string `json:"conditions"`
	}
	_, err := crdstate.New[widgetSpec, struct{ *embedded }](makeOfflineConfig())
	assert.ErrorIs(t, err, errors.NotValid)
	assert.ErrorContains(t, err, `the JSON field "conditions"`)
}

func TestReportRefusesAStatusValueThatWouldNotReadBack(t *testing.T) {
	s, err := crdstate.New[widgetSpec, widgetStatus](makeOfflineConfig())
	require.NoError(t, err)
	for _, value := range []state.StatusValue{"NotReady", "unknown", "a--b"} {
		assert.ErrorIs(t, s.Report(t.Context(), state.Ref{}, widgetReport{Status: state.Status{Value: value}}), errors.NotValid, value)
	}
}
