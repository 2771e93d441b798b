package kube

import (
	"context"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/juju/errors"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
)

// ErrNoLog says that a pod has gone, or that its node has no such run.
const ErrNoLog = errors.ConstError("the log is not there")

// LogQuery picks lines from one run of a container.
type LogQuery struct {
	Container        string
	Previous, Follow bool
	// Tail is negative for all lines.
	Tail int
	// Since is rounded down to a second.
	Since time.Time
}

// OpenLog opens a log of the very pod that was seen, and never of a later one of its
// name. Each line starts with its time and a space.
func OpenLog(ctx context.Context, pods *Kind[*corev1.Pod], pod *corev1.Pod, query LogQuery) (io.ReadCloser, error) {
	request := pods.request(pods.client.Get(), &metav1.GetOptions{}).Name(pod.Name).SubResource("log").
		Param("container", query.Container).Param("timestamps", "true").
		Param("previous", strconv.FormatBool(query.Previous)).Param("follow", strconv.FormatBool(query.Follow))
	if query.Tail >= 0 {
		request.Param("tailLines", strconv.Itoa(query.Tail))
	}
	if !query.Since.IsZero() {
		request.Param("sinceTime", query.Since.UTC().Format(time.RFC3339))
	}
	stream, err := request.Stream(ctx)
	if apierrors.IsNotFound(err) || apierrors.IsBadRequest(err) {
		return nil, ErrNoLog
	} else if err != nil {
		logs := Resource{Kind: corev1.SchemeGroupVersion.WithKind("the log of Pod"), Plural: "pods/log", Namespace: pods.Namespace}
		return nil, logs.explain("get", pod.Name, err)
	}
	// The request cannot carry a UID. A pod that is still there was there when it was served.
	if err := confirmPod(ctx, pods, pod); err != nil {
		_ = stream.Close()
		return nil, err
	}
	return stream, nil
}

// confirmPod lists, since a host needs no permission to get pods.
func confirmPod(ctx context.Context, pods *Kind[*corev1.Pod], pod *corev1.Pod) error {
	list, err := pods.list(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", pod.Name).String()})
	if err != nil {
		return pods.explain("list", "", err)
	}
	if !slices.ContainsFunc(list.(*corev1.PodList).Items, func(now corev1.Pod) bool { return now.UID == pod.UID }) {
		return ErrNoLog
	}
	return nil
}
