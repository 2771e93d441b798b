package crdstate

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/reconcile"
)

// fingerprint has the metadata of an object whose change starts a pass.
type fingerprint struct {
	generation                  int64
	holdCount                   int32
	terminating, paused, retain bool
}

func (c *Config) makeFingerprint(object *unstructured.Unstructured) fingerprint {
	annotations := object.GetAnnotations()
	// Any value but "false" counts, so that a misspelt "true" neither changes nor deletes anything.
	isSet := func(name string) bool {
		value, found := annotations[c.qualifyName(name)]
		return found && value != "false"
	}
	return fingerprint{
		generation: object.GetGeneration(), holdCount: int32(len(c.listHolds(object.GetFinalizers()))),
		terminating: object.GetDeletionTimestamp() != nil, paused: isSet("paused"), retain: isSet("retain"),
	}
}

// Watch names each record. It names a record again when its generation, its life, one of
// its two annotations or a Secret that it refers to changes, and when another client removes
// its hold or deletes its Secret.
func (s *State[S, O]) Watch(ctx context.Context, sink reconcile.Sink[state.Ref]) error {
	var goroutines sync.WaitGroup
	defer goroutines.Wait()
	watchCtx, cancel := context.WithCancel(ctx)
	defer cancel()

	w := &recordWatch[S, O]{state: s, sink: sink}
	goroutines.Go(func() { s.watchSecrets(watchCtx, w.notifyIfKnown) })
	return s.config.newCollection(s.config.Resource, s.config.Namespace).listAndWatch(watchCtx, eventHandler{
		beginListing: func() {
			reconcile.Relisting(ctx)
			w.resetFingerprints()
		},
		handleObject: w.handleObject,
		endListing:   sink.Synced,
	})
}

// recordWatch is one call of Watch.
type recordWatch[S, O any] struct {
	state *State[S, O]
	sink  reconcile.Sink[state.Ref]

	// mu also orders the calls of sink, so that a Secret's change cannot revive a removed key.
	mu           sync.Mutex
	fingerprints map[types.UID]fingerprint
}

func (w *recordWatch[S, O]) resetFingerprints() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fingerprints = map[types.UID]fingerprint{}
}

// notifyIfKnown ignores a record that has gone, or that the listing has yet to name.
func (w *recordWatch[S, O]) notifyIfKnown(ref state.Ref) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, known := w.fingerprints[types.UID(ref.UID)]; known {
		w.sink.Changed(ref)
	}
}

func (w *recordWatch[S, O]) handleObject(object *unstructured.Unstructured, kind eventKind) {
	s, uid := w.state, object.GetUID()
	ref, current := s.GetRef(object), s.config.makeFingerprint(object)
	if kind == objectDeleted {
		s.forgetObject(ref)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if kind == objectDeleted {
		delete(w.fingerprints, uid)
		w.sink.Removed(ref)
		return
	}
	previous, known := w.fingerprints[uid]
	w.fingerprints[uid] = current
	if !known && s.isClaimable(object, current) {
		s.entries.updateEntry(uid, func(e *entry) { e.claimableVersion = object.GetResourceVersion() })
	}
	lostHold := current.holdCount < previous.holdCount && !current.terminating && !s.entries.getEntry(uid).lifted
	switch previous.holdCount = current.holdCount; {
	case kind == objectListed:
		w.sink.Listed(ref)
	case !known || previous != current || lostHold:
		w.sink.Changed(ref)
	}
}
