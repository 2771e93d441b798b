package main

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

type imageJob struct{ Name, Image string }

func (imageJob) Kind() string { return "things" }

// onRiver inserts a job for each record, which River fetches, works and completes.
func onRiver(url string, acted *atomic.Int64) recordKeeper {
	ctx, poolConfig := context.Background(), must(pgxpool.ParseConfig(url))
	poolConfig.MaxConns = writerCount + 8 // No writer waits for a connection.
	pool := must(pgxpool.NewWithConfig(ctx, poolConfig))
	must(must(rivermigrate.New(riverpgxv5.New(pool), &rivermigrate.Config{Logger: quiet})).Migrate(ctx, rivermigrate.DirectionUp, nil))
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(context.Context, *river.Job[imageJob]) error {
		acted.Add(1)
		return nil
	}))
	client := must(river.NewClient(riverpgxv5.New(pool), &river.Config{
		Workers: workers, Logger: quiet, Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 1000}},
		// The poll finds the jobs whose notification the cooldown has suppressed.
		FetchCooldown: 2 * time.Millisecond, FetchPollInterval: 20 * time.Millisecond,
	}))
	check(client.Start(ctx))

	query := func(sql string) (result int) {
		check(pool.QueryRow(ctx, sql).Scan(&result))
		return result
	}
	return recordKeeper{
		insert: func(name string) { must(client.Insert(ctx, imageJob{name, "v0"}, nil)) },
		insertAll: func(names []string) {
			jobs := make([]river.InsertManyParams, len(names))
			for i, name := range names {
				jobs[i].Args = imageJob{name, "v0"}
			}
			must(client.InsertManyFast(ctx, jobs))
		},
		// Stop stores the last completions at once, which a running client would delay.
		finish: func() { check(client.Stop(ctx)) },
		verify: func() int { return query("SELECT count(*) FROM river_job WHERE state = 'completed'") },
		stop:   pool.Close,
	}
}
