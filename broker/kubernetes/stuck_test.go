package kubernetes

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestOnlyUnitsThatHoldUpARolloutAreDeleted(t *testing.T) {
	for name, c := range map[string]struct {
		pods   string // by ordinal: the revision, with "+" if ready and "-" if being deleted
		change func(*appsv1.StatefulSet)
		stuck  []string
	}{
		"given up halfway":        {pods: "old+ bad bad", stuck: []string{"db-1", "db-2"}},
		"still ready":             {pods: "old+ bad+ new+"},
		"never ready":             {pods: "old old old", stuck: []string{"db-2"}},
		"the next in turn":        {pods: "old old new+", stuck: []string{"db-1"}},
		"the new one fails":       {pods: "old old+ new"},
		"another is on its way":   {pods: "old old+ old-"},
		"another is not yet made": {pods: "old old+"},
		"a status from before":    {pods: "old+ bad bad", change: func(s *appsv1.StatefulSet) { s.Generation++ }},
		"someone's own strategy":  {pods: "old+ bad bad", change: func(s *appsv1.StatefulSet) { s.Spec.UpdateStrategy.Type = appsv1.OnDeleteStatefulSetStrategyType }},
		"someone's partition": {pods: "old bad bad", stuck: []string{"db-2"}, change: func(s *appsv1.StatefulSet) {
			s.Spec.UpdateStrategy.RollingUpdate = &appsv1.RollingUpdateStatefulSetStrategy{Partition: new(int32(2))}
		}},
	} {
		set := &appsv1.StatefulSet{Spec: appsv1.StatefulSetSpec{Replicas: new(int32(3))}, Status: appsv1.StatefulSetStatus{CurrentRevision: "old", UpdateRevision: "new"}}
		if c.change != nil {
			c.change(set)
		}
		var pods []*corev1.Pod
		for ordinal, word := range strings.Fields(c.pods) {
			pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "db-" + strconv.Itoa(ordinal), OwnerReferences: []metav1.OwnerReference{{Controller: new(true)}}}}
			pod.Labels = map[string]string{appsv1.StatefulSetPodNameLabel: pod.Name, appsv1.StatefulSetRevisionLabel: word[:3]}
			switch word[3:] {
			case "+":
				pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
			case "-":
				pod.DeletionTimestamp = &metav1.Time{}
			}
			pods = append(pods, pod)
		}
		assert.Equal(t, c.stuck, namesOf(stuckPods(set, pods)), name)
	}
}
