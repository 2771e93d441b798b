package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"regexp"

	"github.com/juju/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
	"sigs.k8s.io/structured-merge-diff/v7/fieldpath"
)

// change updates an object that was just read, by server-side apply.
func (k *Kind[T]) change(ctx context.Context, have T, want Desired[T], fields Fields) (T, error) {
	have, err := k.ownByApply(ctx, have)
	if err != nil {
		return have, err
	}
	fields = runtime.DeepCopyJSON(fields)
	if want.Defaults != nil {
		if err := addDefaults(ctx, fields, have, want.Defaults); err != nil {
			return have, err
		}
	}
	changed, refusal := k.apply(ctx, have, fields)
	if !errors.Is(refusal, errors.NotValid) || len(invalidFields(refusal)) == 0 {
		return changed, refusal
	}
	if have, err = k.replaceConflicts(ctx, have, fields, refusal); err != nil {
		return have, err
	}
	if have, err = k.ownByApply(ctx, have); err != nil {
		return have, err
	}
	return k.apply(ctx, have, fields)
}

// ownByApply hands what we have set by other means to our apply. The two are
// different owners even under one name, so what a create set would otherwise stay
// for ever.
func (k *Kind[T]) ownByApply(ctx context.Context, have T) (T, error) {
	patch, err := csaupgrade.UpgradeManagedFieldsPatch(have, sets.New(Manager), Manager)
	if err != nil || patch == nil {
		return have, errors.Annotatef(err, "reading the managed fields of %s %q", k.Kind.Kind, have.GetName())
	}
	return k.Patch(ctx, have.GetName(), types.JSONPatchType, patch)
}

// notYAML matches the characters that JSON leaves bare, and that YAML refuses or
// takes for a line break. The server reads an apply patch as YAML.
var notYAML = regexp.MustCompile(`[\x{7f}-\x{9f}\x{feff}\x{fffe}\x{ffff}]`)

// apply carries the UID, without which it would bring back a deleted object.
func (k *Kind[T]) apply(ctx context.Context, have T, fields Fields) (T, error) {
	fields["metadata"].(Fields)["uid"] = string(have.GetUID())
	patch, err := json.Marshal(fields)
	if err != nil {
		return have, fmt.Errorf("encoding %s %q: %w", k.Kind.Kind, have.GetName(), err)
	}
	patch = notYAML.ReplaceAllFunc(patch, func(character []byte) []byte { return fmt.Appendf(nil, `\u%04x`, bytes.Runes(character)[0]) })
	return k.Patch(ctx, have.GetName(), types.ApplyPatchType, patch)
}

// GetForeignFields reads from the server which fields of an object other managers have set.
// The informer does not keep that. The set is empty if the object does not exist.
func (k *Kind[T]) GetForeignFields(ctx context.Context, name string) (*fieldpath.Set, error) {
	object, _, err := k.Get(ctx, name)
	if err != nil {
		return nil, err
	}
	_, others, err := managedFields(object)
	return others, err
}

// managedFields returns the fields that we have set, and those that others have.
func managedFields(object metav1.Object) (ours, others *fieldpath.Set, _ error) {
	ours, others = fieldpath.NewSet(), fieldpath.NewSet()
	for _, entry := range object.GetManagedFields() {
		data, err := json.Marshal(entry.FieldsV1)
		set := fieldpath.NewSet()
		if err == nil {
			err = set.FromJSON(bytes.NewReader(data))
		}
		if err != nil {
			return nil, nil, fmt.Errorf("reading the managed fields of %q: %w", object.GetName(), err)
		}
		if entry.Manager == Manager {
			ours = ours.Union(set)
		} else {
			others = others.Union(set)
		}
	}
	return ours, others, nil
}
