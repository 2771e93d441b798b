package broker_test

import (
	"slices"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
)

var model = state.Model{Name: "shop", UUID: "model", ControllerUUID: "controller"}

func TestHostTagsCannotChangeTheOwner(t *testing.T) {
	host := map[string]string{"team": "a", broker.TagModel: "x", broker.TagController: "x", broker.TagApplication: "x"}
	want := map[string]string{"team": "a", broker.TagModel: "model", broker.TagController: "controller"}
	assert.Equal(t, want, broker.Tags(model, "", host))
	want[broker.TagApplication] = "app"
	assert.Equal(t, want, broker.Tags(model, "app", host))
	assert.Equal(t, "x", host[broker.TagModel], "the host's map is left alone")
}

func TestOwningTakesBothUUIDs(t *testing.T) {
	tags := broker.Tags(model, "app", nil)
	assert.True(t, broker.Owns(model, tags))
	assert.False(t, broker.Owns(model, nil))
	assert.False(t, broker.Owns(state.Model{UUID: "model", ControllerUUID: "other"}, tags))
	assert.False(t, broker.Owns(state.Model{UUID: "other", ControllerUUID: "controller"}, tags))
}

func TestPortsResolveAgainstTheService(t *testing.T) {
	type ports = []state.ExposedPort
	tcp := func(number, target uint16) state.ExposedPort {
		return state.ExposedPort{Number: number, Protocol: state.TCP, Target: target}
	}
	udp := func(number, target uint16) state.ExposedPort {
		return state.ExposedPort{Number: number, Protocol: state.UDP, Target: target}
	}
	service := []state.Port{{Number: 53, Protocol: state.UDP}, {Number: 8080}, {Number: 9090, Protocol: state.TCP}}
	for name, test := range map[string]struct {
		exposure state.Exposure
		service  []state.Port
		want     ports
		refusal  string
	}{
		"all by default":        {state.Exposure{}, service, ports{udp(53, 53), tcp(8080, 8080), tcp(9090, 9090)}, ""},
		"same number":           {state.Exposure{Ports: ports{{Number: 9090}}}, service, ports{tcp(9090, 9090)}, ""},
		"first of its protocol": {state.Exposure{Ports: ports{{Number: 53}, udp(80, 0)}}, service, ports{tcp(53, 8080), udp(80, 53)}, ""},
		"named target":          {state.Exposure{Ports: ports{tcp(8080, 9090)}}, service, ports{tcp(8080, 9090)}, ""},
		"hostname":              {state.Exposure{Hostname: "a"}, service, ports{tcp(0, 8080)}, ""},
		"hostname and target":   {state.Exposure{Hostname: "a", Target: 9090}, service, ports{tcp(0, 9090)}, ""},
		"no ports":              {state.Exposure{}, nil, nil, "the service has no ports"},
		"no such protocol":      {state.Exposure{Hostname: "a"}, service[:1], nil, "the service has no tcp port"},
		"no such target":        {state.Exposure{Ports: ports{tcp(80, 53)}}, service, nil, "target 53/tcp"},
	} {
		t.Run(name, func(t *testing.T) {
			before := slices.Clone(test.exposure.Ports)
			got, err := broker.ResolvePorts(test.exposure, test.service)
			assert.Equal(t, test.want, got)
			assert.Equal(t, before, test.exposure.Ports)
			if test.refusal == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorIs(t, err, errors.NotValid)
				assert.ErrorContains(t, err, test.refusal)
			}
		})
	}
}
