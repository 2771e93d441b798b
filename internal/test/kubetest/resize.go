package kubetest

import (
	"context"
	"fmt"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// ClassVolumes is Volumes with a StorageClass, which the server's admission reads. The
// cluster has no resizer, so a test plays that with [Cluster.SetClaimStatus].
func (c *Cluster) ClassVolumes(count int, expandable bool) (class string) {
	ctx, classes := context.WithoutCancel(c.t.Context()), c.Admin.StorageV1().StorageClasses()
	class = fmt.Sprintf("%s-expandable-%t", c.Namespace, expandable)
	_, err := classes.Create(ctx, &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: class}, Provisioner: "example.test/none", AllowVolumeExpansion: &expandable,
	}, metav1.CreateOptions{})
	require.NoError(c.t, err)
	c.t.Cleanup(func() { assert.NoError(c.t, classes.Delete(ctx, class, metav1.DeleteOptions{})) })
	return c.volumes(class, count, hostPath)
}

// SetClaimStatus merges some JSON into a claim's status.
func (c *Cluster) SetClaimStatus(name, status string) {
	c.t.Helper()
	_, err := c.Admin.CoreV1().PersistentVolumeClaims(c.Namespace).Patch(c.t.Context(), name, types.MergePatchType,
		[]byte(`{"status": `+status+`}`), metav1.PatchOptions{}, "status")
	require.NoError(c.t, err)
}

// Resizing is the status of a claim whose growth to a size is at a step, such as NodeResizePending.
func Resizing(size, step string) string {
	return fmt.Sprintf(`{"allocatedResources": {"storage": %q}, "allocatedResourceStatuses": {"storage": %q}}`, size, step)
}

// Resized is the status of a claim that has grown to a size.
func Resized(size string) string {
	return fmt.Sprintf(`{"capacity": {"storage": %q}, "allocatedResources": {"storage": %[1]q}, "allocatedResourceStatuses": null, "conditions": null}`, size)
}
