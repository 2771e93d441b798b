package kubernetes

import (
	"bytes"
	"cmp"
	jsonv1 "encoding/json"
	"encoding/json/v2"
	stderrors "errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/podinfo"
	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
)

// PodPatches holds strategic merge patches of pod templates. Its method [PodPatches.Apply]
// is a Config.PodTemplate. The zero value has no patches.
type PodPatches struct {
	// byKey has each patch as JSON.
	byKey map[string][]byte
}

const operatorKeySuffix = "/" + kube.ComponentOperator

// ParsePodPatches reads a YAML or JSON mapping. The key NAME has the patch for the units of
// that application, and NAME/operator the patch for its operator. A patch has the fields of a
// pod template, metadata and spec, and the program's container is named "main":
//
//	web:
//	  spec:
//	    serviceAccountName: web
//	    containers:
//	      - name: main
//	        envFrom: [{secretRef: {name: payments}}]
//
// The error is NotValid for an unknown field, a value of the wrong type, or a patch that
// leaves a container without an image.
func ParsePodPatches(data []byte) (PodPatches, error) {
	document, err := decodePatchDocument(data)
	if err != nil {
		return PodPatches{}, invalid.Errorf("must map each application's name to a patch: %s", strings.Join(strings.Fields(err.Error()), " "))
	}
	patches := PodPatches{byKey: map[string][]byte{}}
	for _, key := range slices.Sorted(maps.Keys(document)) {
		patch, err := encodePodPatch(key, document[key])
		if err != nil {
			return PodPatches{}, invalid.Errorf("%.80q: %v", key, err)
		}
		patches.byKey[key] = patch
	}
	return patches, nil
}

func decodePatchDocument(data []byte) (document map[string]map[string]any, _ error) {
	var root yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	if err := decoder.Decode(&root); stderrors.Is(err, io.EOF) {
		// A truncated file must not remove every patch.
		return nil, stderrors.New("the input is empty; write {} for no patches")
	} else if err != nil {
		return nil, err
	}
	for {
		var extra any
		if err := decoder.Decode(&extra); stderrors.Is(err, io.EOF) {
			break
		} else if err != nil || extra != nil {
			return nil, stderrors.New("all patches must be in one YAML document")
		}
	}
	retagTimestamps(&root)
	err := root.Decode(&document)
	return document, err
}

// retagTimestamps makes each unquoted date a string, which would otherwise be reformatted.
func retagTimestamps(node *yaml.Node) {
	if node.Kind == yaml.ScalarNode && node.ShortTag() == "!!timestamp" {
		node.Tag = "!!str"
	}
	for _, child := range node.Content {
		retagTimestamps(child)
	}
}

// encodePodPatch validates a patch by applying it to a minimal pod.
func encodePodPatch(key string, fields map[string]any) ([]byte, error) {
	if err := state.ValidateApplicationName(strings.TrimSuffix(key, operatorKeySuffix)); err != nil {
		return nil, err
	}
	patch, err := json.Marshal(fields)
	if err != nil {
		return nil, err
	}
	sample := podOf("sample", state.Spec{Image: "sample"})
	return patch, applyPodPatch(&sample, patch)
}

// ListApplications returns the sorted names of the applications that have a patch.
func (p PodPatches) ListApplications() []string {
	var names []string
	for key := range p.byKey {
		names = append(names, strings.TrimSuffix(key, operatorKeySuffix))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Apply patches template, which is that of a unit of app or of its operator.
func (p PodPatches) Apply(app state.Ref, template *corev1.PodTemplateSpec) error {
	key := app.Name
	if template.Labels[kube.LabelComponent] == kube.ComponentOperator {
		key += operatorKeySuffix
	}
	if patch, found := p.byKey[key]; found {
		return applyPodPatch(template, patch)
	}
	return nil
}

func applyPodPatch(template *corev1.PodTemplateSpec, patch []byte) error {
	original, err := jsonv1.Marshal(template)
	if err != nil {
		return err
	}
	merged, err := strategicpatch.StrategicMergePatch(original, patch, template)
	if err != nil {
		return err
	}
	var patched corev1.PodTemplateSpec
	if err := json.Unmarshal(merged, &patched, json.RejectUnknownMembers(true)); err != nil {
		return describeDecodingError(err)
	}
	for _, container := range slices.Concat(patched.Spec.InitContainers, patched.Spec.Containers) {
		if container.Image == "" {
			return fmt.Errorf("container %q has no image; the program's container is named %q", container.Name, podinfo.MainContainer)
		}
	}
	// A merge puts new containers first, and kubectl defaults to the first container.
	if i := slices.IndexFunc(patched.Spec.Containers, func(c corev1.Container) bool { return c.Name == podinfo.MainContainer }); i > 0 {
		main := patched.Spec.Containers[i]
		patched.Spec.Containers = slices.Insert(slices.Delete(patched.Spec.Containers, i, i+1), 0, main)
	}
	*template = patched
	return validatePod(template)
}

// describeDecodingError names the field by its path in the pod template.
func describeDecodingError(err error) error {
	semantic, isSemantic := stderrors.AsType[*json.SemanticError](err)
	if !isSemantic {
		return err
	}
	path := strings.Join(slices.Collect(semantic.JSONPointer.Tokens()), ".")
	if stderrors.Is(err, json.ErrUnknownName) {
		return fmt.Errorf("%s: a pod template has no such field", path)
	}
	return fmt.Errorf("%s: %w", path, cmp.Or(semantic.Err, fmt.Errorf("must be of type %v, and is a JSON %v", semantic.GoType, semantic.JSONKind)))
}
