package kubernetes

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
)

// This file gives each revision its own secret environment and files. Each is an immutable
// revision Secret, named by a digest of its data, so no edit reaches the pods of another revision.
//
// The digest is salted with the UID of an empty Secret that has the name without the digest.
// Only those who can read Secrets know that UID, so a name lets nobody else guess at the data.

// addRevisionSecret adds a revision Secret and its salt. The pod refers to both as baseName
// until nameRevisionSecret.
func (p *plan) addRevisionSecret(baseName string, data map[string][]byte) {
	meta := metav1.ObjectMeta{Name: baseName}
	p.secrets = append(p.secrets, &corev1.Secret{ObjectMeta: meta, Type: corev1.SecretTypeOpaque})
	p.revisionSecrets = append(p.revisionSecrets, &corev1.Secret{ObjectMeta: meta, Type: corev1.SecretTypeOpaque, Immutable: new(true), Data: data})
}

// nameRevisionSecret renames secret, and the references to it in the units' pod. An existing
// Secret with the same data keeps its name, so that the loss of the salt restarts no pod.
func (p *plan) nameRevisionSecret(secret *corev1.Secret, salt types.UID, existing []*corev1.Secret) error {
	digest, err := saltedDigest(string(salt), secret.Data)
	if err != nil {
		return err
	}
	baseName := secret.Name
	secret.Name = baseName + "-" + digest
	if i := slices.IndexFunc(existing, func(other *corev1.Secret) bool {
		return strings.HasPrefix(other.Name, baseName+"-") && maps.EqualFunc(other.Data, secret.Data, bytes.Equal)
	}); i >= 0 {
		secret.Name = existing[i].Name
	}
	for _, name := range listSecretReferences(&p.units.Spec) {
		if *name == baseName {
			*name = secret.Name
		}
	}
	return nil
}

// listSecretReferences includes the references that Config.PodTemplate may have added.
func listSecretReferences(pod *corev1.PodSpec) (names []*string) {
	for _, volume := range pod.Volumes {
		if volume.Secret != nil {
			names = append(names, &volume.Secret.SecretName)
		}
		if volume.Projected == nil {
			continue
		}
		for _, source := range volume.Projected.Sources {
			if source.Secret != nil {
				names = append(names, &source.Secret.Name)
			}
		}
	}
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		for _, variable := range container.Env {
			if variable.ValueFrom != nil && variable.ValueFrom.SecretKeyRef != nil {
				names = append(names, &variable.ValueFrom.SecretKeyRef.Name)
			}
		}
		for _, source := range container.EnvFrom {
			if source.SecretRef != nil {
				names = append(names, &source.SecretRef.Name)
			}
		}
	}
	return names
}

// listRevisionSecrets includes those of the stable revision.
func (p *plan) listRevisionSecrets() []*corev1.Secret {
	secrets := slices.Clone(p.revisionSecrets)
	if p.stable != nil {
		secrets = append(secrets, slices.DeleteFunc(slices.Clone(p.stable.revisionSecrets), func(secret *corev1.Secret) bool {
			return slices.Contains(namesOf(p.revisionSecrets), secret.Name)
		})...)
	}
	return secrets
}

// ensureUnitSecrets ensures the Secrets of p and of its stable revision, and gives both plans their digests.
func (b *Broker) ensureUnitSecrets(ctx context.Context, p *plan) error {
	if p.stable != nil {
		p.secrets = mergeSecrets(p.secrets, p.stable.secrets)
	}
	secretUIDs, err := b.ensureSecrets(ctx, p.owner, p.secrets)
	if err != nil {
		return err
	}
	existing := b.secrets.Owned(p.owner)
	if err := p.addDigests(secretUIDs, existing...); err != nil {
		return err
	}
	if p.stable != nil {
		if err := p.stable.addDigests(secretUIDs, existing...); err != nil {
			return err
		}
		if !b.isStableTemplateTested(p) {
			p.stable = nil
		}
	}
	for _, secret := range p.listRevisionSecrets() {
		if _, err := b.secrets.Ensure(ctx, kube.Desired[*corev1.Secret]{Owner: p.owner, Object: secret}); err != nil {
			return err
		}
	}
	return nil
}

// mergeSecrets adds the entries of the stable revision's mutable Secrets to the current ones.
//
// The pull Secret is mutable so that a new password restarts no pod. If both revisions have
// credentials for one registry it gets both, under keys that the kubelet treats as equal.
func mergeSecrets(current, stable []*corev1.Secret) []*corev1.Secret {
	for _, secret := range stable {
		i := slices.Index(namesOf(current), secret.Name)
		if i < 0 {
			current = append(current, secret)
			continue
		}
		entries := entriesOf(current[i])
		for key, value := range entriesOf(secret) {
			if other, found := entries[key]; !found {
				entries[key] = value
			} else if secret.Type == corev1.SecretTypeDockerConfigJson && !bytes.Equal(other, value) {
				entries["https://"+key] = value
			}
		}
		setEntries(current[i], entries)
	}
	return current
}
