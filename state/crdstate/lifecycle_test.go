package crdstate_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/chandler-go/chandler/internal/test/kubetest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/reconcile"
)

const stripFinalizers = "metadata: {finalizers: null}"

func TestOneNameInTwoNamespacesIsTwoRecords(t *testing.T) {
	t.Parallel()
	f, cloud := newFixtureWithoutCRD(t, ""), newFakeCloud()
	f.applyCRD(defaultDefinition)
	other := &fixture{Cluster: kubetest.New(t), t: t, resource: f.resource}
	other.objects = f.Dynamic.Resource(f.resource).Namespace(other.Namespace)
	config := f.getConfig()
	config.Namespace = ""
	s := f.newState(config)
	f.startProvisioner(widgetConfig{State: s, Driver: cloud})

	first, second := f.createObject("web", "{size: 1}"), other.createObject("web", "{size: 2}")
	_, _, err := s.Get(t.Context(), first)
	assert.Error(t, err, "a Ref without its namespace must not read as an orphan")
	first.Name, second.Name = f.Namespace+"/web", other.Namespace+"/web"
	_, _, err = f.newState(f.getConfig()).Get(t.Context(), second)
	assert.ErrorIs(t, err, errors.NotValid)
	assert.Equal(t, types.NamespacedName{Namespace: other.Namespace, Name: "web"}, s.GetName(second))

	f.waitForCloud(cloud, map[state.Ref]widgetSpec{first: {Size: 1}, second: {Size: 2}})
	f.deleteObject("web")
	f.waitForCloud(cloud, map[state.Ref]widgetSpec{second: {Size: 2}})
}

func TestClusterScopedObjectUsesSecretNamespace(t *testing.T) {
	t.Parallel()
	f, cloud := newFixtureWithoutCRD(t, ""), newFakeCloud()
	f.applyCRD(definition{"Cluster", "{status: {}}", anyObjectSchema})
	cloud.password = state.NewSecret("hidden")
	config := f.getConfig()
	config.Namespace = ""
	provisioner := f.startProvisioner(widgetConfig{State: f.newState(config), Driver: cloud})
	web := f.createObject("web", "{}")
	f.waitForReady("web", "Error", "SecretNamespace")
	require.NoError(t, worker.Stop(provisioner))

	config.SecretNamespace = f.Namespace
	f.startProvisioner(widgetConfig{State: f.newState(config), Driver: cloud})
	f.waitForReady("web", "Active")
	assert.Equal(t, "hidden", string(f.getSecret("web-widget").Data["status.password"]))
	f.Eventually(func(c *assert.CollectT) { assert.Contains(c, f.listEvents(web), "Normal Active active") })
}

func TestAnnotationsPauseAndRetain(t *testing.T) {
	t.Parallel()
	f, cloud := newFixture(t), newFakeCloud()
	config := widgetConfig{State: f.newState(f.getConfig()), Driver: cloud}
	config.Concurrency = 1
	f.startProvisioner(config)
	web := f.createObject("web", "{size: 1}")
	f.waitForReady("web", "Active")

	f.setAnnotation("web", "paused", "true")
	f.patchObject("web", "spec: {size: 2}")
	barrier := f.createObject("barrier", "{}")
	f.waitForCloud(cloud, map[state.Ref]widgetSpec{web: {Size: 1}, barrier: {}})
	f.setAnnotation("web", "paused", "false")
	f.waitForCloud(cloud, map[state.Ref]widgetSpec{web: {Size: 2}, barrier: {}})

	f.setAnnotation("web", "retain", "yes")
	f.deleteObject("web")
	f.waitUntilRemoved("web")
	f.deleteObject("barrier")
	f.waitUntilRemoved("barrier")
	assert.Equal(t, map[state.Ref]widgetSpec{web: {Size: 2}}, cloud.getSpecs())
}

func TestStrippedFinalizerLeaksNothing(t *testing.T) {
	t.Parallel()
	f, cloud := newFixture(t), newFakeCloud()
	provisioner := f.startProvisioner(widgetConfig{State: f.newState(f.getConfig()), Driver: cloud})
	refs := map[string]state.Ref{}
	for _, name := range []string{"restored", "removed", "terminating"} {
		refs[name] = f.createObject(name, "{size: 7}")
		f.waitForReady(name, "Active")
	}

	f.patchObject("restored", stripFinalizers)
	f.Eventually(func(c *assert.CollectT) { assert.NotEmpty(c, f.getObject("restored").GetFinalizers()) })

	// The pause keeps the provisioner from restoring these finalizers.
	for name, patch := range map[string]string{"removed": stripFinalizers, "terminating": "metadata: {finalizers: [other.test/widget]}"} {
		f.setAnnotation(name, "paused", "true")
		f.patchObject(name, patch)
		f.deleteObject(name)
	}
	f.waitForCloud(cloud, map[state.Ref]widgetSpec{refs["restored"]: {Size: 7}})
	require.NoError(t, worker.Stop(provisioner))
	assert.Equal(t, map[state.Ref]widgetSpec{refs["removed"]: {Size: 7}, refs["terminating"]: {Size: 7}}, cloud.deleted, "Delete needs the last spec")

	// What is removed while no process runs is an orphan.
	f.patchObject("restored", stripFinalizers)
	f.deleteObject("restored")
	orphans := make(chan state.Ref, 16)
	f.startProvisioner(widgetConfig{
		State: f.newState(f.getConfig()), Driver: cloud,
		Watches: []reconcile.Watch[state.Ref]{cloud.watchObjects}, OnOrphan: func(ref state.Ref) { orphans <- ref },
	})
	f.Eventually(func(c *assert.CollectT) { assert.NotEmpty(c, orphans) })
	assert.Equal(t, refs["restored"], <-orphans)
	assert.Len(t, cloud.getSpecs(), 1)
}

func TestUnconditionalDeleteThatRacesTheHoldLeaksNothing(t *testing.T) {
	t.Parallel()
	f, cloud := newFixture(t), newFakeCloud()
	f.startProvisioner(widgetConfig{State: f.newState(f.getConfig()), Driver: cloud})
	for round := range 50 {
		name := fmt.Sprint("web", round)
		f.createObject(name, "{}")
		time.Sleep(time.Duration(round%10) * 500 * time.Microsecond)
		f.deleteObject(name)
	}
	last := f.createObject("last", "{}")
	f.Eventually(func(c *assert.CollectT) {
		list, err := f.objects.List(t.Context(), metav1.ListOptions{})
		require.NoError(c, err)
		assert.Len(c, list.Items, 1)
		assert.Equal(c, map[state.Ref]widgetSpec{last: {}}, cloud.getSpecs())
	})
}
