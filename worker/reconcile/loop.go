package reconcile

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/shrink"
	"github.com/chandler-go/chandler/internal/workerpath"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
	"github.com/chandler-go/chandler/worker/internal/queue"
)

// batch bounds how many keys are handled in one hold of the lock, so that a
// live change does not wait for a whole listing or resync.
const batch = 128

// Loop reconciles the keys that its watches name. It is a [worker.Worker] and a
// [worker.Reporter]. Make one with [New].
type Loop[K comparable] struct {
	config  Config[K]
	node    workerpath.Node
	started time.Time
	ctx     context.Context // ends on Kill
	cancel  context.CancelFunc
	// running counts watches and runners. Once the loop is killed only a
	// goroutine that is counted may add to it.
	running sync.WaitGroup
	synced  chan struct{}
	dead    chan struct{}

	// mu guards the rest. No code of the host's runs under it.
	mu       sync.Mutex
	state    worker.State
	since    time.Time
	queue    *queue.Queue[K]
	known    known[K]
	sources  []*source[K]
	unsynced int // sources that have never finished a listing

	// runners has each that is in a call.
	runners  shrink.Map[*runner[K], struct{}]
	slots    slots[K]
	watchdog *time.Timer // nil unless it is pending

	limitLogged bool // since the last time that no key was failing

	succeeded, failed   uint64
	queueWait, duration histogram
}

// New starts a loop.
func New[K comparable](config Config[K]) (*Loop[K], error) {
	if err := config.Validate(); err != nil {
		return nil, backoff.Permanent(errors.Annotate(err, "reconcile"))
	}
	l := &Loop[K]{
		started:  time.Now(),
		synced:   make(chan struct{}),
		dead:     make(chan struct{}),
		state:    worker.Running,
		since:    time.Now(),
		unsynced: len(config.Watches),
	}
	l.config = config.withDefaults(&l.node)
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.queue = queue.New[K](queue.Config{Backoff: config.Backoff, RetryRate: config.RetryRate, Wake: l.promote, Prioritize: true})
	l.slots.size = l.config.Concurrency
	l.known.resync.period = resyncTicks(l.config.Resync)
	if l.unsynced == 0 {
		close(l.synced)
	}
	for i, watch := range config.Watches {
		l.sources = append(l.sources, &source[K]{loop: l, index: i, watch: watch, keys: l.known.addWatch()})
	}
	for _, s := range l.sources {
		l.running.Go(s.run)
	}
	go l.run()
	return l, nil
}

// SetOwner implements [worker.Owned].
func (l *Loop[K]) SetOwner(ctx context.Context) { l.node.SetOwner(ctx) }

// Add queues key as a live change. That cuts short an ordinary backoff, but not
// a [backoff.After]. It does not make the key known, so resyncs pass it by.
func (l *Loop[K]) Add(key K) {
	l.mu.Lock()
	defer l.unlock()
	if l.alive() {
		l.queue.Add(key, queue.Changed)
	}
}

// Synced returns a channel that is closed once every watch has finished a first
// listing; the keys may still be queued. It stays open if the loop is killed before
// that. Reconciling does not wait for it.
func (l *Loop[K]) Synced() <-chan struct{} { return l.synced }

// Kill cancels every call and watch, and lets no other begin.
func (l *Loop[K]) Kill() {
	l.mu.Lock()
	if l.alive() {
		l.state, l.since = worker.Stopping, time.Now()
		l.queue.Stop()
	}
	l.mu.Unlock()
	l.cancel()
}

// Wait waits until the loop is killed and every call and watch has returned. It
// returns nil: no failure of a key or a watch ends a loop.
func (l *Loop[K]) Wait() error {
	<-l.dead
	return nil
}

func (l *Loop[K]) run() {
	l.resyncUntilKilled()
	l.running.Wait()

	l.mu.Lock()
	if l.watchdog != nil {
		l.watchdog.Stop()
	}
	l.state, l.since = worker.Stopped, time.Now()
	l.mu.Unlock()
	// This comes last, so that the loop writes none of its fields after Wait has returned.
	close(l.dead)
}

func (l *Loop[K]) resyncUntilKilled() {
	var ticks <-chan time.Time
	if l.config.Resync > 0 {
		ticker := time.NewTicker(max(l.config.Resync/time.Duration(l.known.resync.period), minResyncTick))
		defer ticker.Stop()
		ticks = ticker.C
	}
	for {
		select {
		case <-l.ctx.Done():
			return
		case <-ticks:
		}
		l.mu.Lock()
		l.known.resync.tick()
		l.mu.Unlock()
		l.inBatches(func() bool {
			return l.known.resync.visit(func(key K) { l.queue.Add(key, queue.Resync) })
		})
	}
}

func (l *Loop[K]) promote() { l.inBatches(l.queue.Promote) }

// inBatches calls step under mu until it reports no more work or the loop is
// killed, and lets others have mu in between.
func (l *Loop[K]) inBatches(step func() (more bool)) {
	for {
		l.mu.Lock()
		more := l.alive() && step()
		l.unlock()
		if !more {
			return
		}
		runtime.Gosched()
	}
}

// alive reports that the loop has not been killed. It needs mu.
func (l *Loop[K]) alive() bool { return l.state == worker.Running }

// unlock gives up mu, and first fills the free slots with ready keys.
func (l *Loop[K]) unlock() {
	for l.resumeWaiters(); l.alive() && l.slots.free() > 0; l.resumeWaiters() {
		item, why, ok := l.queue.Get(l.slots.skip())
		if !ok {
			break
		}
		r := &runner[K]{loop: l}
		l.runners.Set(r, struct{}{})
		r.begin(item, why, time.Now())
		l.running.Go(r.run)
	}
	l.mu.Unlock()
}
