package kube

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
)

func parse(t *testing.T, text string) (fields Fields) {
	require.NoError(t, yaml.Unmarshal([]byte("--- "+text), &fields))
	return fields
}

func TestOnlyChangesToWhatWeAskForAreDrift(t *testing.T) {
	kind := &Kind[*unstructured.Unstructured]{Resource: Resource{Exact: []string{"spec.selector"}}}
	for name, c := range map[string]struct {
		want, have string
		drift      bool
	}{
		"a default":                 {`{a: 1}`, `{a: 1, b: 2}`, false},
		"no kind in a reply":        {`{kind: Pod, apiVersion: v1, a: 1}`, `{a: 1}`, false},
		"a changed value":           {`{a: {b: 1}}`, `{a: {b: 2}}`, true},
		"a removed value":           {`{a: {b: 1}}`, `{a: {}}`, true},
		"a changed type":            {`{a: 1}`, `{a: {b: 1}}`, true},
		"a closed node port":        {`{nodePort: 0}`, `{}`, false},
		"an open node port":         {`{nodePort: 0}`, `{nodePort: 30000}`, true},
		"a removed false":           {`{automountServiceAccountToken: false}`, `{}`, true},
		"a removed empty label":     {`{labels: {a: ""}}`, `{labels: {}}`, true},
		"a replaced empty object":   {`{emptyDir: {}}`, `{hostPath: {path: /}}`, true},
		"an injected container":     {`{containers: [{name: a}]}`, `{containers: [{name: b}, {name: a, image: c}]}`, false},
		"a renumbered port":         {`{ports: [{name: a, port: 1}]}`, `{ports: [{name: a, port: 2}]}`, true},
		"a word added to a command": {`{command: [a]}`, `{command: [a, b]}`, true},
		"a reordered command":       {`{command: [a, b]}`, `{command: [b, a]}`, true},
		"a default inside a list":   {`{tls: [{a: 1}]}`, `{tls: [{a: 1, b: 2}]}`, false},
		"the same exact field":      {`{spec: {selector: {a: b}}}`, `{spec: {selector: {a: b}, c: d}}`, false},
		"more in an exact field":    {`{spec: {selector: {a: b}}}`, `{spec: {selector: {a: b, c: ""}}}`, true},
		"an unwanted exact field":   {`{spec: {}}`, `{spec: {selector: {a: b}}}`, true},
	} {
		assert.Equal(t, c.drift, !kind.matches(parse(t, c.want), &unstructured.Unstructured{Object: parse(t, c.have)}), name)
	}
}

func TestNullsAreNeverApplied(t *testing.T) {
	fields := parse(t, `{a: null, b: {c: null, d: 0}, e: [{f: null, g: false}]}`)
	dropNulls(fields)
	assert.Equal(t, parse(t, `{b: {d: 0}, e: [{g: false}]}`), fields)
}
