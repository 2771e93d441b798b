package reconcile_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/internal/heaptest"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// benchPatience is how long a benchmark waits for its keys. Only a failure takes that long.
const benchPatience = 5 * time.Minute

// BenchmarkLiveChange times a change from the sink to its call. The other keys'
// calls wait a millisecond, as if for a server.
func BenchmarkLiveChange(b *testing.B) {
	for _, load := range []struct {
		name   string
		keys   int
		resync time.Duration
		err    error
	}{
		{"100 idle", 100, -1, nil},
		{"1000000 idle", 1_000_000, -1, nil},
		{"10000 failing", 10_000, -1, errBoom},
		{"10000 resyncing", 10_000, 5 * time.Second, nil},
		{"1000 saturating", 1000, 10 * time.Millisecond, nil},
		{"100000 saturating", 100_000, 10 * time.Second, nil},
	} {
		b.Run(load.name, func(b *testing.B) {
			sinks, called, warm := make(chan sink, 1), make(chan time.Time), make(chan struct{})
			loop := quietLoop(b, config{
				Resync:  load.resync,
				Backoff: backoff.Policy{Max: 100 * time.Millisecond},
				Watches: []reconcile.Watch[string]{func(ctx context.Context, s sink) error {
					sinks <- s
					<-ctx.Done()
					return nil
				}},
				Reconcile: func(_ context.Context, key string) (result, error) {
					if strings.HasPrefix(key, "live") {
						called <- time.Now()
						return result{}, nil
					}
					if isClosed(warm) {
						time.Sleep(time.Millisecond)
					}
					return result{}, load.err
				},
			})
			s := <-sinks
			for _, key := range heaptest.Keys(load.keys) {
				s.Listed(key)
			}
			require.Eventually(b, func() bool { return loop.Report().Work.Duration.Count >= uint64(load.keys) }, benchPatience, 10*time.Millisecond)
			close(warm)
			heaptest.Live()
			time.Sleep(200 * time.Millisecond)

			var waits []time.Duration
			for b.Loop() {
				time.Sleep(200 * time.Microsecond)
				start := time.Now()
				s.Changed("live")
				waits = append(waits, (<-called).Sub(start))
				s.Removed("live")
				<-called
			}
			slices.Sort(waits)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(waits[len(waits)/2]), "p50-ns")
			b.ReportMetric(float64(waits[len(waits)*99/100]), "p99-ns")
		})
	}
}

func BenchmarkThroughput(b *testing.B) {
	loop := quietLoop(b, reconcile.Config[int]{
		Reconcile: func(context.Context, int) (result, error) { return result{}, nil },
	})
	b.ReportAllocs()
	for key := range b.N {
		loop.Add(key)
	}
	require.Eventually(b, func() bool { return loop.Report().Work.Succeeded >= uint64(b.N) }, benchPatience, time.Millisecond)
}
