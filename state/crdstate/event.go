package crdstate

import (
	"cmp"
	"context"
	"fmt"
	"hash/fnv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/chandler-go/chandler/state"
)

// eventTimeout bounds the time that an Event adds to a report.
var eventTimeout = 5 * time.Second

// recordEvent records status as an Event of the object. The same status is recorded once for
// each resourceVersion. A failure is logged, and fails no report.
func (s *State[S, O]) recordEvent(ctx context.Context, object *snapshot, status state.Status) {
	eventType := "Normal"
	if status.Value == state.StatusError || status.Value == state.StatusBlocked {
		eventType = "Warning"
	}
	digest := fnv.New64a()
	fmt.Fprint(digest, object.resourceVersion, " ", status)
	now := time.Now().UTC().Format(time.RFC3339)
	event := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "v1", "kind": "Event",
		"metadata": map[string]any{"name": fmt.Sprintf("%s.%x", object.uid, digest.Sum64())},
		"involvedObject": map[string]any{
			"apiVersion": s.config.Resource.GroupVersion().String(), "kind": object.kind,
			"namespace": object.name.Namespace, "name": object.name.Name, "uid": string(object.uid),
		},
		"type": eventType, "reason": formatReason(status.Value), "message": cmp.Or(status.Message, string(status.Value)),
		"source": map[string]any{"component": fieldManager}, "firstTimestamp": now, "lastTimestamp": now, "count": int64(1),
	}}

	// The server accepts the Events of a cluster-scoped object only in the default namespace.
	events := s.config.newCollection(eventsResource, cmp.Or(object.name.Namespace, metav1.NamespaceDefault))
	requestCtx, cancel := context.WithTimeout(ctx, eventTimeout)
	defer cancel()
	_, err := events.Create(requestCtx, event, metav1.CreateOptions{FieldManager: fieldManager, FieldValidation: metav1.FieldValidationIgnore})
	switch {
	case err == nil:
		s.eventsFailing.Store(false)
	case ctx.Err() != nil, apierrors.IsAlreadyExists(err), apierrors.HasStatusCause(err, "NamespaceTerminating"):
	case !s.eventsFailing.Swap(true):
		s.config.getLogger(ctx).WarnContext(ctx, "cannot record Events", "error", events.explainError("create", "", err))
	}
}
