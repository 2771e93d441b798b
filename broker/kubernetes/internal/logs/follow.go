package logs

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/juju/errors"
	corev1 "k8s.io/api/core/v1"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/podinfo"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

// This file follows logs, with one goroutine and one open stream for each pod.

// MaxFollowedPods is the most pods that one call of [Reader.Read] follows.
const MaxFollowedPods = 50

const (
	// pollInterval is how often a follower reads the informer's cache.
	pollInterval = 200 * time.Millisecond
	// reopenDelay is the time between the requests for a stream that keeps ending.
	reopenDelay = time.Second
	// streamTimeout is how long a log may keep failing, and how long a stream may outlast its pod.
	streamTimeout = 30 * time.Second
)

func (r Reader) followApplication(ctx context.Context, app state.Ref, options broker.LogOptions, handleLine func(broker.LogLine) error) error {
	var followers sync.WaitGroup
	defer followers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type followerResult struct {
		podName string
		err     error
	}
	lines, results := make(chan broker.LogLine), make(chan followerResult)
	// A pod is followed only after its predecessor of the same name, so a unit's lines stay in order.
	isFollowed := map[string]bool{}
	followNewPods := func(tail int) error {
		pods := r.listPods(app, options.Unit)
		if len(pods) > MaxFollowedPods {
			return kube.NotSupportedf("application %q has %d pods, and at most %d can be followed at once; pick a unit", app.Name, len(pods), MaxFollowedPods)
		}
		for _, pod := range pods {
			if !isFollowed[pod.Name] {
				isFollowed[pod.Name] = true
				followers.Go(func() {
					err := podFollower{reader: r, initialPod: pod, lines: lines}.followPod(ctx, tail)
					_ = sendValue(ctx, results, followerResult{pod.Name, err}) // Once ctx has ended, nothing receives.
				})
			}
		}
		return nil
	}

	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	err := followNewPods(options.Tail)
	for err == nil && ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case line := <-lines:
			if err := handleLine(line); err != nil {
				return err
			}
		case result := <-results:
			delete(isFollowed, result.podName)
			err = result.err
		case <-ticker.C:
			if err := r.Pods.Ready(ctx); errors.Is(err, worker.ErrStopped) {
				return err
			}
			if len(isFollowed) == 0 && !r.Workloads.Has(app) {
				return nil
			}
			err = followNewPods(allLines)
		}
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func sendValue[T any](ctx context.Context, channel chan<- T, value T) error {
	select {
	case channel <- value:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// podFollower follows one pod's containers, in the order in which they run.
type podFollower struct {
	reader Reader
	// initialPod is the version of the pod at which following began.
	initialPod *corev1.Pod
	lines      chan<- broker.LogLine
}

// containerProgress is how much of one container's log has been read.
type containerProgress struct {
	cursor cursor
	// tail applies to the first read, and is negative after it.
	tail int
	// lastFinishedID is the container ID of the last run that was read after it had ended.
	lastFinishedID string
}

// getCurrentPod returns the cached version of the pod, or nil if the pod has been deleted.
func (f podFollower) getCurrentPod() *corev1.Pod {
	pod, found := f.reader.Pods.Cached(f.initialPod.Name)
	if !found || pod.UID != f.initialPod.UID {
		return nil
	}
	return pod
}

// followPod returns nil only once the pod has been deleted or ctx has ended.
func (f podFollower) followPod(ctx context.Context, tail int) error {
	var watchdog sync.WaitGroup
	defer watchdog.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watchdog.Go(func() {
		// The stream from an unreachable node might never end.
		for backoff.Sleep(ctx, reopenDelay) {
			if f.getCurrentPod() == nil && backoff.Sleep(ctx, streamTimeout) {
				cancel()
			}
		}
	})

	progressByContainer, err := f.seekToTail(ctx, tail)
	if err != nil && f.getCurrentPod() != nil {
		return err
	}
	var failingSince time.Time
	for pod := f.getCurrentPod(); pod != nil; pod = f.getCurrentPod() {
		delay := reopenDelay
		switch err := f.readNewOutput(ctx, pod, progressByContainer); {
		case err == nil:
			failingSince, delay = time.Time{}, pollInterval
		case errors.Is(err, errInterrupted):
			failingSince = time.Time{} // A proxy may close an idle stream, which is no failure.
		case f.getCurrentPod() == nil:
			return nil
		case isAccessDenied(err), !failingSince.IsZero() && time.Since(failingSince) > streamTimeout:
			return err
		case failingSince.IsZero():
			failingSince = time.Now()
		}
		if !backoff.Sleep(ctx, delay) {
			break
		}
	}
	return nil
}

// seekToTail divides tail among the containers that have started, and marks the runs before
// the tail as read.
func (f podFollower) seekToTail(ctx context.Context, tail int) (map[string]*containerProgress, error) {
	progressByContainer := map[string]*containerProgress{}
	queries, err := f.reader.buildTailQueries(ctx, f.initialPod, tail)
	for _, container := range podinfo.ListSpecContainers(f.initialPod) {
		if i := slices.IndexFunc(queries, func(q kube.LogQuery) bool { return q.Container == container.Name }); i >= 0 {
			progressByContainer[container.Name] = &containerProgress{tail: queries[i].Tail}
		} else if hasStarted(container) {
			termination := podinfo.GetLastTermination(container)
			progressByContainer[container.Name] = &containerProgress{
				tail: allLines, lastFinishedID: termination.ContainerID, cursor: cursor{timestamp: termination.FinishedAt.Add(time.Second)},
			}
		}
	}
	return progressByContainer, err
}

// readNewOutput reads all unread output. It returns only when no container runs, or a stream has ended.
func (f podFollower) readNewOutput(ctx context.Context, pod *corev1.Pod, progressByContainer map[string]*containerProgress) error {
	for _, container := range podinfo.ListSpecContainers(pod) {
		if progressByContainer[container.Name] == nil {
			progressByContainer[container.Name] = &containerProgress{tail: allLines}
		}
		progress := progressByContainer[container.Name]
		switch finishedID := podinfo.GetLastTermination(container).ContainerID; {
		case container.State.Running != nil:
			if err := f.followContainer(ctx, container, progress); err != nil {
				return err
			}
			backoff.Sleep(ctx, reopenDelay-pollInterval) // The pod's status lags the end of the stream.
			return nil
		case hasStarted(container) && progress.lastFinishedID != finishedID:
			if err := f.followContainer(ctx, container, progress); err != nil && !isLogUnavailable(err) {
				return err
			}
			progress.lastFinishedID = finishedID
		}
	}
	return nil
}

// followContainer reads the unread lines of the container's previous run, and then follows its current run.
func (f podFollower) followContainer(ctx context.Context, container corev1.ContainerStatus, progress *containerProgress) error {
	pod := f.initialPod
	handleText := func(text string) error { return sendValue(ctx, f.lines, broker.LogLine{Unit: pod.Name, Text: text}) }
	// The current run is opened first, so that a restart between the two requests skips no run.
	currentRun, err := kube.OpenLog(ctx, f.reader.Pods, pod, kube.LogQuery{
		Container: container.Name, Follow: true, Tail: progress.tail, Since: progress.cursor.timestamp,
	})
	if err != nil {
		return errors.Annotatef(err, "unit %s", pod.Name)
	}
	defer func() { _ = currentRun.Close() }()
	if progress.tail < 0 {
		// The kubelet may have restarted the container before the pod's status shows it.
		err := f.reader.readContainer(ctx, pod, kube.LogQuery{Container: container.Name, Previous: true, Tail: allLines}, &progress.cursor, handleText)
		if err != nil && !isLogUnavailable(err) {
			return err
		}
	}
	err = errors.Annotatef(progress.cursor.readNewLines(currentRun, handleText), "unit %s", pod.Name)
	if err == nil && progress.cursor.timestamp.IsZero() && progress.tail >= 0 {
		// The tail was empty. Move the cursor to the start of this run, to skip the earlier runs.
		progress.cursor.timestamp = podinfo.GetLastTermination(container).StartedAt.Time
		if container.State.Running != nil {
			progress.cursor.timestamp = container.State.Running.StartedAt.Time
		}
	}
	if !progress.cursor.timestamp.IsZero() {
		progress.tail = allLines
	}
	return err
}
