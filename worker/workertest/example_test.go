package workertest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/workertest"
)

// printer stands in for a test's *testing.T.
type printer struct{ testing.TB }

func (printer) Helper()                           {}
func (printer) Errorf(format string, args ...any) { fmt.Printf(format+"\n", args...) }

func Example() {
	var t printer
	w := worker.Go(func(ctx context.Context) error {
		<-ctx.Done()
		return errors.New("flush failed")
	})
	workertest.CheckAlive(t, w)
	workertest.CleanStop(t, w)
	// Output: worker did not stop cleanly: flush failed
}

func ExampleNoLeaks() {
	serve := func(ctx context.Context) error { <-ctx.Done(); return nil }

	// This is a Test function.
	_ = func(t *testing.T) {
		workertest.NoLeaks(t)
		w := worker.Go(serve)
		workertest.CheckAlive(t, w)
		workertest.CleanStop(t, w)
	}
}
