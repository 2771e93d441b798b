package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/juju/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/structured-merge-diff/v7/fieldpath"
)

// This file deals with an edit that cannot stand beside our fields, such as a port
// that was renumbered and kept its name, or a probe with another kind of handler.
//
// An apply cannot remove another manager's field, and its errors count list entries
// in an object that we never see. So the merge is repeated here. Dry runs then show
// which field is at fault, and one write removes that and sets ours, or does neither.

// replaceConflicts returns refusal, and writes nothing, if no edit is its cause.
func (k *Kind[T]) replaceConflicts(ctx context.Context, have T, want Fields, refusal error) (T, error) {
	object, err := k.merge(ctx, have, want)
	if err != nil {
		return have, err
	}
	invalid, err := k.check(ctx, have.GetName(), object)
	for err == nil && len(invalid) > 0 {
		before := len(invalid)
		if object, invalid, err = k.dropOne(ctx, have.GetName(), object, want, invalid); err == nil && len(invalid) == before {
			err = refusal
		}
	}
	if err != nil {
		return have, err
	}
	return k.Patch(ctx, have.GetName(), types.JSONPatchType, replacement(object))
}

// dropOne removes the first suspect without which there are fewer invalid fields.
func (k *Kind[T]) dropOne(ctx context.Context, name string, object, want Fields, invalid []path) (Fields, []path, error) {
	for _, suspect := range suspects(object, want, invalid) {
		trial := suspect.without(object).(Fields)
		if left, err := k.check(ctx, name, trial); err != nil || len(left) < len(invalid) {
			return trial, left, err
		}
	}
	return object, invalid, nil
}

// merge returns the object as an apply would leave it. It reads JSON, which keeps
// the fields that our types are too old for.
func (k *Kind[T]) merge(ctx context.Context, have T, want Fields) (Fields, error) {
	data, err := k.request(k.client.Get(), &metav1.GetOptions{}).Name(have.GetName()).SetHeader("Accept", runtime.ContentTypeJSON).DoRaw(ctx)
	if err != nil {
		return nil, k.explain("get", have.GetName(), err)
	}
	var live unstructured.Unstructured
	if err := live.UnmarshalJSON(data); err != nil {
		return nil, fmt.Errorf("reading %s %q: %w", k.Kind.Kind, have.GetName(), err)
	}
	ours, others, err := managedFields(&live)
	if err != nil {
		return nil, err
	}
	object := live.Object
	ours.Difference(others).Iterate(func(field fieldpath.Path) {
		_, wanted := resolve(want, field)
		if dropped, found := resolve(object, field); found && !wanted && !hasBelow(others, field) {
			object = dropped.without(object).(Fields)
		}
	})
	return overlay("", object, want).(Fields), nil
}

func hasBelow(set *fieldpath.Set, field fieldpath.Path) bool {
	for _, element := range field {
		set = set.WithPrefix(element)
	}
	return !set.Empty()
}

// overlay sets what want has in the named field, and may change have.
func overlay(name string, have, want any) any {
	fields, isObject := have.(Fields)
	list, isList := have.([]any)
	switch want := want.(type) {
	case Fields:
		if isObject {
			for name, value := range want {
				fields[name] = overlay(name, fields[name], value)
			}
			return fields
		}
	case []any:
		if isList && listKeys[name] != nil {
			for _, entry := range want {
				if i := twinOf(name, list, entry); i >= 0 {
					list[i] = overlay("", list[i], entry)
				} else {
					list = append(list, entry)
				}
			}
			return list
		}
	}
	return want
}

// suspects returns what we did not ask for at or beside the invalid fields, nearest
// first. Of two fields that exclude each other, the server may name either, and the
// other is then its sibling or in a sibling entry of its list.
func suspects(object, want Fields, invalid []path) (nearest []path) {
	added := additions(nil, object, want)
	for up := range 3 {
		for _, field := range invalid {
			if len(field) <= up || field[0] == "metadata" {
				continue
			}
			scope := field[:len(field)-up]
			for _, addition := range added {
				switch {
				case startsWith(scope, addition) && scope.in(object) != nil:
					// A part of it may be enough.
					nearest = appendNew(nearest, append(additions(scope, scope.in(object), Fields{}), scope)...)
				case startsWith(addition, scope):
					nearest = appendNew(nearest, addition)
				}
			}
		}
	}
	return nearest
}

func startsWith(p, prefix path) bool {
	return len(p) >= len(prefix) && slices.Equal(p[:len(prefix)], prefix)
}

func appendNew(paths []path, more ...path) []path {
	for _, p := range more {
		if !slices.ContainsFunc(paths, func(other path) bool { return slices.Equal(other, p) }) {
			paths = append(paths, p)
		}
	}
	return paths
}

// additions returns the fields and list entries that have has and want lacks.
func additions(at path, have, want any) (added []path) {
	if want == nil {
		return []path{at}
	}
	switch have := have.(type) {
	case Fields:
		for _, name := range slices.Sorted(maps.Keys(have)) {
			added = append(added, additions(at.then(name), have[name], path{name}.in(want))...)
		}
	case []any:
		name := at[len(at)-1]
		if wanted, _ := want.([]any); listKeys[name] != nil {
			for i, entry := range have {
				twin := path{strconv.Itoa(twinOf(name, wanted, entry))}.in(wanted)
				added = append(added, additions(at.then(strconv.Itoa(i)), entry, twin)...)
			}
		}
	}
	return added
}

// check returns the fields that the server would find invalid. Any other refusal,
// such as a policy's, is its error.
func (k *Kind[T]) check(ctx context.Context, name string, object Fields) ([]path, error) {
	options := &metav1.PatchOptions{FieldManager: Manager, DryRun: []string{metav1.DryRunAll}}
	err := k.explain("patch", name, k.request(k.client.Patch(types.JSONPatchType), options).Name(name).Body(replacement(object)).Do(ctx).Error())
	if invalid := invalidFields(err); len(invalid) > 0 && !overtaken(err) {
		return invalid, nil
	}
	return nil, err
}

// replacement is a JSON patch that replaces the very version that was read. A
// host has permission to patch, and not to update.
func replacement(object Fields) []byte {
	var patch []Fields
	for name, value := range object {
		patch = append(patch, Fields{"op": "add", "path": "/" + name, "value": value})
	}
	data, _ := json.Marshal(patch) // It was decoded from JSON.
	return data
}

// invalidFields returns the fields that an error of the server's validation names.
func invalidFields(err error) (fields []path) {
	var status apierrors.APIStatus
	if apierrors.IsInvalid(err) && errors.As(err, &status) && status.Status().Details != nil {
		for _, cause := range status.Status().Details.Causes {
			if cause.Field != "" {
				fields = append(fields, parsePath(cause.Field))
			}
		}
	}
	return fields
}
