package kubernetes_test

import (
	"slices"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

var _ firewall.Planner = (*kubernetes.Broker)(nil)

// mayList waits until the host has, or lacks, the permission to list a resource.
func (r exposureRig) mayList(resource schema.GroupVersionResource, want bool) {
	r.t.Helper()
	r.Eventually(func(c *assert.CollectT) {
		review, err := r.Admin.AuthorizationV1().SubjectAccessReviews().Create(r.t.Context(), &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{
				User:               "system:serviceaccount:" + r.Namespace + ":chandler",
				ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: r.Namespace, Verb: "list", Group: resource.Group, Resource: resource.Resource},
			},
		}, metav1.CreateOptions{})
		require.NoError(c, err)
		assert.Equal(c, want, review.Status.Allowed)
	})
}

// revoke takes a resource out of the host's Role, and returns what puts it back.
func (r exposureRig) revoke(resource schema.GroupVersionResource) (restore func()) {
	r.t.Helper()
	roles := r.Admin.RbacV1().Roles(r.Namespace)
	role, err := roles.Get(r.t.Context(), "chandler", metav1.GetOptions{})
	require.NoError(r.t, err)
	set := func(rules []rbacv1.PolicyRule, allowed bool) {
		role.Rules = rules
		role, err = roles.Update(r.t.Context(), role, metav1.UpdateOptions{})
		require.NoError(r.t, err)
		r.mayList(resource, allowed)
	}
	all := role.Rules
	set(slices.DeleteFunc(slices.Clone(all), func(rule rbacv1.PolicyRule) bool { return slices.Contains(rule.Resources, resource.Resource) }), false)
	return func() { set(all, true) }
}

// exposureAsAdmin runs a host that has the built-in admin role, and no other.
func exposureAsAdmin(t *testing.T) exposureRig {
	t.Parallel()
	r := exposureRig{newRig(t, exposureUnserved)}
	bindings := r.Admin.RbacV1().RoleBindings(r.Namespace)
	require.NoError(t, bindings.Delete(t.Context(), "chandler", metav1.DeleteOptions{}))
	r.mayList(exposureServices, false)
	_, err := bindings.Create(t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "admin"},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: "admin"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: "chandler", Namespace: r.Namespace}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	r.mayList(exposureServices, true)
	r.balanceLoad()
	r.run(0)
	return r
}

func (r exposureRig) rerun() {
	r.restart()
	r.run(0)
}

// dropFootprint leaves a report as a host that keeps no footprints does.
func (r exposureRig) dropFootprint(app state.Ref) {
	r.t.Helper()
	report := r.status(app).Firewall.Report
	report.Footprint = ""
	require.NoError(r.t, r.store.Firewall().ReportFirewall(r.t.Context(), app, report))
}

// needsOnlyWhatIsAskedFor takes applications through their lives on a host that
// can expose ports, and is refused one exposure by hostname.
func (r exposureRig) needsOnlyWhatIsAskedFor(refused state.Exposure, message string) {
	never, ports, bare, asked, lost := r.idle("never"), r.idle("ports"), r.idle("bare"), r.idle("asked"), r.idle("lost")
	for _, app := range []state.Ref{ports, bare, lost} {
		r.open(app, state.Exposure{})
		assert.Empty(r.t, r.status(app).Firewall.Report.Status.Message)
	}
	r.expose(asked, refused, state.StatusError, message)
	unbacked := r.add(store.Application{Name: "unbacked", Exposure: &state.Exposure{}})
	r.reports(unbacked, state.StatusWaiting, "waiting for service")

	r.stop()
	r.dropFootprint(unbacked)
	r.dropFootprint(bare)
	r.deleteService("lost--exposed")
	require.NoError(r.t, r.store.Unexpose(r.t.Context(), lost))
	r.rerun()
	r.reports(lost, "", "")
	r.open(asked, state.Exposure{})
	r.live(never)
	assert.Zero(r.t, r.status(never).Firewall.Report)

	r.stop()
	all := []state.Ref{never, ports, bare, asked, lost, unbacked}
	for _, app := range all {
		require.NoError(r.t, r.store.RemoveApplication(r.t.Context(), app))
	}
	r.rerun()
	for _, app := range all {
		require.NoError(r.t, r.store.WaitRemoved(r.patient(), app))
		assert.Empty(r.t, r.objects(app))
	}
	r.wireSteady()
}

func (r exposureRig) ingressComesAndGoes() {
	app := r.idle("routed")
	r.route(app, state.Exposure{Hostname: "web.test"})
	r.stop()
	r.dropFootprint(app)
	r.rerun()
	r.remove(app)
	assert.Empty(r.t, r.objects(app))
}

var exposureByRoute = state.Exposure{Hostname: "web.test", Options: map[string]string{"gateway": "default/web"}}

func TestAdminRoleIsEnoughWithoutTheGatewayAPI(t *testing.T) {
	r := exposureAsAdmin(t)
	if _, err := r.Admin.Discovery().ServerResourcesForGroupVersion(exposureRoutes.GroupVersion().String()); err == nil {
		t.Skip("needs a cluster without the Gateway API")
	}
	r.needsOnlyWhatIsAskedFor(exposureByRoute, "the cluster has no httproutes")
	r.ingressComesAndGoes()

	unknown := state.Ref{UID: state.NewUID(), Name: "unknown"}
	r.refuses(errors.NotSupported, unknown, exposureByRoute)
	gone, err := r.broker.DeleteExposure(r.patient(), unknown)
	require.NoError(t, err)
	assert.True(t, gone, "discovery is proof enough, with no footprint")
}

func TestAdminRoleIsEnoughBesideTheGatewayAPIWithPods(t *testing.T) {
	r := exposureAsAdmin(t)
	r.Router()
	r.needsOnlyWhatIsAskedFor(exposureByRoute, "needs the right to list httproutes")
	r.ingressComesAndGoes()
}

func TestPortsNeedNoPermissionForIngresses(t *testing.T) {
	t.Parallel()
	r := exposureRig{newRig(t)}
	r.revoke(exposureIngresses)
	r.balanceLoad()
	r.run(0)
	r.needsOnlyWhatIsAskedFor(state.Exposure{Hostname: "web.test"}, "needs the right to list ingresses")
}

func TestCallerWithNoFootprintIsToldWhatCannotBeSeen(t *testing.T) {
	t.Parallel()
	r, web := exposureRig{newRig(t)}, wireWorkload("web")
	r.revoke(exposureIngresses)
	require.NoError(t, r.broker.EnsureWorkload(r.patient(), web))
	status, err := r.broker.EnsureExposure(r.patient(), broker.Exposure{Application: web.Application})
	require.NoError(t, err)
	assert.Contains(t, status.Warning, "cannot check for an earlier ingress")

	gone, err := r.broker.DeleteExposure(r.patient(), web.Application)
	assert.ErrorIs(t, err, errors.Forbidden)
	assert.False(t, gone)
	assert.Empty(t, r.objects(web.Application))
}

func TestIngressIsNotMadeAheadOfItsFootprint(t *testing.T) {
	r, app := exposureWithService(t)
	ctx := broker.WithFootprint(r.patient(), state.NoFootprint)
	_, err := r.broker.EnsureExposure(ctx, broker.Exposure{Application: app, Exposure: state.Exposure{Hostname: "web.test"}})
	assert.ErrorIs(t, err, errors.NotYetAvailable)
	assert.Empty(t, r.objects(app))
}

func TestPermissionIsNotNeededOnceItsObjectIsProvedGone(t *testing.T) {
	r, app := exposureWithService(t, exposureUnserved)
	r.route(app, state.Exposure{Hostname: "web.test"})
	r.open(app, state.Exposure{})
	r.revoke(exposureIngresses)
	r.rerun()
	r.open(app, state.Exposure{Annotations: map[string]string{"changed": "1"}})
	r.remove(app)
}

func TestIngressThatCannotBeSeenIsNeverTakenForGone(t *testing.T) {
	exposureOutlivesItsPermission(t, exposureIngresses, state.Exposure{Hostname: "web.test"})
}

func TestRouteToPodsThatCannotBeSeenIsNeverTakenForGone(t *testing.T) {
	exposureOutlivesItsPermission(t, exposureRoutes, exposureByRoute)
}

func exposureOutlivesItsPermission(t *testing.T, resource schema.GroupVersionResource, e state.Exposure) {
	t.Parallel()
	for name, meanwhile := range map[string]func(r exposureRig, apps []state.Ref){
		"Running":   func(exposureRig, []state.Ref) {},
		"Restarted": func(r exposureRig, _ []state.Ref) { r.rerun() },
		"RestartedWithNoFootprint": func(r exposureRig, apps []state.Ref) {
			r.stop()
			for _, app := range apps {
				r.dropFootprint(app)
			}
			r.rerun()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, ctx := exposureRig{newRig(t, exposureUnserved)}, t.Context()
			if resource == exposureRoutes {
				r.Router()
			}
			r.balanceLoad()
			r.run(0)
			removed, closed, changed := r.idle("removed"), r.idle("closed"), r.idle("changed")
			apps := []state.Ref{removed, closed, changed}
			for _, app := range apps {
				require.NoError(t, r.store.Expose(ctx, app, e))
				r.wireGet(resource.Resource, app.Name+"--exposed")
			}
			restore := r.revoke(resource)
			meanwhile(r, apps)

			require.NoError(t, r.store.RemoveApplication(ctx, removed))
			require.NoError(t, r.store.Unexpose(ctx, closed))
			require.NoError(t, r.store.Expose(ctx, changed, state.Exposure{}))
			for _, app := range apps {
				r.reports(app, state.StatusError, resource.GroupResource().String())
				assert.NotEmpty(t, r.status(app).Firewall.Holds)
			}
			r.open(r.idle("other"), state.Exposure{})

			restore()
			require.NoError(t, r.store.WaitRemoved(r.patient(), removed))
			r.reports(closed, "", "")
			r.reports(changed, state.StatusActive, "")
			r.live(changed, store.Firewall)
			left, err := r.wireKind(resource.Resource).List(ctx, metav1.ListOptions{})
			require.NoError(t, err)
			assert.Empty(t, left.Items)
		})
	}
}
