package kubernetes_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/state"
)

func TestPullPolicyFollowsTheImage(t *testing.T) {
	t.Parallel()
	r, web := newRig(t), wireWorkload("web")
	web.Scale, web.Spec.Operator, web.Spec.Stop.Signal = 0, &state.OperatorSpec{Command: []string{"operate"}}, "INT"
	for _, image := range []string{"app:v1", "app:v2", "app:latest", "app", "app:v3"} {
		web.Spec.Image = image
		r.workloadEnsure(web)
		want := corev1.PullAlways
		if strings.Contains(image, ":v") {
			want = corev1.PullIfNotPresent
		}
		unit, operator := r.workloadDeployment("web").Spec.Template.Spec, r.workloadDeployment("web--operator").Spec.Template.Spec
		for _, container := range []corev1.Container{unit.Containers[0], unit.InitContainers[0], operator.Containers[0]} {
			assert.Equal(t, want, container.ImagePullPolicy, image)
		}
	}
}

func TestAnyTextSurvivesAnUpdate(t *testing.T) {
	t.Parallel()
	var text strings.Builder
	for character := rune(1); character <= 0x2ff; character++ {
		text.WriteRune(character)
	}
	text.WriteString(" \u2028 \u2029 \ufeff \ufffd \ufffe \uffff \U0001f600 \U0010ffff \\u007f --- # ")
	r, web := newRig(t), wireWorkload("web")
	web.Scale, web.Spec.Env["A"] = 0, text.String()
	for range 2 {
		r.workloadEnsure(web)
		assert.Equal(t, strings.ReplaceAll(text.String(), "$", "$$"), r.workloadDeployment("web").Spec.Template.Spec.Containers[0].Env[0].Value)
		web.Generation++
	}
}

// The test is not parallel, since the default class is the whole cluster's.
func TestObjectsDependOnTheLastRecordAlone(t *testing.T) {
	classes := newRig(t).Admin.NetworkingV1().IngressClasses()
	class, err := classes.Create(t.Context(), &networkingv1.IngressClass{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "usual-", Annotations: map[string]string{networkingv1.AnnotationIsDefaultIngressClass: "true"}},
		Spec:       networkingv1.IngressClassSpec{Controller: "example.com/ingress"},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, classes.Delete(context.Background(), class.Name, metav1.DeleteOptions{})) })

	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 0))
			r, fresh := newRig(t, workloadHook(historyHook)), newRig(t, workloadHook(historyHook))
			w, plural := wireWorkload("web"), "deployments"
			if seed%2 == 1 {
				w.Spec.Storage, plural = workloadStorage(kubernetes.ClaimProvider), "statefulsets"
			}
			// A change between these two orders replaces the controller, with the edit below.
			update := state.UpdateOrder("")
			if seed%4 == 0 {
				update, plural = state.StopFirst, "statefulsets"
			}
			w.Spec.Update = update
			// With storage the user stays the same, because a change adds the container that transfers the data.
			user := map[uint64]*state.User{3: {UID: 101, GID: 103}, 5: {UID: 0, GID: 0}}[seed]
			w.Spec.User = user
			// Someone edits both alike, one before its history and one after.
			w.Scale = 0
			r.workloadEnsure(w)
			r.wireEdit(plural, "web", othersEdit)
			defer r.wireEdit(plural, "web", dropFinalizers)

			for step := range 8 {
				w.Generation, w.Spec = w.Generation+1, randomSpec(random, w.Spec.Storage)
				if w.Spec.Update = update; w.Spec.Storage != nil {
					w.Spec.User = user
				}
				exposure := broker.Exposure{Application: w.Application, Exposure: randomExposure(random, seed >= 3)}
				r.ensureBoth(w, exposure)
				fresh.ensureBoth(w, exposure)
				fresh.wireEdit(plural, "web", othersEdit)
				require.Equal(t, fresh.contents(w.Application), r.contents(w.Application), "step %d", step)
				r.keepsOthersEdit(plural, "web")

				fresh.wireEdit(plural, "web", dropFinalizers)
				fresh.Eventually(func(c *assert.CollectT) {
					closed, closeErr := fresh.broker.DeleteExposure(t.Context(), w.Application)
					gone, err := fresh.broker.DeleteWorkload(t.Context(), w.Application)
					assert.True(c, closed && gone, "%v, %v", closeErr, err)
				})
			}
		})
	}
}

func (r *rig) ensureBoth(w broker.Workload, exposure broker.Exposure) {
	r.t.Helper()
	r.workloadEnsure(w)
	_, err := r.broker.EnsureExposure(r.patient(), exposure)
	require.NoError(r.t, err)
}

// contents returns an application's objects as JSON, without the rig's own names,
// our digests and what the server assigns.
func (r *rig) contents(app state.Ref) map[string]string {
	all := map[string]string{}
	for name, object := range r.workloadObjects(app, append(workloadKinds, networkingv1.SchemeGroupVersion.WithResource("ingresses"))...) {
		annotations := object.GetAnnotations()
		maps.DeleteFunc(annotations, func(key, _ string) bool { return key == "chandler-hash" || key == "deployment.kubernetes.io/revision" })
		ports, _, _ := unstructured.NestedSlice(object.Object, "spec", "ports")
		var nodePorts []bool
		for _, port := range ports {
			nodePorts = append(nodePorts, port.(map[string]any)["nodePort"] != nil)
		}
		text, err := json.MarshalIndent(append(driftEssence(object), annotations, nodePorts), "", " ")
		require.NoError(r.t, err)
		all[maskSecretDigests(name)] = strings.NewReplacer(r.Namespace, "", string(r.Model.UUID), "", string(r.Model.ControllerUUID), "").Replace(maskSecretDigests(string(text)))
	}
	return all
}

// historyHook sets fields that a spec cannot, for some specs.
func historyHook(_ state.Ref, pod *corev1.PodTemplateSpec) {
	if main := pod.Spec.Containers[0]; len(main.Command) == 1 {
		pod.Spec.ServiceAccountName = main.Command[0]
		pod.Spec.InitContainers = []corev1.Container{{Name: "prepare", Image: main.Image}}
	}
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func randomSpec(random *rand.Rand, storage map[string]state.StorageSpec) state.Spec {
	text := func() string { return pick(random, "", "a", "a\x7fb", "a\u0085b", " no\n", "$(PORT)") }
	probe := func() *state.Probe {
		return pick(random, nil, &state.Probe{}, &state.Probe{Path: "/", Failures: 9, Timeout: 5 * time.Second}, &state.Probe{Command: []string{"check", text()}})
	}
	secret := state.NewSecret(text())
	return state.Spec{
		Image:     pick(random, "app:v1", "app:v2", "app:latest", "registry.test/app"),
		Pull:      pick(random, state.Credentials{}, state.Credentials{Username: "robot", Password: state.NewSecret("pull")}),
		Command:   pick(random, nil, []string{"serve"}, []string{"serve", text()}),
		Env:       pick(random, nil, map[string]string{"A": text()}, map[string]string{"A": text(), "B": text()}),
		SecretEnv: pick(random, nil, map[string]state.Secret{"C": secret}, map[string]state.Secret{"D": secret, "E": secret}),
		Ports: pick(random, []state.Port{{Number: 8080}}, []state.Port{{Number: 80}, {Number: 8080}},
			[]state.Port{{Number: 8080}, {Number: 53, Protocol: state.UDP}, {Number: 53}, {Number: 80}}),
		Requests:  pick(random, state.Resources{}, state.Resources{MilliCPU: 100}),
		Limits:    pick(random, state.Resources{}, state.Resources{MilliCPU: 500, Memory: state.GiB}),
		Readiness: probe(), Liveness: probe(), Storage: storage,
		Stop:     pick(random, state.Stop{}, state.Stop{Signal: "INT"}, state.Stop{Grace: time.Minute}),
		Init:     pick(random, nil, [][]string{{"prepare", text()}}, [][]string{{"first"}, {"second"}}),
		User:     pick(random, nil, &state.User{}, &state.User{UID: 101, GID: 103}),
		MinReady: pick(random, 0, time.Second, time.Hour),
	}
}

func randomExposure(random *rand.Rand, mostlyRouted bool) state.Exposure {
	annotations := pick(random, nil, map[string]string{"note": "a\u0085b"})
	if mostlyRouted == (random.IntN(8) > 0) {
		exposure := state.Exposure{Hostname: pick(random, "a.example", "b.example"), Path: pick(random, "", "/shop"), Target: 8080, TLSSecret: pick(random, "", "tls"), Annotations: annotations}
		switch random.IntN(3) {
		case 0:
			exposure.Options = map[string]string{"ingress-class": "other"}
		case 1:
			exposure.Annotations = map[string]string{"kubernetes.io/ingress.class": "old"}
		}
		return exposure
	}
	exposure := state.Exposure{Ports: pick(random, nil, []state.ExposedPort{{Number: 443, Target: 8080}}), Annotations: annotations}
	switch random.IntN(3) {
	case 0:
		exposure.Options = map[string]string{"type": "nodeport"}
	case 1:
		exposure.Sources = []netip.Prefix{netip.MustParsePrefix(pick(random, "10.0.0.0/8", "192.0.2.0/24"))}
	}
	return exposure
}
