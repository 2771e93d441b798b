package metrics_test

import (
	"fmt"
	"log"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/chandler-go/chandler/state/metrics"
	"github.com/chandler-go/chandler/state/store"
)

func Example() {
	records, err := store.New(store.Config{})
	if err != nil {
		log.Fatal(err)
	}

	collector, err := metrics.New(metrics.Config{State: records})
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
		fmt.Println(family.GetName(), len(family.GetMetric()), "series")
	}
	// Output:
	// chandler_applications 4 series
	// chandler_applications_paused 1 series
	// chandler_applications_pending 1 series
	// chandler_state_readable 1 series
	// chandler_storage 10 series
	// chandler_unit_restarts_total 1 series
	// chandler_units 7 series
}
