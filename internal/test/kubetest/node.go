package kubetest

import (
	"context"
	"fmt"
	"os"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A test that calls Image, NodeIP or Router has Pods in its name, which is how
// .ci/kube-test picks the tests for each tier.

// Image returns a busybox image that the cluster's pods can run.
func (c *Cluster) Image() string {
	c.t.Helper()
	return variable(c.t, "CHANDLER_TEST_IMAGE", "a cluster that runs pods")
}

// NodeIP returns the address of the node that the test itself runs on. The test
// can reach pods and Services, pods can reach it, and a LoadBalancer answers once
// its status has an address in 10.201.0.0/24.
func (c *Cluster) NodeIP() string {
	c.t.Helper()
	return variable(c.t, "CHANDLER_TEST_NODE_IP", "to run on the cluster's node")
}

// Router returns the "host:port" that serves every Ingress, and every HTTPRoute
// of the Gateway "web" in the namespace "default".
func (c *Cluster) Router() string {
	c.t.Helper()
	return variable(c.t, "CHANDLER_TEST_ROUTER", "an ingress and gateway controller")
}

// Volumes makes empty host-path volumes of 1GiB, and returns their storage class.
func (c *Cluster) Volumes(count int) (class string) {
	return c.volumes(c.Namespace, count, hostPath)
}

func hostPath(spec *corev1.PersistentVolumeSpec, path string) {
	spec.HostPath = &corev1.HostPathVolumeSource{Path: path, Type: new(corev1.HostPathDirectoryOrCreate)}
}

// LocalVolumes is Volumes for a test that runs on the node. The kubelet gives these to a
// pod's fsGroup, as it does a disk, and as it never does a host path.
func (c *Cluster) LocalVolumes(count int) (class string) {
	return c.volumes(c.Namespace, count, func(spec *corev1.PersistentVolumeSpec, path string) {
		require.NoError(c.t, os.Mkdir(path, 0o755))
		spec.Local = &corev1.LocalVolumeSource{Path: path}
		spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpExists}},
		}}}}
	})
}

func (c *Cluster) volumes(class string, count int, setSource func(_ *corev1.PersistentVolumeSpec, path string)) string {
	ctx, volumes := context.WithoutCancel(c.t.Context()), c.Admin.CoreV1().PersistentVolumes()
	// Not t.TempDir: pods may still be using it when the test ends.
	dir, err := os.MkdirTemp("", c.Namespace)
	require.NoError(c.t, err)
	c.t.Cleanup(func() { _ = os.RemoveAll(dir) })
	for i := range count {
		spec := corev1.PersistentVolumeSpec{
			StorageClassName: class,
			Capacity:         corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")},
			AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce, corev1.ReadWriteMany},
		}
		setSource(&spec, fmt.Sprint(dir, "/", i))
		volume, err := volumes.Create(ctx, &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{GenerateName: c.Namespace + "-"}, Spec: spec}, metav1.CreateOptions{})
		require.NoError(c.t, err)
		c.t.Cleanup(func() { assert.NoError(c.t, volumes.Delete(ctx, volume.Name, metav1.DeleteOptions{})) })
	}
	return class
}
