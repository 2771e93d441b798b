package provisioner

import "github.com/chandler-go/chandler/state"

// HoldAtCreation makes a store add hold in the write that creates each record of hostState, which
// saves a write for each. It returns nil unless hostState is a store's own table, because a wrapper
// may hide records or intercept Hold. Only a provisioner that ensures every record may call it.
//
// Package store replaces this function when it is initialized.
var HoldAtCreation = func(any, state.Hold) CreationHolds { return nil }

// CreationHolds are the holds that [HoldAtCreation] adds for one provisioner.
type CreationHolds interface {
	// Contains reports whether the record of uid was created with such a hold. No earlier process
	// can then have made a call for it.
	Contains(uid state.UID) bool
	// Stop makes later writes add no hold.
	Stop()
}
