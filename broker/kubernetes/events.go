package kubernetes

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// findLatestEvent returns the last of events, which must be about one object. It panics if there is none.
func findLatestEvent(events []*corev1.Event) *corev1.Event {
	// Times are in whole seconds, and a later event of one object has a greater name.
	return slices.MaxFunc(events, func(a, b *corev1.Event) int {
		return cmp.Or(a.LastTimestamp.Compare(b.LastTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
}
