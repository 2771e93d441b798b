package crdstate

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/juju/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
)

// Report writes the report's secrets to the object's Secret, and the rest to its status. It
// records a change of status as an Event, and writes nothing if the object has the report.
// It fails with NotFound if the object has gone, and with NotValid if the cluster cannot store
// Observed or SecretEnv.
func (s *State[S, O]) Report(ctx context.Context, ref state.Ref, report state.Report[O]) error {
	encoded, err := encodeReport(s.layout, report)
	if err != nil {
		return err
	}
	var (
		previous *snapshot
		digest   uint64
	)
	err = s.updateObject(ctx, ref, func(base *snapshot) (err error) {
		previous = base
		digest, err = s.writeReport(ctx, base, encoded)
		return err
	})
	if err != nil {
		if previous != nil && (errors.Is(err, errors.NotValid) || errors.Is(err, errors.NotSupported) || errors.Is(err, errors.Forbidden)) {
			// The status may be unable to show this failure.
			s.recordEvent(ctx, previous, state.Status{Value: state.StatusError, Message: err.Error()}.Clean())
		}
		return err
	}

	if report.Stale {
		digest = 0
	}
	s.entries.updateEntry(previous.uid, func(e *entry) { e.confirmedDigest = digest })
	if before, next := getStatus(previous.status), report.Status; next.Value != "" && (next.Value != before.Value || next.Message != before.Message) {
		s.recordEvent(ctx, previous, next)
	}
	return nil
}

// writeReport returns the digest of what is stored.
func (s *State[S, O]) writeReport(ctx context.Context, base *snapshot, report *encodedReport) (digest uint64, err error) {
	var secretVersion string
	if report.hasSecrets || base.hasSecretName() {
		if base, secretVersion, err = s.writeOwnedSecret(ctx, base, report); err != nil {
			return 0, err
		}
	}
	switch status := report.mergeStatus(base.status); {
	case !reflect.DeepEqual(removeNulls(status), removeNulls(base.status)):
		if base, err = s.writeStatus(ctx, base, status, nil); err != nil {
			return 0, err
		}
	case base.cached:
		return 0, errNeedsRead
	}
	return s.digestReport(base, secretVersion), nil
}

// removeNulls returns a copy of a JSON value without the null fields, as the server stores it.
func removeNulls(value any) any {
	switch value := value.(type) {
	case map[string]any:
		object := map[string]any{}
		for name, field := range value {
			setField(object, name, removeNulls(field), field != nil)
		}
		return object
	case []any:
		array := make([]any, len(value))
		for i, element := range value {
			array[i] = removeNulls(element)
		}
		return array
	}
	return value
}

var dryRun = []string{metav1.DryRunAll}

// writeStatus replaces the status of base, and refuses one of which the schema would prune a
// part. dryRunStages is nil, or dryRun.
func (s *State[S, O]) writeStatus(ctx context.Context, base *snapshot, status map[string]any, dryRunStages []string) (*snapshot, error) {
	objects := s.config.newCollection(s.config.Resource, base.name.Namespace)
	object, err := objects.patchField(ctx, base, "/status", status, metav1.PatchOptions{FieldValidation: metav1.FieldValidationStrict, DryRun: dryRunStages}, "status")
	if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
		// The error of strict validation quotes the whole object, with any secret in its spec.
		// A lenient dry run returns either the pruned status or an error that is safe to show.
		object, err = objects.patchField(ctx, base, "/status", status, metav1.PatchOptions{FieldValidation: metav1.FieldValidationIgnore, DryRun: dryRun}, "status")
		if err == nil {
			return nil, invalid.Errorf("the schema of the CRD %s prunes %s; declare that in the schema, or set x-kubernetes-preserve-unknown-fields",
				s.config.Resource.GroupResource(), strings.Join(listPrunedFields("status", status, object.Object["status"]), ", "))
		}
	}
	switch {
	case apierrors.IsNotFound(err):
		return nil, errors.WithType(fmt.Errorf(`the CRD %s has no status subresource; add "subresources: {status: {}}" to its version %s: %w`,
			s.config.Resource.GroupResource(), s.config.Resource.Version, err), errors.NotSupported)
	case err != nil:
		return nil, objects.explainError("patch", "status", err)
	case dryRunStages == nil:
		s.snapshots.putSnapshot(object)
	}
	return newSnapshot(object), nil
}

// listPrunedFields returns the paths of the fields that the JSON value sent has, and stored
// lacks. The server also removes a declared field that is null, so those come up only if
// there is no other.
func listPrunedFields(path string, sent, stored any) []string {
	if paths := listMissingFields(path, removeNulls(sent), stored); len(paths) > 0 {
		return paths
	}
	return listMissingFields(path, sent, stored)
}

func listMissingFields(path string, sent, stored any) (paths []string) {
	switch sent := sent.(type) {
	case map[string]any:
		storedObject, _ := stored.(map[string]any)
		for _, name := range slices.Sorted(maps.Keys(sent)) {
			if field, found := storedObject[name]; found {
				paths = append(paths, listMissingFields(path+"."+name, sent[name], field)...)
			} else {
				paths = append(paths, path+"."+name)
			}
		}
	case []any:
		storedArray, _ := stored.([]any)
		for i := range min(len(sent), len(storedArray)) {
			paths = append(paths, listMissingFields(fmt.Sprintf("%s[%d]", path, i), sent[i], storedArray[i])...)
		}
	}
	return paths
}
