package kubernetes_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

func TestBadWorkloadIsAnErrorBeforeAnythingIsWritten(t *testing.T) {
	t.Parallel()
	type change = func(*broker.Workload)
	long := strings.Repeat("x", 128<<10)
	image := func(image string) change { return func(w *broker.Workload) { w.Spec.Image = image } }
	secret := func(name, value string) change {
		return func(w *broker.Workload) { w.Spec.SecretEnv[name] = state.NewSecret(value) }
	}
	storage := func(provider string, size state.Size, path string, attributes map[string]string) change {
		return func(w *broker.Workload) {
			w.Spec.Storage = map[string]state.StorageSpec{"data": {Provider: provider, Size: size, Path: path, Attributes: attributes}}
		}
	}
	many := func(set func(w *broker.Workload, name, value string)) change {
		return func(w *broker.Workload) {
			for i := range 11 {
				set(w, "BIG_"+strconv.Itoa(i), long[:100<<10])
			}
		}
	}
	// Each of the paths expands to 1KiB.
	paths := func(count int) string { return strings.Repeat("$(STORAGE_DATA)", count) }
	expanding := func(use change) change {
		return func(w *broker.Workload) {
			storage(kubernetes.EmptyDirProvider, state.MiB, strings.Repeat("/dir", 256), nil)(w)
			use(w)
		}
	}
	const claim, bad, unsupported = kubernetes.ClaimProvider, errors.NotValid, errors.NotSupported

	r := newRig(t)
	r.run(0)
	for i, c := range []struct {
		change  change
		kind    errors.ConstError
		message string
	}{
		{func(w *broker.Workload) { w.Application.Name = strings.Repeat("w", 53) }, bad, "at most 52 characters"},
		{image(""), unsupported, "image: must be set"},
		{image("Busybox"), bad, "lower case"},
		{image("https://registry.test/web"), bad, "must be like"},
		{image("-registry.test/web"), bad, "must be like"},
		{image("web:"), bad, "must be like"},
		{image("web@sha256:" + strings.Repeat("a", 40)), bad, "digest in full"},
		{image(long[:256]), bad, "at most 255 characters"},
		{func(w *broker.Workload) { w.Spec.Operator.SecretEnv = map[string]state.Secret{"A/B": {}} }, bad, `operator: secret env "A/B"`},
		{func(w *broker.Workload) { w.Spec.Operator.Image = "Operator" }, bad, "operator: image"},
		{func(w *broker.Workload) { w.Spec.Pull.Username = "a:b" }, bad, "pull: username"},
		{func(w *broker.Workload) { w.Spec.Requests.Memory, w.Spec.Limits.Memory = 0, 512 }, bad, "memory limit 512B"},
		{expanding(func(w *broker.Workload) { w.Spec.Command = []string{"echo", paths(128)} }), bad, "expanded: command: word 2 must be shorter than 128KiB"},
		{expanding(secret("BIG", "s3cret"+paths(128))), bad, `expanded: secret: env "BIG": must be shorter than 128KiB`},
		{expanding(many(func(w *broker.Workload, name, _ string) { secret(name, paths(100))(w) })), bad, "secret env: must be at most 1MiB"},
		{many(func(w *broker.Workload, name, value string) { w.Spec.Env[name] = value }), bad, "command and env: must be at most 1MiB"},
		{many(func(w *broker.Workload, name, value string) { secret(name, value)(w) }), bad, "secret env: must be at most 1MiB"},
		{secret("A/B", "s3cret"), bad, `secret env "A/B"`},
		{storage(claim, 0, "", nil), bad, "size 0B"},
		{storage(kubernetes.EmptyDirProvider, 2*state.PiB, "", nil), bad, "size 2PiB"},
		{storage(kubernetes.EmptyDirProvider, state.MiB, "/proc/data", nil), bad, "outside /proc"},
		{storage(claim, state.MiB, "", map[string]string{"storage-class": "Fast SSD"}), bad, "storage-class"},
		{storage(claim, state.MiB, "", map[string]string{"access-mode": "Sometimes"}), bad, "access-mode"},
		{storage(claim, state.MiB, "", map[string]string{"colour": "blue"}), unsupported, `attribute "colour"`},
		{storage(kubernetes.MemoryProvider, state.MiB, "", map[string]string{"storage-class": "fast"}), unsupported, "has no attributes"},
	} {
		w := workloadInFull("web" + strconv.Itoa(i))
		c.change(&w)
		err := r.broker.EnsureWorkload(t.Context(), w)
		require.ErrorIs(t, err, c.kind, c.message)
		assert.ErrorContains(t, err, c.message)
		assert.NotContains(t, err.Error(), "s3cret")

		app := r.add(store.Application{Name: w.Application.Name, Spec: &w.Spec, Scale: 1})
		r.Eventually(func(collect *assert.CollectT) {
			status := r.status(app)
			assert.Equal(collect, state.StatusError, status.Summary.Value)
			assert.Contains(collect, status.Workload.Report.Status.Message, c.message)
		})
	}
	assert.Empty(t, r.Requests.Writes())

	// The others go on.
	r.live(r.add(store.Application{Name: "good", Spec: server(workloadImage, "hello")}), store.Units)
}

func TestPodsRunAtTheLimitsOfWhatIsAccepted(t *testing.T) {
	t.Parallel()
	r := newWorkloadRig(t)
	spec := server(r.Image(), "hello")
	spec.Env["BIG"] = strings.Repeat("x", 128<<10-len("BIG=")-1)
	spec.Env["odd.name-$(1)"] = "1"
	spec.Storage = map[string]state.StorageSpec{
		strings.Repeat("s", 62) + "a": {Provider: kubernetes.EmptyDirProvider, Size: state.PiB},
		strings.Repeat("s", 62) + "b": {Provider: kubernetes.EmptyDirProvider, Size: state.MiB, Path: "/process"},
	}
	spec.Operator = &state.OperatorSpec{Command: []string{"sleep", "3600"}}
	app := r.add(store.Application{Name: strings.Repeat("w", 52), Spec: spec, Scale: 1})
	assert.Equal(t, "hello", r.workloadPage(r.workloadUnits(app, 1)[0].Address, "/"))
	r.Eventually(func(c *assert.CollectT) {
		assert.Equal(c, state.StatusRunning, r.status(app).Workload.Report.Operator.Value)
	})
}

func TestEachFormOfImageIsAccepted(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	w := workloadNamed("web")
	w.Scale = 0
	digest := "@sha256:" + strings.Repeat("0a", 32)
	for _, w.Spec.Image = range []string{
		"web", "team/web:V1.0_rc-1", "Registry.my--site.test:5000/a/b__c/d.e" + digest, "web:1" + digest, "[::1]:5000/web", strings.Repeat("x", 200),
	} {
		r.workloadEnsure(w)
		assert.Equal(t, w.Spec.Image, r.workloadDeployment("web").Spec.Template.Spec.Containers[0].Image)
	}
}
