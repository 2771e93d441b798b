package store_test

import (
	"bytes"
	"context"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/sharedtest"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/schedule"
)

// jobRuns records the runs of one job on any number of stores.
type jobRuns struct {
	t      *testing.T
	period time.Duration
	origin time.Time

	mu sync.Mutex
	// periods has the index of the period in which each run started.
	periods []int
}

func newJobRuns(t *testing.T, period time.Duration) *jobRuns {
	return &jobRuns{t: t, period: period, origin: time.Now()}
}

// newJob returns one process's Job.
func (r *jobRuns) newJob() *schedule.Job {
	job, err := schedule.NewJob(schedule.JobConfig{Times: schedule.Every(r.period), Run: func(context.Context) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.periods = append(r.periods, int(time.Since(r.origin)/r.period))
		return nil
	}})
	require.NoError(r.t, err)
	return job
}

func leadJob(s *store.Store, name string, job *schedule.Job) worker.Worker {
	return s.LeadWorkers(worker.SupervisorConfig{}, func(*store.Store) []worker.Child {
		return []worker.Child{{Name: name, Run: job.Run}}
	})
}

func leadJobFor(t *testing.T, s *store.Store, name string, job *schedule.Job, duration time.Duration) {
	leader := leadJob(s, name, job)
	time.Sleep(duration)
	require.NoError(t, worker.Stop(leader))
}

func TestScheduledTimeRunsOnceWhenTheLeadMovesAndReturns(t *testing.T) {
	inPair(t, func(t *testing.T, _ *sharedtest.Database, a, b *host) {
		runs := newJobRuns(t, time.Minute)
		jobOfA := runs.newJob()
		leadJobFor(t, a.Store, "backup", jobOfA, 30*time.Second)
		leadJobFor(t, b.Store, "backup", runs.newJob(), 40*time.Second)
		leadJobFor(t, a.Store, "backup", jobOfA, 40*time.Second)
		require.Equal(t, []int{1}, runs.periods)
	})
}

func TestScheduledTimeInsideAHandoverIsRunByTheNextLeader(t *testing.T) {
	inPair(t, func(t *testing.T, _ *sharedtest.Database, a, b *host) {
		runs := newJobRuns(t, time.Minute)
		jobOfA, jobOfB := runs.newJob(), runs.newJob()
		first := leadJob(a.Store, "backup", jobOfA)
		time.Sleep(time.Second)
		second := leadJob(b.Store, "backup", jobOfB)
		time.Sleep(58500 * time.Millisecond)
		a.link.Inject(sharedtest.Cut) // a believes that it leads until after the scheduled time.
		time.Sleep(20 * time.Second)
		require.NoError(t, worker.Stop(second))
		a.link.Inject(sharedtest.None)
		time.Sleep(20 * time.Second)
		require.NoError(t, worker.Stop(first))
		require.Equal(t, []int{1}, runs.periods)
		require.Zero(t, jobOfA.Report().Job.Succeeded)
	})
}

func TestEachScheduledTimeRunsOnceThroughRandomHandovers(t *testing.T) {
	for seed := range uint64(3) {
		inPair(t, func(t *testing.T, _ *sharedtest.Database, a, b *host) {
			random, runs := rand.New(rand.NewPCG(seed, 0)), newJobRuns(t, 15*time.Second)
			hosts := []*host{a, b}
			leaders := []worker.Worker{leadJob(a.Store, "backup", runs.newJob()), leadJob(b.Store, "backup", runs.newJob())}
			for range 20 {
				time.Sleep(time.Second + time.Duration(random.Int64N(int64(5*time.Second))))
				if i := random.IntN(2); random.IntN(2) == 0 {
					require.NoError(t, worker.Stop(leaders[i]))
					leaders[i] = leadJob(hosts[i].Store, "backup", runs.newJob())
				} else {
					injected := sharedtest.Cut
					if random.IntN(2) == 1 && hosts[i].Leadership().Self { // A follower commits nothing.
						injected = sharedtest.LoseCommit
					}
					hosts[i].link.Inject(injected)
					time.Sleep(7 * time.Second)
					hosts[i].link.Inject(sharedtest.None)
				}
			}
			time.Sleep(time.Until(time.Now().Truncate(runs.period).Add(runs.period + time.Second)))
			require.NoError(t, worker.Stop(leaders[0]))
			require.NoError(t, worker.Stop(leaders[1]))
			var expected []int
			for period := range int(time.Since(runs.origin) / runs.period) {
				expected = append(expected, period+1)
			}
			require.Equal(t, expected, runs.periods, "seed %d", seed)
		})
	}
}

func TestJobRecordIsInBackupsUntilItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runs := newJobRuns(t, time.Hour)
		s, err := store.New(store.Config{})
		require.NoError(t, err)
		leadJobFor(t, s, "backup", runs.newJob(), time.Minute)
		var backup bytes.Buffer
		require.NoError(t, s.Backup(t.Context(), &backup))

		time.Sleep(time.Hour)
		s, err = store.Restore(&backup, store.Config{})
		require.NoError(t, err)
		leadJobFor(t, s, "backup", runs.newJob(), time.Minute)
		require.Equal(t, []int{1}, runs.periods)

		for _, name := range []string{"second", "third"} {
			time.Sleep(300 * 24 * time.Hour)
			leadJobFor(t, s, name, runs.newJob(), time.Minute)
		}
		var contents strings.Builder
		require.NoError(t, s.Backup(t.Context(), &contents))
		require.NotContains(t, contents.String(), `"id":"backup"`)
		require.Contains(t, contents.String(), `"id":"second"`)
	})
}
