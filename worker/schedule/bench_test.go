package schedule_test

import (
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/chandler-go/chandler/worker/internal/heaptest"
	"github.com/chandler-go/chandler/worker/schedule"
)

func BenchmarkAddGetDone(b *testing.B) {
	q := schedule.NewQueue[string](schedule.Config{})
	defer q.Close()
	keys, ctx := heaptest.Keys(1024), b.Context()
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		q.Add(keys[i%1024])
		key, _ := q.Get(ctx)
		q.Done(key, nil)
	}
}

// Every key is distinct, so that no Add is merged with another.
func BenchmarkFourProducersFourConsumers(b *testing.B) {
	const each = 4
	q := schedule.NewQueue[string](schedule.Config{})
	defer q.Close()
	keys, ctx := heaptest.Keys(b.N), b.Context()
	b.ResetTimer()
	var all sync.WaitGroup
	for first := range each {
		all.Go(func() {
			for i := first; i < b.N; i += each {
				q.Add(keys[i])
			}
		})
		all.Go(func() {
			for i := first; i < b.N; i += each {
				key, _ := q.Get(ctx)
				q.Done(key, nil)
			}
		})
	}
	all.Wait()
}

// The keys fall due in random order, faster than they can be drained.
func BenchmarkMillionDelayedKeys(b *testing.B) {
	keys, ctx := heaptest.Keys(1_000_000), b.Context()
	n := float64(len(keys))
	for b.Loop() {
		q := schedule.NewQueue[string](schedule.Config{})
		empty := heaptest.Live()
		start := time.Now().Add(5 * time.Second)
		for _, key := range keys {
			q.AddAfter(key, time.Until(start)+rand.N(10*time.Millisecond))
		}
		b.ReportMetric((heaptest.Live()-empty)/n, "B/key")
		if time.Now().After(start) {
			b.Fatal("keys fell due while the queue was being filled")
		}
		for range keys {
			key, _ := q.Get(ctx)
			q.Done(key, nil)
		}
		b.ReportMetric(float64(time.Since(start))/n, "drain-ns/key")
		b.ReportMetric((heaptest.Live()-empty)/n, "kept-B/key")
		q.Close()
	}
	b.ReportMetric(0, "ns/op")
	runtime.KeepAlive(keys)
}
