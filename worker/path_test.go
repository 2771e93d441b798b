package worker_test

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

func TestLogLinesCarryThePathThroughNestedOwners(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log logLines
		// It takes its logger before it, or anything above it, has an owner.
		speak := func(ctx context.Context) error {
			logger := worker.Logger(ctx).With("a", 1).WithGroup("g")
			time.Sleep(time.Second)
			logger.Info("hello", "b", 2)
			return backoff.Permanent(errBoom)
		}
		model := func() worker.Worker {
			return supervise(t, worker.SupervisorConfig{Logger: log.logger()}, worker.Child{Name: "units", Run: speak})
		}
		group, hosted := worker.NewGroup(nil), model()
		require.NoError(t, group.Add("member", model()))
		supervise(t, worker.SupervisorConfig{Name: "host", Logger: log.logger()},
			worker.Child{Name: "start", Start: starting(model())},
			worker.Child{Name: "run", Run: func(ctx context.Context) error { return worker.Run(ctx, hosted) }},
			worker.Child{Name: "group", Start: starting(group)},
			worker.Child{Name: "go", Start: starting(worker.Go(speak))})
		pass(time.Second)

		want := []string{
			`INFO msg=hello supervisor=host worker=host/go a=1 g.b=2`,
			`ERROR msg="child failed" supervisor=host child=go error=boom worker=host/go`,
		}
		for _, path := range []string{"host/start/units", "host/run/units", "host/group/member/units"} {
			want = append(want, `INFO msg=hello worker=`+path+` a=1 g.b=2`, `ERROR msg="child failed" child=units error=boom worker=`+path)
		}
		require.ElementsMatch(t, want, log.take())
	})
}

func TestSetOwnerGivesTheWholePathFromTheStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var paths journal[string]
		leaf := worker.Child{Name: "leaf", Run: func(ctx context.Context) error { paths.add(worker.Path(ctx)); return nil }}
		supervise(t, worker.SupervisorConfig{}, nest("a", nest("b", leaf)))
		require.Equal(t, []string{"a/b/leaf"}, paths.take())
	})
}

func TestOutsideAWorkerThereIsNoPath(t *testing.T) {
	require.Empty(t, worker.Path(t.Context()))
	require.Same(t, slog.Default(), worker.Logger(t.Context()))
}

func TestSupervisorCannotBePutUnderItsOwnChild(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := supervise(t, worker.SupervisorConfig{})
		require.NoError(t, s.Add(worker.Child{Name: "c", Run: func(ctx context.Context) error {
			s.SetOwner(ctx)
			assert.Equal(t, "c", worker.Path(ctx))
			return nil
		}}))
		synctest.Wait()
	})
}
