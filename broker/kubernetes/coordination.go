package kubernetes

import (
	"cmp"
	"context"
	"slices"
	"strings"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/state"
)

// This file reconciles a workload with the other controllers that act on its units.

// appConditions has what passes and watches have observed, for the status of an application
// that has been ensured and not deleted.
type appConditions struct {
	// digest and scale are those of the last pass. A change to either resets the other fields.
	digest string
	scale  int

	autoscaling autoscaling
	// killWarning describes the last unit that outlasted its grace.
	killWarning string
}

// resetIfChanged clears c if the units or the scale of p differ from those of the last pass.
func (c *appConditions) resetIfChanged(p *plan) {
	if c.digest != p.digest() || c.scale != p.Scale {
		*c = appConditions{digest: p.digest(), scale: p.Scale}
	}
}

func (b *Broker) initCoordination() {
	b.autoscalers = kube.NewKind[*autoscalingv1.HorizontalPodAutoscaler](b.cluster, kube.Resource{
		Kind: autoscalingv1.SchemeGroupVersion.WithKind("HorizontalPodAutoscaler"), Plural: "horizontalpodautoscalers", KeepForeign: true,
	})
	b.autoscalers.Listen(b.refreshAutoscalerTarget)
	b.pods.Listen(b.recordKill)
	b.initBudgets()
}

// refreshOwner notifies the watchers of the workload that object belongs to, if any.
func (b *Broker) refreshOwner(object metav1.Object) {
	if owner, ours := b.cluster.OwnerOf(object); ours && owner.Part == kube.Workload {
		b.workloads.Refresh(owner.Application)
	}
}

// coordinateUnits runs before the units' controller is ensured, and may change p.Scale.
// p must have its digest.
func (b *Broker) coordinateUnits(ctx context.Context, p *plan) error {
	b.conditions.upsert(p.Application, func(c *appConditions) { c.resetIfChanged(p) })
	b.selectController(p)
	autoscaling, err := b.checkAutoscalers(ctx, p, b.conditions.get(p.Application).autoscaling)
	if err != nil {
		return err
	}
	b.conditions.update(p.Application, func(c *appConditions) { c.autoscaling = autoscaling })
	p.Scale = cmp.Or(autoscaling.replicas, p.Scale)
	b.refreshPodWarnings(ctx, p.owner)
	if err := b.ensureBudget(ctx, p); err != nil {
		return err
	}
	return b.migrateUnits(ctx, p)
}

// coordinationDeleter deletes what coordinateUnits created.
type coordinationDeleter struct{ broker *Broker }

func (d coordinationDeleter) DeleteAll(ctx context.Context, owner kube.Owner) (gone bool, _ error) {
	d.broker.conditions.delete(owner.Application)
	return d.broker.deleteBudget(ctx, owner)
}

// addConditions completes status with what other controllers have done to the units of app.
func (b *Broker) addConditions(ctx context.Context, app state.Ref, status *broker.WorkloadStatus) {
	observed := b.conditions.get(app)
	status.Autoscaled = observed.autoscaling.replicas
	warnings := []string{status.Warning, observed.autoscaling.warning, observed.killWarning, b.getBudgetWarning(ctx, observed.scale)}
	status.Warning = strings.Join(slices.DeleteFunc(warnings, func(warning string) bool { return warning == "" }), "; ")
	if status.Problem.Value == "" {
		status.Problem = observed.autoscaling.getProblem()
	}
	b.addWaitCauses(app, status)
}
