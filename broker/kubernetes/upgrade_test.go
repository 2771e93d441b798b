package kubernetes

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/podinfo"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker"
)

var newTemplates = flag.Bool("new-templates", false, "write the pod templates that testdata lacks")

// A template that differs by one byte restarts its pods. The files hold what users'
// clusters have, so mend the code when this fails, and never the files.
func assertRendersAs(t *testing.T, dir, name string, pod corev1.PodTemplateSpec) {
	t.Helper()
	got, err := json.Marshal(pod)
	require.NoError(t, err)
	path := filepath.Join("testdata", dir, name+".json")
	if _, err := os.Stat(path); *newTemplates && err != nil {
		require.NoError(t, os.WriteFile(path, append(got, '\n'), 0o644))
	}
	want, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, string(want), string(got)+"\n", name)
}

func fixtureBroker(t *testing.T) *Broker {
	b, err := New(Config{
		Rest:  &rest.Config{Host: "https://cluster.example"}, // Rendering makes no request.
		Model: state.Model{Name: "shop", UUID: "11111111-1111-4111-8111-111111111111", ControllerUUID: "22222222-2222-4222-8222-222222222222"},
	})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, worker.Stop(b)) })
	return b
}

func TestUpgradeRestartsNoPod(t *testing.T) {
	b := fixtureBroker(t)
	const text = "$ $$ $PORT $(OTHER) $$(OTHER) $(PORT_1) $(STORAGE_OTHER) $(CHANDLER_UNIT)"
	for name, spec := range map[string]state.Spec{
		"minimal": {Image: "web"},
		"full": {
			Image: "registry.test/web:1", Pull: state.Credentials{Username: "robot", Password: state.NewSecret("pull")},
			Command:   []string{"serve", "--port=$(PORT)", text},
			Env:       map[string]string{"Z": text, "A": ""},
			SecretEnv: map[string]state.Secret{"Y": state.NewSecret(text), "B": state.NewSecret("")},
			Ports:     []state.Port{{Number: 8080}, {Number: 53, Protocol: state.UDP}, {Number: 53}, {Number: 443}},
			Requests:  state.Resources{MilliCPU: 100}, Limits: state.Resources{Memory: state.GiB},
			Readiness: &state.Probe{Path: "/ready", Delay: 1500 * time.Millisecond},
			Liveness:  &state.Probe{Command: []string{"check", "$(PORT)", text}},
			Storage: map[string]state.StorageSpec{
				"data":     {Provider: ClaimProvider, Size: state.GiB, Path: "/var/$data/"},
				"a-folder": {Provider: MemoryProvider, Size: state.MiB, ReadOnly: true},
			},
			// An operator has neither ports nor storage, so these are only text.
			Operator: &state.OperatorSpec{Command: []string{"operate", "$(PORT)", text}, Env: map[string]string{"A": "$$(PORT) $(STORAGE_DATA)"}},
		},
	} {
		p, err := b.planVersion(broker.Workload{Application: state.Ref{UID: "33333333-3333-4333-8333-333333333333", Name: "web"}, Spec: spec, Scale: 1}, templateV1)
		require.NoError(t, err)
		require.NoError(t, p.addDigests(map[string]types.UID{"web--env": "44444444-4444-4444-8444-444444444444"}))
		assertRendersAs(t, "released", name, p.units)
		if spec.Operator != nil {
			assertRendersAs(t, "released", "operator", p.operator.Spec.Template)
		}
	}
}

func TestUpgradeRestartsNoPodOfFormat2(t *testing.T) { checkStackTemplates(t, "format2", templateV1) }

func TestUpgradeRestartsNoPodOfFormat3(t *testing.T) { checkStackTemplates(t, "format3", templateV2) }

// checkStackTemplates compares the templates of one version with the files in a directory of testdata.
func checkStackTemplates(t *testing.T, directory string, version templateVersion) {
	b := fixtureBroker(t)
	const text = "$ $$ $(OTHER) $(PORT) $(FILES) $(DB_HOST):$(DB_PORT)"
	data := map[string]state.StorageSpec{"data": {Provider: ClaimProvider, Size: state.GiB}}
	stack := state.Spec{
		Command: []string{"serve", text}, Ports: []state.Port{{Number: 80}}, Storage: data, Limits: state.Resources{Memory: state.GiB},
		Env: map[string]string{"A": text}, SecretEnv: map[string]state.Secret{"B": state.NewSecret(text)},
		Stop: state.Stop{Signal: "INT", Grace: 1500 * time.Millisecond}, Needs: []string{"db", "migrate"}, Init: [][]string{{"prepare", text}, {"check"}},
		Files: map[string]string{"conf/a": text}, SecretFiles: map[string]state.Secret{"key": state.NewSecret(text)},
		User: &state.User{UID: 101, GID: 103}, Update: state.StopFirst, MinReady: time.Minute, Operator: &state.OperatorSpec{Command: []string{"operate"}},
	}
	for name, spec := range map[string]state.Spec{
		"stop":         {Stop: stack.Stop},
		"grace":        {Stop: state.Stop{Grace: time.Minute}},
		"needs":        {Needs: stack.Needs},
		"job":          {Job: true},
		"job-storage":  {Job: true, Storage: data, Init: stack.Init, SecretEnv: stack.SecretEnv, SecretFiles: stack.SecretFiles},
		"init":         {Init: stack.Init},
		"files":        {Files: stack.Files},
		"secret-files": {SecretFiles: stack.SecretFiles},
		"user":         {User: stack.User, Ports: stack.Ports},
		"root":         {User: &state.User{}},
		"update":       {Update: stack.Update, MinReady: stack.MinReady},
		"stack":        stack,
	} {
		spec.Image = "web"
		w := broker.Workload{Application: state.Ref{UID: "33333333-3333-4333-8333-333333333333", Name: "web"}, Spec: spec, Scale: 1, Run: 7}
		if spec.Needs != nil {
			w.Needs = []state.Need{{Name: "db", Port: state.Port{Number: 5432}}, {Name: "migrate"}}
		}
		render := func() *plan {
			p, err := b.planVersion(w, version)
			require.NoError(t, err, name)
			require.NoError(t, p.addDigests(map[string]types.UID{"web--env": "44444444-4444-4444-8444-444444444444", "web--files": "55555555-5555-4555-8555-555555555555"}))
			if spec.Job {
				run, err := p.runID("66666666-6666-4666-8666-666666666666")
				require.NoError(t, err)
				p.units.Annotations[podinfo.AnnotationRun] = string(run)
			}
			return p
		}
		p := render()
		assertRendersAs(t, directory, name, p.units)
		if spec.Operator != nil {
			assertRendersAs(t, directory, name+"-operator", p.operator.Spec.Template)
		}
		if spec.Storage != nil {
			w.Spec.Storage = map[string]state.StorageSpec{"data": {Provider: ClaimProvider, Size: state.TiB, OnRemove: state.Destroy}}
			assert.Equal(t, p.units, render().units, "%s: a larger claim must restart no pod", name)
		}
	}
}
