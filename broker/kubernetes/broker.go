package kubernetes

import (
	"cmp"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/claims"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/exposure"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/internal/features"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

// Broker serves one model in one namespace. It is a [worker.Worker] and a
// [worker.Reporter], and every provisioner's Broker.
type Broker struct {
	config  Config
	cluster *kube.Cluster

	deployments  *kube.Kind[*appsv1.Deployment]
	statefulSets *kube.Kind[*appsv1.StatefulSet]
	jobs         *kube.Kind[*batchv1.Job]
	pods         *kube.Kind[*corev1.Pod]
	services     *kube.Kind[*corev1.Service]
	secrets      *kube.Kind[*corev1.Secret]
	claims       *kube.Kind[*corev1.PersistentVolumeClaim]
	budgets      *kube.Kind[*policyv1.PodDisruptionBudget]
	autoscalers  *kube.Kind[*autoscalingv1.HorizontalPodAutoscaler]
	events       *kube.Kind[*corev1.Event] // only ever listed

	workloads   *kube.Feed
	claimSource *claims.Source
	exposures   *exposure.Manager
	operator    operator
	refusals    refusals
	ownership   ownership
	runs        appMap[runNotes]
	alarms      alarms
	conditions  appMap[appConditions]
	podWarnings podWarnings
	killedPods  sync.Map // the UIDs of the cached pods that recordKill has logged
	// lastEvicted has the last evicted pod of each application that uses a StatefulSet.
	lastEvicted appMap[*corev1.Pod]
}

// New starts a broker. It makes no request until a provisioner needs one, so it works while
// the cluster is down.
func New(config Config) (*Broker, error) {
	if err := config.Validate(); err != nil {
		return nil, backoff.Permanent(err)
	}
	cluster, err := kube.NewCluster(config.cluster())
	if err != nil {
		return nil, err
	}
	apps, core := appsv1.SchemeGroupVersion, corev1.SchemeGroupVersion
	b := &Broker{
		config: config, cluster: cluster,
		deployments:  kube.NewKind[*appsv1.Deployment](cluster, kube.Resource{Kind: apps.WithKind("Deployment"), Plural: "deployments"}),
		statefulSets: kube.NewKind[*appsv1.StatefulSet](cluster, kube.Resource{Kind: apps.WithKind("StatefulSet"), Plural: "statefulsets"}),
		jobs:         kube.NewKind[*batchv1.Job](cluster, kube.Resource{Kind: batchv1.SchemeGroupVersion.WithKind("Job"), Plural: "jobs"}),
		pods:         kube.NewKind[*corev1.Pod](cluster, kube.Resource{Kind: core.WithKind("Pod"), Plural: "pods"}),
		secrets:      kube.NewKind[*corev1.Secret](cluster, kube.Resource{Kind: core.WithKind("Secret"), Plural: "secrets"}),
		claims:       kube.NewKind[*claims.Claim](cluster, kube.Resource{Kind: core.WithKind("PersistentVolumeClaim"), Plural: "persistentvolumeclaims"}),
		events:       kube.NewKind[*corev1.Event](cluster, kube.Resource{Kind: core.WithKind("Event"), Plural: "events"}),
		// A host may name anyone's Service as the backend of an exposure.
		services: kube.NewKind[*corev1.Service](cluster, kube.Resource{
			Kind: core.WithKind("Service"), Plural: "services", KeepForeign: true, Exact: []string{"spec.selector"},
		}),
	}
	b.initWorkloads()
	b.initJobs()
	b.initCoordination()
	b.exposures = exposure.NewManager(exposure.Config{
		Cluster: cluster, Services: b.services, Pods: b.pods,
		IngressClass: config.IngressClass, Gateway: types.NamespacedName{Namespace: config.Gateway.Namespace, Name: config.Gateway.Name},
	})
	b.claimSource = claims.NewSource(claims.Config{Cluster: cluster, Claims: b.claims, StatefulSets: b.statefulSets, Pods: b.pods, Settle: b.SettleTime()})
	b.initOperator()
	b.initRefusals()
	b.initStateIdentity()
	return b, nil
}

// Kill stops the broker's watches. Everything in the cluster is left as it is.
func (b *Broker) Kill() { b.cluster.Kill() }

// Wait waits until the broker has been killed and has stopped. An outage of the
// cluster never ends it. The error is [ErrSuperseded] if the broker stopped for that reason.
func (b *Broker) Wait() error { return b.cluster.Wait() }

// Report has a dynamic child for each kind of object that is watched.
func (b *Broker) Report() worker.Report { return b.cluster.Report() }

// Supports implements broker.Supporter.
func (b *Broker) Supports(feature broker.Feature) bool {
	return features.IsKnown(feature)
}

// SettleTime is Config.Settle.
func (b *Broker) SettleTime() time.Duration { return cmp.Or(b.config.Settle, time.Minute) }
