package kubernetes_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

func TestPodsThatStartSlowlyAreNotKilledByTheirLivenessProbe(t *testing.T) {
	t.Parallel()
	r := newWorkloadRig(t)
	app := r.add(store.Application{Name: "web", Scale: 1, Spec: &state.Spec{
		Image: r.Image(), Ports: []state.Port{{Number: 8080}}, Liveness: &state.Probe{Period: time.Second, Timeout: time.Minute, Failures: 1},
		Command: []string{"sh", "-c", `sleep 6; exec httpd -f -p "$PORT"`},
	}})
	assert.Zero(t, r.workloadUnits(app, 1)[0].Restarts)
}

func TestPodsNameWhatTheyWaitFor(t *testing.T) {
	t.Parallel()
	cases := map[string]struct {
		adjust func(*corev1.PodSpec)
		cause  string
	}{
		"mount": {func(pod *corev1.PodSpec) {
			pod.Volumes = []corev1.Volume{{Name: "keys", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "absent"}}}}
			pod.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "keys", MountPath: "/keys"}}
		}, `cannot start: FailedMount: MountVolume.SetUp failed for volume "keys" : secret "absent" not found`},
		"scheduling": {func(pod *corev1.PodSpec) {
			pod.SchedulingGates = []corev1.PodSchedulingGate{{Name: "example.test/queue"}}
		}, "waiting for the removal of scheduling gate example.test/queue"},
		"readiness": {func(pod *corev1.PodSpec) {
			pod.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: "example.test/balancer"}}
		}, "waiting for readiness gate example.test/balancer"},
		"init": {func(pod *corev1.PodSpec) {
			pod.InitContainers = []corev1.Container{{Name: "vault", Image: pod.Containers[0].Image}}
		}, "waiting for init container vault"},
	}
	r := newWorkloadRig(t, workloadHook(func(app state.Ref, pod *corev1.PodTemplateSpec) { cases[app.Name].adjust(&pod.Spec) }))
	var apps []state.Ref
	for name := range cases {
		apps = append(apps, r.add(store.Application{Name: name, Scale: 1, Spec: &state.Spec{Image: r.Image()}}))
	}
	for _, app := range apps {
		r.shows(app, state.StatusWaiting, cases[app.Name].cause)
	}
}
