package kubernetes

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/chandler-go/chandler/broker/kubernetes/internal/claims"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/worker"
)

// The names of the providers in [Broker.Providers].
const (
	// ClaimProvider, "kubernetes", creates PersistentVolumeClaims. Its attributes are
	// "storage-class" and "access-mode". A host may register it under further names.
	ClaimProvider = claims.ProviderName
	// EmptyDirProvider and MemoryProvider give an emptyDir, on the node's disk or
	// in memory, which is deleted with its pod. They must keep these names.
	EmptyDirProvider = "emptydir"
	MemoryProvider   = "tmpfs"
)

var emptyDirMediums = map[string]corev1.StorageMedium{EmptyDirProvider: corev1.StorageMediumDefault, MemoryProvider: corev1.StorageMediumMemory}

// Providers returns a new registry of the cluster's storage providers.
func (b *Broker) Providers() storage.Registry {
	return storage.Registry{ClaimProvider: {Filesystems: b.claimSource}, EmptyDirProvider: {Static: true}, MemoryProvider: {Static: true}}
}

// CleanUpStorage implements units.StorageCleaner, for the claims that a StatefulSet
// created and no record adopted. If the host has no permission to change claims, it
// logs a warning and leaves them.
func (b *Broker) CleanUpStorage(ctx context.Context, app state.Ref, entries map[string]state.StorageSpec) (gone bool, _ error) {
	return b.claimSource.RemoveUnrecorded(ctx, app, entries)
}

// ListStorage returns the claims that any model has created in a namespace, and the
// released ones. It changes nothing. Of config.Model it needs only the name, and that
// only as the default namespace.
//
// It is for a host that has lost its State. A State that is created with the Model of
// some of these claims has them as its orphans, which can be imported.
func ListStorage(ctx context.Context, config Config) ([]storage.Stored, error) {
	config.Model = state.Model{Name: cmp.Or(config.Model.Name, config.Namespace), UUID: state.NewUID(), ControllerUUID: state.NewUID()}
	b, err := New(config)
	if err != nil {
		return nil, err
	}
	defer func() { _ = worker.Stop(b) }() // The broker has started no informer, so Stop cannot fail.
	return b.claimSource.DescribeAllModels(ctx)
}
