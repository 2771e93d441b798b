package metrics_test

import (
	"fmt"
	"log"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/metrics"
)

func Example() {
	root, err := worker.NewSupervisor(worker.SupervisorConfig{})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = worker.Stop(root) }()

	collector, err := metrics.New(metrics.Config{Root: root})
	if err != nil {
		log.Fatal(err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector)

	// A host would serve promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).
	families, err := registry.Gather()
	if err != nil {
		log.Fatal(err)
	}
	for _, family := range families {
		fmt.Println(family.GetName())
	}
	// Output:
	// chandler_worker_restarts_total
	// chandler_workers
}
