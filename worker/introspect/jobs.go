package introspect

import (
	"strconv"
	"time"

	"github.com/chandler-go/chandler/worker/internal/tree"
)

// jobs lists the workers that run at set times.
func jobs(nodes []*tree.Node, now time.Time) Table {
	table := Table{Title: "Jobs", Columns: []string{"Worker", "Last run", "Next run", "Failures in a row", "Last error"}}
	for _, n := range nodes {
		job := n.Job
		if job == nil {
			continue
		}
		level, last, next := Fine, "never", "never"
		if job.Failures > 0 || job.Overdue {
			level = Failing
		}
		switch ago := span(now.Sub(job.LastRun)); {
		case job.Overdue:
			last = "overdue, running for " + ago
		case job.Running:
			last = "running for " + ago
		case !job.LastRun.IsZero():
			last = ago + " ago, took " + span(job.LastDuration)
		}
		switch {
		case job.Running && !job.NextRun.IsZero() && job.NextRun.Before(now):
			next = "after this one has ended"
		case !job.NextRun.IsZero():
			next = retryText(job.NextRun, now)
		}
		table.Rows = append(table.Rows, Row{Level: level, Cells: []string{n.Path, last, next, strconv.Itoa(job.Failures), job.LastError}})
	}
	return table
}
