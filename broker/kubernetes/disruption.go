package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/juju/errors"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
)

// This file maintains an application's PodDisruptionBudget, with which a drain evicts one
// unit at a time.

const defaultDisruptionTimeout = 5 * time.Minute

func (b *Broker) initBudgets() {
	b.budgets = kube.NewKind[*policyv1.PodDisruptionBudget](b.cluster, kube.Resource{
		Kind: policyv1.SchemeGroupVersion.WithKind("PodDisruptionBudget"), Plural: "poddisruptionbudgets", KeepForeign: true,
	})
	b.workloads.AddOptionalKind(b.budgets)
	b.budgets.Listen(func(budget *policyv1.PodDisruptionBudget) {
		if _, ours := b.cluster.OwnerOf(budget); ours {
			return
		}
		for _, owner := range b.pods.Owners(kube.Workload) {
			if slices.ContainsFunc(b.pods.Owned(owner), func(pod *corev1.Pod) bool { return selectsLabels(budget, pod.Labels) }) {
				b.workloads.Refresh(owner.Application)
			}
		}
	})
}

// ensureBudget does nothing without the permission to list budgets. See getBudgetWarning.
func (b *Broker) ensureBudget(ctx context.Context, p *plan) error {
	if err := b.budgets.Ready(ctx); errors.Is(err, errors.Forbidden) {
		return nil
	} else if err != nil {
		return err
	}
	// The server refuses to evict a pod that two budgets select.
	hasForeignBudget := slices.ContainsFunc(b.budgets.ListForeign(), func(budget *policyv1.PodDisruptionBudget) bool {
		return selectsLabels(budget, p.units.Labels)
	})
	if p.Scale < 2 || p.Spec.Job || hasForeignBudget {
		_, err := b.budgets.Prune(ctx, p.owner)
		return err
	}
	name := p.Application.Name + suffixUnits
	current, _ := b.budgets.Cached(name)
	minAvailable, expiry := computeMinAvailable(current, p.Scale, cmp.Or(b.config.DisruptionTimeout, defaultDisruptionTimeout), time.Now())
	b.setAlarm(p.Application, expiry)
	_, err := b.budgets.Ensure(ctx, kube.Desired[*policyv1.PodDisruptionBudget]{Owner: p.owner, Object: &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: policyv1.PodDisruptionBudgetSpec{
			Selector:     &metav1.LabelSelector{MatchLabels: b.cluster.ComponentSelector(p.owner, kube.ComponentUnit)},
			MinAvailable: new(intstr.FromInt32(minAvailable)), UnhealthyPodEvictionPolicy: new(policyv1.AlwaysAllow),
		},
	}})
	return err
}

// computeMinAvailable returns scale-1, unless units are unavailable. A budget that has
// allowed no eviction for timeout is lowered to allow one, and rises again as units become
// ready. expiry is when that timeout ends, or zero. current may be nil.
func computeMinAvailable(current *policyv1.PodDisruptionBudget, scale int, timeout time.Duration, now time.Time) (minAvailable int32, expiry time.Time) {
	limit := int32(scale - 1)
	if current == nil || current.Spec.MinAvailable == nil || current.Spec.MinAvailable.Type != intstr.Int {
		return limit, time.Time{}
	}
	minAvailable = min(limit, current.Spec.MinAvailable.IntVal)
	condition := meta.FindStatusCondition(current.Status.Conditions, policyv1.DisruptionAllowedCondition)
	if condition == nil || current.Status.ObservedGeneration < current.Generation {
		return minAvailable, time.Time{}
	}
	allowingOne := min(limit, max(0, current.Status.CurrentHealthy-1))
	if condition.Status == metav1.ConditionTrue || allowingOne >= minAvailable {
		return max(minAvailable, allowingOne), time.Time{}
	}
	if expiry = condition.LastTransitionTime.Add(timeout); now.Before(expiry) {
		return minAvailable, expiry
	}
	return allowingOne, time.Time{}
}

func selectsLabels(budget *policyv1.PodDisruptionBudget, podLabels labels.Set) bool {
	selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
	return err == nil && selector.Matches(podLabels)
}

// getBudgetWarning is empty unless scale units need a budget that the host may not manage.
func (b *Broker) getBudgetWarning(ctx context.Context, scale int) string {
	if err := b.budgets.Ready(ctx); scale >= 2 && errors.Is(err, errors.Forbidden) {
		return fmt.Sprintf("a drain can evict all units at once, because the host lacks the permission to manage poddisruptionbudgets.policy in namespace %q", b.cluster.Namespace)
	}
	return ""
}

// deleteBudget needs the permission to budgets only if the informer has one.
func (b *Broker) deleteBudget(ctx context.Context, owner kube.Owner) (gone bool, _ error) {
	gone, err := b.budgets.DeleteAll(ctx, owner)
	if errors.Is(err, errors.Forbidden) && !b.budgets.Has(owner) {
		return true, nil
	}
	return gone, err
}
