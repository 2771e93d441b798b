package storage_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
)

const commitDuration = 10 * time.Millisecond

// batchingState delays the writes between an item's steps by commitDuration, however many there are.
type batchingState struct{ *rig }

func (batchingState) BatchesWrites() bool { return true }

func (s batchingState) RecordStorage(ctx context.Context, ref state.Ref, info state.StorageInfo) error {
	time.Sleep(commitDuration)
	return s.rig.RecordStorage(ctx, ref, info)
}

func (s batchingState) HoldAttachment(ctx context.Context, ref state.Ref, uid state.UID, hold state.Hold) error {
	time.Sleep(commitDuration)
	return s.rig.HoldAttachment(ctx, ref, uid, hold)
}

func (s batchingState) RecordAttachment(ctx context.Context, ref state.Ref, uid state.UID, info state.AttachmentInfo) error {
	time.Sleep(commitDuration)
	return s.rig.RecordAttachment(ctx, ref, uid, info)
}

// serialSource fails the test if two calls of Create or Attach overlap.
type serialSource struct {
	storage.Source
	t            *testing.T
	callDuration time.Duration
	isInCall     atomic.Bool
}

func (s *serialSource) waitInCall() {
	assert.False(s.t, s.isInCall.Swap(true), "two calls overlap")
	time.Sleep(s.callDuration)
	s.isInCall.Store(false)
}

func (s *serialSource) Create(ctx context.Context, item storage.Item) (state.StorageInfo, error) {
	s.waitInCall()
	return s.Source.Create(ctx, item)
}

func (s *serialSource) Attach(ctx context.Context, attachment storage.Attachment) (state.AttachmentInfo, error) {
	s.waitInCall()
	return s.Source.Attach(ctx, attachment)
}

func TestConcurrencyBoundsTheProvidersCallsAndNotTheCommits(t *testing.T) {
	const itemCount = 20
	// With the longer duration, no item gets its slot back in time, and each step takes a new pass.
	for _, callDuration := range []time.Duration{0, 10 * time.Second} {
		run(t, func(t *testing.T, r *rig) {
			r.config.State, r.config.Concurrency = batchingState{r}, 1
			r.wrap(func(source storage.Source) storage.Source {
				return &serialSource{Source: source, t: t, callDuration: callDuration}
			})
			var refs []state.Ref
			for index := range itemCount {
				refs = append(refs, r.addAttached(fmt.Sprint("data", index), filesystem))
			}
			started := time.Now()
			r.start()
			for _, ref := range refs {
				require.NoError(t, r.Store.WaitStorage(t.Context(), ref))
			}
			require.LessOrEqual(t, time.Since(started), 2*itemCount*callDuration+3*commitDuration)
		})
	}
}
