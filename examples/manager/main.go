// Command manager runs the firewall provisioner inside a controller-runtime manager.
// Start several: the elected one works, and a standby takes over when it goes. The
// State is a custom resource, through package crdstate, so they all see the same one.
//
//	kubectl apply --filename crd.yaml
//	go run . -namespace shop
//
// It is a module of its own, so that Chandler does not require controller-runtime.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"log/slog"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker"
)

func main() {
	namespace := flag.String("namespace", "", "the `namespace` whose Exposures to serve (required)")
	flag.Parse()
	if *namespace == "" {
		log.Fatal("-namespace is required")
	}
	ctrl.SetLogger(logr.FromSlogHandler(slog.Default().Handler()))
	mgr, err := newManager(ctrl.GetConfigOrDie(), *namespace, ctrl.Options{})
	if err == nil {
		err = mgr.Start(ctrl.SetupSignalHandler())
	}
	if err != nil {
		log.Fatal(err)
	}
}

func newManager(config *rest.Config, namespace string, options ctrl.Options) (ctrl.Manager, error) {
	options.LeaderElection, options.LeaderElectionReleaseOnCancel = true, true
	options.LeaderElectionNamespace, options.LeaderElectionID = namespace, "chandler-firewall"
	options.Metrics = metrics.Options{BindAddress: "0"}
	mgr, err := ctrl.NewManager(config, options)
	if err != nil {
		return nil, err
	}
	// A plain Runnable starts once its manager is elected, and its context ends with the lease.
	return mgr, mgr.Add(manager.RunnableFunc(func(ctx context.Context) error { return lead(ctx, config, namespace) }))
}

func lead(ctx context.Context, config *rest.Config, namespace string) (err error) {
	api, err := client.New(config, client.Options{})
	if err != nil {
		return err
	}
	// The model's identity tags what is made, so every replica must have the same.
	var home corev1.Namespace
	if err := api.Get(ctx, client.ObjectKey{Name: namespace}, &home); err != nil {
		return err
	}
	model := state.Model{Name: namespace, UUID: state.UID(home.UID), ControllerUUID: state.UID(home.UID)}

	records, err := newExposures(config, namespace)
	if err != nil {
		return err
	}
	cluster, err := kubernetes.New(kubernetes.Config{Rest: config, Model: model})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, worker.Stop(cluster)) }()
	return firewall.Run(ctx, firewall.Config{State: records, Broker: cluster})
}
