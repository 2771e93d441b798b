package kubernetes

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/claims"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/podinfo"
	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
)

const (
	// minMemory is less than a container runtime needs to start anything.
	minMemory = 4 * state.MiB
	// maxPod leaves room for the rest of an object in etcd's default 1.5MiB.
	maxPod = state.MiB
	// maxImageName does not count the tag or the digest.
	maxImageName = 255
)

// imageReference is [registry[:port]/]path[:tag][@digest].
var imageReference = regexp.MustCompile(`^(?P<name>(([a-zA-Z0-9]+((\.|-+)[a-zA-Z0-9]+)*|\[[0-9a-fA-F:]+\])(:[0-9]+)?/)?` +
	`[a-z0-9]+((\.|__?|-+|/)[a-z0-9]+)*)(:\w[\w.-]{0,127})?(@(sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}))?$`)

func validateWorkload(w broker.Workload) error {
	spec := w.Spec
	if err := cmp.Or(kube.ValidateApplication(w.Application), w.Validate(), validateImage(spec.Image)); err != nil {
		return err
	}
	if spec.Job && w.Run <= 0 {
		return invalid.Errorf("job: Workload.Run must name its run")
	}
	if o := spec.Operator; o != nil {
		if err := cmp.Or(validateImage(cmp.Or(o.Image, spec.Image)), validateSecretEnv(o.SecretEnv)); err != nil {
			return fmt.Errorf("operator: %w", err)
		}
	}
	if strings.Contains(spec.Pull.Username, ":") {
		return invalid.Errorf("pull: username must have no ':', which ends it in a registry login")
	}
	if limit := spec.Limits.Memory; limit != 0 && limit < minMemory {
		return invalid.Errorf("resources: memory limit %s: must be at least %s, or no container starts", limit, minMemory)
	}
	for _, name := range slices.Sorted(maps.Keys(spec.Storage)) {
		storage := spec.Storage[name]
		if err := cmp.Or(validateStorage(storage.Request(0)), validateMountPath(storage.MountPath(name))); err != nil {
			return fmt.Errorf("storage %q: %w", name, err)
		}
		if path := storage.MountPath(name); spec.HasFiles() && strings.HasPrefix(path+"/", filesPath+"/") {
			return invalid.Errorf("storage %q: path %.80q: must be outside %s, where the files are", name, path, filesPath)
		}
	}
	return nil
}

// validateExpanded checks the sizes that expansion can change.
func validateExpanded(spec state.Spec) error {
	filesErr := validateFiles(spec)
	spec.Files, spec.SecretFiles = nil, nil // They may grow past a spec's limit.
	if err := cmp.Or(filesErr, spec.Validate()); err != nil {
		return fmt.Errorf("with each $(NAME) expanded: %w", err)
	}
	return validateSecretEnv(spec.SecretEnv)
}

func validateFiles(spec state.Spec) error {
	var size int
	for _, text := range textsOf(spec) {
		size += len(text)
	}
	if size > corev1.MaxSecretSize {
		return invalid.Errorf("files: too large at %d bytes in all; the limit on Kubernetes is 1MiB", size)
	}
	return nil
}

func validateSecretEnv(env map[string]state.Secret) error {
	var size int
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if broken := validation.IsConfigMapKey(name); len(broken) > 0 {
			return invalid.Errorf("secret env %.80q: %s", name, broken[0])
		}
		if size += len(env[name].Reveal()); size > corev1.MaxSecretSize {
			return invalid.Errorf("secret env: must be at most 1MiB in all")
		}
	}
	return nil
}

func validateMountPath(path string) error {
	if strings.HasPrefix(path+"/", "/proc/") {
		return invalid.Errorf("path %.80q: must be outside /proc, or no container starts", path)
	}
	return nil
}

// validatePod checks a pod as it will be sent, after the host's hook.
func validatePod(pod *corev1.PodTemplateSpec) error {
	switch {
	case !slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == podinfo.MainContainer }):
		return invalid.Errorf("pod template hook: must keep the container %q", podinfo.MainContainer)
	case state.Size(pod.Size()) > maxPod:
		return invalid.Errorf("command and env: must be at most %s in all", maxPod)
	}
	return kube.ValidateMetadata("pod template hook", pod.ObjectMeta)
}

func validateImage(image string) error {
	switch match := imageReference.FindStringSubmatch(image); {
	case image == "":
		return kube.NotSupportedf("image: must be set, since Kubernetes runs only containers")
	case match == nil:
		return invalid.Errorf("image %.80q: must be like registry.example/path/name:tag, with its path in lower case and any digest in full", image)
	case len(match[imageReference.SubexpIndex("name")]) > maxImageName:
		return invalid.Errorf("image %.80q: name must be at most %d characters", image, maxImageName)
	}
	return nil
}

func validateStorage(request state.StorageRequest) error {
	if _, isEmptyDir := emptyDirMediums[request.Provider]; isEmptyDir && len(request.Attributes) > 0 {
		return kube.NotSupportedf("attribute %q: %s storage has no attributes", slices.Sorted(maps.Keys(request.Attributes))[0], request.Provider)
	}
	return claims.ValidateRequest(request)
}
