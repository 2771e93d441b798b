package crdstate

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/backoff"
)

// dependency is one record's use of one Secret.
type dependency struct {
	// version is the resourceVersion that the record last read or wrote. It is empty if the
	// record could not read the Secret.
	version string
	// owned says that the record's reports write the Secret, so only its deletion is a change.
	owned bool
}

// secretIndex knows which records use which Secrets. It is safe for concurrent use.
type secretIndex struct {
	mu sync.Mutex
	// byRecord has the name of each Secret under which bySecret has that record.
	bySecret map[types.NamespacedName]map[state.Ref]dependency
	byRecord map[state.Ref][]types.NamespacedName

	// used is closed at the first dependency, once scope is the namespace to watch. A State
	// whose records use no Secret therefore needs no permission for Secrets.
	used     chan struct{}
	usedOnce sync.Once
	scope    string
}

func newSecretIndex() secretIndex {
	return secretIndex{
		bySecret: map[types.NamespacedName]map[state.Ref]dependency{},
		byRecord: map[state.Ref][]types.NamespacedName{},
		used:     make(chan struct{}),
	}
}

func (x *secretIndex) addDependency(ref state.Ref, name types.NamespacedName, scope string, owned bool) {
	x.usedOnce.Do(func() {
		x.scope = scope
		close(x.used)
	})
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.bySecret[name] == nil {
		x.bySecret[name] = map[state.Ref]dependency{}
	}
	if _, found := x.bySecret[name][ref]; !found {
		x.bySecret[name][ref], x.byRecord[ref] = dependency{owned: owned}, append(x.byRecord[ref], name)
	}
}

func (x *secretIndex) setVersion(ref state.Ref, name types.NamespacedName, version string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if use, found := x.bySecret[name][ref]; found {
		x.bySecret[name][ref] = dependency{version, use.owned}
	}
}

// pruneDependencies removes the record's dependencies on Secrets that are not keys of inUse.
func (x *secretIndex) pruneDependencies(ref state.Ref, inUse map[types.NamespacedName]*secret) {
	x.mu.Lock()
	defer x.mu.Unlock()
	remaining := slices.DeleteFunc(x.byRecord[ref], func(name types.NamespacedName) bool {
		if _, found := inUse[name]; found {
			return false
		}
		if delete(x.bySecret[name], ref); len(x.bySecret[name]) == 0 {
			delete(x.bySecret, name)
		}
		return true
	})
	if len(remaining) == 0 {
		delete(x.byRecord, ref)
	} else {
		x.byRecord[ref] = remaining
	}
}

// notifyDependents calls notify for each record that has to read a Secret again, now that the
// Secret has version. The version of a deleted Secret is empty.
func (x *secretIndex) notifyDependents(name types.NamespacedName, version string, notify func(state.Ref)) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for ref, use := range x.bySecret[name] {
		if version == "" || !use.owned && use.version != version {
			notify(ref)
		}
	}
}

// notifyUnlisted calls notify for each record that has read or written a Secret that is not in listed.
func (x *secretIndex) notifyUnlisted(listed map[types.NamespacedName]bool, notify func(state.Ref)) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for name, uses := range x.bySecret {
		for ref, use := range uses {
			if use.version != "" && !listed[name] {
				notify(ref)
			}
		}
	}
}

// watchSecrets calls notify for the records whose Secrets change, until ctx ends. It retries
// by itself, so that a missing permission does not stop the watch of the records.
func (s *State[S, O]) watchSecrets(ctx context.Context, notify func(state.Ref)) {
	select {
	case <-s.dependencies.used:
	case <-ctx.Done():
		return
	}
	var (
		listed       map[types.NamespacedName]bool
		failureCount int
	)
	handler := eventHandler{
		beginListing: func() { listed = map[types.NamespacedName]bool{} },
		handleObject: func(object *unstructured.Unstructured, kind eventKind) {
			name, version := types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}, object.GetResourceVersion()
			switch kind {
			case objectListed:
				listed[name] = true
			case objectDeleted:
				version = ""
			}
			s.dependencies.notifyDependents(name, version, notify)
		},
		endListing: func() {
			s.dependencies.notifyUnlisted(listed, notify)
			listed = nil
		},
	}
	for {
		started := time.Now()
		err := s.config.newCollection(secretsResource, s.dependencies.scope).listAndWatch(ctx, handler)
		if ctx.Err() != nil {
			return
		}
		if time.Since(started) > time.Minute {
			failureCount = 0
		}
		if failureCount++; failureCount == 1 {
			s.config.getLogger(ctx).WarnContext(ctx, "cannot watch Secrets; until that succeeds, a changed Secret is read only at a resync", "error", err)
		}
		select {
		case <-time.After(max(backoff.Policy{}.Delay(failureCount), backoff.RetryAfter(err))):
		case <-ctx.Done():
			return
		}
	}
}
