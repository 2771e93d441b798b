package remote

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state/store"
)

// pipelineDelay is how long a batch delays the next one. Calls accumulate meanwhile, and a slow
// or lost reply holds up no other call for longer.
const pipelineDelay = 20 * time.Millisecond

// pendingCall is a call that waits in a queue, or for its reply.
type pendingCall struct {
	ctx    context.Context
	line   []byte
	isRead bool
	// reply receives the result once.
	reply chan callReply
}

type callReply struct {
	line []byte
	err  error
}

// invoke makes one call, and returns the zero R for a result that has no value.
func invoke[R, A any](ctx context.Context, c *Client, request call[A]) (value R, _ error) {
	line, err := encodeLine(&request)
	if err == nil && len(line) > maxRequestSize {
		err = invalid.Errorf("it takes %d bytes, and the limit is %d", len(line), maxRequestSize)
	}
	if err != nil {
		return value, fmt.Errorf("call of %s on %s %q: %w", request.Method, request.State, request.Ref.Name, err)
	}
	session, err := c.getSession(ctx, true)
	if err != nil {
		return value, err
	}
	if line, err = session.exchange(&pendingCall{ctx, line, request.Method.isRead(), make(chan callReply, 1)}); err != nil {
		return value, err
	}
	var reply result[R]
	if err := decodeValue(line, &reply); err != nil {
		return value, fmt.Errorf("the controller's reply: %w", err)
	}
	if reply.Error != nil {
		session.endIfRefused(reply.Error)
		return value, reply.Error
	}
	return reply.Value, nil
}

// exchange returns the line of the call's result.
func (s *clientSession) exchange(c *pendingCall) ([]byte, error) {
	queue := &s.writes
	if c.isRead {
		queue = &s.reads
	}
	if !queue.add(c) {
		return nil, context.Cause(s.ctx)
	}
	select {
	case reply := <-c.reply:
		if reply.err != nil {
			return nil, cmp.Or(c.ctx.Err(), reply.err)
		}
		return reply.line, nil
	case <-c.ctx.Done():
		return nil, c.ctx.Err()
	}
}

// callQueue has the reads, or the writes, that have not been sent. They are separate so that
// no read waits for a commit.
type callQueue struct {
	wake chan struct{}

	mu       sync.Mutex
	calls    []*pendingCall
	isClosed bool
}

func (q *callQueue) add(c *pendingCall) (isAdded bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.isClosed {
		return false
	}
	q.calls = append(q.calls, c)
	signal(q.wake)
	return true
}

// takeBatch returns no call only if the queue is empty.
func (q *callQueue) takeBatch() []*pendingCall {
	q.mu.Lock()
	defer q.mu.Unlock()
	// The callers that the last reply released would otherwise just miss this batch.
	for length := -1; length < len(q.calls) && len(q.calls) < maxBatchLength; {
		length = len(q.calls)
		q.mu.Unlock()
		runtime.Gosched()
		q.mu.Lock()
	}
	return takeCalls(&q.calls)
}

// takeCalls removes as many calls as fit in one request, and drops those that were abandoned.
func takeCalls(queue *[]*pendingCall) (batch []*pendingCall) {
	for size := 0; len(*queue) > 0 && len(batch) < maxBatchLength && size+len((*queue)[0].line) <= maxRequestSize; {
		if c := (*queue)[0]; c.ctx.Err() == nil {
			batch, size = append(batch, c), size+len(c.line)
		}
		(*queue)[0], *queue = nil, (*queue)[1:]
	}
	return batch
}

// close fails the queued calls.
func (q *callQueue) close(cause error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, c := range q.calls {
		c.reply <- callReply{err: cause}
	}
	q.calls, q.isClosed = nil, true
}

// sendBatches runs until the session ends.
func (s *clientSession) sendBatches(queue *callQueue) {
	var requests sync.WaitGroup
	defer requests.Wait()
	defer func() { queue.close(context.Cause(s.ctx)) }()
	// There are two queues, and the handler may still count a request that this side has abandoned.
	slots := make(chan struct{}, maxBatchCount/4)
	for s.ctx.Err() == nil {
		slots <- struct{}{}
		batch := queue.takeBatch()
		if len(batch) == 0 {
			<-slots
			select {
			case <-queue.wake:
			case <-s.ctx.Done():
			}
			continue
		}
		done := make(chan struct{})
		requests.Go(func() {
			s.sendBatch(batch)
			<-slots
			close(done)
		})
		if len(batch) == maxBatchLength {
			continue // Waiting would not make the next batch larger.
		}
		select {
		case <-done:
		case <-time.After(pipelineDelay):
		}
	}
}

// sendBatch replies to each call. It cancels the request once every caller has abandoned it.
func (s *clientSession) sendBatch(batch []*pendingCall) {
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	var body []byte
	var abandonedCount atomic.Int64
	for _, c := range batch {
		body = append(body, c.line...)
		defer context.AfterFunc(c.ctx, func() {
			if abandonedCount.Add(1) == int64(len(batch)) {
				cancel()
			}
		})()
	}
	replies := make([]callReply, len(batch))
	reader, err := s.post(ctx, routeCalls, body)
	_, isRefused := errors.AsType[*wireError](err)
	if isRefused {
		s.endIfRefused(err)
	}
	for i, c := range batch {
		if err == nil {
			replies[i].line, err = reader.readLine()
		}
		if replies[i].err = preferCause(s.ctx, err); err != nil && !isRefused && !c.isRead {
			replies[i].err = newUnknownOutcomeError(replies[i].err)
		}
	}
	if reader != nil {
		// HTTP/1.1 reuses a connection, and HTTP/2 sends no reset, only after the end of the body.
		_, _ = io.CopyN(io.Discard, reader.body, maxRefusalSize)
		reader.close()
	}
	for i, c := range batch {
		c.reply <- replies[i]
	}
}

// newUnknownOutcomeError keeps the kinds of cause, but for ErrUnavailable, which says that nothing was written.
func newUnknownOutcomeError(cause error) error {
	if errors.Is(cause, store.ErrUnavailable) {
		cause = errors.New(cause.Error())
	}
	return fmt.Errorf("%w: %w", store.ErrUnknown, cause)
}
