package remote

import (
	"context"
	"encoding/json/jsontext"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/safe"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker/backoff"
)

// A session's lease in a shared store is renewed every renewalIntervals keep-alive intervals.
// It expires only if the replica that serves the session is lost too.
const renewalIntervals, leaseIntervals = 6, 15

// serverSession is an open session. It lasts as long as the request that opened it.
type serverSession struct {
	grant     Grant
	stored    *store.AgentSession
	endpoints map[string]endpoint

	ctx context.Context
	end context.CancelCauseFunc
	// keepAlives receives a value when the agent has sent a keep-alive.
	keepAlives chan struct{}
	// batchSlots and watchSlots have an element for each request in progress.
	batchSlots, watchSlots chan struct{}
}

// serveSession opens a session, and returns the cause of its end.
func (h *handler) serveSession(out *response, r *http.Request, grant Grant) error {
	requests, err := readMessages[sessionRequest](out, r, 1)
	if err != nil {
		return err
	}
	ctx, end := joinContexts(r.Context(), h.getShutdownContext(r))
	defer end(nil)
	stored, err := grant.Store.OpenAgentSession(ctx, store.AgentConfig{
		Agent: grant.Agent, Scope: grant.getScope(), Process: requests[0].Process, Epoch: requests[0].Epoch, Lease: leaseIntervals * h.config.KeepAlive,
	})
	if err != nil {
		return err
	}
	s := &serverSession{
		grant: grant, stored: stored, endpoints: newEndpoints(stored, grant.getScope()), keepAlives: make(chan struct{}, 1),
		batchSlots: make(chan struct{}, maxBatchCount), watchSlots: make(chan struct{}, maxWatchCount),
	}
	// The cause is sent to the agent's other requests, for which "context canceled" would mislead.
	s.ctx, s.end = context.WithCancelCause(context.WithoutCancel(ctx))
	h.sessions.Store(stored.ID, s)
	defer h.sessions.Delete(stored.ID)
	logger := h.getLogger(r).With("model", grant.Store.Model().Name, "agent", grant.Agent)
	logger.Info("an agent's session has started")

	var background sync.WaitGroup
	background.Go(func() { s.end(stored.Wait(s.ctx)) })
	background.Go(func() { s.end(h.revalidateSession(r.WithContext(s.ctx), s)) })
	first := sessionEvent{Session: stored.ID, Epoch: stored.Epoch, KeepAliveMilliseconds: h.config.KeepAlive.Milliseconds(), StateIdentity: grant.Store.StateIdentity()}
	if err = out.send(first); err == nil {
		err = s.waitForSilence(ctx, h.timeout)
	}
	s.end(fmt.Errorf("%w: %v", store.ErrSessionEnded, err)) //nolint:errorlint // The cause's kind must not be a call's.
	background.Wait()

	cause := context.Cause(s.ctx)
	logger.Info("an agent's session has ended", "cause", cause)
	_ = out.send(sessionEvent{Error: encodeError(cause)}) // The agent may be gone.
	closeCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), h.timeout)
	defer cancel()
	if err := stored.Close(closeCtx); err != nil && !errors.Is(err, store.ErrClosed) {
		logger.Warn("the agent's reports will be stale only once its lease expires", "error", err)
	}
	return nil
}

// waitForSilence returns once no keep-alive has come for timeout, or either context has ended.
func (s *serverSession) waitForSilence(request context.Context, timeout time.Duration) error {
	for {
		select {
		case <-s.keepAlives:
		case <-time.After(timeout):
			return fmt.Errorf("the agent sent no keep-alive for %v", timeout)
		case <-s.ctx.Done():
			return nil
		case <-request.Done():
			if cause := context.Cause(request); errors.Is(cause, store.ErrUnavailable) {
				return cause
			}
			return errors.New("the agent disconnected")
		}
	}
}

// revalidateSession checks the credentials of r, and renews the lease, until either fails.
func (h *handler) revalidateSession(r *http.Request, s *serverSession) error {
	for count := 1; backoff.Sleep(s.ctx, h.config.KeepAlive); count++ {
		grant, err := h.authorize(r)
		if err != nil {
			return err
		}
		err = s.checkGrant(grant)
		grant.release()
		if err == nil && count%renewalIntervals == 0 {
			err = s.stored.Renew(s.ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *serverSession) checkGrant(grant Grant) error {
	if !s.grant.hasSameAgent(grant) || !s.grant.getScope().Equal(grant.getScope()) {
		return fmt.Errorf("%w: the agent's grant has changed", store.ErrSessionEnded)
	}
	return nil
}

// serveKeepAlive fails if this replica cannot read the model, so that the agent tries another.
func (s *serverSession) serveKeepAlive(_ *response, r *http.Request) error {
	signal(s.keepAlives)
	return replaceCancellation(r.Context(), s.stored.Check(r.Context()))
}

// replaceCancellation returns the cause of a context's error.
func replaceCancellation(ctx context.Context, err error) error {
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return context.Cause(ctx)
	}
	return err
}

// acquireSlot refuses a request if slots is full.
func acquireSlot(slots chan struct{}, description string) (release func(), _ error) {
	select {
	case slots <- struct{}{}:
		return func() { <-slots }, nil
	default:
		return nil, newError(errors.QuotaLimitExceeded, "the session already has the limit of %d %s", cap(slots), description)
	}
}

func (s *serverSession) findEndpoint(name string) (endpoint, error) {
	e, isGranted := s.endpoints[name]
	if !isGranted {
		return e, newError(errors.Forbidden, "the grant of agent %q does not include %.80q", s.grant.Agent, name)
	}
	return e, nil
}

// serveCalls runs a batch of calls concurrently, so that its writes share one commit.
func (s *serverSession) serveCalls(out *response, r *http.Request) error {
	release, err := acquireSlot(s.batchSlots, "batches in progress")
	if err != nil {
		return err
	}
	defer release()
	calls, err := readMessages[call[jsontext.Value]](out, r, maxBatchLength)
	if err != nil {
		return err
	}
	results := make([]result[any], len(calls))
	var all sync.WaitGroup
	for i, c := range calls {
		run := func() { results[i] = s.runCall(r.Context(), c) }
		if c.Method.isRead() && !s.grant.Store.IsShared() {
			run() // It waits for nothing.
		} else {
			all.Go(run)
		}
	}
	all.Wait()
	for i := range results {
		line, err := encodeLine(&results[i])
		if err != nil {
			line, _ = encodeLine(&result[any]{Error: encodeError(err)})
		}
		if err := out.writeLine(line); err != nil {
			return err
		}
	}
	return nil
}

func (s *serverSession) runCall(ctx context.Context, c call[jsontext.Value]) result[any] {
	var value any
	err := safe.Call(func() error {
		e, err := s.findEndpoint(c.State)
		if err != nil {
			return err
		}
		serve := e.methods[c.Method]
		if serve == nil {
			return newError(errors.NotSupported, "%q has no method %.80q", c.State, c.Method)
		}
		value, err = serve(ctx, c.Ref, c.Argument)
		return replaceCancellation(ctx, err)
	})
	if err != nil {
		return result[any]{Error: encodeError(err)}
	}
	return result[any]{Value: value}
}
