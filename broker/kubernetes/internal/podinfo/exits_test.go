package podinfo

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/state"
)

func TestRestartsAndLastExitComeFromThePodStatus(t *testing.T) {
	type run = corev1.ContainerState
	at := time.Unix(1000, 0).UTC()
	terminated := func(code int32, reason string) run {
		return run{Terminated: &corev1.ContainerStateTerminated{ExitCode: code, Reason: reason, Message: "s3cret", FinishedAt: metav1.NewTime(at)}}
	}
	waiting := func(reason string) run { return run{Waiting: &corev1.ContainerStateWaiting{Reason: reason}} }
	running, failed := run{Running: &corev1.ContainerStateRunning{}}, terminated(3, "Error")
	for name, c := range map[string]struct {
		container        string
		job, deleted     bool
		restartCount     int32
		current, last    run
		restarts, status int
		cause            string
	}{
		"first run":      {container: "main", current: running},
		"just crashed":   {container: "main", current: failed, restarts: 1, status: 3, cause: "exit status 3"},
		"backing off":    {container: "main", restartCount: 1, current: waiting("CrashLoopBackOff"), last: failed, restarts: 2, status: 3, cause: "exit status 3"},
		"starting again": {container: "main", restartCount: 2, current: waiting(""), last: failed, restarts: 2, status: 3, cause: "exit status 3"},
		"exited with 0":  {container: "main", current: terminated(0, "Completed"), restarts: 1, cause: "exit status 0"},
		"out of memory":  {container: "main", restartCount: 1, current: running, last: terminated(137, "OOMKilled"), restarts: 1, status: 137, cause: "OOMKilled: out of memory"},
		"cannot start":   {container: "main", current: terminated(128, "StartError"), restarts: 1, status: 127, cause: "could not start"},
		"stopped":        {container: "main", deleted: true, current: terminated(143, "Error")},
		"job succeeded":  {container: "main", job: true, current: terminated(0, "Completed")},
		"job retried":    {container: "main", job: true, restartCount: 1, current: terminated(0, "Completed"), last: failed, restarts: 1, status: 3, cause: "exit status 3"},
		"init succeeded": {container: "chandler-init-1", current: terminated(0, "Completed")},
		"init failed":    {container: "chandler-init-1", current: failed, restarts: 1, status: 3, cause: "init 1 (initdb): exit status 3"},
		"host's sidecar": {container: "proxy", restartCount: 4, current: failed},
	} {
		pod := &corev1.Pod{Spec: corev1.PodSpec{InitContainers: []corev1.Container{{Name: "chandler-init-1", Command: []string{"initdb", "s3cret"}}}}}
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: c.container, RestartCount: c.restartCount, State: c.current, LastTerminationState: c.last}}
		if c.job {
			pod.Annotations = map[string]string{AnnotationRun: "1/a"}
		}
		if c.deleted {
			pod.DeletionTimestamp = new(metav1.Now())
		}
		var expected state.Exit
		if c.cause != "" {
			expected = state.Exit{Status: c.status, Cause: c.cause, Time: at}
		}
		assert.Equal(t, c.restarts, CountRestarts(pod), name)
		assert.Equal(t, expected, GetLastExit(pod), name)
	}
}
