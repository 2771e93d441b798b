// Package kube reads, writes and watches one model's objects. Every kind shares
// the one ensure, the one delete and the one informer that are written here.
package kube

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

// Config configures a [Cluster]. Every field is set.
type Config struct {
	// Rest has the one rate limiter that all kinds share.
	Rest      *rest.Config
	Model     state.Model
	Namespace string
	// Labels are the host's tags.
	Labels map[string]string
	// Backoff spaces the attempts to list a kind again.
	Backoff backoff.Policy
	Logger  *slog.Logger
}

// Cluster is one model's connection to an API server.
type Cluster struct {
	Config
	// WriteBarrier, if set before the cluster is used, must return nil before each write.
	WriteBarrier func(context.Context) error

	http   *http.Client
	scheme *runtime.Scheme

	// life ends on Kill. mu orders that against the start of an informer.
	life      context.Context
	end       context.CancelCauseFunc
	mu        sync.Mutex
	informers sync.WaitGroup
	reports   []func() (_ worker.Report, started bool)

	namespaces *Kind[*corev1.Namespace]
}

// NewCluster makes no request.
func NewCluster(config Config) (*Cluster, error) {
	client, err := rest.HTTPClientFor(config.Rest)
	if err != nil {
		return nil, fmt.Errorf("making a client: %w", err)
	}
	// A scheme of our own keeps client-go's, with every API group, out of hosts.
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(corev1.AddToScheme, appsv1.AddToScheme, batchv1.AddToScheme, networkingv1.AddToScheme, rbacv1.AddToScheme,
		policyv1.AddToScheme, autoscalingv1.AddToScheme)
	utilruntime.Must(builder.AddToScheme(scheme))

	c := &Cluster{Config: config, http: client, scheme: scheme}
	if _, err := c.client(corev1.SchemeGroupVersion); err != nil {
		return nil, fmt.Errorf("making a client: %w", err)
	}
	c.namespaces = NewKind[*corev1.Namespace](c, Resource{Kind: corev1.SchemeGroupVersion.WithKind("Namespace"), Plural: "namespaces", ClusterWide: true})
	c.life, c.end = context.WithCancelCause(context.Background())
	return c, nil
}

// Kill stops the informers.
func (c *Cluster) Kill() { c.Fail(errStopped) }

// Fail is Kill with an error for Wait. The first of the two calls takes effect.
func (c *Cluster) Fail(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.end(cause)
}

// Wait waits for Kill, and then for the informers.
func (c *Cluster) Wait() error {
	<-c.life.Done()
	c.informers.Wait()
	if cause := context.Cause(c.life); !errors.Is(cause, errStopped) {
		return cause
	}
	return nil
}

func (c *Cluster) passWriteBarrier(ctx context.Context) error {
	if c.WriteBarrier == nil {
		return nil
	}
	return c.WriteBarrier(ctx)
}

// Report has a child for each informer that has been started.
func (c *Cluster) Report() worker.Report {
	report := worker.Report{State: worker.Running}
	if c.life.Err() != nil {
		report.State = worker.Stopped
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, describe := range c.reports {
		if child, started := describe(); started {
			report.Children = append(report.Children, child)
		}
	}
	return report
}

// NamespaceLabels reads the labels of the model's namespace from the server.
func (c *Cluster) NamespaceLabels(ctx context.Context) (map[string]string, error) {
	namespace, _, err := c.namespaces.Get(ctx, c.Namespace)
	return namespace.Labels, err
}

// start runs an informer, unless the cluster has been killed.
func (c *Cluster) start(run func(context.Context)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() == nil {
		c.informers.Go(func() { run(c.life) })
	}
}

// client speaks protobuf for built-in kinds, and JSON as the dynamic client does
// for the rest.
func (c *Cluster) client(version schema.GroupVersion) (*rest.RESTClient, error) {
	config := dynamic.ConfigFor(c.Rest)
	if c.scheme.IsVersionRegistered(version) {
		config.NegotiatedSerializer = serializer.NewCodecFactory(c.scheme).WithoutConversion()
		config.ContentType = runtime.ContentTypeProtobuf
		config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	}
	// An update reads the managed fields, to tell our fields from those that others have set.
	config.DropManagedFields = false
	config.GroupVersion, config.APIPath = &version, "/apis"
	if version.Group == "" {
		config.APIPath = "/api"
	}
	return rest.RESTClientForConfigAndClient(config, c.http)
}
