package workertest

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	"github.com/chandler-go/chandler/worker"
)

const (
	// aliveFor is how long a worker must last to count as alive.
	aliveFor = 50 * time.Millisecond
	// stopTimeout is how long something that should end may take. It is above a
	// supervisor's default StopTimeout, whose error says more than ours.
	stopTimeout = 45 * time.Second
)

// CheckAlive fails the test if w has stopped, or stops within 50ms. It leaves a
// goroutine in w.Wait, so the test must stop w before it ends.
func CheckAlive(t testing.TB, w worker.Worker) {
	t.Helper()
	select {
	case err := <-wait(w):
		t.Errorf("worker stopped, and should be alive; its error: %v", err)
	case <-time.After(aliveFor):
	}
}

// CheckStopped waits for w to stop by itself, and returns its error. It fails
// the test if that takes more than 45s.
func CheckStopped(t testing.TB, w worker.Worker) error {
	t.Helper()
	_, err := await(t, w, wait(w))
	return err
}

// CleanStop kills w, and fails the test unless it stops with no error.
func CleanStop(t testing.TB, w worker.Worker) {
	t.Helper()
	if _, err := await(t, w, stop(w)); err != nil {
		t.Errorf("worker did not stop cleanly: %v", err)
	}
}

// DirtyStop kills w, fails the test unless it stops with an error, and returns
// that error.
func DirtyStop(t testing.TB, w worker.Worker) error {
	t.Helper()
	stopped, err := await(t, w, stop(w))
	if stopped && err == nil {
		t.Errorf("worker stopped cleanly, and should have failed")
	}
	return err
}

func await(t testing.TB, w worker.Worker, result <-chan error) (stopped bool, err error) {
	t.Helper()
	select {
	case err := <-result:
		return true, err
	case <-time.After(stopTimeout):
	}
	if reporter, ok := w.(worker.Reporter); ok {
		report, _ := json.MarshalIndent(reporter.Report(), "", "  ") // A Report always encodes.
		t.Errorf("worker did not stop within %v; its report:\n%s", stopTimeout, report)
	} else {
		t.Errorf("worker did not stop within %v", stopTimeout)
	}
	return false, nil
}

// wait goes through worker.Run, so that a panic in w is an error.
func wait(w worker.Worker) <-chan error {
	result := make(chan error, 1)
	go func() { result <- worker.Run(context.Background(), w) }()
	return result
}

func stop(w worker.Worker) <-chan error {
	result := make(chan error, 1)
	go func() { result <- worker.Stop(w) }()
	return result
}
