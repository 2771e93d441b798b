package kubernetes

import (
	"strings"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/podinfo"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker"
)

// planOf gives each need the port 5432.
func planOf(t *testing.T, config Config, spec state.Spec) (*plan, error) {
	config.Rest, config.Model = &rest.Config{Host: "https://cluster.example"}, state.Model{Name: "shop", UUID: state.NewUID(), ControllerUUID: state.NewUID()}
	b, err := New(config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, worker.Stop(b)) })
	spec.Image = "web"
	w := broker.Workload{Application: state.Ref{UID: state.NewUID(), Name: "web"}, Spec: spec, Scale: 1}
	for _, name := range spec.Needs {
		w.Needs = append(w.Needs, state.Need{Name: name, Port: state.Port{Number: 5432}})
	}
	return b.plan(w)
}

func TestNeedIsNamedInFullOnlyWithAClusterDomain(t *testing.T) {
	for domain, want := range map[string]string{"": "db.shop.svc:5432", "k8s.example": "db.shop.svc.k8s.example:5432"} {
		p, err := planOf(t, Config{ClusterDomain: domain}, state.Spec{Needs: []string{"db"}, Command: []string{"$(DB_HOST):$(DB_PORT)"}})
		require.NoError(t, err)
		assert.Equal(t, []string{want}, p.units.Spec.Containers[0].Command)
	}
}

func TestNumberedPortOfANeedIsSetOnlyIfTheSpecRefersToIt(t *testing.T) {
	p, err := planOf(t, Config{}, state.Spec{Needs: []string{"db"}, Command: []string{"$(DB_PORT_9187)"}})
	require.NoError(t, err)
	container := p.units.Spec.Containers[0]
	assert.Equal(t, []string{"9187"}, container.Command)
	assert.Contains(t, container.Env, corev1.EnvVar{Name: "DB_PORT_9187", Value: "9187"})
	assert.NotContains(t, container.Env, corev1.EnvVar{Name: "DB_PORT_5432", Value: "5432"})
}

func TestUserAndInitBuildOnWhatTheHostSets(t *testing.T) {
	p, err := planOf(t, Config{PodTemplate: func(_ state.Ref, pod *corev1.PodTemplateSpec) error {
		main := &pod.Spec.Containers[0]
		main.Image, main.SecurityContext = "mirror.test/web", &corev1.SecurityContext{RunAsUser: new(int64(7)), ReadOnlyRootFilesystem: new(true)}
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: "side"})
		return nil
	}}, state.Spec{
		User: &state.User{UID: 101, GID: 103}, Init: [][]string{{"prepare"}}, Stop: state.Stop{Signal: "INT"},
		Files: map[string]string{"a": ""}, Limits: state.Resources{Memory: state.GiB},
	})
	require.NoError(t, err)
	pod := p.units.Spec
	assert.EqualValues(t, 101, *pod.SecurityContext.RunAsUser)
	assert.Equal(t, corev1.FSGroupChangeOnRootMismatch, *pod.SecurityContext.FSGroupChangePolicy)
	assert.Nil(t, pod.Containers[0].SecurityContext.RunAsUser)
	assert.False(t, *pod.Containers[1].SecurityContext.AllowPrivilegeEscalation)

	want := pod.Containers[0]
	want.Name, want.Command, want.Lifecycle = "chandler-init-1", []string{"prepare"}, nil
	require.Len(t, pod.InitContainers, 2)
	assert.Equal(t, want, pod.InitContainers[1])
}

func TestStackThatKubernetesCannotHoldIsRefused(t *testing.T) {
	word := strings.Repeat("x", 100_000)
	for cause, spec := range map[string]state.Spec{
		"must be outside /chandler/files": {
			Files: map[string]string{"a": ""}, Storage: map[string]state.StorageSpec{"data": {Provider: ClaimProvider, Size: state.GiB, Path: "/chandler/files/data"}},
		},
		"each command has a copy of env": {Env: map[string]string{"A": word, "B": word, "C": word, "D": word}, Init: [][]string{{"a"}, {"b"}}},
		"must name its run":              {Job: true},
	} {
		_, err := planOf(t, Config{}, spec)
		assert.ErrorIs(t, err, errors.NotValid, cause)
		assert.ErrorContains(t, err, cause)
	}
}

func TestStatusNamesAnInitCommandAndAJobsFirstFailure(t *testing.T) {
	ended := func(code int32) corev1.ContainerState {
		return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code}}
	}
	running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
	for want, c := range map[string]struct{ init, main corev1.ContainerState }{
		"maintenance: running init 1 ($prepare)":             {init: running},
		"error: init 1 ($prepare): ended with exit status 3": {init: ended(3)},
		"error: ended with exit status 4":                    {init: ended(0), main: ended(4)},
		"maintenance: not ready":                             {init: ended(0), main: ended(0)},
	} {
		status := podStatus(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{podinfo.AnnotationRun: "1/a"}},
			Spec:       corev1.PodSpec{NodeName: "node", InitContainers: []corev1.Container{{Name: "chandler-init-1", Command: []string{"$$prepare", "word"}}}},
			Status: corev1.PodStatus{
				InitContainerStatuses: []corev1.ContainerStatus{{Name: "chandler-init-1", State: c.init}},
				ContainerStatuses:     []corev1.ContainerStatus{{Name: podinfo.MainContainer, State: c.main}},
			},
		})
		assert.Equal(t, want, status.String())
	}
}
