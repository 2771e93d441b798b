package crdstate

import (
	"cmp"
	"context"
	"io"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	// pageSize bounds the objects that a listing has in memory.
	pageSize = 250
	// The server ends a watch after watchTimeout. A request that exceeds the server's limit
	// by responseTimeout has lost its connection.
	watchTimeout    = 5 * time.Minute
	responseTimeout = 90 * time.Second
	// minWatchDuration distinguishes a watch that expired from one that failed to start.
	minWatchDuration = time.Second
)

type eventKind int

const (
	objectListed eventKind = iota
	objectChanged
	objectDeleted
)

// eventHandler receives the results of listAndWatch, on its goroutine.
type eventHandler struct {
	beginListing, endListing func()
	handleObject             func(*unstructured.Unstructured, eventKind)
}

// listAndWatch lists the collection and then passes on its changes, until ctx ends or a request
// fails. Unlike an informer it stores no object, and hides no failure.
func (c collection) listAndWatch(ctx context.Context, handler eventHandler) error {
	for {
		version, err := c.listPages(ctx, handler)
		if err != nil {
			return err
		}
		listed := time.Now()
		for err == nil {
			version, err = c.watchFrom(ctx, version, handler)
		}
		if expired := apierrors.IsResourceExpired(err) || apierrors.IsGone(err); !expired || time.Since(listed) < minWatchDuration {
			return c.explainError("watch", "", err)
		}
	}
}

// listPages returns the resourceVersion of the listing.
func (c collection) listPages(ctx context.Context, handler eventHandler) (version string, _ error) {
	handler.beginListing()
	for options := (metav1.ListOptions{Limit: pageSize}); ; {
		pageCtx, cancel := context.WithTimeout(ctx, responseTimeout)
		page, err := c.List(pageCtx, options)
		if cancel(); err != nil {
			return "", c.explainError("list", "", err)
		}
		for i := range page.Items {
			handler.handleObject(&page.Items[i], objectListed)
		}
		if options.Continue = page.GetContinue(); options.Continue == "" {
			handler.endListing()
			return page.GetResourceVersion(), nil
		}
	}
}

// watchFrom makes one watch request, and returns the resourceVersion at which to resume.
func (c collection) watchFrom(ctx context.Context, version string, handler eventHandler) (string, error) {
	requestCtx, cancel := context.WithTimeout(ctx, watchTimeout+responseTimeout)
	defer cancel()
	started := time.Now()
	watcher, err := c.Watch(requestCtx, metav1.ListOptions{
		ResourceVersion: version, AllowWatchBookmarks: true, TimeoutSeconds: new(int64(watchTimeout.Seconds())),
	})
	if err != nil {
		return "", err
	}
	defer context.AfterFunc(requestCtx, watcher.Stop)()
	defer watcher.Stop()

	for event := range watcher.ResultChan() {
		object, isObject := event.Object.(*unstructured.Unstructured)
		switch {
		case requestCtx.Err() != nil:
			return version, ctx.Err()
		case event.Type == watch.Error || !isObject:
			return "", apierrors.FromObject(event.Object)
		case event.Type == watch.Deleted:
			handler.handleObject(object, objectDeleted)
		case event.Type != watch.Bookmark:
			handler.handleObject(object, objectChanged)
		}
		version = object.GetResourceVersion()
	}
	if time.Since(started) < minWatchDuration {
		return "", cmp.Or(ctx.Err(), io.ErrUnexpectedEOF)
	}
	return version, ctx.Err()
}
