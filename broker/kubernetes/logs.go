package kubernetes

import (
	"context"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/logs"
	"github.com/chandler-go/chandler/state"
)

// MaxFollowedPods is the most pods that one call of [Broker.Logs] follows: 50.
const MaxFollowedPods = logs.MaxFollowedPods

// Logs implements broker.LogReader, and needs the permission to get pods/log. A line's Unit
// is its pod's name. A log is deleted with its pod, and a tail is of the current run.
//
// Pods are read one after another, and a failure of one does not stop the rest from being read.
// Following is NotSupported once there are more than [MaxFollowedPods].
func (b *Broker) Logs(ctx context.Context, app state.Ref, options broker.LogOptions, each func(broker.LogLine) error) error {
	return logs.Reader{Workloads: b.workloads, Pods: b.pods}.Read(ctx, app, options, each)
}
