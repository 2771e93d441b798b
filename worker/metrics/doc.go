// Package metrics reports a tree of workers to Prometheus: their states and restarts,
// the queues, failures and watches of those that reconcile keys, and which process
// leads. The root is usually the program's supervisor.
//
//	collector, err := metrics.New(metrics.Config{Root: root})
//	if err != nil {
//		log.Fatal(err)
//	}
//	registry := prometheus.NewRegistry()
//	registry.MustRegister(collector)
//
// The collector takes a [worker.Report] at each scrape, so it costs nothing in
// between, and it registers nothing by itself. The metrics' names start with
// "chandler_". docs/operating.md lists them, and says which to alert on.
//
// Each series has the label "worker", a path such as "/storage/rootfs". No label holds
// a key or an error. Dynamic workers, such as a broker's applications, are summed with
// all under them as "/parent/*". Counters never fall, also when a worker is restarted
// or removed, but they miss what it did between the last scrape and its end.
package metrics
