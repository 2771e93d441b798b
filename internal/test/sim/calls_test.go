package sim

import (
	"context"

	"github.com/chandler-go/chandler/provision/provisiontest"
	"github.com/chandler-go/chandler/state"
)

// These are provisiontest's calls, for effects that take a context. It never ends,
// since an effect may land after its caller has given up.

func call[R any](ctx context.Context, w *world, method, name string, effect func(context.Context) (R, error)) (R, error) {
	return provisiontest.Call(ctx, w.Faults, method, w.key(name), func() (R, error) { return effect(context.WithoutCancel(ctx)) })
}

func (w *world) do(ctx context.Context, method, name string, effect func(context.Context) error) error {
	_, err := call(ctx, w, method, name, func(ctx context.Context) (struct{}, error) { return struct{}{}, effect(ctx) })
	return err
}

func read[R any](ctx context.Context, w *world, method, name string, effect func(context.Context) (R, error)) (R, error) {
	return provisiontest.Read(ctx, w.Faults, method, w.key(name), func() (R, error) { return effect(context.WithoutCancel(ctx)) })
}

type finder[R any] = func(context.Context) (R, bool, error)

func find[R any](ctx context.Context, w *world, method, name string, effect finder[R]) (R, bool, error) {
	return provisiontest.Find(ctx, w.Faults, method, w.key(name), func() (R, bool, error) { return effect(context.WithoutCancel(ctx)) })
}

func findCached[R any](ctx context.Context, w *world, cache *provisiontest.Cache[R], method string, ref state.Ref, effect finder[R]) (R, bool, error) {
	return cache.Find(ctx, method, w.key(ref.Name), ref, func() (R, bool, error) { return effect(context.WithoutCancel(ctx)) })
}
