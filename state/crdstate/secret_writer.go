package crdstate

import (
	"bytes"
	"context"
	"encoding/base64"
	"maps"
	"strings"

	"github.com/juju/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/chandler-go/chandler/internal/invalid"
)

// writeOwnedSecret is the first half of a report that has secrets, or whose object has a Secret.
// It returns the object as it is afterwards, and the Secret's resourceVersion.
func (s *State[S, O]) writeOwnedSecret(ctx context.Context, base *snapshot, report *encodedReport) (_ *snapshot, version string, _ error) {
	secrets, err := s.config.getSecretCollection(base)
	if err != nil {
		return nil, "", errors.WithType(err, errors.NotValid)
	}
	existing, err := getSecret(ctx, secrets, base.getSecretName())
	if err != nil {
		return nil, "", markRefusal(err)
	}
	owned := existing.isOwnedBy(base)
	switch {
	case owned && base.hasSecretName() && maps.EqualFunc(existing.data, report.mergeSecretData(existing.data), bytes.Equal):
		return base, existing.getVersion(), nil
	case !owned && !report.hasSecrets:
		return base, "", nil
	case !owned && existing != nil && !s.isPredecessor(existing.getController(), base):
		return nil, "", invalid.Errorf("the Secret %q exists and %s %q does not own it; delete that Secret, or rename the %[2]s",
			base.getSecretName(), base.kind, base.name.Name)
	}

	if base, err = s.prepareStatus(ctx, base, report); err != nil {
		return nil, "", err
	}
	ref, key := s.makeRef(base.name, base.uid), types.NamespacedName{Namespace: secrets.namespace, Name: base.getSecretName()}
	s.dependencies.addDependency(ref, key, s.config.getSecretScope(base), true)
	var written *unstructured.Unstructured
	if owned {
		setSecretData(existing.object, report.mergeSecretData(existing.data))
		written, err = secrets.Update(ctx, existing.object, metav1.UpdateOptions{FieldManager: fieldManager})
		err = secrets.explainError("update", "", err)
	} else {
		written, err = s.createSecret(ctx, secrets, base, existing, report.secretData)
	}
	if err != nil {
		return nil, "", markRefusal(err)
	}
	s.dependencies.setVersion(ref, key, written.GetResourceVersion())
	return base, written.GetResourceVersion(), nil
}

// prepareStatus precedes each write of the Secret. Its dry run proves that the object still
// exists and that the status will be accepted. It then records the Secret's name, since Get
// reads only a Secret that the status names.
func (s *State[S, O]) prepareStatus(ctx context.Context, base *snapshot, report *encodedReport) (*snapshot, error) {
	status := cloneStatus(base.status)
	status[secretNameField] = base.getSecretName()
	if _, err := s.writeStatus(ctx, base, report.mergeStatus(status), dryRun); err != nil || base.hasSecretName() {
		return base, err
	}
	return s.writeStatus(ctx, base, status, nil)
}

// isPredecessor reports whether owner is an earlier object of the same name, whose Secret
// the garbage collector has yet to delete.
func (s *State[S, O]) isPredecessor(owner metav1.OwnerReference, object *snapshot) bool {
	group, _, _ := strings.Cut(owner.APIVersion, "/")
	return group == s.config.Resource.Group && owner.Kind == object.kind && owner.Name == object.name.Name
}

// createSecret creates the Secret of owner. It first deletes obsolete, unless that is nil.
func (s *State[S, O]) createSecret(ctx context.Context, secrets collection, owner *snapshot, obsolete *secret, data map[string][]byte) (*unstructured.Unstructured, error) {
	if obsolete != nil {
		err := secrets.Delete(ctx, obsolete.object.GetName(), *metav1.NewPreconditionDeleteOptions(string(obsolete.object.GetUID())))
		if err != nil && !apierrors.IsNotFound(err) {
			return nil, secrets.explainError("delete", "", err)
		}
	}
	object := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "Secret"}}
	object.SetName(owner.getSecretName())
	object.SetOwnerReferences([]metav1.OwnerReference{{
		APIVersion: s.config.Resource.GroupVersion().String(), Kind: owner.kind, Name: owner.name.Name, UID: owner.uid, Controller: new(true),
	}})
	setSecretData(object, data)
	created, err := secrets.Create(ctx, object, metav1.CreateOptions{FieldManager: fieldManager})
	return created, secrets.explainError("create", "", err)
}

func setSecretData(object *unstructured.Unstructured, data map[string][]byte) {
	encoded := make(map[string]any, len(data))
	for key, value := range data {
		encoded[key] = base64.StdEncoding.EncodeToString(value)
	}
	object.Object["data"] = encoded
}

// markRefusal makes a Forbidden error NotValid too. The provisioner then reports it without the
// new secrets, so that it shows in the status.
func markRefusal(err error) error {
	if errors.Is(err, errors.Forbidden) {
		return errors.WithType(err, errors.NotValid)
	}
	return err
}
