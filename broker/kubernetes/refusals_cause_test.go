package kubernetes

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestPodIsMissingOnlyOnceTheControllerHasTried(t *testing.T) {
	type set = appsv1.StatefulSet
	for name, c := range map[string]struct {
		edit    func(*set)
		missing string
	}{
		"it has tried":              {func(*set) {}, "db-0"},
		"it has an earlier spec":    {func(s *set) { s.Generation++ }, ""},
		"it still counts the pod":   {func(s *set) { s.Status.Replicas = 2 }, ""},
		"it is being deleted":       {func(s *set) { s.DeletionTimestamp = &metav1.Time{} }, ""},
		"the other pod is surplus":  {func(s *set) { *s.Spec.Replicas = 1 }, "db-0"},
		"its ordinals start from 1": {func(s *set) { s.Spec.Ordinals = &appsv1.StatefulSetOrdinals{Start: 1} }, "db-2"},
	} {
		s := &set{ObjectMeta: metav1.ObjectMeta{Name: "db"}, Spec: appsv1.StatefulSetSpec{Replicas: new(int32(2))}, Status: appsv1.StatefulSetStatus{Replicas: 1}}
		c.edit(s)
		short, found := shortfallOf(s, []*corev1.Pod{{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{appsv1.StatefulSetPodNameLabel: "db-1"}}}})
		assert.Equal(t, c.missing, short.pod, name)
		assert.Equal(t, c.missing != "", found, name)
	}
}

func TestCauseIsTheLatestRefusalSinceAPodWasMade(t *testing.T) {
	event := func(second int64, message string) *corev1.Event {
		return &corev1.Event{LastTimestamp: metav1.Unix(second, 0), Message: message}
	}
	const webhook = `admission webhook "images" denied the request: image "db" is unsigned`
	short := shortfall{pod: "db-1", lastMade: time.Unix(10, 0)}
	for want, events := range map[string][]*corev1.Event{
		`pod "db-1" is missing, and no event says why`: {event(9, "old")},
		"forbidden: exceeded quota":                    {event(10, `create Pod db-1 in StatefulSet db failed error: pods "db-1" is forbidden: exceeded quota`)},
		webhook:                                        {event(11, "earlier"), event(12, webhook), event(10, "earliest")},
	} {
		assert.Equal(t, want, short.cause(events, nil))
	}
}
