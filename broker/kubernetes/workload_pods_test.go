package kubernetes_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// workloadMissingImage is on no node, and names a registry that is not there.
const workloadMissingImage = "localhost/busybox:missing"

// newWorkloadRig runs the provisioners, for a test that talks to pods.
func newWorkloadRig(t *testing.T, options ...func(*kubernetes.Config)) *rig {
	r := newRig(t, options...)
	r.NodeIP()
	r.run(0)
	return r
}

// workloadUnits waits until an application is live with so many units and no more.
func (r *rig) workloadUnits(app state.Ref, count int) (units []state.Unit) {
	r.t.Helper()
	r.Eventually(func(c *assert.CollectT) {
		status := r.status(app)
		units = status.Workload.Report.Units
		assert.Equal(c, state.StatusActive, status.Summary.Value, status.Summary.Message)
		assert.Len(c, units, count)
	})
	return units
}

// workloadUnitShows waits for any unit to have a status.
func (r *rig) workloadUnitShows(app state.Ref, value state.StatusValue, message string) {
	r.t.Helper()
	r.Eventually(func(c *assert.CollectT) {
		units := r.status(app).Workload.Report.Units
		for _, unit := range units {
			if unit.Status.Value == value && strings.Contains(unit.Status.Message, message) {
				return
			}
		}
		c.Errorf("no unit is %s with %q: %+v", value, message, units)
	})
}

func TestPodsAreDeployedScaledUpdatedAndRemoved(t *testing.T) {
	t.Parallel()
	r := newWorkloadRig(t)
	app := r.add(store.Application{Name: "web", Spec: server(r.Image(), "one"), Scale: 1})
	serve := func(count int, greeting string) []state.Unit {
		t.Helper()
		units := r.workloadUnits(app, count)
		for _, unit := range units {
			assert.Equal(t, greeting, r.workloadPage(unit.Address, "/"))
		}
		return units
	}
	first := serve(1, "one")[0]
	addresses := r.status(app).Workload.Report.Addresses
	require.Equal(t, r.workloadService("web").Spec.ClusterIPs, addresses)
	assert.Equal(t, "one", r.workloadPage(addresses[0], "/"))

	require.NoError(t, r.store.Scale(t.Context(), app, 2))
	assert.Contains(t, serve(2, "one"), first)

	require.NoError(t, r.store.SetSpec(t.Context(), app, *server(r.Image(), "two")))
	serve(2, "two")

	require.NoError(t, r.store.Scale(t.Context(), app, 1))
	serve(1, "two")
	assert.Equal(t, addresses, r.status(app).Workload.Report.Addresses)

	r.remove(app)
	assert.False(t, r.workloadExists(app))
}

func TestPodsGetVariablesExpandedAndOtherTextUnchanged(t *testing.T) {
	t.Parallel()
	r := newWorkloadRig(t)
	texts := []string{"$", "$$", "$$$", "$(A)", "$$(A)", "$(UNSET)", "$(CHANDLER_UNIT)", "$(", "${A} $A $PORT", "a$", "$é", "", "two\nlines 'é' \"\\"}
	// The path shows that a value is not expanded again, by the broker or the kubelet.
	const path = "/data/$$/$(A)/$(PORT)"
	written := append([]string{"$(PORT)", "$(PORT_53):$(PORT_8080)", "$(STORAGE_DATA)/a", "$$(PORT)", "$$(STORAGE_DATA)"}, texts...)
	arrived := append([]string{"8080", "53:8080", path + "/a", "$(PORT)", "$(STORAGE_DATA)"}, texts...)
	spec := &state.Spec{
		Image: r.Image(), Env: map[string]string{"A": "expanded"}, SecretEnv: map[string]state.Secret{},
		Ports:     []state.Port{{Number: 8080}, {Number: 53, Protocol: state.UDP}},
		Storage:   map[string]state.StorageSpec{"data": {Provider: kubernetes.EmptyDirProvider, Size: state.MiB, Path: path}},
		Command:   append([]string{"sh", "-c", `cd /tmp; printf '%s\0' "$@" >command; cat /proc/$$/environ >env; httpd -f -p "$0"`, "$(PORT)"}, written...),
		Readiness: &state.Probe{Command: append([]string{"sh", "-c", `cd /tmp; printf '%s\0' "$@" >draft; mv draft probe`, "sh"}, written...)},
	}
	want := []string{"PORT=8080", "PORT_8080=8080", "PORT_53=53", "STORAGE_DATA=" + path, "CHANDLER_APPLICATION=web"}
	for i, text := range written {
		plain, secret := "PLAIN_"+strconv.Itoa(i), "SECRET_"+strconv.Itoa(i)
		spec.Env[plain], spec.SecretEnv[secret] = text, state.NewSecret(text)
		want = append(want, plain+"="+arrived[i], secret+"="+arrived[i])
	}
	address := r.workloadUnits(r.add(store.Application{Name: "web", Spec: spec, Scale: 1}), 1)[0].Address
	words := func(path string) []string {
		return strings.Split(strings.TrimSuffix(r.workloadPage(address, path), "\x00"), "\x00")
	}
	assert.Equal(t, arrived, words("/command"))
	assert.Equal(t, arrived, words("/probe"))
	env := words("/env")
	assert.Subset(t, env, want)
	assert.NotContains(t, strings.Join(env, "\n"), "WEB_SERVICE_HOST", "service links must be off")
}

func TestPodsRecoverOnceABadImageIsCorrected(t *testing.T) {
	t.Parallel()
	for kind, storage := range map[string]map[string]state.StorageSpec{"Deployment": nil, "StatefulSet": workloadStorage(kubernetes.EmptyDirProvider)} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			r := newWorkloadRig(t)
			spec := func(image, greeting string) *state.Spec {
				spec := server(image, greeting)
				spec.Storage = storage
				return spec
			}
			app := r.add(store.Application{Name: "web", Spec: spec(workloadMissingImage, "never"), Scale: 2})
			correct := func(greeting string) {
				require.NoError(t, r.store.SetSpec(t.Context(), app, *spec(r.Image(), greeting)))
				for _, unit := range r.workloadUnits(app, 2) {
					assert.Equal(t, greeting, r.workloadPage(unit.Address, "/"))
				}
			}
			r.shows(app, state.StatusError, workloadMissingImage)
			assert.Contains(t, r.workloadObjects(app, workloadKinds...), kind+"/web")
			correct("one")

			// As an update, the bad image leaves an old unit serving.
			require.NoError(t, r.store.SetSpec(t.Context(), app, *spec(workloadMissingImage, "never")))
			r.shows(app, state.StatusError, workloadMissingImage)
			assert.Equal(t, "one", r.workloadPage(r.status(app).Workload.Report.Addresses[0], "/"))
			correct("two")
		})
	}
}

func TestEmptyDirsLiveAndDieWithTheirPods(t *testing.T) {
	t.Parallel()
	r := newWorkloadRig(t)
	app := r.add(store.Application{Name: "web", Scale: 1, Spec: &state.Spec{
		Image: r.Image(), Ports: []state.Port{{Number: 8080}},
		Command: []string{"sh", "-c", `cd "$STORAGE_DATA"; echo "$CHANDLER_UNIT" >>starts; grep " $STORAGE_FAST " /proc/mounts >fast; exec httpd -f -p "$PORT"`},
		Storage: map[string]state.StorageSpec{
			"data": {Provider: kubernetes.EmptyDirProvider, Size: 64 * state.MiB, Path: "/data"},
			"fast": {Provider: kubernetes.MemoryProvider, Size: 8 * state.MiB, ReadOnly: true},
		},
	}})
	unit := r.workloadUnits(app, 1)[0]
	assert.Equal(t, "web/0\n", r.workloadPage(unit.Address, "/starts"))
	assert.Regexp(t, `^tmpfs /storage/fast tmpfs ro,.*size=8192k`, r.workloadPage(unit.Address, "/fast"))
	for i := range unit.Filesystems {
		unit.Filesystems[i].Status = state.Status{Value: unit.Filesystems[i].Status.Value}
	}
	attached := state.Status{Value: state.StatusAttached}
	assert.Equal(t, []state.UnitFilesystem{
		{Storage: "data", Size: 64 * state.MiB, Path: "/data", Status: attached},
		{Storage: "fast", Size: 8 * state.MiB, Path: "/storage/fast", ReadOnly: true, Status: attached},
	}, unit.Filesystems)
	assert.Empty(t, r.workloadObjects(app, corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims")))

	require.NoError(t, r.Admin.CoreV1().Pods(r.Namespace).Delete(t.Context(), unit.ID, metav1.DeleteOptions{}))
	r.Eventually(func(c *assert.CollectT) {
		units := r.status(app).Workload.Report.Units
		assert.True(c, len(units) == 1 && units[0].UID != unit.UID)
	})
	assert.Equal(t, "web/0\n", r.workloadPage(r.workloadUnits(app, 1)[0].Address, "/starts"))

	r.remove(app)
	assert.False(t, r.workloadExists(app))
}

func TestOperatorPodsAreReportedApartFromUnits(t *testing.T) {
	t.Parallel()
	r := newWorkloadRig(t)
	spec := server(r.Image(), "unit")
	spec.SecretEnv = map[string]state.Secret{"TOKEN": state.NewSecret("for units only")}
	spec.Operator = &state.OperatorSpec{Image: workloadMissingImage}
	app := r.add(store.Application{Name: "web", Spec: spec, Scale: 1})
	shows := func(value state.StatusValue) {
		t.Helper()
		r.Eventually(func(c *assert.CollectT) { assert.Equal(c, value, r.status(app).Workload.Report.Operator.Value) })
	}
	shows(state.StatusError)
	r.workloadUnitShows(app, state.StatusRunning, "")
	unit := r.status(app).Workload.Report.Units[0]

	spec.Operator = &state.OperatorSpec{
		Command: []string{"sh", "-c", `printf %s "$ROLE of $CHANDLER_APPLICATION$TOKEN" >/tmp/index.html; exec httpd -f -p 8080 -h /tmp`},
		Env:     map[string]string{"ROLE": "$$operator"},
	}
	require.NoError(t, r.store.SetSpec(t.Context(), app, *spec))
	shows(state.StatusRunning)
	pods, err := r.Admin.CoreV1().Pods(r.Namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "app.kubernetes.io/component=operator"})
	require.NoError(t, err)
	require.Len(t, pods.Items, 1)
	assert.Equal(t, "$$operator of web", r.workloadPage(pods.Items[0].Status.PodIP, "/"))
	assert.Equal(t, "unit", r.workloadService("web").Spec.Selector["app.kubernetes.io/component"], "the service must pass over the operator")

	spec.Operator = nil
	require.NoError(t, r.store.SetSpec(t.Context(), app, *spec))
	shows(state.StatusTerminated)
	r.Eventually(func(c *assert.CollectT) { assert.Len(c, r.workloadObjects(app, workloadDeployments, workloadPods), 2) })
	assert.Equal(t, []state.Unit{unit}, r.workloadUnits(app, 1), "the operator's changes must leave the unit alone")
}

func TestRealPodsShowEachRowOfTheStatusTable(t *testing.T) {
	t.Parallel()
	shell := func(script string) []string { return []string{"sh", "-c", script} }
	for name, c := range map[string]struct {
		spec    state.Spec
		hook    func(*corev1.PodSpec)
		unit    state.StatusValue
		summary state.StatusValue
		message string
	}{
		"unschedulable":   {spec: state.Spec{Requests: state.Resources{MilliCPU: 1e7}}, unit: state.StatusBlocked, summary: state.StatusBlocked, message: "Insufficient cpu"},
		"crash loop":      {spec: state.Spec{Command: shell("exit 3")}, unit: state.StatusError, summary: state.StatusError, message: "exit status 3"},
		"clean exits":     {spec: state.Spec{Command: shell("exit 0")}, unit: state.StatusError, summary: state.StatusError, message: "exit status 0"},
		"unable to start": {spec: state.Spec{Command: []string{"/bin/absent"}}, unit: state.StatusError, summary: state.StatusError, message: "/bin/absent"},
		"unable to pull": {
			hook: func(pod *corev1.PodSpec) { pod.Containers[0].Image = workloadMissingImage },
			unit: state.StatusError, summary: state.StatusError, message: "ImagePull",
		},
		"out of memory": {
			spec: state.Spec{Command: shell("sleep 1; exec dd if=/dev/zero of=/dev/null bs=256M"), Limits: state.Resources{Memory: 32 * state.MiB}},
			unit: state.StatusError, summary: state.StatusError, message: "out of memory",
		},
		"init container": {
			hook: func(pod *corev1.PodSpec) {
				pod.InitContainers = []corev1.Container{{Name: "setup", Image: pod.Containers[0].Image, Command: shell("exit 4")}}
			},
			unit: state.StatusError, summary: state.StatusError, message: "container setup: CrashLoopBackOff: keeps ending with exit status 4",
		},
		"not yet scheduled": {hook: func(pod *corev1.PodSpec) { pod.SchedulerName = "absent" }, unit: state.StatusAllocating, summary: state.StatusWaiting},
		"not ready":         {spec: state.Spec{Ports: []state.Port{{Number: 8080}}}, unit: state.StatusMaintenance, summary: state.StatusWaiting, message: "not ready"},
		"ready":             {unit: state.StatusRunning, summary: state.StatusActive},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newWorkloadRig(t, workloadHook(func(_ state.Ref, pod *corev1.PodTemplateSpec) {
				if c.hook != nil {
					c.hook(&pod.Spec)
				}
			}))
			c.spec.Image = r.Image()
			app := r.add(store.Application{Name: "web", Spec: &c.spec, Scale: 1})
			r.workloadUnitShows(app, c.unit, c.message)
			r.shows(app, c.summary, c.message)

			// The finalizer holds the pod in the first row, which overrides each other.
			id := r.status(app).Workload.Report.Units[0].ID
			r.workloadPatch(workloadPods, id, `{"metadata": {"finalizers": ["example.test/hold"]}}`)
			require.NoError(t, r.store.Scale(t.Context(), app, 0))
			r.workloadUnitShows(app, state.StatusTerminated, "")
			r.workloadPatch(workloadPods, id, `{"metadata": {"finalizers": null}}`)
			r.workloadUnits(app, 0)
		})
	}
}
