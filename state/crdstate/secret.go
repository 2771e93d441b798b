package crdstate

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"
)

// secret is a Kubernetes Secret. Its methods accept nil, which is one that does not exist.
type secret struct {
	object *unstructured.Unstructured
	data   map[string][]byte
}

// getSecret returns nil if the Secret does not exist.
func getSecret(ctx context.Context, secrets collection, name string) (*secret, error) {
	object, err := secrets.getObject(ctx, name)
	if object == nil || err != nil {
		return nil, err
	}
	encoded, _ := object.Object["data"].(map[string]any)
	data := make(map[string][]byte, len(encoded))
	for key, value := range encoded {
		text, _ := value.(string)
		if data[key], err = base64.StdEncoding.DecodeString(text); err != nil {
			return nil, fmt.Errorf("decoding key %q of the Secret %q: %w", key, name, err)
		}
	}
	return &secret{object, data}, nil
}

func (s *secret) getVersion() string {
	if s == nil {
		return ""
	}
	return s.object.GetResourceVersion()
}

func (s *secret) getData() map[string][]byte {
	if s == nil {
		return nil
	}
	return s.data
}

// getController returns the zero value if the Secret has no controller.
func (s *secret) getController() metav1.OwnerReference {
	if s != nil {
		if controller := metav1.GetControllerOfNoCopy(s.object); controller != nil {
			return *controller
		}
	}
	return metav1.OwnerReference{}
}

func (s *secret) isOwnedBy(object *snapshot) bool { return s.getController().UID == object.uid }

// getSecretCollection returns the Secrets that an object can use.
func (c *Config) getSecretCollection(object *snapshot) (collection, error) {
	namespace := cmp.Or(object.name.Namespace, c.SecretNamespace)
	if namespace == "" {
		return collection{}, errNoSecretNamespace
	}
	return c.newCollection(secretsResource, namespace), nil
}

// getSecretScope returns the namespace that has the Secrets of all objects like this one, or
// the empty string for all namespaces.
func (c *Config) getSecretScope(object *snapshot) string {
	if object.name.Namespace == "" {
		return c.SecretNamespace
	}
	return c.Namespace
}

// getSecretName returns the name of the object's Secret: NAME-KIND, or UID-KIND if that is too long.
func (o *snapshot) getSecretName() string {
	suffix := "-" + strings.ToLower(o.kind)
	if len(o.name.Name)+len(suffix) > validation.DNS1123SubdomainMaxLength {
		return string(o.uid) + suffix
	}
	return o.name.Name + suffix
}

// hasSecretName reports whether the status says that the object may own a Secret.
func (o *snapshot) hasSecretName() bool { return o.status[secretNameField] == o.getSecretName() }
