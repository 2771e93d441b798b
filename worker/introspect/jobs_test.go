package introspect_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/introspect"
	"github.com/chandler-go/chandler/worker/schedule"
)

func TestPageAndJSONShowEachJobsRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		job := func(name string, period time.Duration, run func(context.Context) error) worker.Child {
			j, err := schedule.NewJob(schedule.JobConfig{Times: schedule.Every(period), Run: run, Logger: slog.New(slog.DiscardHandler)})
			require.NoError(t, err)
			return worker.Child{Name: name, Run: j.Run}
		}
		hang := func(ctx context.Context) error { <-ctx.Done(); return nil }
		s := supervise(t,
			job("backup", time.Hour, func(context.Context) error { time.Sleep(time.Minute); return errors.New("disk full") }),
			job("daily", 24*time.Hour, hang), job("busy", time.Hour, hang), job("hung", time.Minute, hang),
		)
		time.Sleep(80 * time.Minute)

		text := read(newPage(t, s), "/")
		for _, want := range []string{
			"Needs attention",
			"/backup|20m0s ago, took 1m0s|in 40m0s|1|disk full|",
			"/daily|never|in 22h40m0s|0||",
			"/busy|running for 20m0s|in 40m0s|0||",
			"/hung|overdue, running for 1h19m0s|after this one has ended|0||",
		} {
			require.Contains(t, text, want)
		}
		body := get(introspect.JSON(s), "/").Body.String()
		for _, want := range []string{`"lastRun": "`, `"nextRun": "`, `"lastError": "disk full"`} {
			require.Contains(t, body, want)
		}
		require.NoError(t, introspect.CheckReady(s.Report()), "a failing job does not make its host unready")
	})
}
