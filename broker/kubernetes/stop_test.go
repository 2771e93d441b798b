package kubernetes_test

import (
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/state"
)

func TestOnlyKnownFeaturesAreDeclared(t *testing.T) {
	var b broker.Supporter = &kubernetes.Broker{}
	assert.True(t, b.Supports(broker.FeatureStop))
	assert.True(t, b.Supports(broker.FeatureOperatorSecretEnv))
	assert.False(t, b.Supports("unknown"))
}

func TestGraceIsTheSpecsOrElseTheHosts(t *testing.T) {
	t.Parallel()
	r, w := newRig(t), workloadInFull("web")
	grace := func(name string) int64 {
		r.workloadEnsure(w)
		return *r.workloadDeployment(name).Spec.Template.Spec.TerminationGracePeriodSeconds
	}
	assert.EqualValues(t, 1, grace("web"), "the rig's hook sets it")
	w.Spec.Stop.Grace = 20*time.Second + time.Millisecond
	assert.EqualValues(t, 21, grace("web"))
	assert.EqualValues(t, 1, grace("web--operator"))

	r.config.PodTemplate, w.Spec.Stop = nil, state.Stop{Signal: state.SignalInt}
	r.restart()
	assert.EqualValues(t, state.DefaultGrace.Seconds(), grace("web"))
}

func TestStopSignalIsAddedAndTakenAwayWhole(t *testing.T) {
	t.Parallel()
	r := newRig(t, workloadHook(func(_ state.Ref, pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{RunAsUser: new(int64(101))}
	}))
	w := workloadInFull("web")
	pod := func(stop state.Stop) corev1.PodTemplateSpec {
		w.Spec.Stop = stop
		r.workloadEnsure(w)
		return r.workloadDeployment("web").Spec.Template
	}
	plain := pod(state.Stop{})
	assert.Equal(t, plain, pod(state.Stop{Grace: time.Second}), "a grace alone needs no shell")

	with := pod(state.Stop{Signal: state.SignalQuit}).Spec
	require.Len(t, with.InitContainers, 1)
	assert.Equal(t, with.Containers[0].SecurityContext, with.InitContainers[0].SecurityContext, "a policy that admits the program must admit the check")
	assert.Equal(t, with.Containers[0].Resources, with.InitContainers[0].Resources)
	assert.Equal(t, plain, pod(state.Stop{}))
}

func TestStopSignalIsRefusedWhereTheHostsHookPreventsIt(t *testing.T) {
	t.Parallel()
	for message, adjust := range map[string]func(*corev1.PodSpec){
		"shareProcessNamespace": func(pod *corev1.PodSpec) { pod.ShareProcessNamespace = new(true) },
		"hostPID":               func(pod *corev1.PodSpec) { pod.HostPID = true },
		"preStop": func(pod *corev1.PodSpec) {
			pod.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 1}}}
		},
	} {
		r := newRig(t, workloadHook(func(_ state.Ref, pod *corev1.PodTemplateSpec) { adjust(&pod.Spec) }))
		w := workloadNamed("web")
		w.Scale, w.Spec.Stop = 0, state.Stop{Signal: state.SignalInt}
		err := r.broker.EnsureWorkload(t.Context(), w)
		require.ErrorIs(t, err, errors.NotSupported, message)
		assert.ErrorContains(t, err, message)
		assert.Empty(t, r.Requests.Writes())

		w.Spec.Stop = state.Stop{Grace: time.Minute}
		r.workloadEnsure(w)
	}
}
