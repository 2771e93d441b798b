package kubernetes

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/broker/kubernetes/internal/podinfo"
	"github.com/chandler-go/chandler/state"
)

// testNow is in seconds, as are the other times in this file.
const testNow = 1000

func newTestHealthCheck() *healthCheck {
	return &healthCheck{now: time.Unix(testNow, 0), minReady: 10 * time.Second, progressDeadline: time.Minute}
}

// newReadyPod has been ready since createdAt. Its program started at startedAt, after a run of lastUptime if that is set.
func newReadyPod(digest string, createdAt, startedAt, lastUptime int64) *corev1.Pod {
	main := corev1.ContainerStatus{Name: podinfo.MainContainer, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Unix(startedAt, 0)}}}
	if lastUptime > 0 {
		main.RestartCount = 1
		main.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{
			ExitCode: 3, StartedAt: metav1.Unix(startedAt-lastUptime, 0), FinishedAt: metav1.Unix(startedAt, 0),
		}
	}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: digest, CreationTimestamp: metav1.Unix(createdAt, 0), Annotations: map[string]string{annotationSpec: digest}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: podinfo.MainContainer}}},
		Status: corev1.PodStatus{
			Conditions:        []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Unix(createdAt, 0)}},
			ContainerStatuses: []corev1.ContainerStatus{main},
		},
	}
}

func newUnreadyPod(digest string, createdAt, lastUptime int64) *corev1.Pod {
	pod := newReadyPod(digest, createdAt, createdAt, lastUptime)
	pod.Status.Conditions[0].Status = corev1.ConditionFalse
	return pod
}

func TestRolloutHaltsAndResumesByItsNewUnits(t *testing.T) {
	newEndedPod := func(endedAt int64, phase corev1.PodPhase, conditions ...corev1.PodCondition) *corev1.Pod {
		pod := newReadyPod("new", 100, endedAt, 8)
		pod.Status.Phase, pod.Status.Conditions = phase, conditions
		return pod
	}
	halt := &failure{Pod: "failed", Ordinal: state.NoOrdinal, MinUptimeSeconds: 18}
	for name, c := range map[string]struct {
		pod           *corev1.Pod
		halt          *failure
		isRollingBack bool
		expected      string
		changesIn     int64
	}{
		"ready for less than min-ready":      {pod: newReadyPod("new", 995, 995, 0), expected: "canary", changesIn: 5},
		"ready for min-ready":                {pod: newReadyPod("new", 990, 990, 0), expected: "proven"},
		"restarted without becoming unready": {pod: newReadyPod("new", 900, 984, 8), expected: "halted", changesIn: 2},
		"restarted, and up twice as long":    {pod: newReadyPod("new", 900, 982, 8), expected: "proven"},
		"an old pod has failed":              {pod: newReadyPod("old", 500, 984, 8), expected: "canary"},
		"a pod from before the rollout":      {pod: newReadyPod("new", 10, 900, 800), expected: "proven"},
		"unready within the deadline":        {pod: newUnreadyPod("new", 950, 0), expected: "canary", changesIn: 10},
		"unready past the deadline":          {pod: newUnreadyPod("new", 940, 0), expected: "halted"},
		"evicted by the kubelet":             {pod: newEndedPod(990, corev1.PodFailed), expected: "halted"},
		"evicted, with exit status 0":        {pod: newEndedPod(990, corev1.PodSucceeded), expected: "halted"},
		"evicted before the last resumption": {pod: newEndedPod(190, corev1.PodFailed), expected: "canary"},
		"ended by a shutdown of its node": {
			pod: newEndedPod(990, corev1.PodFailed, corev1.PodCondition{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue}), expected: "canary",
		},
		"halted, and the failed pod has gone":   {pod: newReadyPod("old", 500, 500, 0), halt: halt, expected: "halted"},
		"halted, and its successor is young":    {pod: newReadyPod("new", 985, 985, 0), halt: halt, expected: "halted", changesIn: 3},
		"halted, and its successor has lasted":  {pod: newReadyPod("new", 982, 982, 0), halt: halt, expected: "proven"},
		"halted, and a pod awaits its rollback": {pod: newReadyPod("new", 900, 900, 0), halt: halt, isRollingBack: true, expected: "halted"},
	} {
		r, health := rollout{Digest: "new", StartedAt: time.Unix(50, 0), ResumedAt: time.Unix(200, 0), Halt: c.halt}, newTestHealthCheck()
		r.update(health, []*corev1.Pod{c.pod}, c.isRollingBack)
		actual := "canary"
		if r.Halt != nil {
			actual = "halted"
		} else if r.IsProven {
			actual = "proven"
		}
		assert.Equal(t, c.expected, actual, name)
		assert.Equal(t, c.changesIn, max(0, health.nextChange.Unix()-testNow), name)
	}
}

func TestCanaryHasAMinimumUptimeWithoutMinReady(t *testing.T) {
	for expected, probe := range map[int64]*corev1.Probe{10: nil, 5: {}} {
		for _, uptime := range []int64{expected - 1, expected} {
			r, health := rollout{Digest: "new"}, newTestHealthCheck()
			pod := newReadyPod("new", testNow-uptime, testNow-uptime, 0)
			health.minReady, pod.Spec.Containers[0].ReadinessProbe = 0, probe
			r.update(health, []*corev1.Pod{pod}, false)
			assert.Equal(t, uptime == expected, r.IsProven, "ready for %d of %d seconds", uptime, expected)
		}
	}
}

// parseOrdinals makes a pod of each word: a digest and "+" if it is ready, "?" if it is starting,
// "!" if it crashes or "-" if it is terminating. "none" is a missing pod.
func parseOrdinals(words []string) (pods []*corev1.Pod) {
	for ordinal, word := range words {
		var pod *corev1.Pod
		digest := word[:len(word)-1]
		switch word[len(word)-1] {
		case '+':
			pod = newReadyPod(digest, 100, 100, 0)
		case '?':
			pod = newUnreadyPod(digest, testNow, 0)
		case '!':
			pod = newUnreadyPod(digest, testNow, 1)
		case '-':
			pod = newReadyPod(digest, 100, 100, 0)
			pod.DeletionTimestamp = new(metav1.Unix(testNow, 0))
		default:
			continue
		}
		pod.Name = "db-" + strconv.Itoa(ordinal)
		pod.Labels = map[string]string{appsv1.StatefulSetPodNameLabel: pod.Name}
		pods = append(pods, pod)
	}
	return pods
}

func TestStatefulSetStepsKeepTheStableUnits(t *testing.T) {
	canary := rollout{Digest: "new", StableDigest: "old", BaseRevision: "base"}
	proven, noBase, revert := canary, canary, rollout{Digest: "old", StableDigest: "old", IsProven: true}
	proven.IsProven, noBase.BaseRevision = true, ""
	haltAt := func(r rollout, ordinal int) rollout {
		r.Halt = &failure{Ordinal: ordinal}
		return r
	}
	for name, c := range map[string]struct {
		rollout        rollout
		pods, expected string
	}{
		"the canary starts":                {canary, "old+ old+ old+", "partition 2, delete [db-2]"},
		"the canary waits for a drain":     {canary, "old- old+ old+", "partition 3, delete []"},
		"the canary waits for a restart":   {canary, "old? old+ old+", "partition 3, delete []"},
		"the canary may fix a stable unit": {canary, "old! old+ old+", "partition 2, delete [db-2]"},
		"a halt outlasts every pod":        {haltAt(canary, 2), "none none none", "partition 2, delete []"},
		"a halt below the highest ordinal": {haltAt(canary, 1), "old+ new! new+", "stable template, delete [db-2]"},
		"a rollback takes one at a time":   {haltAt(canary, 0), "new! new+ old?", "stable template, delete []"},
		"a lost canary is retried alone":   {haltAt(canary, 1), "old+ old+ old+", "current template, delete [db-1]"},
		"a lost canary waits for others":   {haltAt(canary, 1), "none none old+", "stable template, delete []"},
		"the base revision is not stable":  {haltAt(noBase, 2), "old+ old+ new!", "stable template, delete []"},
		"a revert":                         {revert, "old+ old? bad!", "current template, delete [db-2]"},
		"the next unit follows":            {proven, "old+ old+ new+", "partition 1, delete [db-1]"},
		"the next unit waits for the last": {proven, "old+ new? new+", "partition 1, delete []"},
		"the last unit is replaced":        {proven, "old+ new+ new+", "partition 0, delete [db-0]"},
		// From 1.37 the cluster deletes every unready pod from the partition upwards.
		"all stable pods are unready":          {canary, "old! old! old!", "partition 2, delete [db-2]"},
		"unready pods and no stable revision":  {rollout{Digest: "new"}, "old! old! old!", "partition 2, delete [db-2]"},
		"unready pods after a proven revision": {proven, "old! old! new+", "partition 1, delete [db-1]"},
	} {
		words := strings.Fields(c.pods)
		s := statefulSetRollout{rollout: c.rollout, health: newTestHealthCheck(), previousReplicas: len(words), previousPartition: len(words)}
		s.indexPods(parseOrdinals(words), len(words))
		step := s.computeStep()
		strategy := fmt.Sprint("partition ", step.partition)
		if step.isOnDelete {
			strategy = map[bool]string{true: "stable template", false: "current template"}[step.usesStableTemplate]
		}
		assert.Equal(t, c.expected, fmt.Sprintf("%s, delete %v", strategy, namesOf(step.deletions)), name)
		assert.Len(t, words, step.replicas, name)
	}
}
