package introspect_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/introspect"
)

func TestStallShowsOnThePageAndInTheReadinessError(t *testing.T) {
	idle := func(ctx context.Context) error { <-ctx.Done(); return nil }
	for name, test := range map[string]struct {
		children []worker.Child
		unready  string
		rows     []string
	}{
		"a typo behind another child": {
			[]worker.Child{{Name: "api", Run: idle, Needs: []string{"cache"}}, {Name: "cache", Run: idle, Needs: []string{"dbb"}}},
			`worker /cache: waiting for dbb, and has stalled: it needs "dbb" (no child has that name)`,
			[]string{`/cache|waiting|1m0s|it needs "dbb" (no child has that name)|`},
		},
		"a nested child that is never ready": {
			[]worker.Child{{Name: "model", ReadyWithChildren: true, Start: func(context.Context) (worker.Worker, error) {
				s, err := worker.NewSupervisor(worker.SupervisorConfig{Logger: quiet})
				if err != nil {
					return nil, err
				}
				return s, s.Add(worker.Child{Name: "db", Run: idle, SignalsReady: true})
			}}},
			"worker /model/db: starting, and has stalled: it has not called worker.Ready",
			[]string{"/model|starting|1m0s|its children have not all been ready|"},
		},
		"a dependant that ignores its context": {
			[]worker.Child{
				{Name: "db", Run: func(context.Context) error { time.Sleep(time.Second); return worker.ErrRestart }},
				{Name: "web", Needs: []string{"db"}, Run: func(context.Context) error { time.Sleep(61 * time.Second); return nil }},
			},
			`worker /web: stopping, and has stalled: it was told to stop, and has not, which holds up "db"`,
			[]string{"/web|stopping|59s|it was told to stop", "/db|restarting, held up by web|"},
		},
		"a StartTimeout": {
			[]worker.Child{{Name: "db", Run: idle, SignalsReady: true, StartTimeout: time.Second, Restart: worker.RestartNever}},
			"worker /db: failed: not ready within its StartTimeout of 1s: it has not called worker.Ready",
			[]string{"|not ready within its StartTimeout of 1s"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := supervise(t, test.children...)
				time.Sleep(time.Minute)
				require.EqualError(t, introspect.CheckReady(s.Report()), test.unready)
				for _, row := range test.rows {
					require.Contains(t, read(newPage(t, s), "/"), row)
				}
			})
		})
	}
}
