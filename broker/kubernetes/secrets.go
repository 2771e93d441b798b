package kubernetes

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/podinfo"
	"github.com/chandler-go/chandler/state"
)

// This file makes an owner's Secrets, and keeps what its old pods refer to. A
// container that restarts reads its Secrets again, and without them an update that
// fails would take the old units down with it.

// envSecret uses Data, since a key that is dropped from StringData stays.
func envSecret(owner string, env map[string]state.Secret) *corev1.Secret {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: owner + suffixEnv}, Type: corev1.SecretTypeOpaque, Data: map[string][]byte{}}
	for name, value := range env {
		secret.Data[name] = append([]byte{}, value.Reveal()...)
	}
	return secret
}

// pullSecret gives the credentials to the image's registry and to no other.
func pullSecret(owner, image string, pull state.Credentials) *corev1.Secret {
	auth := base64.StdEncoding.EncodeToString([]byte(pull.Username + ":" + pull.Password.Reveal()))
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: owner + suffixPull}, Type: corev1.SecretTypeDockerConfigJson}
	setEntries(secret, map[string][]byte{registryOf(image): []byte(auth)})
	return secret
}

func registryOf(image string) string {
	registry, _, found := strings.Cut(image, "/")
	if !found || !strings.ContainsAny(registry, ".:") && registry != "localhost" {
		return "docker.io"
	}
	return registry
}

type (
	dockerConfig struct {
		Auths map[string]dockerAuth `json:"auths"`
	}
	dockerAuth struct {
		Auth string `json:"auth"`
	}
)

// entriesOf returns a Secret's values by key, or a pull Secret's by registry.
func entriesOf(secret *corev1.Secret) map[string][]byte {
	if secret.Type != corev1.SecretTypeDockerConfigJson {
		entries := make(map[string][]byte, len(secret.Data))
		maps.Copy(entries, secret.Data)
		return entries
	}
	var config dockerConfig
	_ = json.Unmarshal(secret.Data[corev1.DockerConfigJsonKey], &config) // What cannot be read serves no pod.
	entries := map[string][]byte{}
	for registry, entry := range config.Auths {
		entries[registry] = []byte(entry.Auth)
	}
	return entries
}

func setEntries(secret *corev1.Secret, entries map[string][]byte) {
	if secret.Data = entries; secret.Type != corev1.SecretTypeDockerConfigJson {
		return
	}
	config := dockerConfig{Auths: map[string]dockerAuth{}}
	for registry, auth := range entries {
		config.Auths[registry] = dockerAuth{string(auth)}
	}
	data, _ := json.Marshal(config) // Strings always encode.
	secret.Data = map[string][]byte{corev1.DockerConfigJsonKey: data}
}

// ensureSecrets makes the wanted Secrets, with whatever else in them a pod refers
// to, and returns their UIDs by name. Call it before the pod templates are written.
func (b *Broker) ensureSecrets(ctx context.Context, owner kube.Owner, wanted []*corev1.Secret) (map[string]types.UID, error) {
	uids := make(map[string]types.UID, len(wanted))
	for _, secret := range wanted {
		secret = secret.DeepCopy()
		if have, found := b.secrets.Cached(secret.Name); found && b.secrets.Claim(owner, have) == nil {
			entries := entriesOf(secret)
			for entry, value := range entriesOf(have) {
				if _, wanted := entries[entry]; !wanted && b.inUse(owner, secret.Name, entry) {
					entries[entry] = value
				}
			}
			setEntries(secret, entries)
		}
		have, err := b.secrets.Ensure(ctx, kube.Desired[*corev1.Secret]{Owner: owner, Object: secret})
		if err != nil {
			return nil, err
		}
		uids[secret.Name] = have.UID
	}
	return uids, nil
}

// pruneSecrets removes what only the earlier templates referred to, but for the
// Secrets in keep. Call it after the templates are written.
func (b *Broker) pruneSecrets(ctx context.Context, owner kube.Owner, wanted []*corev1.Secret, keep ...string) error {
	if _, err := b.ensureSecrets(ctx, owner, wanted); err != nil {
		return err
	}
	keep = append(keep, namesOf(wanted)...)
	for _, have := range b.secrets.Owned(owner) {
		if !slices.Contains(keep, have.Name) && b.inUse(owner, have.Name, anyEntry) {
			keep = append(keep, have.Name)
		}
	}
	_, err := b.secrets.Prune(ctx, owner, keep...)
	return err
}

const anyEntry = ""

// inUse reports whether one of [entriesOf] a Secret is needed by a pod, or by one
// that a controller may yet make. A host has no permission to read ReplicaSets, so while
// an earlier one wants pods, everything is.
func (b *Broker) inUse(owner kube.Owner, secret, entry string) bool {
	return slices.ContainsFunc(b.pods.Owned(owner), func(pod *corev1.Pod) bool {
		return !podinfo.IsAbandoned(pod) && refersTo(pod.Spec, secret, entry)
	}) || slices.ContainsFunc(b.deployments.Owned(owner), func(d *appsv1.Deployment) bool {
		return d.DeletionTimestamp == nil && (mayMakeOldPods(d) || refersTo(d.Spec.Template.Spec, secret, entry))
	}) || slices.ContainsFunc(b.statefulSets.Owned(owner), func(set *appsv1.StatefulSet) bool {
		return mayRemakeOldPods(set) || refersTo(set.Spec.Template.Spec, secret, entry)
	})
}

// mayRemakeOldPods holds for the whole of a rollout, since below a partition a missing
// pod is made from the last revision that was rolled out in full.
func mayRemakeOldPods(set *appsv1.StatefulSet) bool {
	rolling := set.Spec.UpdateStrategy.Type != appsv1.OnDeleteStatefulSetStrategyType && set.Status.CurrentRevision != set.Status.UpdateRevision
	return *set.Spec.Replicas > 0 && (set.Status.ObservedGeneration < set.Generation || rolling)
}

func mayMakeOldPods(d *appsv1.Deployment) bool {
	if *d.Spec.Replicas == 0 || d.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType {
		return false
	}
	// The available and the unavailable add up to what all its ReplicaSets want.
	return d.Status.ObservedGeneration < d.Generation || d.Status.AvailableReplicas+d.Status.UnavailableReplicas > d.Status.UpdatedReplicas
}

func refersTo(pod corev1.PodSpec, secret, entry string) bool {
	is := func(key string) bool { return entry == anyEntry || entry == key }
	if slices.Contains(pod.ImagePullSecrets, corev1.LocalObjectReference{Name: secret}) {
		return is(registryOf(mainContainer(&pod).Image))
	}
	if slices.ContainsFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Secret != nil && v.Secret.SecretName == secret }) {
		return true
	}
	return slices.ContainsFunc(slices.Concat(pod.InitContainers, pod.Containers), func(c corev1.Container) bool {
		return slices.ContainsFunc(c.Env, func(v corev1.EnvVar) bool {
			return v.ValueFrom != nil && v.ValueFrom.SecretKeyRef != nil && v.ValueFrom.SecretKeyRef.Name == secret && is(v.ValueFrom.SecretKeyRef.Key)
		})
	})
}
