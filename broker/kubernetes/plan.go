package kubernetes

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/state"
)

// This file works out what a workload needs, and makes no request.

// plan is the objects that a workload needs.
type plan struct {
	broker.Workload
	version  templateVersion
	owner    kube.Owner
	secrets  []*corev1.Secret
	env      map[string][]byte // the secret environment, if it is not one of revisionSecrets
	services []*corev1.Service
	units    corev1.PodTemplateSpec
	claims   []corev1.PersistentVolumeClaim
	operator *appsv1.Deployment
	// operatorEnv is one of secrets, or nil if the operator has no secret environment.
	operatorEnv *corev1.Secret
	// revisionSecrets are not among secrets, since they get their names only from addDigests.
	revisionSecrets []*corev1.Secret
	// stable is the plan of Workload.Stable, or nil. See planStable.
	stable *plan

	// usesStatefulSet and migrating are set by coordinateUnits. While migrating, the other
	// controller still has units of the previous spec.
	usesStatefulSet, migrating bool
}

// stateful reports whether the units have storage and are no job.
func (p *plan) stateful() bool { return len(p.Spec.Storage) > 0 && !p.Spec.Job }

// stateless reports whether the units have no storage and are no job.
func (p *plan) stateless() bool { return len(p.Spec.Storage) == 0 && !p.Spec.Job }

func (p *plan) generation() string { return strconv.FormatInt(int64(p.Generation), 10) }

// digest tells the pods that are made from this plan. See addDigests.
func (p *plan) digest() string { return p.units.Annotations[annotationSpec] }

// plan makes no request, so whatever it refuses has written nothing.
func (b *Broker) plan(w broker.Workload) (*plan, error) { return b.planVersion(w, latestTemplate) }

func (b *Broker) planVersion(w broker.Workload, version templateVersion) (*plan, error) {
	if err := validateWorkload(w); err != nil {
		return nil, err
	}
	variables := variablesOf(w.Spec)
	maps.Copy(variables, b.stackVariables(w))
	name, spec := w.Application.Name, variables.Expand(w.Spec)
	if err := validateExpanded(spec); err != nil {
		return nil, err
	}
	p := &plan{Workload: w, version: version, owner: kube.NewWorkloadOwner(w.Application)}
	if secret := envSecret(name, spec.SecretEnv); len(spec.SecretEnv) > 0 && version == templateV1 {
		p.secrets, p.env = append(p.secrets, secret), secret.Data
	} else if len(spec.SecretEnv) > 0 {
		p.addRevisionSecret(secret.Name, secret.Data)
	}
	if spec.Pull.Username != "" {
		p.secrets = append(p.secrets, pullSecret(name, spec.Image, spec.Pull))
	}
	if p.stateful() {
		headless := serviceOf(name+suffixUnits, b.cluster.ComponentSelector(p.owner, kube.ComponentUnit), nil)
		headless.Spec.ClusterIP, headless.Spec.PublishNotReadyAddresses = corev1.ClusterIPNone, true
		p.services = append(p.services, headless)
	}
	if err := b.planOperator(p, spec); err != nil {
		return nil, err
	}
	return p, b.planUnits(p, spec)
}

// planUnits takes the expanded spec.
func (b *Broker) planUnits(p *plan, spec state.Spec) error {
	p.units = podOf(p.Application.Name, spec)
	variables := b.stackVariables(p.Workload)
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		setEnv(mainContainer(&p.units.Spec), name, variables[name])
	}
	if len(spec.Storage) > 0 {
		p.claims = addStorage(&p.units, p.Application, spec.Storage)
	}
	if spec.HasFiles() {
		p.addFiles(spec)
	}
	if spec.Job {
		p.addJob()
	}
	if err := b.finishPod(&p.units, p.owner, kube.ComponentUnit); err != nil {
		return err
	}
	if p.version > templateV1 {
		p.namePorts()
	}
	return b.addLifecycle(p, spec)
}

// planStable returns the plan of the stable revision. It returns nil if there is none, or if
// one controller cannot run both revisions.
func (b *Broker) planStable(p *plan) *plan {
	if p.Stable == nil || p.Spec.Job || p.Stable.Spec.Job {
		return nil
	}
	w := broker.Workload{Application: p.Application, Generation: p.Generation, Spec: p.Stable.Spec, Needs: p.Stable.Needs, Scale: p.Scale}
	w.Spec.Operator = nil
	// A stable revision that can no longer be rendered must not block its successor.
	stable, err := b.selectPlan(w)
	if err != nil || stable.stateful() != p.stateful() || !slices.EqualFunc(stable.claims, p.claims, sameButForSize) {
		return nil
	}
	return b.matchTransfer(stable)
}

func (b *Broker) planOperator(p *plan, spec state.Spec) error {
	o, name := spec.Operator, p.Application.Name
	if o == nil {
		return nil
	}
	pod := podOf(name, getOperatorSpec(spec))
	if len(o.SecretEnv) > 0 {
		addSecretEnv(mainContainer(&pod.Spec), name+suffixOperator, o.SecretEnv)
		p.operatorEnv = envSecret(name+suffixOperator, o.SecretEnv)
		p.secrets = append(p.secrets, p.operatorEnv)
	}
	if err := b.finishPod(&pod, p.owner, kube.ComponentOperator); err != nil {
		return err
	}
	addUser(&pod.Spec, spec.User, p.version)
	p.operator = singleton(name+suffixOperator, b.cluster.ComponentSelector(p.owner, kube.ComponentOperator), pod)
	return nil
}

// finishPod lets the host adjust a pod, but not the labels that find it.
func (b *Broker) finishPod(pod *corev1.PodTemplateSpec, owner kube.Owner, component string) error {
	setEnv(&pod.Spec.Containers[0], "CHANDLER_APPLICATION", owner.Application.Name)
	label := func() {
		pod.Labels = labels.Merge(b.cluster.Label(owner, pod.Labels), labels.Set{kube.LabelComponent: component})
	}
	label()
	if b.config.PodTemplate != nil {
		ours := maps.Clone(pod.Annotations)
		if err := b.config.PodTemplate(owner.Application, pod); err != nil {
			return fmt.Errorf("pod template hook: %w", err)
		}
		label()
		pod.Annotations = labels.Merge(pod.Annotations, ours)
	}
	return validatePod(pod)
}

// addDigests makes a pod's template change with the values of its secrets. An
// operator that has none needs no digest, and would restart if it got one.
func (p *plan) addDigests(secretUIDs map[string]types.UID, existing ...*corev1.Secret) (err error) {
	for _, secret := range p.revisionSecrets {
		if err := p.nameRevisionSecret(secret, secretUIDs[secret.Name], existing); err != nil {
			return err
		}
	}
	var envUID types.UID
	if p.version == templateV1 {
		envUID = secretUIDs[p.Application.Name+suffixEnv]
	}
	p.units.Annotations[annotationSpec], err = digestOf(&p.units, envUID, p.env)
	if err != nil || p.operatorEnv == nil {
		return err
	}
	pod := &p.operator.Spec.Template
	pod.Annotations[annotationSpec], err = digestOf(pod, secretUIDs[p.operatorEnv.Name], p.operatorEnv.Data)
	return err
}

// digestOf stands for a pod and its secret environment. Only those who can read the
// Secret know its UID, so the digest lets nobody else guess at the values.
func digestOf(pod *corev1.PodTemplateSpec, envUID types.UID, env map[string][]byte) (string, error) {
	podHash, err := kube.Hash(pod)
	if err != nil {
		return "", err
	}
	return saltedDigest(string(envUID)+podHash, env)
}

func saltedDigest(salt string, data map[string][]byte) (string, error) {
	return kube.Hash(struct {
		Salt string
		Data map[string][]byte
	}{salt, data})
}
