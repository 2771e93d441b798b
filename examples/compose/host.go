//go:build linux || darwin

package main

import (
	"context"
	"errors"

	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/modeloperator"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker"
)

// cloud is a local.Broker, a kubernetes.Broker or, in tests, a brokertest.Fake.
type cloud interface {
	units.Broker
	firewall.Broker
	modeloperator.Broker
}

// start keeps the cloud true to the records until the supervisor is stopped.
func start(records *store.Store, cloud cloud, providers storage.Registry, caCert string, agent ...string) (*worker.Supervisor, error) {
	supervisor, err := worker.NewSupervisor(worker.SupervisorConfig{})
	if err != nil {
		return nil, err
	}
	for _, child := range []worker.Child{
		{Name: "units", Start: func(context.Context) (worker.Worker, error) {
			return units.New(units.Config{State: records.Units(), Broker: cloud})
		}},
		{Name: "storage", Start: func(context.Context) (worker.Worker, error) {
			return storage.New(storage.Config{State: records.Storage(), Providers: providers})
		}},
		{Name: "firewall", Start: func(context.Context) (worker.Worker, error) {
			return firewall.New(firewall.Config{State: records.Firewall(), Broker: cloud})
		}},
		{Name: "modeloperator", Start: func(context.Context) (worker.Worker, error) {
			return modeloperator.New(modeloperator.Config{
				State: records.ModelOperator(), Broker: cloud, Model: records.Model(), CACert: caCert, Command: agent,
			})
		}},
	} {
		child.Critical = true // Only a bad Config ends one.
		if err := supervisor.Add(child); err != nil {
			return nil, errors.Join(err, worker.Stop(supervisor))
		}
	}
	return supervisor, nil
}
