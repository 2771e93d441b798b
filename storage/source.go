package storage

import (
	"context"
	"reflect"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/internal/unwrap"
	"github.com/chandler-go/chandler/state"
)

// call is one of a source's calls, made singly or through a batch.
type call[In, Out any] func(context.Context, In) (Out, error)

// source is a [Source] with its optional interfaces. Its calls go in bulk where it offers that.
type source struct {
	Source
	batches bool
	// unusedBatches names the batch calls that only a wrapped source has.
	unusedBatches []string

	// Each optional interface is nil if the source lacks it.
	describer Describer
	grower    Grower
	monitor   Monitor
	warner    Warner

	create  call[Item, state.StorageInfo]
	attach  call[Attachment, state.AttachmentInfo]
	detach  call[Attachment, struct{}]
	destroy call[Item, bool]
	release call[Item, struct{}]
}

// newSource returns nil for nil.
func newSource(from Source) *source {
	if invalid.IsNil(from) {
		return nil
	}
	s := &source{
		Source: from,
		create: from.Create, attach: from.Attach, detach: valueless(from.Detach),
		destroy: from.Destroy, release: valueless(from.Release),
	}
	s.describer = findDescriber(from)
	s.grower, _ = unwrap.As[Grower](from)
	s.monitor, _ = unwrap.As[Monitor](from)
	s.warner, _ = unwrap.As[Warner](from)
	if b, ok := s.findBatch[BatchCreator](); ok {
		s.create = batched(b.CreateBatch)
	}
	if b, ok := s.findBatch[BatchAttacher](); ok {
		s.attach = batched(b.AttachBatch)
	}
	if b, ok := s.findBatch[BatchDetacher](); ok {
		s.detach = batched(valuelessBatch(b.DetachBatch))
	}
	if b, ok := s.findBatch[BatchDestroyer](); ok {
		s.destroy = batched(b.DestroyBatch)
	}
	if b, ok := s.findBatch[BatchReleaser](); ok {
		s.release = batched(valuelessBatch(b.ReleaseBatch))
	}
	return s
}

// findBatch returns the batch interface B of the outermost source alone. A batch call
// replaces a single call, so an inner one would bypass a wrapper's override of that.
func (s *source) findBatch[B any]() (_ B, found bool) {
	batch, found := s.Source.(B)
	if _, wrapped := unwrap.As[B](s.Source); wrapped && !found {
		s.unusedBatches = append(s.unusedBatches, reflect.TypeFor[B]().Method(0).Name)
	}
	s.batches = s.batches || found
	return batch, found
}

// findDescriber returns nil if the source cannot be searched. Describe replaces List, so the
// outermost value that has either is used, and a wrapper's override of List is not bypassed.
func findDescriber(from Source) Describer {
	for layer := range unwrap.Chain(from) {
		switch layer := layer.(type) {
		case Describer:
			return layer
		case Lister:
			return ownersOnly{layer}
		}
	}
	return nil
}

func valueless[In any](f func(context.Context, In) error) call[In, struct{}] {
	return func(ctx context.Context, in In) (struct{}, error) { return struct{}{}, f(ctx, in) }
}

func valuelessBatch[In any](f func(context.Context, []In) ([]error, error)) call[[]In, []Result[struct{}]] {
	return func(ctx context.Context, in []In) ([]Result[struct{}], error) {
		errs, err := f(ctx, in)
		results := make([]Result[struct{}], len(errs))
		for i := range errs {
			results[i].Err = errs[i]
		}
		return results, err
	}
}

// static takes the records of a static provider through the one lifecycle.
type static struct{}

func (static) SettleTime() time.Duration { return 0 }

func (static) Validate(_ context.Context, item Item) error {
	if item.Request.Import != "" {
		return errors.NotSupportedf("import by provider %q, whose storage lives and dies with its unit,", item.Request.Provider)
	}
	return nil
}

func (static) Create(_ context.Context, item Item) (state.StorageInfo, error) {
	return state.StorageInfo{Size: item.Request.Size}, nil
}

func (static) Find(context.Context, Item) (state.StorageInfo, bool, error) {
	return state.StorageInfo{}, false, nil
}

func (static) Attach(_ context.Context, a Attachment) (state.AttachmentInfo, error) {
	return state.AttachmentInfo{ReadOnly: a.ReadOnly}, nil
}

func (static) Detach(context.Context, Attachment) error    { return nil }
func (static) Destroy(context.Context, Item) (bool, error) { return true, nil }
func (static) Release(context.Context, Item) error         { return nil }
