package worker_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

func opening[T any](value T) func(context.Context) (T, error) {
	return func(context.Context) (T, error) { return value, nil }
}

// using gets a value as it starts, and again after taking a second to stop.
func using[T any](t *testing.T, value worker.Value[T], log *journal[string], needs ...string) worker.Child {
	return worker.Child{Name: "api", Needs: needs, Run: func(ctx context.Context) error {
		first, err := value.Get(ctx)
		if err != nil {
			return err
		}
		log.add(fmt.Sprint("use ", first))
		<-ctx.Done()
		time.Sleep(time.Second)
		last, err := value.Get(ctx)
		assert.NoError(t, err)
		log.add(fmt.Sprint("done with ", last))
		return nil
	}}
}

func TestEachValueIsClosedOnceAfterItsDependantsHaveStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log journal[string]
		opens := 0
		db, value := worker.Provide("db", func(context.Context) (int, error) {
			if opens++; opens == 1 {
				return 0, errBoom
			}
			return opens, nil
		}, func(n int) error { log.add(fmt.Sprint("close ", n)); return nil })
		s := supervise(t, worker.SupervisorConfig{}, using(t, value, &log, "db"), db)
		pass(time.Second)
		require.NoError(t, s.Restart(t.Context(), "db"))
		synctest.Wait()
		require.NoError(t, worker.Stop(s))
		require.Equal(t, []string{"use 2", "done with 2", "close 2", "use 3", "done with 3", "close 3"}, log.take())
	})
}

type connection struct {
	worker.Worker
	number int
}

func (c connection) String() string { return fmt.Sprint(c.number) }

func TestValueThatIsAWorkerIsSupervisedAndOutlastsItsDependants(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log journal[string]
		opens, ends := 0, make(chan error)
		db, value := worker.Provide("db", func(context.Context) (connection, error) {
			opens++
			return connection{worker.Go(untilTold(ends)), opens}, nil
		}, func(c connection) error { log.add(fmt.Sprint("close ", c)); return nil })
		s := supervise(t, worker.SupervisorConfig{}, db, using(t, value, &log, "db"))

		ends <- errBoom
		require.Equal(t, "boom", entry(t, s, "db").LastError)
		pass(2 * time.Second) // one to stop, and one of backoff
		require.Equal(t, []string{"use 1", "done with 1", "close 1", "use 2"}, log.take())
		ends <- worker.ErrRestart
		pass(time.Second)
		require.Equal(t, []string{"done with 2", "close 2", "use 3"}, log.take())
		ends <- nil
		pass(time.Second)
		require.Equal(t, []string{"done with 3", "close 3"}, log.take())
		require.Equal(t, worker.Stopped, entry(t, s, "db").State)
	})
}

func TestValueOpenedTooLateIsStillClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, _ := worker.Provide("db", func(ctx context.Context) (int, error) { <-ctx.Done(); return 1, nil },
			func(int) error { return errBoom })
		err := worker.Stop(supervise(t, worker.SupervisorConfig{}, db))
		require.ErrorIs(t, err, errBoom)
		require.EqualError(t, err, `worker "db": closing: boom`)
	})
}

func TestCrashInCloseIsAnError(t *testing.T) {
	for text, crash := range crashes {
		bubble(t, text, func(t *testing.T) {
			db, _ := worker.Provide("db", opening(1), func(int) error { crash(); return nil })
			require.ErrorContains(t, worker.Stop(supervise(t, worker.SupervisorConfig{}, db)), text)
		})
	}
}

func TestGetRefusesACallerThatDoesNotNeedTheValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log journal[string]
		db, value := worker.Provide("db", opening(1), nil)
		forgetful := supervise(t, worker.SupervisorConfig{}, db, using(t, value, &log))
		otherDB, _ := worker.Provide("db", opening(2), nil)
		unrelated := supervise(t, worker.SupervisorConfig{}, otherDB, using(t, value, &log, "db"))
		for _, s := range []*worker.Supervisor{forgetful, unrelated} {
			require.Equal(t, worker.Failed, entry(t, s, "api").State)
			require.Contains(t, entry(t, s, "api").LastError, `getting value "db": child "api" must have it in Needs`)
		}

		for text, handle := range map[string]worker.Value[int]{"supervisor's child": value, "worker.Provide": {}} {
			_, err := handle.Get(t.Context())
			require.ErrorIs(t, err, errors.NotValid)
			require.ErrorContains(t, err, text)
			require.True(t, backoff.IsPermanent(err))
		}
	})
}

func TestGetFailsOnceTheCallersRunIsOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var kept journal[context.Context]
		db, value := worker.Provide("db", opening[error](nil), nil)
		supervise(t, worker.SupervisorConfig{}, db, worker.Child{Name: "api", Needs: []string{"db"}, Run: func(ctx context.Context) error {
			kept.add(ctx)
			_, err := value.Get(ctx)
			assert.NoError(t, err, "a nil interface is a value")
			return nil
		}})
		_, err := value.Get(kept.take()[0])
		require.ErrorIs(t, err, worker.ErrStopped)
	})
}

func TestHandleServesForAReplacementOfTheSameType(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log journal[string]
		db, value := worker.Provide("db", opening(1), nil)
		s := supervise(t, worker.SupervisorConfig{}, db, using(t, value, &log, "db"))
		same, _ := worker.Provide("db", opening(2), nil)
		require.NoError(t, s.Replace(t.Context(), same))
		require.Equal(t, []string{"use 1", "done with 1", "use 2"}, log.take())

		other, _ := worker.Provide("db", opening("text"), nil)
		for text, child := range map[string]worker.Child{"provides string, not int": other, "not made by worker.Provide": {Name: "db", Run: idle}} {
			require.NoError(t, s.Replace(t.Context(), child))
			synctest.Wait()
			require.NoError(t, s.Restart(t.Context(), "api"))
			require.Contains(t, entry(t, s, "api").LastError, text)
		}
	})
}

func TestNestedChildGetsWhatItsOwnerNeeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log journal[string]
		db, value := worker.Provide("db", opening(1), nil)
		inner := nest("inner", using(t, value, &log))
		inner.Needs = []string{"db"}
		require.NoError(t, worker.Stop(supervise(t, worker.SupervisorConfig{}, db, inner)))
		require.Equal(t, []string{"use 1", "done with 1"}, log.take())
	})
}

func TestBadProviderNamesTheCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		noOpen, _ := worker.Provide[int]("db", nil, nil)
		renamed, _ := worker.Provide("db", opening(1), nil)
		once := renamed
		renamed.Name, once.Once = "other", true
		for text, child := range map[string]worker.Child{"opens the value": noOpen, `stay "db"`: renamed, "Once": once} {
			require.ErrorIs(t, child.Validate(), errors.NotValid)
			require.ErrorContains(t, child.Validate(), text)
		}
		null, _ := worker.Provide("db", opening[*worker.Group](nil), nil)
		require.Contains(t, entry(t, supervise(t, worker.SupervisorConfig{}, null), "db").LastError, "neither a worker nor an error")
	})
}
