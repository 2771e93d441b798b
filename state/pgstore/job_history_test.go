package pgstore_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/pgtest"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/schedule"
)

// singleTime has one time that the test sets. The others are an hour apart, so the test
// does not reach them.
type singleTime struct{ first *atomic.Pointer[time.Time] }

func (s singleTime) Next(after time.Time) time.Time {
	if first := *s.first.Load(); after.Before(first) {
		return first
	}
	return after.Add(time.Hour)
}

func TestScheduledTimeInsideAHandoverRunsOnce(t *testing.T) {
	url := newDatabase(t)
	times := singleTime{new(atomic.Pointer[time.Time])}
	times.first.Store(new(time.Now().Add(time.Hour)))
	var runCount atomic.Int64
	type replica struct {
		store *store.Store
		job   *schedule.Job
	}
	newReplica := func() replica {
		job, err := schedule.NewJob(schedule.JobConfig{Times: times, Run: func(context.Context) error { runCount.Add(1); return nil }})
		require.NoError(t, err)
		return replica{open(t, url, store.Config{}), job}
	}
	leadUntil := func(r replica, condition func(*worker.JobReport) bool) {
		leader := r.store.LeadWorkers(worker.SupervisorConfig{}, func(*store.Store) []worker.Child {
			return []worker.Child{{Name: "backup", Run: r.job.Run}}
		})
		defer func() { require.NoError(t, worker.Stop(leader)) }()
		require.Eventually(t, func() bool { return condition(r.job.Report().Job) }, time.Minute, 10*time.Millisecond)
	}
	a, b := newReplica(), newReplica()

	leadUntil(a, func(r *worker.JobReport) bool { return !r.NextRun.IsZero() })
	times.first.Store(new(time.Now())) // Nobody leads at the scheduled time.
	leadUntil(b, func(r *worker.JobReport) bool { return r.Succeeded > 0 })
	leadUntil(a, func(r *worker.JobReport) bool { return r.NextRun.Equal(b.job.Report().Job.NextRun) })
	require.EqualValues(t, 1, runCount.Load())
	require.Zero(t, a.job.Report().Job.Failed)
}

func TestFirstCommitRaisesTheFormatIfTheRoleMay(t *testing.T) {
	const readFormat = "SELECT format FROM chandler_format"
	url := newDatabase(t)
	open(t, url, store.Config{})
	query(t, url, "UPDATE chandler_format SET format = 2")

	role := "writer_" + query(t, url, "SELECT current_database()")
	query(t, server.AsSuperuser(url), fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD 's3cret'", role))
	query(t, url, fmt.Sprintf("GRANT SELECT ON chandler_format TO %[1]s; GRANT ALL ON chandler_commits, chandler_records TO %[1]s", role))
	add(t, open(t, strings.Replace(url, pgtest.Role+":"+server.Password, role+":s3cret", 1), store.Config{}), "web")

	s := open(t, url, store.Config{})
	require.Len(t, applications(t, s), 1)
	require.Equal(t, "2", query(t, url, readFormat))
	add(t, s, "db")
	require.Equal(t, "3", query(t, url, readFormat))
}
