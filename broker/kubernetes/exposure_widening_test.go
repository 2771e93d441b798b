package kubernetes_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

const exposureExternalIP = `{"spec": {"externalIPs": ["198.51.100.7"]}}`

func TestExternalIPsAreClosedOnlyBesideSourceRanges(t *testing.T) {
	r, app := exposureWithService(t)
	r.open(app, state.Exposure{})
	r.patch(exposureServices, app, exposureExternalIP)
	r.open(app, state.Exposure{Annotations: map[string]string{"changed": "1"}})
	require.NotEmpty(t, r.service(app).Spec.ExternalIPs)

	for _, options := range []map[string]string{nil, {"node-ports": "keep"}} {
		e := state.Exposure{Sources: exposureElsewhere, Options: options}
		r.open(app, e)
		assert.Empty(t, r.service(app).Spec.ExternalIPs, "they are closed before the exposure is reported")

		r.patch(exposureServices, app, exposureExternalIP)
		r.Eventually(func(c *assert.CollectT) { assert.Empty(c, r.service(app).Spec.ExternalIPs) })
		r.comesToRest(app, e)
	}
}

func TestDefaultBackendThatIsAddedToAnIngressIsClosed(t *testing.T) {
	r, app := exposureWithService(t, exposureUnserved)
	e := state.Exposure{Hostname: "web.test", Path: "/public"}
	r.route(app, e)
	r.patch(exposureIngresses, app, `{"spec": {"defaultBackend": {"service": {"name": "web", "port": {"number": 8080}}}}}`)
	r.Eventually(func(c *assert.CollectT) { assert.Nil(c, r.ingress(app).Spec.DefaultBackend) })
	r.comesToRest(app, e)
}

func TestSourceRangesSayThatNodePortsAreOffUnlessTheyAreKept(t *testing.T) {
	r, app := exposureWithService(t)
	off := state.Exposure{Sources: exposureElsewhere}
	r.expose(app, off, state.StatusActive, `set the option node-ports to "keep"`)
	r.live(app, store.Firewall)
	assert.Empty(t, r.nodePorts(app))

	kept := state.Exposure{Sources: exposureElsewhere, Options: map[string]string{"node-ports": "keep"}}
	r.open(app, kept)
	assert.Empty(t, r.status(app).Firewall.Report.Status.Message)
	assert.Len(t, r.nodePorts(app), 1)
	assert.Equal(t, []string{"192.0.2.0/24"}, r.service(app).Spec.LoadBalancerSourceRanges)
	r.restsOn(app, kept)

	r.expose(app, off, state.StatusActive, "disable node ports")
	assert.Empty(t, r.nodePorts(app))
}

// comesToRest is restsOn for when the broker may not have had its last reply yet.
func (r exposureRig) comesToRest(app state.Ref, e state.Exposure) {
	r.t.Helper()
	r.Eventually(func(c *assert.CollectT) {
		before := r.Requests.Writes()
		_, err := r.broker.EnsureExposure(r.t.Context(), broker.Exposure{Application: app, Exposure: e})
		require.NoError(c, err)
		assert.Equal(c, before, r.Requests.Writes())
	})
}
