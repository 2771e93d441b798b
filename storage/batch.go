package storage

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/chandler-go/chandler/internal/safe"
	"github.com/chandler-go/chandler/worker/backoff"
)

// gather is how long the first call of a batch waits for others that are due.
const gather = 10 * time.Millisecond

type batch[In, Out any] struct {
	in []In
	// done is closed once out and err are set.
	done chan struct{}
	out  []Result[Out]
	err  error
}

// batched turns a bulk call into a single one. The first caller gathers the batch
// and makes the call. The others wait for it whatever their contexts say, so that
// no item has two calls at once.
func batched[In, Out any](bulk call[[]In, []Result[Out]]) call[In, Out] {
	var (
		mu   sync.Mutex
		open *batch[In, Out]
	)
	return func(ctx context.Context, in In) (out Out, _ error) {
		mu.Lock()
		first := open == nil
		if first {
			open = &batch[In, Out]{done: make(chan struct{})}
		}
		b, place := open, len(open.in)
		b.in = append(b.in, in)
		mu.Unlock()

		if first {
			select {
			case <-time.After(gather):
			case <-ctx.Done():
			}
			mu.Lock()
			open = nil
			mu.Unlock()
			b.send(ctx, bulk)
		}
		if <-b.done; b.err != nil {
			return out, b.err
		}
		return b.out[place].Value, b.out[place].Err
	}
}

func (b *batch[In, Out]) send(ctx context.Context, bulk call[[]In, []Result[Out]]) {
	returned := false
	defer func() {
		if !returned {
			b.err = safe.Recovered(recover())
		}
		close(b.done)
	}()
	b.out, b.err = bulk(ctx, b.in)
	returned = true
	switch {
	case b.err != nil:
		// The error's kind may be one item's doing, and must not condemn the rest.
		b.err = backoff.After(fmt.Errorf("batch failed: %v", b.err), backoff.RetryAfter(b.err)) //nolint:errorlint // See above.
	case len(b.out) != len(b.in):
		b.err = errMiscounted
	}
}

var errMiscounted = errors.New("batch failed: the provider did not give one result for each item")
