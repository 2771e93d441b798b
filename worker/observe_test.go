package worker_test

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"runtime/pprof"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

func TestEventsTellAChildsStoryInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events journal[worker.Event]
		begun, run := time.Now(), returning(errBoom)
		s := supervise(t, worker.SupervisorConfig{OnEvent: events.add}, worker.Child{
			Name: "c",
			Run: func(ctx context.Context) error {
				defer func() { run = idle }()
				return run(ctx)
			},
		})
		pass(time.Second)
		require.NoError(t, s.Remove(t.Context(), "c"))
		require.Equal(t, []worker.Event{
			{Kind: worker.ChildStarted, Child: "c", Time: begun},
			{Kind: worker.ChildReady, Child: "c", Time: begun},
			{Kind: worker.ChildFailed, Child: "c", Time: begun, Err: errBoom, Restart: true, Delay: time.Second},
			{Kind: worker.ChildStarted, Child: "c", Time: time.Now()},
			{Kind: worker.ChildReady, Child: "c", Time: time.Now()},
			{Kind: worker.ChildStopped, Child: "c", Time: time.Now()},
			{Kind: worker.ChildRemoved, Child: "c", Time: time.Now()},
		}, events.take())
	})
}

func TestFailuresAreLoggedBeforeWaitReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		s := supervise(t, worker.SupervisorConfig{
			Name: "root", Logger: slog.New(slog.NewTextHandler(&log, nil)), Budget: worker.Budget{Restarts: 1},
		}, worker.Child{Name: "stuck", Run: stubborn(t)}, worker.Child{Name: "c", Run: returning(errBoom)})
		require.ErrorIs(t, s.Wait(), errBoom)
		lines := strings.Split(strings.TrimSpace(log.String()), "\n")
		require.Len(t, lines, 4)
		require.Contains(t, lines[0], `WARN msg="child failed and will restart" supervisor=root child=c delay=1s error=boom`)
		require.Contains(t, lines[1], `ERROR msg="child failed"`)
		require.Contains(t, lines[2], `ERROR msg="supervisor is giving up"`)
		require.Contains(t, lines[3], `ERROR msg="child did not stop in time" supervisor=root child=stuck`)
	})
}

func TestBlockedHookHoldsUpNothingAndLearnsWhatItMissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const restarts = 5000
		var events journal[worker.Event]
		release := make(chan struct{})
		s := supervise(t, worker.SupervisorConfig{
			Backoff: backoff.Policy{Immediate: restarts},
			OnEvent: func(e worker.Event) { <-release; events.add(e) },
		}, worker.Child{Name: "c", Run: returning(errBoom)})
		require.Equal(t, restarts, entry(t, s, "c").Restarts)
		begun := time.Now()
		require.NoError(t, worker.Stop(s))
		require.Equal(t, time.Second, time.Since(begun))

		close(release)
		seen := events.take()
		require.Less(t, len(seen), restarts, "the backlog must be bounded")
		total := len(seen)
		for _, e := range seen {
			total += e.Dropped
		}
		require.Equal(t, 3*(restarts+1), total)
	})
}

func TestHookMayCallTheSupervisor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s *worker.Supervisor
		s = supervise(t, worker.SupervisorConfig{OnEvent: func(e worker.Event) {
			if e.Kind == worker.ChildFailed {
				assert.NoError(t, s.Replace(t.Context(), worker.Child{Name: e.Child, Run: idle}))
			}
		}})
		require.NoError(t, s.Add(worker.Child{Name: "c", Run: returning(errBoom)}))
		require.Equal(t, worker.Running, entry(t, s, "c").State)
	})
}

func TestCrashInHookIsAnErrorThatLeavesTheChildrenRunning(t *testing.T) {
	for text, crash := range crashes {
		bubble(t, text, func(t *testing.T) {
			var kinds journal[worker.EventKind]
			s := supervise(t, worker.SupervisorConfig{OnEvent: func(e worker.Event) { kinds.add(e.Kind); crash() }},
				worker.Child{Name: "c", Run: idle})
			require.Equal(t, worker.Running, entry(t, s, "c").State)
			require.Contains(t, entry(t, s).LastError, text)
			require.ErrorContains(t, worker.Stop(s), text)
			require.Equal(t, []worker.EventKind{worker.ChildStarted, worker.ChildReady, worker.ChildStopped}, kinds.take())
		})
	}
}

func TestChildGoroutinesCarryAProfileLabel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		supervise(t, worker.SupervisorConfig{Name: "root"}, worker.Child{Name: "c", Run: func(ctx context.Context) error {
			label, _ := pprof.Label(ctx, "worker")
			assert.Equal(t, "root/c", label)
			return idle(ctx)
		}})
		var profile strings.Builder
		require.NoError(t, pprof.Lookup("goroutine").WriteTo(&profile, 1))
		require.Contains(t, profile.String(), `"worker":"root/c"`)
	})
}

func TestReportCoversTheWholeTree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		running := func(w worker.Worker) func(context.Context) error {
			return func(ctx context.Context) error {
				derived, cancel := context.WithCancel(ctx)
				defer cancel()
				return worker.Run(derived, w)
			}
		}
		group := worker.NewGroup(nil)
		require.NoError(t, group.Add("member", withWork(4)))
		inner := supervise(t, worker.SupervisorConfig{}, worker.Child{Name: "group", Start: starting(group)})
		s := supervise(t, worker.SupervisorConfig{},
			worker.Child{Name: "start", Start: starting(withWork(1))},
			worker.Child{Name: "run", Run: running(withWork(2))},
			worker.Child{Name: "go", Start: starting(worker.Go(running(withWork(3))))},
			worker.Child{Name: "inner", Run: running(inner)},
			worker.Child{Name: "two", Run: func(ctx context.Context) error {
				go func() { assert.NoError(t, worker.Run(ctx, withWork(5))) }()
				return worker.Run(ctx, withWork(5))
			}})

		for path, known := range map[string]int{"start": 1, "run": 2, "go": 3, "inner/group/member": 4, "two/1": 5, "two/2": 5} {
			require.Equal(t, &worker.WorkReport{Known: known}, entry(t, s, strings.Split(path, "/")...).Work, path)
		}
		encoded, err := json.Marshal(s.Report())
		require.NoError(t, err)
		require.Contains(t, string(encoded), `{"name":"member","state":"running",`)
	})
}

func TestWorkerLeavesTheReportWhenRunReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nested := withWork(1)
		host := worker.Go(func(ctx context.Context) error {
			assert.NoError(t, worker.Run(ctx, nested))
			return idle(ctx)
		})
		require.NotNil(t, entry(t, host.(worker.Reporter)).Work)
		nested.Kill()
		require.Nil(t, entry(t, host.(worker.Reporter)).Work)
		require.NoError(t, worker.Stop(host))
	})
}

func TestPanicInAChildsReportIsShownInItsEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := supervise(t, worker.SupervisorConfig{}, worker.Child{
			Name: "c", Start: starting(reporting{worker.Go(idle), func() worker.Report { panic("ouch") }}),
		})
		require.Equal(t, "reporting: panic: ouch", entry(t, s, "c").LastError)
	})
}
