//go:build linux || darwin

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/chandler-go/chandler/examples/internal/host"
	"github.com/chandler-go/chandler/examples/internal/kubehosttest"
)

func TestDeletedStateFileIsRefusedAndTheClaimRecovered(t *testing.T) {
	t.Parallel()
	h := kubehosttest.New(t)
	c := h.Cluster
	c.Grant(rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"persistentvolumes"}, Verbs: []string{"get", "patch"}})
	model := header + fmt.Sprintf("  db: {image: localhost/none:1, storage: {data: {size: 1MiB, attributes: {storage-class: %s}%%s}}}\n", c.Volumes(1))
	onlyClaim := func(other string) (claim corev1.PersistentVolumeClaim) {
		c.Eventually(func(collect *assert.CollectT) {
			all := claims(collect, c)
			require.Len(collect, all, 1)
			require.NotEqual(collect, other, all[0].Name)
			require.Equal(collect, corev1.ClaimBound, all[0].Status.Phase)
			claim = all[0]
		})
		return claim
	}
	h.WriteModel(fmt.Sprintf(model, ""))
	running := h.Start()
	first := onlyClaim("")
	waitForObjects(t, c, "statefulsets/db", "services/db--units", "persistentvolumeclaims/data")
	// The StatefulSet is there before it has a replica, and until then does not use the claim.
	running.WaitStatus("db has a pod", func(s host.Status) bool { return len(s.Applications["db"].Units) == 1 })
	running.Stop(syscall.SIGTERM)

	require.NoError(t, os.Remove(filepath.Join(h.DataDir, "state.db")))
	require.NoError(t, os.Remove(filepath.Join(h.DataDir, "chandler-origin.json")), "a directory may lack it")
	result := h.Run(h.Flags()...)
	refused(t, result, 1, "has storage, such as db/data/0, but no state.db")
	refused(t, h.Run("recover", "-model", h.ModelPath, "-data", filepath.Join(h.Dir, "new")), 1, "one of .*"+first.Labels["juju-model-uuid"])
	result = h.Run(strings.Fields(regexp.MustCompile("`chandler (recover [^`]*)`").FindStringSubmatch(result.Stderr)[1])...)
	require.Zero(t, result.Code, result.Stderr)
	id := regexp.MustCompile(`import: (\S+)\}`).FindStringSubmatch(result.Stdout)[1]

	h.WriteModel(fmt.Sprintf(model, ", import: "+id))
	running = h.Start()
	selector := running.WaitOutput(regexp.MustCompile(`in use by StatefulSet "db".* --selector (\S+)\n`))[1]
	status := running.WaitStatus("the orphan is listed", func(s host.Status) bool { return len(s.Filesystems) > 1 })
	require.Len(t, status.Filesystems, 2)
	assert.Equal(t, host.StatusOrphaned, status.Filesystems[1].Status)
	assert.EqualValues(t, id, status.Filesystems[1].ID)
	assert.Equal(t, first.UID, onlyClaim("").UID)

	for resource, group := range map[string]string{"statefulsets": "apps", "services": "", "secrets": ""} {
		require.NoError(t, c.Dynamic.Resource(schema.GroupVersionResource{Group: group, Version: "v1", Resource: resource}).
			Namespace(c.Namespace).DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: selector}))
	}
	assert.Equal(t, first.Spec.VolumeName, onlyClaim(first.Name).Spec.VolumeName)
	waitForObjects(t, c, "statefulsets/db", "services/db--units", "persistentvolumeclaims/data")
	running.WaitStatus("no orphan is listed", func(s host.Status) bool {
		return !slices.ContainsFunc(s.Filesystems, func(f host.Filesystem) bool { return f.Status == host.StatusOrphaned })
	})
}
