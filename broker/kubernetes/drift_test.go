package kubernetes_test

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// driftModel has an object of each kind that applications have on any cluster.
func driftModel(image string, scale int) []store.Application {
	web, db := server(image, "hello"), server(image, "hello")
	web.SecretEnv = map[string]state.Secret{"KEY": state.NewSecret("secret"), "EMPTY": state.NewSecret("")}
	web.Pull = state.Credentials{Username: "robot", Password: state.NewSecret("pull")}
	web.Limits = state.Resources{MilliCPU: 1500, Memory: 1 << 30}
	db.Storage = map[string]state.StorageSpec{
		"data": {Provider: kubernetes.ClaimProvider, Size: 1 << 20}, "scratch": {Provider: kubernetes.EmptyDirProvider, Size: 1 << 20},
	}
	return []store.Application{
		{Name: "web", Scale: scale, Spec: web, Exposure: &state.Exposure{Hostname: "web.example"}},
		{Name: "db", Scale: scale, Spec: db, Exposure: &state.Exposure{}},
	}
}

// driftEssence leaves out what the cluster chooses.
func driftEssence(object *unstructured.Unstructured) []any {
	object = object.DeepCopy()
	for _, field := range []string{"clusterIP", "clusterIPs"} {
		unstructured.RemoveNestedField(object.Object, "spec", field)
	}
	// The digest of a pod depends on the UID of a Secret.
	unstructured.RemoveNestedField(object.Object, "spec", "template", "metadata", "annotations", "chandler-spec")
	ports, _, _ := unstructured.NestedFieldNoCopy(object.Object, "spec", "ports")
	list, _ := ports.([]any)
	for _, port := range list {
		delete(port.(map[string]any), "nodePort")
	}
	return []any{object.GetLabels(), object.Object["spec"], object.Object["data"]}
}

func TestEditedAndDeletedObjectsArePutBack(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.run(0)
	require.NoError(t, r.store.SetApplications(t.Context(), driftModel("busybox", 0)))
	set := func(path, value string) string {
		return `{"op": "add", "path": "` + path + `", "value": ` + value + `}`
	}
	remove := func(path string) string { return `{"op": "remove", "path": "` + path + `"}` }
	const pod, main = "/spec/template/spec", "/spec/template/spec/containers/0"

	for _, c := range []struct {
		plural, name string
		edits        []string
	}{
		{"deployments", "web", []string{
			set("/spec/replicas", "2"), set(main+"/image", `"other"`), set(main+"/command/-", `"more"`), remove(main + "/env/0"),
			remove(pod + "/automountServiceAccountToken"), remove("/metadata/labels/app.kubernetes.io~1part-of"),
			set("/spec/strategy", `{"type": "Recreate"}`), set(main+"/readinessProbe", `{"exec": {"command": ["true"]}}`),
		}},
		{"statefulsets", "db", []string{set(main+"/image", `"other"`), remove(pod+"/volumes/0/emptyDir") + "," + set(pod+"/volumes/0/secret", `{"secretName": "other"}`)}},
		{"services", "web", []string{set("/spec/ports/0/port", "9090"), set("/spec/ports/0/targetPort", "1"), set("/spec/selector/extra", `"x"`), set("/spec/type", `"NodePort"`)}},
		{"services", "db--units", []string{remove("/spec/selector")}},
		{"services", "db--exposed", []string{set("/spec/ports/0/port", "9090"), set("/spec/type", `"NodePort"`)}},
		{"secrets", "web--pull", []string{set("/data/.dockerconfigjson", `"e30="`)}},
		{"ingresses", "web--exposed", []string{set("/spec/rules/0/host", `"other.example"`), set("/spec/rules/-", `{"host": "more.example"}`)}},
	} {
		before := r.wireGet(c.plural, c.name)
		putBack := func(what string, same bool) {
			r.Eventually(func(collect *assert.CollectT) {
				now, err := r.wireKind(c.plural).Get(t.Context(), c.name, metav1.GetOptions{})
				require.NoError(collect, err)
				assert.Equal(collect, driftEssence(before), driftEssence(now), "%s %s: %s", c.plural, c.name, what)
				assert.Equal(collect, same, before.GetUID() == now.GetUID())
			})
		}
		for _, edit := range c.edits {
			r.wireEdit(c.plural, c.name, "["+edit+"]")
			putBack(edit, true)
		}
		require.NoError(t, r.wireKind(c.plural).Delete(t.Context(), c.name, metav1.DeleteOptions{}))
		putBack("deleted", false)
	}
	r.wireSteady()
}

func TestWhatOthersAddIsKeptAndWhatWeDropGoes(t *testing.T) {
	t.Parallel()
	r, web := newRig(t), wireWorkload("web")
	require.NoError(t, r.broker.EnsureWorkload(r.patient(), web))
	r.wireEdit("deployments", "web", `[{"op": "add", "path": "/spec/template/spec/containers/-", "value": {"name": "sidecar", "image": "proxy"}}]`)
	web.Spec.Env = nil
	require.NoError(t, r.broker.EnsureWorkload(r.patient(), web))

	deployment, err := r.Admin.AppsV1().Deployments(r.Namespace).Get(t.Context(), "web", metav1.GetOptions{})
	require.NoError(t, err)
	containers := deployment.Spec.Template.Spec.Containers
	require.Len(t, containers, 2)
	assert.NotContains(t, containers[0].Env, corev1.EnvVar{Name: "GREETING", Value: "hello"})
}

func TestConflictingEditDoesNotBlockANewSpec(t *testing.T) {
	t.Parallel()
	r, web := newRig(t), wireWorkload("web")
	require.NoError(t, r.broker.EnsureWorkload(r.patient(), web))
	r.wireEdit("services", "web", `[{"op": "replace", "path": "/spec/ports/0/port", "value": 9090}]`)
	web.Spec.Ports = append(web.Spec.Ports, state.Port{Number: 8081})
	require.NoError(t, r.broker.EnsureWorkload(r.patient(), web))

	service, err := r.Admin.CoreV1().Services(r.Namespace).Get(t.Context(), "web", metav1.GetOptions{})
	require.NoError(t, err)
	require.Len(t, service.Spec.Ports, 2)
	assert.ElementsMatch(t, []int32{8080, 8081}, []int32{service.Spec.Ports[0].Port, service.Spec.Ports[1].Port})
}

func TestWriteNeverLandsOnAnotherObjectThanWasRead(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		before  string // the method and content type of the request that is overtaken
		foreign bool
	}{
		"apply to a deleted object":       {"PATCH application/apply", false},
		"apply to a foreign object":       {"PATCH application/apply", true},
		"first patch of a foreign object": {"PATCH application/json-patch", true},
		"delete of a foreign object":      {"DELETE", true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var (
				w       wire
				once    sync.Once
				foreign *corev1.Secret
			)
			r, web := newRig(t, w.install), wireWorkload("web")
			web.Scale, web.Spec.Pull = 0, state.Credentials{Username: "robot", Password: state.NewSecret("old")}
			require.NoError(t, r.broker.EnsureWorkload(r.patient(), web))
			secrets := r.Admin.CoreV1().Secrets(r.Namespace)
			w.set(func(request *http.Request) (_ *http.Response, err error) {
				if strings.HasPrefix(request.Method+" "+request.Header.Get("Content-Type"), c.before) && strings.HasSuffix(request.URL.Path, "/web--pull") {
					once.Do(func() {
						if err = secrets.Delete(t.Context(), "web--pull", metav1.DeleteOptions{}); err == nil && c.foreign {
							foreign, err = secrets.Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "web--pull"}}, metav1.CreateOptions{})
						}
					})
				}
				return nil, err
			})

			if web.Spec.Pull.Password = state.NewSecret("new"); c.before == "DELETE" {
				web.Spec.Pull = state.Credentials{}
			}
			err := r.broker.EnsureWorkload(r.patient(), web)
			now, getErr := secrets.Get(t.Context(), "web--pull", metav1.GetOptions{})
			require.NoError(t, getErr)
			if c.foreign && c.before != "DELETE" {
				assert.ErrorIs(t, err, errors.AlreadyExists)
			} else {
				assert.NoError(t, err)
			}
			if c.foreign {
				assert.Equal(t, foreign, now)
			} else {
				require.Len(t, now.ManagedFields, 1)
				assert.Equal(t, metav1.ManagedFieldsOperationUpdate, now.ManagedFields[0].Operation, "it was made again by a create")
			}
		})
	}
}

func TestForeignObjectsAreLeftAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	// This one has all the usual labels, and not the model's UUIDs.
	services := r.Admin.CoreV1().Services(r.Namespace)
	foreign, err := services.Create(t.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "web", Labels: map[string]string{"app.kubernetes.io/name": "web", "app.kubernetes.io/managed-by": "chandler"}},
		Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	r.run(0)
	app := store.Application{Name: "web", Spec: server("busybox", "hello")}
	web := r.add(app)
	r.shows(web, state.StatusError, `Service "web" belongs to someone else`)
	r.remove(web)
	web = r.add(app)
	r.shows(web, state.StatusError, "belongs to someone else")
	now, err := services.Get(t.Context(), "web", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, foreign, now)

	require.NoError(t, services.Delete(t.Context(), "web", metav1.DeleteOptions{}))
	r.live(web)
}

func TestTwoModelsLeaveEachOtherAlone(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*state.Model){
		"another model":      func(m *state.Model) { m.UUID = state.NewUID() },
		"another controller": func(m *state.Model) { m.ControllerUUID = state.NewUID() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// Even the namespace, and the application's name and UID, are the same.
			r, web := newRig(t), wireWorkload("web")
			exposure := broker.Exposure{Application: web.Application}
			require.NoError(t, r.broker.EnsureWorkload(r.patient(), web))
			_, err := r.broker.EnsureExposure(r.patient(), exposure)
			require.NoError(t, err)

			change(&r.config.Model)
			other := r.restart()
			assert.ErrorIs(t, other.EnsureWorkload(r.patient(), web), errors.AlreadyExists)
			_, found, err := other.Workload(r.patient(), web.Application)
			require.NoError(t, err)
			assert.False(t, found)
			writes := r.Requests.Writes()
			status, err := other.EnsureExposure(r.patient(), exposure)
			require.NoError(t, err)
			assert.Contains(t, status.Waiting, "waiting for service")

			// Its provisioners have no record of the application, and sweep up orphans.
			r.run(0)
			r.remove(r.add(store.Application{Name: "web"}))
			for _, remove := range []func() (bool, error){
				func() (bool, error) { return other.DeleteWorkload(t.Context(), web.Application) },
				func() (bool, error) { return other.DeleteExposure(t.Context(), web.Application) },
			} {
				gone, err := remove()
				require.NoError(t, err)
				assert.True(t, gone)
			}
			assert.Equal(t, writes, r.Requests.Writes())
		})
	}
}
