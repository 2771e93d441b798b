// Package introspect shows a tree of workers over HTTP: as a status page, as JSON, and
// as health and readiness checks. The root is usually the program's supervisor.
//
//	page, err := introspect.NewPage(introspect.PageConfig{Root: root, Title: "My agent"})
//	if err != nil {
//		log.Fatal(err)
//	}
//	mux := http.NewServeMux()
//	mux.Handle("GET /{$}", page)
//	mux.Handle("GET /workers.json", introspect.JSON(root))
//	mux.Handle("GET /healthz", introspect.Health(root))
//	mux.Handle("GET /readyz", introspect.Ready(root))
//
// The page answers "why is this not converging?". It lists each stalled worker, each
// watch that is down, each call that is overdue, and each failing key with its cause,
// attempts and next retry. It also shows scheduled jobs, who leads, and each worker's
// state, restarts and last error. [PageConfig.Tables] adds further tables, such as
// those of package state/statuspage for a store's records. A worker
// is named by a path such as "/storage/rootfs", and the root's is "/".
//
// Each request takes a fresh [worker.Report], so nothing runs between requests. The
// handlers change nothing and work at any path. They have no authentication, and show
// the text of errors: serve them only to those who may read the logs. On a loopback
// address they refuse hostnames that a web page could own; see [Guard].
package introspect
