package introspect

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/internal/tree"
)

// JSON serves root's [worker.Report].
func JSON(root worker.Reporter) http.Handler {
	return Guard(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		setHeaders(w, "application/json")
		out := json.NewEncoder(w)
		out.SetIndent("", "  ")
		_ = out.Encode(root.Report()) // Only a client that has gone makes this fail.
	}))
}

// Health answers 200 until root begins to stop, and then 503 with the reason.
// Failures under root do not count: it is there to deal with them. A child whose
// end should end the process is [worker.Child.Critical].
func Health(root worker.Reporter) http.Handler {
	return checkHandler(root, func(report worker.Report) error {
		if slices.Contains([]worker.State{worker.Stopping, worker.Stopped, worker.Failed}, report.State) {
			return stateError(&tree.Node{Report: &report, Path: tree.Root})
		}
		return nil
	})
}

// Ready answers 200 while [CheckReady] passes, and otherwise 503 with its error.
func Ready(root worker.Reporter) http.Handler { return checkHandler(root, CheckReady) }

// CheckReady returns nil while every worker is running and every watch has finished a
// first listing. Otherwise its error names a worker that is not ready, and why. It
// names the worker at fault in preference to one that waits for it.
//
// A worker below the root may also have ended cleanly, so a child with Once counts
// when it has succeeded. Dynamic workers, failing keys and watches that were lost
// after their first listing do not count.
func CheckReady(report worker.Report) error { return firstUnready(tree.Walk(report)) }

// firstUnready prefers a cause to its effects: a worker that only waits for another
// is named if no other is at fault.
func firstUnready(nodes []*tree.Node) error {
	var unmet, effect *tree.Node
	waiting := waitingPaths(nodes)
	for _, n := range nodes {
		switch {
		case n.InDynamic, n.State == worker.Stopped && n.Parent != nil:
		case n.State == worker.Waiting:
			if unmet == nil && n.Parent != nil && slices.ContainsFunc(n.WaitingFor, func(need string) bool {
				return !waiting[tree.Join(n.Parent.Path, need)]
			}) {
				unmet = n
			}
			effect = cmp.Or(effect, n)
		case n.State == worker.Starting && len(n.Children) > 0:
			effect = cmp.Or(effect, n)
		case n.State != worker.Running:
			return stateError(cmp.Or(stalledBehind(n, nodes), n))
		case n.Work != nil && !n.Work.Synced:
			for _, watch := range n.Work.Watches {
				if !watch.Synced && watch.LastError != "" {
					return fmt.Errorf("worker %s has not synced: %s", n.Path, watch.LastError)
				}
			}
			return fmt.Errorf("worker %s has not synced", n.Path)
		}
	}
	if n := cmp.Or(unmet, effect); n != nil {
		return stateError(n)
	}
	return nil
}

func waitingPaths(nodes []*tree.Node) map[string]bool {
	paths := make(map[string]bool)
	for _, n := range nodes {
		if n.State == worker.Waiting && !n.InDynamic {
			paths[n.Path] = true
		}
	}
	return paths
}

// stalledBehind returns a dependant that holds n up and has stalled, or nil.
func stalledBehind(n *tree.Node, nodes []*tree.Node) *tree.Node {
	for _, other := range nodes {
		if other.Stall != "" && other.Parent == n.Parent && slices.Contains(n.HeldUpBy, other.Name) {
			return other
		}
	}
	return nil
}

func stateError(n *tree.Node) error {
	text := stateText(n.Report)
	if n.Stall != "" {
		text += ", and has stalled: " + n.Stall
	}
	if n.LastError == "" {
		return fmt.Errorf("worker %s: %s", n.Path, text)
	}
	return fmt.Errorf("worker %s: %s: %s", n.Path, text, n.LastError)
}

func checkHandler(root worker.Reporter, check func(worker.Report) error) http.Handler {
	return Guard(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		setHeaders(w, "text/plain; charset=utf-8")
		if err := check(root.Report()); err != nil {
			w.WriteHeader(http.StatusServiceUnavailable)
			fmt.Fprintln(w, err)
			return
		}
		fmt.Fprintln(w, "ok")
	}))
}

func setHeaders(w http.ResponseWriter, contentType string) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
}
