// Package metrics reports a model to Prometheus: how many applications, units,
// filesystems and resources have each status, so that you can alert on one that fails
// or keeps crashing.
//
//	collector, err := metrics.New(metrics.Config{State: records})
//	if err != nil {
//		log.Fatal(err)
//	}
//	registry := prometheus.NewRegistry()
//	registry.MustRegister(collector)
//
// The collector reads State at each scrape, and of a store only the applications that have
// changed. It has no goroutine in between, and registers nothing by itself. Package
// worker/metrics is about the workers' own work.
//
//	chandler_applications{status}   active, waiting, blocked or error
//	chandler_applications_paused    those that are paused
//	chandler_applications_pending   those with an edit that waits
//	chandler_units{status}          allocating, maintenance, running, terminated, blocked, error or unknown
//	chandler_unit_restarts_total    the times that a unit's program has ended and been due to start again
//	chandler_storage{status}        pending, attaching, attached, detaching, detached, growing,
//	                                awaiting-restart, blocked, error or unknown
//	chandler_resources{kind,status} active, waiting, blocked or error, for each kind that has a resource
//	chandler_state_readable         1, or 0 if State failed or did not answer in time
//
// Every status is present, at 0 if nothing has it, and no label grows with the model. A
// unit or a filesystem is "unknown" until this run has confirmed an earlier one's report.
// Only applications' storage is counted. While State cannot be read, all but
// chandler_state_readable are absent, and the scrape succeeds.
//
// The count of restarts starts at 0 in each collector. It never falls, also when a unit is
// replaced, but it misses those between the last scrape and the unit's end. Replicas of a
// shared State each report the whole model, so take their max, and not their sum. For the
// restarts, that is the max of their rates.
package metrics
