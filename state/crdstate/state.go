package crdstate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
)

// State is a provision.State and a provision.Holder whose records are the objects of one
// custom resource. It is safe for concurrent use. Its goroutines last only as long as a call
// of Watch, so it needs no Close.
type State[S, O any] struct {
	config Config
	layout statusLayout

	entries      entryTable
	snapshots    snapshotCache
	dependencies secretIndex
	// eventsFailing is set from the failure to record an Event until the next success.
	eventsFailing atomic.Bool
}

// New returns a State whose objects have S as their spec, and O in their status. It makes no
// request, so the CRD may be installed later.
func New[S, O any](config Config) (*State[S, O], error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	layout, err := newStatusLayout[O]()
	if err != nil {
		return nil, err
	}
	return &State[S, O]{
		config: config, layout: layout,
		entries: entryTable{byUID: map[types.UID]entry{}}, dependencies: newSecretIndex(),
	}, nil
}

// GetRef returns the Ref of an object's record. Its Name is NAMESPACE/NAME if the State
// serves all namespaces, and otherwise the object's name.
func (s *State[S, O]) GetRef(object metav1.Object) state.Ref {
	return s.makeRef(types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}, object.GetUID())
}

func (s *State[S, O]) makeRef(name types.NamespacedName, uid types.UID) state.Ref {
	if name.Namespace == s.config.Namespace {
		return state.Ref{UID: state.UID(uid), Name: name.Name}
	}
	return state.Ref{UID: state.UID(uid), Name: name.String()}
}

// GetName returns the namespace and the name of a record's object.
func (s *State[S, O]) GetName(ref state.Ref) types.NamespacedName {
	if namespace, name, qualified := strings.Cut(ref.Name, "/"); qualified {
		return types.NamespacedName{Namespace: namespace, Name: name}
	}
	return types.NamespacedName{Namespace: s.config.Namespace, Name: ref.Name}
}

// Get reads a record from the API server. If its spec or its status does not decode, or a
// Secret that its spec refers to is unavailable, the error is a [state.DecodeError].
func (s *State[S, O]) Get(ctx context.Context, ref state.Ref) (_ state.Record[S, O], found bool, _ error) {
	object, err := s.readObject(ctx, ref)
	if object == nil {
		return state.Record[S, O]{}, false, err
	}
	record, err := s.decodeRecord(ctx, object)
	_, undecodable := errors.AsType[*state.DecodeError](err)
	return record, err == nil || undecodable, err
}

// readObject returns nil if the object has gone, or if its name belongs to another UID.
func (s *State[S, O]) readObject(ctx context.Context, ref state.Ref) (*unstructured.Unstructured, error) {
	name, uid := s.GetName(ref), types.UID(ref.UID)
	if s.config.Namespace != "" && name.Name != ref.Name {
		// "Not found" would turn another namespace's record into an orphan.
		return nil, invalid.Errorf("record %s: the State serves only namespace %q, so a Ref's Name must have no namespace", ref, s.config.Namespace)
	}
	object, err := s.config.newCollection(s.config.Resource, name.Namespace).getObject(ctx, name.Name)
	switch {
	case err != nil:
		return nil, err
	case object == nil || object.GetUID() != uid:
		s.forgetObject(ref)
		return nil, nil
	}
	s.snapshots.putSnapshot(object)
	return object, nil
}

func (s *State[S, O]) forgetObject(ref state.Ref) {
	s.entries.updateEntry(types.UID(ref.UID), func(e *entry) { *e = entry{} })
	s.dependencies.pruneDependencies(ref, nil)
}

// decodeRecord also reads the Secrets that the object uses.
func (s *State[S, O]) decodeRecord(ctx context.Context, object *unstructured.Unstructured) (state.Record[S, O], error) {
	current, base := s.config.makeFingerprint(object), newSnapshot(object)
	record := state.Record[S, O]{
		Ref: s.GetRef(object), Life: state.Alive, Generation: state.Generation(current.generation),
		Holds: s.config.listHolds(base.finalizers), Paused: current.paused, Retain: current.retain,
	}
	if current.terminating {
		record.Life = state.Dying
	}

	reader := s.newSecretReader(record.Ref, base)
	var causes state.DecodeError
	record.Spec, causes.Spec = decodeSpec[S](object, func(ref secretKeyRef) (state.Secret, error) { return reader.readKey(ctx, ref) })
	owned, err := reader.readOwnedSecret(ctx)
	if err := cmp.Or(reader.transientErr, err); err != nil {
		return state.Record[S, O]{}, fmt.Errorf("reading the Secrets of %s: %w", record.Ref, err)
	}
	s.dependencies.pruneDependencies(record.Ref, reader.secrets)

	if record.Report, causes.Observed = s.decodeReport(base, owned); causes.Spec != nil || causes.Observed != nil {
		return record, &causes
	}
	return record, nil
}
