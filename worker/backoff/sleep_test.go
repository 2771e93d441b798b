package backoff_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/chandler-go/chandler/worker/backoff"
)

func TestSleepEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		start := time.Now()
		assert.True(t, backoff.Sleep(ctx, time.Second))
		assert.Equal(t, time.Second, time.Since(start))
		assert.False(t, backoff.Sleep(ctx, time.Hour))
		assert.Equal(t, time.Minute, time.Since(start))
		assert.False(t, backoff.Sleep(ctx, 0))
	})
}
