package introspect

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/internal/tree"
)

// This file turns a report into tables.

// troubles returns what keeps the workers from converging.
func troubles(nodes []*tree.Node, now time.Time) []Table {
	stalls := Table{Title: "Stalled workers", Columns: []string{"Worker", "State", "For", "Cause"}}
	watches := Table{Title: "Watches that are down", Columns: []string{"Worker", "Watch", "Restarts", "Last error"}}
	overdue := Table{Title: "Overdue calls", Columns: []string{"Worker", "Key", "Running for"}}
	keys := Table{Title: "Failing keys", Columns: []string{"Worker", "Key", "Attempts", "Next retry", "Cause"}}
	for _, n := range nodes {
		if n.Stall != "" {
			stalls.addFailing(n.Path, string(n.State), span(now.Sub(n.Since)), n.Stall)
		}
		if n.Work == nil {
			continue
		}
		for i, watch := range n.Work.Watches {
			if !watch.Synced && watch.LastError != "" && n.State == worker.Running {
				watches.addFailing(n.Path, fmt.Sprintf("%d of %d", i+1, len(n.Work.Watches)), strconv.Itoa(watch.Restarts), watch.LastError)
			}
		}
		for _, call := range n.Work.Overdue {
			overdue.addFailing(n.Path, call.Key, span(now.Sub(call.Started)))
		}
		for _, failure := range n.Work.Failures {
			keys.addFailing(n.Path, failure.Key, strconv.Itoa(failure.Attempts), retryText(failure.NextRetry, now), failure.Error)
		}
	}
	return []Table{stalls, watches, overdue, keys}
}

func (t *Table) addFailing(cells ...string) {
	t.Rows = append(t.Rows, Row{Level: Failing, Cells: cells})
}

func retryText(at, now time.Time) string {
	switch {
	case at.IsZero():
		return "after a change"
	case at.After(now):
		return "in " + span(at.Sub(now))
	}
	return "now"
}

// workers lists each worker under its parent, and the dynamic ones last.
func workers(nodes []*tree.Node, now time.Time) Table {
	nodes = slices.Clone(nodes)
	group := map[bool]int{true: 1}
	slices.SortStableFunc(nodes, func(a, b *tree.Node) int {
		return cmp.Or(cmp.Compare(group[a.InDynamic], group[b.InDynamic]), strings.Compare(a.Path, b.Path))
	})
	table := Table{Title: "Workers", Columns: []string{"Worker", "State", "For", "Restarts", "Keys", "Last error"}}
	for _, n := range nodes {
		state, since := stateText(n.Report), ""
		if !n.NextStart.IsZero() && len(n.HeldUpBy) == 0 {
			state += " " + retryText(n.NextStart, now)
		}
		if !n.Since.IsZero() {
			since = span(now.Sub(n.Since))
		}
		table.Rows = append(table.Rows, Row{Level: levelOf(n.Report), Cells: []string{n.Path, state, since, strconv.Itoa(n.Restarts), workText(n.Work), n.LastError}})
	}
	return table
}

func stateText(r *worker.Report) string {
	if len(r.WaitingFor) > 0 {
		return fmt.Sprintf("%s for %s", r.State, strings.Join(r.WaitingFor, ", "))
	}
	if len(r.HeldUpBy) > 0 {
		return fmt.Sprintf("%s, held up by %s", r.State, strings.Join(r.HeldUpBy, ", "))
	}
	return string(r.State)
}

func levelOf(r *worker.Report) Level {
	work := cmp.Or(r.Work, &worker.WorkReport{Synced: true})
	switch {
	case r.State == worker.Failed, r.State == worker.Restarting && r.LastError != "", r.Stall != "":
		return Failing
	case len(r.HeldUpBy) > 0:
		return Pending
	case r.State == worker.Stopped:
		return Fine
	case work.Failing > 0, len(work.Overdue) > 0:
		return Failing
	case r.State != worker.Running, !work.Synced, slices.ContainsFunc(work.Watches, func(w worker.WatchReport) bool { return !w.Synced }):
		return Pending
	}
	return Fine
}

func workText(work *worker.WorkReport) string {
	if work == nil {
		return ""
	}
	text := fmt.Sprintf("%d known", work.Known)
	add := func(count int, what string) {
		if count > 0 {
			text += fmt.Sprintf(", %d %s", count, what)
		}
	}
	add(work.Ready, "queued")
	add(work.Active, "active")
	add(work.Failing, "failing")
	if work.Failing > len(work.Failures) {
		text += fmt.Sprintf(" (%d listed)", len(work.Failures))
	}
	add(work.Limited, "waiting for the retry limit")
	if !work.Synced {
		text += "; not synced"
	}
	return text
}

func span(d time.Duration) string {
	if d < time.Second {
		return "<1s"
	}
	return d.Round(time.Second).String()
}
