package kube

import (
	"context"
	"slices"
	"sync"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// informed is what a [Feed] needs of any kind.
type informed interface {
	Ready(context.Context) error
	Has(Owner) bool
	Owners(Part) []Owner
}

// Feed is one provisioner's view of the kinds that make up its part.
type Feed struct {
	part  Part
	kinds []informed
	// optional has those of the kinds that a host need not be allowed to see.
	optional []informed
	hub      *Hub
}

// Hub serves watches until the cluster is killed.
type Hub struct {
	reconcile.Hub[state.Ref]
	// mu keeps events in the order of what they were read from.
	mu sync.Mutex
}

// NewHub returns a hub with no watches.
func NewHub(c *Cluster) *Hub {
	h := &Hub{}
	context.AfterFunc(c.life, func() { h.Close(errStopped) })
	return h
}

// Tell names a key as changed if it still exists, and otherwise as removed.
func (h *Hub) Tell(key state.Ref, exists func() bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if exists() {
		h.Changed(key)
	} else {
		h.Removed(key)
	}
}

// NewFeed returns a feed with no kinds. Its watches end when the cluster is killed.
func NewFeed(c *Cluster, part Part) *Feed { return &Feed{part: part, hub: NewHub(c)} }

// AddKind adds kind to the feed. Call it before either is used.
func (f *Feed) AddKind[T Object](kind *Kind[T]) {
	f.kinds = append(f.kinds, kind)
	kind.Listen(func(object T) {
		if owner, ours := kind.cluster.OwnerOf(object); ours && owner.Part == f.part {
			f.Refresh(owner.Application)
		}
	})
}

// AddOptionalKind is [Feed.AddKind] for a kind that only some applications use. The feed
// works without the permission to list it, and includes it once that is granted.
func (f *Feed) AddOptionalKind[T Object](kind *Kind[T]) {
	f.optional = append(f.optional, kind)
	f.AddKind(kind)
}

// Refresh names an application.
func (f *Feed) Refresh(app state.Ref) { f.hub.Tell(app, func() bool { return f.Has(app) }) }

// Ready is [Kind.Ready] for every kind, passing over an API that is not there and
// an optional kind that is forbidden.
func (f *Feed) Ready(ctx context.Context) error {
	for _, kind := range f.kinds {
		err := kind.Ready(ctx)
		excused := errors.Is(err, errors.Forbidden) && slices.Contains(f.optional, kind)
		if err != nil && !excused && !errors.Is(err, errors.NotSupported) {
			return err
		}
	}
	return nil
}

// Has reports whether the informers have any object for an application.
func (f *Feed) Has(app state.Ref) bool {
	return slices.ContainsFunc(f.kinds, func(kind informed) bool { return kind.Has(Owner{f.part, app}) })
}

// Watch is a reconcile.Watch of the applications that have objects.
func (f *Feed) Watch(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	if err := f.Ready(ctx); err != nil {
		return err
	}
	return f.hub.Watch(ctx, sink, func() (apps []state.Ref) {
		seen := map[Owner]bool{}
		for _, kind := range f.kinds {
			for _, owner := range kind.Owners(f.part) {
				if !seen[owner] {
					seen[owner], apps = true, append(apps, owner.Application)
				}
			}
		}
		return apps
	})
}
