//go:build linux || darwin

package main

import (
	"flag"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/examples/internal/hosttest"
	"github.com/chandler-go/chandler/examples/internal/kubehosttest"
	"github.com/chandler-go/chandler/state"
)

var kills = flag.Int("kills", 5, "how often to kill the host")

// A claim's ID has its UID, so one that is still there under its ID has its data.
func TestKill9AtRandomMomentsLosesNothing(t *testing.T) {
	t.Parallel()
	h := kubehosttest.New(t)
	filesystems := func() (ids []state.ProviderID) {
		for _, claim := range claims(t, h.Cluster) {
			ids = append(ids, state.ProviderID(claim.Name+"/"+string(claim.UID)))
		}
		return ids
	}
	holds := func(id state.ProviderID) { require.Contains(t, filesystems(), id) }
	hosttest.Crashes{
		Kills: *kills, Seed: 1, Busy: 1500 * time.Millisecond,
		Entries: func(name string) string {
			return "    image: localhost/none:1\n    ports: [8080]\n    expose: {hostname: " + name + ".test}\n"
		},
		Fill: holds, Holds: holds, Filesystems: filesystems, Down: func() {},
		Settled: func(_ *hosttest.Running, want map[string]int) {
			require.EventuallyWithT(t, func(collect *assert.CollectT) {
				sets, err := h.Cluster.Admin.AppsV1().StatefulSets(h.Cluster.Namespace).List(t.Context(), metav1.ListOptions{})
				require.NoError(collect, err)
				have := map[string]int{}
				for _, set := range sets.Items {
					have[set.Name] = int(*set.Spec.Replicas)
				}
				assert.Equal(collect, want, have)
			}, h.Patience, 200*time.Millisecond)
		},
	}.Run(h.Host)
	waitForObjects(t, h.Cluster)
}
