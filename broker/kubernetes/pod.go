package kubernetes

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/claims"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/podinfo"
	"github.com/chandler-go/chandler/state"
)

// This file builds pods, and makes no request.

const (
	stopCheckName = "chandler-stop-check"
	probeSeconds  = 2
	// startupSeconds is how long a program may take to pass its liveness probe for the first time.
	startupSeconds = 300
)

// escape keeps the kubelet from expanding users' text.
func escape(text string) string { return strings.ReplaceAll(text, "$", "$$") }

// variablesOf leaves out [Broker.stackVariables]. A pod has a network of its own, so
// it listens on the declared ports.
func variablesOf(spec state.Spec) broker.Variables {
	port := func(declared uint16) uint16 { return declared }
	path := func(name string) string { return spec.Storage[name].MountPath(name) }
	return broker.UnitVariables(spec, port, path)
}

// stackVariables say where a unit's files and needs are.
func (b *Broker) stackVariables(w broker.Workload) broker.Variables {
	variables := broker.Variables{}
	if w.Spec.HasFiles() {
		variables[state.FilesVariable] = filesPath
	}
	for _, need := range w.Needs {
		if need.Port.Number != 0 {
			variables.AddNeed(need.Name, b.serviceHost(need.Name), need.Port.Number)
		}
	}
	for _, reference := range w.Spec.FindNeedPorts() {
		variables.AddNeedPort(reference.Application, reference.Port, reference.Port)
	}
	return variables
}

// serviceHost has two dots without a domain. That is fewer than a pod's ndots, so even
// musl's resolver tries it with the search list.
func (b *Broker) serviceHost(name string) string {
	return strings.TrimSuffix(name+"."+b.cluster.Namespace+".svc."+b.config.ClusterDomain, ".")
}

func commandOf(command []string) (words []string) {
	for _, word := range command {
		words = append(words, escape(word))
	}
	return words
}

// podOf returns the pod that runs an expanded spec. Its secrets are named after owner.
func podOf(owner string, spec state.Spec) corev1.PodTemplateSpec {
	container := corev1.Container{
		Name: podinfo.MainContainer, Image: spec.Image, Command: commandOf(spec.Command), Args: commandOf(spec.Args),
		Resources:      corev1.ResourceRequirements{Requests: resourcesOf(spec.Requests), Limits: resourcesOf(spec.Limits)},
		ReadinessProbe: probeOf(cmp.Or(spec.Readiness, &state.Probe{}), spec.Ports),
		LivenessProbe:  probeOf(spec.Liveness, spec.Ports),
	}
	for _, name := range slices.Sorted(maps.Keys(spec.Env)) {
		setEnv(&container, name, spec.Env[name])
	}
	addSecretEnv(&container, owner, spec.SecretEnv)
	for _, port := range spec.Ports {
		container.Ports = append(container.Ports, corev1.ContainerPort{ContainerPort: int32(port.Number), Protocol: kube.ToProtocol(port.Protocol)})
		setEnv(&container, state.FirstPortVariable, strconv.Itoa(int(port.Number)))
		setEnv(&container, state.PortVariable(port.Number), strconv.Itoa(int(port.Number)))
	}
	pod := corev1.PodSpec{
		Containers: []corev1.Container{container}, TerminationGracePeriodSeconds: new(int64(state.DefaultGrace.Seconds())),
		EnableServiceLinks: new(false), AutomountServiceAccountToken: new(false),
	}
	if spec.Pull.Username != "" {
		pod.ImagePullSecrets = []corev1.LocalObjectReference{{Name: owner + suffixPull}}
	}
	return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{}}, Spec: pod}
}

// addSecretEnv refers to each variable in the owner's [envSecret].
func addSecretEnv(container *corev1.Container, owner string, env map[string]state.Secret) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		container.Env = append(container.Env, corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{
			SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: owner + suffixEnv}, Key: name},
		}})
	}
}

// mainContainer returns the program's container, or the first if someone renamed it.
func mainContainer(pod *corev1.PodSpec) *corev1.Container {
	return &pod.Containers[max(0, slices.IndexFunc(pod.Containers, func(c corev1.Container) bool { return c.Name == podinfo.MainContainer }))]
}

// setEnv leaves a variable that is already set.
func setEnv(container *corev1.Container, name, value string) {
	addEnv(container, corev1.EnvVar{Name: name, Value: escape(value)})
}

func addEnv(container *corev1.Container, variable corev1.EnvVar) {
	if !slices.ContainsFunc(container.Env, func(v corev1.EnvVar) bool { return v.Name == variable.Name }) {
		container.Env = append(container.Env, variable)
	}
}

func resourcesOf(r state.Resources) corev1.ResourceList {
	if r == (state.Resources{}) {
		return nil
	}
	list := corev1.ResourceList{}
	if r.MilliCPU > 0 {
		list[corev1.ResourceCPU] = *resource.NewMilliQuantity(r.MilliCPU, resource.DecimalSI)
	}
	if r.Memory > 0 {
		list[corev1.ResourceMemory] = kube.ToQuantity(r.Memory)
	}
	return list
}

// probeOf returns nil for no probe, and for one with no TCP port to try.
func probeOf(p *state.Probe, ports []state.Port) *corev1.Probe {
	if p == nil {
		return nil
	}
	seconds := func(d time.Duration) int32 { return int32(min(math.Ceil(d.Seconds()), math.MaxInt32)) }
	probe := &corev1.Probe{
		InitialDelaySeconds: seconds(p.Delay), PeriodSeconds: cmp.Or(seconds(p.Period), probeSeconds),
		TimeoutSeconds: seconds(p.Timeout), FailureThreshold: int32(min(p.Failures, math.MaxInt32)),
	}
	port := p.Port
	for _, declared := range ports {
		if port == 0 && declared.Protocol.OrTCP() == state.TCP {
			port = declared.Number
		}
	}
	switch {
	case len(p.Command) > 0:
		probe.Exec = &corev1.ExecAction{Command: commandOf(p.Command)}
	case port == 0:
		return nil
	case p.Path != "":
		probe.HTTPGet = &corev1.HTTPGetAction{Path: p.Path, Port: intstr.FromInt32(int32(port))}
	default:
		probe.TCPSocket = &corev1.TCPSocketAction{Port: intstr.FromInt32(int32(port))}
	}
	return probe
}

// addStartupProbe keeps the liveness probe from killing a program that is still starting. A
// container without a readiness probe is ready at once, so it has no such phase.
//
// The probe repeats the liveness check. The readiness check would kill a program that is alive
// and not yet ready, such as a database in a long recovery.
func addStartupProbe(container *corev1.Container) {
	liveness := container.LivenessProbe
	if liveness == nil || container.ReadinessProbe == nil || container.StartupProbe != nil || liveness.InitialDelaySeconds >= startupSeconds {
		return
	}
	// The container is not ready until this probe has passed, so it has no delay and a short period.
	container.StartupProbe = &corev1.Probe{
		ProbeHandler: *liveness.ProbeHandler.DeepCopy(), TimeoutSeconds: liveness.TimeoutSeconds,
		PeriodSeconds: probeSeconds, FailureThreshold: (liveness.InitialDelaySeconds + startupSeconds) / probeSeconds,
	}
}

// addStorage mounts each of a spec's filesystems, and returns the templates of
// those that are claims.
func addStorage(pod *corev1.PodTemplateSpec, app state.Ref, storage map[string]state.StorageSpec) (templates []corev1.PersistentVolumeClaim) {
	container := &pod.Spec.Containers[0]
	var volumes []string
	for _, name := range slices.Sorted(maps.Keys(storage)) {
		spec, volume := storage[name], claims.FormatVolumeName(name, app.UID)
		path := spec.MountPath(name)
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: volume, MountPath: path, ReadOnly: spec.ReadOnly})
		setEnv(container, state.StorageVariable(name), path)
		volumes = append(volumes, name+"="+volume)

		if medium, ephemeral := emptyDirMediums[spec.Provider]; ephemeral {
			pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: volume, VolumeSource: corev1.VolumeSource{
				EmptyDir: &corev1.EmptyDirVolumeSource{Medium: medium, SizeLimit: new(kube.ToQuantity(spec.Size))},
			}})
		} else {
			templates = append(templates, corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: volume}, Spec: claims.BuildSpec(spec.Request(0))})
		}
	}
	pod.Annotations[podinfo.AnnotationVolumes] = strings.Join(volumes, ",")

	const ordinal = "CHANDLER_ORDINAL"
	addEnv(container, corev1.EnvVar{Name: ordinal, ValueFrom: &corev1.EnvVarSource{
		FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "metadata.labels['" + appsv1.PodIndexLabel + "']"},
	}})
	addEnv(container, corev1.EnvVar{Name: "CHANDLER_UNIT", Value: app.Name + "/$(" + ordinal + ")"})
	return templates
}

// getOperatorSpec returns the part of spec that its operator's pod is built from.
func getOperatorSpec(spec state.Spec) state.Spec {
	operator := spec.Operator
	return state.Spec{Image: cmp.Or(operator.Image, spec.Image), Pull: spec.Pull, Command: operator.Command, Args: operator.Args, Env: operator.Env}
}

// addLifecycle adds what must follow the host's hook to the units' pod. spec is expanded.
func (b *Broker) addLifecycle(p *plan, spec state.Spec) error {
	var drainDelay time.Duration
	if p.version >= templateV2 {
		p.units.Annotations[annotationTemplate] = strconv.Itoa(int(p.version))
		addStartupProbe(mainContainer(&p.units.Spec))
		if len(spec.Ports) > 0 && !spec.Job {
			drainDelay = max(0, cmp.Or(b.config.DrainDelay, defaultDrainDelay))
		}
	}
	addUser(&p.units.Spec, spec.User, p.version)
	if err := addStop(&p.units.Spec, spec.Stop, drainDelay); err != nil {
		return err
	}
	return addInit(&p.units, spec.Init)
}
