package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientset "k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/flowcontrol"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker"
)

const (
	// kubeconfigVariable is how cluster.sh names its throwaway cluster.
	kubeconfigVariable = "CHANDLER_TEST_KUBECONFIG"

	applications = 500
	// These are Chandler's defaults, and every side has them.
	concurrency, qps, burst = 8, 200, 400
)

var clusterScript = flag.String("cluster", "", "the `path` of .ci/cluster.sh, without which there is no cluster work")

// launcher gives each run of the cluster work a new control plane. One that holds an
// earlier run's Services is slower to make more, so the order would decide the result.
func launcher(w work) []string {
	if w.name != "cluster" && w.name != operatorWork.name {
		return nil
	}
	return []string{*clusterScript, "control-plane", "--"}
}

func clusterWork() []work {
	if *clusterScript == "" {
		return nil
	}
	return []work{{"cluster", []side{
		{"chandler", onCluster(runChandler)},
		{"controller-runtime", onCluster(runController)},
		{"direct", onCluster(runDirect)},
	}}, operatorWork}
}

// trial is one side's namespace, and its counted, rate-limited way to the server.
type trial struct {
	config    *rest.Config
	admin     clientset.Interface
	namespace string
	// deployment and service are the JSON of what Chandler makes for "template".
	deployment, service string
	created             atomic.Int32
}

func clusterSpec() *state.Spec {
	return &state.Spec{Image: "localhost/none:1", Ports: []state.Port{{Number: 8080}}}
}

// onCluster times a side from its start until the server has made a Deployment
// and a Service for each application.
func onCluster(run func(context.Context, *trial)) func() []figure {
	return func() []figure {
		ctx, t := context.Background(), newTrial()
		empty := memory()
		took := timed(func() {
			go run(ctx, t)
			until(func() bool { return t.created.Load() == 2*applications })
		})
		// The memory is measured once this side has seen all that the cluster's own controllers do.
		for ready := 0; ready < applications; time.Sleep(time.Second) {
			ready = 0
			for _, d := range must(t.admin.AppsV1().Deployments(t.namespace).List(ctx, metav1.ListOptions{})).Items {
				ready += int(d.Status.Replicas)
			}
		}
		return []figure{{"ms", milliseconds(took)}, {"MB", (memory() - empty) / 1e6}}
	}
}

func newTrial() *trial {
	if os.Getenv(kubeconfigVariable) == "" {
		log.Fatal("a side of the cluster work must be run by cluster.sh")
	}
	ctx, config := context.Background(), must(clientcmd.BuildConfigFromFlags("", os.Getenv(kubeconfigVariable)))
	config.QPS, config.ContentType = -1, "application/vnd.kubernetes.protobuf"
	t := &trial{admin: clientset.NewForConfigOrDie(config), config: rest.CopyConfig(config)}
	t.namespace = must(t.admin.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "bench-"}}, metav1.CreateOptions{})).Name

	// The peers make the very objects that Chandler does.
	const name = "template"
	b := must(kubernetes.New(kubernetes.Config{Rest: config, Model: inMemory().Model(), Namespace: t.namespace, Logger: quiet}))
	check(b.EnsureWorkload(ctx, broker.Workload{Application: state.Ref{UID: name, Name: name}, Generation: 1, Spec: *clusterSpec()}))
	check(worker.Stop(b))
	d := must(t.admin.AppsV1().Deployments(t.namespace).Get(ctx, name, metav1.GetOptions{}))
	s := must(t.admin.CoreV1().Services(t.namespace).Get(ctx, name, metav1.GetOptions{}))
	d.Spec.Replicas, s.Spec.ClusterIP, s.Spec.ClusterIPs = new(int32(1)), "", nil
	fresh := func(m metav1.ObjectMeta) metav1.ObjectMeta {
		return metav1.ObjectMeta{Name: m.Name, Namespace: m.Namespace, Labels: m.Labels, Annotations: m.Annotations}
	}
	t.deployment = string(must(json.Marshal(appsv1.Deployment{ObjectMeta: fresh(d.ObjectMeta), Spec: d.Spec})))
	t.service = string(must(json.Marshal(corev1.Service{ObjectMeta: fresh(s.ObjectMeta), Spec: s.Spec})))

	t.config.RateLimiter = flowcontrol.NewTokenBucketRateLimiter(qps, burst)
	t.config.Wrap(func(next http.RoundTripper) http.RoundTripper { return counter{next, &t.created} })
	return t
}

type counter struct {
	next    http.RoundTripper
	created *atomic.Int32
}

func (c counter) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := c.next.RoundTrip(request)
	if err == nil && response.StatusCode == http.StatusCreated {
		c.created.Add(1)
	}
	return response, err
}

func fromTemplate[T any](template, name string) *T {
	object := new(T)
	check(json.Unmarshal([]byte(strings.ReplaceAll(template, `:"template"`, `:"`+name+`"`)), object))
	return object
}

func runChandler(ctx context.Context, t *trial) {
	s := inMemory()
	var apps []store.Application
	for _, name := range namesOf(applications) {
		apps = append(apps, store.Application{Name: name, Spec: clusterSpec(), Scale: 1})
	}
	check(s.SetApplications(ctx, apps))
	b := must(kubernetes.New(kubernetes.Config{Rest: t.config, Model: s.Model(), Namespace: t.namespace, Logger: quiet}))
	check(units.Run(ctx, units.Config{State: s.Units(), Broker: b, Concurrency: concurrency, Logger: quiet}))
}

// runController is the least that a controller can be: it reads from its cache and
// makes what is missing. It keeps no record and reports no unit.
func runController(ctx context.Context, t *trial) {
	ctrl.SetLogger(logr.Discard())
	manager := must(ctrl.NewManager(t.config, ctrl.Options{
		Metrics: metrics.Options{BindAddress: "0"},
		Cache:   cache.Options{DefaultNamespaces: map[string]cache.Config{t.namespace: {}}, DefaultTransform: cache.TransformStripManagedFields()},
	}))
	wanted := make(chan event.GenericEvent, applications)
	for _, name := range namesOf(applications) {
		wanted <- event.GenericEvent{Object: &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: t.namespace}}}
	}
	byName := &handler.EnqueueRequestForObject{}
	check(ctrl.NewControllerManagedBy(manager).For(&appsv1.Deployment{}).Watches(&corev1.Service{}, byName).
		WatchesRawSource(source.Channel(wanted, byName)).WithOptions(controller.Options{MaxConcurrentReconciles: concurrency}).
		Complete(workloadReconciler{manager.GetClient(), t}))
	check(manager.Start(ctx))
}

type workloadReconciler struct {
	client.Client
	*trial
}

func (r workloadReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	for _, want := range []client.Object{fromTemplate[corev1.Service](r.service, request.Name), fromTemplate[appsv1.Deployment](r.deployment, request.Name)} {
		err := r.Get(ctx, request.NamespacedName, want)
		if apierrors.IsNotFound(err) {
			err = client.IgnoreAlreadyExists(r.Create(ctx, want))
		}
		if err != nil {
			return ctrl.Result{}, err
		}
	}
	return ctrl.Result{}, nil
}

func runDirect(ctx context.Context, t *trial) {
	api, names := clientset.NewForConfigOrDie(t.config), make(chan string)
	var writers sync.WaitGroup
	for range concurrency {
		writers.Go(func() {
			for name := range names {
				must(api.CoreV1().Services(t.namespace).Create(ctx, fromTemplate[corev1.Service](t.service, name), metav1.CreateOptions{}))
				must(api.AppsV1().Deployments(t.namespace).Create(ctx, fromTemplate[appsv1.Deployment](t.deployment, name), metav1.CreateOptions{}))
			}
		})
	}
	for _, name := range namesOf(applications) {
		names <- name
	}
	close(names)
	writers.Wait()
}
