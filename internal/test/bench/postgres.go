package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/chandler-go/chandler/internal/test/pgtest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/pgstore"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker"
)

const (
	// leadArgument makes this program a leader on the database that urlVariable names.
	leadArgument = "lead"
	urlVariable  = "CHANDLER_BENCH_URL"
)

var imageOnly = &state.Spec{Image: "v0"}

// postgresWork gives each run a new server, with its default durability.
func postgresWork() []work {
	if !pgtest.Installed() {
		return nil
	}
	return []work{
		{"postgres-failover", []side{
			{"stopped", onServer(func(url string) []figure { return failOver(url, false) })},
			{"killed", onServer(func(url string) []figure { return failOver(url, true) })},
		}},
		{"postgres-write", []side{{"interleaved", onServer(oneWrite)}}},
		{"postgres-read", []side{{"interleaved", onServer(oneRead)}}},
		{"postgres-deploy", []side{{"bbolt", deployOnFile}, {"postgres", onServer(deployOnServer)}}},
		newRiverWork("postgres-writers", 20_000, insertConcurrently),
		newRiverWork("postgres-batches", 50_000, insertInBatches),
		{"models-idle", []side{{"1000", onServer(measureIdleReplica)}}},
		{"models-replicas", []side{{"1000", onServer(measureReplicas)}}},
	}
}

func onServer(run func(url string) []figure) func() []figure {
	return func() []figure {
		server := must(pgtest.Start())
		defer func() { check(server.Close()) }()
		return run(must(server.NewDatabase()))
	}
}

func openShared(url string) *store.Store {
	return must(pgstore.Open(context.Background(), url, store.Config{Logger: slog.New(slog.DiscardHandler)}))
}

// ensureOnce leads until a broker has been called, and then for as long as after runs.
func ensureOnce(s *store.Store, after func()) {
	check(s.Lead(context.Background(), func(_ context.Context, own *store.Store) error {
		var acted atomic.Int64
		p := must(units.New(units.Config{State: own.Units(), Broker: countingBroker{acted: &acted}, Logger: quiet}))
		until(func() bool { return acted.Load() > 0 })
		after()
		return worker.Stop(p)
	}))
	check(s.Close())
}

// leadUntilTold prints a line once it leads, and stops when its input ends.
func leadUntilTold() {
	ensureOnce(openShared(os.Getenv(urlVariable)), func() {
		fmt.Println()
		must(io.Copy(io.Discard, os.Stdin))
	})
}

// failOver times from the end of a leader's process to the next leader's first ensure.
func failOver(url string, kill bool) []figure {
	next := openShared(url)
	must(next.AddApplication(context.Background(), store.Application{Name: "web", Spec: imageOnly, Scale: 1}))
	leader := exec.Command(must(os.Executable()), leadArgument)
	leader.Env, leader.Stderr = append(os.Environ(), urlVariable+"="+url), os.Stderr
	in, out := must(leader.StdinPipe()), must(leader.StdoutPipe())
	check(leader.Start())
	must(bufio.NewReader(out).ReadString('\n'))

	ended := make(chan time.Time, 1)
	// The end falls anywhere between two renewals of the lease.
	time.AfterFunc(time.Second+rand.N(time.Second), func() {
		if ended <- time.Now(); kill {
			check(leader.Process.Kill())
		}
		_ = in.Close()
	})
	var took time.Duration
	ensureOnce(next, func() { took = time.Since(<-ended) })
	if err := leader.Wait(); !kill {
		check(err)
	}
	return []figure{{"ms", milliseconds(took)}}
}

func oneWrite(url string) []figure {
	must(pgtest.Query(url, "CREATE TABLE bare (id int PRIMARY KEY, value text); INSERT INTO bare VALUES (1, '')"))
	return compareWithBare(url, "UPDATE bare SET value = $1 WHERE id = 1", func(ctx context.Context, s *store.Store, app state.Ref, index int) error {
		return s.Scale(ctx, app, 1+index%2)
	})
}

func oneRead(url string) []figure {
	return compareWithBare(url, "SELECT $1::text", func(ctx context.Context, s *store.Store, app state.Ref, _ int) error {
		_, _, err := s.FindApplication(ctx, app.Name)
		return err
	})
}

// compareWithBare alternates between call and a bare statement, whose argument is about the size
// of a record, so that both meet the same disk and the same load.
func compareWithBare(url, sql string, call func(_ context.Context, _ *store.Store, app state.Ref, index int) error) []figure {
	const callCount = 2000
	ctx, s := context.Background(), openShared(url)
	app := must(s.AddApplication(ctx, store.Application{Name: "web", Spec: imageOnly}))
	conn := must(pgconn.Connect(ctx, url))
	var ours, bare []time.Duration
	for i := range callCount {
		ours = append(ours, timed(func() { check(call(ctx, s, app, i)) }))
		args := [][]byte{fmt.Append(nil, i, strings.Repeat("x", 200))}
		bare = append(bare, timed(func() { must(conn.ExecParams(ctx, sql, args, nil, nil, nil).Close()) }))
	}
	check(conn.Close(ctx))
	check(s.Close())
	slices.Sort(ours)
	slices.Sort(bare)
	a, b := float64(ours[callCount/2])/1e3, float64(bare[callCount/2])/1e3
	return []figure{{"store, p50 µs", a}, {"bare, p50 µs", b}, {"store as % of bare", 100 * a / b}}
}

func deployOnServer(url string) (figures []figure) {
	leadOnServer(url, func(own *store.Store) { figures = deployTimes(own, 10_000) })
	return figures
}

func leadOnServer(url string, lead func(own *store.Store)) {
	s := openShared(url)
	check(s.Lead(context.Background(), func(_ context.Context, own *store.Store) error {
		lead(own)
		return nil
	}))
	check(s.Close())
}
