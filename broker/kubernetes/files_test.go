package kubernetes_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/state"
)

// filesOf reads what a pod would find under $FILES.
func (r *rig) filesOf(pod corev1.PodSpec) map[string]string {
	volume := slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Secret != nil })
	files, source := map[string]string{}, pod.Volumes[volume].Secret
	secret := r.workloadSecret(source.SecretName)
	for _, item := range source.Items {
		files[item.Path] = string(secret.Data[item.Key])
	}
	return files
}

func TestOldUnitsKeepTheirFilesUntilTheyHaveGone(t *testing.T) {
	t.Parallel()
	for name, spec := range rollouts {
		t.Run(name, func(t *testing.T) {
			spec.MinReady, spec.Files = time.Minute, map[string]string{"conf.d/a b": "old"}
			r := newRolloutRig(t, spec, 2)
			r.spec.Files = map[string]string{"conf.d/a b": "new"}
			r.update("bad")
			halted := map[string]int{"good:1": r.kept(2), "bad": 1}
			r.settlesOn(halted)
			r.reports(r.app, state.StatusError, "the rollout is halted")

			// The cluster makes the old ones again.
			for _, pod := range r.list() {
				if pod.Spec.Containers[0].Image == "good:1" {
					require.NoError(t, r.Admin.CoreV1().Pods(r.Namespace).Delete(t.Context(), pod.Name, metav1.DeleteOptions{}))
					r.Eventually(func(c *assert.CollectT) { assert.NotContains(c, r.list(), pod.UID) })
					r.settlesOn(halted)
				}
			}
			r.reports(r.app, state.StatusError, "the rollout is halted")
			for _, pod := range r.list() {
				want := map[string]string{"good:1": "old", "bad": "new"}[pod.Spec.Containers[0].Image]
				assert.Equal(t, map[string]string{"conf.d/a b": want}, r.filesOf(pod.Spec))
			}

			r.spec.Files = nil
			r.update("good:2")
			r.settlesOn(map[string]int{"good:2": 2})
			r.Eventually(func(c *assert.CollectT) { assert.Empty(c, r.workloadObjects(r.app, workloadSecrets)) })
		})
	}
}

func TestFilesKeepTheirTextAndTheirNameSaysNothingOfIt(t *testing.T) {
	t.Parallel()
	const text = "a\x7f\u0085\ufeff $$ $(OTHER)\r\n"
	r, names := newRig(t), map[string]bool{}
	for _, name := range []string{"one", "two"} {
		w := workloadNamed(name)
		w.Scale, w.Spec.Files = 0, map[string]string{"empty": "", "plain": text + "$(PORT)"}
		w.Spec.SecretFiles = map[string]state.Secret{"ü/token": state.NewSecret(text)}
		r.workloadEnsure(w)
		pod := r.workloadDeployment(name).Spec.Template.Spec
		assert.Equal(t, map[string]string{"empty": "", "plain": text + "8080", "ü/token": text}, r.filesOf(pod))
		names[strings.TrimPrefix(pod.Volumes[0].Secret.SecretName, name)] = true
	}
	assert.Len(t, names, 2)
}

func TestFilesMayGrowToWhatASecretHolds(t *testing.T) {
	t.Parallel()
	r, w := newRig(t), workloadNamed("web")
	w.Scale, w.Spec.Storage = 0, map[string]state.StorageSpec{"a": {Provider: kubernetes.EmptyDirProvider, Size: state.MiB, Path: "/" + strings.Repeat("a", 127)}}
	w.Spec.Files = map[string]string{"big": strings.Repeat("$(STORAGE_A)", 8192), "more": "x"}
	err := r.broker.EnsureWorkload(t.Context(), w)
	assert.ErrorIs(t, err, errors.NotValid)
	assert.ErrorContains(t, err, "with each $(NAME) expanded: files: too large at 1048577 bytes")
	assert.Empty(t, r.Requests.Writes())

	delete(w.Spec.Files, "more")
	r.workloadEnsure(w)
}
