package logs

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
)

func TestLogOfASuccessorPodWithTheSameNameIsNotRead(t *testing.T) {
	server := httptest.NewTestServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := addTimestamp(1, "output of the successor\n")
		if !strings.HasSuffix(r.URL.Path, "/log") {
			w.Header().Set("Content-Type", "application/json")
			body = `{"apiVersion": "v1", "kind": "PodList", "items": [{"metadata": {"name": "db-0", "uid": "successor"}}]}`
		}
		_, _ = io.WriteString(w, body)
	}))
	cluster, err := kube.NewCluster(kube.Config{Rest: &rest.Config{Host: "http://cluster.test", Transport: server.Client().Transport}, Namespace: "shop"})
	require.NoError(t, err)
	reader := Reader{Pods: kube.NewKind[*corev1.Pod](cluster, kube.Resource{Kind: corev1.SchemeGroupVersion.WithKind("Pod"), Plural: "pods"})}

	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "db-0", UID: "predecessor"}}
	readLog := func() error {
		return reader.readContainer(t.Context(), pod, kube.LogQuery{}, new(cursor), func(text string) error { return errors.New(text) })
	}
	assert.ErrorIs(t, readLog(), errors.NotFound)
	pod.UID = "successor"
	assert.ErrorContains(t, readLog(), "output of the successor")
}
