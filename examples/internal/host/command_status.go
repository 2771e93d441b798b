package host

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/chandler-go/chandler/examples/internal/host/console"
	"github.com/chandler-go/chandler/examples/internal/login"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker/backoff"
)

// StatusRowLimit is how many applications, and how many resources, the status command shows without -all.
const StatusRowLimit = 50

// onStatus fails only if it cannot read State, or was asked to wait and the time has run out.
func (h *host) onStatus(ctx context.Context, request login.Request, output io.Writer) error {
	for deadline := time.Now().Add(request.Wait); ; {
		startTime := time.Now()
		status, err := h.readStatus(ctx)
		if err == nil && status.describeUnmet() == "" || !startTime.Before(deadline) {
			if err != nil {
				return err
			}
			return writeStatus(output, status, request)
		}
		// A read costs more for a larger model, so reads are spaced by their cost.
		if !backoff.Sleep(ctx, min(max(pollInterval/2, 4*time.Since(startTime)), time.Until(deadline))) {
			return context.Cause(ctx)
		}
	}
}

// describeUnmet returns why "status -wait" cannot succeed yet, or "" once it can.
func (s Status) describeUnmet() string {
	if s.ModelError != "" {
		return "the model file is not in force: " + s.ModelError
	}
	return s.NotConverged
}

func writeStatus(output io.Writer, status Status, request login.Request) error {
	apps, rows := status.Records, StatusRowLimit
	if request.All {
		rows = 0
	}
	text := store.StatusTable(apps, rows) + "\n"
	if len(status.ResourceRecords) > 0 {
		text += store.ResourceTable(status.ResourceRecords, rows) + "\n"
	}
	if rows > 0 && len(apps) > rows {
		text += "-all shows every application\n"
	}
	if rows > 0 && len(status.ResourceRecords) > rows {
		text += "-all shows every resource\n"
	}
	if !status.Leader {
		text += "this replica follows " + console.ToOneLine(cmp.Or(status.LeaderName, "no leader")) + "\n"
	}
	if status.ModelNotice != "" {
		text += "model file: " + status.ModelNotice + "\n"
	}
	switch reason := status.describeUnmet(); {
	case reason == "":
		text += fmt.Sprintf("model %q has converged\n", status.Model)
	case request.Wait == 0:
		text += fmt.Sprintf("model %q has not converged: %s\n", status.Model, console.ToOneLine(reason))
	default:
		_, err := io.WriteString(output, text)
		return cmp.Or(err, fmt.Errorf("model %q has not converged in time: %s", status.Model, reason))
	}
	_, err := io.WriteString(output, text)
	return err
}
