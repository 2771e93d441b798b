package layout_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

// A host that imports one of these packages does not link what is listed for it.
func TestHostPackagesLinkOnlyWhatTheyNeed(t *testing.T) {
	const host = "examples/internal/host"
	forbidden := map[string][]string{
		"state/modelfile":  {"state/modelsync", "state/statuspage", "units", "storage", "firewall"},
		"state/modelsync":  {"state/statuspage", "state/boltstore", "state/pgstore", "worker/introspect", "units", "storage", "firewall"},
		"state/statuspage": {"state/modelsync", "state/modelfile", "state/boltstore", "state/pgstore", "units", "firewall"},

		host:                 {host + "/cli", "state/pgstore", "broker/local", "broker/kubernetes"},
		host + "/datadir":    {host, host + "/cli", "units", "firewall", "modeloperator"},
		host + "/modelagent": {host, host + "/datadir", "state/store"},
		host + "/console":    {host, "state", "worker"},
		host + "/web":        {host, "state"},
	}
	for _, p := range list(t, "linux") {
		for _, dependency := range forbidden[p.path] {
			assert.False(t, slices.Contains(p.deps, dependency), "%s depends on %s", p.path, dependency)
		}
		delete(forbidden, p.path)
	}
	assert.Empty(t, forbidden, "these packages do not exist")
}
