package kubernetes

import (
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/chandler-go/chandler/state"
)

func TestPodPatchMergesIntoTheUnitsAndTheOperatorSeparately(t *testing.T) {
	patches, err := ParsePodPatches([]byte(`
web:
  spec:
    <<: &placement {nodeSelector: {disk: ssd}}
    serviceAccountName: web
    containers:
      - {name: proxy, image: "proxy:1", resources: {limits: {cpu: 0.5, memory: 1Gi}}}
      - {name: main, env: [{name: B, value: 2027-01-08}]}
web/operator:
  spec: *placement
other:
`))
	require.NoError(t, err)
	assert.Equal(t, []string{"other", "web"}, patches.ListApplications())
	p, err := planOf(t, Config{PodTemplate: patches.Apply}, state.Spec{Env: map[string]string{"A": "1"}, Operator: &state.OperatorSpec{Command: []string{"operate"}}})
	require.NoError(t, err)

	unit, operator := p.units.Spec, p.operator.Spec.Template.Spec
	assert.Equal(t, "web", unit.ServiceAccountName)
	require.Len(t, unit.Containers, 2)
	assert.Subset(t, unit.Containers[0].Env, []corev1.EnvVar{{Name: "A", Value: "1"}, {Name: "B", Value: "2027-01-08"}})
	assert.Equal(t, "500m", unit.Containers[1].Resources.Limits.Cpu().String())
	assert.Equal(t, map[string]string{"disk": "ssd"}, unit.NodeSelector)
	assert.Equal(t, unit.NodeSelector, operator.NodeSelector)
	assert.Len(t, operator.Containers, 1)
}

func TestInvalidPodPatchIsRefusedWithItsCause(t *testing.T) {
	for document, cause := range map[string]string{
		"web: {spec: {nodeSelektor: {a: b}}}":                            `"web": spec.nodeSelektor: a pod template has no such field`,
		"web: {spec: {NodeSelector: {a: b}}}":                            "spec.NodeSelector: a pod template has no such field",
		"web: {spec: {template: {spec: {}}}}":                            "spec.template: a pod template has no such field",
		"web: {spec: {nodeSelector: {gpu: true}}}":                       "spec.nodeSelector.gpu: must be of type string",
		"web: {spec: {containers: [{name: web, env: []}]}}":              `container "web" has no image`,
		"web: {spec: {containers: [{image: a}]}}":                        "merge key: name",
		"web: {spec: {containers: [{name: main, $patch: delete}]}}":      `must keep the container "main"`,
		"web: {spec: {containers: [{name: main, resources: {cpu: 1}}]}}": "resources.cpu: a pod template has no such field",
		"# only a comment\n":                                             "write {} for no patches",
		"Web: {}":                                                        `"Web"`,
		"web: {}\nweb: {}":                                               "already defined",
		"- web":                                                          "must map each application's name to a patch",
		"web: {}\n---\nother: {}":                                        "one YAML document",
	} {
		_, err := ParsePodPatches([]byte(document))
		assert.ErrorIs(t, err, errors.NotValid, document)
		assert.ErrorContains(t, err, cause, document)
	}
}
