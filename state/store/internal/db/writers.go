package db

import (
	"runtime"
	"slices"
	"sync"
)

// maxBatchLength is the length at which a batch takes no more of the provisioners' writes. A host's
// call waits for the commit in progress and then for its own, and never for the rest of a backlog.
const maxBatchLength = 1024

// writers queues writes for a backend. One writer at a time is the committer: it commits
// a batch from the queue, and then passes that role to the first remaining writer.
type writers struct {
	mu         sync.Mutex
	queue      []*write
	committing bool
}

// enqueue blocks until w is done, or until its caller must commit.
func (q *writers) enqueue(w *write) (mustCommit bool) {
	q.mu.Lock()
	q.queue = append(q.queue, w)
	if !q.committing {
		q.committing = true
		q.mu.Unlock()
		return true
	}
	w.signal = make(chan bool, 1)
	q.mu.Unlock()
	return <-w.signal
}

// collectBatch takes a batch. It first yields for as long as the queue grows, because the
// writers that the last commit released would otherwise all just miss this one.
func (q *writers) collectBatch() []*write {
	const maxYields = 8
	q.mu.Lock()
	for yields, length := 0, 0; yields < maxYields && len(q.queue) > length && len(q.queue) < maxBatchLength; yields++ {
		length = len(q.queue)
		q.mu.Unlock()
		runtime.Gosched()
		q.mu.Lock()
	}
	q.mu.Unlock()
	return q.takeBatch()
}

// takeBatch always takes the first call in the queue.
func (q *writers) takeBatch() []*write { return q.moveTo(nil, true) }

// extend adds writes to batch, and leaves the calls that only wait for a replica to catch up.
func (q *writers) extend(batch []*write) []*write { return q.moveTo(batch, false) }

func (q *writers) moveTo(batch []*write, includesReads bool) []*write {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.queue = slices.DeleteFunc(q.queue, func(w *write) (isTaken bool) {
		if isTaken = (includesReads || w.change != nil) && (!w.isDeferrable || len(batch) < maxBatchLength); isTaken {
			batch = append(batch, w)
		}
		return isTaken
	})
	return batch
}

func (q *writers) isEmpty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.queue) == 0
}

func (q *writers) electCommitter() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.committing = len(q.queue) > 0
	if q.committing {
		q.queue[0].signal <- true
	}
}
