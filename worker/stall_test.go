package worker_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

func hanging(ctx context.Context) (worker.Worker, error) { return nil, idle(ctx) }

func TestStallIsLoggedOnceAndReportedWithItsCause(t *testing.T) {
	needing := func(names ...string) worker.Child { return worker.Child{Run: idle, Needs: names} }
	nested := nest("", worker.Child{Name: "leaf", Start: hanging})
	nested.ReadyWithChildren = true
	for cause, child := range map[string]worker.Child{
		`it needs "dbb" (no child has that name)`:         needing("db", "dbb"),
		`it needs "done" (finished, and not marked Once)`: needing("done"),
		`it needs "failed" (failed)`:                      needing("failed"),
		"it has not called worker.Ready":                  {Run: idle, SignalsReady: true},
		"it has not returned from Start":                  {Start: hanging},
		"it has not finished":                             {Run: idle, Once: true},
		"its children have not all been ready":            nested,
	} {
		bubble(t, cause, func(t *testing.T) {
			var log logLines
			child.Name = "c"
			s := supervise(t, worker.SupervisorConfig{Logger: log.logger()}, child,
				worker.Child{Name: "db", Run: idle},
				worker.Child{Name: "done", Run: returning(nil)},
				worker.Child{Name: "failed", Run: returning(backoff.Permanent(errBoom))})
			log.take()
			pass(30*time.Second - 1)
			require.Empty(t, entry(t, s, "c").Stall)
			pass(1)
			require.Equal(t, cause, entry(t, s, "c").Stall)
			pass(24 * time.Hour)
			require.Equal(t, []string{fmt.Sprintf(`WARN msg="child has stalled" child=c reason=%q worker=c`, cause)}, log.take())
		})
	}
}

func TestWhatIsLeftOfARefusedCycleStalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := supervise(t, worker.SupervisorConfig{StallAfter: time.Second}, worker.Child{Name: "a", Run: idle, Needs: []string{"b"}})
		require.ErrorContains(t, s.Add(worker.Child{Name: "b", Run: idle, Needs: []string{"a"}}), "b -> a -> b")
		pass(time.Second)
		require.Equal(t, `it needs "b" (no child has that name)`, entry(t, s, "a").Stall)
		require.NoError(t, s.Add(worker.Child{Name: "b", Run: idle}))
		require.Empty(t, entry(t, s, "a").Stall)
	})
}

func TestStallNamesOnlyTheFirstFewNeeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := supervise(t, worker.SupervisorConfig{}, worker.Child{Name: "c", Run: idle, Needs: numberedNames(1000)})
		pass(time.Minute)
		require.Regexp(t, `^.{1,250} and 995 more$`, entry(t, s, "c").Stall)
	})
}

func TestDependantThatIgnoresItsContextIsNamedWithWhatItHoldsUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log logLines
		ends := make(chan error)
		s := supervise(t, worker.SupervisorConfig{Logger: log.logger()},
			worker.Child{Name: "db", Run: untilTold(ends)},
			worker.Child{Name: "api", Run: stubborn(t), Needs: []string{"db"}})
		ends <- worker.ErrRestart
		pass(24 * time.Hour)
		const cause = `it was told to stop, and has not, which holds up "db"`
		require.Equal(t, cause, entry(t, s, "api").Stall)
		require.Equal(t, []string{"api"}, entry(t, s, "db").HeldUpBy)
		require.Equal(t, []string{fmt.Sprintf(`WARN msg="child has stalled" child=api reason=%q worker=api`, cause)}, log.take())
	})
}

func TestStartTimeoutFailsAChildThatIsNotReady(t *testing.T) {
	for name, child := range map[string]worker.Child{
		"Start": {Start: hanging}, "SignalsReady": {Run: idle, SignalsReady: true}, "Once": {Run: stoppingWith(nil), Once: true},
	} {
		for _, timeout := range []time.Duration{time.Second, 30 * time.Second, time.Minute} {
			bubble(t, fmt.Sprint(name, " ", timeout), func(t *testing.T) {
				child.Name, child.StartTimeout, child.Needs = "c", timeout, []string{"db"}
				begun := time.Now()
				s := supervise(t, worker.SupervisorConfig{Budget: worker.Budget{Restarts: 1, Window: time.Hour}}, child, readyAfter("db", time.Hour))
				err := s.Wait()
				require.ErrorIs(t, err, errors.Timeout)
				require.ErrorContains(t, err, fmt.Sprintf("not ready within its StartTimeout of %v: it has not", timeout))
				require.Equal(t, time.Hour+timeout+time.Second+timeout, time.Since(begun))
			})
		}
	}
}

func TestStartTimeoutEndsWithReadiness(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		child := readyAfter("c", time.Second)
		child.StartTimeout = 2 * time.Second
		s := supervise(t, worker.SupervisorConfig{}, child)
		pass(time.Hour)
		require.Zero(t, entry(t, s, "c").Restarts)
	})
}
