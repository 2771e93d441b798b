package kubernetes

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/juju/errors"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes/internal/kube"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/backoff"
)

// This file keeps two States of one model from provisioning the same namespace. A restored
// State records itself in an empty Secret. Without that Secret, the original State is the owner.

// ErrSuperseded is the error with which a broker stops if another State of its model owns the namespace.
const ErrSuperseded = errors.ConstError("another State owns the model's objects")

const (
	stateSecretPrefix    = "chandler--state-" // followed by the model's UUID
	annotationStateID    = "chandler-state"
	annotationRestoredAt = "chandler-restored-at"
)

var stateOwner = kube.Owner{Part: "state"}

var _ broker.StateGuard = (*Broker)(nil)

// ownership is what the broker knows about the State that it serves.
type ownership struct {
	// identity is nil until SetStateIdentity is called.
	identity atomic.Pointer[state.Identity]
	// changed receives a value when identity or the Secret changes.
	changed     chan struct{}
	startWriter sync.Once
}

func (b *Broker) initStateIdentity() {
	b.ownership.changed = make(chan struct{}, 1)
	b.secrets.Listen(func(secret *corev1.Secret) {
		// The informer calls this before it is first ready, so WriteBarrier admits no earlier write.
		if secret.Name == b.getStateSecretName() {
			b.checkOwnership()
			b.wakeSecretWriter()
		}
	})
	b.cluster.WriteBarrier = func(ctx context.Context) error {
		if b.ownership.identity.Load() == nil {
			return nil
		}
		// Exposures and claims must work under a Role that has no access to Secrets.
		if err := b.secrets.Ready(ctx); !errors.Is(err, errors.Forbidden) {
			return err
		}
		return nil
	}
}

// SetStateIdentity implements [broker.StateGuard]. A restored State is recorded in the namespace.
// Once a State with a later RestoredAt is recorded there, the broker stops with [ErrSuperseded]
// and writes nothing more. It needs the permission to manage Secrets, as running units does.
//
// A host calls it only if it runs neither the units nor the model operator provisioner, or
// has a State of its own.
func (b *Broker) SetStateIdentity(identity state.Identity) {
	previous := b.ownership.identity.Swap(&identity)
	b.checkOwnership()
	if identity.ID != "" && (previous == nil || previous.ID != identity.ID) {
		b.ownership.startWriter.Do(func() { b.cluster.Go(b.maintainStateSecret) })
		b.wakeSecretWriter()
	}
}

// checkOwnership compares the broker's identity, if it has one, with the cached Secret.
func (b *Broker) checkOwnership() {
	if own := b.ownership.identity.Load(); own != nil {
		if current, found := b.secrets.Cached(b.getStateSecretName()); found {
			b.stopIfSuperseded(*own, current)
		}
	}
}

func (b *Broker) wakeSecretWriter() {
	select {
	case b.ownership.changed <- struct{}{}:
	default:
	}
}

func (b *Broker) getStateSecretName() string { return stateSecretPrefix + string(b.config.Model.UUID) }

func readStateIdentity(secret *corev1.Secret) state.Identity {
	restoredAt, _ := time.Parse(time.RFC3339Nano, secret.Annotations[annotationRestoredAt]) // Zero is the earliest time.
	return state.Identity{ID: state.UID(secret.Annotations[annotationStateID]), RestoredAt: restoredAt}
}

// stopIfSuperseded stops the broker unless secret names own, or a State that own supersedes.
func (b *Broker) stopIfSuperseded(own state.Identity, secret *corev1.Secret) (stopped bool) {
	recorded := readStateIdentity(secret)
	if recorded.ID == own.ID || own.RestoredAt.After(recorded.RestoredAt) {
		return false
	}
	other := "another State of the model"
	if !recorded.RestoredAt.IsZero() {
		other = "a State that was restored from a backup at " + recorded.RestoredAt.UTC().Format(time.RFC3339)
	}
	b.cluster.Fail(backoff.Permanent(errors.WithType(fmt.Errorf(
		"model %q in namespace %q belongs to %s, so this host changes nothing; to use this State instead, stop the other host and delete Secret %q",
		b.config.Model.Name, b.cluster.Namespace, other, secret.Name), ErrSuperseded)))
	return true
}

// maintainStateSecret writes the Secret at the start and after each change, until ctx ends.
func (b *Broker) maintainStateSecret(ctx context.Context) {
	for failureCount := 0; ; {
		var retry <-chan time.Time
		if err := b.writeStateSecret(ctx); err == nil {
			failureCount = 0
		} else if ctx.Err() == nil {
			if failureCount++; failureCount == 1 {
				b.cluster.Logger.Warn("cannot record which State owns the model", "error", err)
			}
			retry = time.After(max(b.cluster.Backoff.Delay(failureCount), backoff.RetryAfter(err)))
		}
		select {
		case <-b.ownership.changed:
		case <-retry:
		case <-ctx.Done():
			return
		}
	}
}

// writeStateSecret fails if the Secret has changed since the informer's version.
func (b *Broker) writeStateSecret(ctx context.Context) error {
	if err := b.secrets.Ready(ctx); err != nil {
		return err
	}
	own := *b.ownership.identity.Load()
	if own.ID == "" {
		return nil
	}
	annotations := map[string]string{annotationStateID: string(own.ID), annotationRestoredAt: own.RestoredAt.UTC().Format(time.RFC3339Nano)}
	current, found := b.secrets.Cached(b.getStateSecretName())
	if !found {
		_, err := b.secrets.Create(ctx, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: b.getStateSecretName(), Labels: b.cluster.Label(stateOwner, nil), Annotations: annotations},
		})
		return err
	}
	if readStateIdentity(current).ID == own.ID || b.stopIfSuperseded(own, current) {
		return nil
	}
	_, err := b.secrets.MergePatch(ctx, current, map[string]metav1.ObjectMeta{"metadata": {Annotations: annotations}})
	return err
}
