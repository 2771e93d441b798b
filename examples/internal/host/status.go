package host

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/examples/internal/host/datadir"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/statuspage"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker/introspect"
)

// Status is the body of /status.json. Its lists and maps are never null. After a start, each
// application and filesystem is waiting until its provisioner has confirmed it. Only the leader
// lists orphaned filesystems, and a replica that cannot read the database lists nothing.
type Status struct {
	Model string `json:"model"`
	// Leader says that this process runs the provisioners, as one with a state file
	// always does. LeaderName is the replica that does, if one is known.
	Leader     bool   `json:"leader"`
	LeaderName string `json:"leaderName,omitempty"`
	// Converged says that everything in the last good model is live, that every
	// removal is finished, that no edit of the model file is waiting, and that the
	// model's agent, if there is one, is running and authenticated.
	Converged bool `json:"converged"`
	// NotConverged is the first reason why Converged is false.
	NotConverged string `json:"notConverged,omitempty"`
	// NotReady is why some status is not known yet, as when the cloud has not
	// answered. It is empty once all are.
	NotReady string `json:"notReady"`
	// ModelError is why the model file is not applied, if it is not.
	ModelError string `json:"modelError"`
	// ModelNotice is why a replica has not applied a valid file.
	ModelNotice string `json:"modelNotice,omitempty"`
	statuspage.Snapshot
	// Operator is nil if the cloud runs no agent.
	Operator *Operator `json:"operator,omitempty"`

	// isUnknown says that State could not be read.
	isUnknown bool
}

type (
	// Application is the status of one application.
	Application = statuspage.Application
	// Condition is a status value and its message.
	Condition = statuspage.Condition
	// Filesystem is the status of one filesystem.
	Filesystem = statuspage.Filesystem
	// Unit is the status of one unit.
	Unit = statuspage.Unit
	// UnitFilesystem is a filesystem as the broker reports it for a unit.
	UnitFilesystem = statuspage.UnitFilesystem
)

// The statuses of a [Filesystem] that has no record.
const (
	StatusOrphaned = statuspage.StatusOrphaned
	StatusReleased = statuspage.StatusReleased
)

// listHiddenKinds returns the resource kinds in which the host only stores data.
func listHiddenKinds() []string { return append(datadir.StoredKinds(), storedLogin.Kind) }

// databaseTimeout is how long a status waits for a database that does not answer.
const databaseTimeout = 3 * time.Second

// getStatus succeeds on a replica that has lost its database, and then reports only that.
func (h *host) getStatus(ctx context.Context) (Status, error) {
	status, err := h.readWithTimeout(ctx, h.readStatus)
	if err != nil && h.Store.IsShared() && ctx.Err() == nil {
		status = h.newBaseStatus()
		status.NotReady, status.NotConverged, status.isUnknown = err.Error(), err.Error(), true
		return status, nil
	}
	return status, err
}

// newBaseStatus returns the part of the status that needs no read of State.
func (h *host) newBaseStatus() Status {
	status := Status{Model: h.Store.Model().Name, Leader: true, Applications: map[string]Application{}, Filesystems: []Filesystem{}}
	if h.Store.IsShared() {
		current := h.Store.Leadership()
		status.Leader, status.LeaderName = current.Self, current.Leader
	}
	return status
}

// readWithTimeout calls read, and bounds its wait for a database.
func (h *host) readWithTimeout[T any](ctx context.Context, read func(context.Context) (T, error)) (T, error) {
	if !h.Store.IsShared() {
		return read(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, databaseTimeout)
	defer cancel()
	result, err := read(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("%w: no answer in %v", store.ErrUnavailable, databaseTimeout)
	}
	return result, err
}

// readReadiness returns a status with NotReady and Operator. Its cost does not grow with the model.
func (h *host) readReadiness(ctx context.Context) (Status, error) {
	notReady := formatError(introspect.CheckReady(h.root.Report()))
	stale, err := h.statusReader.DescribeStale(ctx)
	if err != nil {
		return Status{}, err
	}
	status := h.newBaseStatus()
	if !status.Leader && status.LeaderName == "" {
		notReady = cmp.Or(notReady, "no replica leads")
	}
	if h.operator != nil {
		if status.Operator, err = h.operator.getStatus(ctx); err != nil {
			return Status{}, err
		}
		if status.Operator.stale {
			notReady = cmp.Or(notReady, status.Operator.Message)
		}
	}
	status.NotReady = cmp.Or(datadir.DescribeRollback(h.Store), notReady, stale)
	return status, nil
}

// readStatus returns the status, or the error of State.
func (h *host) readStatus(ctx context.Context) (Status, error) {
	// The snapshot is read last, so it is at least as new as the syncer's status and the readiness.
	model, isSearched := h.syncer.Status(), h.getInventory().Searched
	status, err := h.readReadiness(ctx)
	if err == nil {
		status.Snapshot, err = h.statusReader.Read(ctx)
	}
	if err != nil {
		return Status{}, err
	}
	var waitReason string
	if !model.Current {
		waitReason = "the model file has not been applied yet"
	} else if status.Leader && !isSearched {
		waitReason = "the providers have not listed their storage yet"
	}
	status.ModelError, status.ModelNotice = formatError(h.addRemedy(model.Err)), model.Notice
	status.NotConverged = cmp.Or(status.NotReady, waitReason, describeUnconverged(status.Records), status.Operator.describeWait())
	status.Converged = status.NotConverged == ""
	return status, nil
}

// describeUnconverged names the applications that are not yet live, or returns "".
func describeUnconverged(apps []store.ApplicationStatus) string {
	var names []string
	for _, app := range apps {
		if !app.Live() || app.Summary.Value != state.StatusActive {
			names = append(names, app.Ref.Name)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return state.WaitingFor(slices.Compact(names)).Message
}

func formatError(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
