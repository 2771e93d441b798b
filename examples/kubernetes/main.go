//go:build linux || darwin

// Command kubernetes is a host whose cloud is one namespace of a cluster. It runs
// the applications of a model file as pods, and with no file does nothing. The
// manual is docs/hosts.md.
package main

import (
	"context"
	"flag"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/juju/errors"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/klog/v2"

	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/examples/internal/host"
	"github.com/chandler-go/chandler/examples/internal/host/cli"
	"github.com/chandler-go/chandler/examples/internal/host/datadir"
	"github.com/chandler-go/chandler/state/pgstore"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/rootfs"
	"github.com/chandler-go/chandler/worker/backoff"
)

func main() {
	c, a := new(cluster), new(agent)
	os.Exit(cli.Main(cli.Program{
		Name:          "kubernetes",
		Summary:       "Runs a model's applications as pods in one namespace of a cluster.",
		Sample:        "examples/kubernetes/model.yaml",
		Flags:         func(set *flag.FlagSet) { c.flags(set); a.flags(set) },
		CheckFlags:    a.check,
		ListWarnings:  c.listUnusedPatches,
		LocationFlags: c.addLocationFlags,
		Locate:        c.locate,
		Database:      &datadir.Database{Open: pgstore.Open, Restore: pgstore.Restore},
		StartCloud:    c.start,
		Agent:         a.describe,
		ListStorage: func(ctx context.Context, _ string) ([]storage.Stored, error) {
			return kubernetes.ListStorage(ctx, c.config)
		},
	}))
}

// cluster is the cloud.
type cluster struct {
	kubeconfig, context string
	// config is filled in by the flags, and then by locate.
	config    kubernetes.Config
	routeLogs sync.Once
	patches   kubernetes.PodPatches
}

func (c *cluster) flags(set *flag.FlagSet) {
	set.Func("qps", "the most `requests` a second to the API server; twice as many may go at once (default 200)", c.setQPS)
	set.Func("settle", "the API server's limit on a request, as a `duration`; a removal waits so long for calls in flight (default 1m)", c.setSettle)
	set.Func("ingress-class", "the `class` of each Ingress (default: the cluster's)", named(&c.config.IngressClass, validation.IsDNS1123Subdomain))
	set.Func("cluster-domain", "the cluster's DNS `domain`, such as cluster.local, to give needs by their full names (default: none)", named(&c.config.ClusterDomain, validation.IsDNS1123Subdomain))
	set.Func("gateway", "route hostnames by HTTPRoute on this Gateway, as `[namespace/]name`, and not by Ingress", c.setGateway)
	set.Func("pod-patches", "a YAML `file` that maps an application's name to a strategic merge patch of its pods; it is read at the start", c.readPodPatches)
}

func (c *cluster) readPodPatches(path string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	c.patches, err = kubernetes.ParsePodPatches(data)
	c.config.PodTemplate = c.patches.Apply
	return err
}

// listUnusedPatches is no error, because a later edit of the model may add the application.
func (c *cluster) listUnusedPatches(modelPath string) (warnings []string) {
	names := c.patches.ListApplications()
	if len(names) == 0 {
		return nil
	}
	model, err := datadir.ReadModel(modelPath)
	for _, name := range names {
		if err == nil && !slices.ContainsFunc(model.Applications, func(app store.Application) bool { return app.Name == name }) {
			warnings = append(warnings, fmt.Sprintf("-pod-patches: the model has no application %q, so its patch is unused", name))
		}
	}
	return warnings
}

func (c *cluster) setQPS(text string) error {
	qps, err := strconv.ParseFloat(text, 32)
	if err != nil || math.IsNaN(qps) || qps < 0.1 || qps > 1e6 {
		return errors.New("must be a number from 0.1 to 1000000")
	}
	c.config.QPS = float32(qps)
	return nil
}

func (c *cluster) setSettle(text string) error {
	settle, err := time.ParseDuration(text)
	if err != nil || settle <= 0 {
		return errors.New("must be a positive duration, such as 30s")
	}
	c.config.Settle = settle
	return nil
}

func (c *cluster) setGateway(text string) error {
	c.config.Gateway = kubernetes.Gateway{}
	if namespace, name, found := strings.Cut(text, "/"); found {
		if err := named(&c.config.Gateway.Namespace, validation.IsDNS1123Label)(namespace); err != nil {
			return errors.Annotate(err, "namespace")
		}
		text = name
	}
	return named(&c.config.Gateway.Name, validation.IsDNS1123Subdomain)(text)
}

// named sets a flag that must follow one of Kubernetes' rules for names.
func named(into *string, rules func(string) []string) func(string) error {
	return func(name string) error {
		if broken := rules(name); len(broken) > 0 {
			return errors.New(broken[0])
		}
		*into = name
		return nil
	}
}

func (c *cluster) start(_ context.Context, site host.Site) (host.Cloud, error) {
	// Otherwise client-go writes to standard error, with or without -verbose.
	c.routeLogs.Do(func() { klog.SetSlogLogger(site.Logger) })

	config := c.config
	config.Model, config.Logger = site.Model, site.Logger
	broker, err := kubernetes.New(config)
	if err != nil {
		// New makes no request, so the error is in the configuration.
		return host.Cloud{}, backoff.Permanent(err)
	}
	providers := broker.Providers()
	// This is the model file's default, which must keep data on either host.
	providers[rootfs.Name] = providers[kubernetes.ClaimProvider]
	return host.Cloud{Broker: broker, AgentBroker: broker, Providers: providers}, nil
}
