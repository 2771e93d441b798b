package host

import (
	"context"
	"fmt"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/introspect"
)

// buildTables returns what the host adds to the page of its workers.
func (h *host) buildTables(ctx context.Context) ([]introspect.Table, error) {
	status, err := h.readStatus(ctx)
	if err != nil {
		return nil, err
	}
	return append([]introspect.Table{buildModelTable(status)}, status.Tables()...), nil
}

func addRow(table *introspect.Table, level introspect.Level, cells ...string) {
	table.Rows = append(table.Rows, introspect.Row{Level: level, Cells: cells})
}

func buildModelTable(status Status) introspect.Table {
	table := introspect.Table{Title: "Model", Columns: []string{"Part", "Status", "Message"}}
	switch {
	case status.Converged:
		addRow(&table, introspect.Fine, "model", "converged", "")
	case status.NotReady != "":
		addRow(&table, introspect.Pending, "model", "not converged", "Not ready: "+status.NotReady)
	default:
		addRow(&table, introspect.Pending, "model", "not converged", status.NotConverged)
	}
	if status.ModelError != "" {
		addRow(&table, introspect.Failing, "model file", "not applied; the last good model is kept", status.ModelError)
	}
	if status.ModelNotice != "" {
		addRow(&table, introspect.Pending, "model file", "not applied", status.ModelNotice)
	}
	if op := status.Operator; op != nil {
		level, message := op.Level(), op.Message
		if op.Status == state.StatusRunning {
			message = fmt.Sprintf("%s; logins: %d good, %d failed", op.describeLogin(), op.Logins, op.FailedLogins)
		}
		if !op.isLive() {
			level = max(level, introspect.Pending)
		}
		addRow(&table, level, "model operator", string(op.Status), message)
	}
	return table
}
