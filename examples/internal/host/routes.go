package host

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/chandler-go/chandler/examples/internal/host/console"
	statemetrics "github.com/chandler-go/chandler/state/metrics"
	"github.com/chandler-go/chandler/worker/introspect"
	"github.com/chandler-go/chandler/worker/metrics"
)

func (h *host) newHandler(extra ...prometheus.Collector) (http.Handler, error) {
	page, err := introspect.NewPage(introspect.PageConfig{Root: h.root, Title: "Model " + h.Store.Model().Name, Tables: h.buildTables})
	if err != nil {
		return nil, err
	}
	workers, err := metrics.New(metrics.Config{Root: h.root})
	if err != nil {
		return nil, err
	}
	model, err := statemetrics.New(statemetrics.Config{State: h.Store, HiddenKinds: listHiddenKinds()})
	if err != nil {
		return nil, err
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(workers, model, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	registry.MustRegister(extra...)

	mux := http.NewServeMux()
	mux.Handle("GET /{$}", page)
	mux.HandleFunc("GET /status.json", h.serveStatus)
	mux.Handle("GET /workers.json", introspect.JSON(h.root))
	mux.Handle("GET /healthz", introspect.Health(h.root))
	mux.HandleFunc("GET /readyz", h.serveReady)
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	return mux, nil
}

// serveReady asks more than [introspect.Ready] does: that /status.json is confirmed.
func (h *host) serveReady(w http.ResponseWriter, r *http.Request) {
	status, err := h.readWithTimeout(r.Context(), h.readReadiness)
	if why := cmp.Or(formatError(err), status.NotReady); why != "" {
		http.Error(w, why, http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}

func (h *host) serveStatus(w http.ResponseWriter, r *http.Request) {
	status, err := h.getStatus(r.Context())
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Type", "application/json")
	out := json.NewEncoder(w)
	out.SetIndent("", "  ")
	_ = out.Encode(status) // Only a client that has gone makes this fail.
}

func newDroppedLinesMetric(output *console.Output, stream string) prometheus.Collector {
	return prometheus.NewCounterFunc(prometheus.CounterOpts{
		Name: "chandler_host_dropped_lines_total", Help: "Lines of output that were not read in time, or could not be written.",
		ConstLabels: prometheus.Labels{"stream": stream},
	}, func() float64 { return float64(output.DroppedLineCount()) })
}
