package kubernetes_test

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

func TestTooManyRequestsBecomesADelayAndIsNotRetriedInPlace(t *testing.T) {
	t.Parallel()
	var w wire
	r, web := newRig(t, w.install), wireWorkload("web")
	for header, delay := range map[string]time.Duration{"7": 7 * time.Second, "": time.Second} {
		var posts atomic.Int32
		w.set(func(request *http.Request) (*http.Response, error) {
			if request.Method != http.MethodPost {
				return nil, nil
			}
			posts.Add(1)
			return wireBusy(header), nil
		})
		err := r.broker.EnsureWorkload(r.patient(), web)
		assert.Equal(t, delay, backoff.RetryAfter(err), err)
		assert.EqualValues(t, 1, posts.Load())
	}
	w.set(nil)
	assert.NoError(t, r.broker.EnsureWorkload(r.patient(), web))
}

func TestRetryAfterIsHonoured(t *testing.T) {
	t.Parallel()
	for name, method := range map[string]string{"by an informer": http.MethodGet, "by a provisioner": http.MethodPost} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var (
				w       wire
				refused atomic.Pointer[time.Time]
				waited  atomic.Int64
			)
			w.set(func(request *http.Request) (*http.Response, error) {
				switch {
				case request.Method != method || !strings.HasSuffix(request.URL.Path, "/deployments"):
				case refused.CompareAndSwap(nil, new(time.Now())):
					return wireBusy("2"), nil
				default:
					waited.CompareAndSwap(0, int64(time.Since(*refused.Load())))
				}
				return nil, nil
			})
			r := newRig(t, w.install)
			r.run(0)
			r.live(r.add(store.Application{Name: "web", Spec: server("busybox", "hello")}))
			assert.GreaterOrEqual(t, time.Duration(waited.Load()), 2*time.Second)
		})
	}
}

func TestObjectThatTheServerRefusesIsNotValidAndCostsOthersNothing(t *testing.T) {
	t.Parallel()
	policy := corev1.DNSDefault
	r := newRig(t, func(c *kubernetes.Config) {
		c.PodTemplate = func(_ state.Ref, pod *corev1.PodTemplateSpec) error {
			pod.Spec.DNSPolicy = policy
			return nil
		}
	})
	web := wireWorkload("web")
	require.NoError(t, r.broker.EnsureWorkload(r.patient(), web))
	r.wireEdit("deployments", "web", `[{"op": "add", "path": "/metadata/labels/team", "value": "blue"}]`)

	policy = "Sometimes"
	for _, w := range []broker.Workload{web, wireWorkload("new")} {
		err := r.broker.EnsureWorkload(r.patient(), w)
		assert.ErrorIs(t, err, errors.NotValid)
		assert.ErrorContains(t, err, "dnsPolicy")
	}
	policy = corev1.DNSClusterFirst
	require.NoError(t, r.broker.EnsureWorkload(r.patient(), web))
	assert.Equal(t, "blue", r.wireGet("deployments", "web").GetLabels()["team"])
}

func TestForbiddenNamesTheRightAndRecoversOnceItIsGranted(t *testing.T) {
	t.Parallel()
	for verb, others := range map[string]string{"list": `"get", "watch", "create"`, "watch": `"get", "list", "create"`, "create": `"get", "list", "watch"`} {
		t.Run(verb, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.wireEdit("roles", "chandler", `[{"op": "test", "path": "/rules/2/resources/0", "value": "deployments"},
				{"op": "replace", "path": "/rules/2/verbs", "value": [`+others+`]}]`)
			probe := wireWorkload("probe")
			r.Eventually(func(c *assert.CollectT) { // The Role takes a moment to count.
				probe.Application.Name += "x"
				assert.ErrorIs(c, r.restart().EnsureWorkload(t.Context(), probe), errors.Forbidden)
			})
			r.run(0)
			web := r.add(store.Application{Name: "web", Spec: server("busybox", "hello")})
			r.shows(web, state.StatusError, "needs the right to "+verb)
			assert.Contains(t, r.status(web).Summary.Message, `.apps in namespace "`+r.Namespace)

			r.Grant(rbacv1.PolicyRule{APIGroups: []string{"apps"}, Resources: []string{"deployments", "statefulsets"}, Verbs: []string{verb}})
			r.live(web)
			r.wireSteady()
		})
	}
}

func TestQuotaIsNotMistakenForAMissingRight(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	_, err := r.Admin.CoreV1().ResourceQuotas(r.Namespace).Create(t.Context(), &corev1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Name: "none"},
		Spec:       corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{corev1.ResourceServices: resource.MustParse("0")}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	r.Eventually(func(c *assert.CollectT) {
		err = r.broker.EnsureWorkload(t.Context(), wireWorkload("web-x"+string(state.NewUID())[:8]))
		assert.ErrorContains(c, err, "exceeded quota")
	})
	assert.ErrorIs(t, err, errors.Forbidden)
	assert.NotContains(t, err.Error(), "right")
}

func TestLostClusterShowsInStatusAndIsRetried(t *testing.T) {
	t.Parallel()
	for message, fault := range map[string]wireTap{
		"refuses our credentials": func(request *http.Request) (*http.Response, error) {
			request.Header.Set("Authorization", "Bearer expired")
			return nil, nil
		},
		"connection refused": func(*http.Request) (*http.Response, error) {
			return nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
		},
	} {
		t.Run(message, func(t *testing.T) {
			t.Parallel()
			var w wire
			w.set(fault)
			r := newRig(t, w.install)
			r.run(0)
			web := r.add(store.Application{Name: "web", Spec: server("busybox", "hello")})
			r.shows(web, state.StatusError, message)
			informer := r.broker.Report().Children[0]
			assert.Equal(t, worker.Restarting, informer.State)
			assert.Contains(t, informer.LastError, message)
			w.set(nil)
			r.live(web)

			// This time the watches stay open, and only new requests fail.
			w.set(fault)
			require.NoError(t, r.store.RemoveApplication(t.Context(), web))
			r.Eventually(func(c *assert.CollectT) { assert.Contains(c, r.status(web).Summary.Message, message) })
			w.set(nil)
			r.remove(web)
			r.wireSteady()
		})
	}
}

func TestSilentClusterHoldsUpNeitherACallNorAStop(t *testing.T) {
	t.Parallel()
	var w wire
	w.set(func(request *http.Request) (*http.Response, error) {
		<-request.Context().Done()
		return nil, request.Context().Err()
	})
	r, web := newRig(t, w.install), wireWorkload("web")
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	assert.ErrorContains(t, r.broker.EnsureWorkload(ctx, web), "does not answer")
	require.NoError(t, worker.Stop(r.broker))
	assert.ErrorIs(t, r.broker.EnsureWorkload(t.Context(), web), worker.ErrStopped)
	assert.Equal(t, worker.Stopped, r.broker.Report().State)
}

func TestRequestRateIsSharedByAllKinds(t *testing.T) {
	t.Parallel()
	const qps = 10
	var (
		w        wire
		requests atomic.Int32
	)
	w.set(func(*http.Request) (*http.Response, error) {
		requests.Add(1)
		return nil, nil
	})
	r := newRig(t, w.install, func(c *kubernetes.Config) { c.QPS, c.Burst = qps, 1 })
	began := time.Now()
	_, err := r.broker.DeleteWorkload(r.patient(), wireWorkload("web").Application)
	require.NoError(t, err)
	require.GreaterOrEqual(t, requests.Load(), int32(5), "one listing of each kind")
	assert.GreaterOrEqual(t, time.Since(began), time.Duration(requests.Load()-1)*time.Second/qps-time.Millisecond)
}

func TestMissingNamespaceIsReportedOrMade(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(c *kubernetes.Config) { c.Namespace = c.Model.Name + "-new" })
	role, err := r.Admin.RbacV1().Roles(r.Namespace).Get(t.Context(), "chandler", metav1.GetOptions{})
	require.NoError(t, err)
	r.Grant(role.Rules...)
	r.run(0)
	web := r.add(store.Application{Name: "web", Spec: server("busybox", "hello")})
	r.shows(web, state.StatusError, `-new" does not exist: this needs the right to create namespaces`)

	r.Grant(rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"namespaces"}, Verbs: []string{"create"}})
	namespaces := r.Admin.CoreV1().Namespaces()
	t.Cleanup(func() {
		assert.NoError(t, namespaces.Delete(context.Background(), r.config.Namespace, metav1.DeleteOptions{}))
	})
	r.live(web)
	r.remove(web)
	made, err := namespaces.Get(t.Context(), r.config.Namespace, metav1.GetOptions{})
	require.NoError(t, err)
	assert.EqualValues(t, r.Model.UUID, made.Labels[broker.TagModel])
	assert.Nil(t, made.DeletionTimestamp)
}

func TestClusterWarningsGoToTheLogger(t *testing.T) {
	t.Parallel()
	var log bytes.Buffer
	r := newRig(t, func(c *kubernetes.Config) {
		c.Rest.WarningHandler, c.Logger = nil, slog.New(slog.NewTextHandler(&log, nil))
		c.PodTemplate = func(_ state.Ref, pod *corev1.PodTemplateSpec) error {
			pod.Spec.NodeSelector = map[string]string{"beta.kubernetes.io/os": "linux"}
			return nil
		}
	})
	require.NoError(t, r.broker.EnsureWorkload(r.patient(), wireWorkload("web")))
	r.stop()
	assert.Contains(t, log.String(), "deprecated")
}
