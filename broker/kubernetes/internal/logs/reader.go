// Package logs reads and follows the output of an application's pods.
package logs

import (
	"cmp"
	"context"
	stderrors "errors"
	"fmt"
	"slices"

	"github.com/juju/errors"
	corev1 "k8s.io/api/core/v1"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/podinfo"
	"github.com/chandler-go/chandler/state"
)

// allLines, as a tail, asks for the whole log.
const allLines = -1

// Reader reads the logs of one model.
type Reader struct {
	// Workloads says whether an application has any object.
	Workloads *kube.Feed
	Pods      *kube.Kind[*corev1.Pod]
}

// Read calls handleLine for each line that options select, as broker.LogReader describes.
func (r Reader) Read(ctx context.Context, app state.Ref, options broker.LogOptions, handleLine func(broker.LogLine) error) error {
	if err := options.Validate(); err != nil {
		return err
	}
	if err := r.Workloads.Ready(ctx); err != nil {
		return err
	}
	options.Tail = cmp.Or(options.Tail, broker.DefaultTail)
	pods := r.listPods(app, options.Unit)
	switch {
	case !r.Workloads.Has(app):
		return errors.NewNotFound(nil, fmt.Sprintf("application %q has not been started", app.Name))
	case options.Unit != "" && len(pods) == 0:
		return errors.NewNotFound(nil, fmt.Sprintf("application %q has no unit %q", app.Name, options.Unit))
	case options.Follow:
		return r.followApplication(ctx, app, options, handleLine)
	case options.Previous:
		pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
			_, hasCrashed := podinfo.FindLastCrash(pod)
			return !hasCrashed
		})
		if len(pods) == 0 {
			return errors.NewNotFound(nil, cmp.Or(options.Unit, app.Name)+" has no previous run in its current pods")
		}
	}

	var podErrors, handlerErr error
	for _, pod := range pods {
		err := r.readPod(ctx, pod, options, func(text string) error {
			handlerErr = handleLine(broker.LogLine{Unit: pod.Name, Text: text})
			return handlerErr
		})
		if handlerErr != nil || isAccessDenied(err) || ctx.Err() != nil {
			return cmp.Or(handlerErr, err, ctx.Err())
		}
		podErrors = stderrors.Join(podErrors, err)
	}
	return podErrors
}

func isAccessDenied(err error) bool {
	return errors.Is(err, errors.Forbidden) || errors.Is(err, errors.Unauthorized)
}

// listPods returns the pod named unit. If unit is empty, it returns the pods of all units
// and of the operator.
func (r Reader) listPods(app state.Ref, unit string) []*corev1.Pod {
	pods := slices.DeleteFunc(r.Pods.Owned(kube.NewWorkloadOwner(app)), func(pod *corev1.Pod) bool {
		if unit != "" {
			return pod.Name != unit
		}
		return podinfo.IsPlaceholder(pod.Spec) || podinfo.IsAbandoned(pod) && !podinfo.IsJob(pod)
	})
	slices.SortStableFunc(pods, func(a, b *corev1.Pod) int { return cmp.Compare(podinfo.GetOrdinal(a), podinfo.GetOrdinal(b)) })
	return pods
}

func (r Reader) readPod(ctx context.Context, pod *corev1.Pod, options broker.LogOptions, handleText func(string) error) error {
	if options.Previous {
		crash, _ := podinfo.FindLastCrash(pod)
		query := kube.LogQuery{Container: crash.Container, Previous: crash.IsPreviousRun, Tail: options.Tail}
		return r.readContainer(ctx, pod, query, new(cursor), handleText)
	}
	queries, err := r.buildTailQueries(ctx, pod, options.Tail)
	if err != nil {
		return err
	}
	for _, query := range queries {
		err := r.readContainer(ctx, pod, query, new(cursor), handleText)
		// A tail omits a pod that was deleted, and an init command whose log the node has deleted.
		isIgnorable := errors.Is(err, kube.ErrNoLog) || isLogUnavailable(err) && query.Container != podinfo.MainContainer
		if err != nil && !isIgnorable {
			return err
		}
	}
	return nil
}

// isLogUnavailable reports whether err says that the node no longer has a run's log.
func isLogUnavailable(err error) bool {
	return errors.Is(err, kube.ErrNoLog) || errors.Is(err, errKubelet)
}

func hasStarted(container corev1.ContainerStatus) bool {
	return container.State.Running != nil || container.State.Terminated != nil || container.LastTerminationState.Terminated != nil
}

// buildTailQueries returns, in order, the queries for the last tail lines of pod over all its
// containers. To buffer no lines, it reads each container but the first once to count them.
func (r Reader) buildTailQueries(ctx context.Context, pod *corev1.Pod, tail int) (queries []kube.LogQuery, _ error) {
	started := slices.DeleteFunc(podinfo.ListSpecContainers(pod), func(c corev1.ContainerStatus) bool { return !hasStarted(c) })
	for i, container := range slices.Backward(started) {
		query := kube.LogQuery{Container: container.Name, Tail: tail}
		queries = slices.Insert(queries, 0, query)
		if i == 0 || tail < 0 {
			continue
		}
		err := r.readContainer(ctx, pod, query, new(cursor), func(string) error {
			tail--
			return nil
		})
		if err != nil && !isLogUnavailable(err) {
			return nil, err
		}
		if tail <= 0 {
			break
		}
	}
	return queries, nil
}

// readContainer calls handleText for each line after position, which it advances.
func (r Reader) readContainer(ctx context.Context, pod *corev1.Pod, query kube.LogQuery, position *cursor, handleText func(string) error) error {
	query.Since = position.timestamp
	stream, err := kube.OpenLog(ctx, r.Pods, pod, query)
	if err == nil {
		defer func() { _ = stream.Close() }()
		err = position.readNewLines(stream, handleText)
	}
	if errors.Is(err, kube.ErrNoLog) {
		err = errors.WithType(err, errors.NotFound)
	}
	return errors.Annotatef(err, "unit %s", pod.Name)
}
