package kubetest

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// logNamespace logs the first pods and the last events, which the namespace's deletion removes.
func (c *Cluster) logNamespace() {
	const maxPodCount, maxEventCount = 5, 30
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	var lines []string
	pods, podsErr := c.Admin.CoreV1().Pods(c.Namespace).List(ctx, metav1.ListOptions{Limit: maxPodCount})
	events, eventsErr := c.Admin.CoreV1().Events(c.Namespace).List(ctx, metav1.ListOptions{})
	if podsErr != nil || eventsErr != nil {
		c.t.Logf("listing pods: %v; listing events: %v", podsErr, eventsErr)
		return
	}
	for _, pod := range pods.Items {
		var states []corev1.ContainerState
		for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			states = append(states, container.State)
		}
		encoded, _ := json.Marshal(states) // The server has sent them.
		lines = append(lines, fmt.Sprintf("pod %s is %s, with deletionTimestamp %v and the containers %s", pod.Name, pod.Status.Phase, pod.DeletionTimestamp, encoded))
	}
	slices.SortStableFunc(events.Items, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	for _, event := range events.Items[max(0, len(events.Items)-maxEventCount):] {
		lines = append(lines, fmt.Sprintf("%s %s %s: %s", event.LastTimestamp.Format(time.TimeOnly), event.InvolvedObject.Name, event.Reason, event.Message))
	}
	c.t.Logf("namespace %s:\n%s", c.Namespace, strings.Join(lines, "\n"))
}
