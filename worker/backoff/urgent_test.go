package backoff_test

import (
	"errors"
	"fmt"
	"io"
	"testing"
	"time"

	jujuerrors "github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker/backoff"
)

func TestUrgentSurvivesWrappingAndJoining(t *testing.T) {
	urgent := backoff.Urgent(io.EOF)
	require.EqualError(t, urgent, "EOF")
	for _, err := range []error{
		urgent, fmt.Errorf("closing: %w", urgent), jujuerrors.Annotate(urgent, "closing"),
		errors.Join(io.ErrClosedPipe, urgent), backoff.Permanent(backoff.After(urgent, time.Second)),
	} {
		require.True(t, backoff.IsUrgent(err), err)
		require.ErrorIs(t, err, io.EOF)
	}
	require.NoError(t, backoff.Urgent(nil))
	require.False(t, backoff.IsUrgent(nil))
	require.False(t, backoff.IsUrgent(io.EOF))
}

func TestUrgentKeepsOtherMarks(t *testing.T) {
	err := backoff.Urgent(backoff.Permanent(backoff.After(io.EOF, time.Second)))
	require.True(t, backoff.IsPermanent(err))
	require.Equal(t, time.Second, backoff.RetryAfter(err))
}
