package kubernetes_test

import (
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/state"
)

const (
	podPath  = "/spec/template/spec"
	mainPath = podPath + "/containers/0"

	// othersEdit is a JSON patch with fields that stand beside any of ours.
	othersEdit = `[
		{"op": "add", "path": "` + podPath + `/nodeSelector", "value": {"disk": "fast"}},
		{"op": "add", "path": "` + mainPath + `/workingDir", "value": "/srv"},
		{"op": "add", "path": "` + podPath + `/containers/-", "value": {"name": "sidecar", "image": "proxy"}},
		{"op": "add", "path": "/metadata/annotations/owner", "value": "platform"},
		{"op": "add", "path": "/metadata/finalizers", "value": ["example.com/backup"]}]`
	dropFinalizers = `[{"op": "remove", "path": "/metadata/finalizers"}]`
)

// keepsOthersEdit checks that othersEdit stands, and is still its author's.
func (r *rig) keepsOthersEdit(plural, name string) {
	r.t.Helper()
	object := r.wireGet(plural, name)
	pod, _, _ := unstructured.NestedMap(object.Object, "spec", "template", "spec")
	containers := pod["containers"].([]any)
	assert.Equal(r.t, map[string]any{"disk": "fast"}, pod["nodeSelector"])
	assert.Equal(r.t, "/srv", containers[0].(map[string]any)["workingDir"])
	assert.Equal(r.t, "sidecar", containers[len(containers)-1].(map[string]any)["name"])
	assert.Equal(r.t, "platform", object.GetAnnotations()["owner"])
	assert.Equal(r.t, []string{"example.com/backup"}, object.GetFinalizers())
	for _, entry := range object.GetManagedFields() {
		if entry.Manager == "chandler" {
			assert.NotRegexp(r.t, "nodeSelector|workingDir|sidecar|f:owner|backup", entry.FieldsV1.String())
		}
	}
}

func TestRefusalByAPolicyIsReturnedAndTakesNobodysFields(t *testing.T) {
	t.Parallel()
	for name, edit := range map[string]string{
		"alone":                     `[]`,
		"beside a conflicting edit": `[{"op": "add", "path": "` + mainPath + `/readinessProbe", "value": {"exec": {"command": ["true"]}}}]`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, web := newRig(t), wireWorkload("web")
			r.workloadEnsure(web)
			r.wireEdit("deployments", "web", othersEdit)
			defer r.wireEdit("deployments", "web", dropFinalizers)
			r.wireEdit("deployments", "web", edit)
			r.allowOnly("object.spec.template.spec.containers[0].image == oldObject.spec.template.spec.containers[0].image",
				"web", `{"spec": {"template": {"spec": {"containers": [{"name": "main", "image": "other"}]}}}}`)
			before := r.workloadDeployment("web").Spec

			refused := web
			refused.Spec.Image = "other"
			err := r.restart().EnsureWorkload(r.patient(), refused)
			assert.ErrorIs(t, err, errors.NotValid)
			assert.ErrorContains(t, err, "against our policy")
			assert.Equal(t, before, r.workloadDeployment("web").Spec)

			web.Scale = 2
			r.workloadEnsure(web)
			assert.EqualValues(t, 2, *r.workloadDeployment("web").Spec.Replicas)
			r.keepsOthersEdit("deployments", "web")
		})
	}
}

func TestOurOwnInvalidFieldTakesNobodysFields(t *testing.T) {
	t.Parallel()
	r, web := newRig(t), wireWorkload("web")
	r.workloadEnsure(web)
	r.wireEdit("deployments", "web", othersEdit)
	defer r.wireEdit("deployments", "web", dropFinalizers)
	workloadHook(func(_ state.Ref, pod *corev1.PodTemplateSpec) { pod.Spec.Containers[0].ImagePullPolicy = "Sometimes" })(&r.config)
	err := r.restart().EnsureWorkload(r.patient(), web)
	assert.ErrorIs(t, err, errors.NotValid)
	assert.ErrorContains(t, err, "Sometimes")
	r.keepsOthersEdit("deployments", "web")
}

func TestOnlyTheEditThatCannotStandIsReplaced(t *testing.T) {
	t.Parallel()
	add := func(path, value string) string {
		return `{"op": "add", "path": "` + path + `", "value": ` + value + `}`
	}
	for name, c := range map[string]struct {
		edit   string
		change func(*state.Spec)
		check  func(*testing.T, corev1.PodSpec)
	}{
		"another probe handler": {
			edit: add(mainPath+"/readinessProbe", `{"exec": {"command": ["true"]}, "initialDelaySeconds": 7}`),
			check: func(t *testing.T, pod corev1.PodSpec) {
				assert.Nil(t, pod.Containers[0].ReadinessProbe.Exec)
				assert.EqualValues(t, 7, pod.Containers[0].ReadinessProbe.InitialDelaySeconds)
			},
		},
		"a reference for a value, beside a new spec": {
			edit: add(mainPath+"/env/0", `{"name": "THEIRS", "value": "1"}`) + `, {"op": "remove", "path": "` + mainPath + `/env/1/value"}, ` +
				add(mainPath+"/env/1/valueFrom", `{"fieldRef": {"fieldPath": "metadata.name"}}`),
			change: func(s *state.Spec) { s.Readiness, s.Env["A"] = &state.Probe{Path: "/"}, "new" },
			check: func(t *testing.T, pod corev1.PodSpec) {
				assert.Subset(t, pod.Containers[0].Env, []corev1.EnvVar{{Name: "THEIRS", Value: "1"}, {Name: "GREETING", Value: "hello"}, {Name: "A", Value: "new"}})
				assert.Nil(t, pod.Containers[0].ReadinessProbe.TCPSocket)
			},
		},
		"a request above a new limit": {
			edit:   add(mainPath+"/resources/requests", `{"cpu": "2", "memory": "64Mi"}`),
			change: func(s *state.Spec) { s.Limits.MilliCPU = 500 },
			check: func(t *testing.T, pod corev1.PodSpec) {
				assert.NotContains(t, pod.Containers[0].Resources.Requests, corev1.ResourceCPU)
				assert.Contains(t, pod.Containers[0].Resources.Requests, corev1.ResourceMemory)
			},
		},
		"another volume source": {
			edit:  `{"op": "remove", "path": "` + podPath + `/volumes/0/emptyDir"}, ` + add(podPath+"/volumes/0/secret", `{"secretName": "other"}`),
			check: func(t *testing.T, pod corev1.PodSpec) { assert.Nil(t, pod.Volumes[0].Secret) },
		},
		"a mount of a volume that goes": {
			edit: add(podPath+"/volumes/-", `{"name": "theirs", "emptyDir": {}}`) + ", " +
				add(podPath+"/containers/1/volumeMounts", `[{"name": "theirs", "mountPath": "/a"}, {"name": "scratch-uid", "mountPath": "/b"}]`),
			change: func(s *state.Spec) { delete(s.Storage, "scratch") },
			check: func(t *testing.T, pod corev1.PodSpec) {
				assert.Equal(t, []corev1.VolumeMount{{Name: "theirs", MountPath: "/a"}}, pod.Containers[1].VolumeMounts)
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, db := newRig(t), wireWorkload("db")
			db.Application.UID, db.Scale, db.Spec.Storage = "uid", 0, workloadStorage(kubernetes.EmptyDirProvider)
			db.Spec.Storage["scratch"] = db.Spec.Storage["data"]
			r.workloadEnsure(db)
			r.wireEdit("statefulsets", "db", othersEdit)
			defer r.wireEdit("statefulsets", "db", dropFinalizers)
			r.wireEdit("statefulsets", "db", "["+c.edit+"]")
			if c.change != nil {
				c.change(&db.Spec)
			}
			r.restart()
			r.workloadEnsure(db)
			c.check(t, r.workloadStatefulSet("db").Spec.Template.Spec)
			db.Generation++
			r.workloadEnsure(db)
			r.keepsOthersEdit("statefulsets", "db")
		})
	}
}

func TestRenumberedPortGoesAndAnAddedOneStays(t *testing.T) {
	t.Parallel()
	r, web := newRig(t), wireWorkload("web")
	r.workloadEnsure(web)
	r.applyAsOther("services", "web", `"spec": {"ports": [{"name": "metrics", "port": 9100}], "sessionAffinity": "ClientIP"}`)
	r.wireEdit("services", "web", `[{"op": "test", "path": "/spec/ports/0/port", "value": 8080}, {"op": "replace", "path": "/spec/ports/0/port", "value": 9090}]`)
	r.restart()
	r.workloadEnsure(web)

	service, ports := r.workloadService("web").Spec, map[string]int32{}
	for _, port := range service.Ports {
		ports[port.Name] = port.Port
	}
	assert.Equal(t, map[string]int32{"tcp-8080": 8080, "metrics": 9100}, ports)
	assert.Equal(t, corev1.ServiceAffinityClientIP, service.SessionAffinity)
}

func TestAnotherManagersPullPolicyStays(t *testing.T) {
	t.Parallel()
	r, web := newRig(t), wireWorkload("web")
	r.workloadEnsure(web)
	r.applyAsOther("deployments", "web", `"spec": {"template": {"spec": {"containers": [{"name": "main", "imagePullPolicy": "Never"}]}}}`)
	web.Spec.Image = "app:v2"
	r.workloadEnsure(web)
	assert.Equal(t, corev1.PullNever, r.workloadDeployment("web").Spec.Template.Spec.Containers[0].ImagePullPolicy)
}
