package crdstate

import (
	"log/slog"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"

	"github.com/chandler-go/chandler/internal/invalid"
)

// Config configures a [State]. Client and Resource are required.
type Config struct {
	// Client makes every request. Set QPS in its rest.Config, to -1 for no limit, because
	// the default of client-go is five requests a second.
	Client dynamic.Interface
	// Resource is the custom resource. Its group also qualifies the finalizers and the annotations.
	Resource schema.GroupVersionResource
	// Namespace limits the State to one namespace. Leave it empty for a cluster-scoped
	// resource. Default: all.
	Namespace string
	// SecretNamespace has the Secrets of a cluster-scoped resource, both those that its specs
	// refer to and those that its objects own. A namespaced object always uses its own
	// namespace. Default: none, and a cluster-scoped object cannot use a Secret.
	SecretNamespace string
	// Logger receives the failures that fail no call: an Event that was not recorded, and a
	// watch of Secrets that ended. Default: that of the calling worker.
	Logger *slog.Logger
}

// Validate returns a NotValid error that names the first bad field.
func (c Config) Validate() error {
	isNamespace := func(name string) bool { return name == "" || len(validation.IsDNS1123Label(name)) == 0 }
	switch group := c.Resource.Group; {
	case invalid.IsNil(c.Client):
		return invalid.Errorf("crdstate: Client must be set")
	case !strings.Contains(group, ".") || len(validation.IsDNS1123Subdomain(group)) > 0:
		return invalid.Errorf(`crdstate: Resource.Group %q must be the CRD's group, such as "example.com"`, group)
	case len(validation.IsDNS1035Label(c.Resource.Version)) > 0:
		return invalid.Errorf(`crdstate: Resource.Version %q must be a version of the CRD, such as "v1"`, c.Resource.Version)
	case len(validation.IsDNS1035Label(c.Resource.Resource)) > 0:
		return invalid.Errorf(`crdstate: Resource.Resource %q must be the CRD's lower-case plural name, such as "databases"`, c.Resource.Resource)
	case !isNamespace(c.Namespace):
		return invalid.Errorf("crdstate: Namespace %q must be a DNS label", c.Namespace)
	case !isNamespace(c.SecretNamespace):
		return invalid.Errorf("crdstate: SecretNamespace %q must be a DNS label", c.SecretNamespace)
	}
	return nil
}
