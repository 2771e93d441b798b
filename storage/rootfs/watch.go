//go:build linux || darwin

package rootfs

import (
	"context"
	"sync"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/internal/metadir"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// need returns the tag of an item whose directory is there, and updates its witness.
func (s source) need(item storage.Item) (metadir.Tag, error) {
	tag, err := s.metadir.NeedData(item, s.probe)
	if err == nil && !s.isWitnessCurrent(tag.ID) {
		s.mark(tag.ID)
	}
	return tag, err
}

func (s source) forget(ref state.Ref) {
	s.metadir.Monitor.Forget(ref)
	s.meter.forget(ref)
}

func (s source) WatchItems(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	var meters sync.WaitGroup
	defer meters.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	meters.Go(func() { s.meter.run(ctx, small) })
	meters.Go(func() { s.meter.run(ctx, large) })
	return s.metadir.Monitor.WatchItems(ctx, sink)
}

func (s source) Check(ctx context.Context, item storage.Item) error {
	tag, err := s.need(item)
	if err != nil {
		return err
	}
	// An import keeps its old size, and may have asked for more.
	s.meter.add(item.Ref, s.metadir.Join(string(tag.ID)), max(tag.Size, item.Request.Size))
	return s.metadir.Monitor.Check(ctx, item)
}

func (s source) Warning(item storage.Item) string { return s.metadir.Monitor.Warning(item.Ref) }
