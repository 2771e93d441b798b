package kubernetes

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/podinfo"
	"github.com/chandler-go/chandler/state"
)

// This file says how a unit's pod stops, and explains the failures of that.
//
// A container's lifecycle.stopSignal is behind a feature gate, and an API server
// without the gate drops it in silence. So a preStop hook sends the signal. A hook
// that fails leaves only an event, so an init container first checks what it needs.

const (
	shell = "/bin/sh"
	// signalScript sends the signal $1 to the main process. It then suspends itself
	// until the container ends, since the kubelet sends the image's stop signal as
	// soon as the hook returns. Unlike sleep, kill is built into the shell.
	signalScript = `kill -s "$1" 1 && kill -s STOP $$`

	// checkScript ends with exitNotProcessOne in a shared process namespace, which
	// an admission webhook can ask for after the broker has seen the pod.
	checkScript       = `[ $$ = 1 ] || exit 3`
	exitNotProcessOne = 3

	defaultDrainDelay = 3 * time.Second

	needsProcessOne = "stop.signal needs the program to be process 1, so the pod must not have shareProcessNamespace or hostPID"
)

// addStop comes after the host's hook, so that a spec's own grace overrides the
// host's, and the check runs with the image and user that the program has. drainDelay
// postpones the signal, unless the host has set a preStop hook of its own.
func addStop(pod *corev1.PodSpec, stop state.Stop, drainDelay time.Duration) error {
	if stop.Grace > 0 {
		pod.TerminationGracePeriodSeconds = new(int64(math.Ceil(stop.Grace.Seconds())))
	}
	main, delaySeconds := mainContainer(pod), int64(math.Ceil(drainDelay.Seconds()))
	hasHook := main.Lifecycle != nil && main.Lifecycle.PreStop != nil
	if stop.Signal == "" && (delaySeconds == 0 || hasHook) {
		return nil
	}
	main.Lifecycle = cmp.Or(main.Lifecycle, &corev1.Lifecycle{})
	if delaySeconds > 0 {
		// The kubelet counts the hook's time against the grace.
		pod.TerminationGracePeriodSeconds = new(delaySeconds + *cmp.Or(pod.TerminationGracePeriodSeconds, new(int64(corev1.DefaultTerminationGracePeriodSeconds))))
	}
	if stop.Signal == "" {
		main.Lifecycle.PreStop = &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: delaySeconds}}
		return nil
	}
	script := signalScript
	if delaySeconds > 0 {
		script = fmt.Sprintf("sleep %d; %s", delaySeconds, signalScript)
	}
	switch {
	case pod.HostPID || pod.ShareProcessNamespace != nil && *pod.ShareProcessNamespace:
		return kube.NotSupportedf("pod template hook: %s", needsProcessOne)
	case hasHook:
		return kube.NotSupportedf("pod template hook: stop.signal needs the preStop hook of the container %q, so it must not have another", podinfo.MainContainer)
	}
	// The kubelet expands the command of a container, but not that of a hook.
	main.Lifecycle.PreStop = &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{shell, "-c", script, shell, string(stop.Signal)}}}
	pod.InitContainers = append(pod.InitContainers, corev1.Container{
		Name: stopCheckName, Command: commandOf([]string{shell, "-c", checkScript}),
		Image: main.Image, ImagePullPolicy: main.ImagePullPolicy, SecurityContext: main.SecurityContext,
		// A quota may demand these of every container. They add nothing to the pod's.
		Resources: main.Resources,
	})
	return nil
}

// stopCheckFault adds the cause and the remedy to a fault of the check's container.
// Any other fault, such as a failed pull, is the one that the program would have had.
func stopCheckFault(check corev1.ContainerStatus, fault string) string {
	switch ended := podinfo.GetLastTermination(check); {
	case ended.ExitCode == exitNotProcessOne:
		return needsProcessOne
	case cannotExecute(check):
		return fmt.Sprintf("stop.signal needs %s in the image, which did not start; use an image that has it, or name the signal in the image's STOPSIGNAL instead (%s)", shell, fault)
	}
	return fault
}

// cannotExecute reports whether the runtime could not start the command of container.
func cannotExecute(container corev1.ContainerStatus) bool {
	return podinfo.IsStartFailure(podinfo.GetLastTermination(container)) || container.State.Waiting != nil && container.State.Waiting.Reason == "CreateContainerError"
}

// graceNote is empty unless the program's last run looks as if it failed its
// liveness probe and then outlasted its grace. The status does not say who killed it.
func graceNote(pod *corev1.Pod) string {
	killed := func(c corev1.ContainerStatus) bool {
		return c.Name == podinfo.MainContainer && podinfo.IsKill(podinfo.GetLastTermination(c))
	}
	if !slices.ContainsFunc(pod.Status.ContainerStatuses, killed) || mainContainer(&pod.Spec).LivenessProbe == nil {
		return ""
	}
	return "the last run was killed; if it failed its liveness probe and needed longer to stop, raise stop.grace"
}
