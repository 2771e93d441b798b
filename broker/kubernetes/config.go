package kubernetes

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/juju/errors"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/backoff"
)

// Config configures a [Broker]. Only Rest and Model are required.
type Config struct {
	Rest  *rest.Config
	Model state.Model
	// Namespace holds the model's objects. Default: the model's name. If it does
	// not exist the broker tries to make it, and never deletes it.
	Namespace string
	// Tags are added to every object as labels, and cannot override the broker's.
	Tags map[string]string

	// QPS is the most requests a second, and Burst the most at once after a quiet
	// time. They default to Rest's rate limiter or fields if it has them, or else
	// to 200 and twice QPS. A negative QPS leaves it to the server.
	QPS   float32
	Burst int

	// Settle is how long a write may still land after its call has failed, or its host has
	// been killed. A removal waits for that. Default: a minute, which is the default of the
	// API server's --request-timeout.
	Settle time.Duration

	// DisruptionTimeout is how long an application's PodDisruptionBudget may refuse every
	// eviction, because units are not ready, before it allows one more. Default: 5 minutes.
	DisruptionTimeout time.Duration

	// ProgressDeadline is how long a unit may stay unready, after the delay of its readiness
	// probe, before it is an error. A new unit then halts the rollout. Default: 10 minutes.
	ProgressDeadline time.Duration

	// DrainDelay is how long a pod with ports keeps running after its deletion, before it gets
	// its stop signal, so that proxies stop sending it requests first. It is rounded up to
	// whole seconds, and added to the grace. A change restarts the units that have it.
	// Default: 3 seconds. A negative value disables it.
	DrainDelay time.Duration

	// PodTemplate adjusts the pods of an application's units and of its operator.
	// It must give the same result for the same input. See [PodPatches]. Default: none.
	PodTemplate func(app state.Ref, template *corev1.PodTemplateSpec) error

	// ClusterDomain, such as "cluster.local", ends the name by which a unit reaches a
	// need. Without it the name is NAME.NAMESPACE.svc, which a resolver that ignores the
	// pod's search list cannot find. A change restarts the units that have needs.
	ClusterDomain string

	// IngressClass is the default class of an Ingress. Default: the cluster's.
	IngressClass string
	// Gateway, if it has a name, makes hostnames HTTPRoutes on it by default.
	Gateway Gateway

	// OperatorRules are the only permissions that the model's agent gets, all in the
	// model's namespace. Default: none.
	OperatorRules []rbacv1.PolicyRule
	// AgentPodTemplate adjusts the pod of the model's agent, which PodTemplate does
	// not reach. It must give the same result for the same input. The pod that it is
	// given meets the restricted Pod Security Standard as user 65532, requests 50m of
	// CPU and 64MiB of memory, and is limited to 500m and 256MiB. Default: none.
	AgentPodTemplate func(template *corev1.PodTemplateSpec) error

	// Logger hears when a watch is lost and regained, and the cluster's warnings
	// unless Rest has a handler for them. Default slog.Default(), with the model's name.
	Logger *slog.Logger
}

// Gateway names a Gateway of the Gateway API.
type Gateway struct {
	Name string
	// Namespace defaults to the model's.
	Namespace string
}

// Validate returns a NotValid error that names the first bad field.
func (c Config) Validate() error {
	if err := c.Model.Validate(); err != nil {
		return fmt.Errorf("kubernetes: Model: %w", err)
	}
	switch {
	case c.Rest == nil:
		return invalid.Errorf("kubernetes: Rest must be set")
	case c.Rest.Host == "":
		return invalid.Errorf("kubernetes: Rest.Host must be set")
	case math.IsNaN(float64(c.QPS)) || math.IsInf(float64(c.QPS), 0):
		return invalid.Errorf("kubernetes: QPS must be a finite number")
	case c.Burst < 0:
		return invalid.Errorf("kubernetes: Burst must not be negative")
	case c.Settle < 0:
		return invalid.Errorf("kubernetes: Settle must not be negative")
	case c.DisruptionTimeout < 0:
		return invalid.Errorf("kubernetes: DisruptionTimeout must not be negative")
	case c.ProgressDeadline < 0:
		return invalid.Errorf("kubernetes: ProgressDeadline must not be negative")
	case c.DrainDelay > time.Hour:
		return invalid.Errorf("kubernetes: DrainDelay must be at most 1h")
	case c.Rest.Burst < 0:
		return invalid.Errorf("kubernetes: Rest.Burst must not be negative")
	case c.Gateway.Name == "" && c.Gateway.Namespace != "":
		return invalid.Errorf("kubernetes: Gateway.Namespace needs Gateway.Name")
	}
	for _, key := range slices.Sorted(maps.Keys(c.Tags)) {
		if errs := metavalidation.ValidateLabels(map[string]string{key: c.Tags[key]}, field.NewPath("Tags").Key(key)); len(errs) > 0 {
			return invalid.Errorf("kubernetes: %v", errs[0])
		}
	}
	return errors.Annotate(cmp.Or(
		kube.ValidateOptionalName("Namespace", c.Namespace, validation.IsDNS1123Label),
		kube.ValidateOptionalName("ClusterDomain", c.ClusterDomain, validation.IsDNS1123Subdomain),
		kube.ValidateOptionalName("IngressClass", c.IngressClass, validation.IsDNS1123Subdomain),
		kube.ValidateOptionalName("Gateway.Name", c.Gateway.Name, validation.IsDNS1123Subdomain),
		kube.ValidateOptionalName("Gateway.Namespace", c.Gateway.Namespace, validation.IsDNS1123Label),
	), "kubernetes")
}

const defaultQPS = 200

func (c Config) cluster() kube.Config {
	config, logger := rest.CopyConfig(c.Rest), cmp.Or(c.Logger, slog.Default().With("model", c.Model.Name))
	if config.WarningHandler == nil && config.WarningHandlerWithContext == nil {
		config.WarningHandler = warnings{logger}
	}
	config.UserAgent = cmp.Or(config.UserAgent, kube.Manager)
	if config.RateLimiter == nil || c.QPS != 0 {
		config.RateLimiter, config.QPS = nil, cmp.Or(c.QPS, config.QPS, defaultQPS)
		if config.QPS > 0 {
			config.RateLimiter = flowcontrol.NewTokenBucketRateLimiter(config.QPS, cmp.Or(c.Burst, config.Burst, int(min(max(1, 2*config.QPS), 1<<30))))
		}
	}
	return kube.Config{
		Rest: config, Model: c.Model, Namespace: cmp.Or(c.Namespace, c.Model.Name), Labels: maps.Clone(c.Tags),
		Backoff: backoff.Policy{Min: 250 * time.Millisecond, Max: 10 * time.Second}, Logger: logger,
	}
}

// warnings keeps client-go from writing the server's warnings to standard error.
type warnings struct{ logger *slog.Logger }

func (w warnings) HandleWarningHeader(_ int, _, text string) {
	w.logger.Warn("the cluster warns", "warning", text)
}
