package backoff_test

import (
	"context"
	stderrors "errors"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker/backoff"
)

var exact = backoff.Policy{Min: time.Second, Jitter: backoff.NoJitter}

func TestMarksKeepTextKindAndNil(t *testing.T) {
	err := backoff.After(backoff.Permanent(errors.NotFoundf("image")), time.Second)
	require.EqualError(t, err, "image not found")
	require.ErrorIs(t, err, errors.NotFound)
	require.NoError(t, backoff.Permanent(nil))
	require.NoError(t, backoff.After(nil, time.Second))
}

func TestMarksAreFoundThroughWrappingAndJoining(t *testing.T) {
	permanent, later := backoff.Permanent(io.EOF), backoff.After(io.EOF, time.Minute)
	for i, test := range []struct {
		err       error
		permanent bool
		after     time.Duration
	}{
		{err: nil},
		{err: io.EOF},
		{err: backoff.After(io.EOF, -time.Second)},
		{err: errors.Annotate(permanent, "reading"), permanent: true},
		{err: fmt.Errorf("reading: %w", later), after: time.Minute},
		{err: stderrors.Join(permanent, permanent), permanent: true},
		{err: stderrors.Join(permanent, later), after: time.Minute},
		{err: stderrors.Join(later, backoff.After(io.EOF, time.Hour)), after: time.Hour},
		{err: backoff.Permanent(backoff.After(later, time.Second)), permanent: true, after: time.Minute},
	} {
		require.Equal(t, test.permanent, backoff.IsPermanent(test.err), i)
		require.Equal(t, test.after, backoff.RetryAfter(test.err), i)
	}
}

func TestRetryWaitsAsThePolicyAndTheErrorSay(t *testing.T) {
	for _, last := range []error{nil, backoff.Permanent(io.EOF)} {
		synctest.Test(t, func(t *testing.T) {
			results := []error{io.EOF, backoff.After(io.EOF, 10*time.Second), backoff.After(io.EOF, time.Second), last}
			begun := time.Now()
			var seconds []float64
			require.Equal(t, last, backoff.Retry(t.Context(), exact, func(context.Context) error {
				seconds = append(seconds, time.Since(begun).Seconds())
				return results[len(seconds)-1]
			}))
			require.Equal(t, []float64{0, 1, 11, 15}, seconds)
		})
	}
}

func TestAbandonedRetryKeepsBothCauses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		err := backoff.Retry(ctx, exact, func(context.Context) error { return io.EOF })
		require.EqualError(t, err, "context deadline exceeded (last attempt: EOF)")
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorIs(t, err, io.EOF)
	})
}

func TestRetryDoesNotTryWithABadPolicyOrEndedContext(t *testing.T) {
	try := func(context.Context) error { return nil }
	require.ErrorIs(t, backoff.Retry(t.Context(), backoff.Policy{Min: -1}, try), errors.NotValid)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, backoff.Retry(ctx, exact, try), context.Canceled)
}
