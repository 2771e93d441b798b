package modelset

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/internal/safe"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

// retryPolicy delays the next attempt to lead a model. An attempt that lasts for Max resets it.
var retryPolicy = backoff.Policy{Min: 100 * time.Millisecond, Max: 30 * time.Second}

var errReturnedEarly = errors.New("the lead function returned nil before its context ended")

// LeadModels implements [store.Models].
func (s *Set) LeadModels(ctx context.Context, lead func(context.Context, *store.Store) error) error {
	if lead == nil {
		return invalid.Errorf("LeadModels: lead must not be nil")
	}
	if !s.isLeading.CompareAndSwap(false, true) {
		return invalid.Errorf("LeadModels is already running in this process")
	}
	defer s.isLeading.Store(false)

	ctx, cancel := s.bindContext(ctx)
	var running sync.WaitGroup
	cancels := map[string]context.CancelFunc{}
	err := s.source.WatchShare(ctx, func(names map[string]bool) {
		for name, cancelModel := range cancels {
			if !names[name] {
				cancelModel()
				delete(cancels, name)
			}
		}
		for name := range names {
			if cancels[name] == nil {
				modelCtx, cancelModel := context.WithCancel(ctx)
				cancels[name] = cancelModel
				running.Go(func() { s.leadModel(modelCtx, name, lead) })
			}
		}
	})
	cancel()
	running.Wait()
	return s.mapClosedError(err)
}

// leadModel leads one model until ctx ends, and logs each new cause of failure.
func (s *Set) leadModel(ctx context.Context, name string, lead func(context.Context, *store.Store) error) {
	var loggedError string
	for failureCount := 1; ; failureCount++ {
		startedAt := time.Now()
		isDropped, err := s.openAndLead(ctx, name, lead)
		if time.Since(startedAt) >= retryPolicy.Max {
			failureCount, loggedError = 1, ""
		}
		delay := retryPolicy.Delay(failureCount)
		switch {
		case ctx.Err() != nil && (err == nil || errors.Is(err, ctx.Err()) || errors.Is(err, store.ErrClosed)):
		case isDropped:
			// The share will soon lose the name, unless a new model already has it.
			delay = min(delay, time.Second)
		default:
			if err = cmp.Or(err, errReturnedEarly); err.Error() != loggedError {
				loggedError = err.Error()
				s.getLogger(ctx).Error("cannot lead the model", "model", name, "error", err)
			}
			if errors.Is(err, store.ErrUnavailable) {
				delay = min(delay, 2*time.Second)
			}
		}
		if !backoff.Sleep(ctx, delay) {
			return
		}
	}
}

func (s *Set) getLogger(ctx context.Context) *slog.Logger {
	return cmp.Or(s.defaults.Logger, worker.Logger(ctx))
}

func (s *Set) openAndLead(ctx context.Context, name string, lead func(context.Context, *store.Store) error) (isDropped bool, _ error) {
	handle, err := s.Open(ctx, store.Config{Model: state.Model{Name: name}, MustExist: true})
	if err != nil {
		return errors.Is(err, errors.NotFound), err
	}
	defer func() { _ = handle.Close() }()
	err = handle.Lead(ctx, func(ctx context.Context, term *store.Store) error {
		return safe.Call(func() error { return lead(ctx, term) })
	})
	return errors.Is(err, store.ErrClosed) || errors.Is(err, store.ErrDropped), err
}
