package kubernetes

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/podinfo"
)

// This file selects the defaults that a pod template is rendered with. A spec that the
// cluster already runs keeps the version that it was rendered with, so an upgrade of
// Chandler restarts no pod. Any other spec gets the latest version.

// templateVersion identifies a set of defaults. The output of a released version never changes.
type templateVersion int

const (
	// templateV1 is what the first two releases rendered.
	templateV1 templateVersion = iota + 1
	templateV2

	latestTemplate = templateV2
)

// annotationTemplate has the templateVersion of a unit's pod. It is absent for templateV1.
const annotationTemplate = "chandler-template"

// selectPlan plans w with the newest version whose digest a controller or a pod already
// has, or else with the latest. The informers must be ready.
func (b *Broker) selectPlan(w broker.Workload) (*plan, error) {
	owner := kube.NewWorkloadOwner(w.Application)
	templates := b.listTemplateAnnotations(owner)
	if !slices.ContainsFunc(templates, func(annotations map[string]string) bool { return annotations[annotationTemplate] == "" }) {
		return b.plan(w)
	}
	for version := latestTemplate; version >= templateV1; version-- {
		candidate, err := b.planVersion(w, version)
		if err != nil {
			return nil, err
		}
		if containsDigest(templates, b.previewDigest(candidate)) {
			return b.planVersion(w, version)
		}
	}
	return b.plan(w)
}

// previewDigest returns the digest that p would have with the cached Secrets, or "" if it cannot
// be computed. It modifies p, which the caller must then discard.
func (b *Broker) previewDigest(p *plan) string {
	secrets, secretUIDs := b.secrets.Owned(p.owner), map[string]types.UID{}
	for _, secret := range secrets {
		secretUIDs[secret.Name] = secret.UID
	}
	if p.addDigests(secretUIDs, secrets...) != nil {
		return ""
	}
	return p.digest()
}

func containsDigest(templates []map[string]string, digest string) bool {
	return slices.ContainsFunc(templates, func(annotations map[string]string) bool { return annotations[annotationSpec] == digest })
}

// listTemplateAnnotations returns the annotations of the units' live pods, and of the
// templates in their controllers.
func (b *Broker) listTemplateAnnotations(owner kube.Owner) (templates []map[string]string) {
	for _, pod := range b.unitPods(owner) {
		if isLive(pod) {
			templates = append(templates, pod.Annotations)
		}
	}
	for _, deployment := range b.deployments.Owned(owner) {
		if deployment.Spec.Template.Labels[kube.LabelComponent] == kube.ComponentUnit {
			templates = append(templates, deployment.Spec.Template.Annotations)
			templates = appendStableDigest(templates, deployment.Annotations)
		}
	}
	for _, set := range b.statefulSets.Owned(owner) {
		templates = append(templates, set.Spec.Template.Annotations)
		templates = appendStableDigest(templates, set.Annotations)
	}
	return templates
}

// appendStableDigest adds the stable revision of a controller's rollout, since a drain can
// leave that revision without a live pod.
func appendStableDigest(templates []map[string]string, controllerAnnotations map[string]string) []map[string]string {
	if digest := readRollout(controllerAnnotations).StableDigest; digest != "" {
		return append(templates, map[string]string{annotationSpec: digest})
	}
	return templates
}

// isLive reports whether pod has neither ended nor been deleted.
func isLive(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil && !podinfo.HasEnded(pod) }
