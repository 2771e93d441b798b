package crdstate_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/dynamic"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/crdstate"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/reconcile"
)

func TestMissingCRDIsAnErrorAndNotAbsence(t *testing.T) {
	t.Parallel()
	f, cloud := newFixtureWithoutCRD(t, ""), newFakeCloud()
	s, ref := f.newState(f.getConfig()), state.Ref{UID: state.NewUID(), Name: "web"}
	_, _, getErr := s.Get(t.Context(), ref)
	for _, err := range []error{getErr, s.Watch(t.Context(), reconcile.Sink[state.Ref]{}), s.LiftHold(t.Context(), ref, "widget")} {
		assert.ErrorIs(t, err, errors.NotSupported)
		assert.ErrorContains(t, err, "install the CRD widgets."+f.resource.Group+" with version v1")
	}

	f.startProvisioner(widgetConfig{State: s, Driver: cloud})
	f.applyCRD(defaultDefinition)
	f.createObject("web", "{}")
	f.waitForReady("web", "Active")
}

func TestMissingStatusSubresourceIsAnErrorAndAnEvent(t *testing.T) {
	t.Parallel()
	f := newFixtureWithoutCRD(t, "")
	f.applyCRD(definition{"Namespaced", "{}", anyObjectSchema})
	s, web := f.newState(f.getConfig()), f.createObject("web", "{}")
	for range 2 {
		err := s.Report(t.Context(), web, widgetReport{Generation: 1, Status: active})
		assert.ErrorIs(t, err, errors.NotSupported)
		assert.NotErrorIs(t, err, errors.NotFound)
		assert.ErrorContains(t, err, `has no status subresource; add "subresources: {status: {}}"`)
	}
	events := f.listEvents(web)
	require.Len(t, events, 1)
	assert.Contains(t, events[0], "has no status subresource")
}

func TestSchemaThatPrunesIsAnError(t *testing.T) {
	t.Parallel()
	f, cloud := newFixtureWithoutCRD(t, ""), newFakeCloud()
	f.applyCRD(definition{"Namespaced", "{status: {}}", fmt.Sprintf(
		"{type: object, properties: {observedGeneration: {type: integer, maximum: 5}, secretName: {type: string}, conditions: {type: array, items: %s}}}", anyObjectSchema,
	)})
	s, web := f.newState(f.getConfig()), f.createObject("web", "{token: hidden}")
	err := s.Report(t.Context(), web, makeSecretReport(1))
	assert.ErrorIs(t, err, errors.NotValid)
	assert.EqualError(t, err, "the schema of the CRD widgets."+f.resource.Group+
		" prunes status.address, status.keys; declare that in the schema, or set x-kubernetes-preserve-unknown-fields")
	assert.Zero(t, f.getRecord(s, web).Report, "a refused report must store nothing")

	err = s.Report(t.Context(), web, widgetReport{Generation: 6})
	assert.ErrorIs(t, err, errors.NotValid)
	assert.ErrorContains(t, err, "status.observedGeneration")
	assert.NotContains(t, err.Error(), "hidden")

	f.startProvisioner(widgetConfig{State: s, Driver: cloud})
	f.waitForReady("web", "Error", "prunes status.address")
	f.deleteObject("web")
	f.waitUntilRemoved("web")
}

// A field without omitempty is written even when it is zero, so the error's report must omit Observed.
func TestPrunedFieldWithoutOmitemptyShowsInTheReadyCondition(t *testing.T) {
	t.Parallel()
	f := newFixtureWithoutCRD(t, "")
	f.applyCRD(definition{"Namespaced", "{status: {}}", fmt.Sprintf(
		"{type: object, properties: {observedGeneration: {type: integer}, conditions: {type: array, items: %s}}}", anyObjectSchema,
	)})
	s, err := crdstate.New[struct{}, untaggedStatus](f.getConfig())
	require.NoError(t, err)
	provisioner, err := provision.New(provision.Config[struct{}, untaggedStatus]{Name: "widget", State: s, Driver: untaggedDriver{}})
	require.NoError(t, err)
	defer func() { assert.NoError(t, worker.Stop(provisioner)) }()
	f.createObject("web", "{}")
	f.waitForReady("web", "Error", "prunes status.Path")
}

type (
	untaggedStatus struct{ Path string }
	untaggedDriver struct{}
)

func (untaggedDriver) Ensure(_ context.Context, p *provision.Pass[struct{}, untaggedStatus]) error {
	p.Observed.Path = "/web"
	return nil
}

func (untaggedDriver) Delete(context.Context, *provision.Pass[struct{}, untaggedStatus]) (bool, error) {
	return true, nil
}

func TestUndecodableObjectDelaysNoOther(t *testing.T) {
	t.Parallel()
	f, cloud := newFixture(t), newFakeCloud()
	messages := map[string]string{
		"{size: hidden}":    `the value at "/size" is not a valid int; correct the spec`,
		"{token: {a: b}}":   "a secret must be a string, or {secretKeyRef",
		"{token: [hidden]}": `the value at "/token"`,
		"{token: {secretKeyRef: {name: other/api, key: a}}}": "without a namespace",
	}
	f.startProvisioner(widgetConfig{State: f.newState(f.getConfig()), Driver: cloud})
	index := 0
	for spec, message := range messages {
		index++
		name := fmt.Sprint("bad", index)
		f.createObject(name, spec)
		f.waitForReady(name, "Error", message)
		assert.NotContains(t, f.getStatusJSON(name), "hidden")
		assert.Empty(t, f.getObject(name).GetFinalizers())
	}
	web := f.createObject("web", "{size: 1}")
	f.waitForReady("web", "Active")

	// A status that does not decode is kept until the next edit.
	f.patchObject("web", "status: {address: [1]}", "status")
	f.setAnnotation("web", "retain", "true")
	f.waitForReady("web", "Error", `the value at "/address"`)
	assert.Contains(t, f.getStatusJSON("web"), `"address":[1]`)
	f.patchObject("web", "spec: {size: 2}")
	f.waitForReady("web", "Active")
	assert.Equal(t, map[state.Ref]widgetSpec{web: {Size: 2}}, cloud.getSpecs())
}

func TestMissingPermissionIsNamed(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	var log bytes.Buffer
	config := f.getConfig()
	config.Client, config.Logger = dynamic.NewForConfigOrDie(f.Rest), slog.New(slog.NewTextHandler(&log, nil))
	s, web := f.newState(config), f.createObject("web", "{}")
	watch := func() error {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		return s.Watch(ctx, reconcile.Sink[state.Ref]{})
	}
	// requirePermission waits until call fails for lack of that permission, and then grants it.
	requirePermission := func(call func() error, verb, group, resource string) {
		t.Helper()
		permission := strings.TrimSuffix(verb+" "+resource+"."+group, ".")
		f.Eventually(func(c *assert.CollectT) {
			err := call()
			assert.ErrorIs(c, err, errors.Forbidden)
			assert.ErrorContains(c, err, fmt.Sprintf("this needs the right to %s in namespace %q", permission, f.Namespace))
		})
		f.Grant(rbacv1.PolicyRule{Verbs: []string{verb}, APIGroups: []string{group}, Resources: []string{resource}})
	}
	hold := func() error { return s.Hold(t.Context(), web, "widget") }
	reportCount := 0
	report := func() error {
		reportCount++
		return s.Report(t.Context(), web, makeSecretReport(reportCount))
	}
	requirePermission(watch, "list", f.resource.Group, "widgets")
	requirePermission(watch, "watch", f.resource.Group, "widgets")
	requirePermission(hold, "get", f.resource.Group, "widgets")
	requirePermission(hold, "patch", f.resource.Group, "widgets")
	requirePermission(report, "patch", f.resource.Group, "widgets/status")
	requirePermission(report, "update", "", "secrets")
	assert.Equal(t, 1, strings.Count(log.String(), "this needs the right to create events"), log.String())
}
