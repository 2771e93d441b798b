package storagetest

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/chandler-go/chandler/internal/safe"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
)

// BatchProvider is [Fake.Provider] with every batch call, on the same storage.
//
// A batch also counts as the single call for each of its items, in order. A fault
// in that call strikes the one item, and its panic is that item's error.
func (f *Fake) BatchProvider() storage.Provider {
	p := f.Provider()
	p.Filesystems, p.Volumes = fakeBatcher{fakeSource{f, state.Filesystem}}, fakeBatcher{fakeSource{f, state.Volume}}
	return p
}

type fakeBatcher struct{ fakeSource }

func (b fakeBatcher) CreateBatch(ctx context.Context, items []storage.Item) ([]storage.Result[state.StorageInfo], error) {
	items = slices.Clone(items)
	for i := range items {
		items[i].Request.Attributes = maps.Clone(items[i].Request.Attributes)
	}
	return b.makeBatchCall(ctx, CreateBatch, items, b.Create)
}

func (b fakeBatcher) AttachBatch(ctx context.Context, all []storage.Attachment) ([]storage.Result[state.AttachmentInfo], error) {
	return b.makeBatchCall(ctx, AttachBatch, all, b.Attach)
}

func (b fakeBatcher) DetachBatch(ctx context.Context, all []storage.Attachment) ([]error, error) {
	return b.makeErrorBatchCall(ctx, DetachBatch, all, b.Detach)
}

func (b fakeBatcher) DestroyBatch(ctx context.Context, items []storage.Item) ([]storage.Result[bool], error) {
	return b.makeBatchCall(ctx, DestroyBatch, items, b.Destroy)
}

func (b fakeBatcher) ReleaseBatch(ctx context.Context, items []storage.Item) ([]error, error) {
	return b.makeErrorBatchCall(ctx, ReleaseBatch, items, b.Release)
}

// replyError carries a Mode through the injector of bad replies.
type replyError Mode

func (replyError) Error() string { return "bad reply" }

func (f *Fake) makeBatchCall[In, Out any](ctx context.Context, call Call, in []In, one func(context.Context, In) (Out, error)) ([]storage.Result[Out], error) {
	in = slices.Clone(in)
	results, err := f.faults.Do(ctx, call, "", func() ([]storage.Result[Out], error) {
		ctx := ctx
		if ctx.Err() != nil {
			ctx = context.WithoutCancel(ctx) // The batch is landing after its caller gave up.
		}
		results := make([]storage.Result[Out], len(in))
		for i := range in {
			results[i].Err = safe.Call(func() (err error) {
				results[i].Value, err = one(ctx, in[i])
				return err
			})
		}
		return results, nil
	})
	if err != nil {
		return nil, err
	}
	_, err = f.replies.Do(ctx, call, "", func() (struct{}, error) { return struct{}{}, nil })
	switch {
	case errors.Is(err, replyError(ShortReply)):
		results = results[min(1, len(results)):]
	case errors.Is(err, replyError(LongReply)):
		results = slices.Insert(results, 0, storage.Result[Out]{})
	case errors.Is(err, replyError(NilReply)):
		results = nil
	}
	return results, nil
}

func (f *Fake) makeErrorBatchCall[In any](ctx context.Context, call Call, in []In, one func(context.Context, In) error) (errs []error, _ error) {
	results, err := f.makeBatchCall(ctx, call, in, func(ctx context.Context, in In) (struct{}, error) { return struct{}{}, one(ctx, in) })
	for _, result := range results {
		errs = append(errs, result.Err)
	}
	return errs, err
}
