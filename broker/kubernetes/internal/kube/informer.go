package kube

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"time"

	"github.com/go-logr/logr"
	"github.com/juju/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/worker"
	"github.com/chandler-go/chandler/worker/backoff"
)

const (
	// steady is how long a watch must last for the next listing to come promptly.
	steady = 10 * time.Second
	// listTimeout is beyond the server's own, and ends a listing that a proxy has lost.
	listTimeout = 90 * time.Second
)

// discardLogger silences the reflector, whose failures the informer reports itself.
var discardLogger = logr.FromSlogHandler(slog.DiscardHandler)

var errStopped = fmt.Errorf("kubernetes broker: %w", worker.ErrStopped)

// Ready starts the informer if need be, and waits for its first attempt to list.
// It fails, with the cause, for as long as the informer cannot list or watch.
func (k *Kind[T]) Ready(ctx context.Context) error {
	k.once.Do(func() { k.cluster.start(k.inform) })
	select {
	case <-k.tried:
	case <-k.cluster.life.Done():
	case <-ctx.Done():
		return fmt.Errorf("cannot list %s: the cluster does not answer: %w", k.Plural, ctx.Err())
	}
	if k.cluster.life.Err() != nil {
		return context.Cause(k.cluster.life)
	}
	k.mu.RLock()
	defer k.mu.RUnlock()
	return k.down
}

// report describes the informer, if it has been started.
func (k *Kind[T]) report() (_ worker.Report, started bool) {
	k.mu.RLock()
	defer k.mu.RUnlock()
	report := worker.Report{Name: k.Plural, Dynamic: true, State: worker.Running, Since: k.since, Restarts: k.restarts}
	if k.down != nil {
		report.State, report.LastError = worker.Restarting, k.down.Error()
	}
	return report, !k.since.IsZero()
}

// inform keeps the cache filled. The retries are ours and not the reflector's,
// which would hide an outage and then take up to a minute to notice its end.
func (k *Kind[T]) inform(ctx context.Context) {
	ctx = logr.NewContext(ctx, discardLogger)
	for failures := 1; ; failures++ {
		began := time.Now()
		err := k.reflect(ctx)
		if ctx.Err() != nil {
			return
		}
		if time.Since(began) > steady {
			failures = 1
		}
		if err != nil {
			k.setDown(err)
		}
		select {
		case <-time.After(max(k.cluster.Backoff.Delay(failures), backoff.RetryAfter(err))):
		case <-ctx.Done():
			return
		}
	}
}

// reflect lists once and watches for as long as it can. It returns nil if the
// watch merely ended.
func (k *Kind[T]) reflect(ctx context.Context) error {
	var selector string
	if !k.KeepForeign {
		selector = labels.Set(broker.Tags(k.cluster.Model, "", nil)).String()
	}
	run := &reflection[T]{Kind: k}
	err := cache.NewReflectorWithOptions(&listWatch{cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			// The reflector would accept a listing of any age.
			options.LabelSelector, options.ResourceVersion, options.ResourceVersionMatch = selector, "", ""
			ctx, cancel := context.WithTimeout(ctx, listTimeout)
			defer cancel()
			list, err := k.list(ctx, options)
			return list, run.note(k.explain("list", "", err))
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.LabelSelector, options.Watch = selector, true
			w, err := k.request(k.client.Get(), &options).Watch(ctx)
			if err == nil {
				k.setDown(nil)
			}
			return w, run.note(k.explain("watch", "", err))
		},
	}}, k.empty(), run, cache.ReflectorOptions{Name: k.Plural, Logger: &discardLogger}).ListAndWatchWithContext(ctx)
	if cause := run.failure.Load(); cause != nil {
		return *cause
	}
	return err
}

// listWatch makes the reflector send a list request. By default the reflector lists through
// a watch, which would make the informer ready before its cache is filled.
type listWatch struct{ cache.ListWatch }

func (*listWatch) IsWatchListSemanticsUnSupported() bool { return true }

// note keeps a failure, and hides its kind so that the reflector gives up.
func (r *reflection[T]) note(err error) error {
	if err == nil {
		return nil
	}
	r.failure.Store(&err)
	return errors.New("request failed")
}

// setDown notes an outage, or with nil its end. Either concerns every object.
func (k *Kind[T]) setDown(err error) {
	k.mu.Lock()
	first, changed := k.since.IsZero(), (k.down == nil) != (err == nil)
	if k.down = err; first || changed {
		k.since = time.Now()
	}
	var all []T
	if changed {
		all = unpackAll(maps.Values(k.objects))
		if err != nil {
			k.restarts++
		}
	}
	k.mu.Unlock()

	if first {
		close(k.tried)
	}
	switch {
	case !changed:
	case err == nil:
		k.cluster.Logger.Info("watching again", "resource", k.Plural)
	case !errors.Is(err, errors.NotSupported):
		k.cluster.Logger.Warn("cannot watch", "resource", k.Plural, "error", err)
	}
	k.notify(all...)
}
