package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
	clientset "k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state/crdstate"
)

// This file has the work "operator": each side gives 1,000 custom resources a finalizer, a
// status with a Ready condition, and an Event.

const widgetCount = 1000

var widgetResource = schema.GroupVersionResource{Group: "bench.test", Version: "v1", Resource: "widgets"}

const widgetCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.bench.test}
spec:
  group: bench.test
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, properties: {hostname: {type: string}}}
            status:
              type: object
              properties:
                address: {type: string}
                observedGeneration: {type: integer}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer}
                      lastTransitionTime: {type: string, format: date-time}
`

type widgetSpec struct {
	Hostname string `json:"hostname"`
}

type widgetAddress struct {
	Address string `json:"address,omitempty"`
}

// widgetCloud stands for what an operator manages. It only counts the calls.
type widgetCloud struct{ ensureCount atomic.Int32 }

func (c *widgetCloud) ensureWidget(spec widgetSpec) widgetAddress {
	c.ensureCount.Add(1)
	return widgetAddress{spec.Hostname + ":443"}
}

// operatorFunc runs an operator until ctx ends.
type operatorFunc func(ctx context.Context, config *rest.Config, cloud *widgetCloud)

var operatorWork = work{"operator", []side{
	{"chandler", measureOperator(runWidgetProvisioner)},
	{"controller-runtime", measureOperator(makeWidgetController(nil))},
	{"without-managedFields", measureOperator(makeWidgetController(cache.TransformStripManagedFields()))},
}}

func runWidgetProvisioner(ctx context.Context, config *rest.Config, cloud *widgetCloud) {
	widgets := must(crdstate.New[widgetSpec, widgetAddress](crdstate.Config{Client: dynamic.NewForConfigOrDie(config), Resource: widgetResource}))
	check(provision.Run(ctx, provision.Config[widgetSpec, widgetAddress]{
		Name: "widget", State: widgets, Driver: widgetDriver{cloud}, Idempotent: true, Concurrency: concurrency, Logger: quiet,
	}))
}

type widgetDriver struct{ cloud *widgetCloud }

func (d widgetDriver) Ensure(_ context.Context, p *provision.Pass[widgetSpec, widgetAddress]) error {
	p.Observed = d.cloud.ensureWidget(p.Spec)
	return nil
}

func (widgetDriver) Delete(context.Context, *provision.Pass[widgetSpec, widgetAddress]) (bool, error) {
	return true, nil
}

// requestCounts counts one operator's requests.
type requestCounts struct {
	reads, writes, statuses, events atomic.Int32
}

type countingTransport struct {
	next   http.RoundTripper
	counts *requestCounts
}

func (t countingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method == http.MethodGet {
		t.counts.reads.Add(1)
		return t.next.RoundTrip(request)
	}
	t.counts.writes.Add(1)
	response, err := t.next.RoundTrip(request)
	if err == nil && response.StatusCode < http.StatusMultipleChoices {
		switch path.Base(request.URL.Path) {
		case "status":
			t.counts.statuses.Add(1)
		case "events":
			t.counts.events.Add(1)
		}
	}
	return response, err
}

// measureOperator times an operator from its start until each object has its status and its
// Event. It then starts the operator again, on the converged objects.
func measureOperator(run operatorFunc) func() []figure {
	return func() []figure {
		if os.Getenv(kubeconfigVariable) == "" {
			log.Fatal("a side of the operator work must be run by cluster.sh")
		}
		ctrl.SetLogger(logr.Discard())
		config := must(clientcmd.BuildConfigFromFlags("", os.Getenv(kubeconfigVariable)))
		config.QPS = -1
		createWidgets(dynamic.NewForConfigOrDie(config))

		var (
			counts   *requestCounts
			cloud    *widgetCloud
			operator sync.WaitGroup
		)
		startOperator := func() (stop func()) {
			counts, cloud = &requestCounts{}, &widgetCloud{}
			counted := rest.CopyConfig(config)
			counted.Wrap(func(next http.RoundTripper) http.RoundTripper { return countingTransport{next, counts} })
			ctx, cancel := context.WithCancel(context.Background())
			operator.Go(func() { run(ctx, counted, cloud) })
			return func() { cancel(); operator.Wait() }
		}
		// Each side gets this long to process the events of its own writes.
		const drainTime = 3 * time.Second

		var (
			serverCPU = readServerCPU(config)
			baseline  = memory()
			stop      func()
			elapsed   time.Duration
		)
		cpuTime := cpu(func() {
			elapsed = timed(func() {
				stop = startOperator()
				until(func() bool { return counts.statuses.Load() >= widgetCount && counts.events.Load() >= widgetCount })
			})
			time.Sleep(drainTime)
		})
		figures := []figure{
			{"ms", milliseconds(elapsed)}, {"kB", (memory() - baseline) / 1e3},
			{"ms of the operator's CPU", milliseconds(cpuTime)}, {"ms of the API server's CPU", milliseconds(readServerCPU(config) - serverCPU)},
			{"write requests", float64(counts.writes.Load())}, {"read requests", float64(counts.reads.Load())},
		}
		stop()

		defer startOperator()()
		until(func() bool { return cloud.ensureCount.Load() >= widgetCount })
		time.Sleep(drainTime)
		return append(figures,
			figure{"write requests after a restart", float64(counts.writes.Load())}, figure{"read requests after a restart", float64(counts.reads.Load())})
	}
}

// readServerCPU returns the processor time that the API server has used.
func readServerCPU(config *rest.Config) time.Duration {
	metrics := must(clientset.NewForConfigOrDie(config).RESTClient().Get().AbsPath("/metrics").DoRaw(context.Background()))
	_, value, _ := strings.Cut(string(metrics), "\nprocess_cpu_seconds_total ")
	var seconds float64
	must(fmt.Sscan(value, &seconds))
	return time.Duration(seconds * float64(time.Second))
}

// createWidgets installs the CRD, and creates the objects in the namespace default.
func createWidgets(client dynamic.Interface) {
	ctx := context.Background()
	var crd unstructured.Unstructured
	check(yaml.Unmarshal([]byte(widgetCRD), &crd))
	must(client.Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}).Create(ctx, &crd, metav1.CreateOptions{}))
	widgets := client.Resource(widgetResource).Namespace(metav1.NamespaceDefault)
	until(func() bool {
		_, err := widgets.List(ctx, metav1.ListOptions{})
		return err == nil
	})

	var writers sync.WaitGroup
	for names := range slices.Chunk(namesOf(widgetCount), widgetCount/concurrency) {
		writers.Go(func() {
			for _, name := range names {
				must(widgets.Create(ctx, &unstructured.Unstructured{Object: map[string]any{
					"apiVersion": widgetResource.GroupVersion().String(), "kind": "Widget",
					"metadata": map[string]any{"name": name}, "spec": map[string]any{"hostname": name + ".example.test"},
				}}, metav1.CreateOptions{}))
			}
		})
	}
	writers.Wait()
}
