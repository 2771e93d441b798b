// Package exposure makes applications reachable from outside the cluster. Each exposed
// application has exactly one LoadBalancer or NodePort Service, Ingress or HTTPRoute.
package exposure

import (
	"cmp"
	"context"
	stderrors "errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// Config configures a [Manager].
type Config struct {
	Cluster *kube.Cluster
	// Services and Pods are shared with the workloads. Services must cache foreign objects too.
	Services *kube.Kind[*corev1.Service]
	Pods     *kube.Kind[*corev1.Pod]
	// IngressClass and Gateway are the optional defaults of the options with those names.
	IngressClass string
	Gateway      types.NamespacedName
}

// Manager creates, watches and deletes the exposures of one model.
type Manager struct {
	config       Config
	feed         *kube.Feed
	ingresses    *kube.Kind[*networkingv1.Ingress]
	httpRoutes   *kube.Kind[*unstructured.Unstructured]
	gatewayKinds gatewayKinds
	dependencies dependencyIndex
}

// NewManager makes no request. Call it before the informers of config have started.
func NewManager(config Config) *Manager {
	m := &Manager{
		config: config,
		feed:   kube.NewFeed(config.Cluster, kube.Exposure),
		ingresses: kube.NewKind[*networkingv1.Ingress](config.Cluster, kube.Resource{
			Kind: networkingv1.SchemeGroupVersion.WithKind("Ingress"), Plural: "ingresses", Exact: []string{"spec.rules"},
		}),
		httpRoutes: kube.NewKind[*unstructured.Unstructured](config.Cluster, kube.Resource{
			Kind: gatewayAPI.WithKind("HTTPRoute"), Plural: "httproutes", Optional: true, Exact: []string{"spec.rules", "spec.parentRefs"},
		}),
	}
	m.feed.AddKind(config.Services)
	m.feed.AddOptionalKind(m.ingresses)
	m.feed.AddOptionalKind(m.httpRoutes)
	config.Services.Listen(func(service *corev1.Service) { m.notifyDependents(dependency{serviceDependency, service.Name}) })
	config.Pods.Listen(func(pod *corev1.Pod) {
		m.notifyDependents(dependency{podsDependency, pod.Labels[broker.TagApplication]})
	})
	return m
}

func (m *Manager) notifyDependents(changed dependency) {
	for _, app := range m.dependencies.listDependents(changed) {
		m.feed.Refresh(app)
	}
}

func newOwner(app state.Ref) kube.Owner { return kube.Owner{Part: kube.Exposure, Application: app} }

// Watch reports each application whose exposure, or a dependency of it, has changed.
func (m *Manager) Watch(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	return m.feed.Watch(ctx, sink)
}

// Exists reports whether the informers have an exposure of app.
func (m *Manager) Exists(ctx context.Context, app state.Ref) (bool, error) {
	if err := m.feed.Ready(ctx); err != nil {
		return false, err
	}
	return m.feed.Has(app), nil
}

// Delete deletes the exposure of app. It skips the kinds that the footprint in ctx rules out.
func (m *Manager) Delete(ctx context.Context, app state.Ref) (gone bool, _ error) {
	if err := app.UID.Validate(); err != nil {
		return false, err
	}
	m.dependencies.replace(app, nil)
	footprint, _ := broker.FootprintFrom(ctx)
	kinds := []kube.Deleter{m.config.Services}
	for _, kind := range m.listRoutingKinds() {
		if kind.mayExist(app, footprint) {
			kinds = append(kinds, kind)
		}
	}
	return kube.DeleteAll(ctx, newOwner(app), kinds...)
}

// Ensure makes the cluster match desired.
func (m *Manager) Ensure(ctx context.Context, desired broker.Exposure) (status broker.ExposureStatus, _ error) {
	p, err := m.newPlan(desired)
	if err != nil {
		return status, err
	}
	m.dependencies.replace(desired.Application, p.listDependencies())
	if err := m.feed.Ready(ctx); err != nil {
		return status, err
	}
	permissionWarning, err := m.checkPermissions(ctx, p)
	if err != nil {
		return status, err
	}
	status, err = m.applyPlan(ctx, p)
	status.Warning = joinMessages(status.Warning, permissionWarning)
	return status, err
}

// joinMessages joins the messages that are not empty.
func joinMessages(messages ...string) string {
	return strings.Join(slices.DeleteFunc(messages, func(message string) bool { return message == "" }), "; ")
}

// applyPlan deletes the application's exposures of other types before it creates the one
// that p describes, so that an application never has two.
func (m *Manager) applyPlan(ctx context.Context, p *plan) (status broker.ExposureStatus, _ error) {
	services := m.config.Services
	if err := cmp.Or(m.checkNoPredecessor(services, p), m.checkNoPredecessor(m.ingresses, p), m.checkNoPredecessor(m.httpRoutes, p)); err != nil {
		return status, err
	}

	backend, found := services.Cached(p.backendName)
	if !found || p.Service == "" && services.Claim(kube.NewWorkloadOwner(p.Application), backend) != nil {
		// While no Service has the backend's name, an object that was created for this same
		// exposure exposes nothing new. Keeping it lets a load balancer keep its address.
		_, err := m.pruneObjects(ctx, p, func(_ exposureType, existing metav1.Object) bool {
			return !found && existing.GetAnnotations()[annotationDigest] == p.metadata.Annotations[annotationDigest] && !p.isWidenedBy(existing)
		})
		return broker.ExposureStatus{Waiting: fmt.Sprintf("waiting for service %q", p.backendName)}, err
	}
	m.restrictToCurrentPorts(p, backend)
	if err := p.resolvePorts(backend); err != nil {
		return status, err
	}
	gone, err := m.pruneObjects(ctx, p, func(existingType exposureType, _ metav1.Object) bool {
		return existingType == p.exposureType || existingType == typeLoadBalancer && p.exposureType == typeNodePort
	})
	if err != nil || !gone {
		return broker.ExposureStatus{Waiting: "waiting for the previous exposure to be deleted"}, err
	}

	switch p.exposureType {
	case typeIngress:
		return m.ensureIngress(ctx, p)
	case typeHTTPRoute:
		return m.ensureHTTPRoute(ctx, p)
	default:
		return m.ensureService(ctx, p)
	}
}

// checkNoPredecessor fails while an earlier application of the same name has an exposure
// of kind, which need not be the kind that p asks for.
func (m *Manager) checkNoPredecessor[T kube.Object](kind *kube.Kind[T], p *plan) error {
	if existing, found := kind.Cached(p.metadata.Name); found {
		if owner, isOwned := m.config.Cluster.OwnerOf(existing); isOwned && owner.Application.UID != p.Application.UID {
			return kind.Claim(p.owner, existing)
		}
	}
	return nil
}

// keepFunc reports whether to keep an existing exposure. Every Service has typeLoadBalancer here.
type keepFunc func(existingType exposureType, existing metav1.Object) bool

// pruneObjects deletes the application's exposures for which keep returns false.
func (m *Manager) pruneObjects(ctx context.Context, p *plan, keep keepFunc) (gone bool, _ error) {
	servicesGone, servicesErr := p.pruneKind(ctx, m.config.Services, typeLoadBalancer, keep)
	ingressesGone, ingressesErr := p.pruneKind(ctx, m.ingresses, typeIngress, keep)
	routesGone, routesErr := p.pruneKind(ctx, m.httpRoutes, typeHTTPRoute, keep)
	return servicesGone && ingressesGone && routesGone, stderrors.Join(servicesErr, ingressesErr, routesErr)
}

func (p *plan) pruneKind[T kube.Object](ctx context.Context, kind *kube.Kind[T], kindType exposureType, keep keepFunc) (gone bool, _ error) {
	if existing, found := kind.Cached(p.metadata.Name); found && keep(kindType, existing) {
		return kind.Prune(ctx, p.owner, p.metadata.Name)
	}
	return kind.Prune(ctx, p.owner)
}
