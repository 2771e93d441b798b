package kubernetes

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/state"
)

func TestUnitStatusIsTheFirstRowThatMatches(t *testing.T) {
	type (
		fact = func(*corev1.Pod)
		now  = corev1.ContainerState
	)
	condition := func(c corev1.PodCondition) fact {
		return func(pod *corev1.Pod) { pod.Status.Conditions = append(pod.Status.Conditions, c) }
	}
	waiting := func(reason, message string) now {
		return now{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
	}
	ended := func(reason string, code int32, message string) now {
		return now{Terminated: &corev1.ContainerStateTerminated{Reason: reason, ExitCode: code, Message: message}}
	}
	container := func(name string, restarts int32, is, was now) fact {
		return func(pod *corev1.Pod) {
			list := &pod.Status.ContainerStatuses
			if name == "init" || name == stopCheckName {
				list = &pod.Status.InitContainerStatuses
			}
			*list = append(*list, corev1.ContainerStatus{Name: name, RestartCount: restarts, State: is, LastTerminationState: was})
		}
	}
	var (
		deleted = func(pod *corev1.Pod) { pod.DeletionTimestamp = &metav1.Time{} }
		placed  = func(pod *corev1.Pod) { pod.Spec.NodeName = "node" }
		probed  = func(pod *corev1.Pod) { pod.Spec.Containers[0].LivenessProbe = &corev1.Probe{} }
		evicted = func(pod *corev1.Pod) {
			pod.Status = corev1.PodStatus{Phase: "Failed", Reason: "Evicted", Message: "low on disk"}
		}
		unschedulable = condition(corev1.PodCondition{Type: "PodScheduled", Status: "False", Reason: "Unschedulable", Message: "no room"})
		gated         = condition(corev1.PodCondition{Type: "PodScheduled", Status: "False", Reason: "SchedulingGated"})
		ready         = condition(corev1.PodCondition{Type: "Ready", Status: "True"})
		unready       = condition(corev1.PodCondition{Type: "Ready", Status: "False"})

		up, pause, none = now{Running: &corev1.ContainerStateRunning{}}, waiting("CrashLoopBackOff", "back-off 10s"), now{}
		crash, killed   = ended("Error", 3, "last words"), ended("OOMKilled", 137, "")
		done, forced    = ended("Completed", 0, ""), ended("Error", 137, "")
	)
	const (
		looping = "CrashLoopBackOff: keeps ending with exit status "
		noShell = "stop.signal needs /bin/sh in the image, which did not start; use an image that has it, or name the signal in the image's STOPSIGNAL instead "
		grace   = "the last run was killed; if it failed its liveness probe and needed longer to stop, raise stop.grace"
	)
	for name, c := range map[string]struct {
		facts   []fact
		value   state.StatusValue
		message string
	}{
		"deleted while ready":         {[]fact{deleted, placed, ready}, state.StatusTerminated, ""},
		"deleted while unschedulable": {[]fact{deleted, unschedulable}, state.StatusTerminated, ""},
		"deleted while crashing":      {[]fact{deleted, placed, container("main", 2, pause, crash)}, state.StatusTerminated, ""},

		"unschedulable":                {[]fact{unschedulable}, state.StatusBlocked, "Unschedulable: no room"},
		"unschedulable before a fault": {[]fact{unschedulable, container("main", 2, pause, crash)}, state.StatusBlocked, "Unschedulable: no room"},

		"paused in a crash loop":    {[]fact{placed, container("main", 2, pause, crash)}, state.StatusError, looping + "3"},
		"just crashed again":        {[]fact{placed, container("main", 2, crash, crash)}, state.StatusError, looping + "3"},
		"paused after a clean exit": {[]fact{placed, container("main", 2, pause, done)}, state.StatusError, looping + "0"},
		"just exited cleanly again": {[]fact{placed, container("main", 2, done, done)}, state.StatusError, looping + "0"},
		"init container crashing":   {[]fact{placed, container("init", 2, pause, crash)}, state.StatusError, "container init: " + looping + "3"},
		"sidecar crashing":          {[]fact{placed, ready, container("main", 0, up, none), container("side", 1, crash, crash)}, state.StatusError, "container side: " + looping + "3"},
		"just out of memory":        {[]fact{placed, container("main", 0, killed, none)}, state.StatusError, "OOMKilled: out of memory"},
		"paused for want of memory": {[]fact{placed, container("main", 1, pause, killed)}, state.StatusError, "OOMKilled: out of memory"},
		"pull failed":               {[]fact{placed, container("main", 0, waiting("ErrImagePull", "denied"), none)}, state.StatusError, "ErrImagePull: denied"},
		"pull paused":               {[]fact{placed, container("main", 0, waiting("ImagePullBackOff", ""), none)}, state.StatusError, "ImagePullBackOff"},
		"init container's pull":     {[]fact{placed, container("init", 0, waiting("ErrImagePull", "denied"), none)}, state.StatusError, "container init: ErrImagePull: denied"},
		"secret missing":            {[]fact{placed, container("main", 0, waiting("CreateContainerConfigError", "no key"), none)}, state.StatusError, "CreateContainerConfigError: no key"},
		"program missing":           {[]fact{placed, container("main", 1, pause, ended("StartError", 128, "no such file"))}, state.StatusError, "StartError: no such file"},
		"evicted":                   {[]fact{placed, evicted}, state.StatusError, "Evicted: low on disk"},

		"no shell, paused":      {[]fact{placed, container(stopCheckName, 1, pause, ended("StartError", 128, "no sh"))}, state.StatusError, noShell + "(StartError: no sh)"},
		"no shell, at creation": {[]fact{placed, container(stopCheckName, 0, waiting("CreateContainerError", "no sh"), none)}, state.StatusError, noShell + "(CreateContainerError: no sh)"},
		"not process 1":         {[]fact{placed, container(stopCheckName, 1, pause, ended("Error", exitNotProcessOne, ""))}, state.StatusError, needsProcessOne},
		"stop check's pull":     {[]fact{placed, container(stopCheckName, 0, waiting("ErrImagePull", "denied"), none)}, state.StatusError, "ErrImagePull: denied"},

		"ready after a kill":    {[]fact{placed, probed, ready, container("main", 1, up, forced)}, state.StatusRunning, grace},
		"starting after a kill": {[]fact{placed, probed, container("main", 1, up, forced)}, state.StatusMaintenance, "not ready: " + grace},
		"paused after a kill":   {[]fact{placed, probed, container("main", 2, pause, forced)}, state.StatusError, looping + "137: " + grace},
		"killed with no probe":  {[]fact{placed, ready, container("main", 1, up, forced)}, state.StatusRunning, ""},
		"probed, out of memory": {[]fact{placed, probed, ready, container("main", 1, up, killed)}, state.StatusRunning, ""},

		"new":   {nil, state.StatusAllocating, ""},
		"gated": {[]fact{gated}, state.StatusAllocating, ""},

		"just placed":   {[]fact{placed}, state.StatusMaintenance, "not ready"},
		"being made":    {[]fact{placed, unready, container("main", 0, waiting("ContainerCreating", ""), none)}, state.StatusMaintenance, "not ready"},
		"initialising":  {[]fact{placed, container("init", 0, up, none), container("main", 0, waiting("PodInitializing", ""), none)}, state.StatusMaintenance, "not ready: waiting for init container init"},
		"probe failing": {[]fact{placed, unready, container("main", 0, up, none)}, state.StatusMaintenance, "not ready"},
		"crashed once":  {[]fact{placed, unready, container("main", 0, crash, none)}, state.StatusMaintenance, "not ready"},

		"ready":                    {[]fact{placed, ready, container("main", 0, up, none)}, state.StatusRunning, ""},
		"ready after a crash":      {[]fact{placed, ready, container("main", 5, up, killed)}, state.StatusRunning, ""},
		"init passed on a new try": {[]fact{placed, ready, container("init", 1, done, killed)}, state.StatusRunning, ""},
	} {
		pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "main"}}}}
		for _, apply := range c.facts {
			apply(pod)
		}
		assert.Equal(t, state.Status{Value: c.value, Message: c.message}, podStatus(pod), name)
	}
}

func TestClaimStatusFollowsItsPhase(t *testing.T) {
	for phase, want := range map[corev1.PersistentVolumeClaimPhase]state.StatusValue{
		"": state.StatusPending, corev1.ClaimPending: state.StatusPending, corev1.ClaimBound: state.StatusAttached, corev1.ClaimLost: state.StatusError,
	} {
		assert.Equal(t, want, claimStatus(&corev1.PersistentVolumeClaim{Status: corev1.PersistentVolumeClaimStatus{Phase: phase}}).Value, phase)
	}
}
