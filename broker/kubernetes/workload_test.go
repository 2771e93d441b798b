package kubernetes_test

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// workloadInFull sets every field but Storage.
func workloadInFull(name string) broker.Workload {
	w := workloadNamed(name)
	w.Spec = state.Spec{
		Image: "registry.test:5000/team/web:1", Pull: state.Credentials{Username: "robot", Password: state.NewSecret("pull-s3cret")},
		Command:   []string{"serve", "--port=$(PORT)"},
		Env:       map[string]string{"KEPT": "1", "DROPPED": "2", "EMPTY": ""},
		SecretEnv: map[string]state.Secret{"KEPT_KEY": state.NewSecret("env-s3cret"), "DROPPED_KEY": state.NewSecret("old"), "EMPTY_KEY": state.NewSecret("")},
		Ports:     []state.Port{{Number: 8080}, {Number: 53, Protocol: state.UDP}, {Number: 53}},
		Requests:  state.Resources{MilliCPU: 100, Memory: 16 * state.MiB}, Limits: state.Resources{MilliCPU: 2000, Memory: 1e9},
		Readiness: &state.Probe{Path: "/ready", Delay: 1500 * time.Millisecond, Period: 7 * time.Second, Timeout: 3 * time.Second, Failures: 9},
		Liveness:  &state.Probe{Command: []string{"true"}},
		Operator:  &state.OperatorSpec{Command: []string{"operate"}},
	}
	return w
}

var secretDigest = regexp.MustCompile(`(--env|--files)-[0-9a-f]{20}`)

// maskSecretDigests replaces the salted part of each revision Secret's name in text.
func maskSecretDigests(text string) string { return secretDigest.ReplaceAllString(text, "$1-DIGEST") }

func (r *rig) workloadNames(app state.Ref) (names []string) {
	for _, name := range slices.Sorted(maps.Keys(r.workloadObjects(app, workloadKinds...))) {
		names = append(names, maskSecretDigests(name))
	}
	return names
}

// getEnvSecret returns the Secret that the secret environment of pod refers to.
func (r *rig) getEnvSecret(pod corev1.PodSpec) *corev1.Secret {
	r.t.Helper()
	env := pod.Containers[0].Env
	i := slices.IndexFunc(env, func(v corev1.EnvVar) bool { return v.ValueFrom != nil && v.ValueFrom.SecretKeyRef != nil })
	require.GreaterOrEqual(r.t, i, 0, "the pod has no secret environment")
	return r.workloadSecret(env[i].ValueFrom.SecretKeyRef.Name)
}

func TestWorkloadIsMadeOfLabelledObjects(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(config *kubernetes.Config) {
		config.Tags = map[string]string{"team": "blue", broker.TagModel: "other", "app.kubernetes.io/name": "other"}
	})
	plain, web, db := workloadNamed("plain"), workloadInFull("web"), workloadNamed("db")
	plain.Spec.Ports = nil
	db.Spec.Storage = workloadStorage(kubernetes.ClaimProvider)
	db.Mounts = []state.Mount{{Storage: "data"}}
	for _, c := range []struct {
		broker.Workload
		pods    int
		objects []string
	}{
		{plain, 1, []string{"Deployment/plain"}},
		{web, 2, []string{"Deployment/web", "Deployment/web--operator", "Secret/web--env", "Secret/web--env-DIGEST", "Secret/web--pull", "Service/web"}},
		{db, 1, []string{"Service/db", "Service/db--units", "StatefulSet/db"}},
	} {
		r.workloadEnsure(c.Workload)
		assert.Equal(t, c.objects, r.workloadNames(c.Application))
		r.Eventually(func(collect *assert.CollectT) {
			assert.Len(collect, r.workloadObjects(c.Application, workloadPods), c.pods)
		})
		for name, object := range r.workloadObjects(c.Application, append(workloadKinds, workloadPods)...) {
			assert.Subset(t, object.GetLabels(), map[string]string{
				"juju-controller-uuid": string(r.Model.ControllerUUID), "juju-model-uuid": string(r.Model.UUID),
				"chandler-application-uid": string(c.Application.UID), "chandler-part": "workload", "team": "blue",
				"app.kubernetes.io/name": c.Application.Name, "app.kubernetes.io/instance": c.Application.Name,
				"app.kubernetes.io/part-of": r.Model.Name, "app.kubernetes.io/managed-by": "chandler",
			}, name)
			assert.NotContains(t, fmt.Sprint(object.Object), "s3cret", name)
		}
	}

	selector := r.workloadDeployment("web").Spec.Selector.MatchLabels
	assert.Equal(t, string(web.Application.UID), selector[broker.TagApplication])
	assert.NotContains(t, selector, "team", "a selector cannot change, and a host's tags can")
	assert.Equal(t, selector, r.workloadService("web").Spec.Selector)
	assert.JSONEq(t, `{"auths": {"registry.test:5000": {"auth": "cm9ib3Q6cHVsbC1zM2NyZXQ="}}}`, string(r.workloadSecret("web--pull").Data[corev1.DockerConfigJsonKey]))

	pod := r.workloadDeployment("web").Spec.Template.Spec
	main := pod.Containers[0]
	assert.Equal(t, []corev1.LocalObjectReference{{Name: "web--pull"}}, pod.ImagePullSecrets)
	assert.False(t, *pod.EnableServiceLinks || *pod.AutomountServiceAccountToken)
	assert.Equal(t, []string{"serve", "--port=8080"}, main.Command)
	assert.Equal(t, "100m 16Mi 2 1G", fmt.Sprint(main.Resources.Requests.Cpu(), main.Resources.Requests.Memory(), main.Resources.Limits.Cpu(), main.Resources.Limits.Memory()))
	probe := main.ReadinessProbe
	assert.Equal(t, "/ready", probe.HTTPGet.Path)
	assert.Equal(t, []int32{8080, 2, 7, 3, 9}, []int32{probe.HTTPGet.Port.IntVal, probe.InitialDelaySeconds, probe.PeriodSeconds, probe.TimeoutSeconds, probe.FailureThreshold})
	assert.Equal(t, []string{"true"}, main.LivenessProbe.Exec.Command)

	set := r.workloadStatefulSet("db").Spec
	assert.Equal(t, appsv1.ParallelPodManagement, set.PodManagementPolicy)
	assert.Equal(t, corev1.ClusterIPNone, r.workloadService(set.ServiceName).Spec.ClusterIP)
	assert.Equal(t, "data-"+string(db.Application.UID), set.VolumeClaimTemplates[0].Name)
}

func TestOperatorHasASecretOfItsOwnAndRestartsWhenItChanges(t *testing.T) {
	t.Parallel()
	r, w := newRig(t), workloadInFull("web")
	templates := func(env map[string]state.Secret) (units, operator corev1.PodTemplateSpec) {
		w.Generation++
		w.Spec.Operator.SecretEnv = env
		r.workloadEnsure(w)
		return r.workloadDeployment("web").Spec.Template, r.workloadDeployment("web--operator").Spec.Template
	}
	units, last := templates(nil)
	plain := last
	for _, token := range []string{"first-s3cret", "second-s3cret"} {
		unitsNow, operator := templates(map[string]state.Secret{"TOKEN": state.NewSecret(token)})
		assert.Equal(t, units, unitsNow)
		assert.NotEqual(t, last, operator)
		assert.NotContains(t, operator.String(), "s3cret")
		assert.Contains(t, operator.Spec.Containers[0].Env, corev1.EnvVar{Name: "TOKEN", ValueFrom: &corev1.EnvVarSource{
			SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: "web--operator--env"}, Key: "TOKEN"},
		}})
		assert.Equal(t, plain.Spec.ImagePullSecrets, operator.Spec.ImagePullSecrets)
		assert.Equal(t, map[string][]byte{"TOKEN": []byte(token)}, r.workloadSecret("web--operator--env").Data)
		assert.NotContains(t, r.getEnvSecret(r.workloadDeployment("web").Spec.Template.Spec).Data, "TOKEN")
		_, last = templates(w.Spec.Operator.SecretEnv)
		assert.Equal(t, operator, last, "the same value restarts nothing")
	}

	w.Scale = 0 // While units roll, every Secret is kept.
	_, last = templates(nil)
	assert.Equal(t, plain, last)
	r.Eventually(func(c *assert.CollectT) {
		assert.NoError(c, r.broker.EnsureWorkload(t.Context(), w))
		assert.NotContains(c, r.workloadNames(w.Application), "Secret/web--operator--env")
	})
}

// The measure is a workload that never had the field.
func TestFieldDroppedFromTheSpecGoesFromTheObject(t *testing.T) {
	t.Parallel()
	changes := []func(*state.Spec){
		func(s *state.Spec) {
			s.Env, s.SecretEnv = map[string]string{"KEPT": "1"}, map[string]state.Secret{"KEPT_KEY": state.NewSecret("env-s3cret")}
			s.Ports, s.Limits, s.Readiness, s.Liveness, s.Command = s.Ports[:2], state.Resources{}, nil, nil, nil
		},
		func(s *state.Spec) {
			s.Env, s.SecretEnv = map[string]string{"KEPT_KEY": "now plain"}, map[string]state.Secret{"KEPT": state.NewSecret("now secret")}
			s.Ports, s.Readiness = []state.Port{{Number: 53}, {Number: 8080}}, &state.Probe{Command: []string{"true"}}
		},
		func(s *state.Spec) { *s = state.Spec{Image: s.Image, Storage: s.Storage} },
	}
	contents := func(r *rig, app state.Ref) map[string]string {
		all := map[string]string{}
		for name, object := range r.workloadObjects(app, workloadKinds...) {
			spec, _ := object.Object["spec"].(map[string]any)
			template, _ := spec["template"].(map[string]any)
			all[maskSecretDigests(name)] = maskSecretDigests(fmt.Sprint(template["spec"], spec["ports"], object.Object["data"]))
		}
		return all
	}
	for kind, storage := range map[string]map[string]state.StorageSpec{"Deployment": nil, "StatefulSet": workloadStorage(kubernetes.ClaimProvider)} {
		for _, setBy := range []string{"the first write", "a later write"} {
			t.Run(kind+" set by "+setBy, func(t *testing.T) {
				t.Parallel()
				r, fresh := newRig(t), newRig(t)
				w := workloadInFull("web")
				w.Scale, w.Spec.Storage, w.Spec.Operator = 0, storage, nil // With no pod, no Secret is kept for one.
				if setBy == "a later write" {
					bare := w
					bare.Spec = state.Spec{Image: workloadImage, Ports: w.Spec.Ports[:1], SecretEnv: map[string]state.Secret{"FIRST": state.NewSecret("1")}, Storage: storage}
					r.workloadEnsure(bare)
				}
				r.workloadEnsure(w)
				require.Contains(t, contents(r, w.Application)["Secret/web--env-DIGEST"], "DROPPED_KEY")
				for i, change := range changes {
					w.Generation++
					change(&w.Spec)
					r.workloadEnsure(w)
					fresh.workloadEnsure(w)
					want := contents(fresh, w.Application)
					require.Contains(t, want, kind+"/web")
					r.Eventually(func(c *assert.CollectT) { assert.Len(c, r.workloadNames(w.Application), len(want)) })
					assert.Equal(t, want, contents(r, w.Application), "change %d", i)
					fresh.Eventually(func(c *assert.CollectT) {
						gone, err := fresh.broker.DeleteWorkload(t.Context(), w.Application)
						assert.True(c, gone, err)
					})
				}
			})
		}
	}
}

func TestPodTemplateHookAdjustsUnitsAndOperator(t *testing.T) {
	t.Parallel()
	r := newRig(t, workloadHook(func(app state.Ref, pod *corev1.PodTemplateSpec) {
		pod.Spec.NodeSelector = map[string]string{"for": app.Name + "-" + pod.Labels["app.kubernetes.io/component"]}
		pod.Spec.Containers = slices.Insert(pod.Spec.Containers, 0, corev1.Container{Name: "sidecar", Image: workloadImage})
		pod.Labels, pod.Annotations = map[string]string{"mesh": "on", broker.TagApplication: "other"}, nil
	}))
	w := workloadInFull("web")
	r.workloadEnsure(w)
	for name, component := range map[string]string{"web": "unit", "web--operator": "operator"} {
		pod := r.workloadDeployment(name).Spec.Template
		assert.Equal(t, map[string]string{"for": "web-" + component}, pod.Spec.NodeSelector)
		assert.Len(t, pod.Spec.Containers, 2)
		assert.Subset(t, pod.Labels, map[string]string{"mesh": "on", broker.TagApplication: string(w.Application.UID), "app.kubernetes.io/component": component})
	}
	r.Eventually(func(c *assert.CollectT) {
		status, _, err := r.broker.Workload(t.Context(), w.Application)
		require.NoError(c, err)
		require.Len(c, status.Units, 1)
		assert.True(c, status.Units[0].Current)
		assert.Len(c, status.Units[0].Ports, 3, "a unit's ports are its main container's")
	})

	r.config.PodTemplate = nil
	r.restart()
	r.workloadEnsure(w)
	pod := r.workloadDeployment("web").Spec.Template
	assert.Empty(t, pod.Spec.NodeSelector)
	assert.Len(t, pod.Spec.Containers, 1)
	assert.NotContains(t, pod.Labels, "mesh")
}

func TestFailingPodTemplateHookShowsAndWritesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(config *kubernetes.Config) {
		config.PodTemplate = func(app state.Ref, pod *corev1.PodTemplateSpec) error {
			switch app.Name {
			case "label":
				pod.Labels["team"] = "no spaces"
			case "annotation":
				pod.Annotations["no spaces"] = ""
			case "container":
				pod.Spec.Containers = nil
			default:
				return errors.New("no policy")
			}
			return nil
		}
	})
	r.run(0)
	for name, message := range map[string]string{"label": "labels", "annotation": "annotations", "container": "must keep the container", "failing": "no policy"} {
		r.shows(r.add(store.Application{Name: name, Spec: new(workloadInFull(name).Spec), Scale: 1}), state.StatusError, "pod template hook: "+message)
	}
	assert.Empty(t, r.Requests.Writes())
}

func TestStorageChangesOnlyAtScaleZero(t *testing.T) {
	t.Parallel()
	with := func(name string, change func(*state.StorageSpec)) map[string]state.StorageSpec {
		storage := workloadStorage(kubernetes.ClaimProvider)
		spec := storage["data"]
		change(&spec)
		storage[name] = spec
		return storage
	}
	claim := workloadStorage(kubernetes.ClaimProvider)
	for name, c := range map[string]struct {
		from, to map[string]state.StorageSpec
		claims   int
	}{
		"added":       {nil, claim, 1},
		"removed":     {claim, nil, 0},
		"one more":    {claim, with("logs", func(*state.StorageSpec) {}), 2},
		"emptydir":    {workloadStorage(kubernetes.EmptyDirProvider), map[string]state.StorageSpec{"data": {Provider: kubernetes.EmptyDirProvider, Size: 5e8}}, 0},
		"class":       {claim, with("data", func(s *state.StorageSpec) { s.Attributes = map[string]string{"storage-class": "fast"} }), 1},
		"access mode": {claim, with("data", func(s *state.StorageSpec) { s.Attributes = map[string]string{"access-mode": "ReadWriteMany"} }), 1},
		"to emptydir": {claim, workloadStorage(kubernetes.EmptyDirProvider), 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			w := workloadNamed("db")
			w.Spec.Storage, w.Mounts = c.from, []state.Mount{{Storage: "data"}, {Storage: "logs"}}
			r.workloadEnsure(w)
			address, before := r.workloadService("db").Spec.ClusterIP, r.Requests.Writes()

			// Nor may the rest of a refused change be written.
			changed := w
			changed.Generation, changed.Spec = 2, workloadInFull("db").Spec
			changed.Spec.Storage, changed.Spec.Operator = c.to, nil
			err := r.broker.EnsureWorkload(t.Context(), changed)
			require.ErrorIs(t, err, errors.NotSupported)
			assert.ErrorContains(t, err, "scale to 0")
			assert.Equal(t, before, r.Requests.Writes())

			changed.Generation, changed.Scale = 3, 0
			r.workloadEnsure(changed)
			changed.Generation, changed.Scale = 4, 1
			r.workloadEnsure(changed)
			r.Eventually(func(collect *assert.CollectT) {
				status, _, err := r.broker.Workload(t.Context(), w.Application)
				require.NoError(collect, err)
				require.Len(collect, status.Units, 1)
				assert.Equal(collect, changed.Generation, status.Generation)
				assert.True(collect, status.Units[0].Current)
				assert.Len(collect, status.Units[0].Filesystems, len(c.to))
				assert.Equal(collect, []string{address}, status.Addresses)
			})
			want := []string{"Deployment/db", "Secret/db--env", "Secret/db--env-DIGEST", "Secret/db--pull", "Service/db"}
			if c.to != nil {
				want = append(want[1:], "Service/db--units", "StatefulSet/db")
				assert.Len(t, r.workloadStatefulSet("db").Spec.VolumeClaimTemplates, c.claims)
			}
			assert.Equal(t, want, r.workloadNames(w.Application))
		})
	}
}

func TestRefusedStorageChangeShowsUntilTheApplicationIsScaledToZero(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.run(0)
	spec := server(workloadImage, "hello")
	app := r.add(store.Application{Name: "web", Spec: spec, Scale: 1})
	r.shows(app, state.StatusWaiting, "0 of 1 units ready")
	before := r.workloadDeployment("web")

	spec.Storage = workloadStorage(kubernetes.EmptyDirProvider)
	require.NoError(t, r.store.SetSpec(t.Context(), app, *spec))
	r.shows(app, state.StatusError, "scale to 0 first")
	assert.Equal(t, before.Spec, r.workloadDeployment("web").Spec)

	require.NoError(t, r.store.Scale(t.Context(), app, 0))
	r.live(app, store.Units)
	assert.Equal(t, []string{"Service/web", "Service/web--units", "StatefulSet/web"}, r.workloadNames(app))
}
