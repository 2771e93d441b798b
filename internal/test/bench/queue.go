package main

import (
	"context"
	"log"
	"runtime"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"

	"github.com/chandler-go/chandler/worker/schedule"
)

// queue is what a controller does with one.
type queue interface {
	Add(string)
	AddAfter(string, time.Duration)
	// succeed takes a key, and says that its work went well.
	succeed()
}

type ourQueue struct {
	*schedule.Queue[string]
	ctx context.Context
}

func (q ourQueue) succeed() { q.Done(must(q.Get(q.ctx)), nil) }

type theirQueue struct {
	workqueue.TypedRateLimitingInterface[string]
}

func (q theirQueue) succeed() {
	key, _ := q.Get()
	q.Forget(key)
	q.Done(key)
}

func withQueues(run func(queue) []figure) []side {
	return []side{
		{"chandler", func() []figure {
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			return run(ourQueue{schedule.NewQueue[string](schedule.Config{}), ctx})
		}},
		{"client-go", func() []figure {
			return run(theirQueue{workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[string]())})
		}},
		{"controller-runtime", func() []figure { return run(theirQueue{priorityqueue.New[string]("")}) }},
	}
}

var queueWork = []work{
	{"queue", withQueues(oneConsumer)},
	{"queue-4x4", withQueues(fourConsumers)},
	{"queue-delayed", withQueues(delayed)[:2]},
}

func oneConsumer(q queue) []figure {
	const count = 500_000
	keys := namesOf(1024)
	return perOperation(count, func() {
		for i := range count {
			q.Add(keys[i%len(keys)])
			q.succeed()
		}
	})
}

// fourConsumers uses each key once, so that no queue can save work by merging.
func fourConsumers(q queue) []figure {
	const count, pairs = 400_000, 4
	keys := namesOf(count)
	return perOperation(count, func() {
		var running sync.WaitGroup
		for share := range slices.Chunk(keys, count/pairs) {
			running.Go(func() {
				for _, key := range share {
					q.Add(key)
				}
			})
			running.Go(func() {
				for range share {
					q.succeed()
				}
			})
		}
		running.Wait()
	})
}

// delayed makes the keys fall due within 10ms, in no order.
func delayed(q queue) []figure {
	const count = 1_000_000
	keys := namesOf(count)
	empty, due := memory(), time.Now().Add(4*time.Second)
	for i, key := range keys {
		q.AddAfter(key, time.Until(due)+time.Duration(i*7919%10_000)*time.Microsecond)
	}
	time.Sleep(100 * time.Millisecond) // client-go takes them in on a goroutine.
	held := memory()
	if time.Until(due) < 0 {
		log.Panic("the keys fell due before they were measured: the machine is too busy")
	}
	time.Sleep(time.Until(due))
	drain := timed(func() {
		for range count {
			q.succeed()
		}
	})
	kept := memory()
	runtime.KeepAlive(q)
	runtime.KeepAlive(keys)
	return []figure{{"ns to drain a key", float64(drain) / count}, {"B held a key", (held - empty) / count}, {"B kept a key", (kept - empty) / count}}
}
