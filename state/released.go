package state

import "time"

// Released describes storage that was kept when its record was removed. A State keeps it
// until the storage is imported, or the host forgets it.
type Released struct {
	// Ref is that of the removed record.
	Ref Ref `json:"ref"`
	// Scope and Slot identify its previous owner.
	Scope    Scope       `json:"scope,omitzero"`
	Slot     Slot        `json:"slot,omitzero"`
	Kind     StorageKind `json:"kind"`
	Provider string      `json:"provider"`
	// Info.ProviderID is what to import.
	Info StorageInfo `json:"info"`
	Time time.Time   `json:"time"`
}
