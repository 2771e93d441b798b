package store

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/chandler-go/chandler/state"
)

// StatusTable returns a table for a terminal, with a line for each application: its
// status, whether it is paused, its units that are ready, their restarts and last exit,
// its endpoints, and what it waits for or why it fails.
//
// If maxRows is positive and there are more applications, it shows those that most need
// attention, and a last line counts the rest. It has no secret and no control character.
func StatusTable(apps []ApplicationStatus, maxRows int) string {
	if len(apps) == 0 {
		return "no applications\n"
	}
	rows := make([]tableRow, len(apps))
	for index := range apps {
		app := &apps[index]
		restarts, _ := restartsOf(app.Workload.Report.Units)
		rows[index] = tableRow{
			status: app.Summary.Value, urgency: getUrgency(app.Summary, restarts > 0 || app.Workload.Paused),
			getCells: func() []string { return statusCells(app) },
		}
	}
	return formatTable("APPLICATION\tSTATUS\tREADY\tRESTARTS\tLAST EXIT\tENDPOINTS\tMESSAGE", rows, maxRows)
}

// ResourceTable returns a table for a terminal, with a line for each resource, indented under
// its owner. It is empty if there is none. maxRows is as for [StatusTable], and a resource is
// shown only together with its owners.
func ResourceTable(resources []ResourceStatus, maxRows int) string {
	const maxIndent = 8
	var rows []tableRow
	var addRows func(trees []ResourceTree, depth int) (maxUrgency int)
	addRows = func(trees []ResourceTree, depth int) (maxUrgency int) {
		for _, r := range trees {
			index := len(rows)
			rows = append(rows, tableRow{status: r.Status.Value, getCells: func() []string {
				return []string{strings.Repeat("  ", min(depth, maxIndent)) + r.Kind, r.Ref.Name, r.DescribeOwner(), r.DescribeStatus(), r.Status.Message}
			}})
			urgency := max(getUrgency(r.Status, r.Paused), addRows(r.Children, depth+1))
			rows[index].urgency, maxUrgency = urgency, max(maxUrgency, urgency)
		}
		return maxUrgency
	}
	if addRows(BuildResourceTrees(resources), 0); len(rows) == 0 {
		return ""
	}
	return formatTable("KIND\tNAME\tOWNER\tSTATUS\tMESSAGE", rows, maxRows)
}

type tableRow struct {
	status  state.StatusValue
	urgency int
	// getCells is called only for a row that is shown.
	getCells func() []string
}

// getUrgency ranks by status, and then by isUnusual.
func getUrgency(status state.Status, isUnusual bool) int {
	if isUnusual {
		return 2*severity(status) + 1
	}
	return 2 * severity(status)
}

func formatTable(header string, rows []tableRow, maxRows int) string {
	shown, omitted := selectMostUrgent(rows, maxRows)
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, header) // A Builder takes all.
	for _, index := range shown {
		cells := rows[index].getCells()
		for column, cell := range cells {
			cells[column] = cmp.Or(plainText(cell), "-")
		}
		_, _ = fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	_ = table.Flush()
	if len(omitted) > 0 {
		fmt.Fprintf(&text, "and %d more: %s\n", len(omitted), countByStatus(rows, omitted))
	}
	return text.String()
}

// selectMostUrgent returns indexes. It prefers the earlier of equal rows, and keeps the order
// of those that are shown.
func selectMostUrgent(rows []tableRow, maxRows int) (shown, omitted []int) {
	order := make([]int, len(rows))
	for index := range order {
		order[index] = index
	}
	if maxRows <= 0 || maxRows > len(rows) {
		maxRows = len(rows)
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(rows[b].urgency, rows[a].urgency) })
	slices.Sort(order[:maxRows])
	return order[:maxRows], order[maxRows:]
}

func statusCells(app *ApplicationStatus) []string {
	status, report := string(app.Summary.Value), app.Workload.Report
	if app.Workload.Paused {
		status += ", paused"
	}
	// An earlier run's units and endpoints may have gone with it.
	if report.Stale || app.Firewall.Report.Stale {
		return []string{app.Ref.Name, status, fmt.Sprintf("?/%d", app.Workload.Scale), "?", "", "", app.Summary.Message}
	}
	restarts, last := restartsOf(report.Units)
	return []string{
		app.Ref.Name, status, readyText(app.Workload), strconv.Itoa(restarts), exitText(last), endpointsText(app.Firewall.Report), app.Summary.Message,
	}
}

func readyText(w state.Workload) string {
	if w.Spec != nil && w.Spec.Job {
		return "job"
	}
	ready := 0
	for _, unit := range w.Report.Units {
		if unit.Status.Value == state.StatusRunning {
			ready++
		}
	}
	return fmt.Sprintf("%d/%d", ready, w.Scale)
}

// restartsOf returns the restarts of all the units, and the latest of their exits.
func restartsOf(units []state.Unit) (restarts int, last state.Exit) {
	for _, unit := range units {
		restarts += unit.Restarts
		if unit.LastExit != (state.Exit{}) && !unit.LastExit.Time.Before(last.Time) {
			last = unit.LastExit
		}
	}
	return restarts, last
}

// exitText clips the cause, since one wide cell would widen every row.
func exitText(exit state.Exit) string {
	const maxCause = 32
	text := exit.Cause
	if runes := []rune(text); len(runes) > maxCause {
		text = string(runes[:maxCause-3]) + "..."
	}
	if exit.Time.IsZero() {
		return text
	}
	switch age := max(0, time.Since(exit.Time)); {
	case age < 2*time.Minute:
		return fmt.Sprintf("%s, %ds ago", text, age/time.Second)
	case age < 2*time.Hour:
		return fmt.Sprintf("%s, %dm ago", text, age/time.Minute)
	case age < 48*time.Hour:
		return fmt.Sprintf("%s, %dh ago", text, age/time.Hour)
	default:
		return fmt.Sprintf("%s, %dd ago", text, age/(24*time.Hour))
	}
}

func endpointsText(report state.FirewallReport) string {
	const maxEndpoints = 2
	var words []string
	for i, endpoint := range report.Endpoints {
		if i == maxEndpoints {
			words = append(words, fmt.Sprintf("+%d", len(report.Endpoints)-i))
			break
		}
		words = append(words, endpoint.String())
	}
	return strings.Join(words, " ")
}

func countByStatus(rows []tableRow, indexes []int) string {
	counts := map[state.StatusValue]int{}
	for _, index := range indexes {
		counts[rows[index].status]++
	}
	var parts []string
	for _, status := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%d %s", counts[status], plainText(string(status))))
	}
	return strings.Join(parts, ", ")
}

// plainText keeps a cloud's words from breaking the table, or driving the terminal.
func plainText(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsGraphic(r) {
			return ' '
		}
		return r
	}, text)
}
