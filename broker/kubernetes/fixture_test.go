package kubernetes_test

import (
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/internal/test/sample"
	"github.com/chandler-go/chandler/modeloperator"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/boltstore"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
)

var newFixture = flag.String("new-fixture", "", "keep a model's state file and cluster objects in this new `directory`")

// fixtureKinds are in the order in which they can be made.
var fixtureKinds = []string{"secrets", "serviceaccounts", "persistentvolumeclaims", "services", "ingresses", "deployments", "statefulsets", "jobs"}

// runOnFile runs all four provisioners on a state file.
func (r *rig) runOnFile(path string, model state.Model) {
	var err error
	r.store, err = boltstore.Open(path, store.Config{Model: model})
	require.NoError(r.t, err)
	r.t.Cleanup(func() {
		r.stop()
		assert.NoError(r.t, r.store.Close())
	})
	r.config.Model, r.config.Namespace, r.config.PodTemplate = r.store.Model(), r.Namespace, nil
	r.restart()
	r.run(0)
	require.NoError(r.t, r.host.Add(worker.Child{Name: "modeloperator", Run: func(ctx context.Context) error {
		return modeloperator.Run(ctx, modeloperator.Config{State: r.store.ModelOperator(), Broker: r.broker, Model: r.config.Model, CACert: brokertest.CACert, Settle: time.Second, Logger: r.config.Logger})
	}}))
}

// fixtureObjects returns what the broker has made.
func (r *rig) fixtureObjects() (objects []unstructured.Unstructured) {
	for _, plural := range fixtureKinds {
		list, err := r.wireKind(plural).List(r.t.Context(), metav1.ListOptions{LabelSelector: broker.TagModel})
		require.NoError(r.t, err)
		objects = append(objects, list.Items...)
	}
	return objects
}

// acted waits until the cluster has acted on every record, and made its pods. The reports
// in a state file describe the cluster of an earlier run, so they do not count.
func (r *rig) acted() (all []store.ApplicationStatus) {
	r.t.Helper()
	r.Eventually(func(c *assert.CollectT) {
		var err error
		all, err = r.store.Applications(r.t.Context())
		require.NoError(c, err)
		for _, app := range all {
			assert.False(c, app.Workload.Report.Stale, app.Summary)
			assert.Equal(c, app.Workload.Generation, app.Workload.Report.Applied, app.Summary)
			assert.Len(c, app.Workload.Report.Units, app.Workload.Scale, app.Summary)
			assert.Equal(c, state.StatusWaiting, app.Summary.Value, app.Summary)
		}
	})
	return all
}

// This is how each testdata/*/cluster was made, at its release's commit:
//
//	.ci/kube-test control-plane -run NewFixture ./broker/kubernetes -args -new-fixture DIR
func TestNewFixtureHasEveryKindOfObject(t *testing.T) {
	t.Parallel()
	r, dir := newRig(t), cmp.Or(*newFixture, filepath.Join(t.TempDir(), "fixture"))
	require.NoError(t, os.Mkdir(dir, 0o755))
	r.runOnFile(filepath.Join(dir, "state.db"), state.Model{Name: "shop"})
	require.NoError(t, r.store.SetOperatorInfo(t.Context(), sample.OperatorInfo()))

	web, db := workloadInFull("web").Spec, workloadInFull("db").Spec
	db.Image, db.Operator, db.Storage = "db", nil, workloadStorage(kubernetes.ClaimProvider)
	db.Storage["scratch"] = state.StorageSpec{Provider: kubernetes.MemoryProvider, Size: state.MiB}
	stack := state.Spec{
		Image: "stack:1", Init: [][]string{{"prepare"}}, User: &state.User{UID: 101, GID: 103}, MinReady: time.Minute,
		Stop:  state.Stop{Signal: "INT", Grace: time.Minute},
		Files: map[string]string{"conf/a": "$(FILES)"}, SecretFiles: map[string]state.Secret{"key": state.NewSecret("file-s3cret")},
	}
	statefulStack := stack
	statefulStack.Storage = workloadStorage(kubernetes.ClaimProvider)
	statefulStack.Operator = &state.OperatorSpec{Image: "operator:1", SecretEnv: map[string]state.Secret{"TOKEN": state.NewSecret("operator-s3cret")}}
	apps := []store.Application{
		{Name: "plain", Scale: 1, Spec: &state.Spec{Image: "plain:latest"}},
		{Name: "web", Scale: 1, Spec: &web, Exposure: &state.Exposure{Hostname: "web.example", Target: 8080}},
		{Name: "db", Scale: 1, Spec: &db, Exposure: &state.Exposure{Sources: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}}},
		{Name: "stack", Scale: 1, Spec: &stack},
		{Name: "stateful", Scale: 1, Spec: &statefulStack},
		{Name: "migrate", Scale: 1, Spec: &state.Spec{Image: "migrate:1", Job: true, Files: stack.Files}},
	}
	// The objects of plain are only ever created, and the others are updated too.
	for range 2 {
		require.NoError(t, r.store.SetApplications(t.Context(), apps))
		r.acted()
		apps[1].Scale, apps[2].Scale = 2, 2
	}
	r.Eventually(func(c *assert.CollectT) { assert.Len(c, r.fixtureObjects(), 36) })
	r.stop()
	data, err := json.Marshal(r.fixtureObjects())
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "objects.json"), data, 0o644))
}
