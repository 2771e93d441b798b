//go:build linux || darwin

package main

import (
	"crypto/sha256"
	"encoding/pem"
	"flag"
	"fmt"
	"os"
	"strings"

	"github.com/juju/errors"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/chandler-go/chandler/examples/internal/host/cli"
	"github.com/chandler-go/chandler/examples/internal/host/datadir"
)

func (c *cluster) addLocationFlags(set *flag.FlagSet) {
	set.Func("kubeconfig", "the kubeconfig `file` (default: $KUBECONFIG, or ~/.kube/config, or the pod's service account)", cli.NonEmpty(&c.kubeconfig))
	set.Func("context", "the `name` of a context in the kubeconfig (default: the current one)", cli.NonEmpty(&c.context))
	set.Func("namespace", "the model's `namespace` (default: the context's, or the pod's, or \"default\")", named(&c.config.Namespace, validation.IsDNS1123Label))
}

// locate finds the cluster and the namespace as kubectl does. It does so once, so
// a running host stays where it is when the current context changes.
func (c *cluster) locate() (_ datadir.Location, err error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	// The default rules would also copy an old kubeconfig, and print warnings.
	rules.ExplicitPath, rules.MigrationRules, rules.WarnIfAllMissing = c.kubeconfig, nil, false
	overrides := &clientcmd.ConfigOverrides{CurrentContext: c.context}
	overrides.Context.Namespace = c.config.Namespace
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)

	if c.config.Rest, err = loader.ClientConfig(); clientcmd.IsEmptyConfig(err) {
		return datadir.Location{}, fmt.Errorf("no cluster is chosen in %s: give -kubeconfig or -context, or set $KUBECONFIG", strings.Join(rules.GetLoadingPrecedence(), " or "))
	} else if err != nil {
		return datadir.Location{}, errors.Annotate(err, "kubeconfig")
	}
	namespace, _, err := loader.Namespace()
	if err != nil {
		return datadir.Location{}, errors.Annotate(err, "kubeconfig")
	}
	if err := named(&c.config.Namespace, validation.IsDNS1123Label)(namespace); err != nil {
		return datadir.Location{}, errors.Annotatef(err, "kubeconfig: namespace %q", namespace)
	}
	location, err := identifyLocation(c.config.Rest, namespace)
	return location, errors.Annotate(err, "kubeconfig")
}

// identifyLocation leaves out the user and the context's name, which may change. It has the
// CA because many clusters share an address, such as that of a tunnel.
func identifyLocation(config *rest.Config, namespace string) (datadir.Location, error) {
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return datadir.Location{}, err
	}
	server.User = nil
	location := datadir.Location{Scope: fmt.Sprintf("namespace %q", namespace)}
	location.Name = location.Scope + " of " + strings.TrimRight(server.String(), "/")

	ca := config.CAData
	if len(ca) == 0 && config.CAFile != "" {
		if ca, err = os.ReadFile(config.CAFile); err != nil {
			return datadir.Location{}, err
		}
	}
	if first, _ := pem.Decode(ca); first != nil {
		location.Mark = fmt.Sprintf("CA %.8x", sha256.Sum256(first.Bytes))
	}
	return location, nil
}
