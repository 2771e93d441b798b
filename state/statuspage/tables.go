package statuspage

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/introspect"
)

// Tables returns the tables "Applications", "Units", "Storage", "Resources" and "Holds".
// The page omits those that have no rows.
func (s Snapshot) Tables() []introspect.Table {
	return []introspect.Table{s.buildApplicationTable(), s.buildUnitTable(), s.buildStorageTable(), s.buildResourceTable(), s.buildHoldTable()}
}

func addRow(table *introspect.Table, level introspect.Level, cells ...string) {
	table.Rows = append(table.Rows, introspect.Row{Level: level, Cells: cells})
}

func (s Snapshot) buildApplicationTable() introspect.Table {
	table := introspect.Table{Title: "Applications", Columns: []string{"Application", "Status", "Units running", "Restarts", "Endpoints", "Message"}}
	for _, name := range slices.Sorted(maps.Keys(s.Applications)) {
		app := s.Applications[name]
		var runningCount, restartCount int
		for _, unit := range app.Units {
			if unit.Status == state.StatusRunning {
				runningCount++
			}
			restartCount += unit.Restarts
		}
		running, restarts := fmt.Sprintf("%d of %d", runningCount, app.Scale), strconv.Itoa(restartCount)
		switch {
		case app.Stale:
			running, restarts = fmt.Sprintf("? of %d", app.Scale), "?"
		case app.Job:
			running = fmt.Sprintf("%d (a job)", runningCount)
		}
		level, status := app.Level(), string(app.Status)
		if app.Paused {
			// The higher level keeps the row visible in a long table.
			level, status = max(level, introspect.Pending), status+", paused"
		}
		addRow(&table, level, name, status, running, restarts, strings.Join(app.Endpoints, " "), app.Message)
	}
	return table
}

func (s Snapshot) buildUnitTable() introspect.Table {
	table := introspect.Table{Title: "Units", Columns: []string{"Unit", "Status", "Address", "Restarts", "Last exit", "Message"}}
	for _, name := range slices.Sorted(maps.Keys(s.Applications)) {
		app := s.Applications[name]
		for _, unit := range app.Units {
			addRow(&table, unit.Level(), unit.ID, string(unit.Status), unit.Address, strconv.Itoa(unit.Restarts), formatExit(unit.LastExit), unit.Message)
		}
		if operator := app.Operator; operator.Status != "" && operator.Status != state.StatusTerminated {
			addRow(&table, operator.Level(), name+" operator", string(operator.Status), "", "", "", operator.Message)
		}
	}
	return table
}

func formatExit(exit state.Exit) string {
	if exit.Time.IsZero() {
		return exit.Cause
	}
	return fmt.Sprintf("%s, %v ago", exit.Cause, max(0, time.Since(exit.Time)).Truncate(time.Second))
}

func (s Snapshot) buildStorageTable() introspect.Table {
	table := introspect.Table{Title: "Storage", Columns: []string{"Filesystem", "Status", "Provider", "Size", "Path or message"}}
	for _, f := range s.Filesystems {
		size := f.Size.String()
		if f.GrowTo > 0 {
			size += ", to grow to " + f.GrowTo.String()
		}
		addRow(&table, f.Level(), f.Name, string(f.Status), f.Provider, size, strings.TrimSpace(f.Path+" "+f.Message))
	}
	return table
}
