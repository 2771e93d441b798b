package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v7/fieldpath"
)

// Default is a field that the server or admission fills in once, from other fields
// or from the cluster, and then leaves as it is. Each change sets it again, so that
// the object equals a fresh one, unless we ask for the field or someone else has
// set it. It is in no digest, and a difference in it is not drift.
type Default struct {
	Path fieldpath.Path
	// Value is what a fresh object has. Nil removes the field, and an empty string
	// has the server work it out again.
	Value *string
}

func addDefaults(ctx context.Context, fields Fields, have metav1.Object, list func(context.Context) ([]Default, error)) error {
	defaults, err := list(ctx)
	if err != nil {
		return err
	}
	_, others, err := managedFields(have)
	if err != nil {
		return err
	}
	for _, d := range defaults {
		last := len(d.Path) - 1
		path, _ := resolve(fields, d.Path[:last])
		parent, name := path.in(fields).(Fields), *d.Path[last].FieldName
		if _, asked := parent[name]; asked || others.Has(d.Path) {
			continue
		}
		if parent[name] = nil; d.Value != nil {
			parent[name] = *d.Value
		}
	}
	return nil
}

// PodDefaults is the [Desired] Defaults of an object with a pod template. A pull
// policy follows from its image's tag, and serviceAccount is an old name for
// serviceAccountName, which would bring that back once it was dropped.
func PodDefaults(pod corev1.PodSpec) func(context.Context) ([]Default, error) {
	return func(context.Context) (defaults []Default, _ error) {
		add := func(path ...any) {
			defaults = append(defaults, Default{fieldpath.MakePathOrDie(append([]any{"spec", "template", "spec"}, path...)...), new("")})
		}
		add("serviceAccount")
		for list, containers := range map[string][]corev1.Container{"containers": pod.Containers, "initContainers": pod.InitContainers} {
			for _, container := range containers {
				add(list, fieldpath.KeyByFields("name", container.Name), "imagePullPolicy")
			}
		}
		for _, volume := range pod.Volumes {
			if volume.Image != nil {
				add("volumes", fieldpath.KeyByFields("name", volume.Name), "image", "pullPolicy")
			}
		}
		return defaults, nil
	}
}

// Preview returns what a create would store, after defaults and admission, and
// stores nothing.
func (k *Kind[T]) Preview(ctx context.Context, object T) (T, error) {
	made, options := k.empty(), &metav1.CreateOptions{FieldManager: Manager, DryRun: []string{metav1.DryRunAll}}
	err := k.request(k.client.Post(), options).Body(object).Do(ctx).Into(made)
	return made, k.explain("create", object.GetName(), err)
}
