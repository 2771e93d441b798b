package kube

import (
	"context"
	"encoding/json"
	"fmt"

	"k8s.io/apimachinery/pkg/types"
)

// Edit sets the field at a JSON pointer. A nil value clears it.
type Edit struct {
	Path  string
	Value any
}

// Edit sets fields of the very object that was seen, whoever owns them. With no
// edits it makes no request.
func (k *Kind[T]) Edit(ctx context.Context, object T, edits ...Edit) (T, error) {
	if len(edits) == 0 {
		return object, nil
	}
	// A resource version would clash with a controller's status writes.
	operations := []Fields{{"op": "test", "path": "/metadata/uid", "value": object.GetUID()}}
	for _, edit := range edits {
		operations = append(operations, Fields{"op": "add", "path": edit.Path, "value": edit.Value})
	}
	patch, err := json.Marshal(operations)
	if err != nil {
		return object, fmt.Errorf("encoding a patch of %s %q: %w", k.Kind.Kind, object.GetName(), err)
	}
	return k.Patch(ctx, object.GetName(), types.JSONPatchType, patch)
}
